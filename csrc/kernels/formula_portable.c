/* The formulas in plain C. */
#include "kernels/formula_loops.h"
#include "kernels/row_loops.h"

static void formula_portable(const tl_formula *formula, char *const *data, int64_t count) {
    tl_formula_loops(formula, data, count);
}

static void row_arithmetic_portable(const tl_rows *rows) { tl_row_loops(*rows); }

void tl_install_formula_portable(tl_kernel_table *table) {
    table->row_arithmetic = row_arithmetic_portable;
    table->formula = formula_portable;
    for (int i = 0; i < TL_PARTIAL_COUNT; i++) table->of_floats[i] = table->of_doubles[i] = NULL;
}
