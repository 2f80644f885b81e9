/* asarray() and tensor(): picks the importer for an object. */
#include "python/exchange/convert.h"

#include "python/base/hooks.h"
#include "python/methods/copies.h"

bool tl_py_permit_copy(tl_py_import *import, const char *reason) {
    if (import->mode == TL_COPY_NEVER)
        return tl_py_fail(import->state->copy_error,
                          "%s cannot share this memory: %s. asarray() makes a copy unless "
                          "copy=False, but what is written to a copy does not reach the original",
                          import->function, reason);
    bool is_hidden = import->mode == TL_COPY_IF_NEEDED && !import->copied;
    import->copied = true;
    return !is_hidden || tl_py_guard_copy(import->state, import->function, reason);
}

static PyArrayObject *array_of_values(tl_py_import *import, PyObject *object,
                                      PyArray_Descr *descr) {
    PyObject *values = tl_py_plain(import, object);
    if (values)
        Py_SETREF(values, PyArray_FromAny(values, (PyArray_Descr *)Py_XNewRef(descr), 0, 0,
                                          NPY_ARRAY_FORCECAST, NULL));
    return (PyArrayObject *)values;
}

/* Numbers and nested sequences, by NumPy's rules. There is no memory to share or to guard. */
static tl_tensor *import_values(tl_py_import *import, PyObject *object) {
    import->copied = true;
    if (!tl_py_permit_copy(import, "Python values are not an array")) return NULL;
    PyArray_Descr *descr = NULL;
    if (import->hint != TL_NO_DTYPE && !(descr = tl_py_descr(import->state, import->hint)))
        return NULL;
    /* NumPy checks the range of its own scalars when they are assigned, not when converted. */
    bool is_assigned = import->mode == TL_COPY_FREELY && PyArray_IsScalar(object, Number);
    if (descr && (tl_py_is_number(object) || is_assigned)) {
        tl_tensor *scalar = tl_py_new(import->state, import->hint, 0, NULL, false);
        if (scalar && PyArray_Pack(descr, scalar->storage->data, object) < 0) Py_CLEAR(scalar);
        return scalar;
    }
    PyArrayObject *array = array_of_values(import, object, descr);
    if (!array) return NULL;
    tl_dtype dtype = tl_py_dtype_of(PyArray_DESCR(array));
    tl_tensor *tensor = dtype == TL_NO_DTYPE ? tl_py_refuse_dtype(PyArray_DESCR(array))
                                             : tl_py_copy_ndarray(import->state, array, dtype);
    Py_DECREF(array);
    return tensor;
}

/* The package knows where another library's __array__ drops a mask or garbles a null. */
static PyObject *array_from_method(tl_py_import *import, PyObject *object) {
    PyObject *arguments[] = {import->hint == TL_NO_DTYPE
                                 ? Py_None
                                 : (PyObject *)tl_py_descr(import->state, import->hint),
                             import->mode == TL_COPY_NEVER ? Py_False : Py_True};
    PyObject *array = arguments[0]
                          ? tl_py_call_hook(import->state, "to_array", object, arguments, 2, NULL)
                          : NULL;
    import->refused = !array;
    return array;
}

/* NumPy knows buffer formats and the array interfaces. It would take bytes for a string. */
static tl_tensor *import_through_numpy(tl_py_import *import, PyObject *object) {
    PyObject *source = PyBytes_Check(object) ? PyMemoryView_FromObject(object) : Py_NewRef(object);
    if (!source) return NULL;
    PyObject *array = PyObject_HasAttrString(source, "__array__")
                          ? array_from_method(import, source)
                          : PyArray_FromAny(source, NULL, 0, 0, 0, NULL);
    tl_tensor *tensor = NULL;
    if (array && PyArray_Check(array))
        tensor = tl_py_import_ndarray(import, (PyArrayObject *)array);
    else if (array)
        PyErr_Format(PyExc_TypeError, "numpy.array returned a %.100s", Py_TYPE(array)->tp_name);
    Py_XDECREF(array);
    Py_DECREF(source);
    return tensor;
}

