#include "python/exchange/convert.h"

#include "python/exchange/dlpack.h"
#include "python/exchange/foreign.h"
#include "python/exchange/lists.h"
#include "python/exchange/ndarray.h"
#include "python/exchange/nested.h"
#include "python/exchange/torch.h"

static PyArrayObject *array_of_values(tl_py_import *import, PyObject *object,
                                      PyArray_Descr *descr) {
    PyObject *values = tl_py_plain(import, object);
    if (values)
        Py_SETREF(values, PyArray_FromAny(values, (PyArray_Descr *)Py_XNewRef(descr), 0, 0,
                                          NPY_ARRAY_FORCECAST, NULL));
    return (PyArrayObject *)values;
}

/* The dtype that NumPy gives a number, its own or Python's, if that is plain to see. */
static tl_dtype dtype_of_number(PyObject *object) {
    if (PyFloat_CheckExact(object)) return TL_FLOAT64;
    if (PyBool_Check(object)) return TL_BOOL;
    if (PyLong_CheckExact(object)) {
        int overflow;
        PyLong_AsLongAndOverflow(object, &overflow);
        return overflow ? TL_NO_DTYPE : TL_INT64;
    }
    if (!PyArray_IsScalar(object, Number) && !PyArray_IsScalar(object, Bool)) return TL_NO_DTYPE;
    PyArray_Descr *descr = PyArray_DescrFromScalar(object);
    if (!descr) PyErr_Clear(); /* NumPy will meet the same failure */
    const tl_dtype dtype = descr ? tl_py_dtype_of(descr) : TL_NO_DTYPE;
    Py_XDECREF(descr);
    return dtype;
}

/* Numbers and nested sequences, by NumPy's rules. There is no memory to share or to guard. */
static tl_tensor *import_values(tl_py_import *import, PyObject *object) {
    import->copied = true;
    if (!tl_py_permit_copy(import, "Python values are not an array")) return NULL;
    PyArray_Descr *descr = NULL;
    const tl_dtype wanted = import->hint == TL_NO_DTYPE ? dtype_of_number(object) : import->hint;
    if (wanted != TL_NO_DTYPE && !(descr = tl_py_descr(import->state, wanted))) return NULL;
    /* NumPy checks the range of its own scalars when they are assigned, not when converted. */
    bool is_assigned = import->mode == TL_COPY_FREELY && PyArray_IsScalar(object, Number);
    if (descr && (import->hint == TL_NO_DTYPE || tl_py_is_number(object) || is_assigned)) {
        tl_tensor *scalar = tl_py_new(import->state, wanted, 0, NULL, false);
        if (scalar && PyArray_Pack(descr, scalar->storage->data, object) < 0) Py_CLEAR(scalar);
        return scalar;
    }
    tl_tensor *plain = tl_py_import_lists(import->state, object, import->hint);
    if (plain || PyErr_Occurred()) return plain;
    PyArrayObject *array = array_of_values(import, object, descr);
    if (!array) return NULL;
    tl_dtype dtype = tl_py_dtype_of(PyArray_DESCR(array));
    tl_tensor *tensor = dtype == TL_NO_DTYPE ? tl_py_refuse_dtype(PyArray_DESCR(array))
                                             : tl_py_copy_ndarray(import->state, array, dtype);
    Py_DECREF(array);
    return tensor;
}

static tl_tensor *import_any(tl_py_import *import, PyObject *object) {
    if (tl_py_is_tensor(import->state, object)) return (tl_tensor *)Py_NewRef(object);
    if (PyArray_Check(object)) return tl_py_import_ndarray(import, (PyArrayObject *)object);
    if (tl_py_is_number(object) || PyList_Check(object) || PyTuple_Check(object) ||
        PyArray_IsScalar(object, Generic))
        return import_values(import, object);
    tl_tensor *tensor = tl_py_import_foreign(import, object);
    return tensor || PyErr_Occurred() ? tensor : import_values(import, object);
}

static tl_py_import for_one_call(tl_py_state *state, tl_dtype hint) {
    return (tl_py_import){.state = state, .function = "asarray", TL_COPY_FREELY, hint};
}

tl_tensor *tl_py_operand(tl_py_state *state, PyObject *object, tl_dtype hint) {
    if (tl_py_is_tensor(state, object)) return tl_py_snapshot((tl_tensor *)object);
    tl_py_import import = for_one_call(state, hint);
    return import_any(&import, object);
}

tl_tensor *tl_py_operand_if_numbers(tl_py_state *state, PyObject *object) {
    if (tl_py_is_tensor(state, object)) return tl_py_snapshot((tl_tensor *)object);
    tl_py_import import = for_one_call(state, TL_NO_DTYPE);
    return tl_py_if_numbers(&import, import_any(&import, object));
}

tl_tensor *tl_py_asarray(tl_py_state *state, PyObject *object, tl_dtype dtype,
                         tl_py_copy_mode mode) {
    tl_py_import import = {.state = state, .function = "asarray", mode, dtype};
    return tl_py_finish_import(&import, import_any(&import, object));
}

tl_tensor *tl_py_adopt(tl_py_state *state, PyObject *result) {
    tl_tensor *tensor =
        PyArray_CheckExact(result) ? tl_py_adopt_ndarray(state, (PyArrayObject *)result) : NULL;
    if (tensor || PyErr_Occurred()) return tensor;
    tensor = tl_py_asarray(state, result, TL_NO_DTYPE, TL_COPY_ALWAYS);
    if (tensor && !PyArray_Check(result) && tensor->ndim == 0) tensor->flags = TL_SCALAR;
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

static tl_tensor *import_producer(tl_py_import *import, PyObject *producer) {
    /* Our own way into these two takes every dtype and stride, and finds our own storage. */
    if (tl_py_is_tensor(import->state, producer)) return tl_py_alias((tl_tensor *)producer);
    if (PyArray_Check(producer)) return tl_py_import_ndarray(import, (PyArrayObject *)producer);
    int is_torch = tl_py_is_torch(producer);
    if (is_torch) return is_torch < 0 ? NULL : tl_py_import_torch(import, producer);
    return tl_py_import_dlpack(import, producer, true);
}

static tl_tensor *from_dlpack(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {"from_dlpack", 1, 1, {"x", "device", "copy"}};
    PyObject *values[3];
    tl_py_import import = {PyModule_GetState(module), "from_dlpack", .hint = TL_NO_DTYPE,
                           .is_from_dlpack = true};
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !tl_py_device_argument(values[1]) || !tl_py_copy_argument(values[2], &import.mode))
        return NULL;
    import.to_cpu = tl_py_given(values[1]);
    return tl_py_finish_import(&import, import_producer(&import, values[0]));
}

static tl_tensor *adopt(PyObject *module, PyObject *result) {
    return tl_py_adopt(PyModule_GetState(module), result);
}

static tl_tensor *operand(PyObject *module, PyObject *object) {
    tl_py_import import = for_one_call(PyModule_GetState(module), TL_NO_DTYPE);
    return import_any(&import, object);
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
    {"from_dlpack", TL_PY_FAST(from_dlpack),
     "from_dlpack(x, /, *, device=None, copy=None)\n--\n\nA tensor over the memory of any DLPack "
     "producer. It copies where it must, as asarray() does, and to bring data to device='cpu'."},
    {"adopt", TL_PY_ONEARG(adopt),
     "adopt(result, /)\n--\n\nA contiguous tensor that can grow, for what NumPy has just "
     "computed."},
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
