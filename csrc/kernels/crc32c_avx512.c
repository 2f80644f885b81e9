/* Carry-less multiplication folds a cache line at a time, down to one line that leaves the same
 * remainder. That is twice as fast as the CRC instruction, and a copy comes free with it. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#define FOLDING __attribute__((target("sse4.2,avx512f,vpclmulqdq")))

enum { LINE = 64, LANES = 4, ROUND = LANES * LINE };
typedef enum { ONLY_SUM, STORE, STREAM } copying;

static __m128i past_line, past_round;

/* The lower half of 16 bytes lies 64 bits earlier, and a product multiplies by x^33 as well. */
static __m128i factors(int64_t nbytes) {
    return _mm_set_epi64x(tl_crc32c_power(8 * nbytes - 33), tl_crc32c_power(8 * nbytes + 31));
}

FOLDING TL_ALWAYS_INLINE __m512i fold(__m512i lane, __m512i distance, __m512i onto) {
    return _mm512_clmulepi64_epi128(lane, distance, 0x00) ^
           _mm512_clmulepi64_epi128(lane, distance, 0x11) ^ onto;
}

FOLDING TL_ALWAYS_INLINE __m512i take_line(char *to, const char *from, int64_t at, copying how) {
    __m512i line = _mm512_loadu_si512(from + at);
    __asm__("" : "+v"(line)); /* one load, since another thread may be writing there */
    if (how == STORE) _mm512_storeu_si512(to + at, line);
    if (how == STREAM) _mm512_stream_si512((void *)(to + at), line);
    return line;
}

/* Of whole lines, and at least a round of them. */
FOLDING TL_ALWAYS_INLINE uint32_t sum_lines(uint32_t crc, char *to, const char *from,
                                            int64_t nbytes, copying how) {
    const __m512i line = _mm512_broadcast_i32x4(past_line);
    const __m512i round = _mm512_broadcast_i32x4(past_round);
    __m512i lanes[LANES];
    int64_t done = 0;
    for (int i = 0; i < LANES; i++, done += LINE) lanes[i] = take_line(to, from, done, how);
    lanes[0] ^= (__m512i){~crc};
    while (nbytes - done >= ROUND)
        for (int i = 0; i < LANES; i++, done += LINE)
            lanes[i] = fold(lanes[i], round, take_line(to, from, done, how));
    __m512i rest = lanes[0];
    for (int i = 1; i < LANES; i++) rest = fold(rest, line, lanes[i]);
    for (; done < nbytes; done += LINE) rest = fold(rest, line, take_line(to, from, done, how));
    uint64_t state = 0;
    for (int i = 0; i < LINE / 8; i++) state = _mm_crc32_u64(state, (uint64_t)rest[i]);
    return ~(uint32_t)state;
}

FOLDING static uint32_t crc32c_avx512(uint32_t crc, const char *bytes, int64_t nbytes) {
    const int64_t lines = nbytes < ROUND ? 0 : nbytes / LINE * LINE;
    if (lines) crc = sum_lines(crc, NULL, bytes, lines, ONLY_SUM);
    return lines == nbytes ? crc : tl_crc32c_avx2(crc, bytes + lines, nbytes - lines);
}

static uint32_t copy_and_sum(uint32_t crc, char *to, const char *from, int64_t nbytes) {
    return nbytes ? tl_crc32c_avx2(crc, memcpy(to, from, (size_t)nbytes), nbytes) : crc;
}

FOLDING static uint32_t copy_crc32c_avx512(char *to, const char *from, int64_t nbytes,
                                           bool stream) {
    const int64_t head = (int64_t)(-(uintptr_t)to % LINE), lines = (nbytes - head) / LINE * LINE;
    if (lines < ROUND) return copy_and_sum(0, to, from, nbytes);
    uint32_t crc = copy_and_sum(0, to, from, head);
    crc = stream ? sum_lines(crc, to + head, from + head, lines, STREAM)
                 : sum_lines(crc, to + head, from + head, lines, STORE);
    return copy_and_sum(crc, to + head + lines, from + head + lines, nbytes - head - lines);
}

void tl_install_crc32c_avx512(tl_kernel_table *table) {
    if (!__builtin_cpu_supports("vpclmulqdq")) return;
    past_line = factors(LINE);
    past_round = factors(ROUND);
    table->crc32c = crc32c_avx512;
    table->copy_crc32c = copy_crc32c_avx512;
}
#endif