bool tl_py_offers_array(PyObject *object) {
    return PyObject_CheckBuffer(object) || PyObject_HasAttrString(object, "__array__") ||
           PyObject_HasAttrString(object, "__array_interface__") ||
           PyObject_HasAttrString(object, "__array_struct__");
}

static tl_tensor *import_any(tl_py_import *import, PyObject *object) {
    if (tl_py_is_tensor(import->state, object)) return (tl_tensor *)Py_NewRef(object);
    if (PyArray_Check(object)) return tl_py_import_ndarray(import, (PyArrayObject *)object);
    if (tl_py_is_number(object) || PyList_Check(object) || PyTuple_Check(object) ||
        PyArray_IsScalar(object, Generic))
        return import_values(import, object);

    int is_torch = tl_py_is_torch(object);
    if (is_torch) return is_torch < 0 ? NULL : tl_py_import_torch(import, object);
    bool has_fallback = tl_py_offers_array(object);
    if (PyObject_HasAttrString(object, "__dlpack__")) {
        tl_tensor *tensor = tl_py_import_dlpack(import, object, !has_fallback);
        bool was_declined =
            !tensor && !PyErr_ExceptionMatches(import->state->copy_error) &&
            (PyErr_ExceptionMatches(PyExc_BufferError) || PyErr_ExceptionMatches(PyExc_TypeError));
        if (!was_declined || !has_fallback) return tensor;
        PyErr_Clear();
    }
    return has_fallback ? import_through_numpy(import, object) : import_values(import, object);
}

tl_tensor *tl_py_import_if_numbers(tl_py_import *import, PyObject *object) {
    tl_tensor *tensor = import_any(import, object);
    if (!tensor && !import->refused && PyErr_ExceptionMatches(PyExc_TypeError)) PyErr_Clear();
    return tensor;
}

static tl_py_import for_one_call(tl_py_state *state, tl_dtype hint) {
    return (tl_py_import){.state = state, .function = "asarray", TL_COPY_FREELY, hint};
}

tl_tensor *tl_py_operand(tl_py_state *state, PyObject *object, tl_dtype hint) {
    if (tl_py_is_tensor(state, object)) return (tl_tensor *)Py_NewRef(object);
    tl_py_import import = for_one_call(state, hint);
    return import_any(&import, object);
}

tl_tensor *tl_py_operand_if_numbers(tl_py_state *state, PyObject *object) {
    if (tl_py_is_tensor(state, object)) return (tl_tensor *)Py_NewRef(object);
    tl_py_import import = for_one_call(state, TL_NO_DTYPE);
    return tl_py_import_if_numbers(&import, object);
}

/* Our own copies are contiguous and writable, and can grow. */
static bool is_like_our_copies(const tl_tensor *tensor) {
    return !tensor->flags && !tl_storage_is_bound(tensor->storage) && tl_py_is_contiguous(tensor);
}

tl_tensor *tl_py_finish_import(tl_py_import *import, tl_tensor *tensor) {
    if (!tensor) return NULL;
    const tl_dtype dtype = import->hint;
    if (dtype != TL_NO_DTYPE && dtype != tensor->dtype) {
        char reason[80];
        snprintf(reason, sizeof reason, "it holds %s, not %s", tl_dtypes[tensor->dtype].name,
                 tl_dtypes[dtype].name);
        Py_SETREF(tensor, tl_py_permit_copy(import, reason) ? tl_py_clone(tensor, dtype) : NULL);
        return tensor;
    }
    if (import->copied ? !is_like_our_copies(tensor) : import->mode == TL_COPY_ALWAYS)
        Py_SETREF(tensor, tl_py_clone(tensor, tensor->dtype));
    if (tensor && import->replaces_writable && import->mode == TL_COPY_IF_NEEDED)
        tensor->flags = TL_READONLY | TL_HIDDEN_COPY;
    return tensor;
}

