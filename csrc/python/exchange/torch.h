/* Imports PyTorch tensors, with the checks that they need before DLPack can carry them. */
#ifndef TL_PYTHON_TORCH_H
#define TL_PYTHON_TORCH_H

#include "python/exchange/import.h"

/* Returns 1 for a PyTorch tensor, 0 for anything else, or -1. Never imports PyTorch. */
int tl_py_is_torch(PyObject *object);
tl_tensor *tl_py_import_torch(tl_py_import *import, PyObject *tensor);

/* What a PyTorch tensor that must be copied has in common with its tied twins, as a dict key.
 * None if it can be shared. */
PyObject *tl_py_torch_identity(PyObject *tensor);

#endif
