#include "python/exchange/import.h"

#include "python/base/copying.h"

bool tl_py_permit_copy(tl_py_import *import, const char *reason) {
    if (import->mode == TL_COPY_NEVER)
        return tl_py_fail(import->state->copy_error,
                          "%s cannot share this memory: %s. asarray() makes a copy unless "
                          "copy=False, but what is written to a copy does not reach the original",
                          import->function, reason);
    bool is_hidden = import->mode == TL_COPY_IF_NEEDED && !import->copied;
    import->copied = true;
    return !is_hidden || tl_py_guard_copy(import->state, import->function, reason);
}

tl_tensor *tl_py_align(tl_py_import *import, tl_tensor *tensor) {
    if (!tensor || import->any_alignment) return tensor;
    tl_array array = tl_py_array(tensor);
    if (tl_array_is_aligned(&array)) return tensor;
    const bool allowed =
        tl_py_permit_hidden_copy(import, "its elements do not have the alignment of their dtype",
                                 !(tensor->flags & TL_READONLY));
    Py_SETREF(tensor, allowed ? tl_py_clone(tensor, tensor->dtype) : NULL);
    return tensor;
}

/* Our own copies are contiguous and writable, and can grow. */
static bool is_like_our_copies(const tl_tensor *tensor) {
    return !tensor->flags && !tl_storage_is_bound(tensor->storage) && tl_py_is_contiguous(tensor);
}

tl_tensor *tl_py_finish_import(tl_py_import *import, tl_tensor *tensor) {
    if (!tensor) return NULL;
    const tl_dtype dtype = import->hint;
    if (dtype != TL_NO_DTYPE && dtype != tensor->dtype) {
        char reason[80];
        snprintf(reason, sizeof reason, "it holds %s, not %s", tl_dtypes[tensor->dtype].name,
                 tl_dtypes[dtype].name);
        Py_SETREF(tensor, tl_py_permit_copy(import, reason) ? tl_py_clone(tensor, dtype) : NULL);
        return tensor;
    }
    if (import->copied ? !is_like_our_copies(tensor) : import->mode == TL_COPY_ALWAYS)
        Py_SETREF(tensor, tl_py_clone(tensor, tensor->dtype));
    if (tensor && import->replaces_writable && import->mode == TL_COPY_IF_NEEDED)
        tensor->flags = TL_READONLY | TL_HIDDEN_COPY;
    return tensor;
}
