/* Every fold as plain C. Each instruction set inlines these loops into functions of its own, and
 * the compiler vectorises them across the totals. No sum is reordered, so all sets give the same
 * bits. */
#ifndef TL_KERNELS_FOLD_LOOPS_H
#define TL_KERNELS_FOLD_LOOPS_H

#include <math.h>
#include <string.h>

#include "kernels/minifloat.h"

TL_ALWAYS_INLINE double tl_double_masked(double value, uint64_t mask) {
    return tl_double_from_bits(tl_double_bits(value) & mask);
}

/* Knuth's two-sum: `*lost` collects what rounding takes from `*total`. Near and past overflow it
 * works on zeros, or it would make NaNs and raise flags of its own. */
TL_ALWAYS_INLINE void tl_add_exactly(double *total, double *lost, double term) {
    const uint64_t huge = UINT64_C(0x7fc) << 52;
    const double sum = *total + term;
    const uint64_t mask = (tl_double_bits(sum) & huge) == huge ? 0 : UINT64_MAX;
    const double a = tl_double_masked(*total, mask), b = tl_double_masked(term, mask);
    const double s = tl_double_masked(sum, mask), b_taken = s - a;
    *lost += (a - (s - b_taken)) + (b - b_taken);
    *total = sum;
}

TL_ALWAYS_INLINE double tl_square(double x) { return x * x; }

#define TL_ELEMENT(In, part) (((const In *)(data + (row + (part) * quarter) * stride))[j])

#define TL_AS_IS(x) (x)
#define TL_DEVIATION(x) tl_square((x) - centers[j])

#define TL_PLUS(a, b) ((a) + (b))
#define TL_TIMES(a, b) ((a) * (b))
/* The builtin, because musl's isnan() takes a number apart. */
#define TL_IS_NUMBER(x)                                                                            \
    _Generic(x,                                                                                    \
        float: !__builtin_isnan((float)(x)),                                                       \
        double: !__builtin_isnan((double)(x)),                                                     \
        default: true)
/* True if `a` replaces `b`. A NaN replaces all but a NaN. */
#define TL_IS_LESS(a, b) (!((a) >= (b)) & TL_IS_NUMBER(b))
#define TL_IS_MORE(a, b) (!((a) <= (b)) & TL_IS_NUMBER(b))

/* `otherwise`, unless `x` is NaN. Choosing by bits leaves the compiler no branch to make. */
#define TL_DEFINE_UNLESS_NAN(Float, Bits)                                                          \
    TL_ALWAYS_INLINE Float tl_##Float##_unless_nan(Float x, Float otherwise) {                     \
        union {                                                                                    \
            Float value;                                                                           \
            Bits bits;                                                                             \
        } a = {x}, b = {otherwise};                                                                \
        b.bits ^= (a.bits ^ b.bits) & -(Bits)(__builtin_isnan(x) != 0);                            \
        return b.value;                                                                            \
    }
TL_DEFINE_UNLESS_NAN(float, uint32_t)
TL_DEFINE_UNLESS_NAN(double, uint64_t)

#define TL_UNLESS_NAN(x, otherwise)                                                                \
    _Generic(x,                                                                                    \
        float: tl_float_unless_nan((float)(x), (float)(otherwise)),                                \
        double: tl_double_unless_nan((double)(x), (double)(otherwise)),                            \
        default: (otherwise))
#define TL_LEAST(a, b) TL_UNLESS_NAN(a, (a) < (b) ? (a) : (b))
#define TL_MOST(a, b) TL_UNLESS_NAN(a, (a) > (b) ? (a) : (b))

/* How a term reaches its total. */
#define TL_COMBINE_INTO(Total, combine, term)                                                      \
    ((Total *)totals)[j] = combine(term, ((Total *)totals)[j])
#define TL_ADD_EXACTLY(Total, combine, term)                                                       \
    tl_add_exactly((double *)totals + j, (double *)extras + j, term)
#define TL_ADD_WIDELY(Total, combine, term) ((uint64_t *)totals)[j] += (term)

/* A row from each quarter at a time. So each total is loaded and stored a quarter as often, and
 * memory serves four streams faster than one. */
#define TL_FOLD_LOOP(Total, In, term, combine, update)                                             \
    for (; row < quarter; row++) {                                                                 \
        for (int64_t j = 0; j < width; j++) {                                                      \
            const Total a = term((Total)TL_ELEMENT(In, 0)), b = term((Total)TL_ELEMENT(In, 1));    \
            const Total c = term((Total)TL_ELEMENT(In, 2)), d = term((Total)TL_ELEMENT(In, 3));    \
            const Total ab = combine(a, b), cd = combine(c, d), all = combine(ab, cd);             \
            update(Total, combine, all);                                                           \
        }                                                                                          \
    }                                                                                              \
    for (row = 4 * quarter; row < rows; row++) {                                                   \
        for (int64_t j = 0; j < width; j++) {                                                      \
            const Total a = term((Total)TL_ELEMENT(In, 0));                                        \
            update(Total, combine, a);                                                             \
        }                                                                                          \
    }                                                                                              \
    return

