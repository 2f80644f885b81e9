/* matmul() and dot(). They borrow the inner loop of NumPy's matmul, which calls its BLAS. */
#ifndef TL_PYTHON_PRODUCTS_H
#define TL_PYTHON_PRODUCTS_H

#include "python/base/tensor.h"

/* Of anything that asarray() takes. `out` may be NULL. */
PyObject *tl_py_matmul(tl_py_state *state, PyObject *const *inputs, PyObject *out);

#endif
