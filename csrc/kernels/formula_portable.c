/* The formulas in plain C. */
#include "kernels/formula_loops.h"

static void formula_portable(const tl_formula *formula, char *const *data, int64_t count) {
    tl_formula_loops(formula, data, count);
}

void tl_install_formula_portable(tl_kernel_table *table) {
    table->formula = formula_portable;
    table->exp_floats = table->exp_doubles = table->log_floats = NULL;
}
