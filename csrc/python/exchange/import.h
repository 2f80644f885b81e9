/* The state of one conversion to a tensor, and the rules on copying that every importer follows. */
#ifndef TL_PYTHON_IMPORT_H
#define TL_PYTHON_IMPORT_H

#include "python/base/tensor.h"

typedef struct {
    tl_py_state *state;
    const char *function;
    tl_py_copy_mode mode;
    tl_dtype hint;       /* the dtype to use if a copy must be made anyway */
    bool to_cpu;         /* data on another device is fetched */
    bool is_from_dlpack; /* from_dlpack(): the Array API standard says what to ask and to raise */
    bool any_alignment;  /* the result may be misaligned, so it may only be copied to or from */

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
static inline bool tl_py_import_stays_shared(const tl_py_import *import) {
    return !import->copied && (import->mode == TL_COPY_NEVER || import->mode == TL_COPY_IF_NEEDED);
}

/* Uses up `tensor`, which may be NULL, and returns it or else an aligned copy. */
tl_tensor *tl_py_align(tl_py_import *import, tl_tensor *tensor);

/* Passes on what an importer returned, but clears the error for what is not made of numbers. */
static inline tl_tensor *tl_py_if_numbers(const tl_py_import *import, tl_tensor *tensor) {
    if (!tensor && !import->refused && PyErr_ExceptionMatches(PyExc_TypeError)) PyErr_Clear();
    return tensor;
}

/* Uses up what an importer returned, and gives the tensor for the user: in the hinted dtype, a copy
 * if the mode demands one, and read-only if it is a hidden copy of writable memory. */
tl_tensor *tl_py_finish_import(tl_py_import *import, tl_tensor *tensor);

#endif
