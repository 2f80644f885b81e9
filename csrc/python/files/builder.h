/* _core.Builder: the index of a .tl object that is being written. */
#ifndef TL_PYTHON_FILES_BUILDER_H
#define TL_PYTHON_FILES_BUILDER_H

#include "python/base/module.h"

extern const tl_py_family tl_py_builder_family;

#endif
