/* The kernels of reductions with AVX2. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include "kernels/run_loops.h"

TL_AVX2 static void fold_avx2(const tl_fold *fold) {
    tl_fold_loops(fold, fold->totals, fold->extras, fold->centers, fold->data);
}

TL_AVX2 static void fold_runs_avx2(const tl_fold *fold) {
    if (fold->operation <= TL_FOLD_SQUARES && fold->dtype == TL_FLOAT32)
        tl_sum_runs_avx2(fold);
    else if (!tl_locate_in_runs_avx2(fold))
        tl_run_loops(fold, fold->totals, fold->extras, fold->centers);
}

TL_AVX2 static void finish_sums_avx2(double *totals, const double *errors, int64_t count,
                                     double divisor) {
    tl_finish_loops(totals, errors, count, divisor);
}

void tl_install_fold_avx2(tl_kernel_table *table) {
    table->finish_sums = finish_sums_avx2;
    table->fold = fold_avx2;
    table->fold_runs = fold_runs_avx2;
}
#endif
