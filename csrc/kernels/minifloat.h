/* Conversions for the float formats that C has no type for. All round to nearest, and all but
 * float8_e8m0fnu tie to even. They use integers, so the floating-point mode does not change them.
 */
#ifndef TL_KERNELS_MINIFLOAT_H
#define TL_KERNELS_MINIFLOAT_H

#include <fenv.h>
#include <math.h>
#include <string.h>

#include "kernels/kernels.h"

typedef struct {
    int exponent_bits, mantissa_bits;
    uint32_t largest; /* the greatest finite magnitude; the next one is infinity, if there is one */
    uint32_t nan;
    bool is_ieee; /* as in hardware: NaNs keep their payload, and flags are raised */
} tl_minifloat;

#define TL_FLOAT16_FORMAT ((tl_minifloat){5, 10, 0x7bff, 0x7e00, true})

TL_ALWAYS_INLINE double tl_double_from_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

TL_ALWAYS_INLINE uint64_t tl_double_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

TL_ALWAYS_INLINE float tl_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

TL_ALWAYS_INLINE uint32_t tl_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

TL_ALWAYS_INLINE uint32_t tl_select(bool condition, uint32_t chosen, uint32_t otherwise) {
    const uint32_t mask = -(uint32_t)condition;
    return (chosen & mask) | (otherwise & ~mask);
}

/* The "fnuz" formats have their only NaN in the place of negative zero, and no infinity. */
TL_ALWAYS_INLINE bool tl_minifloat_is_fnuz(tl_minifloat format) {
    return format.nan == 1u << (format.exponent_bits + format.mantissa_bits);
}

TL_ALWAYS_INLINE int tl_minifloat_bias(tl_minifloat format) {
    return (1 << (format.exponent_bits - 1)) - (tl_minifloat_is_fnuz(format) ? 0 : 1);
}

/* The conversions select instead of branching, so that loops over them vectorise. */
TL_ALWAYS_INLINE float tl_minifloat_widen(uint32_t bits, tl_minifloat format) {
    const int width = format.exponent_bits + format.mantissa_bits;
    const int bias = tl_minifloat_bias(format), gap = 23 - format.mantissa_bits;
    const float step = tl_float_from_bits((uint32_t)(128 - bias - format.mantissa_bits) << 23);
    uint32_t magnitude = bits & ((1u << width) - 1);
    uint32_t wide = tl_select(magnitude >> format.mantissa_bits,
                              (magnitude << gap) + ((uint32_t)(127 - bias) << 23),
                              tl_float_bits((float)(int32_t)magnitude * step));
    uint32_t nan = 0x7fc00000 | (format.is_ieee ? magnitude << gap : 0);
    const bool is_nan =
        tl_minifloat_is_fnuz(format) ? bits == format.nan : magnitude > format.largest;
    wide = tl_select(is_nan, nan, wide);
    if (format.largest + 1 != format.nan)
        wide = tl_select(magnitude == format.largest + 1, 0x7f800000, wide);
    return tl_float_from_bits(wide | (bits >> width) << 31);
}

TL_ALWAYS_INLINE uint32_t tl_minifloat_narrow(float value, tl_minifloat format) {
    const int width = format.exponent_bits + format.mantissa_bits;
    const int bias = tl_minifloat_bias(format), gap = 23 - format.mantissa_bits;
    uint32_t bits = tl_float_bits(value), magnitude = bits & 0x7fffffff, fraction = bits & 0x7fffff;
    int exponent = (int)(magnitude >> 23) - 127 + bias;
    int normal_exponent = exponent > 1 ? exponent : 1;
    int shift = gap + normal_exponent - exponent;
    shift = shift < 25 ? shift : 25;
    uint32_t exact = fraction + ((uint32_t)normal_exponent << 23);
    uint32_t rounded = (exact + (0x7fffffffu >> (32 - shift)) + (exact >> shift & 1)) >> shift;
    if (format.is_ieee && rounded > format.largest && magnitude < 0x7f800000)
        feraiseexcept(FE_OVERFLOW);
    if (format.is_ieee && rounded >> format.mantissa_bits == 0 && magnitude &&
        rounded << shift != exact)
        feraiseexcept(FE_UNDERFLOW);
    rounded = rounded <= format.largest ? rounded : format.largest + 1;
    uint32_t nan = format.nan | (format.is_ieee ? fraction >> gap : 0);
    uint32_t sign = tl_select(tl_minifloat_is_fnuz(format) && !rounded, 0, bits >> 31);
    return tl_select(magnitude > 0x7f800000, nan, rounded) | sign << width;
}

/* float8_e8m0fnu is the exponent of a float32: 2**-127 to 2**127, and then NaN. */
TL_ALWAYS_INLINE float tl_e8m0_widen(uint32_t bits) {
    return tl_float_from_bits(bits << 23 | tl_select(bits == 0 || bits == 0xff, 1u << 22, 0));
}

/* As in ml_dtypes, ties round up, and what is not positive becomes NaN. */
TL_ALWAYS_INLINE uint32_t tl_e8m0_narrow(float value) {
    const uint32_t bits = tl_float_bits(value);
    const uint32_t rounded = tl_select(bits < 0x600000, 0, (bits + 0x400000) >> 23);
    return tl_select(bits == 0 || bits >= 0x7f800000, 0xff, rounded);
}

/* Rounding to odd drops low bits but remembers, in the last bit kept, that there were some. A
 * second rounding to at least two bits fewer then gives what a single one would have. */
TL_ALWAYS_INLINE uint64_t tl_round_to_odd(uint64_t bits, int dropped) {
    const uint64_t low = (UINT64_C(1) << dropped) - 1;
    return (bits | ((bits & low) + low)) & ~low;
}

/* Keeps 13 bits: two more than float16 has, and few enough for float32's subnormals to hold. */
TL_ALWAYS_INLINE float tl_double_to_odd(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = tl_round_to_odd(bits, 40);
    memcpy(&value, &bits, sizeof value);
    return (float)value;
}

/* A double that is too small for a float32 is still positive. */
TL_ALWAYS_INLINE uint32_t tl_e8m0_narrow_double(double value) {
    const bool is_tiny = isgreater(value, 0) && isless(value, 0x1p-127);
    return tl_select(is_tiny, 0, tl_e8m0_narrow(tl_double_to_odd(value)));
}

/* Makes a 64-bit integer, signed or not, exact as a double. */
TL_ALWAYS_INLINE uint64_t tl_integer_to_odd(uint64_t bits) {
    const uint64_t small = UINT64_C(1) << 53;
    return bits + small < 2 * small ? bits : tl_round_to_odd(bits, 11);
}

/* bfloat16 is the upper half of a float32, which makes its conversions short enough to vectorise.
 */
TL_ALWAYS_INLINE float tl_bfloat16_widen(uint32_t bits) { return tl_float_from_bits(bits << 16); }

TL_ALWAYS_INLINE uint32_t tl_bfloat16_narrow(float value) {
    uint32_t bits = tl_float_bits(value);
    uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return (int32_t)(bits & 0x7fffffff) > 0x7f800000 ? (bits >> 16 & 0x8000) | 0x7fc0 : rounded;
}

#endif
