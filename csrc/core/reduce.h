/* Reductions over any axes of any layout.
 *
 * Float sums are kept in float64, and those of float64 carry their rounding errors along. How the
 * work is cut up depends only on the layout, so the bits are the same on any number of threads. */
#ifndef TL_CORE_REDUCE_H
#define TL_CORE_REDUCE_H

#include "core/layout.h"

typedef enum {
    TL_SUM,
    TL_PROD,
    TL_MEAN,
    TL_VAR,
    TL_NORM, /* the root of the sum of squares */
    TL_STD,
    TL_MIN,
    TL_MAX,
    TL_ARGMIN,
    TL_ARGMAX,
    TL_ANY,
    TL_ALL,
    TL_REDUCTION_COUNT
} tl_reduction;

typedef struct {
    tl_reduction reduction;
    uint64_t axes;     /* a bit for each axis to reduce */
    double correction; /* for var and std: less than the number of elements reduced */
} tl_reduce_request;

/* Fills `result` with the kept axes in C order. Positions count through the reduced axes in C
 * order. `source` is not empty, and is complex only for sum, mean, any and all; the first two then
 * give complex results and need one axis to spare. Fails if interrupted or out of memory. */
tl_status tl_reduce(char *result, tl_dtype dtype, const tl_array *source, tl_reduce_request request,
                    tl_interrupt *interrupt, tl_error *error);

#endif
