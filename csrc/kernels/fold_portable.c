#include "kernels/run_loops.h"
#include "kernels/variants.h"

void tl_fold_portable(const tl_fold *fold) {
    tl_fold_loops(fold, fold->totals, fold->extras, fold->centers, fold->data);
}

static void fold_runs_portable(const tl_fold *fold) {
    tl_run_loops(fold, fold->totals, fold->extras, fold->centers);
}

static void sum_float_quarters_portable(double *restrict lanes, const char *data, int64_t quarter) {
    for (int64_t line = 0; line < quarter; line += TL_SUM_LANES) {
        const float *x = (const float *)data + line;
        TL_EACH_LANE(TL_SUM_LANES) {
            lanes[l] +=
                ((double)x[l] + x[l + quarter]) + ((double)x[l + 2 * quarter] + x[l + 3 * quarter]);
        }
    }
}

void tl_install_fold_portable(tl_kernel_table *table) {
    table->sum_float_quarters = sum_float_quarters_portable;
    table->fold = tl_fold_portable;
    table->fold_runs = fold_runs_portable;
}
