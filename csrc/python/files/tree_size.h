/* Measures a tree without writing it out. Sharing can make a small one stand for a huge one. */
#ifndef TL_PYTHON_TREE_SIZE_H
#define TL_PYTHON_TREE_SIZE_H

#include "python/base/errors.h"

/* A lower bound on the bytes of its encoding, which stops growing past the limit of an index. It
 * visits a shared container once. Returns -1 with an exception set. */
int64_t tl_py_least_tree_size(PyObject *tree);

#endif
