/* Encodes Python trees as .tl does. */
#ifndef TL_PYTHON_FILES_TREE_ENCODE_H
#define TL_PYTHON_FILES_TREE_ENCODE_H

#include "python/files/leaves.h"

/* Appends `object` to `tree`, and its tensors to `leaves`. An error names the path to its cause.
 * Unless `convert` is NULL, each object that is not exactly of a builtin type, an ndarray or a
 * tensor is first replaced by what that returns for it. */
bool tl_py_encode_tree(tl_py_state *state, PyObject *object, PyObject *convert, tl_bytes *tree,
                       tl_py_leaves *leaves);

/* Appends a dict of strings, unless it is None or empty. */
bool tl_py_encode_metadata(tl_py_state *state, PyObject *metadata, tl_bytes *section);

#endif
