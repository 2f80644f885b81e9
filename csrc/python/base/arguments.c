#include "python/base/arguments.h"

#include "core/platform.h"

static int find_name(const tl_py_signature *signature, PyObject *keyword) {
    for (int i = 0; signature->names[i]; i++)
        if (PyUnicode_CompareWithASCIIString(keyword, signature->names[i]) == 0) return i;
    return -1;
}

static bool take_keywords(const tl_py_signature *signature, PyObject *const *passed,
                          PyObject *kwnames, PyObject **values) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(kwnames); i++) {
        PyObject *keyword = PyTuple_GET_ITEM(kwnames, i);
        int position = find_name(signature, keyword);
        if (position < 0) {
            bool means_axis = PyUnicode_CompareWithASCIIString(keyword, "dim") == 0;
            return PyErr_Format(PyExc_TypeError, "%s() got an unexpected keyword argument %R%s",
                                signature->function, keyword,
                                means_axis ? "; names shared with NumPy take NumPy's keywords"
                                           : "");
        }
        if (values[position])
            return PyErr_Format(PyExc_TypeError, "%s() got multiple values for argument %R",
                                signature->function, keyword);
        values[position] = passed[i];
    }
    return true;
}

static bool check_required(const tl_py_signature *signature, PyObject *const *values) {
    for (int i = 0; i < signature->required; i++)
        if (!values[i])
            return PyErr_Format(PyExc_TypeError, "%s() is missing the argument '%s'",
                                signature->function, signature->names[i]);
    return true;
}

bool tl_py_parse(const tl_py_signature *signature, TL_PY_ARGS, PyObject **values) {
    if (nargs > signature->positional)
        return PyErr_Format(PyExc_TypeError, "%s() takes at most %d positional arguments, not %zd",
                            signature->function, signature->positional, nargs);
    for (int i = 0; signature->names[i]; i++) values[i] = i < nargs ? args[i] : NULL;
    return (!kwnames || take_keywords(signature, args + nargs, kwnames, values)) &&
           check_required(signature, values);
}

bool tl_py_integer(PyObject *value, int64_t *result) {
    if (!value) return true;
    if (PyBool_Check(value))
        return PyErr_Format(PyExc_TypeError, "expected an integer, got the bool %R", value);
    int overflow;
    *result = PyLong_AsLongAndOverflow(value, &overflow);
    if (overflow)
        return tl_py_fail(PyExc_ValueError, "a size or axis is too big: it overflows 64 bits");
    return *result != -1 || !PyErr_Occurred();
}

static bool check_list_length(Py_ssize_t length) {
    return length <= TL_MAX_DIMS ||
           PyErr_Format(PyExc_ValueError, "a tensor has at most %d dimensions, not %zd",
                        TL_MAX_DIMS, length);
}

static bool take_integers(PyObject *const *items, Py_ssize_t count, tl_shape *list) {
    if (!check_list_length(count)) return false;
    list->ndim = (int)count;
    for (int i = 0; i < count; i++)
        if (!tl_py_integer(items[i], &list->extents[i])) return false;
    return true;
}

bool tl_py_integers(PyObject *value, tl_shape *list) {
    if (PyTuple_Check(value))
        return take_integers(PySequence_Fast_ITEMS(value), PyTuple_GET_SIZE(value), list);
    if (PyLong_Check(value) || PyUnicode_Check(value) || !PySequence_Check(value))
        return take_integers(&value, 1, list);

    Py_ssize_t length = PySequence_Size(value);
    if (length < 0) {
        if (!PyErr_ExceptionMatches(PyExc_TypeError)) return false;
        PyErr_Clear(); /* a 0-d array has no length, but may be an integer */
        return take_integers(&value, 1, list);
    }
    PyObject *items = check_list_length(length) ? PySequence_Tuple(value) : NULL;
    bool ok = items && take_integers(PySequence_Fast_ITEMS(items), PyTuple_GET_SIZE(items), list);
    Py_XDECREF(items);
    return ok;
}

bool tl_py_parse_with_list(const tl_py_signature *signature, TL_PY_ARGS, tl_shape *list,
                           PyObject **values) {
    for (int i = 0; signature->names[i]; i++) values[i] = i == 0 && nargs ? args[0] : NULL;
    if (kwnames && !take_keywords(signature, args + nargs, kwnames, values)) return false;
    if (!check_required(signature, values)) return false;
    if (nargs > 1) return take_integers(args, nargs, list);
    list->ndim = -1;
    return (!signature->required && !tl_py_given(values[0])) || tl_py_integers(values[0], list);
}

bool tl_py_axis(tl_py_state *state, const char *function, int64_t axis, int ndim, int *result) {
    if (axis >= -ndim && axis < ndim) {
        *result = (int)(axis < 0 ? axis + ndim : axis);
        return true;
    }
    PyObject *error = PyObject_CallFunction(state->axis_error, "lis", (long)axis, ndim, function);
    if (error) PyErr_SetObject(state->axis_error, error);
    Py_XDECREF(error);
    return false;
}

bool tl_py_axes(tl_py_state *state, const char *function, const tl_shape *list, int ndim,
                int *axes) {
    uint64_t seen = 0;
    for (int i = 0; i < list->ndim; i++) {
        if (!tl_py_axis(state, function, list->extents[i], ndim, &axes[i])) return false;
        if (seen >> axes[i] & 1)
            return tl_py_fail(PyExc_ValueError, "%s: axis %d is repeated in %s", function, axes[i],
                              tl_tuple(list->ndim, list->extents).text);
        seen |= UINT64_C(1) << axes[i];
    }
    return true;
}

bool tl_py_copy_argument(PyObject *copy, tl_py_copy_mode *mode) {
    *mode = TL_COPY_IF_NEEDED;
    if (!tl_py_given(copy)) return true;
    if (PyUnicode_Check(copy))
        return PyErr_Format(PyExc_ValueError, "copy must be True, False or None, not %R", copy);
    int wanted = PyObject_IsTrue(copy);
    *mode = wanted ? TL_COPY_ALWAYS : TL_COPY_NEVER;
    return wanted >= 0;
}

bool tl_py_device_argument(PyObject *device) {
    if (!tl_py_given(device)) return true;
    if (tl_py_is_text(device, "cpu")) return true;
    return PyErr_Format(PyExc_ValueError, "tensorlib has only the device 'cpu', not %R", device);
}

bool tl_py_order_argument(const char *function, PyObject *order, const char *allowed,
                          char *letter) {
    *letter = 'C';
    if (!tl_py_given(order)) return true;
    if (!PyUnicode_Check(order))
        return PyErr_Format(PyExc_TypeError, "%s: order must be a str, not %R", function, order);
    Py_UCS4 first = PyUnicode_GetLength(order) == 1 ? PyUnicode_ReadChar(order, 0) : 0;
    *letter = (char)Py_TOUPPER(first);
    if (first && first < 128 && strchr(allowed, *letter)) return true;
    return PyErr_Format(PyExc_ValueError,
                        "%s: order must be one of the letters %s, not %R. Copies are always "
                        "C-contiguous; t.T.contiguous().T is in Fortran order",
                        function, allowed, order);
}

PyObject *tl_py_tuple(int count, const int64_t *numbers) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLong(numbers[i]);
        if (number)
            PyTuple_SET_ITEM(tuple, i, number);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *tl_py_new_bytes(int64_t nbytes) {
    if (nbytes > PY_SSIZE_T_MAX / 2) return PyErr_NoMemory();
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, nbytes);
    if (bytes) tl_pages_prefer_huge(PyBytes_AS_STRING(bytes), nbytes);
    return bytes;
}
