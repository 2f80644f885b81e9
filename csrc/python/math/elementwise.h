/* The elementwise functions: converts their operands, and runs NumPy's inner loop on the pool. */
#ifndef TL_PYTHON_ELEMENTWISE_H
#define TL_PYTHON_ELEMENTWISE_H

#include "python/math/ufuncs.h"
#include "python/methods/out.h"

/* Applies a function to anything that asarray() takes, and finishes `out`. */
PyObject *tl_py_apply(tl_py_state *state, tl_py_function function, PyObject *const *inputs,
                      tl_py_out *out);

/* The same for a function that is not in the table. */
PyObject *tl_py_apply_dispatch(tl_py_state *state, const tl_py_function_info *info,
                               const tl_py_dispatch *dispatch, PyObject *const *inputs,
                               tl_py_out *out);

#endif
