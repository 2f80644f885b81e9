/* t[index], to read and to assign; also len() and iteration. Integers, slices, None and ... make a
 * view here, and selection.c then follows any arrays and masks in that view. */
#include "core/views.h"
#include "python/base/copying.h"
#include "python/exchange/convert.h"
#include "python/methods/selection.h"

enum { MAX_INDEX_ITEMS = 2 * TL_MAX_DIMS + 1 };

typedef struct {
    enum { INTEGER, SLICE, NEW_AXIS, ELLIPSIS, ARRAY } kind;
    Py_ssize_t start, stop, step;
} index_item;

typedef struct {
    int count, integers, new_axes, axes_used;
    bool has_ellipsis;
    bool must_copy; /* an integer was a 0-d array */
    index_item *items;
    tl_py_picks picks;
} parsed_index;

/* Room for the longest index would be too much of a small stack, so each gets what it needs. */
static int room_for(PyObject *key) {
    return PyTuple_Check(key) ? (int)tl_max(tl_min(PyTuple_GET_SIZE(key), MAX_INDEX_ITEMS), 1) : 1;
}

static void init_index(parsed_index *index, index_item *items) {
    index->items = items;
    index->count = index->integers = index->new_axes = index->axes_used = index->picks.count = 0;
    index->has_ellipsis = index->must_copy = false;
}

/* Arrays have __index__ too, but are told by their own subscripts. */
static inline bool is_integer(PyObject *object) {
    return PyLong_CheckExact(object) || PyArray_IsScalar(object, Integer) ||
           (PyIndex_Check(object) && !PyBool_Check(object) && !PyMapping_Check(object));
}

static bool parse_integer(PyObject *object, parsed_index *index, index_item *item) {
    item->kind = INTEGER;
    index->integers++;
    index->axes_used++;
    item->start = PyNumber_AsSsize_t(object, PyExc_IndexError);
    return item->start != -1 || !PyErr_Occurred();
}

static bool parse_array(tl_py_state *state, PyObject *object, parsed_index *index,
                        index_item *item) {
    tl_tensor *array = tl_py_index_array(state, object, PyExc_IndexError);
    if (!array) return false;
    bool ok;
    if (array->ndim == 0 && array->dtype != TL_BOOL) {
        index->must_copy |= !(array->flags & TL_SCALAR);
        ok = parse_integer((PyObject *)array, index, item);
    } else {
        item->kind = ARRAY;
        ok = tl_py_add_pick(&index->picks, array, array->dtype == TL_BOOL);
        if (ok) index->axes_used += index->picks.items[index->picks.count - 1].axes;
    }
    Py_DECREF(array);
    return ok;
}

static inline bool parse_slice_part(PyObject *part, Py_ssize_t missing, Py_ssize_t *value) {
    int overflow = 0;
    if (part != Py_None && !PyLong_CheckExact(part)) return false;
    *value = part == Py_None ? missing : PyLong_AsLongAndOverflow(part, &overflow);
    return !overflow;
}

/* PySlice_Unpack() takes twice as long over the common case: plain integers, counting up. */
static bool parse_slice(PyObject *object, index_item *item) {
    const PySliceObject *slice = (const PySliceObject *)object;
    return (parse_slice_part(slice->step, 1, &item->step) && item->step > 0 &&
            parse_slice_part(slice->start, 0, &item->start) &&
            parse_slice_part(slice->stop, PY_SSIZE_T_MAX, &item->stop)) ||
           PySlice_Unpack(object, &item->start, &item->stop, &item->step) == 0;
}

/* The caller releases the picks, even on failure. */
static bool parse_index(tl_py_state *state, PyObject *key, parsed_index *index) {
    bool is_tuple = PyTuple_Check(key);
    PyObject *const *objects = is_tuple ? PySequence_Fast_ITEMS(key) : &key;
    Py_ssize_t count = is_tuple ? PyTuple_GET_SIZE(key) : 1;
    if (count > MAX_INDEX_ITEMS)
        return tl_py_fail(PyExc_IndexError, "too many indices: %zd", count);
    index->count = (int)count;
    for (int i = 0; i < count; i++) {
        index_item *item = &index->items[i];
        PyObject *object = objects[i];
        if (PySlice_Check(object)) {
            item->kind = SLICE;
            index->axes_used++;
            if (!parse_slice(object, item)) return false;
        } else if (object == Py_None) {
            item->kind = NEW_AXIS;
            index->new_axes++;
        } else if (object == Py_Ellipsis) {
            if (index->has_ellipsis)
                return tl_py_fail(PyExc_IndexError, "an index can have only one ellipsis (...)");
            item->kind = ELLIPSIS;
            index->has_ellipsis = true;
        } else if (is_integer(object)) {
            if (!parse_integer(object, index, item)) return false;
        } else if (!parse_array(state, object, index, item)) {
            return false;
        }
    }
    return true;
}

