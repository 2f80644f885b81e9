/* Exchange with NumPy through its C API. */
#ifndef TL_PYTHON_NDARRAY_H
#define TL_PYTHON_NDARRAY_H

#include "python/exchange/import.h"

/* Refuses a masked array. `array` is an ndarray or of a subclass. */
bool tl_py_check_unmasked(tl_py_import *import, PyObject *array);

tl_tensor *tl_py_import_ndarray(tl_py_import *import, PyArrayObject *array);

/* Copies a NumPy array into a new tensor of `dtype`; NumPy converts what we cannot read. */
tl_tensor *tl_py_copy_ndarray(tl_py_state *state, PyArrayObject *array, tl_dtype dtype);

/* A tensor that takes over an array's memory, and may move out of it in order to grow. Nobody else
 * holds the array. NULL with no exception if its memory is not like that of our own tensors. */
tl_tensor *tl_py_adopt_ndarray(tl_py_state *state, PyArrayObject *array);

/* numpy(). */
PyObject *tl_py_to_ndarray(tl_tensor *tensor);

/* tl_py_wrap() for the memory of an array or a buffer, which may turn out to be our own. */
tl_tensor *tl_py_wrap_exported(tl_py_state *state, char *data, tl_layout *layout, bool readonly,
                               PyObject *exporter, tl_owner owner);

/* True if the memory also holds object pointers, which as_strided() could then overwrite. */
bool tl_py_lies_among_objects(PyObject *exporter);

#endif
