/* Calls tensorlib._math.hooks, for the methods that are written in Python. */
#ifndef TL_PYTHON_HOOKS_H
#define TL_PYTHON_HOOKS_H

#include "python/base/tensor.h"

/* `self` goes before the arguments, unless it is NULL. */
PyObject *tl_py_call_hook(tl_py_state *state, const char *name, PyObject *self, TL_PY_ARGS);

#endif
