/* Finds the true elements of a mask: bytes that are not zero.
 *
 * A mask is counted first and read again later. Another thread may change it in between, so what
 * follows the count gives exactly that many elements, all within the mask's shape. */
#ifndef TL_CORE_MASKS_H
#define TL_CORE_MASKS_H

#include "core/layout.h"

enum { TL_MASK_PARTS = 64 };

/* How many true elements come before each part of a mask. */
typedef struct {
    int64_t part_size, parts, total, before[TL_MASK_PARTS + 1];
} tl_mask_counts;

/* Only this also takes wider integers, and floats other than float8. */
tl_status tl_count_mask(tl_mask_counts *counts, const tl_array *mask, tl_interrupt *interrupt,
                        tl_error *error);

/* True elements that lie close together. Their numbers in C order are `first + steps[i]`. */
typedef struct {
    int64_t before; /* how many true elements come earlier */
    int64_t first, count;
    const uint8_t *steps;
} tl_true_block;

typedef void tl_true_visitor(tl_true_block block, const void *context);

/* Shows every true element to `visitor`, on several threads. */
tl_status tl_visit_true(const tl_array *mask, const tl_mask_counts *counts,
                        tl_true_visitor *visitor, const void *context, tl_interrupt *interrupt,
                        tl_error *error);

/* For each of the mask's axes, of which it has some, writes where the true elements are along it.
 */
tl_status tl_mask_coordinates(int64_t *const *coordinates, const tl_array *mask,
                              const tl_mask_counts *counts, tl_interrupt *interrupt,
                              tl_error *error);

/* Packs the elements of a contiguous `source`, of the mask's shape, where the mask is true. */
tl_status tl_compress(char *target, const tl_array *source, const tl_array *mask,
                      const tl_mask_counts *counts, tl_interrupt *interrupt, tl_error *error);

/* Copies where the mask is true, and does not touch the other elements. `target` does not overlap
 * itself. `source` has its dtype; that and `mask` broadcast to its shape, and may overlap it. Fails
 * with nothing written. */
tl_status tl_copy_where(const tl_array *target, tl_array source, tl_array mask, tl_error *error);

#endif
