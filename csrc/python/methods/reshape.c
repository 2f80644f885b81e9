/* Changing the shape: view() never copies, reshape() and ravel() may, flatten() always does. */
#include "core/views.h"
#include "python/base/copying.h"

typedef struct {
    char text[640];
} explanation;

static explanation explain(const tl_layout *from, const tl_layout *to, const int blockers[2]) {
    explanation result;
    snprintf(
        result.text, sizeof result.text,
        "cannot view shape %s with strides %s as %s: axes %d and %d are not adjacent in memory",
        tl_tuple(from->ndim, from->shape).text, tl_tuple(from->ndim, from->strides).text,
        tl_tuple(to->ndim, to->shape).text, blockers[0], blockers[1]);
    return result;
}

/* Copies `self`, which no one else can resize, and gives the copy `shape`. */
static tl_tensor *copy_as(tl_tensor *self, const tl_layout *shape) {
    tl_tensor *copy = tl_py_clone(self, self->dtype);
    if (!copy) return NULL;
    tl_layout layout;
    tl_error cannot_fail;
    tl_layout_contiguous(&layout, shape->dtype, shape->ndim, shape->shape, &cannot_fail);
    tl_tensor *result = tl_py_view(copy, &layout);
    if (result) result->flags = 0;
    Py_DECREF(copy);
    return result;
}

static tl_tensor *reshaped(tl_tensor *self, tl_shape *shape, tl_py_copy_mode mode) {
    tl_layout from, to;
    tl_error error;
    int blockers[2] = {0};
    tl_py_layout(self, &from);
    if (tl_layout_reshaped(&from, shape, &to, &error)) return tl_py_raise(self->state, &error);
    if (mode != TL_COPY_ALWAYS && tl_layout_view(&from, &to, blockers))
        return tl_py_view(self, &to);
    if (mode == TL_COPY_NEVER)
        return tl_py_fail(PyExc_ValueError, "%s. reshape() or contiguous() would copy.",
                          explain(&from, &to, blockers).text);

    tl_tensor *source = tl_py_alias(self); /* a warning may run code that resizes `self` */
    bool allowed =
        source && (mode != TL_COPY_IF_NEEDED ||
                   tl_py_guard_copy(self->state, "reshape", explain(&from, &to, blockers).text));
    tl_tensor *result = allowed ? copy_as(source, &to) : NULL;
    Py_XDECREF(source);
    return result;
}

static tl_tensor *reversed_axes(const tl_tensor *self) {
    tl_layout layout;
    tl_py_layout(self, &layout);
    tl_layout_reverse_axes(&layout);
    return tl_py_view(self, &layout);
}

static tl_tensor *in_memory_order(const tl_tensor *self) {
    tl_layout layout;
    tl_py_layout(self, &layout);
    tl_layout_sort_axes(&layout);
    return tl_py_view(self, &layout);
}

/* A view whose C order is the order that `order` names. Sets `*reversed` if that is Fortran's. */
static tl_tensor *in_order(tl_tensor *self, const char *function, PyObject *order,
                           const char *allowed, bool *reversed) {
    char letter;
    if (!tl_py_order_argument(function, order, allowed, &letter)) return NULL;
    tl_array array = tl_py_array(self);
    *reversed = letter == 'F' ||
                (letter == 'A' && tl_array_is_fortran(&array) && !tl_array_is_contiguous(&array));
    if (letter == 'K') return in_memory_order(self);
    return *reversed ? reversed_axes(self) : tl_py_alias(self);
}

static tl_tensor *reshaped_in_fortran_order(tl_tensor *reversed, tl_shape *shape,
                                            tl_py_copy_mode mode) {
    tl_shape backwards = {.ndim = shape->ndim};
    for (int axis = 0; axis < shape->ndim; axis++)
        backwards.extents[axis] = shape->extents[shape->ndim - 1 - axis];
    tl_tensor *inner = reshaped(reversed, &backwards, mode);
    tl_tensor *result = inner ? reversed_axes(inner) : NULL;
    if (result && result->storage != reversed->storage)
        Py_SETREF(result, tl_py_clone(result, result->dtype));
    Py_XDECREF(inner);
    return result;
}

