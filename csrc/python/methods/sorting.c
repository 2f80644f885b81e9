/* Sorting along an axis, and searching what is sorted. _math/searching.py has the public functions,
 * and takes to NumPy what these answer with None. */
#include "core/sort.h"
#include "core/views.h"
#include "python/base/copying.h"
#include "python/base/work.h"
#include "python/methods/places.h"

enum { SORT_COST = 16 }; /* in units of moving an element */

static bool has_keys(tl_dtype dtype) {
    return tl_dtypes[dtype].kind != 'c' && !tl_is_float8(dtype);
}

/* NumPy calls these without the GIL too. Those of integers allocate nothing, and do not look at
 * the array that they are given. */
static tl_word_sort *numpys_sort(const tl_py_state *state, tl_dtype dtype) {
    return (tl_word_sort *)PyDataType_GetArrFuncs(state->descrs[dtype])->sort[NPY_QUICKSORT];
}

/* The elements in C order once `axis` has changed places with the last. Uses up `tensor`, which
 * nobody else knows. */
static tl_tensor *swapped_with_last(tl_tensor *tensor, int axis) {
    const int last = tensor->ndim - 1;
    if (axis != last) {
        tl_layout layout;
        tl_py_layout(tensor, &layout);
        tl_layout_swap_axes(&layout, axis, last);
        Py_SETREF(tensor, tl_py_view(tensor, &layout));
    }
    if (tensor && (axis != last || !tl_py_is_contiguous(tensor)))
        Py_SETREF(tensor, tl_py_clone(tensor, tensor->dtype));
    return tensor;
}

typedef struct {
    int axis;
    bool descending, wants_values, wants_positions;
    int64_t kept;
    tl_tensor *values, *positions;
} call;

static bool sort_rows(call *c, const tl_tensor *rows, tl_word_sorts sorts) {
    tl_py_state *state = rows->state;
    const int last = rows->ndim - 1;
    int64_t shape[TL_MAX_DIMS];
    for (int axis = 0; axis < last; axis++) shape[axis] = rows->dims[axis];
    shape[last] = c->kept;
    if (c->wants_values && !(c->values = tl_py_new(state, rows->dtype, rows->ndim, shape, false)))
        return false;
    if (c->wants_positions &&
        !(c->positions = tl_py_new(state, TL_INT64, rows->ndim, shape, false)))
        return false;
    const tl_sort_request request = {
        .sorts = sorts,
        .source = tl_py_array(rows).data,
        .dtype = rows->dtype,
        .rows = tl_count(last, shape),
        .length = rows->dims[last],
        .descending = c->descending,
        .kept = c->kept,
        .values = c->values ? c->values->storage->data : NULL,
        .positions = c->positions ? (int64_t *)c->positions->storage->data : NULL};
    tl_py_work work;
    tl_py_begin(&work, SORT_COST * tl_py_count(rows), true, 0);
    return tl_py_end(&work, state, tl_sort(&request, work.interrupt, &work.error), NULL);
}

static PyObject *sorted_along(call *c, tl_tensor *pin, tl_word_sorts sorts) {
    tl_tensor *rows = swapped_with_last((tl_tensor *)Py_NewRef(pin), c->axis);
    bool ok = rows && sort_rows(c, rows, sorts);
    Py_XDECREF(rows);
    if (ok && c->values) ok = (c->values = swapped_with_last(c->values, c->axis));
    if (ok && c->positions) ok = (c->positions = swapped_with_last(c->positions, c->axis));
    PyObject *result = NULL;
    if (ok)
        result = c->values && c->positions ? PyTuple_Pack(2, c->values, c->positions)
                                           : Py_NewRef(c->values ? c->values : c->positions);
    Py_XDECREF(c->values);
    Py_XDECREF(c->positions);
    return result;
}

