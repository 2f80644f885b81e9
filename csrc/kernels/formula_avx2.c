/* The formulas with AVX2. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include "kernels/formula_loops.h"
#include "kernels/row_loops.h"

TL_AVX2 static void formula_avx2(const tl_formula *formula, char *const *data, int64_t count) {
    tl_formula_loops(formula, data, count);
}

TL_AVX2 static void row_arithmetic_avx2(const tl_rows *rows) { tl_row_loops(*rows); }

void tl_install_formula_avx2(tl_kernel_table *table) {
    table->formula = formula_avx2;
    table->row_arithmetic = row_arithmetic_avx2;
}
#endif
