/* CRC32C, and the CRC-32 of zip archives. Polynomials are bit-reflected: the top bit is x^0. */
#include <string.h>

#include "kernels/variants.h"

static const uint32_t ONE = 0x80000000;

typedef struct {
    uint32_t polynomial;
    uint32_t byte_effect[8][256]; /* [n][b]: the state that byte b leaves after n more zeros */
    uint32_t x_to_power_of_two[63];
} crc_kind;

static crc_kind castagnoli, zip;

static uint32_t times_x(const crc_kind *kind, uint32_t value) {
    return value >> 1 ^ (-(value & 1) & kind->polynomial);
}

static uint32_t multiply(const crc_kind *kind, uint32_t a, uint32_t b) {
    uint32_t product = 0;
    for (; a; a <<= 1, b = times_x(kind, b)) product ^= -(a >> 31) & b;
    return product;
}

static uint32_t times_power(const crc_kind *kind, uint32_t value, int64_t exponent) {
    for (int bit = 0; exponent; bit++, exponent >>= 1)
        if (exponent & 1) value = multiply(kind, value, kind->x_to_power_of_two[bit]);
    return value;
}

uint32_t tl_crc32c_power(int64_t exponent) { return times_power(&castagnoli, ONE, exponent); }
uint32_t tl_crc32_power(int64_t exponent) { return times_power(&zip, ONE, exponent); }

uint32_t tl_crc32c_shift(uint32_t crc, int64_t nbytes) {
    return times_power(&castagnoli, crc, 8 * nbytes);
}

uint32_t tl_crc32_shift(uint32_t crc, int64_t nbytes) { return times_power(&zip, crc, 8 * nbytes); }

static uint32_t sum(const crc_kind *kind, uint32_t crc, const char *bytes, int64_t nbytes) {
    uint32_t state = ~crc;
    for (; nbytes >= 8; bytes += 8, nbytes -= 8) {
        uint64_t word;
        memcpy(&word, bytes, sizeof word);
        word ^= state;
        state = 0;
        for (int i = 0; i < 8; i++) state ^= kind->byte_effect[7 - i][word >> 8 * i & 0xff];
    }
    for (; nbytes; bytes++, nbytes--)
        state = state >> 8 ^ kind->byte_effect[0][(state ^ (uint8_t)*bytes) & 0xff];
    return ~state;
}

static uint32_t crc32c_portable(uint32_t crc, const char *bytes, int64_t nbytes) {
    return sum(&castagnoli, crc, bytes, nbytes);
}

uint32_t tl_crc32_portable(uint32_t crc, const char *bytes, int64_t nbytes) {
    return sum(&zip, crc, bytes, nbytes);
}

static uint32_t copy_crc32c_portable(char *to, const char *from, int64_t nbytes, bool stream) {
    (void)stream;
    return crc32c_portable(0, memcpy(to, from, (size_t)nbytes), nbytes);
}

static void prepare(crc_kind *kind, uint32_t polynomial) {
    kind->polynomial = polynomial;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t state = byte;
        for (int later = 0; later < 8; later++) {
            for (int bit = 0; bit < 8; bit++) state = times_x(kind, state);
            kind->byte_effect[later][byte] = state;
        }
    }
    uint32_t *powers = kind->x_to_power_of_two;
    powers[0] = times_x(kind, ONE);
    for (int bit = 1; bit < 63; bit++)
        powers[bit] = multiply(kind, powers[bit - 1], powers[bit - 1]);
}

void tl_install_crc32c_portable(tl_kernel_table *table) {
    prepare(&castagnoli, 0x82f63b78);
    prepare(&zip, 0xedb88320);
    table->crc32c = crc32c_portable;
    table->copy_crc32c = copy_crc32c_portable;
    table->crc32 = tl_crc32_portable;
}
