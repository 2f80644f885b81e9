/* Calls into core/masks.h. */
#ifndef TL_PYTHON_MASKS_H
#define TL_PYTHON_MASKS_H

#include "core/masks.h"
#include "python/base/tensor.h"

/* `mask` is a pin. */
bool tl_py_count_mask(tl_mask_counts *counts, const tl_tensor *mask);

/* source[mask], for a contiguous `source`, and a pin of a mask of its shape. */
tl_tensor *tl_py_compress(const tl_tensor *source, const tl_tensor *mask);

/* Writes `source`, of `target`'s dtype, where `mask` is true. Returns 1; or 0, with nothing done,
 * if the two do not broadcast to `target` or that overlaps itself; or -1. */
int tl_py_copy_where(const tl_tensor *target, const tl_tensor *source, const tl_tensor *mask);

#endif
