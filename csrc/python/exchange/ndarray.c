#include "python/exchange/ndarray.h"

#include "core/platform.h"
#include "python/base/copying.h"

PyObject *tl_py_to_ndarray(tl_tensor *self) {
    PyArray_Descr *descr = tl_py_descr(self->state, self->dtype);
    tl_tensor *pin = descr ? tl_py_pin(self) : NULL;
    if (!pin) return NULL;
    tl_array view = tl_py_array(pin);
    PyObject *array =
        PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(descr), view.ndim,
                             (const npy_intp *)view.shape, (const npy_intp *)view.strides,
                             view.data, pin->flags & TL_READONLY ? 0 : NPY_ARRAY_WRITEABLE, NULL);
    if (!array)
        Py_DECREF(pin);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, (PyObject *)pin) < 0)
        Py_CLEAR(array);
    return array;
}

/* What an array or memoryview is a view of; NULL for anything else. */
static PyObject *base_of(PyObject *exporter) {
    if (PyArray_Check(exporter)) return PyArray_BASE((PyArrayObject *)exporter);
    if (!PyMemoryView_Check(exporter)) return NULL;
    /* Asking for its buffer is the public way to learn that it has not been released. */
    Py_buffer probe;
    if (PyObject_GetBuffer(exporter, &probe, PyBUF_FULL_RO) < 0) {
        PyErr_Clear();
        return NULL;
    }
    PyBuffer_Release(&probe);
    return PyMemoryView_GET_BASE(exporter);
}

/* The tensor or pin behind an exported array or buffer, or NULL. Runs no Python code. */
static tl_tensor *tensor_behind(tl_py_state *state, PyObject *exporter) {
    for (; exporter; exporter = base_of(exporter))
        if (Py_IS_TYPE(exporter, state->pin_type) || tl_py_is_tensor(state, exporter))
            return (tl_tensor *)exporter;
    return NULL;
}

inline tl_tensor *tl_py_wrap_exported(tl_py_state *state, char *data, tl_layout *layout,
                                      bool readonly, PyObject *exporter, tl_owner owner) {
    tl_tensor *ours = tensor_behind(state, exporter);
    if (!ours) return tl_py_wrap(state, data, layout, readonly, NULL, owner);
    TL_PY_SNAPSHOT(ours, (owner.release(owner.context), NULL));
    return tl_py_wrap(state, data, layout, readonly, ours->storage, owner);
}

bool tl_py_lies_among_objects(PyObject *exporter) {
    for (; exporter; exporter = base_of(exporter))
        if (PyArray_Check(exporter) && PyDataType_REFCHK(PyArray_DESCR((PyArrayObject *)exporter)))
            return true;
    return false;
}

/* Astropy's masked arrays do not derive from NumPy's, but have the same attributes. */
static bool is_masked(PyObject *array) {
    PyObject *type = (PyObject *)Py_TYPE(array);
    return PyObject_HasAttrString(type, "filled") && PyObject_HasAttrString(type, "mask");
}

__attribute__((noinline)) bool tl_py_check_unmasked(tl_py_import *import, PyObject *array) {
    if (PyArray_CheckExact(array) || !is_masked(array)) return true;
    import->refused = true;
    return tl_py_fail(PyExc_TypeError, "a masked array would lose its mask. Use its filled(), or "
                                       "take its data and its mask separately");
}

static const char *obstacle_to_sharing(PyArrayObject *array, bool any_alignment) {
    if (!PyArray_ISNOTSWAPPED(array)) return "its byte order is not native";
    if (!PyArray_ISALIGNED(array) && !any_alignment)
        return "its elements do not have the alignment of their dtype";
    if (tl_py_lies_among_objects((PyObject *)array)) return "it lies among Python objects";
    return NULL;
}

/* NumPy frees with the GIL held, which is quick once the pages have been given back. Smaller blocks
 * are left whole, since malloc may use them again. */