static inline void append_axis(tl_layout *layout, int64_t extent, int64_t stride) {
    layout->shape[layout->ndim] = extent;
    layout->strides[layout->ndim++] = stride;
}

static bool check_ranks(const tl_tensor *self, const parsed_index *index) {
    const int used = index->axes_used, ndim = self->ndim - index->integers + index->new_axes;
    if (used > self->ndim)
        return tl_py_fail(PyExc_IndexError,
                          "too many indices: shape %s has %d axes, but %d were "
                          "indexed",
                          tl_py_shape_text(self).text, self->ndim, used);
    return ndim <= TL_MAX_DIMS ||
           tl_py_fail(PyExc_IndexError, "the result would have %d dimensions; the most is %d", ndim,
                      TL_MAX_DIMS);
}

/* As in NumPy, the arrays' axes take their place only if they and the integers stand together. */
static bool picks_stand_together(const parsed_index *index) {
    int groups = 0;
    for (int i = 0, in_group = false; i < index->count; i++) {
        const bool picks = index->items[i].kind == ARRAY || index->items[i].kind == INTEGER;
        groups += picks && !in_group;
        in_group = picks;
    }
    return groups == 1;
}

/* The axes that arrays index stay whole. */
static bool apply_index(const tl_tensor *self, parsed_index *index, tl_layout *layout) {
    if (!check_ranks(self, index)) return false;
    const int64_t *shape = self->dims, *strides = self->dims + self->ndim;
    layout->dtype = self->dtype;
    layout->offset = self->offset;
    layout->ndim = 0;
    int axis = 0;
    tl_py_pick *pick = index->picks.items;
    for (index_item *item = index->items; item < index->items + index->count; item++) {
        if (item->kind == INTEGER) {
            if (item->start < -shape[axis] || item->start >= shape[axis])
                return tl_py_fail(PyExc_IndexError,
                                  "index %zd is out of bounds for axis %d with size %lld",
                                  item->start, axis, (long long)shape[axis]);
            layout->offset += (item->start + (item->start < 0 ? shape[axis] : 0)) * strides[axis];
            axis++;
        } else if (item->kind == SLICE) {
            int64_t length =
                PySlice_AdjustIndices(shape[axis], &item->start, &item->stop, item->step);
            append_axis(layout, shape[axis], strides[axis]);
            tl_layout_slice(layout, layout->ndim - 1, item->start, item->step, length);
            axis++;
        } else if (item->kind == NEW_AXIS) {
            append_axis(layout, 1, 0);
        } else {
            int whole = self->ndim - index->axes_used;
            if (item->kind == ARRAY) {
                pick->axis = layout->ndim;
                pick->named_axis = axis;
                whole = pick++->axes;
            }
            for (; whole; whole--, axis++) append_axis(layout, shape[axis], strides[axis]);
        }
    }
    for (; axis < self->ndim; axis++) append_axis(layout, shape[axis], strides[axis]);
    if (index->picks.count) {
        index->picks.position = picks_stand_together(index) ? index->picks.items[0].axis : 0;
        index->picks.bounds = TL_BOUNDS_RAISE;
    }
    return true;
}

static tl_tensor *copied_from_view(const tl_tensor *self, const tl_layout *layout,
                                   const tl_py_picks *picks) {
    tl_tensor *view = tl_py_view(self, layout);
    if (!view) return NULL;
    Py_SETREF(view, picks->count ? tl_py_gather(view, picks, &(tl_py_out){0})
                                 : tl_py_clone(view, view->dtype));
    return view;
}

static tl_tensor *indexed(const tl_tensor *self, parsed_index *index) {
    TL_PY_SNAPSHOT(self, NULL);
    tl_layout layout;
    if (!apply_index(self, index, &layout)) return NULL;
    const bool is_element = layout.ndim == 0 && !index->has_ellipsis;
    if (index->picks.count || (index->must_copy && !is_element))
        return copied_from_view(self, &layout, &index->picks);
    if (!is_element) return tl_py_view(self, &layout);
    tl_tensor *scalar = tl_py_new(self->state, self->dtype, 0, NULL, false);
    if (!scalar) return NULL;
    memcpy(scalar->storage->data, self->storage->data + layout.offset,
           (size_t)tl_itemsize(self->dtype));
    scalar->flags = TL_SCALAR | TL_READONLY;
    return scalar;
}

