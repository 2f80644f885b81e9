/* The elementwise functions whose loops are our own, since NumPy's are missing or slow. */
#ifndef TL_CORE_FUNCTIONS_H
#define TL_CORE_FUNCTIONS_H

#include "core/map.h"
#include "kernels/kernels.h"

/* What such a loop needs to know. It must stay in place for as long as the function is used. */
typedef struct {
    tl_formula formula;
    tl_function inner;
    tl_partial_kernel *kernel;
    _Atomic uint32_t *table;
} tl_loop_context;

/* The function for a formula. Its scalars must be passed as single values. */
tl_function tl_formula_function(tl_loop_context *context, tl_formula formula);

/* Calls `inner` on contiguous blocks, for a loop that is fast, or right, on nothing else. */
tl_function tl_contiguous_function(tl_loop_context *context, tl_function inner);

/* Of one or two floats. `kernel` takes the elements that it can, and `inner` the others. */
tl_function tl_partial_function(tl_loop_context *context, tl_function inner,
                                tl_partial_kernel *kernel);

/* Of one float16 or bfloat16, which have so few values that each result is computed once and then
 * looked up. `table` has TL_TABLE_ENTRIES zeros at first. `inner` may work in a wider dtype. */
enum { TL_TABLE_ENTRIES = 1 << 16 };
tl_function tl_tabulated_function(tl_loop_context *context, tl_function inner, tl_dtype dtype,
                                  _Atomic uint32_t *table);

/* A table holds only while this does. A program may change the rounding, or have tiny numbers
 * flushed to zero as PyTorch can. Asking may raise FE_UNDERFLOW. */
bool tl_has_default_arithmetic(void);

/* True if two functions of float32 or float64 give the same bits for a sample of first inputs. Any
 * further inputs are `other`. NumPy's bits depend on its version and on the processor, so this
 * tells whether a loop of ours may stand in for one of its own. */
bool tl_functions_agree(const tl_function *a, const tl_function *b, double other);

#endif
