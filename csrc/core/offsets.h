/* Turns integer arrays and masks into the byte offsets that a gather or scatter follows.
 *
 * Offsets are a checked, private copy of an index. So nothing is written before every position is
 * known to be good, and no other thread can spoil one afterwards. */
#ifndef TL_CORE_OFFSETS_H
#define TL_CORE_OFFSETS_H

#include "core/masks.h"

/* Adjacent axes of a tensor, whose elements are numbered in C order. */
typedef struct {
    int first, ndim; /* the number of the first is for messages */
    const int64_t *shape, *strides;
} tl_axes;

typedef enum {
    TL_BOUNDS_RAISE, /* negative positions count from the end */
    TL_BOUNDS_WRAP,
    TL_BOUNDS_CLIP
} tl_bounds;

typedef struct {
    tl_array array; /* of integers or bools */
    tl_axes axes;
    tl_bounds bounds;
} tl_positions;

/* Writes an offset for each position, in C order. Fails with TL_ERROR_INDEX at the first that is
 * out of bounds. */
tl_status tl_offsets_of_positions(int64_t *offsets, const tl_positions *positions,
                                  tl_interrupt *interrupt, tl_error *error);

/* The same for at most TL_OFFSETS_BLOCK of them, from number `first` on, within a task. */
enum { TL_OFFSETS_BLOCK = 1024 };
tl_status tl_offsets_of_block(int64_t *offsets, const tl_positions *positions, int64_t first,
                              int64_t count, tl_error *error);

/* Writes `counts->total` offsets. They are within `axes` even if the mask has changed meanwhile. */
tl_status tl_offsets_of_mask(int64_t *offsets, const tl_array *mask, const tl_mask_counts *counts,
                             tl_axes axes, tl_interrupt *interrupt, tl_error *error);

/* sum = a + b, broadcast. `sum` may be `a`. */
tl_status tl_offsets_add(const tl_array *sum, const tl_array *a, const tl_array *b,
                         tl_interrupt *interrupt, tl_error *error);

#endif
