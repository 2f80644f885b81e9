/* Reads nested lists of Python's ints and floats, the commonest values, without NumPy. */
#ifndef TL_PYTHON_LISTS_H
#define TL_PYTHON_LISTS_H

#include "python/base/tensor.h"

/* `dtype` may be TL_NO_DTYPE. Returns NULL with no exception for all that is left to NumPy: other
 * items or dtypes, rows that are empty or differ in length, and numbers that do not fit. */
tl_tensor *tl_py_import_lists(tl_py_state *state, PyObject *object, tl_dtype dtype);

#endif
