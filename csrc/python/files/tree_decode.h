/* Builds Python trees from their .tl encoding. */
#ifndef TL_PYTHON_FILES_TREE_DECODE_H
#define TL_PYTHON_FILES_TREE_DECODE_H

#include "python/base/state.h"

#include "io/bytes.h"

/* Builds the next value of a checked tree. Tensor number n becomes `leaves[n]`. A key is
 * decoded with None for `leaves`. */
PyObject *tl_py_decode_tree(tl_py_state *state, tl_cursor *tree, PyObject *leaves);

/* A dict that is being filled. The caller releases both. */
typedef struct {
    PyObject *dict;
    PyObject *counts; /* of the keys that have each hash; NULL at first */
} tl_py_members;

/* Adds a decoded key, which must be hashable and new. Raises FormatError otherwise. */
bool tl_py_add_member(tl_py_state *state, tl_py_members *members, PyObject *key, PyObject *value);

#endif
