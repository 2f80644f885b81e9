/* empty(), zeros(), ones() and full(), as functions, as the new_* methods and as *_like(). */
#ifndef TL_PYTHON_CREATE_H
#define TL_PYTHON_CREATE_H

#include "python/base/tensor.h"

/* The tensor that a creation function is asked for. */
typedef struct {
    tl_py_state *state;
    const char *function;
    tl_shape shape;
    tl_dtype dtype; /* TL_NO_DTYPE if neither given nor implied */
    tl_tensor *out; /* borrowed; may be NULL */
    bool is_shared;
} tl_py_request;

/* Sets all but the shape from the arguments dtype, device and out, of which any may be NULL. */
bool tl_py_request_init(tl_py_request *request, tl_py_state *state, const char *function,
                        PyObject *const *values);

/* Uses up `values`, a new tensor or NULL. Returns it, or else out, resized and filled with it. */
tl_tensor *tl_py_request_finish(tl_py_request *request, tl_tensor *values);

/* A new tensor of zero bytes. */
tl_tensor *tl_py_new_zeros(tl_py_state *state, tl_dtype dtype, int ndim, const int64_t *shape);

#endif
