#include "python/base/hooks.h"

PyObject *tl_py_call_hook(tl_py_state *state, const char *name, PyObject *self, TL_PY_ARGS) {
    if (!state->hooks) {
        PyObject *hooks = PyImport_ImportModule("tensorlib._math.hooks");
        if (!hooks) return NULL;
        TL_PY_PUBLISH(state->hooks, hooks);
    }
    if (self && tl_py_is_tensor(state, self)) self = (PyObject *)tl_py_original((tl_tensor *)self);
    PyObject *hook = PyObject_GetAttrString(state->hooks, name);
    if (hook && self) Py_SETREF(hook, PyMethod_New(hook, self));
    if (hook) Py_SETREF(hook, PyObject_Vectorcall(hook, args, (size_t)nargs, kwnames));
    return hook;
}

/* clang-format off */
#define EACH_METHOD(X) \
    X(clip, "clip", "min=None, max=None, out=None", "The elements, brought within bounds.") \
    X(cumsum, "cumsum", "axis=None, dtype=None, out=None", "Running sums.") \
    X(dot, "dot", "b, out=None", "The product that numpy.dot gives.") \
    X(round, "round", "decimals=0, out=None", "The elements rounded, with ties to even.") \
    X(to_device, "to_device", "device, stream=None", "This tensor: the only device is 'cpu'.") \
    X(arrow_array, "__arrow_array__", "type=None", "For pyarrow.array().") \
    X(array_namespace, "__array_namespace__", "*, api_version=None", "tensorlib itself.") \
    X(array_ufunc, "__array_ufunc__", "ufunc, method, *inputs, **kwargs", "") \
    X(array_function, "__array_function__", "func, types, args, kwargs", "")
/* clang-format on */

#define DEFINE_METHOD(name, ...)                                                                   \
    static PyObject *call_##name(PyObject *self, TL_PY_ARGS) {                                     \
        return tl_py_call_hook(((tl_tensor *)self)->state, #name, self, args, nargs, kwnames);     \
    }
EACH_METHOD(DEFINE_METHOD)

#define LIST_METHOD(name, method, parameters, doc)                                                 \
    {method, TL_PY_FAST(call_##name), method "($self, /, " parameters ")\n--\n\n" doc},

static const PyMethodDef methods[] = {EACH_METHOD(LIST_METHOD){0}};

const tl_py_family tl_py_hooks_family = {.methods = methods};
