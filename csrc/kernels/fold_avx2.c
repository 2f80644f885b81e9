/* The kernels of reductions with AVX2. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>

#include "kernels/run_loops.h"

TL_AVX2 static void fold_avx2(const tl_fold *fold) {
    tl_fold_loops(fold, fold->totals, fold->extras, fold->centers, fold->data);
}

TL_AVX2 static void fold_runs_avx2(const tl_fold *fold) {
    tl_run_loops(fold, fold->totals, fold->extras, fold->centers);
}

#define WITH_FMA __attribute__((target("avx2,fma")))

/* The same bits as an addition. But the adders are busy converting, and the multipliers are idle.
 */
WITH_FMA TL_ALWAYS_INLINE __m256d plus(__m256d a, __m256d b, __m256d one) {
    return _mm256_fmadd_pd(a, one, b);
}

WITH_FMA TL_ALWAYS_INLINE __m256d widened(const float *x) {
    return _mm256_cvtps_pd(_mm_loadu_ps(x));
}

WITH_FMA static void sum_floats_avx2(double *lanes, const char *data, int64_t count) {
    enum { L = TL_SUM_LANES };
    __m256d one = _mm256_set1_pd(1), totals[L / 4];
    __asm__("" : "+x"(one)); /* or the compiler would see through it */
    memcpy(totals, lanes, sizeof totals);
    for (int64_t done = 0; done < count; done += TL_SUM_ROUND) {
        tl_prefetch_ahead((const float *)data + done, TL_SUM_ROUND * sizeof(float));
        for (int64_t i = 0; i < L / 4; i++) {
            const float *x = (const float *)data + done + 4 * i;
            const __m256d ab = plus(widened(x), widened(&x[L]), one);
            const __m256d cd = plus(widened(&x[2 * L]), widened(&x[3 * L]), one);
            totals[i] = plus(plus(ab, cd, one), totals[i], one);
        }
    }
    memcpy(lanes, totals, sizeof totals);
}

void tl_install_fold_avx2(tl_kernel_table *table) {
    table->sum_floats = sum_floats_avx2;
    table->fold = fold_avx2;
    table->fold_runs = fold_runs_avx2;
}
#endif
