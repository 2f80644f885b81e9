/* Copying many arrays into their parts of one, as concat and stack do. */
#ifndef TL_CORE_JOIN_H
#define TL_CORE_JOIN_H

#include "core/layout.h"

/* The sources follow each other along `axis` of `target`, which they fill and do not overlap. They
 * have its number of dimensions and may have any dtypes. Fails if interrupted, or with nothing
 * written. */
tl_status tl_join(const tl_array *target, const tl_array *sources, int64_t count, int axis,
                  tl_interrupt *interrupt, tl_error *error);

#endif
