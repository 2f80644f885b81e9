/* The formulas as plain C, but for arithmetic. Each instruction set inlines these loops into a
 * function of its own, and the compiler vectorises them for that set. */
#ifndef TL_KERNELS_FORMULA_LOOPS_H
#define TL_KERNELS_FORMULA_LOOPS_H

#include "kernels/fold_loops.h"
#include "kernels/variants.h"

#define TL_EACH_ELEMENT TL_INDEPENDENT for (int64_t i = 0; i < count; i++)

/* Choosing by bits leaves the compiler no branch to make. */
#define TL_PICK(Bits, condition, chosen, otherwise)                                                \
    (Bits)((otherwise) ^ (((chosen) ^ (otherwise)) & -(Bits)(condition)))

#define TL_PARAMETER(Type, name, place)                                                            \
    Type name;                                                                                     \
    memcpy(&(name), formula->parameters[place], sizeof(name))

/* Complex numbers are aligned only as their parts are. */
#define TL_CHOOSE_LOOP(Bits, parts)                                                                \
    TL_EACH_ELEMENT {                                                                              \
        typedef Bits unaligned __attribute__((aligned(1)));                                        \
        for (int64_t part = 0; part < (parts); part++) {                                           \
            const int64_t at = i * (parts) + part;                                                 \
            const Bits a = ((const unaligned *)x)[at], b = ((const unaligned *)y)[at];             \
            ((unaligned *)to)[at] = TL_PICK(Bits, condition[i] != 0, a, b);                        \
        }                                                                                          \
    }                                                                                              \
    return

TL_ALWAYS_INLINE void tl_choose_loops(tl_dtype dtype, const char *condition, const char *x,
                                      const char *y, char *to, int64_t count) {
#define TL_ITEMSIZE_OF(constant, number, name, kind, itemsize, ...) [constant] = (itemsize),
    static const uint8_t ITEMSIZES[] = {TL_EACH_DTYPE(TL_ITEMSIZE_OF)};
    switch (ITEMSIZES[dtype]) {
    case 1: TL_CHOOSE_LOOP(uint8_t, 1);
    case 2: TL_CHOOSE_LOOP(uint16_t, 1);
    case 4: TL_CHOOSE_LOOP(uint32_t, 1);
    case 8: TL_CHOOSE_LOOP(uint64_t, 1);
    default: TL_CHOOSE_LOOP(uint64_t, 2);
    }
}

/* Both 16-bit floats are compared as integers. They differ only in the bits of infinity. */
TL_ALWAYS_INLINE int16_t tl_half_infinity(tl_dtype dtype) {
    return dtype == TL_FLOAT16 ? 0x7c00 : 0x7f80;
}

TL_ALWAYS_INLINE int16_t tl_half_magnitude(int16_t bits) { return (int16_t)(bits & INT16_MAX); }

/* Ordered as the numbers are, with both zeros equal. */
TL_ALWAYS_INLINE int16_t tl_half_rank(int16_t bits) {
    const int16_t sign = (int16_t)(bits >> 15);
    return (int16_t)((tl_half_magnitude(bits) ^ sign) - sign);
}

/* `kept`, unless `other` is NaN or greater. A `flip` of the sign bit makes that less. */
TL_ALWAYS_INLINE int16_t tl_half_extreme(int16_t kept, int16_t other, int16_t flip,
                                         int16_t infinity) {
    const int16_t kept_rank = tl_half_rank((int16_t)(kept ^ flip));
    const int16_t other_rank = tl_half_rank((int16_t)(other ^ flip));
    const int16_t winner = other_rank > kept_rank ? other : kept;
    const int16_t unless_nan = tl_half_magnitude(other) > infinity ? other : winner;
    return tl_half_magnitude(kept) > infinity ? kept : unless_nan;
}

TL_ALWAYS_INLINE void tl_half_extreme_loop(const tl_formula *formula, char *const *data,
                                           int64_t count) {
    const bool swaps = formula->dtype == TL_BFLOAT16;
    const int16_t *kept = (const int16_t *)data[swaps], *other = (const int16_t *)data[!swaps];
    int16_t *to = (int16_t *)data[2];
    const int16_t flip = formula->operation == TL_OP_MINIMUM ? INT16_MIN : 0;
    const int16_t infinity = tl_half_infinity(formula->dtype);
    TL_EACH_ELEMENT to[i] = tl_half_extreme(kept[i], other[i], flip, infinity);
}

TL_ALWAYS_INLINE void tl_half_sign_loop(tl_operation operation, char *const *data, int64_t count) {
    const uint16_t *x = (const uint16_t *)data[0], sign = 0x8000;
    uint16_t *to = (uint16_t *)data[1];
    const uint16_t set_first = operation == TL_OP_ABSOLUTE ? sign : 0;
    TL_EACH_ELEMENT to[i] = (uint16_t)((x[i] | set_first) ^ sign);
}

TL_ALWAYS_INLINE void tl_half_clip_loop(tl_dtype dtype, char *const *data, int64_t count) {
    const int16_t *x = (const int16_t *)data[0], infinity = tl_half_infinity(dtype);
    const int16_t low = *(const int16_t *)data[1], high = *(const int16_t *)data[2];
    int16_t *to = (int16_t *)data[3];
    TL_EACH_ELEMENT {
        const int16_t raised = tl_half_extreme(x[i], low, 0, infinity);
        to[i] = tl_half_extreme(raised, high, INT16_MIN, infinity);
    }
}

