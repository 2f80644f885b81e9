/* Makes random 64-bit words, and turns them into the values of a distribution.
 *
 * The kernels use only operations that IEEE 754 rounds exactly, with no fused multiply-add and no
 * logarithm or sine from libm. So every processor gives the same bits. */
#ifndef TL_KERNELS_RANDOM_H
#define TL_KERNELS_RANDOM_H

#include "kernels/kernels.h"

enum {
    TL_RANDOM_LANES = 8,
    TL_RANDOM_CHUNK = 256 /* the most values that one call makes */
};

/* Chris Doty-Humphrey's SFC64, once in each lane. Lanes that start in different states do not meet
 * within 2**64 steps, because the counter is part of the state. */
typedef struct {
    uint64_t a[TL_RANDOM_LANES], b[TL_RANDOM_LANES], c[TL_RANDOM_LANES];
    uint64_t counter;
} tl_sfc64;

typedef union {
    _Alignas(TL_CACHE_LINE) uint64_t whole[TL_RANDOM_CHUNK];
    uint32_t halves[2 * TL_RANDOM_CHUNK];
} tl_random_words;

/* A float or an integer uses up half a word, and a double a whole one. */
typedef struct tl_random_kernels {
    /* Each step gives one word from each lane. */
    void (*words)(tl_random_words *to, tl_sfc64 *state, int steps);

    /* Multiples of 2**-bits in [0, 1), for `bits` up to 24. Doubles have 53. */
    void (*uniform_floats)(float *to, const tl_random_words *from, int count, int bits);
    void (*uniform_doubles)(double *to, const tl_random_words *from, int count);

    /* Of mean 0. The tails end at 7.5 standard deviations for floats, and at 8.5 for doubles. */
    void (*normal_floats)(float *to, const tl_random_words *from, int pairs, float variance);
    void (*normal_doubles)(double *to, const tl_random_words *from, int pairs, double variance);

    /* `low` plus integers below `range`. Returns false if that would be biased, and then all of the
     * values must be dropped. */
    bool (*integers)(uint64_t *to, const tl_random_words *from, int count, uint64_t low,
                     uint32_t range);

    /* The same for a shuffle: the first is below `range`, and each later range is one more. */
    bool (*positions)(uint64_t *to, const tl_random_words *from, int count, uint32_t range);
} tl_random_kernels;

/* Output `index`, from 0, of Steele, Lea and Flood's SplitMix64. */
static inline uint64_t tl_splitmix64(uint64_t seed, uint64_t index) {
    uint64_t word = seed + (index + 1) * 0x9e3779b97f4a7c15;
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
    word = (word ^ word >> 27) * 0x94d049bb133111eb;
    return word ^ word >> 31;
}

#endif
