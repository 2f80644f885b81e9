/* Turns any object into a tensor, by picking its importer: asarray(), tensor(), from_dlpack(). */
#ifndef TL_PYTHON_CONVERT_H
#define TL_PYTHON_CONVERT_H

#include "python/base/tensor.h"

/* asarray(), whose result may be the user's own tensor. `dtype` may be TL_NO_DTYPE. */
tl_tensor *tl_py_asarray(tl_py_state *state, PyObject *object, tl_dtype dtype,
                         tl_py_copy_mode mode);

/* A snapshot to read from during one call. Arrays keep their dtype; Python values take `hint`. */
tl_tensor *tl_py_operand(tl_py_state *state, PyObject *object, tl_dtype hint);

/* The same with no hint, but NULL with no exception for what is not made of numbers. */
tl_tensor *tl_py_operand_if_numbers(tl_py_state *state, PyObject *object);

/* Calls a method as a module's function, whose first argument is anything that asarray() takes. */
typedef PyObject *tl_py_method(tl_tensor *self, TL_PY_ARGS);
PyObject *tl_py_call_as_function(PyObject *module, const char *name, tl_py_method *method,
                                 TL_PY_ARGS);

/* A contiguous tensor for what NumPy has just computed, and nobody else holds. It uses that memory
 * if it can, and may move out of it in order to grow. */
tl_tensor *tl_py_adopt(tl_py_state *state, PyObject *result);

#endif
