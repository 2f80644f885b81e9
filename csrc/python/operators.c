/* Arithmetic and comparison operators. NumPy computes them on views, so an element reads, compares
 * and updates (t[0] += 1) as a NumPy scalar does. */
#include "python/convert.h"

static PyObject *as_numpy_operand(tl_py_state *state, PyObject *object) {
    if (tl_py_is_tensor(state, object)) {
        const tl_dtype dtype = ((tl_tensor *)object)->dtype;
        if (tl_is_minifloat(dtype) && tl_itemsize(dtype) == 1)
            return tl_py_fail(PyExc_TypeError,
                              "%s can be stored, viewed and cast only. Use float() first",
                              tl_dtypes[dtype].name);
        return tl_py_to_ndarray((tl_tensor *)object);
    }
    /* A subclass, such as a masked array, has rules of its own. */
    bool is_known = PyArray_CheckExact(object) || PyArray_IsScalar(object, Generic) ||
                    PyLong_Check(object) || PyFloat_Check(object) || PyComplex_Check(object) ||
                    PyList_Check(object) || PyTuple_Check(object);
    return Py_NewRef(is_known ? object : Py_NotImplemented);
}

/* Uses up `result`, which may be NULL. */
static PyObject *as_tensor_result(tl_py_state *state, PyObject *result) {
    if (!result || !(PyArray_CheckExact(result) || PyArray_IsScalar(result, Generic)))
        return result;
    tl_tensor *tensor = tl_py_asarray(state, result, TL_NO_DTYPE, TL_COPY_ALWAYS);
    if (tensor && !PyArray_Check(result)) tensor->flags = TL_SCALAR | TL_READONLY;
    Py_DECREF(result);
    return (PyObject *)tensor;
}

static PyObject *negative(tl_tensor *self);

/* One of a binary slot's operands is a tensor, but there is no state yet to compare types with. */
static tl_py_state *state_of_either(PyObject *a, PyObject *b) {
    const PyNumberMethods *methods = Py_TYPE(a)->tp_as_number;
    bool a_is_tensor = methods && methods->nb_negative == (unaryfunc)negative;
    return ((tl_tensor *)(a_is_tensor ? a : b))->state;
}

/* Applies `operation`, or the comparison numbered `comparison` if it is NULL. */
static PyObject *compute(tl_py_state *state, PyObject *a, PyObject *b, binaryfunc operation,
                         int comparison) {
    PyObject *left = as_numpy_operand(state, a), *right = left ? as_numpy_operand(state, b) : NULL;
    PyObject *result = NULL;
    if (right && (left == Py_NotImplemented || right == Py_NotImplemented))
        result = Py_NewRef(Py_NotImplemented);
    else if (right)
        result = operation ? operation(left, right) : PyObject_RichCompare(left, right, comparison);
    Py_XDECREF(right);
    Py_XDECREF(left);
    return result;
}

static PyObject *binary(PyObject *a, PyObject *b, binaryfunc operation) {
    tl_py_state *state = state_of_either(a, b);
    return as_tensor_result(state, compute(state, a, b, operation, 0));
}

/* For a scalar, NotImplemented makes Python use the plain operator and rebind the name. */
static PyObject *in_place(tl_tensor *self, PyObject *other, binaryfunc operation) {
    if (self->flags & TL_SCALAR) Py_RETURN_NOTIMPLEMENTED;
    if (!tl_py_check_writable(self)) return NULL;
    PyObject *result = compute(self->state, (PyObject *)self, other, operation, 0);
    if (result && result != Py_NotImplemented) Py_SETREF(result, Py_NewRef(self));
    return result;
}

static PyObject *unary(tl_tensor *self, unaryfunc operation) {
    PyObject *array = as_numpy_operand(self->state, (PyObject *)self);
    if (array) Py_SETREF(array, operation(array));
    return as_tensor_result(self->state, array);
}

static PyObject *negative(tl_tensor *self) { return unary(self, PyNumber_Negative); }

static PyObject *absolute(tl_tensor *self) { return unary(self, PyNumber_Absolute); }

static PyObject *compare(tl_tensor *self, PyObject *other, int comparison) {
    return as_tensor_result(self->state,
                            compute(self->state, (PyObject *)self, other, NULL, comparison));
}

static int contains(tl_tensor *self, PyObject *value) {
    PyObject *array = tl_py_to_ndarray(self);
    PyObject *wanted = array ? as_numpy_operand(self->state, value) : NULL;
    int found = wanted ? wanted != Py_NotImplemented : -1;
    if (found == 1) found = PySequence_Contains(array, wanted);
    Py_XDECREF(wanted);
    Py_XDECREF(array);
    return found;
}

#define OPERATORS(X)                                                                               \
    X(add, Add)                                                                                    \
    X(subtract, Subtract)                                                                          \
    X(multiply, Multiply)                                                                          \
    X(true_divide, TrueDivide)                                                                     \
    X(floor_divide, FloorDivide)                                                                   \
    X(remainder, Remainder)

#define DEFINE_OPERATOR(name, Name)                                                                \
    static PyObject *operator_##name(PyObject *a, PyObject *b) {                                   \
        return binary(a, b, PyNumber_##Name);                                                      \
    }                                                                                              \
    static PyObject *in_place_##name(tl_tensor *self, PyObject *other) {                           \
        return in_place(self, other, PyNumber_InPlace##Name);                                      \
    }
OPERATORS(DEFINE_OPERATOR)

#define OPERATOR_SLOTS(name, Name)                                                                 \
    {Py_nb_##name, operator_##name}, {Py_nb_inplace_##name, in_place_##name},

static const PyType_Slot slots[] = {
    {Py_nb_negative, negative}, {Py_nb_absolute, absolute},   {Py_tp_richcompare, compare},
    {Py_sq_contains, contains}, OPERATORS(OPERATOR_SLOTS){0},
};

const tl_py_family tl_py_operators_family = {.slots = slots};
