/* The usual cases of take_along_axis() and its kin. _math/indexing.py has the public functions. It
 * handles what these decline, and explains what is wrong with a call. */
#include "python/methods/places.h"

#include "core/reduce.h"
#include "python/base/copying.h"
#include "python/base/work.h"
#include "python/exchange/convert.h"

tl_tensor *tl_py_take_places(tl_py_state *state, const tl_places *places) {
    const tl_array *base = &places->base;
    tl_tensor *result = tl_py_new(state, base->dtype, base->ndim, base->shape, false);
    if (!result) return NULL;
    const tl_array target = tl_py_array(result);
    tl_py_work work;
    tl_py_begin(&work, tl_array_nbytes(&target), true, 0);
    const tl_status status = tl_take_places(&target, places, work.interrupt, &work.error);
    tl_py_end(&work, state, status == TL_ERROR_INDEX ? TL_OK : status, NULL);
    if (status) Py_CLEAR(result);
    return result;
}

/* The arguments of all these functions begin with a tensor, an axis and an index. */
typedef struct {
    tl_tensor *x, *index, *source; /* pins */
    int axis;
    int64_t shape[TL_MAX_DIMS], strides[TL_MAX_DIMS];
    tl_places places;
} call;

tl_tensor *tl_py_pinned_operand(tl_py_state *state, PyObject *object, tl_dtype hint) {
    tl_tensor *tensor = tl_py_operand(state, object, hint);
    if (tensor) Py_SETREF(tensor, tl_py_pin(tensor));
    return tensor;
}

/* Returns false to decline, or with an exception. Call finish() either way. */
static bool begin(call *c, PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    tl_py_state *state = PyModule_GetState(module);
    c->x = c->index = c->source = NULL;
    if (nargs != 4) tl_py_fail(PyExc_TypeError, "expected 4 arguments");
    if (nargs != 4 || !PyLong_CheckExact(args[1])) return false;
    int overflow;
    const long axis = PyLong_AsLongAndOverflow(args[1], &overflow);
    if (!(c->x = tl_py_pinned_operand(state, args[0], TL_NO_DTYPE)) ||
        !(c->index = tl_py_pinned_operand(state, args[2], TL_NO_DTYPE)))
        return false;
    const int ndim = c->x->ndim;
    const tl_array index = tl_py_array(c->index);
    if (overflow || axis < -ndim || axis >= ndim || !tl_is_integer(index.dtype) ||
        index.dtype == TL_UINT64 || tl_py_count(c->x) == 0 || tl_py_count(c->index) == 0 ||
        (index.dtype != TL_INT64 && tl_py_is_unbounded(&index)))
        return false;
    if (index.dtype != TL_INT64) Py_SETREF(c->index, tl_py_clone(c->index, TL_INT64));
    if (!c->index) return false;
    c->axis = (int)(axis < 0 ? axis + ndim : axis);
    for (int i = 0; i < ndim; i++) {
        c->shape[i] = c->x->dims[i];
        c->strides[i] = i == c->axis ? 0 : c->x->dims[ndim + i];
    }
    c->places.base = (tl_array){tl_py_array(c->x).data, c->x->dtype, ndim, c->shape, c->strides};
    c->places.count = 1;
    c->places.indices[0] =
        (tl_axis_index){tl_py_array(c->index), c->x->dims[c->axis], c->x->dims[ndim + c->axis]};
    return true;
}

/* Uses up `result`. NULL with no exception becomes None. */
static PyObject *finish(call *c, PyObject *result) {
    Py_XDECREF(c->source);
    Py_XDECREF(c->index);
    Py_XDECREF(c->x);
    return result || PyErr_Occurred() ? result : Py_NewRef(Py_None);
}

/* Along the other axes NumPy broadcasts the index, and PyTorch stops where it does. */
static bool fit_index(call *c, bool is_numpys) {
    c->places.from_end = is_numpys;
    if (c->index->ndim != c->x->ndim) return false;
    for (int axis = 0; axis < c->x->ndim; axis++) {
        const int64_t extent = c->index->dims[axis];
        if (axis == c->axis || (!is_numpys && extent < c->shape[axis]))
            c->shape[axis] = extent;
        else if (extent != c->shape[axis] && extent != 1)
            return false;
    }
    return true;
}

static PyObject *take_along(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    call c;
    const bool fits = begin(&c, module, args, nargs) && fit_index(&c, args[3] == Py_True);
    return finish(&c, fits ? (PyObject *)tl_py_take_places(c.x->state, &c.places) : NULL);
}

/* Sets the source, if the call writes to a plain tensor and reads nothing of it. */
static bool take_source(call *c, PyObject *target, PyObject *source) {
    const tl_array whole = tl_py_array(c->x), index = tl_py_array(c->index);
    if (!tl_py_is_tensor(c->x->state, target) || c->x->flags & TL_READONLY ||
        tl_array_may_overlap_itself(&whole) || tl_arrays_may_overlap(&whole, &index) ||
        tl_py_is_unbounded(&index) ||
        !(c->source = tl_py_pinned_operand(c->x->state, source, c->x->dtype)))
        return false;
    const tl_array from = tl_py_array(c->source);
    return from.dtype == whole.dtype && !tl_arrays_may_overlap(&whole, &from);
}

static PyObject *put_along(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    call c;
    if (!begin(&c, module, args, nargs) || !fit_index(&c, true) ||
        !take_source(&c, args[0], args[3]))
        return finish(&c, NULL);
    tl_array source = tl_py_array(c.source);
    if (!tl_py_fit_source(&source, c.x->ndim, c.shape)) return finish(&c, NULL);
    tl_py_work work;
    tl_py_begin(&work, tl_array_nbytes(&c.places.base), false, 0);
    const tl_status status = tl_put_places(&c.places, c.axis, &source, &work.error);
    tl_py_end(&work, c.x->state, status == TL_ERROR_INDEX ? TL_OK : status, NULL);
    return finish(&c, status ? NULL : Py_NewRef(Py_True));
}

