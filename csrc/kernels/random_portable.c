/* Random numbers on any processor. */
#include <math.h>

static void float_roots(float *values, int count) {
    for (int i = 0; i < count; i++) values[i] = sqrtf(values[i]);
}

static void double_roots(double *values, int count) {
    for (int i = 0; i < count; i++) values[i] = sqrt(values[i]);
}

#define TARGET
#define VECTOR_BYTES 16
#include "kernels/random_loops.h"

void tl_install_random_portable(tl_kernel_table *table) { table->random = &RANDOM_KERNELS; }
