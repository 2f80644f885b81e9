/* Arithmetic, bitwise and comparison operators. */
#include "python/base/hooks.h"
#include "python/exchange/convert.h"
#include "python/math/elementwise.h"
#include "python/math/products.h"
#include "python/math/ufuncs.h"

static bool holds_numbers(PyObject *array) {
    return tl_py_dtype_of(PyArray_DESCR((PyArrayObject *)array)) != TL_NO_DTYPE;
}

/* A new reference to an operand that we know, or to NotImplemented. An ndarray's subclass, such as
 * a masked array, has rules of its own; but it cannot write in place for us. */
static PyObject *known_operand(tl_py_state *state, PyObject *object, bool in_place) {
    if (tl_py_is_tensor(state, object) || PyFloat_Check(object) || PyLong_Check(object) ||
        PyComplex_Check(object))
        return Py_NewRef(object);
    if (PyArray_Check(object))
        return Py_NewRef((in_place || PyArray_CheckExact(object)) && holds_numbers(object)
                             ? object
                             : Py_NotImplemented);
    if (!PyArray_IsScalar(object, Generic) && !PyList_Check(object) && !PyTuple_Check(object))
        Py_RETURN_NOTIMPLEMENTED;
    PyObject *tensor = (PyObject *)tl_py_operand_if_numbers(state, object);
    return tensor || PyErr_Occurred() ? tensor : Py_NewRef(Py_NotImplemented);
}

static bool may_be_foreign_array(PyObject *object) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    return !PyArray_Check(object) && !PyArray_IsScalar(object, Generic) &&
           (PyObject_HasAttrString(type, "__array__") ||
            PyObject_HasAttrString(type, "__array_ufunc__") ||
            PyObject_HasAttrString(type, "__array_priority__"));
}

static PyObject *unary_negative(tl_tensor *self);

/* One of a binary slot's operands is a tensor, but there is no state yet to compare types with. */
static bool is_tensor(PyObject *object) {
    const PyNumberMethods *methods = Py_TYPE(object)->tp_as_number;
    return methods && methods->nb_negative == (unaryfunc)unary_negative;
}

/* ndarray's ** takes these short cuts, which differ from pow() in their last bits. */
static tl_py_function short_cut_for_power(PyObject *base, PyObject *exponent) {
    if (!is_tensor(base)) return TL_FN_pow;
    const char kind = tl_dtypes[((tl_tensor *)base)->dtype].kind;
    int overflow = 0;
    const long whole =
        PyLong_CheckExact(exponent) ? PyLong_AsLongAndOverflow(exponent, &overflow) : 0;
    if (whole == 2) return TL_FN_square;
    if (overflow || (kind != 'f' && kind != 'c')) return TL_FN_pow;
    if (whole == -1) return TL_FN_reciprocal;
    return PyFloat_CheckExact(exponent) && PyFloat_AS_DOUBLE(exponent) == 0.5 ? TL_FN_sqrt
                                                                              : TL_FN_pow;
}

#define MATMUL TL_FUNCTION_COUNT /* not elementwise: products.c computes it */

__attribute__((cold, noinline)) static PyObject *
with_unknown_operand(tl_py_function function, const char *in_place, PyObject *a, PyObject *b) {
    if (!may_be_foreign_array(is_tensor(a) ? b : a)) Py_RETURN_NOTIMPLEMENTED;
    tl_py_state *state = ((tl_tensor *)(is_tensor(a) ? a : b))->state;
    const char *name = function == MATMUL ? "matmul" : tl_py_functions[function].name;
    PyObject *arguments = Py_BuildValue("(szOO)", name, in_place, a, b);
    if (arguments)
        Py_SETREF(arguments, tl_py_call_hook(state, "operate", NULL,
                                             PySequence_Fast_ITEMS(arguments), 4, NULL));
    return arguments;
}

/* In place on a scalar, NotImplemented makes Python use the plain operator and rebind the name. */
static PyObject *binary(PyObject *a, PyObject *b, tl_py_function function, const char *in_place) {
    const int other = is_tensor(a);
    PyObject *inputs[] = {a, b};
    tl_tensor *self = (tl_tensor *)inputs[!other];
    if (in_place && self->flags & TL_SCALAR) Py_RETURN_NOTIMPLEMENTED;
    if (function == TL_FN_multiply && self->flags & TL_SCALAR && tl_is_integer(self->dtype) &&
        (PyList_Check(inputs[other]) || PyTuple_Check(inputs[other])))
        Py_RETURN_NOTIMPLEMENTED; /* [0] * counts[i] repeats the list */
    inputs[other] = known_operand(self->state, inputs[other], in_place != NULL);
    if (!inputs[other]) return NULL;
    if (inputs[other] == Py_NotImplemented) {
        Py_DECREF(inputs[other]);
        return with_unknown_operand(function, in_place, a, b);
    }
    PyObject *result = NULL;
    tl_py_out out = {0};
    if (function == TL_FN_pow) function = short_cut_for_power(a, b);
    if (function == MATMUL)
        result = in_place ? tl_py_call_hook(self->state, "matmul_in_place", NULL, inputs, 2, NULL)
                          : tl_py_matmul(self->state, inputs, NULL);
    else if (!in_place || tl_py_out_in_place(&out, in_place, self))
        result = tl_py_apply(self->state, function, inputs, &out);
    Py_DECREF(inputs[other]);
    return result;
}

