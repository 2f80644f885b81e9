#include "python/exchange/lists.h"

#include <float.h>
#include <math.h>

enum { MOST_DEPTH = 8 };

typedef struct {
    tl_dtype dtype;
    int ndim;
    int64_t shape[MOST_DEPTH];
    char *next;     /* where the next element goes */
    bool met_float; /* which an integer dtype does not take */
} reading;

static bool is_row(PyObject *object) {
    return PyList_CheckExact(object) || PyTuple_CheckExact(object);
}

/* Goes by the first item at each depth. */
static bool guess_shape(reading *r, PyObject *object) {
    PyObject *item = Py_NewRef(object);
    for (r->ndim = 0; item && is_row(item) && r->ndim < MOST_DEPTH; r->ndim++) {
        r->shape[r->ndim] = PySequence_Size(item);
        Py_SETREF(item, PySequence_GetItem(item, 0));
    }
    if (!item) PyErr_Clear(); /* an empty row */
    const bool is_number = item && (PyLong_CheckExact(item) || PyFloat_CheckExact(item));
    if (is_number && r->dtype == TL_NO_DTYPE)
        r->dtype = PyLong_CheckExact(item) ? TL_INT64 : TL_FLOAT64;
    Py_XDECREF(item);
    return is_number && r->ndim;
}

static inline bool store_float(tl_dtype dtype, char *to, double value) {
    if (dtype == TL_FLOAT64) {
        *(double *)to = value;
        return true;
    }
    /* NumPy warns of an overflow. */
    if (dtype != TL_FLOAT32 || (isfinite(value) && fabs(value) > FLT_MAX)) return false;
    *(float *)to = (float)value;
    return true;
}

static inline bool store(reading *r, char *to, PyObject *number) {
    if (PyFloat_CheckExact(number)) {
        r->met_float = true;
        return store_float(r->dtype, to, PyFloat_AS_DOUBLE(number));
    }
    int overflow = 1;
    const long value = PyLong_CheckExact(number) ? PyLong_AsLongAndOverflow(number, &overflow) : 0;
    if (overflow) return false;
    switch (r->dtype) {
    case TL_INT64: *(int64_t *)to = value; return true;
    case TL_INT32: *(int32_t *)to = (int32_t)value; return value == (int32_t)value;
    default: return store_float(r->dtype, to, (double)value);
    }
}

/* A signal handler may change any list, so a row's length is checked at every step. */
static bool read_row(reading *r, PyObject *row, int axis) {
    if (!is_row(row) || PyErr_CheckSignals() < 0) return false;
    PyObject *items = tl_py_steady_items(row);
    const int64_t extent = r->shape[axis], itemsize = tl_itemsize(r->dtype);
    bool ok = items;
    for (int64_t i = 0; ok && i < extent; i++) {
        if (!(ok = PySequence_Fast_GET_SIZE(items) == extent)) break;
        PyObject *item = PySequence_Fast_GET_ITEM(items, i);
        if (axis < r->ndim - 1) {
            Py_INCREF(item);
            ok = read_row(r, item, axis + 1);
            Py_DECREF(item);
        } else {
            ok = store(r, r->next, item);
            r->next += itemsize;
        }
    }
    Py_XDECREF(items);
    return ok;
}

tl_tensor *tl_py_import_lists(tl_py_state *state, PyObject *object, tl_dtype dtype) {
    reading r = {.dtype = dtype};
    if (!guess_shape(&r, object) || (r.dtype != TL_INT32 && r.dtype != TL_INT64 &&
                                     r.dtype != TL_FLOAT32 && r.dtype != TL_FLOAT64))
        return NULL;
    tl_tensor *tensor = tl_py_new(state, r.dtype, r.ndim, r.shape, false);
    if (!tensor) {
        PyErr_Clear(); /* the shape was only a guess */
        return NULL;
    }
    r.next = tensor->storage->data;
    if (read_row(&r, object, 0)) return tensor;
    Py_DECREF(tensor);
    const bool widens = dtype == TL_NO_DTYPE && r.dtype == TL_INT64 && r.met_float;
    return widens && !PyErr_Occurred() ? tl_py_import_lists(state, object, TL_FLOAT64) : NULL;
}
