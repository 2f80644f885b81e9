/* The random kernels, in plain C that the compiler vectorises for each instruction set. A file that
 * includes this first defines TARGET, VECTOR_BYTES, and the functions `float_roots` and
 * `double_roots`: a loop over sqrt() stays scalar, because it may set errno. */
#ifndef TL_KERNELS_RANDOM_LOOPS_H
#define TL_KERNELS_RANDOM_LOOPS_H

#include "kernels/minifloat.h"
#include "kernels/random.h"

#ifdef __clang__
#pragma STDC FP_CONTRACT OFF /* which GCC takes from -std=c11 */
#endif

/* In [1, 2), from a word's upper 52 bits. AVX2 cannot convert 64-bit integers. */
TL_ALWAYS_INLINE double one_to_two(uint64_t word) {
    return tl_double_from_bits(word >> 12 | tl_double_bits(1));
}

/* As arrays, the state would not stay in registers. */
typedef uint64_t vector __attribute__((vector_size(VECTOR_BYTES), aligned(8), may_alias));
enum { VECTORS = sizeof(uint64_t) * TL_RANDOM_LANES / VECTOR_BYTES };

TARGET static void words(tl_random_words *to, tl_sfc64 *state, int steps) {
    vector a[VECTORS], b[VECTORS], c[VECTORS], counter = (vector){0} + state->counter;
    for (int v = 0; v < VECTORS; v++) {
        a[v] = ((vector *)state->a)[v];
        b[v] = ((vector *)state->b)[v];
        c[v] = ((vector *)state->c)[v];
    }
    for (int step = 0; step < steps; step++, counter += 1)
        for (int v = 0; v < VECTORS; v++) {
            const vector word = a[v] + b[v] + counter;
            a[v] = b[v] ^ b[v] >> 11;
            b[v] = c[v] + (c[v] << 3);
            c[v] = (c[v] << 24 | c[v] >> 40) + word;
            ((vector *)to)[step * VECTORS + v] = word;
        }
    for (int v = 0; v < VECTORS; v++) {
        ((vector *)state->a)[v] = a[v];
        ((vector *)state->b)[v] = b[v];
        ((vector *)state->c)[v] = c[v];
    }
    state->counter += (uint64_t)steps;
}

TARGET static void uniform_floats(float *restrict to, const tl_random_words *restrict from,
                                  int count, int bits) {
    const float step = tl_float_from_bits((uint32_t)(127 - bits) << 23);
    for (int i = 0; i < count; i++) to[i] = (float)(int32_t)(from->halves[i] >> (32 - bits)) * step;
}

TARGET static void uniform_doubles(double *restrict to, const tl_random_words *restrict from,
                                   int count) {
    for (int i = 0; i < count; i++) {
        const uint64_t word = from->whole[i], last_bit = word >> 11 & 1;
        to[i] = (one_to_two(word) - 1) + tl_double_from_bits(-last_bit & tl_double_bits(0x1p-53));
    }
}

/* Normal values come in pairs, by the Box-Muller transform: a point at a random angle, whose
 * squared radius is -2 log(u) for a uniform u. The angle lies within 45 degrees of 0, where short
 * Taylor series do. Two more bits mirror it into the other quadrants. */

/* The series of atanh(x) / x, sin(x) / x and cos(x), in powers of x * x. */
static const double ATANH[] = {1,        1.0 / 3,  1.0 / 5,  1.0 / 7,  1.0 / 9,
                               1.0 / 11, 1.0 / 13, 1.0 / 15, 1.0 / 17, 1.0 / 19};
static const double SINE[] = {1,
                              -1.0 / 6,
                              1.0 / 120,
                              -1.0 / 5040,
                              1.0 / 362880,
                              -1.0 / 39916800,
                              1.0 / 6227020800,
                              -1.0 / 1307674368000};
static const double COSINE[] = {1,
                                -1.0 / 2,
                                1.0 / 24,
                                -1.0 / 720,
                                1.0 / 40320,
                                -1.0 / 3628800,
                                1.0 / 479001600,
                                -1.0 / 87178291200,
                                1.0 / 20922789888000};

TL_ALWAYS_INLINE float float_series(const double *terms, float x) {
    float sum = (float)terms[4];
#pragma GCC unroll 4
    for (int i = 3; i >= 0; i--) sum = sum * x + (float)terms[i];
    return sum;
}

/* The even and odd terms are summed apart, which halves the wait for the result. */
TL_ALWAYS_INLINE double double_series(const double *terms, int count, double x) {
    const double square = x * x;
    double sums[2];
    sums[(count - 1) % 2] = terms[count - 1];
    sums[count % 2] = terms[count - 2];
#pragma GCC unroll 8
    for (int i = count - 3; i >= 0; i--) sums[i % 2] = sums[i % 2] * square + terms[i];
    return sums[0] + sums[1] * x;
}

