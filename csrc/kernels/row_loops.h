/* Arithmetic on many short rows, in the compiler's vectors. Each instruction set inlines it. */
#ifndef TL_KERNELS_ROW_LOOPS_H
#define TL_KERNELS_ROW_LOOPS_H

#include "kernels/fold_loops.h"

/* The last vector of a row overlaps its neighbour. It is made first, since the result may be an
 * input. A single value becomes a vector that the loop does not leave. */
#define TL_ROWS_LOOP(Type, combine)                                                                \
    for (int64_t row = 0; row < r.count; row++) {                                                  \
        typedef Type vector                                                                        \
            __attribute__((vector_size(TL_LEAST_ROW_BYTES), aligned(1), may_alias));               \
        const char *x = r.x + row * r.x_stride, *y = r.y + row * r.y_stride;                       \
        char *to = r.to + row * r.to_stride;                                                       \
        vector single = {0};                                                                       \
        for (size_t i = 0; i < sizeof single / sizeof(Type); i++)                                  \
            single[i] = *(const Type *)(r.is_x_single ? x : y);                                    \
        if (r.is_x_single) x = (const char *)&single;                                              \
        if (r.is_y_single) y = (const char *)&single;                                              \
        const vector end = combine(TL_VECTOR_AT(x, last), TL_VECTOR_AT(y, last));                  \
        for (int64_t at = 0; at < last; at += TL_LEAST_ROW_BYTES)                                  \
            *(vector *)(to + at) = combine(TL_VECTOR_AT(x, at), TL_VECTOR_AT(y, at));              \
        *(vector *)(to + last) = end;                                                              \
    }                                                                                              \
    return

#define TL_VECTOR_AT(input, at) (*(const vector *)((input) + ((at) & input##_mask)))
#define TL_MINUS(a, b) ((a) - (b))
#define TL_OVER(a, b) ((a) / (b))

#define TL_ROWS_UNLESS_DIVIDING(Type)                                                              \
    switch (r.operation) {                                                                         \
    case TL_OP_ADD: TL_ROWS_LOOP(Type, TL_PLUS);                                                   \
    case TL_OP_SUBTRACT: TL_ROWS_LOOP(Type, TL_MINUS);                                             \
    case TL_OP_MULTIPLY: TL_ROWS_LOOP(Type, TL_TIMES);                                             \
    default: break;                                                                                \
    }

TL_ALWAYS_INLINE void tl_row_loops(const tl_rows r) {
    const int64_t last = r.nbytes - TL_LEAST_ROW_BYTES;
    const int64_t x_mask = r.is_x_single ? 0 : -1, y_mask = r.is_y_single ? 0 : -1;
    switch (r.dtype) {
    case TL_FLOAT32: TL_ROWS_UNLESS_DIVIDING(float) TL_ROWS_LOOP(float, TL_OVER);
    case TL_FLOAT64: TL_ROWS_UNLESS_DIVIDING(double) TL_ROWS_LOOP(double, TL_OVER);
    case TL_INT32:
    case TL_UINT32: TL_ROWS_UNLESS_DIVIDING(uint32_t) return;
    default: TL_ROWS_UNLESS_DIVIDING(uint64_t) return;
    }
}

#endif
