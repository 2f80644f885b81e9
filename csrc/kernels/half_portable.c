/* float16 is computed in float32, a few cache lines at a time. */
#include "kernels/variants.h"

enum { BLOCK = 256 };

void tl_half_arithmetic_portable(tl_arithmetic operation, char *to, const char *a, const char *b,
                                 int64_t count) {
    float x[BLOCK], y[BLOCK];
    for (int64_t done = 0; done < count; done += BLOCK) {
        const int64_t block = count - done < BLOCK ? count - done : BLOCK;
        tl_kernels.cast((char *)x, TL_FLOAT32, a + 2 * done, TL_FLOAT16, block);
        tl_kernels.cast((char *)y, TL_FLOAT32, b + 2 * done, TL_FLOAT16, block);
        for (int64_t i = 0; i < block; i++) x[i] = TL_ARITHMETIC(operation, x[i], y[i]);
        tl_kernels.cast(to + 2 * done, TL_FLOAT16, (char *)x, TL_FLOAT32, block);
    }
}

static void sum_halves_portable(double *lanes, const char *data, int64_t count) {
    float x[4 * BLOCK / TL_SUM_LANES][TL_SUM_LANES];
    for (int64_t done = 0, block; done < count; done += block) {
        block = count - done < 4 * BLOCK ? count - done : 4 * BLOCK;
        tl_kernels.cast((char *)x, TL_FLOAT32, data + 2 * done, TL_FLOAT16, block);
        for (int64_t i = 0; i < block / TL_SUM_LANES; i += 4)
            for (int l = 0; l < TL_SUM_LANES; l++)
                lanes[l] += (x[i][l] + x[i + 1][l]) + (x[i + 2][l] + x[i + 3][l]);
    }
}

void tl_install_half_portable(tl_kernel_table *table) {
    table->half_arithmetic = tl_half_arithmetic_portable;
    table->sum_halves = sum_halves_portable;
}
