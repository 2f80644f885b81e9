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
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(from + i))));
    for (; i < count; i++) to[i] = _cvtsh_ss(from[i]);
}

TL_AVX2 void tl_cast_avx2(char *to, tl_dtype to_dtype, const char *from, tl_dtype from_dtype,
                          int64_t count) {
    if (to_dtype == TL_FLOAT16 && from_dtype == TL_FLOAT32)
        float32_to_float16((uint16_t *)to, (const float *)from, count);
    else if (to_dtype == TL_FLOAT32 && from_dtype == TL_FLOAT16)
        float16_to_float32((float *)to, (const uint16_t *)from, count);
    else
        tl_cast_loops(to, to_dtype, from, from_dtype, count);
}

TL_AVX2 static void round_to_odd_avx2(char *to, const char *from, tl_dtype from_dtype,
                                      int64_t count) {
    tl_round_to_odd_loops(to, from, from_dtype, count);
}

void tl_install_cast_avx2(tl_kernel_table *table) {
    table->cast = tl_cast_avx2;
    table->round_to_odd = round_to_odd_avx2;
}
#endif
