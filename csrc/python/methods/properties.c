/* A tensor's properties: shape, strides, dtype, sizes and address. */
#include "python/base/tensor.h"

static PyObject *get_shape(tl_tensor *self, void *unused) {
    tl_layout layout;
    tl_py_layout(self, &layout);
    return tl_py_tuple(layout.ndim, layout.shape);
}

static PyObject *get_strides(tl_tensor *self, void *unused) {
    tl_layout layout;
    tl_py_layout(self, &layout);
    return tl_py_tuple(layout.ndim, layout.strides);
}

static PyObject *get_ndim(tl_tensor *self, void *unused) { return PyLong_FromLong(self->ndim); }

static PyObject *get_size(tl_tensor *self, void *unused) {
    return PyLong_FromLong(tl_py_count(self));
}

static PyObject *get_dtype(tl_tensor *self, void *unused) {
    return Py_XNewRef(tl_py_descr(self->state, self->dtype));
}

static PyObject *get_itemsize(tl_tensor *self, void *unused) {
    return PyLong_FromLong(tl_itemsize(self->dtype));
}

static PyObject *get_nbytes(tl_tensor *self, void *unused) {
    return PyLong_FromLong(tl_py_nbytes(self));
}

static PyObject *get_readonly(tl_tensor *self, void *unused) {
    return PyBool_FromLong(self->flags & TL_READONLY);
}

static PyObject *get_device(tl_tensor *self, void *unused) { return PyUnicode_FromString("cpu"); }

static PyObject *get_storage_nbytes(tl_tensor *self, void *unused) {
    return PyLong_FromLong(self->storage->nbytes);
}

static bool to_elements(const tl_tensor *self, const char *what, int64_t *nbytes) {
    if (*nbytes % tl_itemsize(self->dtype))
        return tl_py_fail(PyExc_ValueError,
                          "the %s of %lld bytes is no whole number of %s elements", what,
                          (long long)*nbytes, tl_dtypes[self->dtype].name);
    *nbytes /= tl_itemsize(self->dtype);
    return true;
}

static PyObject *stride(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"stride", 0, 1, {"dim"}};
    PyObject *dim;
    int64_t wanted = 0;
    if (!tl_py_parse(&signature, args, nargs, kwnames, &dim)) return NULL;
    if (tl_py_given(dim) && !tl_py_integer(dim, &wanted)) return NULL;
    tl_layout layout;
    tl_py_layout(self, &layout);
    int axis;
    for (axis = 0; axis < layout.ndim; axis++)
        if (!to_elements(self, "stride", &layout.strides[axis])) return NULL;
    if (!tl_py_given(dim)) return tl_py_tuple(layout.ndim, layout.strides);
    if (!tl_py_axis(self->state, "stride", wanted, layout.ndim, &axis)) return NULL;
    return PyLong_FromLong(layout.strides[axis]);
}

static PyObject *storage_offset(tl_tensor *self, PyObject *unused) {
    int64_t offset = self->offset;
    return to_elements(self, "offset", &offset) ? PyLong_FromLong(offset) : NULL;
}

static PyObject *data_ptr(tl_tensor *self, PyObject *unused) {
    return PyLong_FromVoidPtr(tl_py_array(self).data);
}

static PyObject *is_contiguous(tl_tensor *self, PyObject *unused) {
    return PyBool_FromLong(tl_py_is_contiguous(self));
}

/* As with an ndarray, the memory counts for the tensor that owns it, and not for its views. */
static PyObject *size_of(tl_tensor *self, PyObject *unused) {
    int64_t nbytes = sizeof *self;
    if (self->dims != self->inline_dims) nbytes += 2 * self->ndim * (int64_t)sizeof *self->dims;
    if (!(self->flags & TL_VIEW) && !tl_storage_is_bound(self->storage))
        nbytes += self->storage->nbytes;
    return PyLong_FromLong(nbytes);
}

static const PyGetSetDef properties[] = {
    {"shape", (getter)get_shape, NULL, "The extent of each axis.", NULL},
    {"strides", (getter)get_strides, NULL, "The step along each axis, in bytes.", NULL},
    {"ndim", (getter)get_ndim, NULL, "The number of axes.", NULL},
    {"size", (getter)get_size, NULL, "The number of elements.", NULL},
    {"dtype", (getter)get_dtype, NULL, "The element type, as a NumPy dtype.", NULL},
    {"itemsize", (getter)get_itemsize, NULL, "Bytes per element.", NULL},
    {"nbytes", (getter)get_nbytes, NULL, "Bytes in the visible elements.", NULL},
    {"readonly", (getter)get_readonly, NULL, "True if writes are refused.", NULL},
    {"device", (getter)get_device, NULL, "Always 'cpu'.", NULL},
    {"storage_nbytes", (getter)get_storage_nbytes, NULL,
     "Bytes in the storage that this tensor keeps alive.", NULL},
    {0},
};

static const PyMethodDef methods[] = {
    {"dim", TL_PY_NOARGS(get_ndim), "dim($self, /)\n--\n\nThe number of axes."},
    {"numel", TL_PY_NOARGS(get_size), "numel($self, /)\n--\n\nThe number of elements."},
    {"stride", TL_PY_FAST(stride),
     "stride($self, /, dim=None)\n--\n\nThe step along one axis or all, in elements."},
    {"storage_offset", TL_PY_NOARGS(storage_offset),
     "storage_offset($self, /)\n--\n\nWhere element 0 lies in the storage, in elements."},
    {"data_ptr", TL_PY_NOARGS(data_ptr), "data_ptr($self, /)\n--\n\nThe address of element 0."},
    {"is_contiguous", TL_PY_NOARGS(is_contiguous),
     "is_contiguous($self, /)\n--\n\nTrue if the elements lie side by side in C order."},
    {"__sizeof__", TL_PY_NOARGS(size_of), "__sizeof__($self, /)\n--\n\n"},
    {0},
};

const tl_py_family tl_py_properties_family = {.methods = methods, .properties = properties};
