/* The CRC-32 of zip archives has no instruction. Carry-less multiplication folds the input down to
 * 16 bytes that leave the same remainder, and the portable code sums those. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

enum { LANE = 16, LANES = 8, ROUND = LANES * LANE, PAIR_FROM = 4 };

static __m128i past_lane, past_round;
static bool can_pair;

/* The lower half of a lane lies 64 bits earlier, and a product multiplies by x^33 as well. */
static __m128i factors(int64_t nbytes) {
    return _mm_set_epi64x(tl_crc32_power(8 * nbytes - 33), tl_crc32_power(8 * nbytes + 31));
}

TL_AVX2 TL_ALWAYS_INLINE __m128i load(const char *bytes) {
    return _mm_loadu_si128((const __m128i *)bytes);
}

TL_AVX2 TL_ALWAYS_INLINE __m128i fold(__m128i lane, __m128i distance, __m128i onto) {
    return _mm_clmulepi64_si128(lane, distance, 0x00) ^ _mm_clmulepi64_si128(lane, distance, 0x11) ^
           onto;
}

/* These two fold the lanes onto each whole round that follows. */
TL_AVX2 static void fold_singly(__m128i *restrict lanes, const char *bytes, int64_t rounds) {
    for (; rounds; rounds--, bytes += ROUND)
        for (int64_t i = 0; i < LANES; i++)
            lanes[i] = fold(lanes[i], past_round, load(bytes + i * LANE));
}

__attribute__((target("avx2,vpclmulqdq"))) static void
fold_in_pairs(__m128i *restrict lanes, const char *bytes, int64_t rounds) {
    const __m256i distance = _mm256_broadcastsi128_si256(past_round);
    __m256i pairs[LANES / 2];
    memcpy(pairs, lanes, sizeof pairs);
    for (; rounds; rounds--, bytes += ROUND)
        for (int i = 0; i < LANES / 2; i++)
            pairs[i] = _mm256_clmulepi64_epi128(pairs[i], distance, 0x00) ^
                       _mm256_clmulepi64_epi128(pairs[i], distance, 0x11) ^
                       _mm256_loadu_si256((const __m256i *)bytes + i);
    memcpy(lanes, pairs, sizeof pairs);
}

TL_AVX2 static uint32_t crc32_avx2(uint32_t crc, const char *bytes, int64_t nbytes) {
    if (nbytes < ROUND) return tl_crc32_portable(crc, bytes, nbytes);
    __m128i lanes[LANES];
    for (int64_t i = 0; i < LANES; i++) lanes[i] = load(bytes + i * LANE);
    lanes[0] ^= _mm_cvtsi32_si128((int)~crc);
    const int64_t rounds = nbytes / ROUND - 1;
    int64_t done = ROUND + rounds * ROUND;
    (can_pair && rounds >= PAIR_FROM ? fold_in_pairs : fold_singly)(lanes, bytes + ROUND, rounds);
    __m128i rest = lanes[0];
    for (int i = 1; i < LANES; i++) rest = fold(rest, past_lane, lanes[i]);
    for (; nbytes - done >= LANE; done += LANE) rest = fold(rest, past_lane, load(bytes + done));
    crc = tl_crc32_portable(UINT32_MAX, (const char *)&rest, LANE);
    return tl_crc32_portable(crc, bytes + done, nbytes - done);
}

void tl_install_crc32_avx2(tl_kernel_table *table) {
    past_lane = factors(LANE);
    past_round = factors(ROUND);
    can_pair = __builtin_cpu_supports("vpclmulqdq");
    table->crc32 = crc32_avx2;
}
#endif
