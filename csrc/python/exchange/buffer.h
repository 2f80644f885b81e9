/* The buffer protocol, both ways. */
#ifndef TL_PYTHON_BUFFER_H
#define TL_PYTHON_BUFFER_H

#include "python/base/tensor.h"

/* An owner that holds a contiguous buffer of `object`, or NULL with an exception set. */
Py_buffer *tl_py_hold_buffer(PyObject *object, tl_owner *owner);

#endif
