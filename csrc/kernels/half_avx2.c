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

/* `count` is a multiple of the width. */
TL_AVX2 TL_ALWAYS_INLINE void compute(const tl_formula *formula, char *const *data, int64_t count,
                                      tl_dtype dtype) {
    const tl_operation operation = formula->operation;
    const unsigned scalars = formula->scalars;
    const char *a = data[0], *b = data[1];
    char *to = data[2];
    const __m256 number = _mm256_set1_ps(tl_half_scalar(formula, data));
    for (int64_t at = 0; at < 2 * count; at += 2 * WIDTH) {
        const floats x = scalars & 1 ? (floats){number, number} : widened(a + at, dtype);
        const floats y = scalars & 2 ? (floats){number, number} : widened(b + at, dtype);
        const floats result = {TL_ARITHMETIC(operation, x.first, y.first),
                               TL_ARITHMETIC(operation, x.second, y.second)};
        store(to + at, result, dtype);
    }
}

TL_AVX2 static void half_arithmetic_avx2(const tl_formula *formula, char *const *data,
                                         int64_t count) {
    const int64_t whole = count / WIDTH * WIDTH;
    if (formula->dtype == TL_FLOAT16)
        compute(formula, data, whole, TL_FLOAT16);
    else
        compute(formula, data, whole, TL_BFLOAT16);
    if (whole == count) return;
    char *rest[3];
    for (int i = 0; i < 3; i++) rest[i] = data[i] + (formula->scalars >> i & 1 ? 0 : 2 * whole);
    tl_half_arithmetic_portable(formula, rest, count - whole);
}

void tl_install_half_avx2(tl_kernel_table *table) { table->half_arithmetic = half_arithmetic_avx2; }
#endif
