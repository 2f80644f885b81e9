/* Every direct cast as plain C. Each instruction set inlines these loops into functions of its
 * own, and the compiler vectorises them for that set. */
#ifndef TL_KERNELS_CAST_LOOPS_H
#define TL_KERNELS_CAST_LOOPS_H

#include "kernels/minifloat.h"

/* Writes `result`, an expression of the element `x`, for each element. None need be aligned. */
#define TL_CAST_LOOP(To, From, result)                                                             \
    for (int64_t i = 0; i < count; i++) {                                                          \
        typedef From unaligned_from __attribute__((aligned(1)));                                   \
        typedef To unaligned_to __attribute__((aligned(1)));                                       \
        const From x = ((const unaligned_from *)from)[i];                                          \
        ((unaligned_to *)to)[i] = (To)(result);                                                    \
    }                                                                                              \
    break

/* Narrow integers go through a wide signed one, so that scalar and vector code wrap alike. */
#define TL_CAST_TO_C_TYPES(From, value)                                                            \
    switch (to_dtype) {                                                                            \
    case TL_BOOL: TL_CAST_LOOP(uint8_t, From, (value) != 0);                                       \
    case TL_INT8:                                                                                  \
    case TL_UINT8: TL_CAST_LOOP(uint8_t, From, (int32_t)(value));                                  \
    case TL_INT16:                                                                                 \
    case TL_UINT16: TL_CAST_LOOP(uint16_t, From, (int32_t)(value));                                \
    case TL_INT32: TL_CAST_LOOP(int32_t, From, value);                                             \
    case TL_UINT32: TL_CAST_LOOP(uint32_t, From, (int64_t)(value));                                \
    case TL_INT64: TL_CAST_LOOP(int64_t, From, value);                                             \
    case TL_UINT64: TL_CAST_LOOP(uint64_t, From, value);                                           \
    case TL_FLOAT32: TL_CAST_LOOP(float, From, value);                                             \
    case TL_FLOAT64: TL_CAST_LOOP(double, From, value);                                            \
    case TL_COMPLEX64: TL_CAST_LOOP(float _Complex, From, value);                                  \
    case TL_COMPLEX128: TL_CAST_LOOP(double _Complex, From, value);                                \
    default: break;                                                                                \
    }                                                                                              \
    break

#define TL_WIDEN_FLOAT8(dtype, ...)                                                                \
    case dtype:                                                                                    \
        TL_CAST_LOOP(float, uint8_t, tl_minifloat_widen(x, (tl_minifloat){__VA_ARGS__, false}));
#define TL_NARROW_FLOAT8(dtype, ...)                                                               \
    case dtype:                                                                                    \
        TL_CAST_LOOP(uint8_t, float, tl_minifloat_narrow(x, (tl_minifloat){__VA_ARGS__, false}));

TL_ALWAYS_INLINE void tl_round_to_odd_loops(char *restrict to, const char *restrict from,
                                            tl_dtype from_dtype, int64_t count) {
    switch (from_dtype) {
    case TL_INT32: TL_CAST_LOOP(float, int32_t, tl_double_to_odd(x));
    case TL_UINT32: TL_CAST_LOOP(float, uint32_t, tl_double_to_odd(x));
    case TL_INT64:
        TL_CAST_LOOP(float, uint64_t, tl_double_to_odd((double)(int64_t)tl_integer_to_odd(x)));
    case TL_UINT64: TL_CAST_LOOP(float, uint64_t, tl_double_to_odd((double)tl_integer_to_odd(x)));
    case TL_FLOAT64: TL_CAST_LOOP(float, double, tl_double_to_odd(x));
    case TL_COMPLEX128: TL_CAST_LOOP(float, double _Complex, tl_double_to_odd((double)x));
    default: tl_kernels.cast(to, TL_FLOAT32, from, from_dtype, count); break; /* already exact */
    }
}

TL_ALWAYS_INLINE void tl_cast_to_c_type(char *restrict to, tl_dtype to_dtype,
                                        const char *restrict from, tl_dtype from_dtype,
                                        int64_t count) {
    switch (from_dtype) {
    case TL_BOOL: TL_CAST_TO_C_TYPES(uint8_t, x ? 1 : 0);
    case TL_INT8: TL_CAST_TO_C_TYPES(int8_t, x);
    case TL_INT16: TL_CAST_TO_C_TYPES(int16_t, x);
    case TL_INT32: TL_CAST_TO_C_TYPES(int32_t, x);
    case TL_INT64: TL_CAST_TO_C_TYPES(int64_t, x);
    case TL_UINT8: TL_CAST_TO_C_TYPES(uint8_t, x);
    case TL_UINT16: TL_CAST_TO_C_TYPES(uint16_t, x);
    case TL_UINT32: TL_CAST_TO_C_TYPES(uint32_t, x);
    case TL_UINT64: TL_CAST_TO_C_TYPES(uint64_t, x);
    case TL_FLOAT32: TL_CAST_TO_C_TYPES(float, x);
    case TL_FLOAT64: TL_CAST_TO_C_TYPES(double, x);
    case TL_COMPLEX64: TL_CAST_TO_C_TYPES(float _Complex, x);
    case TL_COMPLEX128: TL_CAST_TO_C_TYPES(double _Complex, x);
    case TL_FLOAT16: TL_CAST_LOOP(float, uint16_t, tl_minifloat_widen(x, TL_FLOAT16_FORMAT));
    case TL_FLOAT8_E8M0FNU: TL_CAST_LOOP(float, uint8_t, tl_e8m0_widen(x));
    case TL_BFLOAT16:
        TL_CAST_TO_C_TYPES(uint16_t, tl_bfloat16_widen(x));
        TL_EACH_FLOAT8(TL_WIDEN_FLOAT8)
    case TL_DTYPE_COUNT: break;
    }
}

TL_ALWAYS_INLINE void tl_cast_to_e8m0(char *restrict to, const char *restrict from,
                                      tl_dtype from_dtype, int64_t count) {
    switch (from_dtype) {
    case TL_FLOAT64: TL_CAST_LOOP(uint8_t, double, tl_e8m0_narrow_double(x));
    case TL_COMPLEX128: TL_CAST_LOOP(uint8_t, double _Complex, tl_e8m0_narrow_double((double)x));
    default: TL_CAST_LOOP(uint8_t, float, tl_e8m0_narrow(x));
    }
}

TL_ALWAYS_INLINE void tl_cast_loops(char *restrict to, tl_dtype to_dtype, const char *restrict from,
                                    tl_dtype from_dtype, int64_t count) {
    switch (to_dtype) {
    case TL_FLOAT16: TL_CAST_LOOP(uint16_t, float, tl_minifloat_narrow(x, TL_FLOAT16_FORMAT));
    case TL_FLOAT8_E8M0FNU: tl_cast_to_e8m0(to, from, from_dtype, count); break;
    case TL_BFLOAT16:
        TL_CAST_LOOP(uint16_t, float, tl_bfloat16_narrow(x));
        TL_EACH_FLOAT8(TL_NARROW_FLOAT8)
    default: tl_cast_to_c_type(to, to_dtype, from, from_dtype, count); break;
    }
}

#endif