static tl_tensor *reshape(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"reshape", 1, 0, {"shape", "order", "copy"}};
    PyObject *values[3];
    tl_shape shape;
    tl_py_copy_mode mode;
    if (!tl_py_parse_with_list(&signature, args, nargs, kwnames, &shape, values) ||
        !tl_py_copy_argument(values[2], &mode))
        return NULL;
    if (!values[1]) return reshaped(self, &shape, mode);
    bool reversed;
    tl_tensor *source = in_order(self, "reshape", values[1], "CFA", &reversed);
    if (!source) return NULL;
    tl_tensor *result =
        reversed ? reshaped_in_fortran_order(source, &shape, mode) : reshaped(source, &shape, mode);
    Py_DECREF(source);
    return result;
}

static tl_tensor *reinterpreted(tl_tensor *self, PyObject *spelling) {
    tl_dtype dtype = self->dtype;
    if (!tl_py_dtype_argument(spelling, &dtype)) return NULL;
    tl_layout layout;
    tl_error error;
    tl_py_layout(self, &layout);
    if (tl_layout_reinterpret(&layout, dtype, &error)) return tl_py_raise(self->state, &error);
    tl_array array = tl_array_at(self->storage->data, &layout);
    if (tl_array_is_aligned(&array)) return tl_py_view(self, &layout);
    return tl_py_fail(PyExc_ValueError,
                      "cannot view shape %s of %s as %s: the elements would not be aligned to %d "
                      "bytes. Use clone() first",
                      tl_py_shape_text(self).text, tl_dtypes[self->dtype].name,
                      tl_dtypes[dtype].name, tl_dtypes[dtype].alignment);
}

static bool may_be_shape(PyObject *value) {
    return PyIndex_Check(value) ||
           (PySequence_Check(value) && !PyUnicode_Check(value) && !PyArray_DescrCheck(value));
}

static tl_tensor *view(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature by_shape = {"view", 1, 0, {"shape"}};
    static const tl_py_signature by_dtype = {"view", 0, 1, {"dtype"}};
    PyObject *value;
    if (nargs == 0 || (nargs == 1 && !may_be_shape(args[0])))
        return tl_py_parse(&by_dtype, args, nargs, kwnames, &value) ? reinterpreted(self, value)
                                                                    : NULL;
    tl_shape shape;
    if (!tl_py_parse_with_list(&by_shape, args, nargs, kwnames, &shape, &value)) return NULL;
    return reshaped(self, &shape, TL_COPY_NEVER);
}

static tl_tensor *flat(tl_tensor *self, const char *function, PyObject *order, bool must_copy) {
    bool reversed;
    tl_tensor *source = in_order(self, function, order, "CFAK", &reversed);
    if (!source) return NULL;
    bool allowed = true;
    if (!must_copy && !tl_py_is_contiguous(source)) {
        explanation reason;
        snprintf(reason.text, sizeof reason.text, "shape %s with strides %s is not contiguous",
                 tl_py_shape_text(source).text,
                 tl_tuple(source->ndim, tl_py_array(source).strides).text);
        allowed = tl_py_guard_copy(self->state, function, reason.text);
        must_copy = true;
    }
    tl_shape shape;
    shape.ndim = 1;
    shape.extents[0] = tl_py_count(source);
    tl_tensor *result =
        allowed ? reshaped(source, &shape, must_copy ? TL_COPY_ALWAYS : TL_COPY_NEVER) : NULL;
    Py_DECREF(source);
    return result;
}

