/* The commonest folds, of float32, with a strip of totals held in registers over a band of rows.
 * They combine in the portable loops' order. Those, which the compiler vectorises, do the rest. */
#include "kernels/variants.h"

#ifdef __aarch64__
#include <arm_neon.h>

enum { VECTORS = 4, STRIP = 4 * VECTORS, BAND_ROWS = 4 };

TL_ALWAYS_INLINE float64x2_t half_of(float32x4_t x, bool high) {
    return high ? vcvt_high_f64_f32(x) : vcvt_f64_f32(vget_low_f32(x));
}

TL_ALWAYS_INLINE float32x4_t extreme(float32x4_t a, float32x4_t b, bool is_max) {
    const uint32x4_t wins = is_max ? vcgtq_f32(a, b) : vcltq_f32(a, b);
    return vbslq_f32(vornq_u32(wins, vceqq_f32(a, a)), a, b);
}

TL_ALWAYS_INLINE void fold_strip(char *totals, const char *data, int64_t rows, int64_t stride,
                                 int64_t quarter, tl_fold_operation operation) {
    const bool is_sum = operation == TL_FOLD_SUM, is_max = operation == TL_FOLD_MAX;
    float64x2_t sums[2 * VECTORS];
    float32x4_t best[VECTORS];
    for (int i = 0; is_sum && i < 2 * VECTORS; i++) sums[i] = vld1q_f64((double *)totals + 2 * i);
    for (int i = 0; !is_sum && i < VECTORS; i++) best[i] = vld1q_f32((float *)totals + 4 * i);
    for (int64_t row = 0; row < rows; row++) {
        for (int i = 0; i < VECTORS; i++) {
            float32x4_t x[4];
            for (int k = 0; k < 4; k++)
                x[k] = vld1q_f32((const float *)(data + (row + k * quarter) * stride) + 4 * i);
            for (int h = 0; is_sum && h < 2; h++)
                sums[2 * i + h] = (half_of(x[0], h) + half_of(x[1], h)) +
                                  (half_of(x[2], h) + half_of(x[3], h)) + sums[2 * i + h];
            if (is_sum) continue;
            const float32x4_t first = extreme(x[0], x[1], is_max);
            best[i] = extreme(extreme(first, extreme(x[2], x[3], is_max), is_max), best[i], is_max);
        }
    }
    for (int i = 0; is_sum && i < 2 * VECTORS; i++) vst1q_f64((double *)totals + 2 * i, sums[i]);
    for (int i = 0; !is_sum && i < VECTORS; i++) vst1q_f32((float *)totals + 4 * i, best[i]);
}

TL_ALWAYS_INLINE void fold_strips(const tl_fold *fold, tl_fold_operation operation) {
    const int64_t width = fold->width / STRIP * STRIP, quarter = fold->rows / 4;
    const int total_size = operation == TL_FOLD_SUM ? 8 : 4;
    for (int64_t row = 0; row < quarter; row += BAND_ROWS)
        for (int64_t j = 0; j < width; j += STRIP)
            fold_strip((char *)fold->totals + j * total_size,
                       fold->data + row * fold->stride + j * 4,
                       quarter - row < BAND_ROWS ? quarter - row : BAND_ROWS, fold->stride, quarter,
                       operation);
    tl_fold below = *fold, beside = *fold;
    below.width = width;
    below.rows -= 4 * quarter;
    if (below.rows) below.data += 4 * quarter * fold->stride;
    tl_fold_portable(&below);
    beside.width -= width;
    beside.data += width * 4;
    beside.totals = (char *)fold->totals + width * total_size;
    if (beside.width) tl_fold_portable(&beside);
}

static void fold_neon(const tl_fold *fold) {
    if (fold->dtype == TL_FLOAT32 && fold->width >= STRIP) {
        switch (fold->operation) {
        case TL_FOLD_SUM: fold_strips(fold, TL_FOLD_SUM); return;
        case TL_FOLD_MIN: fold_strips(fold, TL_FOLD_MIN); return;
        case TL_FOLD_MAX: fold_strips(fold, TL_FOLD_MAX); return;
        default: break;
        }
    }
    tl_fold_portable(fold);
}

void tl_install_fold_neon(tl_kernel_table *table) { table->fold = fold_neon; }
#endif
