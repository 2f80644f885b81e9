/* Tensors as Python numbers, lists and text. NumPy makes the text, from a view. */
#include "python/base/hooks.h"
#include "python/exchange/ndarray.h"

static PyObject *through_ndarray(tl_tensor *self, PyObject *(*function)(PyObject *)) {
    PyObject *array = tl_py_to_ndarray(self);
    if (array) Py_SETREF(array, function(array));
    return array;
}

static PyObject *list_of(PyObject *array) { return PyArray_ToList((PyArrayObject *)array); }

static PyObject *first_of(PyObject *array) {
    return PyArray_GETITEM((PyArrayObject *)array, PyArray_BYTES((PyArrayObject *)array));
}

/* NumPy converts the elements of the other dtypes. */
static bool is_plain(tl_dtype dtype) {
    return tl_dtypes[dtype].kind != 'c' && !tl_is_minifloat(dtype);
}

#define CONVERT(dtype, type, function)                                                             \
    case dtype: {                                                                                  \
        type value;                                                                                \
        memcpy(&value, element, sizeof value);                                                     \
        return function(value);                                                                    \
    }

static inline PyObject *plain_number(tl_dtype dtype, const char *element) {
    switch (dtype) {
        CONVERT(TL_INT8, int8_t, PyLong_FromLong)
        CONVERT(TL_INT16, int16_t, PyLong_FromLong)
        CONVERT(TL_INT32, int32_t, PyLong_FromLong)
        CONVERT(TL_INT64, int64_t, PyLong_FromLong)
        CONVERT(TL_UINT8, uint8_t, PyLong_FromLong)
        CONVERT(TL_UINT16, uint16_t, PyLong_FromLong)
        CONVERT(TL_UINT32, uint32_t, PyLong_FromLong)
        CONVERT(TL_UINT64, uint64_t, PyLong_FromUnsignedLong)
        CONVERT(TL_FLOAT32, float, PyFloat_FromDouble)
        CONVERT(TL_FLOAT64, double, PyFloat_FromDouble)
    default: return PyBool_FromLong(*element);
    }
}

static PyObject *plain_list(const tl_array *array, int axis, const char *data) {
    const int64_t extent = array->shape[axis], stride = array->strides[axis];
    const bool is_last = axis == array->ndim - 1;
    PyObject *list = PyList_New(extent);
    for (int64_t i = 0; list && i < extent; i++) {
        PyObject *item = is_last ? plain_number(array->dtype, data + i * stride)
                                 : plain_list(array, axis + 1, data + i * stride);
        if (item)
            PyList_SET_ITEM(list, i, item);
        else
            Py_CLEAR(list);
    }
    return list;
}

/* The one element as a Python number. `exception` is what `operation` raises if there is none. */
static PyObject *only_element(tl_tensor *self, const char *operation, PyObject *exception,
                              bool needs_0d) {
    if (!tl_py_descr(self->state, self->dtype)) return NULL; /* may run code, so it comes first */
    TL_PY_SNAPSHOT(self, NULL);
    if (needs_0d ? self->ndim == 0 : tl_py_count(self) == 1)
        return is_plain(self->dtype) ? plain_number(self->dtype, tl_py_array(self).data)
                                     : through_ndarray(self, first_of);
    return tl_py_fail(exception, "%s needs a tensor %s, not shape %s", operation,
                      needs_0d ? "of 0 dimensions" : "of exactly one element",
                      tl_py_shape_text(self).text);
}

static PyObject *convert_scalar(tl_tensor *self, const char *operation, PyTypeObject *type) {
    PyObject *number = only_element(self, operation, PyExc_TypeError, true);
    if (number && !Py_IS_TYPE(number, type))
        Py_SETREF(number, PyObject_CallOneArg((PyObject *)type, number));
    return number;
}

static PyObject *to_int(tl_tensor *self) { return convert_scalar(self, "int()", &PyLong_Type); }

static PyObject *to_float(tl_tensor *self) {
    return convert_scalar(self, "float()", &PyFloat_Type);
}

static PyObject *to_complex(tl_tensor *self, PyObject *unused) {
    return convert_scalar(self, "complex()", &PyComplex_Type);
}

static PyObject *to_index(tl_tensor *self) {
    if (tl_is_integer(self->dtype)) return convert_scalar(self, "an index", &PyLong_Type);
    return tl_py_fail(PyExc_TypeError, "a tensor of %s cannot be used as an integer",
                      tl_dtypes[self->dtype].name);
}

static int to_bool(tl_tensor *self) {
    PyObject *number = only_element(self, "a truth value", PyExc_ValueError, false);
    int truth = number ? PyObject_IsTrue(number) : -1;
    Py_XDECREF(number);
    return truth;
}

