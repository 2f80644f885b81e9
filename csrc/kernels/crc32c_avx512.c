/* Carry-less multiplication folds a cache line at a time, down to one line that leaves the same
 * remainder. That is twice as fast as the CRC instruction, and a copy comes free with it. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#define FOLDING __attribute__((target("sse4.2,avx512f,vpclmulqdq")))

enum { LANES = 4, ROUND = LANES * TL_CACHE_LINE };

typedef enum { ONLY_SUM, STORE, STREAM } method;

static __m128i past_line, past_round;

/* The lower half of 16 bytes lies 64 bits earlier, and a product multiplies by x^33 as well. */
static __m128i factors(int64_t nbytes) {
    return _mm_set_epi64x(tl_crc32c_power(8 * nbytes - 33), tl_crc32c_power(8 * nbytes + 31));
}

FOLDING TL_ALWAYS_INLINE __m512i fold(__m512i lane, __m128i past, __m512i onto) {
    const __m512i distance = _mm512_broadcast_i32x4(past);
    return _mm512_clmulepi64_epi128(lane, distance, 0x00) ^
           _mm512_clmulepi64_epi128(lane, distance, 0x11) ^ onto;
}

FOLDING TL_ALWAYS_INLINE uint32_t add_line(uint64_t state, const void *line) {
#pragma GCC unroll 8
    for (int at = 0; at < TL_CACHE_LINE; at += 8) {
        uint64_t word;
        memcpy(&word, (const char *)line + at, sizeof word);
        state = _mm_crc32_u64(state, word);
    }
    return (uint32_t)state;
}

/* The state that earlier bytes leave acts as if it were XORed into the next ones. */
FOLDING TL_ALWAYS_INLINE __m512i take_line(char *to, const char *from, int64_t at, method how,
                                           uint32_t state) {
    __m512i line = _mm512_loadu_si512(from + at);
    __asm__("" : "+v"(line)); /* one load, since another thread may be writing there */
    if (how == STORE) _mm512_storeu_si512(to + at, line);
    if (how == STREAM) _mm512_stream_si512((void *)(to + at), line);
    return line ^ _mm512_zextsi128_si512(_mm_cvtsi32_si128((int)state));
}

/* Of whole lines, and at least one for each lane. */
FOLDING TL_ALWAYS_INLINE uint32_t sum_lines(uint32_t crc, char *to, const char *from,
                                            int64_t nbytes, method how) {
    __m512i lanes[LANES];
    int64_t done = 0;
    for (int i = 0; i < LANES; i++, done += TL_CACHE_LINE)
        lanes[i] = take_line(to, from, done, how, i ? 0 : ~crc);
    while (nbytes - done >= ROUND)
        for (int i = 0; i < LANES; i++, done += TL_CACHE_LINE)
            lanes[i] = fold(lanes[i], past_round, take_line(to, from, done, how, 0));
    __m512i rest = lanes[0];
    for (int i = 1; i < LANES; i++) rest = fold(rest, past_line, lanes[i]);
    for (; done < nbytes; done += TL_CACHE_LINE)
        rest = fold(rest, past_line, take_line(to, from, done, how, 0));
    return ~add_line(0, &rest);
}

FOLDING static uint32_t crc32c_avx512(uint32_t crc, const char *bytes, int64_t nbytes) {
    int64_t done = 0;
    if (nbytes >= ROUND) {
        done = nbytes - nbytes % TL_CACHE_LINE;
        crc = sum_lines(crc, NULL, bytes, done, ONLY_SUM);
    }
    return done == nbytes ? crc : tl_crc32c_avx2(crc, bytes + done, nbytes - done);
}

static uint32_t copy_and_sum(uint32_t crc, char *to, const char *from, int64_t nbytes) {
    return nbytes ? tl_crc32c_avx2(crc, memcpy(to, from, (size_t)nbytes), nbytes) : crc;
}

FOLDING static uint32_t copy_crc32c_avx512(char *to, const char *from, int64_t nbytes,
                                           bool stream) {
    const int64_t head = (int64_t)(-(uintptr_t)to % TL_CACHE_LINE),
                  lines = (nbytes - head) / TL_CACHE_LINE * TL_CACHE_LINE;
    if (lines < ROUND) return copy_and_sum(0, to, from, nbytes);
    uint32_t crc = copy_and_sum(0, to, from, head);
    crc = stream ? sum_lines(crc, to + head, from + head, lines, STREAM)
                 : sum_lines(crc, to + head, from + head, lines, STORE);
    return copy_and_sum(crc, to + head + lines, from + head + lines, nbytes - head - lines);
}

void tl_install_crc32c_avx512(tl_kernel_table *table) {
    if (!__builtin_cpu_supports("vpclmulqdq")) return;
    past_line = factors(TL_CACHE_LINE);
    past_round = factors(ROUND);
    table->crc32c = crc32c_avx512;
    table->copy_crc32c = copy_crc32c_avx512;
}
#endif
