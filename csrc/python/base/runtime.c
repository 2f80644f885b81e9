/* Where the core meets the interpreter: exceptions, the GIL, tracemalloc, and the run-time
 * settings. */
#include "python/base/module.h"

#include "core/platform.h"
#include "core/pool.h"
#include "core/regions.h"
#include "core/storage.h"
#include "kernels/kernels.h"
#include "python/base/arguments.h"

enum { TRACEMALLOC_DOMAIN = 0x746c, STACK_MARGIN = 12 << 10 };

void *tl_py_fail(PyObject *type, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return PyErr_Format(type, "%s", message); /* which tolerates a name cut mid-character */
}

void *tl_py_raise(tl_py_state *state, const tl_error *error) {
    PyObject *type = PyExc_ValueError;
    switch (error->status) {
    case TL_ERROR_INTERRUPTED: return NULL; /* a signal handler has raised */
    case TL_ERROR_OS: errno = error->os_errno; return PyErr_SetFromErrno(PyExc_OSError);
    case TL_ERROR_INDEX: type = PyExc_IndexError; break;
    case TL_ERROR_MEMORY: type = PyExc_MemoryError; break;
    case TL_ERROR_BUFFER: type = PyExc_BufferError; break;
    case TL_ERROR_FORMAT: type = state->format_error; break;
    default: break;
    }
    return PyErr_Format(type, "%s", error->message);
}

bool tl_py_check_stack(void) {
    return !tl_stack_has_less_than(STACK_MARGIN) ||
           tl_py_fail(PyExc_RecursionError, "the object is nested too deep for this thread's "
                                            "stack. threading.stack_size() makes stacks larger");
}

PyObject *tl_py_take_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

/* Only the main thread handles signals. Another that took the GIL here could be ended by
 * finalisation while workers still use its stack. */
static bool signal_handler_raised(tl_interrupt *interrupt) {
    tl_py_unlocked *unlocked = (tl_py_unlocked *)interrupt;
    if (!unlocked->thread || !tl_is_main_thread()) return false;
    PyEval_RestoreThread(unlocked->thread);
    bool raised = PyErr_CheckSignals() < 0;
    unlocked->thread = PyEval_SaveThread();
    return raised;
}

void tl_py_release_gil(tl_py_unlocked *unlocked, int64_t nbytes) {
    unlocked->interrupt.should_stop = signal_handler_raised;
    unlocked->thread = tl_py_releases_gil(nbytes) ? PyEval_SaveThread() : NULL;
}

void tl_py_take_gil(tl_py_unlocked *unlocked) {
    if (unlocked->thread) PyEval_RestoreThread(unlocked->thread);
}

PyObject *tl_py_new_bytes(int64_t nbytes) {
    if (nbytes > PY_SSIZE_T_MAX / 2) return PyErr_NoMemory();
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, nbytes);
    if (bytes) tl_pages_prefer_huge(PyBytes_AS_STRING(bytes), nbytes);
    return bytes;
}

static bool track(const void *data, int64_t nbytes) {
    return PyTraceMalloc_Track(TRACEMALLOC_DOMAIN, (uintptr_t)data, (size_t)nbytes) == 0;
}

static void untrack(const void *data) {
    if (Py_IsInitialized()) PyTraceMalloc_Untrack(TRACEMALLOC_DOMAIN, (uintptr_t)data);
}

static PyObject *set_num_threads(PyObject *module, PyObject *argument) {
    int64_t threads;
    if (!tl_py_integer(argument, &threads)) return NULL;
    if (threads < 1 || threads > TL_MAX_THREADS)
        return tl_py_fail(PyExc_ValueError, "set_num_threads() takes 1 to %d threads, not %lld",
                          TL_MAX_THREADS, (long long)threads);
    tl_pool_set_threads((int)threads);
    Py_RETURN_NONE;
}

static PyObject *get_num_threads(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(tl_pool_threads());
}

