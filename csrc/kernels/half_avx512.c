/* float16 arithmetic with AVX-512. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>

enum { WIDTH = TL_SUM_LANES };

TL_AVX512 TL_ALWAYS_INLINE __m512 widened(const char *halves, int64_t i) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)(halves + 2 * i)));
}

TL_AVX512 static void cast_avx512(char *to, tl_dtype to_dtype, const char *from,
                                  tl_dtype from_dtype, int64_t count) {
    int64_t i = 0;
    if (to_dtype == TL_FLOAT16 && from_dtype == TL_FLOAT32)
        for (; i + WIDTH <= count; i += WIDTH, to += 2 * WIDTH, from += 4 * WIDTH)
            _mm256_storeu_si256((__m256i *)to,
                                _mm512_cvtps_ph(_mm512_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
    else if (to_dtype == TL_FLOAT32 && from_dtype == TL_FLOAT16)
        for (; i + WIDTH <= count; i += WIDTH, to += 4 * WIDTH, from += 2 * WIDTH)
            _mm512_storeu_ps(to, widened(from, 0));
    if (i < count) tl_cast_avx2(to, to_dtype, from, from_dtype, count - i);
}

TL_AVX512 static void sum_halves_avx512(double *lanes, const char *data, int64_t count) {
    __m512d low = _mm512_loadu_pd(lanes), high = _mm512_loadu_pd(lanes + WIDTH / 2);
    const tl_rounds r = tl_rounds_of(count, WIDTH, sizeof(uint16_t));
    for (int64_t i = 0; i < r.count * r.step; i += r.step) {
        const __m512 four = (widened(data, i) + widened(data, i + r.apart)) +
                            (widened(data, i + 2 * r.apart) + widened(data, i + 3 * r.apart));
        low += _mm512_cvtps_pd(_mm512_castps512_ps256(four));
        high += _mm512_cvtps_pd(_mm512_extractf32x8_ps(four, 1));
    }
    _mm512_storeu_pd(lanes, low);
    _mm512_storeu_pd(lanes + WIDTH / 2, high);
}

void tl_install_half_avx512(tl_kernel_table *table) {
    table->cast = cast_avx512;
    table->sum_halves = sum_halves_avx512;
}
#endif