static PyObject *tolist(tl_tensor *self, PyObject *unused) {
    if (!is_plain(self->dtype) || !self->ndim) return through_ndarray(self, list_of);
    tl_tensor *pin = tl_py_pin(self);
    if (!pin) return NULL;
    const tl_array array = tl_py_array(pin);
    PyObject *list = plain_list(&array, 0, array.data);
    Py_DECREF(pin);
    return list;
}

/* NULL unless `position` has an int within range for each axis, or one for a contiguous tensor. */
static const char *element_at(const tl_tensor *self, PyObject *position) {
    const int64_t count = tl_py_count(self), itemsize = tl_itemsize(self->dtype);
    tl_array array = tl_py_array(self);
    if (PyTuple_GET_SIZE(position) == 1 && tl_array_is_contiguous(&array))
        array = (tl_array){array.data, array.dtype, 1, &count, &itemsize};
    if (PyTuple_GET_SIZE(position) != array.ndim) return NULL;
    for (int axis = 0; axis < array.ndim; axis++) {
        PyObject *number = PyTuple_GET_ITEM(position, axis);
        if (!PyLong_CheckExact(number)) return NULL;
        int overflow;
        const int64_t index = PyLong_AsLongAndOverflow(number, &overflow);
        if (overflow || index < -array.shape[axis] || index >= array.shape[axis]) return NULL;
        array.data += (index < 0 ? index + array.shape[axis] : index) * array.strides[axis];
    }
    return array.data;
}

static PyObject *item(tl_tensor *self, PyObject *position) {
    if (!PyTuple_GET_SIZE(position)) return only_element(self, "item()", PyExc_ValueError, false);
    const char *element = is_plain(self->dtype) ? element_at(self, position) : NULL;
    if (element) return plain_number(self->dtype, element);
    PyObject *array = tl_py_to_ndarray(self);
    if (array) Py_SETREF(array, PyObject_CallMethod(array, "item", "O", position));
    return array;
}

static PyObject *round_method(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"__round__", 0, 1, {"ndigits"}};
    PyObject *digits;
    if (!tl_py_parse(&signature, args, nargs, kwnames, &digits)) return NULL;
    if (!tl_py_given(digits)) {
        PyObject *number = only_element(self, "round() without ndigits", PyExc_TypeError, true);
        if (number && PyComplex_Check(number))
            Py_SETREF(number,
                      tl_py_fail(PyExc_TypeError, "cannot round a complex number to an int"));
        if (number) Py_SETREF(number, PyObject_CallMethod(number, "__round__", NULL));
        return number;
    }
    return tl_py_call_hook(self->state, "round", (PyObject *)self, &digits, 1, NULL);
}

static PyObject *to_str(tl_tensor *self) { return through_ndarray(self, PyObject_Str); }

static PyObject *format(tl_tensor *self, PyObject *spec) {
    if (!PyUnicode_Check(spec))
        return PyErr_Format(PyExc_TypeError, "a format must be a str, not %R", spec);
    if (PyUnicode_GetLength(spec) == 0) return to_str(self);
    PyObject *number = only_element(self, "a number format", PyExc_TypeError, true);
    if (number) Py_SETREF(number, PyObject_Format(number, spec));
    return number;
}

/* NumPy prints a subclass under its own name, and indents to match. */
static PyObject *to_repr(tl_tensor *self) {
    tl_py_state *state = self->state;
    if (!state->repr_class) {
        PyObject *made =
            PyObject_CallFunction((PyObject *)&PyType_Type, "s(O){}", "tensor", &PyArray_Type);
        if (!made) return NULL;
        TL_PY_PUBLISH(state->repr_class, made);
    }
    PyObject *array = tl_py_to_ndarray(self);
    if (array) Py_SETREF(array, PyObject_CallMethod(array, "view", "O", state->repr_class));
    if (array) Py_SETREF(array, PyObject_Repr(array));
    return array;
}

static const PyMethodDef methods[] = {
    {"tolist", TL_PY_NOARGS(tolist),
     "tolist($self, /)\n--\n\nThe elements as nested lists of Python numbers."},
    {"item", TL_PY_CAST(item), METH_VARARGS,
     "item($self, /, *index)\n--\n\nThe only element, or the one at an index, as a Python number."},
    {"__complex__", TL_PY_NOARGS(to_complex), "__complex__($self, /)\n--\n\n"},
    {"__round__", TL_PY_FAST(round_method), "__round__($self, ndigits=None, /)\n--\n\n"},
    {"__format__", TL_PY_ONEARG(format), "__format__($self, spec, /)\n--\n\n"},
    {0},
};

static const PyType_Slot slots[] = {
    {Py_nb_bool, to_bool},
    {Py_nb_int, to_int},
    {Py_nb_float, to_float},
    {Py_nb_index, to_index},
    {Py_tp_repr, to_repr},
    {Py_tp_str, to_str},
    {0},
};

const tl_py_family tl_py_values_family = {.methods = methods, .slots = slots};
