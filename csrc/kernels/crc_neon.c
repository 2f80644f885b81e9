/* A CRC instruction can start before the last one ends, so stripes are summed side by side. */
#include "kernels/variants.h"

#ifdef __aarch64__
#include <arm_acle.h>
#include <string.h>

enum { STRIPES = 4, STRIPE = 4096 }; /* shifting by a power of two takes one multiplication */

TL_ARM_CRC TL_ALWAYS_INLINE uint32_t add_word(uint32_t state, const char *bytes, bool is_zip) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return is_zip ? __crc32d(state, word) : __crc32cd(state, word);
}

TL_ARM_CRC TL_ALWAYS_INLINE uint32_t sum(uint32_t crc, const char *bytes, int64_t nbytes,
                                         bool is_zip) {
    uint32_t state = ~crc;
    for (; nbytes >= STRIPES * STRIPE; bytes += STRIPES * STRIPE, nbytes -= STRIPES * STRIPE) {
        uint32_t states[STRIPES] = {state};
        for (int at = 0; at < STRIPE; at += 8)
            for (int i = 0; i < STRIPES; i++)
                states[i] = add_word(states[i], bytes + i * STRIPE + at, is_zip);
        state = states[0];
        for (int i = 1; i < STRIPES; i++)
            state = (is_zip ? tl_crc32_shift : tl_crc32c_shift)(state, STRIPE) ^ states[i];
    }
    for (; nbytes >= 8; bytes += 8, nbytes -= 8) state = add_word(state, bytes, is_zip);
    for (; nbytes; bytes++, nbytes--)
        state = is_zip ? __crc32b(state, (uint8_t)*bytes) : __crc32cb(state, (uint8_t)*bytes);
    return ~state;
}

TL_ARM_CRC static uint32_t crc32c_neon(uint32_t crc, const char *bytes, int64_t nbytes) {
    return sum(crc, bytes, nbytes, false);
}

TL_ARM_CRC static uint32_t crc32_neon(uint32_t crc, const char *bytes, int64_t nbytes) {
    return sum(crc, bytes, nbytes, true);
}

static uint32_t copy_crc32c_neon(char *to, const char *from, int64_t nbytes, bool stream) {
    (void)stream;
    return crc32c_neon(0, memcpy(to, from, (size_t)nbytes), nbytes);
}

void tl_install_crc_neon(tl_kernel_table *table) {
    table->crc32c = crc32c_neon;
    table->copy_crc32c = copy_crc32c_neon;
    table->crc32 = crc32_neon;
}
#endif
