/* _core.Pieces: bytes and pinned tensors, ready to be written once. */
#ifndef TL_PYTHON_FILES_PIECES_H
#define TL_PYTHON_FILES_PIECES_H

#include "python/base/module.h"

extern const tl_py_family tl_py_pieces_family;

#endif
