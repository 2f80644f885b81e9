/* The methods that always give a view, other than view() itself and indexing. */
#include "core/views.h"

#include "python/exchange/convert.h"
#include "python/methods/copies.h"

static tl_tensor *readonly_view(const tl_tensor *base, const tl_layout *layout) {
    tl_tensor *view = tl_py_view(base, layout);
    if (view) view->flags |= TL_READONLY;
    return view;
}

/* For methods whose arguments are all single integers. `numbers` holds their defaults. */
static bool parse_integers(const tl_py_signature *signature, TL_PY_ARGS, int64_t *numbers) {
    PyObject *values[3];
    if (!tl_py_parse(signature, args, nargs, kwnames, values)) return false;
    for (int i = 0; i < signature->positional; i++)
        if (!tl_py_integer(values[i], &numbers[i])) return false;
    return true;
}

static tl_tensor *get_T(tl_tensor *self, void *unused) {
    tl_layout layout;
    tl_py_layout(self, &layout);
    tl_layout_reverse_axes(&layout);
    return tl_py_view(self, &layout);
}

static tl_tensor *swapped(tl_tensor *self, int64_t first, int64_t second) {
    int a, b;
    if (!tl_py_axis(self->state, "swapaxes", first, self->ndim, &a) ||
        !tl_py_axis(self->state, "swapaxes", second, self->ndim, &b))
        return NULL;
    tl_layout layout;
    tl_py_layout(self, &layout);
    tl_layout_swap_axes(&layout, a, b);
    return tl_py_view(self, &layout);
}

static tl_tensor *get_mT(tl_tensor *self, void *unused) {
    if (self->ndim >= 2) return swapped(self, -2, -1);
    return tl_py_fail(PyExc_ValueError, "mT needs at least 2 dimensions, but the shape is %s",
                      tl_py_shape_text(self).text);
}

static tl_tensor *swapaxes(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"swapaxes", 2, 2, {"axis1", "axis2"}};
    int64_t axes[2] = {0};
    if (!parse_integers(&signature, args, nargs, kwnames, axes)) return NULL;
    return swapped(self, axes[0], axes[1]);
}

static tl_tensor *permuted(tl_tensor *self, const char *function, const tl_shape *order) {
    if (order->ndim != self->ndim)
        return tl_py_fail(PyExc_ValueError,
                          "%s takes a permutation of all %d axes of shape %s, not %s%s", function,
                          self->ndim, tl_py_shape_text(self).text,
                          tl_tuple(order->ndim, order->extents).text,
                          order->ndim == 2 ? ". swapaxes() exchanges two axes" : "");
    int axes[TL_MAX_DIMS];
    if (!tl_py_axes(self->state, function, order, self->ndim, axes)) return NULL;
    tl_layout layout;
    tl_py_layout(self, &layout);
    tl_layout_permute(&layout, axes);
    return tl_py_view(self, &layout);
}

static tl_tensor *transpose(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"transpose", 0, 0, {"axes"}};
    PyObject *value;
    tl_shape order;
    if (!tl_py_parse_with_list(&signature, args, nargs, kwnames, &order, &value)) return NULL;
    if (order.ndim < 0) return get_T(self, NULL);
    bool is_identity = nargs == 2 && self->ndim == 2 &&
                       (order.extents[0] == 0 || order.extents[0] == -2) &&
                       (order.extents[1] == 1 || order.extents[1] == -1);
    if (is_identity && PyErr_WarnEx(PyExc_UserWarning,
                                    "transpose(0, 1) is a permutation, as in NumPy, and leaves a "
                                    "matrix as it is. swapaxes(0, 1) or T exchanges its axes",
                                    1) < 0)
        return NULL;
    return permuted(self, "transpose", &order);
}

static tl_tensor *permute(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"permute", 1, 0, {"dims"}};
    PyObject *value;
    tl_shape order;
    if (!tl_py_parse_with_list(&signature, args, nargs, kwnames, &order, &value)) return NULL;
    return permuted(self, "permute", &order);
}

/* Sets a bit for each axis named; if none was given, sets all bits and `*all`. */
static bool parse_axis_set(tl_tensor *self, const char *function, TL_PY_ARGS, uint64_t *set,
                           bool *all) {
    const tl_py_signature signature = {function, 0, 0, {"axis"}};
    PyObject *value;
    tl_shape list;
    int axes[TL_MAX_DIMS];
    if (!tl_py_parse_with_list(&signature, args, nargs, kwnames, &list, &value) ||
        !tl_py_axes(self->state, function, &list, self->ndim, axes))
        return false;
    *all = list.ndim < 0;
    *set = *all ? UINT64_MAX : 0;
    for (int i = 0; i < list.ndim; i++) *set |= UINT64_C(1) << axes[i];
    return true;
}