#define TL_EXTREME_LOOP(In, combine) TL_FOLD_LOOP(In, In, TL_AS_IS, combine, TL_COMBINE_INTO)

#define TL_POSITION_LOOP(In, replaces)                                                             \
    for (; row < rows; row++) {                                                                    \
        for (int64_t j = 0; j < width; j++) {                                                      \
            const In x = TL_ELEMENT(In, 0), best = ((In *)totals)[j];                              \
            const int64_t where = ((int64_t *)extras)[j], mask = -(int64_t)replaces(x, best);      \
            ((In *)totals)[j] = replaces(x, best) ? x : best;                                      \
            ((int64_t *)extras)[j] = where ^ ((where ^ (fold->first + row)) & mask);               \
        }                                                                                          \
    }                                                                                              \
    return

#define TL_FOR_ORDERED_DTYPE(dtype, loop, ...)                                                     \
    switch (dtype) {                                                                               \
    case TL_INT8: loop(int8_t, __VA_ARGS__);                                                       \
    case TL_INT16: loop(int16_t, __VA_ARGS__);                                                     \
    case TL_INT32: loop(int32_t, __VA_ARGS__);                                                     \
    case TL_INT64: loop(int64_t, __VA_ARGS__);                                                     \
    case TL_UINT16: loop(uint16_t, __VA_ARGS__);                                                   \
    case TL_UINT32: loop(uint32_t, __VA_ARGS__);                                                   \
    case TL_UINT64: loop(uint64_t, __VA_ARGS__);                                                   \
    case TL_FLOAT32: loop(float, __VA_ARGS__);                                                     \
    case TL_FLOAT64: loop(double, __VA_ARGS__);                                                    \
    default: loop(uint8_t, __VA_ARGS__);                                                           \
    }

TL_ALWAYS_INLINE void tl_finish_loops(double *restrict totals, const double *restrict errors,
                                      int64_t count, double divisor) {
    if (divisor == 1)
        for (int64_t i = 0; i < count; i++) totals[i] += errors[i];
    else
        for (int64_t i = 0; i < count; i++) totals[i] = (totals[i] + errors[i]) / divisor;
}

TL_ALWAYS_INLINE void tl_fold_loops(const tl_fold *fold, void *restrict totals,
                                    void *restrict extras, const double *restrict centers,
                                    const char *restrict data) {
    const int64_t rows = fold->rows, width = fold->width, stride = fold->stride;
    const int64_t quarter = rows / 4;
    const tl_dtype dtype = fold->dtype;
    int64_t row = 0;
    switch (fold->operation) {
    case TL_FOLD_SUM:
        switch (dtype) {
        case TL_FLOAT32: TL_FOLD_LOOP(double, float, TL_AS_IS, TL_PLUS, TL_COMBINE_INTO);
        case TL_FLOAT64: TL_FOLD_LOOP(double, double, TL_AS_IS, TL_PLUS, TL_ADD_EXACTLY);
        case TL_UINT8: TL_FOLD_LOOP(uint16_t, uint8_t, TL_AS_IS, TL_PLUS, TL_ADD_WIDELY);
        default: TL_FOLD_LOOP(uint64_t, uint64_t, TL_AS_IS, TL_PLUS, TL_COMBINE_INTO);
        }
    case TL_FOLD_SQUARES:
        switch (dtype) {
        case TL_FLOAT32: TL_FOLD_LOOP(double, float, TL_DEVIATION, TL_PLUS, TL_COMBINE_INTO);
        default: TL_FOLD_LOOP(double, double, TL_DEVIATION, TL_PLUS, TL_ADD_EXACTLY);
        }
    case TL_FOLD_PRODUCT:
        switch (dtype) {
        case TL_FLOAT32: TL_FOLD_LOOP(double, float, TL_AS_IS, TL_TIMES, TL_COMBINE_INTO);
        case TL_FLOAT64: TL_FOLD_LOOP(double, double, TL_AS_IS, TL_TIMES, TL_COMBINE_INTO);
        default: TL_FOLD_LOOP(uint64_t, uint64_t, TL_AS_IS, TL_TIMES, TL_COMBINE_INTO);
        }
    case TL_FOLD_MIN: TL_FOR_ORDERED_DTYPE(dtype, TL_EXTREME_LOOP, TL_LEAST)
    case TL_FOLD_MAX: TL_FOR_ORDERED_DTYPE(dtype, TL_EXTREME_LOOP, TL_MOST)
    case TL_FOLD_ARGMIN: TL_FOR_ORDERED_DTYPE(dtype, TL_POSITION_LOOP, TL_IS_LESS)
    case TL_FOLD_ARGMAX: TL_FOR_ORDERED_DTYPE(dtype, TL_POSITION_LOOP, TL_IS_MORE)
    }
}

#endif
