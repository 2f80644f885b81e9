#include "python/exchange/buffer.h"

#include "python/exchange/ndarray.h"

static bool asks(int request, int flags) { return (request & flags) == flags; }

static const char *obstacle_to_request(const tl_tensor *self, int request) {
    tl_array array = tl_py_array(self);
    bool c_order = tl_array_is_contiguous(&array), fortran = tl_array_is_fortran(&array);
    if (asks(request, PyBUF_WRITABLE) && self->flags & TL_READONLY)
        return "it is read-only. clone() gives a writable copy";
    if (asks(request, PyBUF_FORMAT) && !tl_dtypes[self->dtype].buffer_format)
        return "the buffer protocol has no format for its dtype. Use numpy(), DLPack or "
               "view(uint8)";
    if (asks(request, PyBUF_F_CONTIGUOUS) && !fortran) return "it is not in Fortran order";
    bool needs_c_order = !asks(request, PyBUF_STRIDES) || asks(request, PyBUF_C_CONTIGUOUS) ||
                         (asks(request, PyBUF_ANY_CONTIGUOUS) && !fortran);
    return needs_c_order && !c_order ? "it is not contiguous. Use contiguous() first" : NULL;
}

static int get_buffer(tl_tensor *self, Py_buffer *view, int request) {
    view->obj = NULL;
    TL_PY_SNAPSHOT(self, -1);
    const char *obstacle = obstacle_to_request(self, request);
    if (obstacle) {
        tl_py_fail(PyExc_BufferError, "cannot export shape %s of %s as the buffer asked for: %s",
                   tl_py_shape_text(self).text, tl_dtypes[self->dtype].name, obstacle);
        return -1;
    }
    /* np.ndarray(buffer=) and torch.frombuffer() release the buffer but keep the pointer. */
    tl_tensor *pin = tl_py_pin(self);
    if (pin && !tl_py_lease(self, pin)) Py_CLEAR(pin);
    if (!pin) return -1;
    Py_ssize_t *dims = pin->ndim ? (Py_ssize_t *)pin->dims : NULL;
    *view = (Py_buffer){
        .buf = tl_py_array(pin).data,
        .obj = Py_NewRef(tl_py_original(self)),
        .len = tl_py_nbytes(pin),
        .itemsize = tl_itemsize(pin->dtype),
        .readonly = pin->flags & TL_READONLY,
        .ndim = asks(request, PyBUF_ND) ? pin->ndim : 1,
        .format = asks(request, PyBUF_FORMAT) ? (char *)tl_dtypes[pin->dtype].buffer_format : NULL,
        .shape = asks(request, PyBUF_ND) ? dims : NULL,
        .strides = asks(request, PyBUF_STRIDES) && dims ? dims + pin->ndim : NULL,
        .internal = pin,
    };
    return 0;
}

static void release_buffer(tl_tensor *self, Py_buffer *view) { Py_DECREF(view->internal); }

static void drop_held_buffer(void *view) {
    PyBuffer_Release(view);
    PyMem_Free(view);
}

static void release_held_buffer(void *view) { tl_py_call_with_gil(drop_held_buffer, view); }

Py_buffer *tl_py_hold_buffer(PyObject *object, tl_owner *owner) {
    if (tl_py_lies_among_objects(object))
        return tl_py_fail(PyExc_TypeError,
                          "a tensor cannot share memory that holds Python objects");
    Py_buffer *view = PyMem_Malloc(sizeof *view);
    if (!view) PyErr_NoMemory();
    if (!view || PyObject_GetBuffer(object, view, PyBUF_SIMPLE) < 0) {
        PyMem_Free(view);
        return NULL;
    }
    *owner = (tl_owner){.release = release_held_buffer, .context = view};
    return view;
}

/* Settles a negative `count` to all the elements that follow `offset`. */
static bool check_range(const Py_buffer *view, tl_dtype dtype, int64_t offset, int64_t *count) {
    const tl_dtype_info *info = &tl_dtypes[dtype];
    if (offset < 0 || offset > view->len)
        return tl_py_fail(PyExc_ValueError,
                          "frombuffer: offset %lld is outside the buffer of %zd "
                          "bytes",
                          (long long)offset, view->len);
    int64_t available = view->len - offset;
    if (*count < 0 ? available % info->itemsize != 0 : *count > available / info->itemsize)
        return tl_py_fail(PyExc_ValueError, "frombuffer: the %lld bytes after the offset %s of %s",
                          (long long)available,
                          *count < 0 ? "are no whole number of elements"
                                     : "hold fewer than count "
                                       "elements",
                          info->name);
    if (*count < 0) *count = available / info->itemsize;
    return *count == 0 || ((uintptr_t)view->buf + (uintptr_t)offset) % info->alignment == 0 ||
           tl_py_fail(PyExc_ValueError,
                      "frombuffer cannot share this memory: it does not have the %d-byte alignment "
                      "of %s. asarray(np.frombuffer(...)) makes a copy",
                      info->alignment, info->name);
}

static tl_tensor *frombuffer(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {
        "frombuffer", 1, 4, {"buffer", "dtype", "count", "offset"}};
    tl_py_state *state = PyModule_GetState(module);
    PyObject *values[4];
    tl_dtype dtype = TL_FLOAT64;
    int64_t count = -1, offset = 0;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !tl_py_dtype_argument(values[1], &dtype) || !tl_py_integer(values[2], &count) ||
        !tl_py_integer(values[3], &offset))
        return NULL;
    if (PyArray_Check(values[0]) && !tl_py_check_unmasked(&(tl_py_import){0}, values[0]))
        return NULL;
    tl_owner owner;
    Py_buffer *view = tl_py_hold_buffer(values[0], &owner);
    if (!view) return NULL;
    if (!check_range(view, dtype, offset, &count)) {
        owner.release(owner.context);
        return NULL;
    }
    tl_layout layout;
    tl_error cannot_fail;
    tl_layout_contiguous(&layout, dtype, 1, &count, &cannot_fail);
    return tl_py_wrap_exported(state, (char *)view->buf + offset, &layout, view->readonly,
                               view->obj, owner);
}

static const PyType_Slot slots[] = {
    {Py_bf_getbuffer, get_buffer},
    {Py_bf_releasebuffer, release_buffer},
    {0},
};

static PyMethodDef functions[] = {
    {"frombuffer", TL_PY_FAST(frombuffer),
     "frombuffer(buffer, dtype=None, count=-1, offset=0)\n--\n\nA vector over the bytes of a "
     "buffer, float64 by default. Never copies."},
    {0},
};

const tl_py_family tl_py_buffer_family = {.slots = slots, .functions = functions};