static tl_tensor *subscript(tl_tensor *self, PyObject *key) {
    parsed_index index;
    index_item items[room_for(key)];
    init_index(&index, items);
    tl_tensor *result = parse_index(self->state, key, &index) ? indexed(self, &index) : NULL;
    tl_py_release_picks(&index.picks);
    return result;
}

/* Sets one element to a Python number, with no view and no tensor in between. Returns 1 if that was
 * the case, 0 if not, or -1. */
static int assign_element(tl_tensor *self, parsed_index *index, PyObject *value) {
    if (index->integers != index->count || index->count != self->ndim || !tl_py_is_number(value))
        return 0;
    tl_tensor *pin = tl_py_pin(self); /* a warning from the conversion may run any code */
    PyArray_Descr *descr = pin ? tl_py_descr(pin->state, pin->dtype) : NULL;
    _Alignas(TL_MAX_ITEMSIZE) char item[TL_MAX_ITEMSIZE];
    tl_layout layout;
    int done = descr && apply_index(pin, index, &layout) ? layout.ndim == 0 : -1;
    if (done > 0 && PyArray_Pack(descr, item, value) < 0) done = -1;
    if (done > 0) memcpy(pin->storage->data + layout.offset, item, (size_t)tl_itemsize(pin->dtype));
    Py_XDECREF(pin);
    return done;
}

static bool assign_indexed(tl_tensor *self, parsed_index *index, PyObject *value) {
    TL_PY_SNAPSHOT(self, false);
    const int done = assign_element(self, index, value);
    if (done) return done > 0;
    tl_layout layout;
    tl_tensor *target = apply_index(self, index, &layout) ? tl_py_view(self, &layout) : NULL;
    tl_tensor *source = target ? tl_py_operand(self->state, value, self->dtype) : NULL;
    bool ok = source;
    if (ok && index->picks.count)
        ok = tl_py_scatter(target, &index->picks, source);
    else if (ok && source->ndim && !layout.ndim && !index->has_ellipsis)
        ok = tl_py_fail(PyExc_ValueError, "cannot set one element to a sequence of shape %s",
                        tl_py_shape_text(source).text);
    else if (ok)
        ok = tl_py_assign(target, source);
    Py_XDECREF(source);
    Py_XDECREF(target);
    return ok;
}

static int assign_subscript(tl_tensor *self, PyObject *key, PyObject *value) {
    if (!value) tl_py_fail(PyExc_ValueError, "cannot delete elements of a tensor");
    if (!value || !tl_py_check_writable(self)) return -1;
    parsed_index index;
    index_item items[room_for(key)];
    init_index(&index, items);
    bool ok = parse_index(self->state, key, &index) && assign_indexed(self, &index, value);
    tl_py_release_picks(&index.picks);
    return ok ? 0 : -1;
}

static Py_ssize_t length(tl_tensor *self) {
    TL_PY_SNAPSHOT(self, -1);
    if (self->ndim) return self->dims[0];
    tl_py_fail(PyExc_TypeError, "len() of a 0-d tensor");
    return -1;
}

static tl_tensor *item_at(tl_tensor *self, Py_ssize_t position) {
    /* Python has already added the length to a negative position. */
    if (position < 0) return tl_py_fail(PyExc_IndexError, "index is out of bounds for axis 0");
    parsed_index index;
    index_item item = {.kind = INTEGER, .start = position};
    init_index(&index, &item);
    index.count = index.integers = index.axes_used = 1;
    return indexed(self, &index);
}

static PyObject *iterate(tl_tensor *self) {
    TL_PY_SNAPSHOT(self, NULL);
    if (!self->ndim)
        return tl_py_fail(PyExc_TypeError,
                          "iteration over a 0-d tensor. If PyTorch is "
                          "iterating, give it its own tensors: load(..., framework='torch')");
    return PySeqIter_New((PyObject *)tl_py_original(self));
}

static const PyType_Slot slots[] = {
    {Py_mp_subscript, subscript},
    {Py_mp_ass_subscript, assign_subscript},
    {Py_mp_length, length},
    {Py_sq_length, length},
    {Py_sq_item, item_at},
    {Py_tp_iter, iterate},
    {0},
};

const tl_py_family tl_py_indexing_family = {.slots = slots};
