/* The formulas in plain C. */
#include "kernels/formula_loops.h"

static void formula_portable(const tl_formula *formula, char *const *data, int64_t count) {
    tl_formula_loops(formula, data, count);
}

void tl_install_formula_portable(tl_kernel_table *table) {
    table->formula = formula_portable;
    for (int i = 0; i < TL_PARTIAL_COUNT; i++) table->of_floats[i] = table->of_doubles[i] = NULL;
}
