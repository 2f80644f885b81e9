#include "python/exchange/nested.h"

#include "python/exchange/foreign.h"
#include "python/exchange/ndarray.h"

static PyObject *plain_at(tl_py_import *import, PyObject *object, int depth);

static bool holds_only_numbers(PyObject *items) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(items); i++)
        if (!tl_py_is_number(PySequence_Fast_GET_ITEM(items, i))) return false;
    return true;
}

static PyObject *plain_sequence(tl_py_import *import, PyObject *sequence, int depth) {
    if (depth > TL_MAX_DIMS)
        return tl_py_fail(PyExc_ValueError,
                          "a tensor has at most %d dimensions, and this sequence is nested deeper",
                          TL_MAX_DIMS);
    if (PyErr_CheckSignals() < 0 || !tl_py_check_stack()) return NULL;
    /* Converting an item can run code that changes the sequence. */
    PyObject *items = PySequence_Tuple(sequence), *plain = items ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; plain && i < PyTuple_GET_SIZE(items); i++) {
        PyObject *item = plain_at(import, PyTuple_GET_ITEM(items, i), depth + 1);
        if (!item || PyList_Append(plain, item) < 0) Py_CLEAR(plain);
        Py_XDECREF(item);
    }
    Py_XDECREF(items);
    if (plain && PyTuple_Check(sequence)) Py_SETREF(plain, PyList_AsTuple(plain));
    return plain;
}

/* NumPy would hand a 0-d tensor to the dtype as a number, which ml_dtypes refuses. It checks the
 * range of Python's numbers against any integer dtype, and that of its own only against some. */
static PyObject *array_or_scalar(const tl_py_import *import, tl_tensor *tensor) {
    PyArrayObject *array = (PyArrayObject *)tl_py_to_ndarray(tensor);
    if (!array) return NULL;
    if (PyArray_NDIM(array) || import->hint == TL_NO_DTYPE || !tl_is_integer(import->hint))
        return PyArray_Return(array);
    PyObject *number = PyArray_GETITEM(array, PyArray_BYTES(array));
    Py_DECREF(array);
    return number;
}

static PyObject *plain_array(tl_py_import *outer, PyObject *object) {
    tl_py_import import = {
        .state = outer->state, .function = outer->function, TL_COPY_FREELY, outer->hint};
    tl_tensor *tensor = tl_py_if_numbers(&import, tl_py_import_foreign(&import, object));
    outer->refused = import.refused;
    if (!tensor) return PyErr_Occurred() ? NULL : Py_NewRef(object);
    PyObject *array = array_or_scalar(outer, tensor);
    Py_DECREF(tensor);
    return array;
}

/* As NumPy tells one. A range holds nothing to convert. */
static bool is_sequence(PyObject *object) {
    if (!PySequence_Check(object) || PyRange_Check(object)) return false;
    if (PySequence_Size(object) >= 0) return true;
    PyErr_Clear();
    return false;
}

static PyObject *plain_at(tl_py_import *import, PyObject *object, int depth) {
    if (PyList_CheckExact(object) || PyTuple_CheckExact(object)) {
        PyObject *items = tl_py_steady_items(object);
        if (items && !holds_only_numbers(items))
            Py_SETREF(items, plain_sequence(import, items, depth));
        return items;
    }
    if (tl_py_is_tensor(import->state, object)) return array_or_scalar(import, (tl_tensor *)object);
    if (PyArray_Check(object))
        return tl_py_check_unmasked(import, object) ? Py_NewRef(object) : NULL;
    if (tl_py_is_number(object) || object == Py_None || PyUnicode_Check(object) ||
        PySlice_Check(object) || PyArray_IsScalar(object, Generic) || PyType_Check(object))
        return Py_NewRef(object);
    if (!PyList_Check(object) && !PyTuple_Check(object) &&
        (PyObject_HasAttrString(object, "__array__") ||
         PyObject_HasAttrString(object, "__dlpack__")))
        return plain_array(import, object);
    return !tl_py_offers_array(object) && is_sequence(object)
               ? plain_sequence(import, object, depth)
               : Py_NewRef(object);
}

PyObject *tl_py_plain(tl_py_import *import, PyObject *object) {
    return plain_at(import, object, 0);
}
