/* Builds Python trees from their .tl encoding. */
#ifndef TL_PYTHON_FILES_TREE_DECODE_H
#define TL_PYTHON_FILES_TREE_DECODE_H

#include "python/base/state.h"

#include "io/bytes.h"

/* Builds the next value of a checked tree. Tensor number n becomes `leaves[n]`. */
PyObject *tl_py_decode_tree(tl_py_state *state, tl_cursor *tree, PyObject *leaves);

/* Adds a decoded key to a dict, which must not have it yet. */
bool tl_py_add_member(tl_py_state *state, PyObject *dict, PyObject *key, PyObject *value);

#endif
