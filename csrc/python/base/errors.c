#include "python/base/errors.h"

#include "core/platform.h"

enum { STACK_MARGIN = 12 << 10 };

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

static bool add_exception(PyObject *module, const char *name, PyObject *base, const char *doc,
                          PyObject **type) {
    *type = PyErr_NewExceptionWithDoc(name, doc, base, NULL);
    return *type && PyModule_AddType(module, (PyTypeObject *)*type) == 0;
}

static bool init(PyObject *module, tl_py_state *state) {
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
                         "A hidden copy was made under copy_guard('warn').", &state->copy_warning);
}

const tl_py_family tl_py_errors_family = {.init = init};
