/* Between our dtypes and NumPy's dtype objects. */
#ifndef TL_PYTHON_DTYPES_H
#define TL_PYTHON_DTYPES_H

#include "python/module.h"

/* Stands for "not given" and "not one of ours". */
#define TL_NO_DTYPE TL_DTYPE_COUNT

/* Borrowed. May import ml_dtypes, which runs Python code. */
PyArray_Descr *tl_py_descr(tl_py_state *state, tl_dtype dtype);

/* Ignores byte order. Returns TL_NO_DTYPE, with no exception, if tensors cannot hold it. */
tl_dtype tl_py_dtype_of(const PyArray_Descr *descr);

/* Raises the TypeError for such a dtype. Returns NULL. */
void *tl_py_refuse_dtype(PyArray_Descr *descr);

/* Takes any spelling of a dtype. Leaves `*dtype` alone if `value` is NULL or None. */
bool tl_py_dtype_argument(PyObject *value, tl_dtype *dtype);

#endif
