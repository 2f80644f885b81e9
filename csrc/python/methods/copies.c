#include "python/methods/copies.h"

#include "python/base/copying.h"
#include "python/exchange/convert.h"

bool tl_py_assign_object(tl_tensor *target, PyObject *value) {
    if (!tl_py_check_writable(target)) return false;
    tl_tensor *source = tl_py_operand(target->state, value, target->dtype);
    bool ok = source && tl_py_assign(target, source);
    Py_XDECREF(source);
    return ok;
}

static tl_tensor *clone_method(tl_tensor *self, PyObject *unused) {
    return tl_py_clone(self, self->dtype);
}

static tl_tensor *copy(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"copy", 0, 1, {"order"}};
    PyObject *order;
    char letter;
    if (!tl_py_parse(&signature, args, nargs, kwnames, &order) ||
        !tl_py_order_argument("copy", order, "CAK", &letter))
        return NULL;
    return clone_method(self, NULL);
}

static tl_tensor *contiguous(tl_tensor *self, PyObject *unused) {
    return tl_py_is_contiguous(self) ? (tl_tensor *)Py_NewRef(self) : clone_method(self, NULL);
}

static tl_tensor *converted(tl_tensor *self, tl_dtype dtype, bool must_copy) {
    if (dtype == self->dtype && !must_copy) return (tl_tensor *)Py_NewRef(self);
    return tl_py_clone(self, dtype);
}

static tl_tensor *astype(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {
        "astype", 1, 3, {"dtype", "order", "casting", "copy"}};
    PyObject *values[4];
    tl_dtype dtype = TL_FLOAT64;
    NPY_CASTING casting = NPY_UNSAFE_CASTING;
    char order;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !tl_py_dtype_argument(values[0], &dtype) ||
        !tl_py_order_argument("astype", values[1], "CAK", &order) ||
        !tl_py_casting_argument(values[2], &casting) ||
        !tl_py_check_cast(self->state, "astype", self->dtype, dtype, casting))
        return NULL;
    int must_copy = values[3] ? PyObject_IsTrue(values[3]) : 1;
    if (must_copy < 0) return NULL;
    bool needs_c_order = tl_py_given(values[1]) && order == 'C' && !tl_py_is_contiguous(self);
    return converted(self, dtype, must_copy || needs_c_order);
}

static tl_tensor *to(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"to", 1, 1, {"dtype", "copy"}};
    PyObject *values[2];
    tl_dtype dtype = self->dtype;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !tl_py_dtype_argument(values[0], &dtype))
        return NULL;
    int must_copy = values[1] ? PyObject_IsTrue(values[1]) : 0;
    return must_copy < 0 ? NULL : converted(self, dtype, must_copy);
}

static tl_tensor *to_float(tl_tensor *self, PyObject *unused) {
    return converted(self, TL_FLOAT32, false);
}

static tl_tensor *to_double(tl_tensor *self, PyObject *unused) {
    return converted(self, TL_FLOAT64, false);
}

static tl_tensor *to_half(tl_tensor *self, PyObject *unused) {
    return converted(self, TL_FLOAT16, false);
}

static tl_tensor *to_bfloat16(tl_tensor *self, PyObject *unused) {
    return converted(self, TL_BFLOAT16, false);
}

static tl_tensor *to_long(tl_tensor *self, PyObject *unused) {
    return converted(self, TL_INT64, false);
}

static tl_tensor *to_int(tl_tensor *self, PyObject *unused) {
    return converted(self, TL_INT32, false);
}

static tl_tensor *to_bool(tl_tensor *self, PyObject *unused) {
    return converted(self, TL_BOOL, false);
}

static PyObject *copy_(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"copy_", 1, 1, {"src"}};
    PyObject *source;
    if (!tl_py_parse(&signature, args, nargs, kwnames, &source)) return NULL;
    return tl_py_assign_object(self, source) ? Py_NewRef(self) : NULL;
}

static PyObject *fill_(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"fill_", 1, 1, {"value"}};
    PyObject *argument;
    if (!tl_py_parse(&signature, args, nargs, kwnames, &argument)) return NULL;
    tl_tensor *value = tl_py_operand(self->state, argument, self->dtype);
    if (!value) return NULL;
    bool ok = value->ndim == 0
                  ? tl_py_assign(self, value)
                  : tl_py_fail(PyExc_ValueError,
                               "fill_ takes one value, not shape %s. copy_() broadcasts a tensor",
                               tl_py_shape_text(value).text) != NULL;
    Py_DECREF(value);
    return ok ? Py_NewRef(self) : NULL;
}

static PyObject *zero_(tl_tensor *self, PyObject *unused) {
    return tl_py_assign_object(self, Py_False) ? Py_NewRef(self) : NULL;
}

static const PyMethodDef methods[] = {
    {"clone", TL_PY_NOARGS(clone_method), "clone($self, /)\n--\n\nA contiguous, writable copy."},
    {"copy", TL_PY_FAST(copy), "copy($self, /, order='C')\n--\n\nA contiguous, writable copy."},
    {"__copy__", TL_PY_NOARGS(clone_method), "__copy__($self, /)\n--\n\n"},
    {"__deepcopy__", TL_PY_ONEARG(clone_method), "__deepcopy__($self, memo, /)\n--\n\n"},
    {"contiguous", TL_PY_NOARGS(contiguous),
     "contiguous($self, /)\n--\n\nThis tensor if it is contiguous, else a contiguous copy."},
    {"astype", TL_PY_FAST(astype),
     "astype($self, /, dtype, order='K', casting='unsafe', *, copy=True)\n--\n\nA contiguous copy "
     "in another dtype. With copy=False, this tensor if it has that dtype."},
    {"to", TL_PY_FAST(to),
     "to($self, /, dtype, *, copy=False)\n--\n\nThis tensor if it has the dtype, else a cast "
     "copy."},
    {"float", TL_PY_NOARGS(to_float), "float($self, /)\n--\n\nto(float32)."},
    {"double", TL_PY_NOARGS(to_double), "double($self, /)\n--\n\nto(float64)."},
    {"half", TL_PY_NOARGS(to_half), "half($self, /)\n--\n\nto(float16)."},
    {"bfloat16", TL_PY_NOARGS(to_bfloat16), "bfloat16($self, /)\n--\n\nto(bfloat16)."},
    {"long", TL_PY_NOARGS(to_long), "long($self, /)\n--\n\nto(int64)."},
    {"int", TL_PY_NOARGS(to_int), "int($self, /)\n--\n\nto(int32)."},
    {"bool", TL_PY_NOARGS(to_bool), "bool($self, /)\n--\n\nto(bool)."},
    {"copy_", TL_PY_FAST(copy_),
     "copy_($self, /, src)\n--\n\nOverwrite with src, broadcast and cast. Returns this tensor."},
    {"fill_", TL_PY_FAST(fill_),
     "fill_($self, /, value)\n--\n\nSet every element to one value. Returns this tensor."},
    {"zero_", TL_PY_NOARGS(zero_),
     "zero_($self, /)\n--\n\nSet every element to zero. Returns this tensor."},
    {0},
};

const tl_py_family tl_py_copies_family = {.methods = methods};
