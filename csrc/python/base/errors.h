/* Raising exceptions, and the classes that tensorlib defines. */
#ifndef TL_PYTHON_ERRORS_H
#define TL_PYTHON_ERRORS_H

#include "python/base/state.h"

/* Raises the exception for a core error. Returns NULL. */
void *tl_py_raise(tl_py_state *state, const tl_error *error);

/* PyErr_Format with C's conversions. Returns NULL. */
void *tl_py_fail(PyObject *type, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold));

/* For recursive functions. Raises RecursionError if the thread's stack is nearly used up. */
bool tl_py_check_stack(void);

/* Clears the pending exception and returns it. */
PyObject *tl_py_take_exception(void);

#endif