static tl_tensor *ravel(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"ravel", 0, 1, {"order"}};
    PyObject *order;
    if (!tl_py_parse(&signature, args, nargs, kwnames, &order)) return NULL;
    if (order || !tl_py_is_contiguous(self)) return flat(self, "ravel", order, false);
    tl_layout layout;
    tl_error cannot_fail;
    tl_layout_contiguous(&layout, self->dtype, 1, &(int64_t){tl_py_count(self)}, &cannot_fail);
    layout.offset = self->offset;
    return tl_py_view(self, &layout);
}

static tl_tensor *flatten(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"flatten", 0, 2, {"start_dim", "end_dim", "order"}};
    PyObject *values[3];
    if (!tl_py_parse(&signature, args, nargs, kwnames, values)) return NULL;
    if (nargs == 1 && !kwnames && PyUnicode_Check(args[0]))
        return flat(self, "flatten", args[0], true);
    if (!values[0] && !values[1]) return flat(self, "flatten", values[2], true);
    if (values[2])
        return tl_py_fail(PyExc_TypeError, "flatten() takes order or dimensions, not both");

    int64_t start = 0, end = -1;
    int first, last;
    if (!tl_py_integer(values[0], &start) || !tl_py_integer(values[1], &end)) return NULL;
    const int ndim = self->ndim ? self->ndim : 1;
    if (!tl_py_axis(self->state, "flatten", start, ndim, &first) ||
        !tl_py_axis(self->state, "flatten", end, ndim, &last))
        return NULL;
    if (first > last)
        return tl_py_fail(PyExc_ValueError, "flatten: start_dim %d comes after end_dim %d", first,
                          last);
    tl_shape shape = {ndim - (last - first), {1}};
    for (int axis = 0, kept = 0; axis < self->ndim; axis++) {
        if (axis > first && axis <= last)
            shape.extents[first] *= self->dims[axis];
        else
            shape.extents[kept++] = self->dims[axis];
    }
    /* With these arguments it is PyTorch's method, which would have given a view. */
    static const char REASON[] = "unlike PyTorch's, it never gives a view. reshape() can";
    tl_tensor *source = tl_py_alias(self); /* a warning may run code that resizes `self` */
    const bool allowed = source && tl_py_guard_copy(self->state, "flatten", REASON);
    tl_tensor *result = allowed ? reshaped(source, &shape, TL_COPY_ALWAYS) : NULL;
    Py_XDECREF(source);
    return result;
}

static PyObject *tobytes(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"tobytes", 0, 1, {"order"}};
    PyObject *order;
    bool reversed;
    if (!tl_py_parse(&signature, args, nargs, kwnames, &order)) return NULL;
    if (!order && !tl_py_releases_gil(tl_py_nbytes(self)) && tl_py_is_contiguous(self))
        return PyBytes_FromStringAndSize(tl_py_array(self).data, tl_py_nbytes(self));
    tl_tensor *source = in_order(self, "tobytes", order, "CFA", &reversed);
    PyObject *bytes = source ? tl_py_to_bytes(source) : NULL;
    Py_XDECREF(source);
    return bytes;
}

static const PyMethodDef methods[] = {
    {"view", TL_PY_FAST(view),
     "view($self, /, *shape, dtype=None)\n--\n\nThe same memory in another shape, or as another "
     "dtype. Never copies: raises ValueError and says why."},
    {"reshape", TL_PY_FAST(reshape),
     "reshape($self, /, *shape, order='C', copy=None)\n--\n\nThe same elements in another shape: a "
     "view if possible, else a copy."},
    {"ravel", TL_PY_FAST(ravel),
     "ravel($self, /, order='C')\n--\n\nThe elements as a contiguous vector: a view if possible."},
    {"flatten", TL_PY_FAST(flatten),
     "flatten($self, /, start_dim=0, end_dim=-1, *, order='C')\n--\n\nA copy with a range of axes "
     "merged into one."},
    {"tobytes", TL_PY_FAST(tobytes),
     "tobytes($self, /, order='C')\n--\n\nThe visible elements as bytes."},
    {0},
};

const tl_py_family tl_py_reshape_family = {.methods = methods};
