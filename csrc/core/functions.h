/* The elementwise functions whose loops are our own, since NumPy's are missing or slow. */
#ifndef TL_CORE_FUNCTIONS_H
#define TL_CORE_FUNCTIONS_H

#include "core/map.h"
#include "kernels/kernels.h"

/* where(condition, x, y) for one dtype. */
tl_function tl_choice_function(tl_dtype dtype);

/* Of two float16. */
tl_function tl_half_function(tl_arithmetic operation);

#endif
