/* asarray() and tensor(): picks the importer for an object. */
#include "python/convert.h"

#include "python/copies.h"

bool tl_py_permit_copy(tl_py_import *import, const char *reason) {
    if (import->mode == TL_COPY_NEVER)
        return tl_py_fail(
            PyExc_ValueError,
            "%s cannot share this memory: %s. asarray() makes a copy unless copy=False",
            import->function, reason);
    bool is_hidden = import->mode == TL_COPY_IF_NEEDED && !import->copied;
    import->copied = true;
    return !is_hidden || tl_py_guard_copy(import->state, import->function, reason);
}

static bool is_python_number(PyObject *object) {
    return PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object) ||
           PyComplex_CheckExact(object);
}

static PyObject *with_arrays_for_tensors(tl_py_state *state, PyObject *object, int depth) {
    if (tl_py_is_tensor(state, object)) return tl_py_to_ndarray((tl_tensor *)object);
    if (depth == TL_MAX_DIMS || !(PyList_Check(object) || PyTuple_Check(object)))
        return Py_NewRef(object);
    PyObject *items = PySequence_Tuple(object), *replaced = items ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; replaced && i < PyTuple_GET_SIZE(items); i++) {
        PyObject *item = with_arrays_for_tensors(state, PyTuple_GET_ITEM(items, i), depth + 1);
        if (!item || PyList_Append(replaced, item) < 0) Py_CLEAR(replaced);
        Py_XDECREF(item);
    }
    Py_XDECREF(items);
    return replaced;
}

static PyArrayObject *array_of_values(tl_py_state *state, PyObject *object, PyArray_Descr *descr) {
    const int flags = NPY_ARRAY_FORCECAST;
    PyObject *array =
        PyArray_FromAny(object, (PyArray_Descr *)Py_XNewRef(descr), 0, 0, flags, NULL);
    if (array || !PyErr_ExceptionMatches(PyExc_TypeError)) return (PyArrayObject *)array;
    /* NumPy hands a 0-d tensor in a list to the dtype as a scalar, and ml_dtypes refuses it. */
    PyErr_Clear();
    PyObject *plain = with_arrays_for_tensors(state, object, 0);
    if (plain)
        array = PyArray_FromAny(plain, (PyArray_Descr *)Py_XNewRef(descr), 0, 0, flags, NULL);
    Py_XDECREF(plain);
    return (PyArrayObject *)array;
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
    if (descr && (is_python_number(object) || is_assigned)) {
        tl_tensor *scalar = tl_py_new(import->state, import->hint, 0, NULL, false);
        if (scalar && PyArray_Pack(descr, scalar->storage->data, object) < 0) Py_CLEAR(scalar);
        return scalar;
    }
    PyArrayObject *array = array_of_values(import->state, object, descr);
    if (!array) return NULL;
    tl_dtype dtype = tl_py_dtype_of(PyArray_DESCR(array));
    tl_tensor *tensor = dtype == TL_NO_DTYPE ? tl_py_refuse_dtype(PyArray_DESCR(array))
                                             : tl_py_copy_ndarray(import->state, array, dtype);
    Py_DECREF(array);
    return tensor;
}

static PyObject *numpy_asarray(const tl_py_import *import, PyObject *object) {
    if (import->mode != TL_COPY_NEVER) return PyArray_FromAny(object, NULL, 0, 0, 0, NULL);
    PyObject *name = PyUnicode_FromString("asarray");
    PyObject *keywords = name ? Py_BuildValue("(s)", "copy") : NULL;
    PyObject *arguments[] = {import->state->numpy, object, Py_False};
    PyObject *array = keywords ? PyObject_VectorcallMethod(name, arguments, 2, keywords) : NULL;
    Py_XDECREF(keywords);
    Py_XDECREF(name);
    return array;
}

