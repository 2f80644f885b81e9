/* Running sums and products. Each is taken in order, one element after another, so the bits are
 * NumPy's on any number of threads. The speed comes from advancing many of them together. */
#ifndef TL_CORE_SCAN_H
#define TL_CORE_SCAN_H

#include "core/layout.h"

enum { TL_SCAN_FLAT = -1 };

typedef struct {
    bool multiplies;
    int axis;             /* or TL_SCAN_FLAT, for all the elements in C order */
    bool include_initial; /* the results start with a 0 or 1, so their axis is longer by one */
} tl_scan_request;

/* True for 64-bit integers, float16, float32 and float64, and for sums of complex numbers. */
bool tl_can_scan(tl_dtype dtype, bool multiplies);

/* Fills the contiguous `result`, which lies apart from `source`. That is not empty, and is cast to
 * `dtype` first. Fails if interrupted or out of memory. */
tl_status tl_scan(char *result, tl_dtype dtype, const tl_array *source, tl_scan_request request,
                  tl_interrupt *interrupt, tl_error *error);

#endif
