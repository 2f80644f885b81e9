/* The CRC instruction takes three cycles but can start every cycle, so three stripes of the input
 * are summed side by side and then joined by carry-less multiplication. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

typedef struct {
    int64_t length;
    uint32_t past_one, past_two; /* factors that move a state past one stripe, and past two */
} stripe;

/* Whole cache lines. Three of the first length leave one line of a 16 KiB block. */
static stripe stripes[] = {
    {.length = 85 * TL_CACHE_LINE}, {.length = 10 * TL_CACHE_LINE}, {.length = TL_CACHE_LINE}};
enum { STRIPE_KINDS = sizeof stripes / sizeof *stripes };

TL_AVX2 TL_ALWAYS_INLINE uint64_t add_word(uint64_t state, const char *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return _mm_crc32_u64(state, word);
}

/* The product and its reduction multiply by x^33 as well; the factors allow for that. */
TL_AVX2 TL_ALWAYS_INLINE uint64_t advance(uint64_t state, uint32_t factor) {
    __m128i product =
        _mm_clmulepi64_si128(_mm_cvtsi64_si128((int64_t)state), _mm_cvtsi64_si128(factor), 0);
    return _mm_crc32_u64(0, (uint64_t)_mm_cvtsi128_si64(product));
}

TL_AVX2 TL_ALWAYS_INLINE void stream_three_lines(char *to, const char *from) {
#pragma GCC unroll 6
    for (int i = 0; i < 3 * TL_CACHE_LINE; i += 32)
        _mm256_stream_si256((__m256i *)(to + i), _mm256_loadu_si256((const __m256i *)(from + i)));
}

/* Also streams the bytes to `to`, which starts a cache line, unless that is NULL. */
TL_AVX2 TL_ALWAYS_INLINE uint32_t sum(uint32_t crc, const char *bytes, int64_t nbytes, char *to) {
    uint64_t state = ~crc;
    int64_t done = 0;
    for (const stripe *kind = stripes; kind < stripes + STRIPE_KINDS; kind++) {
        const int64_t length = kind->length;
        for (; nbytes - done >= 3 * length; done += 3 * length) {
            uint64_t second = 0, third = 0;
            for (int64_t line = 0; line < length; line += TL_CACHE_LINE) {
#pragma GCC unroll 8
                for (int i = 0; i < TL_CACHE_LINE; i += 8) {
                    const char *word = bytes + done + line + i;
                    state = add_word(state, word);
                    second = add_word(second, word + length);
                    third = add_word(third, word + 2 * length);
                }
                if (to) stream_three_lines(to + done + 3 * line, bytes + done + 3 * line);
            }
            state = advance(state, kind->past_two) ^ advance(second, kind->past_one) ^ third;
        }
    }
    if (to) tl_stream_avx2(to + done, bytes + done, nbytes - done);
    for (; nbytes - done >= 8; done += 8) state = add_word(state, bytes + done);
    for (; done < nbytes; done++) state = _mm_crc32_u8((uint32_t)state, (uint8_t)bytes[done]);
    return ~(uint32_t)state;
}

TL_AVX2 uint32_t tl_crc32c_avx2(uint32_t crc, const char *bytes, int64_t nbytes) {
    return sum(crc, bytes, nbytes, NULL);
}

TL_AVX2 static uint32_t copy_crc32c_avx2(char *to, const char *from, int64_t nbytes, bool stream) {
    if (!stream) return tl_crc32c_avx2(0, memcpy(to, from, (size_t)nbytes), nbytes);
    int64_t head = (int64_t)(-(uintptr_t)to % TL_CACHE_LINE);
    if (head > nbytes) head = nbytes;
    if (head) memcpy(to, from, (size_t)head);
    return sum(head ? tl_crc32c_avx2(0, from, head) : 0, from + head, nbytes - head, to + head);
}

void tl_install_crc32c_avx2(tl_kernel_table *table) {
    for (stripe *kind = stripes; kind < stripes + STRIPE_KINDS; kind++) {
        kind->past_one = tl_crc32c_power(8 * kind->length - 33);
        kind->past_two = tl_crc32c_power(16 * kind->length - 33);
    }
    table->crc32c = tl_crc32c_avx2;
    table->copy_crc32c = copy_crc32c_avx2;
}
#endif
