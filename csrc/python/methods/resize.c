#include "python/methods/resize.h"

#include "python/base/copying.h"

static const char *obstacle_to_resizing(const tl_tensor *self, bool gains_elements) {
    if (self->flags & TL_READONLY) return "it is read-only. clone() gives a tensor that can change";
    if (!tl_py_is_contiguous(self))
        return "it is not contiguous. contiguous() gives a tensor that can change";
    if (gains_elements && self->flags & TL_VIEW && tl_storage_is_shared(self->storage))
        return "it is a view of memory that is still in use, and would grow over its neighbours. "
               "clone() gives a tensor that can grow";
    return NULL;
}

bool tl_py_begin_resize(tl_tensor *self, const tl_shape *shape, tl_py_resize_undo *undo) {
    TL_PY_SNAPSHOT(self, false);
    if (tl_same_shape(self->ndim, self->dims, shape->ndim, shape->extents)) return true;
    tl_layout layout;
    tl_error error;
    if (tl_layout_contiguous(&layout, self->dtype, shape->ndim, shape->extents, &error))
        return tl_py_raise(self->state, &error);
    const int64_t nbytes = tl_layout_nbytes(&layout), old_nbytes = tl_py_nbytes(self);
    const char *obstacle = obstacle_to_resizing(self, nbytes > old_nbytes);
    if (obstacle)
        return tl_py_fail(PyExc_ValueError, "cannot resize shape %s to %s: %s",
                          tl_py_shape_text(self).text, tl_tuple(layout.ndim, layout.shape).text,
                          obstacle);

    /* An empty view may sit at any address; once it has elements they must be aligned. */
    int64_t offset = self->offset;
    if (old_nbytes == 0 && nbytes > 0) offset -= offset % tl_dtypes[self->dtype].alignment;

    /* No other thread can pin the storage while it grows, so no write can be lost. */
    tl_tensor *resized = tl_py_view(self, &layout);
    if (!resized) return false;
    resized->offset = offset;
    const bool ok = tl_storage_reserve(self->storage, tl_min(nbytes, INT64_MAX - offset) + offset,
                                       &undo->vacated, &error)
                        ? tl_py_raise(self->state, &error) != NULL
                        : tl_py_swap_layouts(self, resized, TL_SCALAR);
    if (ok)
        undo->layout = resized;
    else
        Py_DECREF(resized);
    return ok;
}

void tl_py_end_resize(tl_tensor *self, tl_py_resize_undo *undo, bool failed) {
    if (!undo->layout) return;
    if (failed) tl_py_swap_contents(self, undo->layout->storage, undo->layout, 0);
    if (undo->vacated) tl_py_release_storage(undo->vacated);
    Py_DECREF(undo->layout);
}

bool tl_py_resize(tl_tensor *self, const tl_shape *shape) {
    tl_py_resize_undo undo = {0};
    const bool ok = tl_py_begin_resize(self, shape, &undo);
    tl_py_end_resize(self, &undo, false);
    return ok;
}

static PyObject *resize_(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"resize_", 1, 0, {"size"}};
    PyObject *value;
    tl_shape shape;
    if (!tl_py_parse_with_list(&signature, args, nargs, kwnames, &shape, &value)) return NULL;
    return tl_py_resize(self, &shape) ? Py_NewRef(self) : NULL;
}

static bool has_compact_storage(const tl_tensor *self) {
    tl_storage *storage = self->storage;
    bool borrows =
        tl_storage_is_bound(storage) || (self->flags & TL_VIEW && tl_storage_is_shared(storage));
    return !borrows && tl_py_is_contiguous(self) && tl_py_nbytes(self) == storage->nbytes;
}

static PyObject *shrink_to_fit(tl_tensor *self, PyObject *unused) {
    if (has_compact_storage(self)) return Py_NewRef(self);
    tl_tensor *copy = tl_py_clone(self, self->dtype);
    if (!copy) return NULL;
    tl_py_swap_contents(self, self->storage, copy, TL_VIEW);
    Py_DECREF(copy);
    return Py_NewRef(self);
}

static const PyMethodDef methods[] = {
    {"resize_", TL_PY_FAST(resize_),
     "resize_($self, /, *size)\n--\n\nChange the shape in place, keeping the bytes and growing the "
     "storage if need be. New elements are uninitialised. Returns this tensor."},
    {"shrink_to_fit", TL_PY_NOARGS(shrink_to_fit),
     "shrink_to_fit($self, /)\n--\n\nMove to a compact storage of its own, unless it has one. "
     "Returns this tensor."},
    {0},
};

const tl_py_family tl_py_resize_family = {.methods = methods};