/* With u = m * 2**e and m near 1, log(u) = e log(2) + 2 atanh((m - 1) / (m + 1)). */
TL_ALWAYS_INLINE float float_log(float u) {
    const uint32_t least = tl_float_bits((float)M_SQRT1_2), above = tl_float_bits(u) - least;
    const float e = (float)((int32_t)above >> 23);
    const float m = tl_float_from_bits((above & 0x7fffff) + least), x = (m - 1) / (m + 1);
    return e * (float)M_LN2 + (x + x) * float_series(ATANH, x * x);
}

TL_ALWAYS_INLINE double double_log(double u) {
    const uint64_t least = tl_double_bits(M_SQRT1_2),
                   above = tl_double_bits(u) - least + tl_double_bits(1);
    const double e = tl_double_from_bits(above >> 52 | tl_double_bits(0x1p52)) - (0x1p52 + 1023);
    const double m = tl_double_from_bits((above & 0xfffffffffffff) + least), x = (m - 1) / (m + 1);
    return e * M_LN2 + (x + x) * double_series(ATANH, 10, x * x);
}

/* Of a pair's 64 bits, the radius takes 40. With only a float's 24, the tails would end at 5.8. */
TARGET static void normal_floats(float *restrict to, const tl_random_words *restrict from,
                                 int pairs, float variance) {
    const uint32_t *first = from->halves, *second = first + pairs;
    float radii[TL_RANDOM_CHUNK / 2];
    for (int i = 0; i < pairs; i++) {
        const float coarse = (float)(int32_t)(first[i] >> 8) * 0x1p-24f;
        const float fine = (float)(int32_t)((first[i] & 0xff) << 9 | (second[i] >> 1 & 0x1ff) | 1);
        const int32_t u = (int32_t)tl_float_bits(coarse + fine * 0x1p-41f);
        const int32_t below_one = (int32_t)tl_float_bits(1) - 1;
        radii[i] = tl_float_from_bits((uint32_t)(u < below_one ? u : below_one));
    }
    for (int i = 0; i < pairs; i++) radii[i] = -2 * variance * float_log(radii[i]);
    float_roots(radii, pairs);
    for (int i = 0; i < pairs; i++) {
        const uint32_t bits = second[i];
        const float angle = (float)((int32_t)bits >> 9 | 1) * (float)(M_PI_4 * 0x1p-22);
        const float square = angle * angle;
        const uint32_t x = tl_float_bits(radii[i] * float_series(COSINE, square)) ^ bits << 31;
        const uint32_t y = tl_float_bits(radii[i] * angle * float_series(SINE, square));
        const uint32_t swap = (x ^ y) & -(bits >> 1 & 1);
        to[i] = tl_float_from_bits(x ^ swap);
        to[pairs + i] = tl_float_from_bits(y ^ swap);
    }
}

TARGET static void normal_doubles(double *restrict to, const tl_random_words *restrict from,
                                  int pairs, double variance) {
    const uint64_t *first = from->whole, *second = first + pairs;
    double radii[TL_RANDOM_CHUNK / 2];
    for (int i = 0; i < pairs; i++)
        radii[i] = -2 * variance * double_log(one_to_two(first[i]) - (1 - 0x1p-53));
    double_roots(radii, pairs);
    for (int i = 0; i < pairs; i++) {
        const uint64_t bits = second[i];
        const double angle = (one_to_two(bits) - 1.5 + 0x1p-53) * M_PI_2, square = angle * angle;
        const uint64_t x = tl_double_bits(radii[i] * double_series(COSINE, 9, square)) ^ bits << 63;
        const uint64_t y = tl_double_bits(radii[i] * angle * double_series(SINE, 8, square));
        const uint64_t swap = (x ^ y) & -(bits >> 1 & 1);
        to[i] = tl_double_from_bits(x ^ swap);
        to[pairs + i] = tl_double_from_bits(y ^ swap);
    }
}

/* Lemire's method: the upper half of a product is uniform, unless its lower half is very small. */
TARGET static bool integers(uint64_t *restrict to, const tl_random_words *restrict from, int count,
                            uint64_t low, uint32_t range) {
    uint32_t least = UINT32_MAX;
    for (int i = 0; i < count; i++) {
        const uint32_t lower = from->halves[i] * range;
        least = lower < least ? lower : least;
        to[i] = low + ((uint64_t)from->halves[i] * range >> 32);
    }
    return least >= range || least >= -range % range;
}

TARGET static bool positions(uint64_t *restrict to, const tl_random_words *restrict from, int count,
                             uint32_t range) {
    uint32_t least = UINT32_MAX;
    for (int i = 0; i < count; i++) {
        const uint32_t own = range + (uint32_t)i, lower = from->halves[i] * own;
        least = lower < least ? lower : least;
        to[i] = (uint64_t)from->halves[i] * own >> 32;
    }
    if (least >= range + (uint32_t)count) return true;
    for (int i = 0; i < count; i++, range++)
        if (from->halves[i] * range < -range % range) return false;
    return true;
}

static const tl_random_kernels RANDOM_KERNELS = {
    words, uniform_floats, uniform_doubles, normal_floats, normal_doubles, integers, positions};

#endif
