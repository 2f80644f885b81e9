/* The formulas with AVX2. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include "kernels/formula_loops.h"

TL_AVX2 static void formula_avx2(const tl_formula *formula, char *const *data, int64_t count) {
    tl_formula_loops(formula, data, count);
}

void tl_install_formula_avx2(tl_kernel_table *table) { table->formula = formula_avx2; }
#endif