static tl_tensor *squeeze(tl_tensor *self, TL_PY_ARGS) {
    uint64_t axes;
    bool all;
    if (!parse_axis_set(self, "squeeze", args, nargs, kwnames, &axes, &all)) return NULL;
    tl_layout layout;
    tl_py_layout(self, &layout);
    for (int axis = layout.ndim - 1; axis >= 0; axis--) {
        if (!(axes >> axis & 1)) continue;
        if (layout.shape[axis] == 1)
            tl_layout_drop_axis(&layout, axis);
        else if (!all)
            return tl_py_fail(PyExc_ValueError,
                              "cannot squeeze axis %d of shape %s: its extent is not 1", axis,
                              tl_py_shape_text(self).text);
    }
    return tl_py_view(self, &layout);
}

static tl_tensor *flip(tl_tensor *self, TL_PY_ARGS) {
    uint64_t axes;
    bool all;
    if (!parse_axis_set(self, "flip", args, nargs, kwnames, &axes, &all)) return NULL;
    tl_layout layout;
    tl_py_layout(self, &layout);
    for (int axis = 0; axis < layout.ndim; axis++)
        if (axes >> axis & 1)
            tl_layout_slice(&layout, axis, layout.shape[axis] - 1, -1, layout.shape[axis]);
    return tl_py_view(self, &layout);
}

static tl_tensor *unsqueeze(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"unsqueeze", 1, 1, {"dim"}};
    int64_t dim = 0;
    int axis;
    if (!parse_integers(&signature, args, nargs, kwnames, &dim) ||
        !tl_py_axis(self->state, "unsqueeze", dim, self->ndim + 1, &axis))
        return NULL;
    tl_layout layout;
    tl_error error;
    tl_py_layout(self, &layout);
    if (tl_layout_insert_axis(&layout, axis, &error)) return tl_py_raise(self->state, &error);
    return tl_py_view(self, &layout);
}

static tl_tensor *narrow(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"narrow", 3, 3, {"dim", "start", "length"}};
    int64_t numbers[3] = {0};
    int axis;
    if (!parse_integers(&signature, args, nargs, kwnames, numbers) ||
        !tl_py_axis(self->state, "narrow", numbers[0], self->ndim, &axis))
        return NULL;
    int64_t extent = self->dims[axis], length = numbers[2];
    int64_t start = numbers[1] < 0 ? numbers[1] + extent : numbers[1];
    bool starts_inside = start >= 0 && start <= extent;
    if (!starts_inside || length < 0 || length > extent - start)
        return tl_py_fail(starts_inside ? PyExc_ValueError : PyExc_IndexError,
                          "cannot narrow axis %d of shape %s to %lld elements from index %lld",
                          axis, tl_py_shape_text(self).text, (long long)length,
                          (long long)numbers[1]);
    tl_layout layout;
    tl_py_layout(self, &layout);
    tl_layout_slice(&layout, axis, start, 1, length);
    return tl_py_view(self, &layout);
}

static tl_tensor *broadcast(const tl_tensor *self, const tl_shape *shape) {
    TL_PY_SNAPSHOT(self, NULL); /* for broadcast_to() */
    tl_layout layout;
    tl_error error;
    tl_py_layout(self, &layout);
    if (tl_layout_broadcast(&layout, shape->ndim, shape->extents, &error))
        return tl_py_raise(self->state, &error);
    return readonly_view(self, &layout);
}

static tl_tensor *expand(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"expand", 1, 0, {"size"}};
    PyObject *value;
    tl_shape shape;
    if (!tl_py_parse_with_list(&signature, args, nargs, kwnames, &shape, &value)) return NULL;
    for (int added = shape.ndim - self->ndim, axis = 0; added >= 0 && axis < self->ndim; axis++)
        if (shape.extents[added + axis] == -1) shape.extents[added + axis] = self->dims[axis];
    return broadcast(self, &shape);
}

