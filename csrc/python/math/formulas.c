/* The elementwise functions that take parameters, for _math/elementwise.py. */
#include "python/math/elementwise.h"

static const struct {
    const char *name;
    tl_operation operation;
    int watched;
    const char *step; /* the one that NumPy names in its warnings */
} FORMULAS[] = {
    {"nan_to_num", TL_OP_NAN_TO_NUM, 0, "nan_to_num"},
    {"round", TL_OP_ROUND, TL_ALL_FLAGS, "multiply"},
    {"round_to_tens", TL_OP_ROUND_TO_TENS, TL_ALL_FLAGS, "multiply"},
    {"isclose", TL_OP_IS_CLOSE, FE_OVERFLOW | FE_UNDERFLOW, "subtract"},
};

/* bfloat16 goes by way of float32, since only NumPy's own dtypes warn of an overflow. */
static bool set_parameters(tl_py_state *state, tl_formula *formula, PyObject *numbers) {
    const tl_dtype packed = formula->dtype == TL_BFLOAT16 ? TL_FLOAT32 : formula->dtype;
    PyArray_Descr *descr = tl_py_descr(state, packed);
    for (int i = 0; descr && i < tl_min(PyTuple_GET_SIZE(numbers), TL_MOST_PARAMETERS); i++) {
        _Alignas(double) char number[sizeof(double)];
        if (PyArray_Pack(descr, number, PyTuple_GET_ITEM(numbers, i)) < 0) return false;
        if (packed == formula->dtype)
            memcpy(formula->parameters[i], number, (size_t)tl_itemsize(packed));
        else
            tl_kernels.cast(formula->parameters[i], formula->dtype, number, packed, 1);
    }
    return descr;
}

static PyObject *apply_formula(PyObject *module, PyObject *arguments) {
    tl_py_state *state = PyModule_GetState(module);
    const char *name;
    PyObject *spelling, *inputs, *parameters, *given;
    tl_dtype dtype = TL_NO_DTYPE;
    if (!PyArg_ParseTuple(arguments, "sOO!O!O", &name, &spelling, &PyTuple_Type, &inputs,
                          &PyTuple_Type, &parameters, &given) ||
        !tl_py_dtype_argument(spelling, &dtype))
        return NULL;
    size_t row = 0;
    while (row < Py_ARRAY_LENGTH(FORMULAS) && strcmp(name, FORMULAS[row].name) != 0) row++;
    if (row == Py_ARRAY_LENGTH(FORMULAS) || dtype == TL_NO_DTYPE || tl_dtypes[dtype].kind != 'f' ||
        tl_is_float8(dtype))
        return tl_py_fail(PyExc_TypeError, "there is no formula %s for that dtype", name);

    tl_formula formula = {.operation = FORMULAS[row].operation, .dtype = dtype};
    if (formula.operation != TL_OP_NAN_TO_NUM && tl_is_minifloat(dtype)) formula.dtype = TL_FLOAT32;
    if (!set_parameters(state, &formula, parameters)) return NULL;
    tl_py_dispatch dispatch = {.result = formula.operation == TL_OP_IS_CLOSE ? TL_BOOL : dtype,
                               .numbers = {formula.dtype, formula.dtype},
                               .watched = FORMULAS[row].watched};
    dispatch.function = tl_formula_function(&dispatch.context, formula);
    if (formula.operation == TL_OP_ROUND_TO_TENS) name = "round";
    const tl_py_function_info info = {name, FORMULAS[row].step, dispatch.function.inputs, 0};
    if (PyTuple_GET_SIZE(inputs) != info.inputs)
        return tl_py_fail(PyExc_TypeError, "%s takes %d operands", name, info.inputs);
    tl_py_out out;
    if (!tl_py_out_init(&out, state, name, given)) return NULL;
    return tl_py_apply_dispatch(state, &info, &dispatch, PySequence_Fast_ITEMS(inputs), &out);
}

static PyMethodDef functions[] = {
    {"apply_formula", apply_formula, METH_VARARGS,
     "apply_formula(name, dtype, operands, parameters, out, /)\n--\n\n"
     "nan_to_num, round, round_to_tens or isclose of floats, in one pass."},
    {0},
};

const tl_py_family tl_py_formulas_family = {.functions = functions};
