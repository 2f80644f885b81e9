/* Functions of ordinary float64 with AVX2. exp and log give the bits of the C library's. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <float.h>
#include <immintrin.h>

typedef double real;
typedef __m256d vector;
#define V(name) _mm256_##name##_pd
#include "kernels/math_loops.h"

enum { STEP_BITS = 7, STEPS = 1 << STEP_BITS, MANTISSA_BITS = 52 };

#define ROUNDER ALL(0x1.8p52)          /* a sum with it has the whole part in its low bits */
#define LN2_REST 0x1.abc9e3b39803fp-56 /* what M_LN2 lacks */

/* Set once, at start-up. The first has 2 ** (i / STEPS) and the relative error of its rounding. The
 * second has log(STEPS / i) in two parts, at i % STEPS. */
typedef double pairs[STEPS][2];
static _Alignas(16) pairs powers_of_two, logarithms;

/* Returns the first of each pair, whose place is in the low bits of `rounded`. */
TL_FMA TL_ALWAYS_INLINE vector look_up(pairs table, vector rounded, vector *second) {
    const __m256i at = (__m256i)rounded & (STEPS - 1);
    const vector even = _mm256_set_m128d(_mm_load_pd(table[at[2]]), _mm_load_pd(table[at[0]]));
    const vector odd = _mm256_set_m128d(_mm_load_pd(table[at[3]]), _mm_load_pd(table[at[1]]));
    *second = V(unpackhi)(even, odd);
    return V(unpacklo)(even, odd);
}

/* exp(x) = 2 ** (n / STEPS) * exp(rest) */
TL_FMA static inline bool estimate_exp(vector x, const void *plan, bounds *found) {
    (void)plan;
    if (!all(V(or)(is_within(magnitude(x), ALL(0x1p-200), ALL(700)), is_zero(x)))) return false;
    const vector rounded = V(fmadd)(x, ALL(STEPS / M_LN2), ROUNDER), n = rounded - ROUNDER;
    const vector coarse = V(fnmadd)(n, ALL(M_LN2 / STEPS), x); /* which is exact */
    const vector rest = V(fnmadd)(n, ALL(LN2_REST / STEPS), coarse);
    vector error;
    const vector power = look_up(powers_of_two, rounded, &error);
    const vector series = POLYNOMIAL(rest, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5);
    const vector excess = V(fmadd)(rest * rest, series, error) + rest;
    /* The library's 0.011 of a last place, and our own error of less than 0.013. */
    const vector margin = ALL(0.025 * 0x1p-52);
    const vector above = power + V(fmadd)(power, excess, margin);
    const vector below = power + V(fmsub)(power, excess, margin);
    const __m256i twos =
        _mm256_slli_epi64(_mm256_srli_epi64((__m256i)rounded, STEP_BITS), MANTISSA_BITS);
    *found = (bounds){(vector)_mm256_add_epi64((__m256i)above, twos),
                      (vector)_mm256_add_epi64((__m256i)below, twos)};
    return true;
}

/* So few bits of a logarithm that a sum of them is exact. */
static double leading_part(long double x) { return (double)x + 0x1.8p10 - 0x1.8p10; }

/* log(x) = n * log(2) + log(STEPS / i) + log(1 + rest), where x / 2**n is within sqrt(2) of 1. */
TL_FMA static inline bool estimate_log(vector x, const void *plan, bounds *found) {
    (void)plan;
    if (!all(is_within(x, ALL(DBL_MIN), ALL(DBL_MAX)))) return false;
    const __m256i least_m = (__m256i)ALL(M_SQRT1_2);
    const __m256i moved = (__m256i)x + ((__m256i)ALL(1) - least_m);
    const vector m = (vector)((moved & ((INT64_C(1) << MANTISSA_BITS) - 1)) + least_m);
    const vector n = (vector)(_mm256_srli_epi64(moved, MANTISSA_BITS) | (__m256i)ROUNDER) -
                     (ROUNDER + ALL(DBL_MAX_EXP - 1));
    const vector rounded = ALL(STEPS) / m + ROUNDER;
    const vector rest = V(fmsub)(m, (rounded - ROUNDER) * ALL(1.0 / STEPS), ALL(1)); /* exact */
    vector low;
    const double ln2 = leading_part(M_LN2);
    const vector coarse = V(fmadd)(n, ALL(ln2), look_up(logarithms, rounded, &low));
    const vector high = coarse + rest;
    low = V(fmadd)(n, ALL(M_LN2 - ln2 + LN2_REST), low) + (coarse - high + rest);
    const vector series =
        POLYNOMIAL(rest, -1.0 / 8, 1.0 / 7, -1.0 / 6, 1.0 / 5, -1.0 / 4, 1.0 / 3, -0.5);
    /* The library's 0.019 of a last place, and our own error of less than 0.01. */
    *found = rounded_both_ways(high, V(fmadd)(rest * rest, series, low), ALL(0.03 * 0x1p-52));
    return true;
}

static double ask_exp(double x, const void *plan) { return (void)plan, exp(x); }
static double ask_log(double x, const void *plan) { return (void)plan, log(x); }

TL_FMA static int64_t exps(tl_operands o) { return as_libm(o, estimate_exp, ask_exp, NULL); }
TL_FMA static int64_t logs(tl_operands o) { return as_libm(o, estimate_log, ask_log, NULL); }

void tl_install_math_doubles_avx2(tl_kernel_table *table) {
    install_shared(table->of_doubles);
    if (!can_stand_in_for_libm()) return;
    for (int i = 0; i < STEPS; i++) {
        const long double power = exp2l((long double)i / STEPS);
        powers_of_two[i][0] = (double)power;
        powers_of_two[i][1] = (double)(power / (double)power - 1);
    }
    for (int i = STEPS / 2; i < STEPS / 2 + STEPS; i++) {
        const long double logarithm = -logl((long double)i / STEPS);
        logarithms[i % STEPS][0] = leading_part(logarithm);
        logarithms[i % STEPS][1] = (double)(logarithm - leading_part(logarithm));
    }
    table->of_doubles[TL_PARTIAL_EXP] = exps;
    table->of_doubles[TL_PARTIAL_LOG] = logs;
}
#endif
