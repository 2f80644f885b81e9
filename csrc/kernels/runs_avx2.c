/* The folds of runs that the compiler does poorly, with AVX2. They matter most for short runs. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>

#include "kernels/run_loops.h"

/* The same bits as an addition. But the adders are busy converting, and the multipliers are idle.
 */
TL_FMA TL_ALWAYS_INLINE __m256d plus(__m256d a, __m256d b, __m256d one) {
    return _mm256_fmadd_pd(a, one, b);
}

TL_FMA TL_ALWAYS_INLINE __m256d hidden_one(void) {
    __m256d one = _mm256_set1_pd(1);
    __asm__("" : "+x"(one)); /* or the compiler would see through it */
    return one;
}

/* Four elements, or their squared distances from `*center`. */
TL_FMA TL_ALWAYS_INLINE __m256d terms(const float *x, const double *center) {
    const __m256d wide = _mm256_cvtps_pd(_mm_loadu_ps(x));
    if (!center) return wide;
    const __m256d distance = wide - _mm256_set1_pd(*center);
    return distance * distance;
}

enum { L = TL_SUM_LANES, VECTORS = L / 4 };

TL_FMA TL_ALWAYS_INLINE void add_rounds(__m256d *totals, const float *run, int64_t count,
                                        const double *center) {
    const __m256d one = hidden_one();
    const tl_rounds r = tl_rounds_of(count, L, sizeof *run);
    for (int64_t done = 0; done < r.count * r.step; done += r.step) {
        if (r.are_neighbours) tl_prefetch_ahead(run + done, TL_SUM_ROUND * sizeof(float));
        for (int64_t i = 0; i < VECTORS; i++) {
            const float *x = run + done + 4 * i;
            const __m256d ab = plus(terms(x, center), terms(&x[r.apart], center), one);
            const __m256d cd =
                plus(terms(&x[2 * r.apart], center), terms(&x[3 * r.apart], center), one);
            totals[i] = plus(plus(ab, cd, one), totals[i], one);
        }
    }
}

TL_FMA static void sum_floats_avx2(double *lanes, const char *data, int64_t count) {
    __m256d totals[VECTORS];
    memcpy(totals, lanes, sizeof totals);
    add_rounds(totals, (const float *)data, count, NULL);
    memcpy(lanes, totals, sizeof totals);
}

TL_FMA TL_ALWAYS_INLINE __m256 eight_halves(const uint16_t *x) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)x));
}

TL_FMA static void sum_halves_avx2(double *lanes, const char *data, int64_t count) {
    const __m256d one = hidden_one();
    const __m256 narrow_one = _mm256_broadcastss_ps(_mm256_cvtpd_ps(one));
    __m256d totals[VECTORS];
    memcpy(totals, lanes, sizeof totals);
    const tl_rounds r = tl_rounds_of(count, L, sizeof(uint16_t));
    for (int64_t done = 0; done < r.count * r.step; done += r.step) {
        if (r.are_neighbours) tl_prefetch_ahead(data + 2 * done, INT64_C(2) * TL_SUM_ROUND);
        for (int64_t i = 0; i < VECTORS; i += 2) {
            const uint16_t *x = (const uint16_t *)data + done + 4 * i;
            const __m256 ab =
                _mm256_fmadd_ps(eight_halves(x), narrow_one, eight_halves(&x[r.apart]));
            const __m256 cd = _mm256_fmadd_ps(eight_halves(&x[2 * r.apart]), narrow_one,
                                              eight_halves(&x[3 * r.apart]));
            const __m256 four = _mm256_fmadd_ps(ab, narrow_one, cd);
            totals[i] = plus(_mm256_cvtps_pd(_mm256_castps256_ps128(four)), totals[i], one);
            totals[i + 1] =
                plus(_mm256_cvtps_pd(_mm256_extractf128_ps(four, 1)), totals[i + 1], one);
        }
    }
    memcpy(lanes, totals, sizeof totals);
}

/* In the order of TL_FOLD_RUN. */
TL_FMA TL_ALWAYS_INLINE double sum_run(const float *x, int64_t count, const double *center) {
    __m256d totals[VECTORS] = {0};
    int64_t done = count / TL_SUM_ROUND * TL_SUM_ROUND;
    add_rounds(totals, x, done, center);
    for (; done + L <= count; done += L)
        for (int64_t i = 0; i < VECTORS; i++) totals[i] += terms(x + done + 4 * i, center);
    const __m256d four = (totals[0] + totals[2]) + (totals[1] + totals[3]);
    double total = (four[0] + four[2]) + (four[1] + four[3]);
    for (; done < count; done++) total += center ? tl_square(x[done] - *center) : x[done];
    return total;
}

