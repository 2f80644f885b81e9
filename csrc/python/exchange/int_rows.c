/* Reads lists of Python's ints, as tokenizers give them, several times faster than NumPy does. */
#include "python/base/tensor.h"

static bool is_within(long long number, tl_dtype dtype) {
    const int bits = 8 * tl_itemsize(dtype);
    if (tl_dtypes[dtype].kind == 'u') return number >= 0 && (bits == 64 || number >> bits == 0);
    return number >> (bits - 1) == 0 || number >> (bits - 1) == -1;
}

/* `items` is a tuple. False at anything but an int that the dtype holds. */
static bool read_row(char *to, tl_dtype dtype, PyObject *items) {
    const int itemsize = tl_itemsize(dtype);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++) {
        PyObject *item = PyTuple_GET_ITEM(items, i);
        if (!PyLong_CheckExact(item)) return false;
        int overflow;
        const long long number = PyLong_AsLongLongAndOverflow(item, &overflow);
        if (overflow || !is_within(number, dtype)) return false;
        switch (itemsize) {
        case 1: ((uint8_t *)to)[i] = (uint8_t)number; break;
        case 2: ((uint16_t *)to)[i] = (uint16_t)number; break;
        case 4: ((uint32_t *)to)[i] = (uint32_t)number; break;
        default: ((uint64_t *)to)[i] = (uint64_t)number; break;
        }
    }
    return true;
}

/* Returns 1 if the rows have filled `values`, 0 if they are not what was expected, or -1. */
static int read_rows(tl_tensor *values, PyObject *rows) {
    int64_t done = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(rows); i++) {
        PyObject *row = PyTuple_GET_ITEM(rows, i);
        if (!PyList_CheckExact(row) && !PyTuple_CheckExact(row)) return 0;
        PyObject *items = PyErr_CheckSignals() < 0 ? NULL : PySequence_Tuple(row);
        if (!items) return -1;
        const Py_ssize_t count = PyTuple_GET_SIZE(items);
        char *to = values->storage->data + done * tl_itemsize(values->dtype);
        const bool ok = count <= values->dims[0] - done && read_row(to, values->dtype, items);
        Py_DECREF(items);
        if (!ok) return 0;
        done += count;
    }
    return done == values->dims[0];
}

static PyObject *join_int_rows(PyObject *module, PyObject *args) {
    PyObject *rows, *spelling;
    long long total;
    tl_dtype dtype = TL_INT64;
    if (!PyArg_ParseTuple(args, "O!LO", &PyTuple_Type, &rows, &total, &spelling) ||
        !tl_py_dtype_argument(spelling, &dtype))
        return NULL;
    if (!tl_is_integer(dtype)) Py_RETURN_NONE;
    tl_tensor *values = tl_py_new(PyModule_GetState(module), dtype, 1, &(int64_t){total}, false);
    const int is_filled = values ? read_rows(values, rows) : -1;
    if (is_filled > 0) return (PyObject *)values;
    Py_XDECREF(values);
    return is_filled < 0 ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"join_int_rows", join_int_rows, METH_VARARGS,
     "join_int_rows(rows, total, dtype, /)\n--\n\nA vector of the ints in a tuple of lists. None "
     "unless they are that many, and the dtype holds them all."},
    {0},
};

const tl_py_family tl_py_int_rows_family = {.functions = functions};
