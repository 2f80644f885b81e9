#include "python/base/work.h"

#include "python/base/arguments.h"

enum { SMALL_CAST = 32 << 10 };

bool tl_py_report_flags(const char *operation, int flags) {
    const int errors = (flags & FE_DIVBYZERO ? NPY_FPE_DIVIDEBYZERO : 0) |
                       (flags & FE_OVERFLOW ? NPY_FPE_OVERFLOW : 0) |
                       (flags & FE_UNDERFLOW ? NPY_FPE_UNDERFLOW : 0) |
                       (flags & FE_INVALID ? NPY_FPE_INVALID : 0);
    return PyUFunc_GiveFloatingpointErrors(operation, errors) == 0;
}

bool tl_py_warn_of_cast(tl_py_state *state, tl_dtype to, tl_dtype from) {
    const char kind = tl_dtypes[to].kind;
    return tl_dtypes[from].kind != 'c' || kind == 'c' || kind == 'b' ||
           PyErr_WarnEx(state->complex_warning,
                        "Casting complex values to real discards the imaginary part", 1) == 0;
}

/* From Python 3.14 on, each context may have filters of its own, and no public name gives them. */
static PyObject *warning_filters(PyObject *warnings) {
    if (PY_VERSION_HEX < 0x030E0000) return PyObject_GetAttrString(warnings, "filters");
    if (!PyObject_HasAttrString(warnings, "_get_filters")) Py_RETURN_NONE;
    PyObject *filters = PyObject_CallMethod(warnings, "_get_filters", NULL);
    if (filters) Py_SETREF(filters, tl_py_steady_items(filters));
    return filters;
}

/* Returns 1 if np.errstate or a warnings filter may turn a cast's report into an exception.
 * Without asking, every narrowing copy_() or take(out=) would need a temporary of its full size. */
static int cast_report_may_raise(tl_py_state *state) {
    PyObject *modes = PyObject_CallMethod(state->numpy, "geterr", NULL);
    PyObject *warnings = modes ? PyImport_ImportModule("warnings") : NULL;
    PyObject *filters = warnings ? warning_filters(warnings) : NULL;
    int may_raise = filters ? !PyDict_Check(modes) || !PyList_Check(filters) : -1;
    PyObject *mode;
    for (Py_ssize_t position = 0; !may_raise && PyDict_Next(modes, &position, NULL, &mode);)
        may_raise = !tl_py_is_text(mode, "warn") && !tl_py_is_text(mode, "ignore");
    for (Py_ssize_t i = 0; !may_raise && i < PyList_GET_SIZE(filters); i++) {
        PyObject *filter = PyList_GET_ITEM(filters, i);
        may_raise = PyTuple_Check(filter) && PyTuple_GET_SIZE(filter) &&
                    tl_py_is_text(PyTuple_GET_ITEM(filter, 0), "error");
    }
    Py_XDECREF(filters);
    Py_XDECREF(warnings);
    Py_XDECREF(modes);
    return may_raise;
}

int tl_py_cast_may_raise(tl_py_state *state, int flags, int64_t nbytes) {
    if (!flags) return 0;
    return nbytes <= SMALL_CAST ? 1 : cast_report_may_raise(state); /* finding out costs more */
}
