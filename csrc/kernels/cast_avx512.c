#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>

enum { WIDTH = 16 };

TL_AVX512 static void cast_avx512(char *to, tl_dtype to_dtype, const char *from,
                                  tl_dtype from_dtype, int64_t count) {
    int64_t i = 0;
    if (to_dtype == TL_FLOAT16 && from_dtype == TL_FLOAT32)
        for (; i + WIDTH <= count; i += WIDTH, to += 2 * WIDTH, from += 4 * WIDTH)
            _mm256_storeu_si256((__m256i *)to,
                                _mm512_cvtps_ph(_mm512_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
    else if (to_dtype == TL_FLOAT32 && from_dtype == TL_FLOAT16)
        for (; i + WIDTH <= count; i += WIDTH, to += 4 * WIDTH, from += 2 * WIDTH)
            _mm512_storeu_ps(to, _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from)));
    if (i < count) tl_cast_avx2(to, to_dtype, from, from_dtype, count - i);
}

void tl_install_cast_avx512(tl_kernel_table *table) { table->cast = cast_avx512; }
#endif
