/* Casts with AVX2. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>

#include "kernels/cast_loops.h"

TL_AVX2 static void float32_to_float16(uint16_t *to, const float *from, int64_t count) {
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
        _mm_storeu_si128((__m128i *)(to + i), halves);
    }
    for (; i < count; i++) to[i] = _cvtss_sh(from[i], _MM_FROUND_TO_NEAREST_INT);
}

TL_AVX2 static void float16_to_float32(float *to, const uint16_t *from, int64_t count) {
    int64_t i = 0;
#pragma GCC unroll 4
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(from + i))));
    for (; i < count; i++) to[i] = _cvtsh_ss(from[i]);
}

TL_AVX2 TL_ALWAYS_INLINE __m256i rounded_to_upper_half(__m256i bits) {
    const __m256i is_odd = _mm256_srli_epi32(bits, 16) & _mm256_set1_epi32(1);
    const __m256i half = _mm256_add_epi32(is_odd, _mm256_set1_epi32(0x7fff));
    return _mm256_srli_epi32(_mm256_add_epi32(bits, half), 16);
}

/* Converts whole vectors up to the first with a NaN, and returns how many elements that was. */
TL_AVX2 static int64_t numbers_to_bfloat16(char *to, const char *from, int64_t count) {
    const __m256i magnitude = _mm256_set1_epi32(INT32_MAX), inf = _mm256_set1_epi32(0x7f800000);
    int64_t done = 0;
    for (; done + 16 <= count; done += 16) {
        const __m256i *at = (const __m256i *)(from + done * 4);
        const __m256i low = _mm256_loadu_si256(at), high = _mm256_loadu_si256(at + 1);
        const __m256i largest = _mm256_max_epi32(low & magnitude, high & magnitude);
        if (_mm256_movemask_epi8(_mm256_cmpgt_epi32(largest, inf))) break;
        const __m256i halves =
            _mm256_packus_epi32(rounded_to_upper_half(low), rounded_to_upper_half(high));
        _mm256_storeu_si256((__m256i *)(to + done * 2), _mm256_permute4x64_epi64(halves, 0xd8));
    }
    return done;
}

/* AVX2 cannot convert int64, and rounding to odd goes through float64. But most integers are small
 * enough to be exact as float32. This converts those at the start, and returns how many. */
TL_AVX2 TL_ALWAYS_INLINE int64_t small_integers_to_float32(char *to, const char *from,
                                                           int64_t count, int size, bool to_odd) {
    const int limit = 1 << 24, dropped = (1 << 11) - 1; /* as tl_double_to_odd() does */
    int64_t done = 0;
    for (; done + 8 <= count; done += 8) {
        const __m256i *at = (const __m256i *)(from + done * size);
        __m256i numbers = _mm256_loadu_si256(at);
        if (size == 8) {
            const __m256i more = _mm256_loadu_si256(at + 1), offset = _mm256_set1_epi64x(limit);
            const __m256i moved =
                _mm256_add_epi64(numbers, offset) | _mm256_add_epi64(more, offset);
            if (!_mm256_testz_si256(moved, _mm256_set1_epi64x(-2 * limit))) break;
            const __m256 low_halves = _mm256_shuffle_ps((__m256)numbers, (__m256)more, 0x88);
            numbers = _mm256_permute4x64_epi64((__m256i)low_halves, 0xd8);
        } else if (!_mm256_testz_si256(_mm256_add_epi32(numbers, _mm256_set1_epi32(limit)),
                                       _mm256_set1_epi32(-2 * limit))) {
            break;
        }
        __m256i bits = (__m256i)_mm256_cvtepi32_ps(numbers);
        const __m256i low = _mm256_set1_epi32(dropped);
        if (to_odd) bits = (bits | _mm256_add_epi32(bits & low, low)) & ~low;
        _mm256_storeu_si256((__m256i *)(to + done * 4), bits);
    }
    return done;
}

/* The same for float64. An integer that is added to the bits of 1.5 * 2**52 adds to its value. */
TL_AVX2 static int64_t small_integers_to_float64(char *to, const char *from, int64_t count) {
    const __m256d base = _mm256_set1_pd(0x1.8p52);
    const __m256i exponent = _mm256_set1_epi64x(-(INT64_C(1) << 52));
    int64_t done = 0;
    for (; done + 4 <= count; done += 4) {
        const __m256i sum =
            _mm256_add_epi64(_mm256_loadu_si256((const __m256i *)(from + done * 8)), (__m256i)base);
        if (!_mm256_testz_si256(sum ^ (__m256i)base, exponent)) break;
        _mm256_storeu_pd((double *)(to + done * 8), (__m256d)sum - base);
    }
    return done;
}

TL_AVX2 void tl_cast_avx2(char *to, tl_dtype to_dtype, const char *from, tl_dtype from_dtype,
                          int64_t count) {
    if (to_dtype == TL_FLOAT32 && from_dtype == TL_INT64) {
        const int64_t done = small_integers_to_float32(to, from, count, 8, false);
        to += done * 4, from += done * 8, count -= done;
    } else if (to_dtype == TL_FLOAT64 && from_dtype == TL_INT64) {
        const int64_t done = small_integers_to_float64(to, from, count);
        to += done * 8, from += done * 8, count -= done;
    } else if (to_dtype == TL_BFLOAT16 && from_dtype == TL_FLOAT32) {
        const int64_t done = numbers_to_bfloat16(to, from, count);
        to += done * 2, from += done * 4, count -= done;
    }
    if (to_dtype == TL_FLOAT16 && from_dtype == TL_FLOAT32)
        float32_to_float16((uint16_t *)to, (const float *)from, count);
    else if (to_dtype == TL_FLOAT32 && from_dtype == TL_FLOAT16)
        float16_to_float32((float *)to, (const uint16_t *)from, count);
    else
        tl_cast_loops(to, to_dtype, from, from_dtype, count);
}

TL_AVX2 static void round_to_odd_avx2(char *to, const char *from, tl_dtype from_dtype,
                                      int64_t count) {
    const int size = from_dtype == TL_INT64 ? 8 : 4;
    if (from_dtype == TL_INT64 || from_dtype == TL_INT32) {
        const int64_t done = small_integers_to_float32(to, from, count, size, true);
        to += done * 4, from += done * size, count -= done;
    }
    tl_round_to_odd_loops(to, from, from_dtype, count);
}

void tl_install_cast_avx2(tl_kernel_table *table) {
    table->cast = tl_cast_avx2;
    table->round_to_odd = round_to_odd_avx2;
}
#endif
