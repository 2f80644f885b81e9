/* The Tensor object: a storage and a layout.
 *
 * resize_() and shrink_to_fit() change both, and growth moves the bytes. So a tl_array taken from a
 * tensor is good only until Python code can next run, and allocating a Python container counts,
 * as does dropping a tensor, which may let other threads run.
 * A pin is the remedy: an object of the same struct that never changes and holds its bytes still.
 *
 * Without the GIL, another thread may change a user's tensor at any time. So code reads a snapshot:
 * a private tensor with the same layout and a watch on the storage. Methods and properties get one
 * for `self` (entry.h), and operands and out= come as one. A slot, or a function that casts an
 * argument to tl_tensor, starts with TL_PY_SNAPSHOT. Only the dtype and flags may be read without.
 * Writing elements takes a pin, or the write could go to memory that the storage has just left.
 *
 * Functions that return an object return a new reference, or NULL with an exception set. */
#ifndef TL_PYTHON_TENSOR_H
#define TL_PYTHON_TENSOR_H

#include "core/storage.h"
#include "python/base/arguments.h"
#include "python/base/dtypes.h"
#include "python/base/gil.h"

enum {
    TL_READONLY = 1,
    TL_VIEW = 2,       /* made from another tensor's memory */
    TL_SCALAR = 4,     /* an element or a 0-d result: as on a NumPy scalar, += rebinds */
    TL_HIDDEN_COPY = 8 /* read-only because it stands for memory that could not be shared */
};

enum { TL_INLINE_DIMS = 5 };

typedef struct tl_tensor {
    PyObject_HEAD
    tl_py_state *state;
    tl_storage *storage;
    int64_t offset;
    int64_t *dims; /* the shape, then the strides */
    tl_dtype dtype;
    uint8_t ndim;
    TL_ATOMIC(uint8_t) flags;
    tl_lock lock; /* for the storage, the layout and the leases */
#if TL_FREE_THREADED
    struct tl_tensor *original; /* a strong reference in a snapshot; else NULL */
#endif
    PyObject *weak_references;
    struct tl_py_lease *leases;
    int64_t inline_dims[2 * TL_INLINE_DIMS];
} tl_tensor;

static inline bool tl_py_is_tensor(const tl_py_state *state, PyObject *object) {
    return Py_IS_TYPE(object, state->tensor_type);
}

static inline tl_array tl_py_array(const tl_tensor *tensor) {
    return (tl_array){tensor->storage->data + tensor->offset, tensor->dtype, tensor->ndim,
                      tensor->dims, tensor->dims + tensor->ndim};
}

static inline int64_t tl_py_count(const tl_tensor *tensor) {
    return tl_count(tensor->ndim, tensor->dims);
}

static inline int64_t tl_py_nbytes(const tl_tensor *tensor) {
    return tl_py_count(tensor) * tl_itemsize(tensor->dtype);
}

static inline bool tl_py_is_contiguous(const tl_tensor *tensor) {
    tl_array array = tl_py_array(tensor);
    return tl_array_is_contiguous(&array);
}

static inline tl_tuple_text tl_py_shape_text(const tl_tensor *tensor) {
    return tl_tuple(tensor->ndim, tensor->dims);
}

static inline void tl_py_layout(const tl_tensor *tensor, tl_layout *layout) {
    layout->dtype = tensor->dtype;
    layout->ndim = tensor->ndim;
    layout->offset = tensor->offset;
    for (int axis = 0; axis < layout->ndim; axis++) {
        layout->shape[axis] = tensor->dims[axis];
        layout->strides[axis] = tensor->dims[layout->ndim + axis];
    }
}

/* tl_storage_release() and tl_storage_end_loan(), but other threads run while much memory is
 * unmapped. The second may be called on any thread, with the GIL or without. */
void tl_py_release_storage(tl_storage *storage);
void tl_py_end_loan(tl_storage *storage);

/* With the GIL, a tensor is its own snapshot. A snapshot is not for Python code to see: that gets
 * its original, which is borrowed. TL_PY_SNAPSHOT makes the variable `tensor` a snapshot for the
 * rest of the block, or returns `failure`. */
#if TL_FREE_THREADED
tl_tensor *tl_py_snapshot(const tl_tensor *tensor);

static inline tl_tensor *tl_py_original(tl_tensor *tensor) {
    return tensor->original ? tensor->original : tensor;
}

static inline void tl_py_end_snapshot(tl_tensor **snapshot) { Py_XDECREF(*snapshot); }

#define TL_PY_SNAPSHOT(tensor, failure)                                                            \
    __attribute__((cleanup(tl_py_end_snapshot))) tl_tensor *tensor##_snapshot =                    \
        tl_py_snapshot(tensor);                                                                    \
    if (!tensor##_snapshot) return failure;                                                        \
    (tensor) = tensor##_snapshot
#else
static inline tl_tensor *tl_py_snapshot(const tl_tensor *tensor) {
    return (tl_tensor *)Py_NewRef((PyObject *)tensor);
}

static inline tl_tensor *tl_py_original(tl_tensor *tensor) { return tensor; }

#define TL_PY_SNAPSHOT(tensor, failure) (void)0
#endif

/* None of the following runs Python code, unless it fails. */

/* A contiguous tensor with a storage of its own. */
tl_tensor *tl_py_new(tl_py_state *state, tl_dtype dtype, int ndim, const int64_t *shape,
                     bool zeroed);

/* Another layout over `base`'s storage; read-only if `base` is. */
tl_tensor *tl_py_view(const tl_tensor *base, const tl_layout *layout);

/* A view with the same layout, which no resize of `tensor` changes. This and a pin need no
 * snapshot. */
tl_tensor *tl_py_alias(const tl_tensor *tensor);

tl_tensor *tl_py_pin(const tl_tensor *tensor);

/* The same for an argument that should be a tensor. Raises TypeError if it is not. */
tl_tensor *tl_py_pin_argument(const tl_py_state *state, PyObject *object);

/* A tensor whose element 0 is at `data`; `layout`'s offset is ignored. If those bytes lie within
 * `ours` (which may be NULL), it is a view of that storage. Otherwise `owner` keeps them alive.
 * The caller has no further duty to `owner` either way, even on failure. */
tl_tensor *tl_py_wrap(tl_py_state *state, char *data, tl_layout *layout, bool readonly,
                      tl_storage *ours, tl_owner owner);

/* An owner that holds a new reference to `object`. */
tl_owner tl_py_owner(PyObject *object);

/* Makes the user's tensor show what `other` shows, and the reverse, and clears `lost_flags`.
 * Returns false, with no exception, if another thread has moved it away from the storage
 * `expected`. */
bool tl_py_swap_contents(tl_tensor *tensor, const tl_storage *expected, tl_tensor *other,
                         int lost_flags);

/* The same for another `view` of a snapshot's storage. The snapshot takes on that layout too. */
bool tl_py_swap_layouts(tl_tensor *snapshot, tl_tensor *view, int lost_flags);

/* Keeps the addresses of `pin` from being reused for as long as the user's `tensor` lives. */
bool tl_py_lease(tl_tensor *tensor, const tl_tensor *pin);

/* The same, and returns a copy of `numbers` that lasts as long. Equal copies share their memory.
 * Python code may run, once the lease is taken. */
int64_t *tl_py_lease_with(tl_tensor *tensor, const tl_tensor *pin, const int64_t *numbers,
                          int count);

bool tl_py_check_writable(const tl_tensor *tensor);

#endif
