/* Calls the parts that are written in Python. A hook is remembered by the address of its `name`,
 * which must be a string literal. */
#ifndef TL_PYTHON_HOOKS_H
#define TL_PYTHON_HOOKS_H

#include "python/base/tensor.h"

/* One of tensorlib._math.hooks. `self` goes before the arguments, unless it is NULL. */
PyObject *tl_py_call_hook(tl_py_state *state, const char *name, PyObject *self, TL_PY_ARGS);

/* One of tensorlib._sharing.hooks. `argument` may be NULL. */
PyObject *tl_py_call_sharing_hook(tl_py_state *state, const char *name, PyObject *argument);

#endif