#define TL_CLIP_LOOP(Type, unused)                                                                 \
    {                                                                                              \
        const Type *x = (const Type *)data[0];                                                     \
        const Type low = *(const Type *)data[1], high = *(const Type *)data[2];                    \
        __typeof__(Type) *to = (Type *)data[3];                                                    \
        if (!TL_IS_NUMBER(low) || !TL_IS_NUMBER(high)) {                                           \
            tl_kernels.fill(data[3], data[1 + TL_IS_NUMBER(low)], count, sizeof low, false);       \
            return;                                                                                \
        }                                                                                          \
        TL_EACH_ELEMENT {                                                                          \
            const Type raised = x[i] < low ? low : x[i];                                           \
            to[i] = raised > high ? high : raised;                                                 \
        }                                                                                          \
    }                                                                                              \
    return

#define TL_NAN_TO_NUM_LOOP(Bits, most, infinity_bits)                                              \
    {                                                                                              \
        const Bits *x = (const Bits *)data[0], infinity = (infinity_bits);                         \
        __typeof__(Bits) *to = (Bits *)data[1];                                                    \
        TL_PARAMETER(Bits, for_nan, 0);                                                            \
        TL_PARAMETER(Bits, highest, 1);                                                            \
        TL_PARAMETER(Bits, lowest, 2);                                                             \
        TL_EACH_ELEMENT {                                                                          \
            const Bits magnitude = (Bits)(x[i] & (most)), limit = x[i] < 0 ? lowest : highest;     \
            const Bits number = magnitude == infinity ? limit : x[i];                              \
            to[i] = magnitude > infinity ? for_nan : number;                                       \
        }                                                                                          \
    }                                                                                              \
    return

#define TL_DEFINE_FLOAT_LOOPS(Float, absolute, nearest)                                            \
    TL_ALWAYS_INLINE void tl_##Float##_is_close(const tl_formula *formula, const Float *x,         \
                                                const Float *y, uint8_t *to, int64_t count) {      \
        TL_PARAMETER(Float, rtol, 0);                                                              \
        TL_PARAMETER(Float, atol, 1);                                                              \
        TL_PARAMETER(Float, equal_nan, 2);                                                         \
        const int nan_counts = equal_nan != 0;                                                     \
        TL_EACH_ELEMENT {                                                                          \
            const Float a = x[i], b = y[i];                                                        \
            const int is_near = absolute(a - b) <= atol + rtol * absolute(b);                      \
            const int are_nan = !TL_IS_NUMBER(a) & !TL_IS_NUMBER(b);                               \
            to[i] = (uint8_t)((is_near & (absolute(b) < (Float)INFINITY)) | (a == b) |             \
                              (are_nan & nan_counts));                                             \
        }                                                                                          \
    }                                                                                              \
    TL_ALWAYS_INLINE void tl_##Float##_loops(const tl_formula *formula, char *const *data,         \
                                             int64_t count) {                                      \
        const Float *x = (const Float *)data[0];                                                   \
        __typeof__(Float) *to = (Float *)data[1];                                                  \
        TL_PARAMETER(Float, scale, 0);                                                             \
        if (formula->operation == TL_OP_SIGN)                                                      \
            TL_EACH_ELEMENT to[i] = TL_UNLESS_NAN(x[i], (Float)((x[i] > 0) - (x[i] < 0)));         \
        else if (formula->operation == TL_OP_ROUND)                                                \
            TL_EACH_ELEMENT to[i] = nearest(x[i] * scale) / scale;                                 \
        else if (formula->operation == TL_OP_ROUND_TO_TENS)                                        \
            TL_EACH_ELEMENT to[i] = nearest(x[i] / scale) * scale;                                 \
        else                                                                                       \
            tl_##Float##_is_close(formula, x, (const Float *)data[1], (uint8_t *)data[2], count);  \
    }
TL_DEFINE_FLOAT_LOOPS(float, fabsf, rintf)
TL_DEFINE_FLOAT_LOOPS(double, fabs, rint)

TL_ALWAYS_INLINE void tl_formula_loops(const tl_formula *formula, char *const *data,
                                       int64_t count) {
    const tl_dtype dtype = formula->dtype;
    switch (formula->operation) {
    case TL_OP_MAXIMUM:
    case TL_OP_MINIMUM: tl_half_extreme_loop(formula, data, count); return;
    case TL_OP_NEGATIVE:
    case TL_OP_ABSOLUTE: tl_half_sign_loop(formula->operation, data, count); return;
    case TL_OP_CHOOSE: tl_choose_loops(dtype, data[0], data[1], data[2], data[3], count); return;
    case TL_OP_CLIP:
        if (dtype != TL_FLOAT16 && dtype != TL_BFLOAT16)
            TL_FOR_ORDERED_DTYPE(dtype, TL_CLIP_LOOP, 0)
        tl_half_clip_loop(dtype, data, count);
        return;
    case TL_OP_NAN_TO_NUM:
        switch (dtype) {
        case TL_FLOAT32: TL_NAN_TO_NUM_LOOP(int32_t, INT32_MAX, 0xff << 23);
        case TL_FLOAT64: TL_NAN_TO_NUM_LOOP(int64_t, INT64_MAX, INT64_C(0x7ff) << 52);
        default: TL_NAN_TO_NUM_LOOP(int16_t, INT16_MAX, tl_half_infinity(dtype));
        }
    default:
        if (dtype == TL_FLOAT32)
            tl_float_loops(formula, data, count);
        else
            tl_double_loops(formula, data, count);
    }
}

#endif
