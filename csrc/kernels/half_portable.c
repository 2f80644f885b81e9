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

static void sum_half_quarters_portable(double *lanes, const char *data, int64_t quarter) {
    float x[4][BLOCK];
    for (int64_t done = 0; done < quarter; done += BLOCK) {
        const int64_t block = quarter - done < BLOCK ? quarter - done : BLOCK;
        for (int part = 0; part < 4; part++)
            tl_kernels.cast((char *)x[part], TL_FLOAT32, data + 2 * (part * quarter + done),
                            TL_FLOAT16, block);
        for (int64_t line = 0; line < block; line += TL_SUM_LANES)
            for (int64_t l = 0, i = line; l < TL_SUM_LANES; l++, i++)
                lanes[l] += (x[0][i] + x[1][i]) + (x[2][i] + x[3][i]);
    }
}

void tl_install_half_portable(tl_kernel_table *table) {
    table->half_arithmetic = tl_half_arithmetic_portable;
    table->sum_half_quarters = sum_half_quarters_portable;
}
