/* resize_() and shrink_to_fit(), which change a tensor's layout or storage in place. */
#ifndef TL_PYTHON_RESIZE_H
#define TL_PYTHON_RESIZE_H

#include "python/base/tensor.h"

/* resize_(). On failure `tensor` is exactly as it was. */
bool tl_py_resize(tl_tensor *tensor, const tl_shape *shape);

/* What a resize leaves behind. Zeroed, it holds nothing. */
typedef struct {
    tl_tensor *layout;   /* the old one */
    tl_storage *vacated; /* freeing it lets other threads run, so it waits for the end */
} tl_py_resize_undo;

/* The same, for a tensor that is about to be filled. Runs no Python code unless it fails. `*undo`
 * starts zeroed, and goes to tl_py_end_resize(). */
bool tl_py_begin_resize(tl_tensor *tensor, const tl_shape *shape, tl_py_resize_undo *undo);

/* Releases `undo`, and first puts its layout back if the filling `failed`. */
void tl_py_end_resize(tl_tensor *tensor, tl_py_resize_undo *undo, bool failed);

#endif
