/* Running totals, above the fold kernel. That kernel works across many totals at once, so a few
 * totals of many elements are spread over lanes first, and the lanes are then folded in turn. */
#ifndef TL_CORE_TOTALS_H
#define TL_CORE_TOTALS_H

#include "core/dtype.h"
#include "kernels/kernels.h"

/* Totals and extras have 8 bytes of room for each of `width`. Results depend only on the calls
 * made.
 */

static inline bool tl_fold_finds_position(tl_fold_operation operation) {
    return operation == TL_FOLD_ARGMIN || operation == TL_FOLD_ARGMAX;
}

/* The dtype of a fold's totals. */
tl_dtype tl_totals_dtype(const tl_fold *fold);

/* Sets the totals, and the extras that are used, to those of no rows. A minimum or maximum has no
 * such value: its totals are set to the first of the rows. */
void tl_totals_start(const tl_fold *fold);

/* Calls the kernel that suits, within a task. It is fast at any width if the rows follow each
 * other. A sum of runs may also be of float16. */
void tl_totals_add(const tl_fold *fold);

/* Sets the totals from those of consecutive parts of the work. Each part has `width` totals, then
 * as many extras, in 8 bytes apiece. */
void tl_totals_merge(const tl_fold *fold, const char *parts, int64_t count);

#endif
