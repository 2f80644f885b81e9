/* Turning other objects into tensors. */
#ifndef TL_PYTHON_CONVERT_H
#define TL_PYTHON_CONVERT_H

#include "python/base/tensor.h"

/* asarray(). `dtype` may be TL_NO_DTYPE. */
tl_tensor *tl_py_asarray(tl_py_state *state, PyObject *object, tl_dtype dtype,
                         tl_py_copy_mode mode);

/* A tensor to read from during one call. Arrays keep their dtype; Python values take `hint`. */
tl_tensor *tl_py_operand(tl_py_state *state, PyObject *object, tl_dtype hint);

/* The same with no hint, but NULL with no exception for what is not made of numbers. */
tl_tensor *tl_py_operand_if_numbers(tl_py_state *state, PyObject *object);

/* Calls a method as a module's function, whose first argument is anything that asarray() takes. */
typedef PyObject *tl_py_method(tl_tensor *self, TL_PY_ARGS);
PyObject *tl_py_call_as_function(PyObject *module, const char *name, tl_py_method *method,
                                 TL_PY_ARGS);

static inline bool tl_py_is_number(PyObject *object) {
    return PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object) ||
           PyComplex_CheckExact(object);
}

/* True if NumPy can read the object's memory, or ask it for an array. */
bool tl_py_offers_array(PyObject *object);

/* One conversion, as the importers below see it. */
typedef struct {
    tl_py_state *state;
    const char *function;
    tl_py_copy_mode mode;
    tl_dtype hint;      /* the dtype to use if a copy must be made anyway */
    bool to_cpu;        /* data on another device is fetched */
    bool by_standard;   /* from_dlpack(): the Array API standard says what to ask and to raise */
    bool any_alignment; /* the result may be misaligned, so it may only be copied to or from */

    bool copied;            /* set once the result no longer shares the source's memory */
    bool replaces_writable; /* a write to that copy may have been meant for the source */
    bool refused;           /* the error is about an array, not about something that is none */
} tl_py_import;

/* Asks whether the import may copy, for the reason given, and notes that it does. */
bool tl_py_permit_copy(tl_py_import *import, const char *reason);

/* The same, for a copy that the caller cannot have foreseen. */
static inline bool tl_py_permit_hidden_copy(tl_py_import *import, const char *reason,
                                            bool is_writable) {
    import->replaces_writable |= is_writable && !import->copied;
    return tl_py_permit_copy(import, reason);
}

/* True if the user will hold on to a result that shares the source's memory. */
static inline bool tl_py_import_lasts(const tl_py_import *import) {
    return !import->copied && (import->mode == TL_COPY_NEVER || import->mode == TL_COPY_IF_NEEDED);
}

/* Picks the importer. Returns NULL with no exception for what is not made of numbers. */
tl_tensor *tl_py_import_if_numbers(tl_py_import *import, PyObject *object);

/* Uses up what an importer returned, and gives the tensor for the user: in the hinted dtype, a copy
 * if the mode demands one, and read-only if it is a hidden copy of writable memory. */
tl_tensor *tl_py_finish_import(tl_py_import *import, tl_tensor *tensor);

/* `object` for NumPy, with an ndarray or a scalar for each tensor and each array of another library
 * in it, however deep in sequences. Refuses what the importers refuse. */
PyObject *tl_py_plain(tl_py_import *import, PyObject *object);

/* Refuses a masked array. `array` is an ndarray or of a subclass. */
bool tl_py_check_unmasked(tl_py_import *import, PyObject *array);

tl_tensor *tl_py_import_ndarray(tl_py_import *import, PyArrayObject *array);

/* If it `insists`, a producer that declines to share is asked for a copy. */
tl_tensor *tl_py_import_dlpack(tl_py_import *import, PyObject *producer, bool insists);

/* Its two steps. The first reads no element, and the second uses up `tensor`, which may be NULL. */
tl_tensor *tl_py_share_dlpack(tl_py_import *import, PyObject *producer);
tl_tensor *tl_py_align(tl_py_import *import, tl_tensor *tensor);

/* Returns 1 for a PyTorch tensor, 0 for anything else, or -1. Never imports PyTorch. */
int tl_py_is_torch(PyObject *object);
tl_tensor *tl_py_import_torch(tl_py_import *import, PyObject *tensor);

/* True if the Python code that is running is torch.from_dlpack(). */
bool tl_py_called_by_torch(void);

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
