#ifndef TL_PYTHON_RESIZE_H
#define TL_PYTHON_RESIZE_H

#include "python/tensor.h"

/* resize_(). On failure `tensor` is exactly as it was. */
bool tl_py_resize(tl_tensor *tensor, const tl_shape *shape);

#endif
