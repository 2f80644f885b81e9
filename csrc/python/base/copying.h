/* Moving elements between tensors. These take care of pins, the GIL and NumPy's cast warnings. */
#ifndef TL_PYTHON_COPYING_H
#define TL_PYTHON_COPYING_H

#include "python/base/tensor.h"

/* A contiguous copy. Ctrl-C stops it. */
tl_tensor *tl_py_clone(tl_tensor *source, tl_dtype dtype);

/* Writes `source` into `target` with broadcasting and casting. Ctrl-C waits until it is done. */
bool tl_py_assign(tl_tensor *target, tl_tensor *source);

/* What to write into a target of `dtype`: `source`, or a cast copy if `must_cast` or if the cast
 * may raise, which must happen before the target changes. */
tl_tensor *tl_py_safe_source(tl_tensor *source, tl_dtype dtype, bool must_cast);

/* Checks that `from` can be assigned to `shape`, and drops the leading 1s that it has too many. */
bool tl_py_fit_source(tl_array *from, int ndim, const int64_t *shape);

/* The elements in C order. */
PyObject *tl_py_to_bytes(tl_tensor *source);

/* Asks copy_guard() whether `function` may make a hidden copy, for the reason given. */
bool tl_py_guard_copy(tl_py_state *state, const char *function, const char *reason);

/* A pin on the elements in C order and in `dtype`. They are copied only if they are not so yet. */
tl_tensor *tl_py_pin_packed(tl_tensor *tensor, tl_dtype dtype);

#endif
