/* Counts and lists what is not zero. No branch depends on a single element: a random mask would
 * defeat prediction. */
#include <string.h>

#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum { LANE_BYTES = 128 };

/* For each pattern of eight flags, the numbers of the true ones, a byte each. */
#define STEP(bits, i)                                                                              \
    ((uint64_t)((bits) >> (i) & 1) * (i) << 8 * __builtin_popcount((bits) & ((1 << (i)) - 1)))
#define STEPS_1(b)                                                                                 \
    (STEP(b, 1) | STEP(b, 2) | STEP(b, 3) | STEP(b, 4) | STEP(b, 5) | STEP(b, 6) | STEP(b, 7))
#define STEPS_4(b) STEPS_1(b), STEPS_1((b) + 1), STEPS_1((b) + 2), STEPS_1((b) + 3)
#define STEPS_16(b) STEPS_4(b), STEPS_4((b) + 4), STEPS_4((b) + 8), STEPS_4((b) + 12)
#define STEPS_64(b) STEPS_16(b), STEPS_16((b) + 16), STEPS_16((b) + 32), STEPS_16((b) + 48)
static const uint64_t STEPS[256] = {STEPS_64(0), STEPS_64(64), STEPS_64(128), STEPS_64(192)};

static const uint64_t EACH_BYTE = UINT64_C(0x0101010101010101);

/* These write eight steps at a time. No more flags are true than were read, so there is room. */
TL_ALWAYS_INLINE int find_rest(uint8_t *steps, int found, const char *flags, int at, int count) {
    for (uint64_t word; at + 8 <= count; at += 8) {
        memcpy(&word, flags + at, sizeof word);
        const uint64_t low = 0x7f * EACH_BYTE;
        const uint64_t ones = (((word & low) + low) | word) >> 7 & EACH_BYTE;
        const uint64_t bits = ones * UINT64_C(0x0102040810204080) >> 56;
        const uint64_t listed = (uint64_t)at * EACH_BYTE + STEPS[bits];
        memcpy(steps + found, &listed, sizeof listed);
        found += (int)(ones * EACH_BYTE >> 56);
    }
    for (; at < count; at++) {
        steps[found] = (uint8_t)at;
        found += flags[at] != 0;
    }
    return found;
}

static int find_true_portable(uint8_t *steps, const char *flags, int count) {
    char any = 0;
    for (int i = 0; i < count; i++) any = (char)(any | flags[i]);
    return any ? find_rest(steps, 0, flags, 0, count) : 0;
}

/* Narrow counters go further in a vector. They are added up before they can overflow. */
#define COUNT_ZEROS(type)                                                                          \
    {                                                                                              \
        enum { LANES = LANE_BYTES / sizeof(type) };                                                \
        const type *items = (const type *)data, bits = (type)((type)UINT64_MAX >> has_sign);       \
        while (at + LANES <= count) {                                                              \
            type lanes[LANES] = {0};                                                               \
            for (int round = 0; round < UINT8_MAX && at + LANES <= count; round++, at += LANES)    \
                _Pragma("GCC unroll 4") for (int i = 0; i < LANES; i++) lanes[i] +=                \
                    (type)(items[at + i] & bits) == 0;                                             \
            for (int i = 0; i < LANES; i++) zeros += (int64_t)lanes[i];                            \
        }                                                                                          \
        for (; at < count; at++) zeros += (items[at] & bits) == 0;                                 \
    }                                                                                              \
    break

TL_ALWAYS_INLINE int64_t count_true(const char *data, int64_t count, int itemsize, bool has_sign) {
    int64_t zeros = 0, at = 0;
    switch (itemsize) {
    case 1: COUNT_ZEROS(uint8_t);
    case 2: COUNT_ZEROS(uint16_t);
    case 4: COUNT_ZEROS(uint32_t);
    default: COUNT_ZEROS(uint64_t);
    }
    return count - zeros;
}

static int64_t count_true_portable(const char *data, int64_t count, int itemsize, bool has_sign) {
    return count_true(data, count, itemsize, has_sign);
}

void tl_install_masks_portable(tl_kernel_table *table) {
    table->find_true = find_true_portable;
    table->count_true = count_true_portable;
}

#ifdef __x86_64__
enum { WORD = 64, FEW = 3 };

TL_AVX2 TL_ALWAYS_INLINE uint64_t bits_of(const char *flags) {
    const __m256i *halves = (const __m256i *)flags, zero = _mm256_setzero_si256();
    const uint32_t low =
        (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_loadu_si256(halves), zero));
    const uint32_t high =
        (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_loadu_si256(halves + 1), zero));
    return ~((uint64_t)high << 32 | low);
}

TL_AVX2 static int find_true_avx2(uint8_t *steps, const char *flags, int count) {
    int found = 0, at = 0;
    for (; at + WORD <= count; at += WORD) {
        uint64_t bits = bits_of(flags + at);
        const int here = __builtin_popcountll(bits);
        if (here <= FEW) {
            for (int i = 0; i < FEW; i++, bits &= bits - 1)
                steps[found + i] = (uint8_t)(at + __builtin_ctzll(bits | UINT64_C(1) << 63));
            found += here;
            continue;
        }
        uint64_t listed[8], first = (uint64_t)at * EACH_BYTE;
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++, first += 8 * EACH_BYTE)
            listed[i] = first + STEPS[bits >> 8 * i & 0xff];
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++, bits >>= 8) {
            memcpy(steps + found, &listed[i], sizeof *listed);
            found += __builtin_popcountll(bits & 0xff);
        }
    }
    return find_rest(steps, found, flags, at, count);
}

TL_AVX2 static int64_t count_true_avx2(const char *data, int64_t count, int itemsize,
                                       bool has_sign) {
    return count_true(data, count, itemsize, has_sign);
}

void tl_install_masks_avx2(tl_kernel_table *table) {
    table->find_true = find_true_avx2;
    table->count_true = count_true_avx2;
}
#endif
