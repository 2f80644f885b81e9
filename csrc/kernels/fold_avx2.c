#include "kernels/variants.h"

#ifdef __x86_64__
#include "kernels/fold_loops.h"

TL_AVX2 static void fold_avx2(const tl_fold *fold) {
    tl_fold_loops(fold, fold->totals, fold->extras, fold->centers, fold->data);
}

TL_AVX2 static int64_t find_avx2(const char *data, int64_t count, const void *wanted,
                                 tl_dtype dtype) {
    return tl_find_loops(data, count, wanted, dtype);
}

void tl_install_fold_avx2(tl_kernel_table *table) {
    table->fold = fold_avx2;
    table->find = find_avx2;
}
#endif
