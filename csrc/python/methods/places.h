/* Calls into core/places.h. */
#ifndef TL_PYTHON_PLACES_H
#define TL_PYTHON_PLACES_H

#include "core/places.h"
#include "python/base/tensor.h"

/* tl_py_operand(), as a pin. */
tl_tensor *tl_py_pinned_operand(tl_py_state *state, PyObject *object, tl_dtype hint);

/* A new tensor of the elements. All that `places` points to is pinned. Returns NULL with no
 * exception if a position is out of bounds, for the general way of indexing to say which. */
tl_tensor *tl_py_take_places(tl_py_state *state, const tl_places *places);

#endif
