#include "python/methods/out.h"

#include "python/base/copying.h"
#include "python/exchange/ndarray.h"

bool tl_py_out_init(tl_py_out *out, tl_py_state *state, const char *function, PyObject *given) {
    *out = (tl_py_out){.function = function};
    if (given && PyTuple_CheckExact(given) && PyTuple_GET_SIZE(given) == 1)
        given = PyTuple_GET_ITEM(given, 0); /* as ufuncs take it */
    if (!tl_py_given(given)) return true;
    out->given = given;
    out->may_resize = tl_py_is_tensor(state, given);
    if (out->may_resize)
        out->tensor = tl_py_snapshot((tl_tensor *)given);
    else if (PyArray_Check(given))
        out->tensor = tl_py_import_ndarray(
            &(tl_py_import){state, function, TL_COPY_NEVER, .hint = TL_NO_DTYPE},
            (PyArrayObject *)given);
    else
        PyErr_Format(
            PyExc_TypeError,
            "%s: out must be a tensor or an ndarray, not %R. asarray() wraps another library's",
            function, Py_TYPE(given));
    if (out->tensor && !tl_py_check_writable(out->tensor)) Py_CLEAR(out->tensor);
    return out->tensor;
}

bool tl_py_out_in_place(tl_py_out *out, const char *symbol, tl_tensor *self) {
    if (!tl_py_check_writable(self)) return false;
    *out = (tl_py_out){symbol, (PyObject *)self, tl_py_snapshot(self), false, {0}};
    return out->tensor;
}

bool tl_py_out_check_cast(const tl_py_out *out, tl_dtype dtype, NPY_CASTING casting) {
    return !out->tensor ||
           tl_py_check_cast(out->tensor->state, out->function, dtype, out->tensor->dtype, casting);
}

bool tl_py_out_may_overlap(const tl_py_out *out, const tl_tensor *source) {
    if (!out->tensor) return false;
    const tl_storage *storage = out->tensor->storage;
    const int64_t nbytes = storage->nbytes, stride = 1;
    char *data = storage->data;
    tl_array to = tl_py_array(out->tensor), from = tl_py_array(source);
    if (storage->data != data) return true; /* another thread has just moved it */
    if (tl_py_count(out->tensor) == 0) {    /* it may grow over any of its storage, or move that */
        if (storage == source->storage) return true;
        to = (tl_array){data, TL_UINT8, 1, &nbytes, &stride};
    }
    return tl_arrays_may_overlap(&to, &from);
}

static bool check_shape(const tl_py_out *out, int ndim, const int64_t *shape) {
    const tl_tensor *tensor = out->tensor;
    if (tl_same_shape(tensor->ndim, tensor->dims, ndim, shape) ||
        (tl_py_count(tensor) == 0 && out->may_resize))
        return true;
    char remedy[64] = ". Only a tensor with no elements is resized";
    if (ndim && tl_same_shape(tensor->ndim - 1, tensor->dims + 1, ndim - 1, shape + 1) &&
        shape[0] < tensor->dims[0])
        snprintf(remedy, sizeof remedy, ". Pass out[:%lld] to fill its start", (long long)shape[0]);
    return tl_py_fail(PyExc_ValueError,
                      "%s: the result has shape %s, but its target has shape %s%s", out->function,
                      tl_tuple(ndim, shape).text, tl_py_shape_text(tensor).text,
                      strchr(out->function, '=') ? "" : remedy);
}

static bool take_shape(tl_py_out *out, int ndim, const int64_t *extents) {
    if (tl_same_shape(out->tensor->ndim, out->tensor->dims, ndim, extents)) return true;
    tl_shape shape = {.ndim = ndim};
    for (int axis = 0; axis < ndim; axis++) shape.extents[axis] = extents[axis];
    return check_shape(out, ndim, extents) && tl_py_begin_resize(out->tensor, &shape, &out->undo);
}

tl_tensor *tl_py_out_target(tl_py_out *out, tl_py_state *state, tl_dtype dtype, int ndim,
                            const int64_t *shape, bool use_temporary) {
    if (out->tensor && !use_temporary)
        return take_shape(out, ndim, shape) ? (tl_tensor *)Py_NewRef(out->tensor) : NULL;
    if (out->tensor && !check_shape(out, ndim, shape)) return NULL;
    return tl_py_new(state, dtype, ndim, shape, false);
}

PyObject *tl_py_out_finish(tl_py_out *out, tl_tensor *result) {
    if (!out->tensor) return (PyObject *)result;
    bool ok = result == out->tensor;
    if (result && !ok) {
        if (result->dtype != out->tensor->dtype)
            Py_SETREF(result, tl_py_clone(result, out->tensor->dtype));
        ok = result && take_shape(out, result->ndim, result->dims) &&
             tl_py_assign(out->tensor, result);
    }
    Py_XDECREF(result);
    tl_py_end_resize(out->tensor, &out->undo, !ok);
    Py_CLEAR(out->tensor);
    return ok ? Py_NewRef(out->given) : NULL;
}

static PyObject *deliver(PyObject *module, PyObject *arguments) {
    tl_py_state *state = PyModule_GetState(module);
    const char *function;
    tl_tensor *result;
    PyObject *given;
    tl_py_out out;
    if (!PyArg_ParseTuple(arguments, "sO!O", &function, state->tensor_type, &result, &given) ||
        !tl_py_out_init(&out, state, function, given))
        return NULL;
    if (!out.tensor) return Py_NewRef(result);
    const bool fits = tl_py_out_check_cast(&out, result->dtype, NPY_SAME_KIND_CASTING);
    return tl_py_out_finish(&out, fits ? tl_py_snapshot(result) : NULL);
}

static PyMethodDef functions[] = {
    {"deliver", deliver, METH_VARARGS,
     "deliver(function, result, out, /)\n--\n\nresult; or out, filled with it, if that is given."},
    {0},
};

const tl_py_family tl_py_out_family = {.functions = functions};
