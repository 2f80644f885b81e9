/* Basic indexing, to read and to assign; also len() and iteration. */
#include "core/views.h"
#include "python/convert.h"
#include "python/copies.h"

enum { MAX_INDEX_ITEMS = 2 * TL_MAX_DIMS + 1 };

typedef struct {
    enum { INTEGER, SLICE, NEW_AXIS, ELLIPSIS } kind;
    Py_ssize_t start, stop, step;
} index_item;

typedef struct {
    int count, integers, slices;
    bool has_ellipsis;
    index_item items[MAX_INDEX_ITEMS];
} parsed_index;

static bool refuse_item(PyObject *item) {
    return PyErr_Format(PyExc_IndexError,
                        "cannot index with a %.100s: only integers, slices, ... and None are valid "
                        "indices. For arrays and masks, index t.numpy()",
                        Py_TYPE(item)->tp_name);
}

static bool parse_integer(PyObject *item, Py_ssize_t *value) {
    if (PyBool_Check(item) || !PyIndex_Check(item)) return refuse_item(item);
    *value = PyNumber_AsSsize_t(item, PyExc_IndexError);
    if (*value != -1 || !PyErr_Occurred()) return true;
    if (!PyErr_ExceptionMatches(PyExc_TypeError)) return false;
    PyErr_Clear();
    return refuse_item(item);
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

static bool parse_index(PyObject *key, parsed_index *index) {
    bool is_tuple = PyTuple_Check(key);
    PyObject *const *objects = is_tuple ? PySequence_Fast_ITEMS(key) : &key;
    Py_ssize_t count = is_tuple ? PyTuple_GET_SIZE(key) : 1;
    if (count > MAX_INDEX_ITEMS)
        return tl_py_fail(PyExc_IndexError, "too many indices: %zd", count);
    index->count = (int)count;
    index->integers = index->slices = 0;
    index->has_ellipsis = false;
    for (int i = 0; i < count; i++) {
        index_item *item = &index->items[i];
        if (PySlice_Check(objects[i])) {
            item->kind = SLICE;
            index->slices++;
            if (!parse_slice(objects[i], item)) return false;
        } else if (objects[i] == Py_None) {
            item->kind = NEW_AXIS;
        } else if (objects[i] == Py_Ellipsis) {
            if (index->has_ellipsis)
                return tl_py_fail(PyExc_IndexError, "an index can have only one ellipsis (...)");
            item->kind = ELLIPSIS;
            index->has_ellipsis = true;
        } else {
            item->kind = INTEGER;
            index->integers++;
            if (!parse_integer(objects[i], &item->start)) return false;
        }
    }
    return true;
}

static inline void append_axis(tl_layout *layout, int64_t extent, int64_t stride) {
    layout->shape[layout->ndim] = extent;
    layout->strides[layout->ndim++] = stride;
}

static bool check_ranks(const tl_tensor *self, const parsed_index *index) {
    int used = index->integers + index->slices;
    int ndim = self->ndim - index->integers + (index->count - used - index->has_ellipsis);
    if (used > self->ndim)
        return tl_py_fail(PyExc_IndexError,
                          "too many indices: shape %s has %d axes, but %d were "
                          "indexed",
                          tl_py_shape_text(self).text, self->ndim, used);
    return ndim <= TL_MAX_DIMS ||
           tl_py_fail(PyExc_IndexError, "the result would have %d dimensions; the most is %d", ndim,
                      TL_MAX_DIMS);
}

static bool apply_index(const tl_tensor *self, parsed_index *index, tl_layout *layout) {
    if (!check_ranks(self, index)) return false;
    const int64_t *shape = self->dims, *strides = self->dims + self->ndim;
    layout->dtype = self->dtype;
    layout->offset = self->offset;
    layout->ndim = 0;
    int axis = 0;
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
            for (int left = self->ndim - index->integers - index->slices; left; left--, axis++)
                append_axis(layout, shape[axis], strides[axis]);
        }
    }
    for (; axis < self->ndim; axis++) append_axis(layout, shape[axis], strides[axis]);
    return true;
}

static tl_tensor *indexed(const tl_tensor *self, parsed_index *index) {
    tl_layout layout;
    if (!apply_index(self, index, &layout)) return NULL;
    if (layout.ndim > 0 || index->has_ellipsis) return tl_py_view(self, &layout);
    tl_tensor *scalar = tl_py_new(self->state, self->dtype, 0, NULL, false);
    if (!scalar) return NULL;
    memcpy(scalar->storage->data, self->storage->data + layout.offset,
           (size_t)tl_itemsize(self->dtype));
    scalar->flags = TL_SCALAR | TL_READONLY;
    return scalar;
}

static tl_tensor *subscript(tl_tensor *self, PyObject *key) {
    parsed_index index;
    return parse_index(key, &index) ? indexed(self, &index) : NULL;
}

static int assign_subscript(tl_tensor *self, PyObject *key, PyObject *value) {
    if (!value) {
        tl_py_fail(PyExc_ValueError, "cannot delete elements of a tensor");
        return -1;
    }
    parsed_index index;
    tl_layout layout;
    if (!tl_py_check_writable(self) || !parse_index(key, &index) ||
        !apply_index(self, &index, &layout))
        return -1;
    tl_tensor *target = tl_py_view(self, &layout);
    tl_tensor *source = target ? tl_py_operand(self->state, value, self->dtype) : NULL;
    if (source && source->ndim && !layout.ndim && !index.has_ellipsis)
        Py_SETREF(source,
                  tl_py_fail(PyExc_ValueError, "cannot set one element to a sequence of shape %s",
                             tl_py_shape_text(source).text));
    bool ok = source && tl_py_assign(target, source);
    Py_XDECREF(source);
    Py_XDECREF(target);
    return ok ? 0 : -1;
}

static Py_ssize_t length(tl_tensor *self) {
    if (self->ndim) return self->dims[0];
    tl_py_fail(PyExc_TypeError, "len() of a 0-d tensor");
    return -1;
}

static tl_tensor *item_at(tl_tensor *self, Py_ssize_t position) {
    /* Python has already added the length to a negative position. */
    if (position < 0) return tl_py_fail(PyExc_IndexError, "index is out of bounds for axis 0");
    parsed_index index;
    index.count = index.integers = 1;
    index.slices = 0;
    index.has_ellipsis = false;
    index.items[0] = (index_item){.kind = INTEGER, .start = position};
    return indexed(self, &index);
}

static PyObject *iterate(tl_tensor *self) {
    if (!self->ndim) return tl_py_fail(PyExc_TypeError, "iteration over a 0-d tensor");
    return PySeqIter_New((PyObject *)self);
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
