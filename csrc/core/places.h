/* Reads and writes single elements straight by their positions, with no offsets in between.
 *
 * Another thread may be changing the positions. So each is read once for each use, and checked
 * then. One that is out of bounds gives TL_ERROR_INDEX, without saying which it is. */
#ifndef TL_CORE_PLACES_H
#define TL_CORE_PLACES_H

#include "core/layout.h"

/* Positions along one axis of a tensor. */
typedef struct {
    tl_array positions; /* int64 */
    int64_t size, stride;
} tl_axis_index;

/* Each element is at its place in `base`, and then further along each indexed axis. `base` is not
 * empty, and stands still along those axes. The positions broadcast to its shape. */
typedef struct {
    tl_array base;
    bool from_end; /* negative positions are allowed, and count from there */
    int count;
    tl_axis_index indices[2];
} tl_places;

/* `target` is new memory of base's shape and dtype. After a failure it is partly written. */
tl_status tl_take_places(const tl_array *target, const tl_places *source, tl_interrupt *interrupt,
                         tl_error *error);

/* These two are for one index, whose places can repeat only along `axis` of base. They are visited
 * in that order. `source` has base's dtype and broadcasts to its shape. Neither it nor the index
 * overlaps the tensor. After a failure nothing is written. */
tl_status tl_put_places(const tl_places *target, int axis, const tl_array *source, tl_error *error);
tl_status tl_add_to_places(const tl_places *target, int axis, const tl_array *source,
                           tl_error *error);

/* Adds to `counts` how often each of `length` positions occurs in a contiguous `index`. */
tl_status tl_count_places(int64_t *counts, int64_t length, const tl_array *index, tl_error *error);

/* The dtypes of tl_add_to_places(). */
static inline bool tl_can_add_to_places(tl_dtype dtype) {
    return tl_is_integer(dtype) || dtype == TL_FLOAT32 || dtype == TL_FLOAT64;
}

#endif
