/* float16 arithmetic with AVX2. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>

enum { WIDTH = 8 };

TL_AVX2 TL_ALWAYS_INLINE __m256 widened(const char *halves, int64_t i) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(halves + 2 * i)));
}

TL_AVX2 static void half_arithmetic_avx2(tl_arithmetic operation, char *to, const char *a,
                                         const char *b, int64_t count) {
    int64_t i = 0;
    for (; i + WIDTH <= count; i += WIDTH) {
        const __m256 x = widened(a, i), y = widened(b, i);
        _mm_storeu_si128((__m128i *)(to + 2 * i), _mm256_cvtps_ph(TL_ARITHMETIC(operation, x, y),
                                                                  _MM_FROUND_TO_NEAREST_INT));
    }
    tl_half_arithmetic_portable(operation, to + 2 * i, a + 2 * i, b + 2 * i, count - i);
}

void tl_install_half_avx2(tl_kernel_table *table) { table->half_arithmetic = half_arithmetic_avx2; }
#endif
