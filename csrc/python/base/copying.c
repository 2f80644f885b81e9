#include "python/base/copying.h"

#include "core/copy.h"
#include "python/base/work.h"

bool tl_py_guard_copy(tl_py_state *state, const char *function, const char *reason) {
    static const char message[] = "%s would copy under copy_guard(): %s";
    PyObject *guard, *mode;
    unsigned long thread;
    if (PyContextVar_Get(state->copy_mode, NULL, &guard) < 0) return false;
    if (!guard) return true;
    const bool ok = PyArg_ParseTuple(guard, "Uk", &mode, &thread);
    const bool warns = ok && tl_py_is_text(mode, "warn");
    Py_DECREF(guard);
    if (!ok || thread != PyThread_get_thread_ident()) return ok;
    if (warns) return PyErr_WarnFormat(state->copy_warning, 1, message, function, reason) == 0;
    return PyErr_Format(state->copy_error, message, function, reason);
}

static bool copy_arrays(tl_py_state *state, const tl_array *target, const tl_array *source,
                        bool interruptible) {
    tl_py_work work;
    tl_py_begin(&work, tl_array_nbytes(target), interruptible,
                tl_cast_flags(target->dtype, source->dtype));
    return tl_py_end(&work, state, tl_copy(target, source, work.interrupt, &work.error), "cast");
}

static tl_tensor *cast_copy(const tl_tensor *source, tl_dtype dtype) {
    tl_py_state *state = source->state;
    tl_tensor *pin = tl_py_pin(source);
    if (!pin) return NULL;
    tl_tensor *copy = tl_py_new(state, dtype, pin->ndim, pin->dims, false);
    if (copy) {
        tl_array to = tl_py_array(copy), from = tl_py_array(pin);
        if (!copy_arrays(state, &to, &from, true)) Py_CLEAR(copy);
    }
    Py_DECREF(pin);
    return copy;
}

tl_tensor *tl_py_clone(tl_tensor *source, tl_dtype dtype) {
    bool ok = tl_py_warn_of_cast(source->state, dtype, source->dtype);
    return ok ? cast_copy(source, dtype) : NULL;
}

tl_tensor *tl_py_pin_packed(tl_tensor *tensor, tl_dtype dtype) {
    const tl_array array = tl_py_array(tensor);
    if (tensor->dtype == dtype && tl_array_is_contiguous(&array) && tl_array_is_aligned(&array))
        return tl_py_pin(tensor);
    tl_tensor *copy = tl_py_clone(tensor, dtype), *pin = copy ? tl_py_pin(copy) : NULL;
    Py_XDECREF(copy);
    return pin;
}

tl_tensor *tl_py_safe_source(tl_tensor *source, tl_dtype dtype, bool must_cast) {
    if (dtype == source->dtype) return (tl_tensor *)Py_NewRef(source);
    if (!tl_py_warn_of_cast(source->state, dtype, source->dtype)) return NULL;
    const int flags = tl_cast_flags(dtype, source->dtype);
    const int casts_first =
        must_cast ? 1 : tl_py_cast_may_raise(source->state, flags, tl_py_nbytes(source));
    if (casts_first < 0) return NULL;
    return casts_first ? cast_copy(source, dtype) : (tl_tensor *)Py_NewRef(source);
}

bool tl_py_fit_source(tl_array *from, int ndim, const int64_t *shape) {
    const tl_array given = *from;
    for (; from->ndim > ndim && from->shape[0] == 1; from->ndim--) from->shape++, from->strides++;
    bool fits = from->ndim <= ndim;
    for (int i = 1; fits && i <= from->ndim; i++)
        fits = from->shape[from->ndim - i] == 1 || from->shape[from->ndim - i] == shape[ndim - i];
    return fits ||
           tl_py_fail(PyExc_ValueError,
                      "could not broadcast input from shape %s into shape %s: counted from the "
                      "last axis, each extent must match or be 1",
                      tl_tuple(given.ndim, given.shape).text, tl_tuple(ndim, shape).text);
}

static bool assign_pinned(const tl_tensor *target, const tl_tensor *source) {
    tl_array to = tl_py_array(target), from = tl_py_array(source);
    return tl_py_fit_source(&from, to.ndim, to.shape) &&
           copy_arrays(target->state, &to, &from, tl_py_is_unbounded(&to));
}

bool tl_py_assign(tl_tensor *target, tl_tensor *source) {
    if (!tl_py_check_writable(target)) return false;
    tl_tensor *safe = tl_py_safe_source(source, target->dtype, false);
    tl_tensor *to = safe ? tl_py_pin(target) : NULL, *from = to ? tl_py_pin(safe) : NULL;
    bool ok = from && assign_pinned(to, from);
    Py_XDECREF(from);
    Py_XDECREF(to);
    Py_XDECREF(safe);
    return ok;
}

PyObject *tl_py_to_bytes(tl_tensor *source) {
    tl_tensor *pin = tl_py_pin(source);
    if (!pin) return NULL;
    PyObject *bytes = tl_py_new_bytes(tl_py_nbytes(pin));
    if (bytes) {
        tl_layout packed;
        tl_error cannot_fail;
        tl_layout_contiguous(&packed, pin->dtype, pin->ndim, pin->dims, &cannot_fail);
        tl_array to = tl_array_at(PyBytes_AS_STRING(bytes), &packed), from = tl_py_array(pin);
        if (!copy_arrays(pin->state, &to, &from, true)) Py_CLEAR(bytes);
    }
    Py_DECREF(pin);
    return bytes;
}

static bool init(PyObject *module, tl_py_state *state) {
    state->copy_mode = PyContextVar_New("tensorlib.copy_guard", NULL);
    return PyModule_AddObjectRef(module, "copy_mode", state->copy_mode) == 0;
}

const tl_py_family tl_py_copying_family = {.init = init};
