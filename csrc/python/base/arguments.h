/* Reading arguments, and building plain results.
 *
 * Whatever converts an object may run Python code, which may resize any tensor: so convert all
 * arguments first, and only then read a layout. On false an exception is set. */
#ifndef TL_PYTHON_ARGUMENTS_H
#define TL_PYTHON_ARGUMENTS_H

#include "python/base/errors.h"

typedef struct {
    const char *function;
    int required, positional;
    const char *names[10]; /* ends at the first NULL */
} tl_py_signature;

/* Sets one borrowed value per name; NULL where none was passed. */
bool tl_py_parse(const tl_py_signature *signature, TL_PY_ARGS, PyObject **values);

/* For a function whose first name is a shape or a list of axes, passed as one sequence, as separate
 * integers, or by keyword. The other names are keywords. `list->ndim` is -1 if it is optional and
 * was left out or None. */
bool tl_py_parse_with_list(const tl_py_signature *signature, TL_PY_ARGS, tl_shape *list,
                           PyObject **values);

static inline bool tl_py_given(PyObject *value) { return value && value != Py_None; }

static inline bool tl_py_is_text(PyObject *object, const char *text) {
    return PyUnicode_Check(object) && PyUnicode_CompareWithASCIIString(object, text) == 0;
}

static inline bool tl_py_is_number(PyObject *object) {
    return PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object) ||
           PyComplex_CheckExact(object);
}

/* Leaves `*result` alone if `value` is NULL. */
bool tl_py_integer(PyObject *value, int64_t *result);

/* One integer, or a sequence of them. */
bool tl_py_integers(PyObject *value, tl_shape *list);

/* These two run no Python code unless they fail. The second refuses an axis that is repeated. */
bool tl_py_axis(tl_py_state *state, const char *function, int64_t axis, int ndim, int *result);
bool tl_py_axes(tl_py_state *state, const char *function, const tl_shape *list, int ndim,
                int *axes);

typedef enum {
    TL_COPY_NEVER,
    TL_COPY_IF_NEEDED, /* and if copy_guard() allows */
    TL_COPY_ALWAYS,
    TL_COPY_FREELY /* if needed, for a result that the user never sees */
} tl_py_copy_mode;

bool tl_py_copy_argument(PyObject *copy, tl_py_copy_mode *mode);

/* Leaves `*casting` alone if `rule` was not given. */
static inline bool tl_py_casting_argument(PyObject *rule, NPY_CASTING *casting) {
    return !tl_py_given(rule) || PyArray_CastingConverter(rule, casting);
}

/* Refuses all but the CPU. */
bool tl_py_device_argument(PyObject *device);

/* Sets one of the letters in `allowed`; 'C' if `order` was not given. */
bool tl_py_order_argument(const char *function, PyObject *order, const char *allowed, char *letter);

PyObject *tl_py_tuple(int count, const int64_t *numbers);

/* An uninitialised bytes object that is quick to fill. */
PyObject *tl_py_new_bytes(int64_t nbytes);

#endif
