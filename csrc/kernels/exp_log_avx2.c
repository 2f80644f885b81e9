/* exp and log of ordinary float32 with AVX2. To give NumPy's bits they use its rational functions,
 * with its coefficients. They are faster because they leave every special case to the caller. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <float.h>
#include <immintrin.h>

enum { WIDTH = 8, MANTISSA_BITS = 23 };

#define ALL _mm256_set1_ps

/* The coefficients start with the highest power. */
#define POLYNOMIAL(x, ...)                                                                         \
    polynomial(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

TL_FMA TL_ALWAYS_INLINE __m256 polynomial(__m256 x, const float *coefficients, int count) {
    __m256 sum = ALL(coefficients[0]);
    for (int i = 1; i < count; i++) sum = _mm256_fmadd_ps(sum, x, ALL(coefficients[i]));
    return sum;
}

TL_FMA TL_ALWAYS_INLINE __m256 magnitude(__m256 x) { return _mm256_andnot_ps(ALL(-0.0f), x); }

/* exp(x) = 2**n * exp(x - n * log(2)) */
TL_FMA static int64_t exp_floats(char *to, const char *from, int64_t count) {
    const __m256 rounder = ALL(0x1.8p23f); /* a sum with it has the whole part in its low bits */
    int64_t i = 0;
    for (; i + WIDTH <= count; i += WIDTH) {
        const __m256 x = _mm256_loadu_ps((const float *)from + i);
        if (_mm256_movemask_ps(_mm256_cmp_ps(magnitude(x), ALL(86), _CMP_NLE_UQ))) break;
        const __m256 twos = x * ALL(1.44269504f), rounded = twos + rounder, n = rounded - rounder;
        /* A tie goes either way, depending on whether NumPy's compiler fused the last line. */
        if (_mm256_movemask_ps(_mm256_cmp_ps(magnitude(twos - n), ALL(0.5f), _CMP_GE_OQ))) break;
        const __m256 coarse = _mm256_fmadd_ps(n, ALL(-6.93145752e-1f), x);
        const __m256 rest = _mm256_fmadd_ps(n, ALL(-1.42860677e-6f), coarse);
        const __m256 above = POLYNOMIAL(rest, 5.0827625276e-4f, 6.7578969905e-3f, 5.1145120816e-2f,
                                        2.4736154349e-1f, 7.2576646132e-1f, 1);
        const __m256 below = POLYNOMIAL(rest, 2.1595093757e-2f, -2.7423353904e-1f, 1);
        const __m256i exponent = _mm256_slli_epi32((__m256i)rounded, MANTISSA_BITS);
        _mm256_storeu_ps((float *)to + i,
                         (__m256)_mm256_add_epi32((__m256i)(above / below), exponent));
    }
    return i;
}

/* log(x) = n * log(2) + log(m), where m is above sqrt(1/2) and at most twice that. */
TL_FMA static int64_t log_floats(char *to, const char *from, int64_t count) {
    const __m256i least_m = (__m256i)ALL(0x1.6a09e8p-1f);
    int64_t i = 0;
    for (; i + WIDTH <= count; i += WIDTH) {
        const __m256 x = _mm256_loadu_ps((const float *)from + i);
        if (_mm256_movemask_ps(_mm256_or_ps(_mm256_cmp_ps(x, ALL(FLT_MIN), _CMP_NGE_UQ),
                                            _mm256_cmp_ps(x, ALL(FLT_MAX), _CMP_GT_OQ))))
            break;
        const __m256i n = _mm256_srai_epi32(_mm256_sub_epi32((__m256i)x, least_m), MANTISSA_BITS);
        const __m256 m = (__m256)_mm256_sub_epi32((__m256i)x, _mm256_slli_epi32(n, MANTISSA_BITS));
        const __m256 rest = m - ALL(1);
        const __m256 above = POLYNOMIAL(rest, 2.5899791179e-2f, 3.8088377414e-1f, 1.4800006336f,
                                        2.1126775431f, 1, 0);
        const __m256 below = POLYNOMIAL(rest, 5.8750954031e-3f, 1.5464763750e-1f, 9.8649429585e-1f,
                                        2.4530060718f, 2.6126775431f, 1);
        _mm256_storeu_ps((float *)to + i, _mm256_fmadd_ps(_mm256_cvtepi32_ps(n),
                                                          ALL(0.69314718056f), above / below));
    }
    return i;
}

void tl_install_exp_log_avx2(tl_kernel_table *table) {
    table->exp_floats = exp_floats;
    table->log_floats = log_floats;
}
#endif