/* NumPy knows buffer formats and the array interfaces. It would take bytes for a string. */
static tl_tensor *import_through_numpy(tl_py_import *import, PyObject *object) {
    PyObject *source = PyBytes_Check(object) ? PyMemoryView_FromObject(object) : Py_NewRef(object);
    PyObject *array = source ? numpy_asarray(import, source) : NULL;
    tl_tensor *tensor = NULL;
    if (array && PyArray_Check(array))
        tensor = tl_py_import_ndarray(import, (PyArrayObject *)array);
    else if (array)
        PyErr_Format(PyExc_TypeError, "numpy.asarray returned a %.100s", Py_TYPE(array)->tp_name);
    Py_XDECREF(array);
    Py_XDECREF(source);
    return tensor;
}

static bool offers_array_to_numpy(PyObject *object) {
    return PyObject_CheckBuffer(object) || PyObject_HasAttrString(object, "__array__") ||
           PyObject_HasAttrString(object, "__array_interface__") ||
           PyObject_HasAttrString(object, "__array_struct__");
}

static tl_tensor *import_any(tl_py_import *import, PyObject *object) {
    if (tl_py_is_tensor(import->state, object)) return (tl_tensor *)Py_NewRef(object);
    if (PyArray_Check(object)) return tl_py_import_ndarray(import, (PyArrayObject *)object);
    if (is_python_number(object) || PyList_Check(object) || PyTuple_Check(object) ||
        PyArray_IsScalar(object, Generic))
        return import_values(import, object);

    int is_torch = tl_py_is_torch(object);
    if (is_torch) return is_torch < 0 ? NULL : tl_py_import_torch(import, object, false);
    bool has_fallback = offers_array_to_numpy(object);
    if (PyObject_HasAttrString(object, "__dlpack__")) {
        tl_tensor *tensor = tl_py_import_dlpack(import, object, false);
        bool was_refused = !tensor && (PyErr_ExceptionMatches(PyExc_BufferError) ||
                                       PyErr_ExceptionMatches(PyExc_TypeError));
        if (!was_refused || !has_fallback) return tensor;
        PyErr_Clear();
    }
    return has_fallback ? import_through_numpy(import, object) : import_values(import, object);
}

tl_tensor *tl_py_operand(tl_py_state *state, PyObject *object, tl_dtype hint) {
    return import_any(&(tl_py_import){state, "asarray", TL_COPY_FREELY, hint, false}, object);
}

tl_tensor *tl_py_asarray(tl_py_state *state, PyObject *object, tl_dtype dtype,
                         tl_py_copy_mode mode) {
    tl_py_import import = {state, "asarray", mode, dtype, false};
    tl_tensor *tensor = import_any(&import, object);
    if (!tensor) return NULL;
    if (dtype != TL_NO_DTYPE && dtype != tensor->dtype) {
        char reason[80];
        snprintf(reason, sizeof reason, "it holds %s, not %s", tl_dtypes[tensor->dtype].name,
                 tl_dtypes[dtype].name);
        Py_SETREF(tensor, tl_py_permit_copy(&import, reason) ? tl_py_clone(tensor, dtype) : NULL);
    } else if (import.copied ? tl_storage_is_foreign(tensor->storage) : mode == TL_COPY_ALWAYS) {
        /* Even a copy that another library made is copied: ours are contiguous and can grow. */
        Py_SETREF(tensor, tl_py_clone(tensor, tensor->dtype));
    }
    return tensor;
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

static PyMethodDef functions[] = {
    {"asarray", TL_PY_FAST(asarray),
     "asarray(obj, dtype=None, *, device=None, copy=None)\n--\n\nA tensor that shares obj's memory "
     "if it can. copy=False raises if it cannot; copy=True always copies."},
    {"tensor", TL_PY_FAST(tensor),
     "tensor(data, dtype=None, *, device=None)\n--\n\nA new tensor holding a copy of data."},
    {"operand", TL_PY_ONEARG(operand),
     "operand(obj, /)\n--\n\nasarray() for use within one call: copy_guard() does not apply."},
    {0},
};

const tl_py_family tl_py_convert_family = {.functions = functions};
