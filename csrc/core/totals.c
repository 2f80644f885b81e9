#include "core/totals.h"

#include <string.h>

#include "core/layout.h"
#include "core/scratch.h"
#include "kernels/kernels.h"

enum {
    SLOT = 8,
    LANE_BYTES = 256, /* of input in one row of lanes, at least, if there is enough input */
    MOST_LANES = 4 * LANE_BYTES,
    LONG_FLOAT_RUN = 4096 /* enough to pay for adding up the lanes one by one */
};

static bool is_arithmetic(tl_fold_operation operation) { return operation <= TL_FOLD_PRODUCT; }

tl_dtype tl_totals_dtype(const tl_fold *fold) {
    if (!is_arithmetic(fold->operation)) return fold->dtype;
    return tl_is_integer(fold->dtype) ? TL_INT64 : TL_FLOAT64;
}

void tl_totals_start(const tl_fold *fold) {
    const size_t nbytes = (size_t)fold->width * SLOT;
    if (fold->operation == TL_FOLD_PRODUCT) {
        const union {
            int64_t whole;
            double real;
        } ones[] = {{.whole = 1}, {.real = 1}};
        const char *one = (const char *)&ones[fold->dtype != TL_INT64];
        tl_kernels.fill(fold->totals, one, fold->width, SLOT, false);
    } else if (is_arithmetic(fold->operation)) {
        memset(fold->totals, 0, nbytes);
    } else {
        const int size = tl_itemsize(fold->dtype);
        if (fold->in_runs)
            tl_kernels.copy_strided(fold->totals, size, fold->data, fold->run_stride, fold->width,
                                    size);
        else
            memcpy(fold->totals, fold->data, (size_t)(fold->width * size));
    }
    if (tl_fold_finds_position(fold->operation))
        tl_kernels.fill(fold->extras, (const char *)&fold->first, fold->width, SLOT, false);
    else if (fold->operation <= TL_FOLD_SQUARES)
        memset(fold->extras, 0, nbytes);
}

/* The fold that takes rows of `fold`'s own totals. */
static tl_fold of_totals(tl_fold fold, const char *data, int64_t rows, int64_t stride) {
    fold.dtype = tl_totals_dtype(&fold);
    if (fold.operation == TL_FOLD_SQUARES) fold.operation = TL_FOLD_SUM;
    fold.data = data;
    fold.rows = rows;
    fold.stride = stride;
    fold.first = 0;
    fold.in_runs = false;
    return fold;
}

/* Folds `spread` rows side by side, then the lanes by quarters. */
static void add_in_lanes(const tl_fold *fold, int64_t spread) {
    double *totals = TL_SCRATCH(lanes, double, 3 * MOST_LANES);
    double *extras = totals + MOST_LANES, *centers = extras + MOST_LANES;
    tl_fold lanes = *fold;
    lanes.totals = totals;
    lanes.extras = extras;
    lanes.centers = centers;
    lanes.width *= spread;
    lanes.stride *= spread;
    lanes.rows /= spread;
    if (fold->operation == TL_FOLD_SQUARES)
        for (int64_t i = 0; i < lanes.width; i++)
            centers[i] = i < fold->width ? fold->centers[i] : centers[i - fold->width];
    tl_totals_start(&lanes);
    tl_kernels.fold(&lanes);

    tl_fold rest = lanes;
    rest.data += lanes.rows * lanes.stride;
    rest.width = (fold->rows - lanes.rows * spread) * fold->width;
    rest.rows = 1;
    if (rest.width) tl_kernels.fold(&rest);

    const int size = tl_itemsize(tl_totals_dtype(fold));
    const bool has_errors = fold->operation <= TL_FOLD_SQUARES && fold->dtype == TL_FLOAT64;
    for (; spread > 4; spread /= 4) {
        for (int64_t i = 0; has_errors && i < lanes.width; i++) {
            totals[i] += extras[i];
            extras[i] = 0;
        }
        lanes.width /= 4;
        const int64_t stride = lanes.width * size;
        const tl_fold quarters = of_totals(lanes, (char *)totals + stride, 3, stride);
        tl_kernels.fold(&quarters);
    }
    tl_fold last = of_totals(*fold, (char *)totals, 4, fold->width * size);
    tl_kernels.fold(&last);
    last.data = (char *)extras;
    if (has_errors) tl_kernels.fold(&last);
}

static void add_long_runs(const tl_fold *fold) {
    const int64_t rest = fold->rows % TL_SUM_ROUND, whole = fold->rows - rest;
    const bool is_half = fold->dtype == TL_FLOAT16;
    for (int64_t i = 0; i < fold->width; i++) {
        const char *run = fold->data + i * fold->run_stride;
        double lanes[TL_SUM_LANES] = {0}, *total = (double *)fold->totals + i;
        float last[TL_SUM_ROUND];
        (is_half ? tl_kernels.sum_halves : tl_kernels.sum_floats)(lanes, run, whole);
        const char *tail = run + whole * fold->stride;
        if (is_half)
            tl_kernels.cast((char *)last, TL_FLOAT32, tail, TL_FLOAT16, rest);
        else
            memcpy(last, tail, (size_t)rest * sizeof *last);
        for (int64_t j = 0; j < rest; j++) lanes[j % TL_SUM_LANES] += last[j];
        for (int j = 0; j < TL_SUM_LANES; j++) *total += lanes[j];
    }
}

static bool is_long_float_sum(const tl_fold *fold) {
    return fold->operation == TL_FOLD_SUM && fold->dtype == TL_FLOAT32 && fold->in_runs &&
           fold->rows >= LONG_FLOAT_RUN;
}

void tl_totals_add(const tl_fold *fold) {
    int64_t spread = 1;
    if (!fold->in_runs && !tl_fold_finds_position(fold->operation) &&
        fold->stride == fold->width * tl_itemsize(fold->dtype))
        while (spread * fold->stride < LANE_BYTES && 16 * spread <= fold->rows) spread *= 4;
    if (spread > 1)
        add_in_lanes(fold, spread);
    else if (fold->dtype == TL_FLOAT16 || is_long_float_sum(fold))
        add_long_runs(fold);
    else
        (fold->in_runs ? tl_kernels.fold_runs : tl_kernels.fold)(fold);
}

void tl_totals_merge(const tl_fold *fold, const char *parts, int64_t count) {
    const int64_t half = fold->width * SLOT;
    const bool is_sum = fold->operation <= TL_FOLD_SQUARES; /* whose extras are terms as well */
    const tl_fold merging = of_totals(*fold, parts, count << is_sum, 2 * half >> is_sum);
    tl_totals_start(&merging);
    tl_kernels.fold(&merging);
    int64_t *positions = fold->extras;
    if (tl_fold_finds_position(fold->operation)) /* it has found the numbers of the parts */
        for (int64_t i = 0; i < fold->width; i++)
            positions[i] = ((const int64_t *)(parts + (2 * positions[i] + 1) * half))[i];
}
