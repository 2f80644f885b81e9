/* Casts in plain C. */
#include "kernels/cast_loops.h"
#include "kernels/variants.h"

void tl_cast_portable(char *to, tl_dtype to_dtype, const char *from, tl_dtype from_dtype,
                      int64_t count) {
    tl_cast_loops(to, to_dtype, from, from_dtype, count);
}

static void round_to_odd_portable(char *to, const char *from, tl_dtype from_dtype, int64_t count) {
    tl_round_to_odd_loops(to, from, from_dtype, count);
}

void tl_install_cast_portable(tl_kernel_table *table) {
    table->cast = tl_cast_portable;
    table->round_to_odd = round_to_odd_portable;
}
