/* _core.Descriptor: an open file. No Python code runs between opening and owning it, or when it is
 * dropped, so Ctrl-C can neither leak it nor be swallowed. */
#ifndef TL_PYTHON_FILES_DESCRIPTOR_H
#define TL_PYTHON_FILES_DESCRIPTOR_H

#include "python/base/module.h"

extern const tl_py_family tl_py_descriptor_family;

#endif
