/* concat(), cat() and stack(). */
#include "core/join.h"

#include "core/copy.h"
#include "core/views.h"
#include "python/base/copying.h"
#include "python/base/work.h"
#include "python/exchange/convert.h"
#include "python/methods/out.h"

typedef struct {
    tl_py_state *state;
    const char *function;
    enum { ALONG_AXIS, ALONG_NEW_AXIS, FLATTENED } way;
    int64_t given_axis;
    tl_dtype dtype;
    NPY_CASTING casting;
    tl_py_out out;

    Py_ssize_t count;
    tl_tensor **parts; /* views that nobody else knows, of the result's number of dimensions */
    int axis;
    uint32_t dtypes; /* a bit for each that the parts have */
    tl_shape shape;
} request;

static tl_tensor *part_from(request *r, PyObject *object) {
    tl_tensor *whole = tl_py_operand(r->state, object, TL_NO_DTYPE), *part = NULL;
    if (whole && r->way == FLATTENED && !tl_py_is_contiguous(whole))
        Py_SETREF(whole, tl_py_clone(whole, whole->dtype));
    if (!whole) return NULL;
    tl_layout layout;
    tl_error error;
    tl_py_layout(whole, &layout);
    if (r->way == FLATTENED) {
        layout.ndim = 1;
        layout.shape[0] = tl_py_count(whole);
        layout.strides[0] = tl_itemsize(whole->dtype);
    }
    const int ndim = layout.ndim + (r->way == ALONG_NEW_AXIS);
    if (ndim == 0)
        tl_py_fail(PyExc_ValueError, "%s cannot join 0-d tensors. stack() can", r->function);
    else if (r->count > 0 && ndim != r->parts[0]->ndim)
        tl_py_fail(PyExc_ValueError, "%s: item %zd has %d dimensions, but item 0 has %d",
                   r->function, r->count, layout.ndim, r->parts[0]->ndim - (ndim - layout.ndim));
    else if (tl_py_axis(r->state, r->function, r->given_axis, ndim, &r->axis))
        part = r->way == ALONG_NEW_AXIS && tl_layout_insert_axis(&layout, r->axis, &error)
                   ? tl_py_raise(r->state, &error)
                   : tl_py_view(whole, &layout);
    Py_DECREF(whole);
    return part;
}

static tl_tuple_text given_shape(const request *r, const tl_tensor *part) {
    tl_layout layout;
    tl_py_layout(part, &layout);
    if (r->way == ALONG_NEW_AXIS) tl_layout_drop_axis(&layout, r->axis);
    return tl_tuple(layout.ndim, layout.shape);
}

static bool add_part(request *r, PyObject *object) {
    tl_tensor *part = part_from(r, object);
    if (!part) return false;
    r->parts[r->count++] = part;
    r->dtypes |= 1u << part->dtype;
    r->shape.ndim = part->ndim;
    for (int axis = 0; axis < part->ndim; axis++) {
        int64_t *extent = &r->shape.extents[axis];
        if (r->count == 1)
            *extent = part->dims[axis];
        else if (axis == r->axis && __builtin_add_overflow(*extent, part->dims[axis], extent))
            return tl_py_fail(PyExc_ValueError, "%s: the result is too big", r->function);
        else if (axis != r->axis && *extent != part->dims[axis])
            return tl_py_fail(PyExc_ValueError,
                              "%s: item %zd has shape %s, which does not match item 0's %s",
                              r->function, r->count - 1, given_shape(r, part).text,
                              given_shape(r, r->parts[0]).text);
    }
    return true;
}

/* Settles the dtype. Returns the flags by which the casts to it report, or -1. */
static int check_casts(request *r) {
    if (r->out.tensor) r->dtype = r->out.tensor->dtype;
    if (r->dtype == TL_NO_DTYPE && (r->dtype = tl_py_promote(r->state, r->dtypes)) == TL_NO_DTYPE)
        return -1;
    int flags = 0;
    for (tl_dtype from = 0; from < TL_DTYPE_COUNT; from++) {
        if (!(r->dtypes >> from & 1)) continue;
        if (!tl_py_check_cast(r->state, r->function, from, r->dtype, r->casting) ||
            !tl_py_warn_of_cast(r->state, r->dtype, from))
            return -1;
        flags |= tl_cast_flags(r->dtype, from);
    }
    return flags;
}

static bool fill(const request *r, const tl_tensor *result, int flags) {
    tl_array *sources = PyMem_New(tl_array, (size_t)r->count);
    tl_tensor *pin = sources ? tl_py_pin(result) : (tl_tensor *)PyErr_NoMemory();
    bool ok = pin;
    if (ok) {
        for (Py_ssize_t i = 0; i < r->count; i++) {
            tl_storage_pin(r->parts[i]->storage);
            sources[i] = tl_py_array(r->parts[i]);
        }
        const tl_array target = tl_py_array(pin);
        tl_py_work work;
        tl_py_begin(&work, tl_array_nbytes(&target),
                    result != r->out.tensor || tl_py_is_unbounded(&target), flags);
        tl_status status =
            tl_join(&target, sources, r->count, r->axis, work.interrupt, &work.error);
        ok = tl_py_end(&work, r->state, status, "cast");
        for (Py_ssize_t i = 0; i < r->count; i++) tl_storage_unpin(r->parts[i]->storage);
    }
    Py_XDECREF(pin);
    PyMem_Free(sources);
    return ok;
}

