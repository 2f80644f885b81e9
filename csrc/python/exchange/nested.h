/* Prepares nested sequences for NumPy, which would drop the mask of an array in a list, and cannot
 * read a PyTorch tensor that is bfloat16 or needs gradients. */
#ifndef TL_PYTHON_NESTED_H
#define TL_PYTHON_NESTED_H

#include "python/exchange/import.h"

/* `object` for NumPy, with an ndarray or a scalar for each tensor and each array of another library
 * in it, however deep in sequences. Refuses what the importers refuse. */
PyObject *tl_py_plain(tl_py_import *import, PyObject *object);

#endif