static tl_tensor *broadcast_to(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {"broadcast_to", 2, 2, {"x", "shape"}};
    PyObject *values[2];
    tl_shape shape;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !tl_py_integers(values[1], &shape))
        return NULL;
    tl_tensor *x =
        tl_py_asarray(PyModule_GetState(module), values[0], TL_NO_DTYPE, TL_COPY_IF_NEEDED);
    tl_tensor *view = x ? broadcast(x, &shape) : NULL;
    Py_XDECREF(x);
    return view;
}

static PyObject *broadcast_shapes(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    tl_shape common, shape;
    common.ndim = 0;
    for (Py_ssize_t i = 0; i < nargs; i++) {
        int64_t nbytes;
        tl_error error;
        if (!tl_py_integers(args[i], &shape)) return NULL;
        if (tl_shape_nbytes(TL_BOOL, shape.ndim, shape.extents, &nbytes, &error))
            return tl_py_raise(PyModule_GetState(module), &error);
        const tl_shape before = common;
        if (!tl_shape_broadcast(&common, shape.ndim, shape.extents))
            return tl_py_fail(PyExc_ValueError, "shapes %s, %s cannot be broadcast together",
                              tl_tuple(before.ndim, before.extents).text,
                              tl_tuple(shape.ndim, shape.extents).text);
    }
    return tl_py_tuple(common.ndim, common.extents);
}

static tl_tensor *moved(const tl_tensor *self, const tl_shape *sources,
                        const tl_shape *destinations) {
    TL_PY_SNAPSHOT(self, NULL);
    int from[TL_MAX_DIMS], to[TL_MAX_DIMS], order[TL_MAX_DIMS];
    if (!tl_py_axes(self->state, "moveaxis", sources, self->ndim, from) ||
        !tl_py_axes(self->state, "moveaxis", destinations, self->ndim, to))
        return NULL;
    if (sources->ndim != destinations->ndim)
        return tl_py_fail(PyExc_ValueError, "moveaxis: %d source axes, %d destinations",
                          sources->ndim, destinations->ndim);
    uint64_t taken = 0, filled = 0;
    for (int i = 0; i < sources->ndim; i++) {
        order[to[i]] = from[i];
        taken |= UINT64_C(1) << from[i];
        filled |= UINT64_C(1) << to[i];
    }
    for (int place = 0, axis = 0; place < self->ndim; place++) {
        if (filled >> place & 1) continue;
        while (taken >> axis & 1) axis++;
        order[place] = axis++;
    }
    tl_layout layout;
    tl_py_layout(self, &layout);
    tl_layout_permute(&layout, order);
    return tl_py_view(self, &layout);
}

static tl_tensor *moveaxis(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {"moveaxis", 3, 3, {"x", "source", "destination"}};
    PyObject *values[3];
    tl_shape sources, destinations;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !tl_py_integers(values[1], &sources) || !tl_py_integers(values[2], &destinations))
        return NULL;
    tl_tensor *x =
        tl_py_asarray(PyModule_GetState(module), values[0], TL_NO_DTYPE, TL_COPY_IF_NEEDED);
    if (x) Py_SETREF(x, moved(x, &sources, &destinations));
    return x;
}

static tl_tensor *with_new_axes(const tl_tensor *self, const tl_shape *positions) {
    TL_PY_SNAPSHOT(self, NULL);
    const int ndim = self->ndim + positions->ndim;
    if (ndim > TL_MAX_DIMS)
        return tl_py_fail(PyExc_ValueError, "a tensor has at most %d dimensions, not %d",
                          TL_MAX_DIMS, ndim);
    int axes[TL_MAX_DIMS];
    if (!tl_py_axes(self->state, "expand_dims", positions, ndim, axes)) return NULL;
    uint64_t added = 0;
    for (int i = 0; i < positions->ndim; i++) added |= UINT64_C(1) << axes[i];
    tl_layout layout;
    tl_error cannot_fail;
    tl_py_layout(self, &layout);
    for (int axis = 0; axis < ndim; axis++)
        if (added >> axis & 1) tl_layout_insert_axis(&layout, axis, &cannot_fail);
    return tl_py_view(self, &layout);
}

static tl_tensor *expand_dims(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {"expand_dims", 1, 2, {"x", "axis"}};
    PyObject *values[2];
    tl_shape positions = {1, {0}};
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        (values[1] && !tl_py_integers(values[1], &positions)))
        return NULL;
    tl_tensor *x =
        tl_py_asarray(PyModule_GetState(module), values[0], TL_NO_DTYPE, TL_COPY_IF_NEEDED);
    if (x) Py_SETREF(x, with_new_axes(x, &positions));
    return x;
}

