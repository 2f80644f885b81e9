/* Start-up of the core. */
#ifndef TL_CORE_RUNTIME_H
#define TL_CORE_RUNTIME_H

#include "core/error.h"

/* Picks the kernels and thread count from TENSORLIB_SIMD, TENSORLIB_NUM_THREADS and
 * OMP_NUM_THREADS, and makes the core safe across fork. Call it before anything else, from one
 * thread. After a success further calls do nothing. */
tl_status tl_runtime_init(tl_error *error);

#endif