TL_FMA void tl_sum_runs_avx2(const tl_fold *fold) {
    for (int64_t j = 0; j < fold->width; j++) {
        const float *x = (const float *)(fold->data + j * fold->run_stride);
        ((double *)fold->totals)[j] += fold->operation == TL_FOLD_SUM
                                           ? sum_run(x, fold->rows, NULL)
                                           : sum_run(x, fold->rows, &(double){fold->centers[j]});
    }
}

enum { VECTOR = sizeof(__m256i), STEP = 4 * VECTOR };

TL_AVX2 TL_ALWAYS_INLINE __m256i load(const char *at) {
    return _mm256_loadu_si256((const __m256i *)at);
}

TL_AVX2 TL_ALWAYS_INLINE __m256i unordered(__m256i a, __m256i b, tl_dtype dtype) {
    if (dtype == TL_FLOAT32) return (__m256i)_mm256_cmp_ps((__m256)a, (__m256)b, _CMP_UNORD_Q);
    if (dtype == TL_FLOAT64) return (__m256i)_mm256_cmp_pd((__m256d)a, (__m256d)b, _CMP_UNORD_Q);
    return _mm256_setzero_si256();
}

/* True also beside a NaN. */
TL_AVX2 TL_ALWAYS_INLINE __m256i equal(__m256i a, __m256i b, tl_dtype dtype) {
    if (dtype == TL_FLOAT32) return (__m256i)_mm256_cmp_ps((__m256)a, (__m256)b, _CMP_EQ_UQ);
    if (dtype == TL_FLOAT64) return (__m256i)_mm256_cmp_pd((__m256d)a, (__m256d)b, _CMP_EQ_UQ);
    return dtype == TL_INT32 ? _mm256_cmpeq_epi32(a, b) : _mm256_cmpeq_epi64(a, b);
}

TL_AVX2 TL_ALWAYS_INLINE __m256i better(__m256i a, __m256i b, tl_dtype dtype, bool is_max) {
    if (dtype == TL_FLOAT32)
        return (__m256i)(is_max ? _mm256_max_ps((__m256)a, (__m256)b)
                                : _mm256_min_ps((__m256)a, (__m256)b));
    if (dtype == TL_FLOAT64)
        return (__m256i)(is_max ? _mm256_max_pd((__m256d)a, (__m256d)b)
                                : _mm256_min_pd((__m256d)a, (__m256d)b));
    if (dtype == TL_INT32) return is_max ? _mm256_max_epi32(a, b) : _mm256_min_epi32(a, b);
    return _mm256_blendv_epi8(a, b, is_max ? _mm256_cmpgt_epi64(b, a) : _mm256_cmpgt_epi64(a, b));
}

/* The extreme of at least STEP bytes, in every lane. Sets `*has_nan` instead if there is one. */
TL_AVX2 TL_ALWAYS_INLINE __m256i extreme(const char *x, int64_t nbytes, bool *has_nan,
                                         tl_dtype dtype, bool is_max) {
    __m256i best[4], nans = _mm256_setzero_si256();
    for (int i = 0; i < 4; i++) best[i] = load(x);
    for (int64_t done = 0; done < nbytes; done += STEP) {
        const char *step = x + tl_block_start(done, STEP, nbytes);
        tl_prefetch_ahead(step, STEP);
        for (int64_t i = 0; i < 4; i += 2) {
            const __m256i a = load(step + i * VECTOR), b = load(step + (i + 1) * VECTOR);
            best[i] = better(best[i], a, dtype, is_max);
            best[i + 1] = better(best[i + 1], b, dtype, is_max);
            nans |= unordered(a, b, dtype);
        }
    }
    *has_nan = _mm256_movemask_epi8(nans);
    __m256i all = better(better(best[0], best[1], dtype, is_max),
                         better(best[2], best[3], dtype, is_max), dtype, is_max);
    all = better(all, _mm256_permute2x128_si256(all, all, 1), dtype, is_max);
    all = better(all, _mm256_shuffle_epi32(all, 0x4e), dtype, is_max);
    const bool is_narrow = dtype == TL_FLOAT32 || dtype == TL_INT32;
    return is_narrow ? better(all, _mm256_shuffle_epi32(all, 0xb1), dtype, is_max) : all;
}