/* Makes the vector of positions run along the axis, with the help of `dims`. */
static bool fit_vector(call *c, int64_t dims[static 2 * TL_MAX_DIMS]) {
    if (c->index->ndim != 1) return false;
    c->shape[c->axis] = c->index->dims[0];
    c->places.from_end = false;
    tl_array *positions = &c->places.indices[0].positions;
    const int ndim = c->x->ndim - c->axis;
    for (int axis = 0; axis < ndim; axis++) {
        dims[axis] = axis ? 1 : positions->shape[0];
        dims[ndim + axis] = positions->strides[0];
    }
    *positions = (tl_array){positions->data, TL_INT64, ndim, dims, dims + ndim};
    return true;
}

/* Puts back what was there before a warning became an exception. */
static void undo(call *c, const tl_tensor *before) {
    const tl_array source = tl_py_array(before);
    tl_error unused;
    tl_put_places(&c->places, c->axis, &source, &unused);
}

static bool add_to_places(call *c) {
    tl_py_state *state = c->x->state;
    const tl_array source = tl_py_array(c->source);
    const int watched = tl_is_integer(source.dtype) ? 0 : FE_OVERFLOW | FE_INVALID;
    const int64_t nbytes = tl_array_nbytes(&c->places.base);
    const int may_raise = tl_py_cast_may_raise(state, watched, nbytes);
    tl_tensor *before = may_raise > 0 ? tl_py_take_places(state, &c->places) : NULL;
    if (may_raise && !before) return false;
    tl_py_work work;
    tl_py_begin(&work, nbytes, false, watched);
    const tl_status status = tl_add_to_places(&c->places, c->axis, &source, &work.error);
    const bool ok = tl_py_end(&work, state, status == TL_ERROR_INDEX ? TL_OK : status, "add");
    if (!ok && before) undo(c, before);
    Py_XDECREF(before);
    return ok && !status;
}

static PyObject *add_along(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    call c;
    int64_t dims[2 * TL_MAX_DIMS];
    const bool fits = begin(&c, module, args, nargs) && tl_can_add_to_places(c.x->dtype) &&
                      tl_py_is_tensor(c.x->state, args[3]) && fit_vector(&c, dims) &&
                      take_source(&c, args[0], args[3]) &&
                      tl_same_shape(c.source->ndim, c.source->dims, c.x->ndim, c.shape);
    return finish(&c, fits && add_to_places(&c) ? Py_NewRef(Py_True) : NULL);
}

/* The number of bins, or 0 if there can be none. */
static int64_t count_bins(const tl_array *index, int64_t minlength, tl_py_work *work) {
    int64_t highest;
    const tl_reduce_request request = {.reduction = TL_MAX, .axes = 1};
    if (tl_reduce((char *)&highest, TL_INT64, index, request, NULL, &work->error)) return 0;
    return highest < 0 || highest == INT64_MAX ? 0 : tl_max(highest + 1, minlength);
}

/* `index` is a pin on a contiguous vector of int64. NULL with no exception declines it. */
static tl_tensor *counted(const tl_tensor *index, int64_t minlength) {
    const tl_array array = tl_py_array(index);
    tl_py_work work;
    tl_py_begin(&work, tl_array_nbytes(&array), false, 0);
    const int64_t length = count_bins(&array, minlength, &work);
    tl_py_end(&work, index->state, TL_OK, NULL);
    tl_tensor *counts = length ? tl_py_new(index->state, TL_INT64, 1, &length, true) : NULL;
    if (!counts) {
        PyErr_Clear(); /* a negative value may be the real fault */
        return NULL;
    }
    tl_py_begin(&work, tl_array_nbytes(&array), false, 0);
    const tl_status status =
        tl_count_places((int64_t *)counts->storage->data, length, &array, &work.error);
    const bool is_negative = status == TL_ERROR_INDEX;
    if (!tl_py_end(&work, index->state, is_negative ? TL_OK : status, NULL) || is_negative)
        Py_CLEAR(counts);
    return counts;
}

static PyObject *count_places(PyObject *module, PyObject *args) {
    PyObject *given;
    long long minlength;
    if (!PyArg_ParseTuple(args, "OL", &given, &minlength)) return NULL;
    tl_tensor *index = tl_py_pinned_operand(PyModule_GetState(module), given, TL_NO_DTYPE);
    if (!index) return NULL;
    const bool is_usual = index->ndim == 1 && index->dims[0] && tl_is_integer(index->dtype);
    Py_SETREF(index, is_usual ? tl_py_pin_packed(index, TL_INT64) : NULL);
    if (index) Py_SETREF(index, counted(index, minlength));
    return index || PyErr_Occurred() ? (PyObject *)index : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"take_along", TL_PY_CAST(take_along), METH_FASTCALL,
     "take_along(x, axis, index, is_numpys, /)\n--\n\ntake_along_axis() or gather(); or None."},
    {"put_along", TL_PY_CAST(put_along), METH_FASTCALL,
     "put_along(x, axis, index, values, /)\n--\n\nput_along_axis(), and True; or None."},
    {"add_along", TL_PY_CAST(add_along), METH_FASTCALL,
     "add_along(x, axis, index, source, /)\n--\n\nindex_add_(), and True; or None."},
    {"count_places", count_places, METH_VARARGS,
     "count_places(index, minlength, /)\n--\n\nbincount() without weights; or None."},
    {0},
};

const tl_py_family tl_py_places_family = {.functions = functions};
