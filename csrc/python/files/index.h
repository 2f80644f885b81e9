/* _core.Index: the checked index of one .tl object. */
#ifndef TL_PYTHON_FILES_INDEX_H
#define TL_PYTHON_FILES_INDEX_H

#include "python/base/module.h"

extern const tl_py_family tl_py_index_family;

#endif
