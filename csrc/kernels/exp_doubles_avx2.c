/* exp of ordinary float64 with AVX2, with the bits of the C library's, which NumPy calls.
 *
 * That of glibc and musl errs by at most 0.511 of the last place. So it gives the nearest float64
 * unless the true value lies very near the middle of two. We compute a few more bits than fit, and
 * ask the library only in those cases, which are about one in twenty. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <math.h>

enum { WIDTH = 4, BLOCK = 64, STEP_BITS = 7, STEPS = 1 << STEP_BITS, MANTISSA_BITS = 52 };

#define ALL _mm256_set1_pd

/* 2 ** (i / STEPS), and the relative error of its rounding. Set once, at start-up. */
static _Alignas(16) double powers[STEPS][2];

TL_FMA TL_ALWAYS_INLINE __m256d two_powers(uint64_t low, uint64_t high) {
    return _mm256_set_m128d(_mm_load_pd(powers[high % STEPS]), _mm_load_pd(powers[low % STEPS]));
}

/* exp(x) = 2 ** (n / STEPS) * exp(rest). Sets a bit of `*unsure` for each result in doubt. */
TL_FMA TL_ALWAYS_INLINE __m256d exp_vector(__m256d x, uint64_t *unsure) {
    const __m256d rounder = ALL(0x1.8p52); /* a sum with it has the whole part in its low bits */
    const __m256d rounded = _mm256_fmadd_pd(x, ALL(STEPS / M_LN2), rounder), n = rounded - rounder;
    const __m256d coarse = _mm256_fnmadd_pd(n, ALL(M_LN2 / STEPS), x); /* which is exact */
    const __m256d rest = _mm256_fnmadd_pd(n, ALL(0x1.abc9e3b39803fp-56 / STEPS), coarse);
    const __m256i steps = (__m256i)rounded;
    const __m256d even = two_powers((uint64_t)steps[0], (uint64_t)steps[2]);
    const __m256d odd = two_powers((uint64_t)steps[1], (uint64_t)steps[3]);
    const __m256d power = _mm256_unpacklo_pd(even, odd), error = _mm256_unpackhi_pd(even, odd);

    __m256d series = _mm256_fmadd_pd(rest, ALL(1.0 / 720), ALL(1.0 / 120));
    series = _mm256_fmadd_pd(series, rest, ALL(1.0 / 24));
    series = _mm256_fmadd_pd(_mm256_fmadd_pd(series, rest, ALL(1.0 / 6)), rest, ALL(0.5));
    const __m256d excess = _mm256_fmadd_pd(rest * rest, series, error) + rest;
    /* The library's 0.011 of a last place, and our own error of less than 0.013. */
    const __m256d margin = ALL(0.025 * 0x1p-52);
    const __m256d above = power + _mm256_fmadd_pd(power, excess, margin);
    const __m256d below = power + _mm256_fmsub_pd(power, excess, margin);
    *unsure = (uint64_t)_mm256_movemask_pd(_mm256_cmp_pd(above, below, _CMP_NEQ_OQ));
    const __m256i twos = _mm256_slli_epi64(_mm256_srli_epi64(steps, STEP_BITS), MANTISSA_BITS);
    return (__m256d)_mm256_add_epi64((__m256i)above, twos);
}

/* False for what may overflow or underflow on the way, and for NaN. */
TL_FMA TL_ALWAYS_INLINE bool is_ordinary(__m256d x) {
    const __m256d size = _mm256_andnot_pd(ALL(-0.0), x);
    const __m256d is_tiny = _mm256_and_pd(_mm256_cmp_pd(size, ALL(0x1p-200), _CMP_LT_OQ),
                                          _mm256_cmp_pd(size, ALL(0), _CMP_GT_OQ));
    return !_mm256_movemask_pd(_mm256_or_pd(is_tiny, _mm256_cmp_pd(size, ALL(700), _CMP_NLE_UQ)));
}

TL_FMA static int64_t exp_doubles(char *to, const char *from, int64_t count) {
    int64_t done = 0;
    for (int64_t i = BLOCK; i == BLOCK; done += i) {
        double inputs[BLOCK], *results = (double *)to + done; /* which may overwrite the source */
        uint64_t unsure = 0, bits;
        for (i = 0; i < BLOCK && done + i + WIDTH <= count; i += WIDTH) {
            const __m256d x = _mm256_loadu_pd((const double *)from + done + i);
            if (!is_ordinary(x)) break;
            _mm256_storeu_pd(inputs + i, x);
            _mm256_storeu_pd(results + i, exp_vector(x, &bits));
            unsure |= bits << i;
        }
        for (; unsure; unsure &= unsure - 1)
            results[__builtin_ctzll(unsure)] = exp(inputs[__builtin_ctzll(unsure)]);
    }
    return done;
}

void tl_install_exp_doubles_avx2(tl_kernel_table *table) {
#ifndef __linux__
    return; /* another C library may err by more */
#endif
    if (__builtin_cpu_supports("avx512f")) return; /* there NumPy has a loop of its own */
    for (int i = 0; i < STEPS; i++) {
        const long double power = exp2l((long double)i / STEPS);
        powers[i][0] = (double)power;
        powers[i][1] = (double)(power / powers[i][0] - 1);
    }
    table->exp_doubles = exp_doubles;
}
#endif