static tl_tensor *unfold(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"unfold", 3, 3, {"dimension", "size", "step"}};
    int64_t numbers[3] = {0};
    int axis;
    if (!parse_integers(&signature, args, nargs, kwnames, numbers) ||
        !tl_py_axis(self->state, "unfold", numbers[0], self->ndim, &axis))
        return NULL;
    tl_layout layout;
    tl_error error;
    tl_py_layout(self, &layout);
    if (tl_layout_unfold(&layout, axis, numbers[1], numbers[2], &error))
        return tl_py_raise(self->state, &error);
    return tl_py_view(self, &layout);
}

static tl_tensor *diagonal(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"diagonal", 0, 3, {"offset", "axis1", "axis2"}};
    int64_t numbers[3] = {0, 0, 1};
    int axes[2];
    if (!parse_integers(&signature, args, nargs, kwnames, numbers)) return NULL;
    if (self->ndim < 2)
        return tl_py_fail(PyExc_ValueError,
                          "diagonal needs at least 2 dimensions, but the shape is %s",
                          tl_py_shape_text(self).text);
    tl_shape pair = {2, {numbers[1], numbers[2]}};
    if (!tl_py_axes(self->state, "diagonal", &pair, self->ndim, axes)) return NULL;
    tl_layout layout;
    tl_py_layout(self, &layout);
    tl_layout_diagonal(&layout, numbers[0], axes[0], axes[1]);
    return readonly_view(self, &layout);
}

static tl_tensor *complex_part(tl_tensor *self, int part) {
    tl_layout layout;
    tl_py_layout(self, &layout);
    layout.dtype = tl_real_dtype(self->dtype);
    layout.offset += (int64_t)part * tl_itemsize(layout.dtype);
    return tl_py_view(self, &layout);
}

static tl_tensor *get_real(tl_tensor *self, void *unused) {
    return tl_dtypes[self->dtype].kind == 'c' ? complex_part(self, 0) : tl_py_alias(self);
}

static tl_tensor *get_imag(tl_tensor *self, void *unused) {
    if (tl_dtypes[self->dtype].kind == 'c') return complex_part(self, 1);
    tl_shape shape = {.ndim = self->ndim};
    memcpy(shape.extents, self->dims, self->ndim * sizeof *self->dims);
    tl_tensor *zero = tl_py_new(self->state, self->dtype, 0, NULL, true);
    tl_tensor *zeros = zero ? broadcast(zero, &shape) : NULL;
    Py_XDECREF(zero);
    return zeros;
}

/* `t.real *= 2` ends with an assignment. */
static int set_part(tl_tensor *self, PyObject *value, void *is_imag) {
    tl_tensor *part = NULL;
    if (!value)
        tl_py_fail(PyExc_AttributeError, "cannot delete a part of a tensor");
    else if (is_imag && tl_dtypes[self->dtype].kind != 'c')
        tl_py_fail(PyExc_TypeError, "a tensor of %s has no imaginary part to set",
                   tl_dtypes[self->dtype].name);
    else
        part = is_imag ? get_imag(self, NULL) : get_real(self, NULL);
    bool ok = part && tl_py_assign_object(part, value);
    Py_XDECREF(part);
    return ok ? 0 : -1;
}

static bool check_within_storage(const tl_tensor *self, const tl_layout *layout) {
    const tl_storage *storage = self->storage;
    bool inside = layout->offset >= 0 && layout->offset <= storage->nbytes;
    if (inside) {
        tl_array array = tl_array_at(storage->data, layout);
        tl_span span = tl_array_span(&array);
        inside = layout->offset + span.low >= 0 && layout->offset + span.high <= storage->nbytes;
        if (inside && !tl_array_is_aligned(&array))
            return tl_py_fail(PyExc_ValueError,
                              "as_strided: the storage does not start on a %s "
                              "boundary. Use clone() first",
                              tl_dtypes[self->dtype].name);
    }
    return inside ||
           tl_py_fail(PyExc_ValueError,
                      "as_strided: shape %s with byte strides %s from byte %lld reaches outside "
                      "the storage of %lld bytes",
                      tl_tuple(layout->ndim, layout->shape).text,
                      tl_tuple(layout->ndim, layout->strides).text, (long long)layout->offset,
                      (long long)storage->nbytes);
}

