/* The distinct tensors of one saved tree, in memory or in a table. All are held until the end, so
 * an address that recurs is the same memory, and a tie is never false. They lie where their owners
 * have them, so they may be misaligned: they can be viewed, copied and cast, but not computed with.
 */
#ifndef TL_PYTHON_LEAVES_H
#define TL_PYTHON_LEAVES_H

#include "python/base/tensor.h"

#include "io/bytes.h"

/* With the hash at hand, neither a search nor growth touches the other tensors. */
typedef struct {
    uint32_t hash;
    uint32_t count; /* of the pins up to this one, or 0 if free. The index's limit bounds it */
} tl_py_leaf_slot;

/* A zeroed tl_py_leaves is empty. */
typedef struct {
    int64_t first_number;   /* what the tree calls the first of them */
    tl_bytes held;          /* pins and TensorInfos, in the order of first appearance */
    PyObject *converted;    /* identity of a foreign view -> (it, the copy that had to be made) */
    PyObject *numbers;      /* of each TensorInfo */
    tl_py_leaf_slot *slots; /* a hash table of the pins that have elements */
    int64_t slot_count;
} tl_py_leaves;

enum { TL_NOT_A_LEAF = -2 };

/* Returns the number of a tensor, array, NumPy scalar, PyTorch tensor or TensorInfo; TL_NOT_A_LEAF
 * for any other object; or -1 with an exception set. */
int64_t tl_py_leaves_add(tl_py_leaves *leaves, tl_py_state *state, PyObject *object);

static inline int64_t tl_py_leaves_count(const tl_py_leaves *leaves) {
    return leaves->held.size / (int64_t)sizeof(PyObject *);
}

static inline PyObject *tl_py_leaf(const tl_py_leaves *leaves, int64_t number) {
    return ((PyObject **)leaves->held.data)[number];
}

void tl_py_leaves_clear(tl_py_leaves *leaves);

#endif
