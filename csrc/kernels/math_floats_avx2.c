/* Functions of ordinary float32 with AVX2. To give NumPy's bits, exp and log use its rational
 * functions, with its coefficients. They are faster because they leave out every special case. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <float.h>
#include <immintrin.h>

typedef float real;
typedef __m256 vector;
#define V(name) _mm256_##name##_ps
#include "kernels/math_loops.h"

enum { MANTISSA_BITS = 23 };

/* exp(x) = 2**n * exp(x - n * log(2)) */
TL_FMA static int64_t exps(tl_operands o) {
    const vector rounder = ALL(0x1.8p23f); /* a sum with it has the whole part in its low bits */
    int64_t i = 0;
    for (; i + WIDTH <= o.count; i += WIDTH) {
        const vector x = load(o.x, i);
        if (!all(V(cmp)(magnitude(x), ALL(86), _CMP_LE_OQ))) break;
        const vector twos = x * ALL(1.44269504f), rounded = twos + rounder, n = rounded - rounder;
        /* A tie goes either way, depending on whether NumPy's compiler fused the last line. */
        if (!all(V(cmp)(magnitude(twos - n), ALL(0.5f), _CMP_LT_OQ))) break;
        const vector coarse = V(fmadd)(n, ALL(-6.93145752e-1f), x);
        const vector rest = V(fmadd)(n, ALL(-1.42860677e-6f), coarse);
        const vector above = POLYNOMIAL(rest, 5.0827625276e-4f, 6.7578969905e-3f, 5.1145120816e-2f,
                                        2.4736154349e-1f, 7.2576646132e-1f, 1);
        const vector below = POLYNOMIAL(rest, 2.1595093757e-2f, -2.7423353904e-1f, 1);
        const __m256i exponent = _mm256_slli_epi32((__m256i)rounded, MANTISSA_BITS);
        V(storeu)((float *)o.to + i, (vector)_mm256_add_epi32((__m256i)(above / below), exponent));
    }
    return i;
}

/* log(x) = n * log(2) + log(m), where m is above sqrt(1/2) and at most twice that. */
TL_FMA static int64_t logs(tl_operands o) {
    const __m256i least_m = (__m256i)ALL(0x1.6a09e8p-1f);
    int64_t i = 0;
    for (; i + WIDTH <= o.count; i += WIDTH) {
        const vector x = load(o.x, i);
        if (!all(is_within(x, ALL(FLT_MIN), ALL(FLT_MAX)))) break;
        const __m256i n = _mm256_srai_epi32(_mm256_sub_epi32((__m256i)x, least_m), MANTISSA_BITS);
        const vector m = (vector)_mm256_sub_epi32((__m256i)x, _mm256_slli_epi32(n, MANTISSA_BITS));
        const vector rest = m - ALL(1);
        const vector above = POLYNOMIAL(rest, 2.5899791179e-2f, 3.8088377414e-1f, 1.4800006336f,
                                        2.1126775431f, 1, 0);
        const vector below = POLYNOMIAL(rest, 5.8750954031e-3f, 1.5464763750e-1f, 9.8649429585e-1f,
                                        2.4530060718f, 2.6126775431f, 1);
        V(storeu)((float *)o.to + i,
                  V(fmadd)(_mm256_cvtepi32_ps(n), ALL(0.69314718056f), above / below));
    }
    return i;
}

void tl_install_math_floats_avx2(tl_kernel_table *table) {
    install_shared(table->of_floats);
    table->of_floats[TL_PARTIAL_EXP] = exps;
    table->of_floats[TL_PARTIAL_LOG] = logs;
}
#endif