static void drop_adopted(void *object) {
    enum { ALWAYS_UNMAPPED = 32 << 20 };
    PyArrayObject *array = object;
    const int64_t nbytes = PyArray_NBYTES(array);
    if (nbytes >= ALWAYS_UNMAPPED && Py_REFCNT(array) == 1 &&
        PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA)) {
        char *data = PyArray_BYTES(array);
        PyThreadState *thread = PyEval_SaveThread();
        tl_pages_discard(data, nbytes);
        PyEval_RestoreThread(thread);
    }
    Py_DECREF(array);
}

static void release_adopted(void *array) { tl_py_call_with_gil(drop_adopted, array); }

static tl_tensor *share(tl_py_state *state, PyArrayObject *array, tl_dtype dtype, bool adopts) {
    tl_layout layout;
    tl_error error;
    if (tl_layout_strided(&layout, dtype, PyArray_NDIM(array), (const int64_t *)PyArray_DIMS(array),
                          (const int64_t *)PyArray_STRIDES(array), 1, &error))
        return tl_py_raise(state, &error);
    tl_owner owner = tl_py_owner((PyObject *)array);
    if (adopts) owner = (tl_owner){release_adopted, array, .may_leave = true};
    return tl_py_wrap_exported(state, PyArray_BYTES(array), &layout, !PyArray_ISWRITEABLE(array),
                               (PyObject *)array, owner);
}

tl_tensor *tl_py_copy_ndarray(tl_py_state *state, PyArrayObject *array, tl_dtype dtype) {
    const bool is_readable =
        tl_py_dtype_of(PyArray_DESCR(array)) == dtype && !obstacle_to_sharing(array, true);
    const int64_t nbytes = PyArray_NBYTES(array);
    const bool is_small_block = PyArray_IS_C_CONTIGUOUS(array) && !tl_py_releases_gil(nbytes);
    if (is_readable && !is_small_block) {
        tl_tensor *shared = share(state, array, dtype, false);
        if (shared) Py_SETREF(shared, tl_py_clone(shared, dtype));
        return shared;
    }
    tl_tensor *copy =
        tl_py_new(state, dtype, PyArray_NDIM(array), (const int64_t *)PyArray_DIMS(array), false);
    if (copy && is_readable) {
        memcpy(copy->storage->data, PyArray_DATA(array), (size_t)nbytes);
        return copy;
    }
    PyObject *target = copy ? tl_py_to_ndarray(copy) : NULL;
    if (!target || PyArray_CopyInto((PyArrayObject *)target, array) < 0) Py_CLEAR(copy);
    Py_XDECREF(target);
    return copy;
}

tl_tensor *tl_py_import_ndarray(tl_py_import *import, PyArrayObject *array) {
    if (!PyArray_CheckExact(array) && !tl_py_check_unmasked(import, (PyObject *)array)) return NULL;
    tl_dtype dtype = tl_py_dtype_of(PyArray_DESCR(array));
    if (dtype == TL_NO_DTYPE && import->hint == TL_NO_DTYPE)
        return tl_py_refuse_dtype(PyArray_DESCR(array));
    const char *obstacle = dtype == TL_NO_DTYPE ? "a tensor cannot hold its dtype"
                                                : obstacle_to_sharing(array, import->any_alignment);
    if (!obstacle) return share(import->state, array, dtype, false);
    /* To name a dtype that the array does not have, if only by its byte order, asks for a copy. */
    const bool is_cast =
        dtype == TL_NO_DTYPE || (import->hint != TL_NO_DTYPE && !PyArray_ISNOTSWAPPED(array));
    if (!tl_py_permit_hidden_copy(import, obstacle, PyArray_ISWRITEABLE(array) && !is_cast))
        return NULL;
    return tl_py_copy_ndarray(import->state, array, dtype == TL_NO_DTYPE ? import->hint : dtype);
}

