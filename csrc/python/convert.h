/* Turning other objects into tensors. */
#ifndef TL_PYTHON_CONVERT_H
#define TL_PYTHON_CONVERT_H

#include "python/tensor.h"

/* asarray(). `dtype` may be TL_NO_DTYPE. */
tl_tensor *tl_py_asarray(tl_py_state *state, PyObject *object, tl_dtype dtype,
                         tl_py_copy_mode mode);

/* A tensor to read from during one call. Arrays keep their dtype; Python values take `hint`. */
tl_tensor *tl_py_operand(tl_py_state *state, PyObject *object, tl_dtype hint);

/* Calls a method as a module's function, whose first argument is anything that asarray() takes. */
typedef PyObject *tl_py_method(tl_tensor *self, TL_PY_ARGS);
PyObject *tl_py_call_as_function(PyObject *module, const char *name, tl_py_method *method,
                                 TL_PY_ARGS);

/* One conversion, as the importers below see it. */
typedef struct {
    tl_py_state *state;
    const char *function;
    tl_py_copy_mode mode;
    tl_dtype hint; /* the dtype to use if a copy must be made anyway */
    bool copied;   /* set once the result no longer shares the source's memory */
} tl_py_import;

/* Asks whether the import may copy, for the reason given, and notes that it does. */
bool tl_py_permit_copy(tl_py_import *import, const char *reason);

/* True if the user will hold on to a result that shares the source's memory. */
static inline bool tl_py_import_lasts(const tl_py_import *import) {
    return !import->copied && (import->mode == TL_COPY_NEVER || import->mode == TL_COPY_IF_NEEDED);
}

tl_tensor *tl_py_import_ndarray(tl_py_import *import, PyArrayObject *array);
tl_tensor *tl_py_import_dlpack(tl_py_import *import, PyObject *producer, bool ask_for_cpu);

/* Returns 1 for a PyTorch tensor, 0 for anything else, or -1. Never imports PyTorch. */
int tl_py_is_torch(PyObject *object);
tl_tensor *tl_py_import_torch(tl_py_import *import, PyObject *tensor, bool bring_to_cpu);

/* What a PyTorch tensor that must be copied has in common with its tied twins, as a dict key.
 * None if it can be shared. */
PyObject *tl_py_torch_identity(PyObject *tensor);

/* Copies a NumPy array into a new tensor of `dtype`; NumPy converts what we cannot read. */
tl_tensor *tl_py_copy_ndarray(tl_py_state *state, PyArrayObject *array, tl_dtype dtype);

/* A contiguous tensor for what NumPy has just computed, and nobody else holds. It uses that memory
 * if it can, and may move out of it in order to grow. */
tl_tensor *tl_py_adopt(tl_py_state *state, PyObject *result);

/* numpy(). */
PyObject *tl_py_to_ndarray(tl_tensor *tensor);

/* Our own storage behind an exported array or buffer, or NULL. Runs no Python code. */
tl_storage *tl_py_storage_behind(tl_py_state *state, PyObject *exporter);

/* True if the memory also holds object pointers, which as_strided() could then overwrite. */
bool tl_py_lies_among_objects(PyObject *exporter);

/* An owner that holds a contiguous buffer of `object`, or NULL with an exception set. */
Py_buffer *tl_py_hold_buffer(PyObject *object, tl_owner *owner);

#endif
