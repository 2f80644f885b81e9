#ifndef TL_PYTHON_RESIZE_H
#define TL_PYTHON_RESIZE_H

#include "python/tensor.h"

/* resize_(). On failure `tensor` is exactly as it was. */
bool tl_py_resize(tl_tensor *tensor, const tl_shape *shape);

/* The same, for a tensor that is about to be filled. Unless it has that shape already, `*former`,
 * which was NULL, gets the old layout. Pass that to tl_py_end_resize(). */
bool tl_py_begin_resize(tl_tensor *tensor, const tl_shape *shape, tl_tensor **former);

/* Releases `former`, which may be NULL, and first puts it back if the filling `failed`. */
void tl_py_end_resize(tl_tensor *tensor, tl_tensor *former, bool failed);

#endif