/* The arguments are x, axis and descending; and then how many to keep, if not all. */
static PyObject *sort_any(PyObject *module, call c, PyObject *args) {
    tl_py_state *state = PyModule_GetState(module);
    PyObject *x, *given_axis, *count = NULL;
    int descending;
    if (!PyArg_ParseTuple(args, "OOp|O", &x, &given_axis, &descending, &count)) return NULL;
    if (PyBool_Check(given_axis)) Py_RETURN_NONE;
    const Py_ssize_t axis = PyNumber_AsSsize_t(given_axis, NULL);
    const Py_ssize_t kept = count && !PyErr_Occurred() ? PyNumber_AsSsize_t(count, NULL) : -1;
    if (PyErr_Occurred()) return NULL;
    tl_tensor *pin = tl_py_pinned_operand(state, x, TL_NO_DTYPE);
    if (!pin) return NULL;
    const tl_word_sorts sorts = {numpys_sort(state, TL_INT32), numpys_sort(state, TL_INT64)};
    PyObject *result;
    if (has_keys(pin->dtype) && -pin->ndim <= axis && axis < pin->ndim && sorts.of_int32 &&
        sorts.of_int64) {
        c.axis = (int)(axis < 0 ? axis + pin->ndim : axis);
        c.descending = descending;
        c.kept = c.wants_values && c.wants_positions ? kept : pin->dims[c.axis];
        const bool fits = 0 <= c.kept && c.kept <= pin->dims[c.axis];
        result = fits ? sorted_along(&c, pin, sorts) : Py_NewRef(Py_None);
    } else {
        result = Py_NewRef(Py_None);
    }
    Py_DECREF(pin);
    return result;
}

static PyObject *sorted_values(PyObject *module, PyObject *args) {
    return sort_any(module, (call){.wants_values = true}, args);
}

static PyObject *sorted_positions(PyObject *module, PyObject *args) {
    return sort_any(module, (call){.wants_positions = true}, args);
}

static PyObject *sorted_first(PyObject *module, PyObject *args) {
    return sort_any(module, (call){.wants_values = true, .wants_positions = true}, args);
}

static tl_tensor *places_of(const tl_tensor *sorted, const tl_tensor *values, bool after_equals) {
    tl_tensor *places = tl_py_new(sorted->state, TL_INT64, values->ndim, values->dims, false);
    if (!places) return NULL;
    if (places->ndim == 0) places->flags = TL_SCALAR;
    const tl_array among = tl_py_array(sorted), sought = tl_py_array(values);
    tl_py_work work;
    tl_py_begin(&work, SORT_COST * tl_py_count(places), true, 0);
    const tl_status status = tl_search_sorted((int64_t *)places->storage->data, &among, &sought,
                                              after_equals, work.interrupt, &work.error);
    if (!tl_py_end(&work, sorted->state, status, NULL)) Py_CLEAR(places);
    return places;
}

static PyObject *search_sorted(PyObject *module, PyObject *args) {
    tl_py_state *state = PyModule_GetState(module);
    PyObject *x1, *x2, *result = NULL;
    int after_equals;
    if (!PyArg_ParseTuple(args, "OOp", &x1, &x2, &after_equals)) return NULL;
    tl_tensor *sorted = tl_py_pinned_operand(state, x1, TL_NO_DTYPE);
    tl_tensor *values = sorted ? tl_py_pinned_operand(state, x2, TL_NO_DTYPE) : NULL;
    if (values && (!has_keys(sorted->dtype) || values->dtype != sorted->dtype ||
                   sorted->ndim != 1 || !tl_py_is_contiguous(sorted))) {
        result = Py_NewRef(Py_None);
    } else if (values) {
        if (!tl_py_is_contiguous(values)) Py_SETREF(values, tl_py_clone(values, values->dtype));
        if (values) result = (PyObject *)places_of(sorted, values, after_equals);
    }
    Py_XDECREF(values);
    Py_XDECREF(sorted);
    return result;
}

static PyMethodDef functions[] = {
    {"sorted_values", sorted_values, METH_VARARGS,
     "sorted_values(x, axis, descending, /)\n--\n\nA stable sort of real numbers, or None."},
    {"sorted_positions", sorted_positions, METH_VARARGS,
     "sorted_positions(x, axis, descending, /)\n--\n\nWhere sorted_values() were, or None."},
    {"sorted_first", sorted_first, METH_VARARGS,
     "sorted_first(x, axis, descending, count, /)\n--\n\nThe first of sorted_values() and of "
     "sorted_positions(), or None."},
    {"search_sorted", search_sorted, METH_VARARGS,
     "search_sorted(sorted, values, after_equals, /)\n--\n\nsearchsorted() in a contiguous vector "
     "of the values' own real dtype, or None."},
    {0},
};

const tl_py_family tl_py_sorting_family = {.functions = functions};
