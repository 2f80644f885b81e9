/* Puts stored elements into a target of any layout and dtype, as their bytes come by. */
#ifndef TL_IO_UNPACK_H
#define TL_IO_UNPACK_H

#include "core/layout.h"

/* Its axes are sorted by their stored strides, longest first, and none of those is negative. */
typedef struct {
    tl_dtype stored_dtype, dtype;
    int ndim, conversions;
    int64_t target_shift; /* from element 0 to the one that is stored first */
    int64_t extent;       /* of the stored bytes */
    int64_t *shape, *stored_strides, *strides;
    int64_t dims[];
} tl_unpacker;

/* For non-empty arrays of one shape, whose addresses do not matter. The caller frees it. NULL if
 * there is no memory. */
tl_unpacker *tl_unpacker_new(const tl_array *stored, int conversions, const tl_array *target);

/* Unpacks the elements that start within bytes [begin, end) of the extent. `bytes` has those from
 * `begin` on, with all of the last element. `to` is the place of the element that is stored first.
 */
tl_status tl_unpack(const tl_unpacker *unpacker, char *to, const char *bytes, int64_t begin,
                    int64_t end, tl_error *error);

#endif
