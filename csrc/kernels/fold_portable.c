/* The kernels of reductions in plain C. */
#include "kernels/run_loops.h"
#include "kernels/variants.h"

void tl_fold_portable(const tl_fold *fold) {
    tl_fold_loops(fold, fold->totals, fold->extras, fold->centers, fold->data);
}

static void fold_runs_portable(const tl_fold *fold) {
    tl_run_loops(fold, fold->totals, fold->extras, fold->centers);
}

static void sum_floats_portable(double *restrict lanes, const char *data, int64_t count) {
    const tl_rounds r = tl_rounds_of(count, TL_SUM_LANES, sizeof(float));
    for (int64_t round = 0; round < r.count; round++) {
        const float *x = (const float *)data + round * r.step;
        TL_EACH_LANE(TL_SUM_LANES) {
            lanes[l] +=
                ((double)x[l] + x[l + r.apart]) + ((double)x[l + 2 * r.apart] + x[l + 3 * r.apart]);
        }
    }
}

static void finish_sums_portable(double *totals, const double *errors, int64_t count,
                                 double divisor) {
    tl_finish_loops(totals, errors, count, divisor);
}

void tl_install_fold_portable(tl_kernel_table *table) {
    table->finish_sums = finish_sums_portable;
    table->sum_floats = sum_floats_portable;
    table->fold = tl_fold_portable;
    table->fold_runs = fold_runs_portable;
}
