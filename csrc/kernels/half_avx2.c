/* float16 and bfloat16 arithmetic with AVX2. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>

enum { WIDTH = 16 };

/* The elements of one vector of halves. bfloat16 is split into even and odd, which needs no
 * shuffle. */
typedef struct {
    __m256 first, second;
} floats;

TL_AVX2 TL_ALWAYS_INLINE floats widened(const char *halves, tl_dtype dtype) {
    if (dtype == TL_FLOAT16)
        return (floats){_mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)halves)),
                        _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)halves + 1))};
    const __m256i bits = _mm256_loadu_si256((const __m256i *)halves);
    return (floats){(__m256)_mm256_slli_epi32(bits, 16),
                    (__m256)_mm256_and_si256(bits, _mm256_set1_epi32(~0xffff))};
}

/* tl_bfloat16_narrow(), on the upper and lower 16 bits of all the elements at once. */
TL_AVX2 TL_ALWAYS_INLINE __m256i as_bfloat16(floats x) {
    const __m256i even = (__m256i)x.first, odd = (__m256i)x.second;
    const __m256i upper = _mm256_blend_epi16(_mm256_srli_epi32(even, 16), odd, 0xaa);
    const __m256i lower = _mm256_blend_epi16(even, _mm256_slli_epi32(odd, 16), 0xaa);
    const __m256i is_odd = _mm256_and_si256(upper, _mm256_set1_epi16(1));
    const __m256i sign = _mm256_set1_epi16(INT16_MIN);
    const __m256i past_half = _mm256_xor_si256(_mm256_or_si256(lower, is_odd), sign);
    const __m256i rounded =
        _mm256_sub_epi16(upper, _mm256_cmpgt_epi16(past_half, _mm256_setzero_si256()));
    /* Arithmetic gives quiet NaNs, which show in the upper bits. */
    const __m256i is_nan =
        _mm256_cmpgt_epi16(_mm256_andnot_si256(sign, upper), _mm256_set1_epi16(0x7f80));
    return _mm256_blendv_epi8(rounded, _mm256_and_si256(upper, _mm256_set1_epi16(~0x3f)), is_nan);
}

TL_AVX2 TL_ALWAYS_INLINE void store(char *to, floats x, tl_dtype dtype) {
    if (dtype == TL_BFLOAT16) {
        _mm256_storeu_si256((__m256i *)to, as_bfloat16(x));
        return;
    }
    _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(x.first, _MM_FROUND_TO_NEAREST_INT));
    _mm_storeu_si128((__m128i *)to + 1, _mm256_cvtps_ph(x.second, _MM_FROUND_TO_NEAREST_INT));
}

TL_AVX2 TL_ALWAYS_INLINE __m256 result_of(tl_operation operation, __m256 x, __m256 y) {
    switch (operation) {
    case TL_OP_ADD: return x + y;
    case TL_OP_SUBTRACT: return x - y;
    case TL_OP_MULTIPLY: return x * y;
    case TL_OP_DIVIDE: return x / y;
    case TL_OP_SQUARE: return x * x;
    case TL_OP_SQRT: return _mm256_sqrt_ps(x);
    case TL_OP_FLOOR: return _mm256_floor_ps(x);
    case TL_OP_CEIL: return _mm256_ceil_ps(x);
    case TL_OP_TRUNC: return _mm256_round_ps(x, _MM_FROUND_TO_ZERO);
    default: return _mm256_round_ps(x, _MM_FROUND_CUR_DIRECTION);
    }
}

TL_AVX2 TL_ALWAYS_INLINE floats computed_at(int64_t at, const char *a, const char *b,
                                            unsigned scalars, __m256 number, tl_dtype dtype,
                                            tl_operation operation) {
    const floats x = scalars & 1 ? (floats){number, number} : widened(a + at, dtype);
    const floats y = scalars & 2 ? (floats){number, number} : widened(b + at, dtype);
    return (floats){result_of(operation, x.first, y.first),
                    result_of(operation, x.second, y.second)};
}

/* The last vector overlaps its neighbour. It is made first, since the result may be an input. */
TL_AVX2 TL_ALWAYS_INLINE void compute(const tl_formula *formula, char *const *data, int64_t count,
                                      tl_dtype dtype, tl_operation operation) {
    const int inputs = tl_inputs_of(operation);
    const unsigned scalars = inputs == 2 ? formula->scalars : 0;
    const char *a = data[0], *b = data[inputs - 1];
    char *to = data[inputs];
    const __m256 number = _mm256_set1_ps(tl_half_scalar(formula, data));
    const int64_t last = 2 * (count - WIDTH);
    const floats end = computed_at(last, a, b, scalars, number, dtype, operation);
    for (int64_t at = 0; at < last; at += 2 * WIDTH)
        store(to + at, computed_at(at, a, b, scalars, number, dtype, operation), dtype);
    store(to + last, end, dtype);
}

#define COMPUTE(operation)                                                                         \
    case operation:                                                                                \
        if (formula->dtype == TL_FLOAT16)                                                          \
            compute(formula, data, count, TL_FLOAT16, operation);                                  \
        else                                                                                       \
            compute(formula, data, count, TL_BFLOAT16, operation);                                 \
        break

TL_AVX2 static void half_arithmetic_avx2(const tl_formula *formula, char *const *data,
                                         int64_t count) {
    if (count < WIDTH) {
        tl_half_arithmetic_portable(formula, data, count);
        return;
    }
    switch (formula->operation) {
        COMPUTE(TL_OP_ADD);
        COMPUTE(TL_OP_SUBTRACT);
        COMPUTE(TL_OP_MULTIPLY);
        COMPUTE(TL_OP_DIVIDE);
        COMPUTE(TL_OP_SQUARE);
        COMPUTE(TL_OP_SQRT);
        COMPUTE(TL_OP_FLOOR);
        COMPUTE(TL_OP_CEIL);
        COMPUTE(TL_OP_TRUNC);
        COMPUTE(TL_OP_RINT);
    default: return;
    }
}

/* Each line has a lane. The last line stands in for any that are missing. */
TL_AVX2 static void scan_half_lines_avx2(const tl_scan_lines *lines) {
    typedef uint16_t halves __attribute__((vector_size(16)));
    const tl_scan_lines own = *lines; /* which no store can change */
    int64_t line[TL_SCAN_LINES];
    for (int l = 0; l < TL_SCAN_LINES; l++) line[l] = l < own.count ? l : own.count - 1;
    halves totals = {0};
    for (int64_t at = 0; at < own.length * own.step; at += own.step) {
        halves x = {0};
        for (int l = 0; l < TL_SCAN_LINES; l++) x[l] = *(const uint16_t *)(own.from[line[l]] + at);
        if (at) {
            const __m128 a = _mm_cvtph_ps((__m128i)totals), b = _mm_cvtph_ps((__m128i)x);
            x = (halves)_mm_cvtps_ph(own.multiplies ? a * b : a + b, _MM_FROUND_TO_NEAREST_INT);
        }
        totals = x;
        for (int l = 0; l < TL_SCAN_LINES; l++) *(uint16_t *)(own.to[line[l]] + at) = totals[l];
    }
}

void tl_install_half_avx2(tl_kernel_table *table) {
    table->half_arithmetic = half_arithmetic_avx2;
    table->scan_half_lines = scan_half_lines_avx2;
}
#endif
