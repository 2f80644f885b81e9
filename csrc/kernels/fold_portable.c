#include "kernels/fold_loops.h"
#include "kernels/variants.h"

void tl_fold_portable(const tl_fold *fold) {
    tl_fold_loops(fold, fold->totals, fold->extras, fold->centers, fold->data);
}

static int64_t find_portable(const char *data, int64_t count, const void *wanted, tl_dtype dtype) {
    return tl_find_loops(data, count, wanted, dtype);
}

void tl_install_fold_portable(tl_kernel_table *table) {
    table->fold = tl_fold_portable;
    table->find = find_portable;
}