tl_tensor *tl_py_asarray(tl_py_state *state, PyObject *object, tl_dtype dtype,
                         tl_py_copy_mode mode) {
    tl_py_import import = {.state = state, .function = "asarray", mode, dtype};
    return tl_py_finish_import(&import, import_any(&import, object));
}

PyObject *tl_py_call_as_function(PyObject *module, const char *name, tl_py_method *method,
                                 TL_PY_ARGS) {
    if (nargs == 0)
        return tl_py_fail(PyExc_TypeError, "%s() needs a tensor as its first argument", name);
    tl_tensor *self = tl_py_operand(PyModule_GetState(module), args[0], TL_NO_DTYPE);
    PyObject *result = self ? method(self, args + 1, nargs - 1, kwnames) : NULL;
    Py_XDECREF(self);
    return result;
}

static tl_tensor *asarray(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {"asarray", 1, 2, {"obj", "dtype", "device", "copy"}};
    PyObject *values[4];
    tl_dtype dtype = TL_NO_DTYPE;
    tl_py_copy_mode mode;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !tl_py_dtype_argument(values[1], &dtype) || !tl_py_device_argument(values[2]) ||
        !tl_py_copy_argument(values[3], &mode))
        return NULL;
    return tl_py_asarray(PyModule_GetState(module), values[0], dtype, mode);
}

static tl_tensor *tensor(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {"tensor", 1, 2, {"data", "dtype", "device"}};
    PyObject *values[3];
    tl_dtype dtype = TL_NO_DTYPE;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !tl_py_dtype_argument(values[1], &dtype) || !tl_py_device_argument(values[2]))
        return NULL;
    return tl_py_asarray(PyModule_GetState(module), values[0], dtype, TL_COPY_ALWAYS);
}

static tl_tensor *operand(PyObject *module, PyObject *object) {
    return tl_py_operand(PyModule_GetState(module), object, TL_NO_DTYPE);
}

static tl_tensor *source(PyObject *module, PyObject *object) {
    tl_py_import import = for_one_call(PyModule_GetState(module), TL_NO_DTYPE);
    import.to_cpu = import.any_alignment = true;
    return import_any(&import, object);
}

static tl_tensor *target(PyObject *module, PyObject *object) {
    tl_py_import import = {PyModule_GetState(module), "out=", TL_COPY_NEVER, TL_NO_DTYPE,
                           .any_alignment = true};
    return import_any(&import, object);
}

static PyObject *plain(PyObject *module, PyObject *object) {
    tl_py_import import = for_one_call(PyModule_GetState(module), TL_NO_DTYPE);
    return tl_py_plain(&import, object);
}

static PyMethodDef functions[] = {
    {"asarray", TL_PY_FAST(asarray),
     "asarray(obj, dtype=None, *, device=None, copy=None)\n--\n\nA tensor that shares obj's memory "
     "if it can. If it cannot, the copy of writable memory is read-only, and copy=False raises. "
     "copy=True always gives a writable copy."},
    {"tensor", TL_PY_FAST(tensor),
     "tensor(data, dtype=None, *, device=None)\n--\n\nA new tensor holding a copy of data."},
    {"operand", TL_PY_ONEARG(operand),
     "operand(obj, /)\n--\n\nasarray() for use within one call: copy_guard() does not apply."},
    {"source", TL_PY_ONEARG(source),
     "source(obj, /)\n--\n\noperand(), brought to the CPU, for elements that are only to be "
     "copied or cast. It may be misaligned."},
    {"target", TL_PY_ONEARG(target),
     "target(obj, /)\n--\n\nA tensor over obj's own memory, only to be copied or read into. It "
     "may be misaligned."},
    {"plain", TL_PY_ONEARG(plain),
     "plain(obj, /)\n--\n\nobj for NumPy, with ndarrays for the tensors and other arrays in it. "
     "Refuses masked ones."},
    {0},
};

const tl_py_family tl_py_convert_family = {.functions = functions};
