/* The kernels of reductions with AVX-512. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include "kernels/run_loops.h"

TL_AVX512 static void fold_avx512(const tl_fold *fold) {
    tl_fold_loops(fold, fold->totals, fold->extras, fold->centers, fold->data);
}

TL_AVX512 static void fold_runs_avx512(const tl_fold *fold) {
    if (!tl_locate_in_runs_avx2(fold))
        tl_run_loops(fold, fold->totals, fold->extras, fold->centers);
}

void tl_install_fold_avx512(tl_kernel_table *table) {
    table->fold = fold_avx512;
    table->fold_runs = fold_runs_avx512;
}
#endif
