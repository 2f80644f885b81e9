/* Pickling. A pickle calls tensorlib._from_pickle(dtype code, shape, bytes in C order): stored
 * pickles depend on that name and those arguments, so they can never change. */
#include "core/copy.h"
#include "python/base/copying.h"
#include "python/base/hooks.h"
#include "python/exchange/buffer.h"
#include "python/exchange/ndarray.h"
#include "python/exchange/shared.h"

enum { OUT_OF_BAND_PROTOCOL = 5 };

static PyObject *reduce_to_values(tl_tensor *pin, int64_t protocol) {
    PyObject *data = protocol >= OUT_OF_BAND_PROTOCOL && tl_py_is_contiguous(pin)
                         ? PyPickleBuffer_FromObject((PyObject *)pin)
                         : tl_py_to_bytes(pin);
    PyObject *shape = data ? tl_py_tuple(pin->ndim, pin->dims) : NULL;
    PyObject *code = shape ? PyLong_FromLong(pin->dtype) : NULL;
    PyObject *arguments = code ? PyTuple_Pack(3, code, shape, data) : NULL;
    PyObject *result = arguments ? PyTuple_Pack(2, pin->state->from_pickle, arguments) : NULL;
    Py_XDECREF(arguments);
    Py_XDECREF(code);
    Py_XDECREF(shape);
    Py_XDECREF(data);
    return result;
}

/* None unless it has a handle, and multiprocessing is what pickles it. */
static PyObject *reduce_to_handle(const tl_tensor *pin) {
    if (!tl_py_has_handle(pin)) Py_RETURN_NONE;
    PyObject *view = (PyObject *)tl_py_alias(pin);
    if (view) Py_SETREF(view, tl_py_call_sharing_hook(pin->state, "reduce_to_handle", view));
    return view;
}

static PyObject *reduce_ex(tl_tensor *self, PyObject *argument) {
    int64_t protocol;
    if (!tl_py_integer(argument, &protocol)) return NULL;
    tl_tensor *pin = tl_py_pin(self);
    if (!pin) return NULL;
    PyObject *result = reduce_to_handle(pin);
    if (result == Py_None) Py_SETREF(result, reduce_to_values(pin, protocol));
    Py_DECREF(pin);
    return result;
}

static bool parse_layout(tl_py_state *state, PyObject *const *args, tl_layout *layout) {
    int64_t code = 0;
    tl_shape shape;
    tl_error error;
    if (!tl_py_integer(args[0], &code) || !tl_py_integers(args[1], &shape)) return false;
    if (code < 0 || code >= TL_DTYPE_COUNT)
        tl_error_set(&error, TL_ERROR_VALUE,
                     "cannot unpickle a tensor with the unknown dtype code %lld. A newer tensorlib "
                     "may know it",
                     (long long)code);
    else if (!tl_layout_contiguous(layout, (tl_dtype)code, shape.ndim, shape.extents, &error))
        return true;
    tl_py_raise(state, &error);
    return false;
}

static tl_tensor *copy_of(tl_py_state *state, const tl_layout *layout, const Py_buffer *view) {
    if (view->len != tl_layout_nbytes(layout))
        return tl_py_fail(PyExc_ValueError, "cannot unpickle shape %s of %s from %zd bytes",
                          tl_tuple(layout->ndim, layout->shape).text, tl_dtypes[layout->dtype].name,
                          view->len);
    tl_tensor *copy = tl_py_new(state, layout->dtype, layout->ndim, layout->shape, false);
    if (!copy) return NULL;
    tl_py_unlocked unlocked;
    tl_py_release_gil(&unlocked, view->len);
    tl_copy_bytes(copy->storage->data, view->buf, view->len);
    tl_py_take_gil(&unlocked);
    return copy;
}

static tl_tensor *from_pickle(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    if (nargs != 3) return tl_py_fail(PyExc_TypeError, "_from_pickle() takes 3 arguments");
    tl_py_state *state = PyModule_GetState(module);
    tl_layout layout;
    tl_owner owner;
    Py_buffer *view =
        parse_layout(state, args, &layout) ? tl_py_hold_buffer(args[2], &owner) : NULL;
    if (!view) return NULL;

    /* Protocol 5 delivers in-band bytes as a bytearray. The tensor uses it as it is, and is
     * ordinary all the same, because it may move out in order to grow. */
    owner.may_leave = PyByteArray_CheckExact(args[2]);
    unsigned alignment = owner.may_leave ? TL_MAX_ITEMSIZE : tl_dtypes[layout.dtype].alignment;
    if (!PyBytes_Check(args[2]) && view->len && view->len == tl_layout_nbytes(&layout) &&
        (uintptr_t)view->buf % alignment == 0)
        return tl_py_wrap_exported(state, view->buf, &layout, view->readonly, view->obj, owner);
    tl_tensor *copy = copy_of(state, &layout, view);
    owner.release(owner.context);
    return copy;
}

static bool init(PyObject *module, tl_py_state *state) {
    static PyMethodDef definition = {"_from_pickle", TL_PY_CAST(from_pickle), METH_FASTCALL,
                                     "_from_pickle(code, shape, data, /)\n--\n\n"};
    PyObject *package = PyUnicode_InternFromString("tensorlib");
    if (package) state->from_pickle = PyCFunction_NewEx(&definition, module, package);
    Py_XDECREF(package);
    return PyModule_AddObjectRef(module, definition.ml_name, state->from_pickle) == 0;
}

static const PyMethodDef methods[] = {
    {"__reduce_ex__", TL_PY_ONEARG(reduce_ex), "__reduce_ex__($self, protocol, /)\n--\n\n"},
    {0},
};

const tl_py_family tl_py_pickle_family = {.methods = methods, .init = init};
