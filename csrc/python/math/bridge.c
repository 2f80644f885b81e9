#include "python/math/bridge.h"

#include "python/base/copying.h"
#include "python/exchange/convert.h"
#include "python/exchange/ndarray.h"
#include "python/exchange/nested.h"

bool tl_py_arguments_init(tl_py_arguments *arguments, Py_ssize_t most) {
    const bool are_few = (size_t)most <= sizeof arguments->few / sizeof(PyObject *);
    arguments->count = 0;
    arguments->items = are_few ? arguments->few : PyMem_New(PyObject *, (size_t)most);
    if (!arguments->items) PyErr_NoMemory();
    return arguments->items;
}

void tl_py_arguments_clear(tl_py_arguments *arguments) {
    while (arguments->count) Py_DECREF(arguments->items[--arguments->count]);
    if (arguments->items != arguments->few) PyMem_Free((void *)arguments->items);
}

/* An array to compute with, in which bfloat16 has become float32. */
static PyObject *numbers_of(tl_tensor *tensor) {
    if (tl_is_float8(tensor->dtype)) return tl_py_refuse_float8(tensor->dtype);
    if (tensor->dtype != TL_BFLOAT16) return tl_py_to_ndarray(tensor);
    tl_tensor *wide = tl_py_clone(tensor, TL_FLOAT32);
    PyObject *array = wide ? tl_py_to_ndarray(wide) : NULL;
    Py_XDECREF(wide);
    return array;
}

/* Replaces a tensor by its numbers. */
static bool to_numbers(PyObject **operand, bool rounds_first) {
    tl_tensor *tensor = (tl_tensor *)Py_NewRef(*operand);
    if (rounds_first && tensor->dtype != TL_BFLOAT16)
        Py_SETREF(tensor, tl_py_clone(tensor, TL_BFLOAT16));
    PyObject *array = tensor ? numbers_of(tensor) : NULL;
    Py_XDECREF(tensor);
    if (array) Py_SETREF(*operand, array);
    return array;
}

/* Sets `*dtype` if the argument is a dtype= that is given. */
static PyObject *for_numpy(tl_py_state *state, PyObject *keyword, PyObject *value,
                           tl_dtype *dtype) {
    if (keyword && value != Py_None && tl_py_is_text(keyword, "dtype")) {
        if (!tl_py_dtype_argument(value, dtype)) return NULL;
        return Py_XNewRef(tl_py_descr(state, *dtype == TL_BFLOAT16 ? TL_FLOAT32 : *dtype));
    }
    return tl_py_plain(&(tl_py_import){state, "asarray", TL_COPY_FREELY, .hint = TL_NO_DTYPE},
                       value);
}

static PyObject *adopted(tl_py_state *state, PyObject *result, bool rounds) {
    tl_tensor *tensor = tl_py_adopt(state, result);
    if (tensor && rounds && tensor->dtype == TL_FLOAT32)
        Py_SETREF(tensor, tl_py_clone(tensor, TL_BFLOAT16));
    return (PyObject *)tensor;
}

/* A named tuple keeps its names. */
static PyObject *each_adopted(tl_py_state *state, PyObject *results, bool rounds) {
    PyObject *tensors = PyTuple_New(PyTuple_GET_SIZE(results));
    for (Py_ssize_t i = 0; tensors && i < PyTuple_GET_SIZE(results); i++) {
        PyObject *tensor = adopted(state, PyTuple_GET_ITEM(results, i), rounds);
        if (tensor)
            PyTuple_SET_ITEM(tensors, i, tensor);
        else
            Py_CLEAR(tensors);
    }
    if (tensors && !PyTuple_CheckExact(results) && PyObject_HasAttrString(results, "_make"))
        Py_SETREF(tensors, PyObject_CallMethod(results, "_make", "(O)", tensors));
    return tensors;
}

PyObject *tl_py_compute(tl_py_state *state, PyObject *function, PyObject *const *operands,
                        Py_ssize_t count, TL_PY_ARGS) {
    const Py_ssize_t others = nargs + tl_py_keyword_count(kwnames);
    tl_py_arguments call;
    bool ok = tl_py_arguments_init(&call, count + others);
    uint32_t dtypes = 0;
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        tl_tensor *tensor = tl_py_operand(state, operands[i], TL_NO_DTYPE);
        ok = tl_py_arguments_add(&call, (PyObject *)tensor);
        if (ok) dtypes |= 1u << tensor->dtype;
    }
    tl_dtype dtype = TL_NO_DTYPE;
    for (Py_ssize_t i = 0; ok && i < others; i++) {
        PyObject *keyword = i < nargs ? NULL : PyTuple_GET_ITEM(kwnames, i - nargs);
        ok = tl_py_arguments_add(&call, for_numpy(state, keyword, args[i], &dtype));
    }
    for (Py_ssize_t i = 0; ok && i < count; i++)
        ok = to_numbers(&call.items[i], dtype == TL_BFLOAT16);
    if (ok && dtype == TL_NO_DTYPE && dtypes >> TL_BFLOAT16 & 1)
        ok = (dtype = tl_py_promote(state, dtypes)) != TL_NO_DTYPE;

    PyObject *result =
        ok ? PyObject_Vectorcall(function, call.items, (size_t)(count + nargs), kwnames) : NULL;
    tl_py_arguments_clear(&call);
    const bool rounds = dtype == TL_BFLOAT16;
    if (result)
        Py_SETREF(result, PyTuple_Check(result) ? each_adopted(state, result, rounds)
                                                : adopted(state, result, rounds));
    return result;
}

static PyObject *compute(PyObject *module, TL_PY_ARGS) {
    if (nargs < 2 || !PyTuple_Check(args[1]))
        return tl_py_fail(PyExc_TypeError, "compute() takes a function and a tuple of operands");
    return tl_py_compute(PyModule_GetState(module), args[0], PySequence_Fast_ITEMS(args[1]),
                         PyTuple_GET_SIZE(args[1]), args + 2, nargs - 2, kwnames);
}

static PyObject *numbers(PyObject *module, PyObject *object) {
    tl_tensor *tensor = tl_py_operand(PyModule_GetState(module), object, TL_NO_DTYPE);
    PyObject *array = tensor ? numbers_of(tensor) : NULL;
    Py_XDECREF(tensor);
    return array;
}

static PyMethodDef functions[] = {
    {"compute", TL_PY_FAST(compute),
     "compute(function, operands, /, *more, **options)\n--\n\nfunction(*operands, *more, "
     "**options) on arrays, as a tensor or a tuple of them. What is computed from bfloat16 is "
     "rounded back to it, once."},
    {"numbers", TL_PY_ONEARG(numbers),
     "numbers(x, /)\n--\n\nAn ndarray for a function that computes. It gets bfloat16 as float32."},
    {0},
};

const tl_py_family tl_py_bridge_family = {.functions = functions};