#define EACH_BINARY(X)                                                                             \
    X(add, TL_FN_add, "+=")                                                                        \
    X(subtract, TL_FN_subtract, "-=")                                                              \
    X(multiply, TL_FN_multiply, "*=")                                                              \
    X(true_divide, TL_FN_divide, "/=")                                                             \
    X(floor_divide, TL_FN_floor_divide, "//=")                                                     \
    X(remainder, TL_FN_remainder, "%=")                                                            \
    X(and, TL_FN_bitwise_and, "&=")                                                                \
    X(or, TL_FN_bitwise_or, "|=")                                                                  \
    X(xor, TL_FN_bitwise_xor, "^=")                                                                \
    X(lshift, TL_FN_bitwise_left_shift, "<<=")                                                     \
    X(rshift, TL_FN_bitwise_right_shift, ">>=")                                                    \
    X(matrix_multiply, MATMUL, "@=")

#define DEFINE_BINARY(slot, function, symbol)                                                      \
    static PyObject *binary_##slot(PyObject *a, PyObject *b) {                                     \
        return binary(a, b, function, NULL);                                                       \
    }                                                                                              \
    static PyObject *in_place_##slot(PyObject *a, PyObject *b) {                                   \
        return binary(a, b, function, symbol);                                                     \
    }
EACH_BINARY(DEFINE_BINARY)

#define EACH_UNARY(X)                                                                              \
    X(negative, TL_FN_negative)                                                                    \
    X(positive, TL_FN_positive)                                                                    \
    X(absolute, TL_FN_abs)                                                                         \
    X(invert, TL_FN_bitwise_invert)

#define DEFINE_UNARY(slot, function)                                                               \
    static PyObject *unary_##slot(tl_tensor *self) {                                               \
        return tl_py_apply(self->state, function, (PyObject *[]){(PyObject *)self},                \
                           &(tl_py_out){0});                                                       \
    }
EACH_UNARY(DEFINE_UNARY)

static PyObject *power(PyObject *a, PyObject *b, PyObject *modulus) {
    return modulus == Py_None ? binary(a, b, TL_FN_pow, NULL) : Py_NewRef(Py_NotImplemented);
}

static PyObject *in_place_power(PyObject *a, PyObject *b, PyObject *modulus) {
    return modulus == Py_None ? binary(a, b, TL_FN_pow, "**=") : Py_NewRef(Py_NotImplemented);
}

static PyObject *divmod(PyObject *a, PyObject *b) {
    PyObject *quotient = binary_floor_divide(a, b);
    if (!quotient || quotient == Py_NotImplemented) return quotient;
    PyObject *rest = binary_remainder(a, b), *pair = rest ? PyTuple_Pack(2, quotient, rest) : NULL;
    Py_XDECREF(rest);
    Py_DECREF(quotient);
    return pair;
}

static PyObject *compare(PyObject *self, PyObject *other, int comparison) {
    static const tl_py_function FUNCTIONS[] = {
        [Py_LT] = TL_FN_less,      [Py_LE] = TL_FN_less_equal, [Py_EQ] = TL_FN_equal,
        [Py_NE] = TL_FN_not_equal, [Py_GT] = TL_FN_greater,    [Py_GE] = TL_FN_greater_equal};
    return binary(self, other, FUNCTIONS[comparison], NULL);
}

static int contains(PyObject *self, PyObject *value) {
    PyObject *equal = PyObject_RichCompare(self, value, Py_EQ);
    if (equal && !PyBool_Check(equal)) Py_SETREF(equal, PyObject_CallMethod(equal, "any", NULL));
    const int found = equal ? PyObject_IsTrue(equal) : -1;
    Py_XDECREF(equal);
    return found;
}

#define BINARY_SLOTS(slot, ...)                                                                    \
    {Py_nb_##slot, binary_##slot}, {Py_nb_inplace_##slot, in_place_##slot},
#define UNARY_SLOT(slot, ...) {Py_nb_##slot, unary_##slot},

static const PyType_Slot slots[] = {
    {Py_nb_power, power},       {Py_nb_inplace_power, in_place_power},
    {Py_nb_divmod, divmod},     {Py_tp_richcompare, compare},
    {Py_sq_contains, contains}, EACH_BINARY(BINARY_SLOTS) EACH_UNARY(UNARY_SLOT){0},
};

const tl_py_family tl_py_operators_family = {.slots = slots};
