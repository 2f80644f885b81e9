/* DLPack, both ways: 1.x and legacy capsules, and the exchange tables of other libraries. */
#ifndef TL_PYTHON_DLPACK_H
#define TL_PYTHON_DLPACK_H

#include "python/exchange/dlpack_abi.h"
#include "python/exchange/import.h"

/* If it `insists`, a producer that declines to share is asked for a copy. */
tl_tensor *tl_py_import_dlpack(tl_py_import *import, PyObject *producer, bool insists);

/* Never asks for a copy and reads no element, so the result is still to go to tl_py_align(). */
tl_tensor *tl_py_share_dlpack(tl_py_import *import, PyObject *producer);

/* Takes over `managed` only if it succeeds. Misaligned memory is copied, as from_dlpack() does. */
tl_tensor *tl_py_adopt_dlpack(tl_py_state *state, dl_versioned *managed);

/* Raises BufferError if DLPack cannot show the tensor. Only flags can say that it is read-only. */
bool tl_py_check_dlpack_export(const tl_tensor *tensor, bool has_flags);

/* For a pin that has passed that check. The memory stays in place until the deleter is called. */
dl_versioned *tl_py_export_dlpack(const tl_tensor *pin);

/* The following need no GIL. */

/* TL_NO_DTYPE if a tensor cannot hold that type. */
tl_dtype tl_py_dlpack_dtype(const dl_tensor *tensor);

/* The result points into `dims`, which gets the shape and then the strides. */
dl_tensor tl_py_dlpack_describe(const tl_array *array, int64_t *dims);

/* Lends out `storage`, in which `array` lies, until the deleter is called. NULL for want of memory,
 * with no exception set. */
dl_versioned *tl_py_dlpack_lend(tl_storage *storage, const tl_array *array);

#endif
