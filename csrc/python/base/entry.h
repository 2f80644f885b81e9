/* Without the GIL, each method and property of Tensor gets a snapshot for `self` (see tensor.h).
 * These put that step in front of a definition. With the GIL they change nothing. */
#ifndef TL_PYTHON_ENTRY_H
#define TL_PYTHON_ENTRY_H

#include "python/base/state.h"

enum { TL_MAX_MEMBERS = 256 };

/* `number` is below TL_MAX_MEMBERS, and no two methods have the same. */
PyMethodDef tl_py_enter_method(const PyMethodDef *method, int number);

/* `property` must last as long as the type. */
PyGetSetDef tl_py_enter_property(const PyGetSetDef *property);

#endif