static tl_tensor *as_strided(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {
        "as_strided", 2, 3, {"size", "stride", "storage_offset"}};
    PyObject *values[3];
    tl_shape shape, strides;
    int64_t offset = 0;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !tl_py_integers(values[0], &shape) || !tl_py_integers(values[1], &strides) ||
        (tl_py_given(values[2]) && !tl_py_integer(values[2], &offset)))
        return NULL;
    if (shape.ndim != strides.ndim)
        return tl_py_fail(PyExc_ValueError, "as_strided: shape %s needs %d strides, not %d",
                          tl_tuple(shape.ndim, shape.extents).text, shape.ndim, strides.ndim);
    const int itemsize = tl_itemsize(self->dtype);
    tl_layout layout;
    tl_error error;
    if (tl_layout_strided(&layout, self->dtype, shape.ndim, shape.extents, strides.extents,
                          itemsize, &error))
        return tl_py_raise(self->state, &error);
    if (!tl_py_given(values[2]))
        layout.offset = self->offset;
    else if (__builtin_mul_overflow(offset, itemsize, &layout.offset))
        layout.offset = INT64_MAX;
    return check_within_storage(self, &layout) ? tl_py_view(self, &layout) : NULL;
}

static const PyGetSetDef properties[] = {
    {"T", (getter)get_T, NULL, "A view with the axes reversed.", NULL},
    {"mT", (getter)get_mT, NULL, "A view with the last two axes exchanged.", NULL},
    {"real", (getter)get_real, (setter)set_part, "A view of the real parts.", NULL},
    {"imag", (getter)get_imag, (setter)set_part,
     "A view of the imaginary parts; read-only zeros if real.", "imag"},
    {0},
};

static const PyMethodDef methods[] = {
    {"transpose", TL_PY_FAST(transpose),
     "transpose($self, /, *axes)\n--\n\nA view with the axes permuted as in NumPy; reversed if "
     "none "
     "are given."},
    {"permute", TL_PY_FAST(permute),
     "permute($self, /, *dims)\n--\n\nA view with the axes in the given order."},
    {"swapaxes", TL_PY_FAST(swapaxes),
     "swapaxes($self, /, axis1, axis2)\n--\n\nA view with two axes exchanged."},
    {"squeeze", TL_PY_FAST(squeeze),
     "squeeze($self, /, axis=None)\n--\n\nA view without the given axes of extent 1, or all such."},
    {"unsqueeze", TL_PY_FAST(unsqueeze),
     "unsqueeze($self, /, dim)\n--\n\nA view with a new axis of extent 1."},
    {"flip", TL_PY_FAST(flip),
     "flip($self, /, axis=None)\n--\n\nA view reversed along the given axes, or along all."},
    {"narrow", TL_PY_FAST(narrow),
     "narrow($self, /, dim, start, length)\n--\n\nA view of length elements along one axis."},
    {"expand", TL_PY_FAST(expand),
     "expand($self, /, *size)\n--\n\nA read-only view broadcast to a shape; -1 keeps an extent."},
    {"unfold", TL_PY_FAST(unfold),
     "unfold($self, /, dimension, size, step)\n--\n\nA view of sliding windows along an axis, each "
     "on a new last axis."},
    {"diagonal", TL_PY_FAST(diagonal),
     "diagonal($self, /, offset=0, axis1=0, axis2=1)\n--\n\nA read-only view of a diagonal, on a "
     "new last axis."},
    {"as_strided", TL_PY_FAST(as_strided),
     "as_strided($self, /, size, stride, storage_offset=None)\n--\n\nAny view within the storage. "
     "Strides and offset count elements."},
    {0},
};

static PyMethodDef functions[] = {
    {"broadcast_to", TL_PY_FAST(broadcast_to),
     "broadcast_to(x, shape)\n--\n\nA read-only view of x repeated to a shape."},
    {"broadcast_shapes", TL_PY_CAST(broadcast_shapes), METH_FASTCALL,
     "broadcast_shapes(*shapes)\n--\n\nThe shape that all of these broadcast to."},
    {"moveaxis", TL_PY_FAST(moveaxis),
     "moveaxis(x, /, source, destination)\n--\n\nA view with the source axes at the destination "
     "positions, and the rest in order."},
    {"expand_dims", TL_PY_FAST(expand_dims),
     "expand_dims(x, /, axis=0)\n--\n\nA view with new axes of extent 1 at the given positions of "
     "the result."},
    {0},
};

const tl_py_family tl_py_views_family = {
    .methods = methods, .properties = properties, .functions = functions};
