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

/* Three of the first length leave 16 bytes of a 16 KiB block. */
static stripe stripes[] = {{.length = 5456}, {.length = 680}, {.length = 80}};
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

TL_AVX2 static uint32_t crc32c_avx2(uint32_t crc, const char *bytes, int64_t nbytes) {
    uint64_t state = ~crc;
    for (const stripe *kind = stripes; kind < stripes + STRIPE_KINDS; kind++) {
        const int64_t length = kind->length;
        for (; nbytes >= 3 * length; bytes += 3 * length, nbytes -= 3 * length) {
            uint64_t second = 0, third = 0;
#pragma GCC unroll 2
            for (int64_t i = 0; i < length; i += 8) {
                state = add_word(state, bytes + i);
                second = add_word(second, bytes + length + i);
                third = add_word(third, bytes + 2 * length + i);
            }
            state = advance(state, kind->past_two) ^ advance(second, kind->past_one) ^ third;
        }
    }
    for (; nbytes >= 8; bytes += 8, nbytes -= 8) state = add_word(state, bytes);
    for (; nbytes; bytes++, nbytes--) state = _mm_crc32_u8((uint32_t)state, (uint8_t)*bytes);
    return ~(uint32_t)state;
}

void tl_install_crc32c_avx2(tl_kernel_table *table) {
    for (stripe *kind = stripes; kind < stripes + STRIPE_KINDS; kind++) {
        kind->past_one = tl_crc32c_power(8 * kind->length - 33);
        kind->past_two = tl_crc32c_power(16 * kind->length - 33);
    }
    table->crc32c = crc32c_avx2;
}
#endif
