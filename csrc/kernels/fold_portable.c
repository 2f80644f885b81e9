#include "kernels/run_loops.h"
#include "kernels/variants.h"

void tl_fold_portable(const tl_fold *fold) {
    tl_fold_loops(fold, fold->totals, fold->extras, fold->centers, fold->data);
}

static void fold_runs_portable(const tl_fold *fold) {
    tl_run_loops(fold, fold->totals, fold->extras, fold->centers);
}

void tl_install_fold_portable(tl_kernel_table *table) {
    table->fold = tl_fold_portable;
    table->fold_runs = fold_runs_portable;
}