static tl_tensor *joined(request *r) {
    const int flags = check_casts(r);
    if (flags < 0) return NULL;
    int use_temporary = r->out.tensor ? tl_py_cast_may_raise(r->state, flags, INT64_MAX) : 0;
    if (use_temporary < 0) return NULL;
    for (Py_ssize_t i = 0; i < r->count && !use_temporary; i++)
        use_temporary = tl_py_out_may_overlap(&r->out, r->parts[i]);
    tl_tensor *result = tl_py_out_target(&r->out, r->state, r->dtype, r->shape.ndim,
                                         r->shape.extents, use_temporary);
    if (result && !fill(r, result, flags)) Py_CLEAR(result);
    return result;
}

static tl_tensor *joined_items(request *r, PyObject *sequence) {
    PyObject *items = PySequence_Tuple(sequence);
    if (!items) return NULL;
    const Py_ssize_t count = PyTuple_GET_SIZE(items);
    r->parts = PyMem_New(tl_tensor *, (size_t)count);
    bool ok = r->parts || PyErr_NoMemory();
    if (ok && count == 0)
        ok = tl_py_fail(PyExc_ValueError, "%s needs at least one tensor", r->function);
    for (Py_ssize_t i = 0; ok && i < count; i++) ok = add_part(r, PyTuple_GET_ITEM(items, i));
    tl_tensor *result = ok ? joined(r) : NULL;
    while (r->count) Py_DECREF(r->parts[--r->count]);
    PyMem_Free(r->parts);
    Py_DECREF(items);
    return result;
}

/* The signature's names are those of the items, axis, out, and perhaps dtype and casting. */
static PyObject *join(PyObject *module, const tl_py_signature *signature, int way, TL_PY_ARGS) {
    PyObject *values[5] = {0};
    request r = {.state = PyModule_GetState(module),
                 .function = signature->function,
                 .way = way,
                 .dtype = TL_NO_DTYPE,
                 .casting = NPY_SAME_KIND_CASTING};
    if (!tl_py_parse(signature, args, nargs, kwnames, values)) return NULL;
    if (values[1] == Py_None && way == ALONG_AXIS)
        r.way = FLATTENED;
    else if (!tl_py_integer(values[1], &r.given_axis))
        return NULL;
    if (tl_py_given(values[2]) && tl_py_given(values[3]))
        return tl_py_fail(PyExc_TypeError, "%s takes out or dtype, not both", r.function);
    if (!tl_py_dtype_argument(values[3], &r.dtype) ||
        !tl_py_casting_argument(values[4], &r.casting) ||
        !tl_py_out_init(&r.out, r.state, r.function, values[2]))
        return NULL;
    return tl_py_out_finish(&r.out, joined_items(&r, values[0]));
}

static PyObject *concat(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {
        "concat", 1, 3, {"arrays", "axis", "out", "dtype", "casting"}};
    return join(module, &signature, ALONG_AXIS, args, nargs, kwnames);
}

static PyObject *cat(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {"cat", 1, 2, {"tensors", "dim", "out"}};
    static const tl_py_signature with_axis = {"cat", 1, 2, {"tensors", "axis", "out"}};
    bool says_axis = false; /* PyTorch takes that too */
    for (Py_ssize_t i = 0; kwnames && i < PyTuple_GET_SIZE(kwnames); i++)
        says_axis |= tl_py_is_text(PyTuple_GET_ITEM(kwnames, i), "axis");
    return join(module, says_axis ? &with_axis : &signature, ALONG_AXIS, args, nargs, kwnames);
}

static PyObject *stack(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {
        "stack", 1, 3, {"arrays", "axis", "out", "dtype", "casting"}};
    return join(module, &signature, ALONG_NEW_AXIS, args, nargs, kwnames);
}

static PyMethodDef functions[] = {
    {"concat", TL_PY_FAST(concat),
     "concat(arrays, axis=0, out=None, *, dtype=None, casting='same_kind')\n--\n\nJoin tensors "
     "along an axis that they have, or flattened if axis is None."},
    {"cat", TL_PY_FAST(cat),
     "cat(tensors, dim=0, *, out=None)\n--\n\nconcat(), as PyTorch spells it."},
    {"stack", TL_PY_FAST(stack),
     "stack(arrays, axis=0, out=None, *, dtype=None, casting='same_kind')\n--\n\nJoin tensors of "
     "one shape along a new axis."},
    {0},
};

const tl_py_family tl_py_join_family = {.functions = functions};
