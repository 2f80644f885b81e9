/* The methods that copy, cast and fill: clone(), astype(), copy_() and their kin. */
#ifndef TL_PYTHON_COPIES_H
#define TL_PYTHON_COPIES_H

#include "python/base/tensor.h"

/* tl_py_assign() for any value that asarray() takes. */
bool tl_py_assign_object(tl_tensor *target, PyObject *value);

#endif
