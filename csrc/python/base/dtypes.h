/* Between our dtypes and NumPy's dtype objects. */
#ifndef TL_PYTHON_DTYPES_H
#define TL_PYTHON_DTYPES_H

#include "python/base/state.h"

/* Stands for "not given" and "not one of ours". */
#define TL_NO_DTYPE TL_DTYPE_COUNT

/* Borrowed. May import ml_dtypes, which runs Python code. */
PyArray_Descr *tl_py_descr(tl_py_state *state, tl_dtype dtype);

/* Ignores byte order. Returns TL_NO_DTYPE, with no exception, if tensors cannot hold it. */
tl_dtype tl_py_dtype_of(const PyArray_Descr *descr);

/* These raise the TypeError for such a dtype, and for math on float8. They return NULL. */
void *tl_py_refuse_dtype(PyArray_Descr *descr);
void *tl_py_refuse_float8(tl_dtype dtype);

/* Takes any spelling of a dtype. Leaves `*dtype` alone if `value` is NULL or None. */
bool tl_py_dtype_argument(PyObject *value, tl_dtype *dtype);

/* Raises TypeError unless NumPy's rule allows the cast. */
bool tl_py_check_cast(tl_py_state *state, const char *function, tl_dtype from, tl_dtype to,
                      NPY_CASTING casting);

/* The common dtype of a set, which has a bit for each member: NumPy's, with bfloat16 promoting as
 * it does in np.add. Returns TL_NO_DTYPE, with TypeError set, if float8 meets another dtype. */
tl_dtype tl_py_promote(tl_py_state *state, uint32_t set);

#endif
