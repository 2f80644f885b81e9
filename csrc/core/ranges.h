/* Evenly spaced numbers, for arange() and linspace(). */
#ifndef TL_CORE_RANGES_H
#define TL_CORE_RANGES_H

#include "core/layout.h"

/* Element i is start + i * step. Integers wrap round, and floats are computed in float64. */
typedef struct {
    tl_dtype dtype; /* an integer, float32 or float64 */
    int64_t count;
    double start, step; /* for an integer dtype, whole numbers that fit an int64_t */
    bool in_float32;    /* compute a float32 range in float32 instead */
} tl_range;

static inline bool tl_range_supports(tl_dtype dtype) {
    return tl_is_integer(dtype) || dtype == TL_FLOAT32 || dtype == TL_FLOAT64;
}

/* Writes contiguous, aligned elements. Fails part way if `interrupt`, which may be NULL, says stop.
 */
tl_status tl_range_fill(const tl_range *range, char *to, tl_interrupt *interrupt, tl_error *error);

#endif
