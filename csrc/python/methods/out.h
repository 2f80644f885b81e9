/* The out= of math, take and concat: it has the result's shape, or no elements and is resized. */
#ifndef TL_PYTHON_OUT_H
#define TL_PYTHON_OUT_H

#include "python/methods/resize.h"

typedef struct {
    const char *function;
    PyObject *given;   /* borrowed: a tensor or an ndarray; NULL without out= */
    tl_tensor *tensor; /* over the same memory; of a tensor, a snapshot */
    bool may_resize;
    tl_py_resize_undo undo;
} tl_py_out;

/* `given` may be NULL or None. After success, call tl_py_out_finish() whatever else fails. */
bool tl_py_out_init(tl_py_out *out, tl_py_state *state, const char *function, PyObject *given);

/* The same for an operator such as +=, which never resizes. */
bool tl_py_out_in_place(tl_py_out *out, const char *symbol, tl_tensor *self);

/* Raises TypeError unless `casting` lets a result of `dtype` go into out. */
bool tl_py_out_check_cast(const tl_py_out *out, tl_dtype dtype, NPY_CASTING casting);

/* True if writing to out could change `source`. */
bool tl_py_out_may_overlap(const tl_py_out *out, const tl_tensor *source);

/* The tensor to fill: out itself, in `shape`; or a new one of `dtype`, without out= or with
 * `use_temporary`. Runs no Python code unless it fails, and then out is as it was. */
tl_tensor *tl_py_out_target(tl_py_out *out, tl_py_state *state, tl_dtype dtype, int ndim,
                            const int64_t *shape, bool use_temporary);

/* Uses up `result`, which is NULL after a failure, and copies it to out unless it is out. Returns
 * what the function should. After a failure out has its old shape again. */
PyObject *tl_py_out_finish(tl_py_out *out, tl_tensor *result);

#endif