static PyObject *memory_stats(PyObject *module, PyObject *unused) {
    return Py_BuildValue("{slslsl}", "allocated", (long)tl_allocated_nbytes(), "cached",
                         (long)tl_cache_nbytes(), "peak", (long)tl_peak_nbytes());
}

static PyObject *empty_cache(PyObject *module, PyObject *unused) {
    PyThreadState *thread = PyEval_SaveThread();
    tl_cache_empty();
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *set_cache_limit(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {"set_cache_limit", 1, 1, {"nbytes"}};
    PyObject *argument;
    int64_t nbytes;
    if (!tl_py_parse(&signature, args, nargs, kwnames, &argument) ||
        !tl_py_integer(argument, &nbytes))
        return NULL;
    if (nbytes < 0)
        return tl_py_fail(PyExc_ValueError, "set_cache_limit() takes 0 or more bytes, not %lld",
                          (long long)nbytes);
    PyThreadState *thread = PyEval_SaveThread();
    tl_cache_set_limit(nbytes);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *cache_limit(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(tl_cache_limit());
}

static bool add_exception(PyObject *module, const char *name, PyObject *base, const char *doc,
                          PyObject **type) {
    *type = PyErr_NewExceptionWithDoc(name, doc, base, NULL);
    return *type && PyModule_AddType(module, (PyTypeObject *)*type) == 0;
}

static bool init(PyObject *module, tl_py_state *state) {
    tl_allocator_set_tracer((tl_tracer){track, untrack});
    PyObject *exceptions = PyImport_ImportModule("numpy.exceptions");
    if (!exceptions) return false;
    state->axis_error = PyObject_GetAttrString(exceptions, "AxisError");
    if (state->axis_error)
        state->complex_warning = PyObject_GetAttrString(exceptions, "ComplexWarning");
    Py_DECREF(exceptions);
    /* The Array API standard names both of these for a copy that from_dlpack may not make. */
    PyObject *bases =
        state->complex_warning ? PyTuple_Pack(2, PyExc_ValueError, PyExc_BufferError) : NULL;
    const bool has_copy_error =
        bases && add_exception(module, "tensorlib.CopyError", bases,
                               "A copy was needed, and copy_guard() or copy=False forbids it.",
                               &state->copy_error);
    Py_XDECREF(bases);
    return has_copy_error &&
           add_exception(module, "tensorlib.FormatError", PyExc_ValueError,
                         "A file is damaged, cut short or of another kind.",
                         &state->format_error) &&
           add_exception(module, "tensorlib.CopyWarning", PyExc_UserWarning,
                         "A hidden copy was made under copy_guard('warn').",
                         &state->copy_warning) &&
           PyModule_AddStringConstant(module, "simd", tl_kernels.name) == 0;
}

static PyMethodDef functions[] = {
    {"set_num_threads", TL_PY_ONEARG(set_num_threads),
     "set_num_threads(n, /)\n--\n\nUse up to n threads. Results never depend on n."},
    {"get_num_threads", TL_PY_NOARGS(get_num_threads),
     "get_num_threads()\n--\n\nThe most threads that one call uses."},
    {"memory_stats", TL_PY_NOARGS(memory_stats),
     "memory_stats()\n--\n\nBytes 'allocated' to tensors, 'cached' for reuse, and allocated at "
     "the 'peak'."},
    {"empty_cache", TL_PY_NOARGS(empty_cache),
     "empty_cache()\n--\n\nGive all cached memory back to the system now."},
    {"set_cache_limit", TL_PY_FAST(set_cache_limit),
     "set_cache_limit(nbytes)\n--\n\nKeep at most this much freed memory for reuse."},
    {"cache_limit", TL_PY_NOARGS(cache_limit), "cache_limit()\n--\n\nThe cache's limit in bytes."},
    {0},
};

const tl_py_family tl_py_runtime_family = {.functions = functions, .init = init};
