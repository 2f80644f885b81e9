/* result_type(). */
#include "python/base/tensor.h"

static bool dtype_of_operand(tl_py_state *state, PyObject *object, tl_dtype *dtype) {
    if (tl_py_is_tensor(state, object)) {
        *dtype = ((tl_tensor *)object)->dtype;
        return true;
    }
    *dtype = TL_FLOAT64; /* as None spells it */
    if (!PyArray_Check(object) && !PyArray_IsScalar(object, Generic))
        return tl_py_dtype_argument(object, dtype);
    PyObject *descr = PyArray_Check(object) ? Py_NewRef(PyArray_DESCR((PyArrayObject *)object))
                                            : (PyObject *)PyArray_DescrFromScalar(object);
    const bool ok = descr && tl_py_dtype_argument(descr, dtype);
    Py_XDECREF(descr);
    return ok;
}

/* A Python number changes the dtype only if it is of a higher kind. */
static tl_dtype beside_number(tl_py_state *state, tl_dtype dtype, PyObject *number) {
    const bool is_whole = dtype == TL_BOOL || tl_is_integer(dtype);
    if (PyComplex_CheckExact(number))
        return is_whole ? TL_COMPLEX128 : tl_py_promote(state, 1u << dtype | 1u << TL_COMPLEX64);
    if (PyFloat_CheckExact(number) && is_whole) return TL_FLOAT64;
    return PyLong_CheckExact(number) && dtype == TL_BOOL ? TL_INT64 : dtype;
}

static PyObject *result_type(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    tl_py_state *state = PyModule_GetState(module);
    uint32_t set = 0;
    tl_dtype dtype;
    for (Py_ssize_t i = 0; i < nargs; i++) {
        if (tl_py_is_number(args[i])) continue;
        if (!dtype_of_operand(state, args[i], &dtype)) return NULL;
        set |= 1u << dtype;
    }
    if (!set) {
        PyObject *result = PyObject_GetAttrString(state->numpy, "result_type");
        if (result) Py_SETREF(result, PyObject_Vectorcall(result, args, (size_t)nargs, NULL));
        return result;
    }
    dtype = tl_py_promote(state, set);
    for (Py_ssize_t i = 0; dtype != TL_NO_DTYPE && i < nargs; i++)
        dtype = beside_number(state, dtype, args[i]);
    return dtype == TL_NO_DTYPE ? NULL : Py_XNewRef(tl_py_descr(state, dtype));
}

static PyMethodDef functions[] = {
    {"result_type", TL_PY_CAST(result_type), METH_FASTCALL,
     "result_type(*arrays_and_dtypes)\n--\n\nThe dtype that these tensors, dtypes and Python "
     "numbers promote to."},
    {0},
};

const tl_py_family tl_py_promotion_family = {.functions = functions};