tl_tensor *tl_py_adopt_ndarray(tl_py_state *state, PyArrayObject *array) {
    const tl_dtype dtype = tl_py_dtype_of(PyArray_DESCR(array));
    const bool suits = dtype != TL_NO_DTYPE && PyArray_ISCARRAY(array) && PyArray_SIZE(array) &&
                       (uintptr_t)PyArray_DATA(array) % TL_MAX_ITEMSIZE == 0 &&
                       !obstacle_to_sharing(array, false) &&
                       !tensor_behind(state, (PyObject *)array);
    return suits ? share(state, array, dtype, true) : NULL;
}

static tl_tensor *from_numpy(PyObject *module, PyObject *array) {
    if (!PyArray_Check(array))
        return (tl_tensor *)PyErr_Format(
            PyExc_TypeError,
            "from_numpy takes an ndarray, not %.100s. asarray() takes other objects",
            Py_TYPE(array)->tp_name);
    tl_py_import import = {PyModule_GetState(module), "from_numpy", TL_COPY_NEVER,
                           .hint = TL_NO_DTYPE};
    return tl_py_import_ndarray(&import, (PyArrayObject *)array);
}

static PyObject *numpy(tl_tensor *self, PyObject *unused) { return tl_py_to_ndarray(self); }

static PyObject *array_method(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"__array__", 0, 1, {"dtype", "copy"}};
    PyObject *values[2];
    tl_py_copy_mode mode;
    PyArray_Descr *wanted = NULL;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !tl_py_copy_argument(values[1], &mode) ||
        (values[0] && !PyArray_DescrConverter2(values[0], &wanted)))
        return NULL;
    PyArrayObject *array = (PyArrayObject *)tl_py_to_ndarray(self);
    PyObject *result = NULL;
    if (array && mode == TL_COPY_NEVER && wanted &&
        !PyArray_EquivTypes(wanted, PyArray_DESCR(array)))
        PyErr_Format(PyExc_ValueError, "cannot give %S as %S without a copy", PyArray_DESCR(array),
                     wanted);
    else if (array)
        result = PyArray_FromArray(array, (PyArray_Descr *)Py_XNewRef(wanted),
                                   NPY_ARRAY_FORCECAST |
                                       (mode == TL_COPY_ALWAYS ? NPY_ARRAY_ENSURECOPY : 0));
    Py_XDECREF(array);
    Py_XDECREF(wanted);
    return result;
}

/* Its address comes with no pin, like that of a buffer which has been released. */
static PyObject *get_array_interface(tl_tensor *self, void *unused) {
    if (tl_is_from_ml_dtypes(self->dtype))
        return tl_py_fail(PyExc_AttributeError, "__array_interface__ has no way to name %s",
                          tl_dtypes[self->dtype].name);
    PyObject *array = tl_py_to_ndarray(self);
    if (!array) return NULL;
    const bool ok = tl_py_lease(self, (tl_tensor *)PyArray_BASE((PyArrayObject *)array));
    Py_SETREF(array, ok ? PyObject_GetAttrString(array, "__array_interface__") : NULL);
    return array;
}

static const PyGetSetDef properties[] = {
    {"__array_interface__", (getter)get_array_interface, NULL, "As an ndarray's.", NULL},
    {0},
};

static const PyMethodDef methods[] = {
    {"numpy", TL_PY_NOARGS(numpy),
     "numpy($self, /)\n--\n\nAn ndarray over the same memory. The storage cannot grow while it "
     "lives."},
    {"__array__", TL_PY_FAST(array_method),
     "__array__($self, /, dtype=None, *, copy=None)\n--\n\n"},
    {0},
};

static PyMethodDef functions[] = {
    {"from_numpy", TL_PY_ONEARG(from_numpy),
     "from_numpy(a, /)\n--\n\nA tensor over an ndarray's memory. Never copies."},
    {0},
};

const tl_py_family tl_py_ndarray_family = {
    .methods = methods, .properties = properties, .functions = functions};
