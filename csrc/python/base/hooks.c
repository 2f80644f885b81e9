#include "python/base/hooks.h"

/* Importing on every call would take longer than many a hook does. */
static PyObject *find_hook(tl_py_state *state, const char *module, const char *name) {
    PyObject *key = PyLong_FromVoidPtr((void *)name);
    if (!key) return NULL;
    PyObject *hook = PyDict_GetItemWithError(state->hooks, key); /* no entry is ever replaced */
    if (!hook) {
        PyObject *found = PyImport_ImportModule(module);
        if (found) Py_SETREF(found, PyObject_GetAttrString(found, name));
        if (found) hook = PyDict_SetDefault(state->hooks, key, found);
        Py_XDECREF(found);
    }
    Py_DECREF(key);
    return Py_XNewRef(hook);
}

PyObject *tl_py_call_hook(tl_py_state *state, const char *name, PyObject *self, TL_PY_ARGS) {
    if (self && tl_py_is_tensor(state, self)) self = (PyObject *)tl_py_original((tl_tensor *)self);
    PyObject *hook = find_hook(state, "tensorlib._math.hooks", name);
    if (hook && self) Py_SETREF(hook, PyMethod_New(hook, self));
    if (hook) Py_SETREF(hook, PyObject_Vectorcall(hook, args, (size_t)nargs, kwnames));
    return hook;
}

PyObject *tl_py_call_sharing_hook(tl_py_state *state, const char *name, PyObject *argument) {
    PyObject *hook = find_hook(state, "tensorlib._sharing.hooks", name);
    if (hook) Py_SETREF(hook, PyObject_Vectorcall(hook, &argument, argument != NULL, NULL));
    return hook;
}

/* clang-format off */
#define EACH_METHOD(X) \
    X(clip, "clip", "min=None, max=None, out=None", "The elements, brought within bounds.") \
    X(cumsum, "cumsum", "axis=None, dtype=None, out=None", "Running sums.") \
    X(cumprod, "cumprod", "axis=None, dtype=None, out=None", "Running products.") \
    X(round, "round", "decimals=0, out=None", "The elements rounded, with ties to even.") \
    X(argpartition, "argpartition", "kth, axis=-1, kind='introselect'", \
      "The positions that would partition it.") \
    X(bincount, "bincount", "weights=None, minlength=0", "How often each number occurs.") \
    X(diag, "diag", "k=0", "A matrix from its diagonal, or a diagonal from its matrix.") \
    X(gather, "gather", "dim, index, *, out=None", "Elements along dim, in index's shape.") \
    X(index_add_, "index_add_", "dim, index, source, *, alpha=1", \
      "Adds source's slices to those that index names. Repeats add up.") \
    X(isclose, "isclose", "b, rtol=1e-05, atol=1e-08, equal_nan=False", \
      "True where the elements are close.") \
    X(masked_fill_, "masked_fill_", "mask, value", "Sets the elements where mask is true.") \
    X(median, "median", "axis=None, out=None, overwrite_input=False, keepdims=False", \
      "The middle element, or the mean of the middle two.") \
    X(nan_to_num_method, "nan_to_num", "nan=0.0, posinf=None, neginf=None", \
      "A copy with NaN and infinities replaced.") \
    X(outer, "outer", "b, out=None", "The product of each element with each of b.") \
    X(partition_in_place, "partition", "kth, axis=-1, kind='introselect'", \
      "Partitions in place, around element kth.") \
    X(topk, "topk", "k, dim=-1, largest=True, sorted=True", \
      "The k largest elements, and their positions.") \
    X(unique_method, "unique", "**options", \
      "The distinct values. The keywords are tensorlib.unique's.") \
    X(to_device, "to_device", "device, stream=None", "This tensor: the only device is 'cpu'.") \
    X(arrow_array, "__arrow_array__", "type=None", "For pyarrow.array().") \
    X(array_namespace, "__array_namespace__", "*, api_version=None", "tensorlib itself.")
/* clang-format on */

#define DEFINE_METHOD(name, ...)                                                                   \
    static PyObject *call_##name(PyObject *self, TL_PY_ARGS) {                                     \
        return tl_py_call_hook(((tl_tensor *)self)->state, #name, self, args, nargs, kwnames);     \
    }
EACH_METHOD(DEFINE_METHOD)

#define LIST_METHOD(name, method, parameters, doc)                                                 \
    {method, TL_PY_FAST(call_##name), method "($self, /, " parameters ")\n--\n\n" doc},

static const PyMethodDef methods[] = {EACH_METHOD(LIST_METHOD){0}};

static bool init(PyObject *module, tl_py_state *state) { return (state->hooks = PyDict_New()); }

const tl_py_family tl_py_hooks_family = {.methods = methods, .init = init};
