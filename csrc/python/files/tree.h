/* Between Python trees and their .tl encoding. */
#ifndef TL_PYTHON_TREE_H
#define TL_PYTHON_TREE_H

#include "python/files/leaves.h"

/* Appends `object` to `tree`, and its tensors to `leaves`. An error names the path to its cause. */
bool tl_py_encode_tree(tl_py_state *state, PyObject *object, tl_bytes *tree, tl_py_leaves *leaves);

/* The same, but each object that is not exactly of a builtin type or a tensor is first replaced by
 * what `convert` returns for it. */
bool tl_py_encode_converted(tl_py_state *state, PyObject *object, PyObject *convert, tl_bytes *tree,
                            tl_py_leaves *leaves);

/* Appends a dict of strings, unless it is None or empty. */
bool tl_py_encode_metadata(tl_py_state *state, PyObject *metadata, tl_bytes *section);

/* Adds a decoded key to a dict, which must not have it yet. */
bool tl_py_add_member(tl_py_state *state, PyObject *dict, PyObject *key, PyObject *value);

/* Builds the next value of a checked tree. Tensor number n becomes `leaves[n]`. */
PyObject *tl_py_decode_tree(tl_py_state *state, tl_cursor *tree, PyObject *leaves);

#endif
