/* Repeating each slice along an axis by a count of its own. */
#ifndef TL_CORE_REPEAT_H
#define TL_CORE_REPEAT_H

#include "core/moves.h"

typedef struct {
    const int64_t *counts;
    int64_t extent, total;
    int64_t *starts; /* the sum of the counts before each group of them */
} tl_repeats;

/* Adds up the counts, and refuses a negative one. The caller frees `repeats->starts`, even on
 * failure. */
tl_status tl_repeats_init(tl_repeats *repeats, const int64_t *counts, int64_t extent,
                          tl_error *error);

/* The source is contiguous. If another thread changes the counts meanwhile, the target's elements
 * are unspecified, but nothing outside it is written. */
tl_status tl_move_repeated_by(const tl_move *move, int axis, const tl_repeats *repeats);

#endif
