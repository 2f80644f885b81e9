/* Elementwise functions, on the one loop. */
#ifndef TL_CORE_MAP_H
#define TL_CORE_MAP_H

#include "core/loop.h"
#include "kernels/formulas.h"

typedef struct {
    tl_inner_loop *loop; /* takes its result last, as NumPy's do */
    void *context;
    int inputs;
    int cost;                         /* of an element, in units of moving it; at least 1 */
    tl_dtype dtypes[TL_MAX_OPERANDS]; /* those of the loop: its inputs, then its result */
    bool has_row_kernel; /* for `operation`, which takes short rows in place of the loop */
    tl_operation operation;
} tl_function;

/* The inputs broadcast to `target`'s shape, and all operands are cast from and to the function's
 * dtypes. If they overlap, the result is as if the inputs had been copied first. Fails with nothing
 * written if such a copy cannot be allocated, or part way if interrupted. */
tl_status tl_map(const tl_function *function, const tl_array *target, const tl_array *inputs,
                 tl_interrupt *interrupt, tl_error *error);

#endif