/* The offset of the first element that is `wanted` or NaN. */
TL_AVX2 TL_ALWAYS_INLINE int64_t find(const char *x, int64_t nbytes, __m256i wanted,
                                      tl_dtype dtype) {
    for (int64_t done = 0; done < nbytes; done += STEP) {
        const int64_t start = tl_block_start(done, STEP, nbytes);
        __m256i hits[4];
        for (int64_t i = 0; i < 4; i++)
            hits[i] = equal(load(x + start + i * VECTOR), wanted, dtype);
        if (!_mm256_movemask_epi8((hits[0] | hits[1]) | (hits[2] | hits[3]))) continue;
        uint32_t words = 0; /* a bit for each four bytes */
        for (int i = 0; i < 4; i++) words |= (uint32_t)_mm256_movemask_ps((__m256)hits[i]) << 8 * i;
        return start + INT64_C(4) * __builtin_ctz(words);
    }
    return 0; /* another thread has changed the element */
}

/* True if the first lane of `a` beats that of `b`. */
TL_AVX2 TL_ALWAYS_INLINE bool beats(__m256i a, __m256i b, tl_dtype dtype, bool is_max) {
    return !(_mm256_movemask_epi8(equal(better(a, b, dtype, is_max), b, dtype)) & 1);
}

/* Finds each block's extreme, and then its offset in the best block alone. */
TL_AVX2 TL_ALWAYS_INLINE int64_t locate(const char *x, int64_t nbytes, tl_dtype dtype,
                                        bool is_max) {
    const int64_t block = nbytes < TL_SEARCH_BYTES ? nbytes : TL_SEARCH_BYTES;
    __m256i best = _mm256_setzero_si256();
    int64_t best_start = 0;
    for (int64_t done = 0; done < nbytes; done += block) {
        const int64_t size = nbytes - done < block ? nbytes - done : block;
        const int64_t start = tl_block_start(done, STEP, nbytes);
        bool has_nan;
        const __m256i found =
            extreme(x + start, size < STEP ? STEP : size, &has_nan, dtype, is_max);
        if (has_nan) return -1;
        if (done && !beats(found, best, dtype, is_max)) continue;
        best = found;
        best_start = start;
    }
    return best_start + find(x + best_start, nbytes - best_start, best, dtype);
}

#define LOCATE_IN_RUNS(Type, dtype)                                                                \
    for (int64_t j = 0; j < fold->width; j++) {                                                    \
        const char *run = fold->data + j * fold->run_stride;                                       \
        const Type *x = (const Type *)run;                                                         \
        const int64_t nbytes = fold->rows * (int64_t)sizeof *x;                                    \
        const int64_t offset =                                                                     \
            is_max ? locate(run, nbytes, dtype, true) : locate(run, nbytes, dtype, false);         \
        int64_t i = offset < 0 ? 0 : offset / (int64_t)sizeof *x;                                  \
        while (offset < 0 && i < fold->rows - 1 && TL_IS_NUMBER(x[i])) i++;                        \
        __typeof__(Type) *best = (Type *)fold->totals + j;                                         \
        if (!(is_max ? TL_IS_MORE(x[i], *best) : TL_IS_LESS(x[i], *best))) continue;               \
        *best = x[i];                                                                              \
        ((int64_t *)fold->extras)[j] = fold->first + i;                                            \
    }                                                                                              \
    return true

TL_AVX2 bool tl_locate_in_runs_avx2(const tl_fold *fold) {
    const bool is_max = fold->operation == TL_FOLD_ARGMAX;
    if ((!is_max && fold->operation != TL_FOLD_ARGMIN) || fold->rows < STEP / (int)sizeof(float))
        return false;
    switch (fold->dtype) {
    case TL_FLOAT32: LOCATE_IN_RUNS(float, TL_FLOAT32);
    case TL_FLOAT64: LOCATE_IN_RUNS(double, TL_FLOAT64);
    case TL_INT32: LOCATE_IN_RUNS(int32_t, TL_INT32);
    case TL_INT64: LOCATE_IN_RUNS(int64_t, TL_INT64);
    default: return false;
    }
}

void tl_install_runs_avx2(tl_kernel_table *table) {
    table->sum_floats = sum_floats_avx2;
    table->sum_halves = sum_halves_avx2;
}
#endif
