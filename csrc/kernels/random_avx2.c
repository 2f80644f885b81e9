/* Random numbers with AVX2. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <math.h>

TL_AVX2 static void float_roots(float *values, int count) {
    int i = 0;
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(values + i, _mm256_sqrt_ps(_mm256_loadu_ps(values + i)));
    for (; i < count; i++) values[i] = sqrtf(values[i]);
}

TL_AVX2 static void double_roots(double *values, int count) {
    int i = 0;
    for (; i + 4 <= count; i += 4)
        _mm256_storeu_pd(values + i, _mm256_sqrt_pd(_mm256_loadu_pd(values + i)));
    for (; i < count; i++) values[i] = sqrt(values[i]);
}

#define TARGET TL_AVX2
#define VECTOR_BYTES 32
#include "kernels/random_loops.h"

void tl_install_random_avx2(tl_kernel_table *table) { table->random = &RANDOM_KERNELS; }
#endif
