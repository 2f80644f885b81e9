/* float16 and bfloat16 are computed in float32, a few cache lines at a time. */
#include <math.h>

#include "kernels/minifloat.h"
#include "kernels/variants.h"

enum { BLOCK = 256 };

float tl_half_scalar(const tl_formula *formula, char *const *data) {
    if (!formula->scalars) return 0;
    const char *scalar = data[formula->scalars >> 1];
    if (formula->dtype == TL_BFLOAT16) return *(const float *)scalar;
    return tl_minifloat_widen(*(const uint16_t *)scalar, TL_FLOAT16_FORMAT);
}

#define EACH(result)                                                                               \
    for (int64_t i = 0; i < count; i++) x[i] = (result);                                           \
    return

static void compute(tl_operation operation, float *restrict x, const float *y, int64_t count) {
    switch (operation) {
    case TL_OP_ADD: EACH(x[i] + y[i]);
    case TL_OP_SUBTRACT: EACH(x[i] - y[i]);
    case TL_OP_MULTIPLY: EACH(x[i] * y[i]);
    case TL_OP_DIVIDE: EACH(x[i] / y[i]);
    case TL_OP_SQUARE: EACH(x[i] * x[i]);
    case TL_OP_SQRT: EACH(sqrtf(x[i]));
    case TL_OP_FLOOR: EACH(floorf(x[i]));
    case TL_OP_CEIL: EACH(ceilf(x[i]));
    case TL_OP_TRUNC: EACH(truncf(x[i]));
    default: EACH(rintf(x[i]));
    }
}

void tl_half_arithmetic_portable(const tl_formula *formula, char *const *data, int64_t count) {
    const int inputs = tl_inputs_of(formula->operation);
    const float scalar = tl_half_scalar(formula, data);
    float x[2][BLOCK];
    for (int64_t done = 0; done < count; done += BLOCK) {
        const int64_t block = count - done < BLOCK ? count - done : BLOCK;
        for (int input = 0; input < inputs; input++) {
            if (formula->scalars >> input & 1)
                for (int64_t i = 0; i < block; i++) x[input][i] = scalar;
            else
                tl_kernels.cast((char *)x[input], TL_FLOAT32, data[input] + 2 * done,
                                formula->dtype, block);
        }
        compute(formula->operation, x[0], x[1], block);
        tl_kernels.cast(data[inputs] + 2 * done, formula->dtype, (char *)x[0], TL_FLOAT32, block);
    }
}

static void sum_halves_portable(double *lanes, const char *data, int64_t count) {
    const tl_rounds r = tl_rounds_of(count, TL_SUM_LANES, sizeof(uint16_t));
    enum { AT_ONCE = BLOCK / TL_SUM_LANES };
    const int pieces = r.are_neighbours ? 1 : 4; /* of the source, which are widened one by one */
    const int64_t apart = r.are_neighbours ? r.apart : BLOCK;
    float x[4 * BLOCK];
    for (int64_t round = 0; round < r.count; round += AT_ONCE) {
        const int64_t length = (r.count - round < AT_ONCE ? r.count - round : AT_ONCE) * r.step;
        for (int piece = 0; piece < pieces; piece++)
            tl_kernels.cast((char *)(x + piece * apart), TL_FLOAT32,
                            data + 2 * (round * r.step + piece * r.apart), TL_FLOAT16, length);
        for (const float *at = x; at < x + length; at += r.step)
            for (int l = 0; l < TL_SUM_LANES; l++)
                lanes[l] += (at[l] + at[l + apart]) + (at[l + 2 * apart] + at[l + 3 * apart]);
    }
}

void tl_install_half_portable(tl_kernel_table *table) {
    table->half_arithmetic = tl_half_arithmetic_portable;
    table->sum_halves = sum_halves_portable;
}
