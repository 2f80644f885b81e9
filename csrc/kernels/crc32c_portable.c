/* Polynomials are bit-reflected: the top bit is x^0. */
#include <string.h>

#include "kernels/variants.h"

static const uint32_t POLYNOMIAL = 0x82f63b78, ONE = 0x80000000;

/* byte_effect[n][b]: the state that byte b leaves after n more zero bytes. */
static uint32_t byte_effect[8][256];
static uint32_t x_to_power_of_two[63];

static uint32_t times_x(uint32_t value) { return value >> 1 ^ (-(value & 1) & POLYNOMIAL); }

static uint32_t multiply(uint32_t a, uint32_t b) {
    uint32_t product = 0;
    for (; a; a <<= 1, b = times_x(b)) product ^= -(a >> 31) & b;
    return product;
}

uint32_t tl_crc32c_power(int64_t exponent) {
    uint32_t power = ONE;
    for (int bit = 0; exponent; bit++, exponent >>= 1)
        if (exponent & 1) power = multiply(power, x_to_power_of_two[bit]);
    return power;
}

uint32_t tl_crc32c_shift(uint32_t crc, int64_t nbytes) {
    return multiply(tl_crc32c_power(8 * nbytes), crc);
}

static uint32_t crc32c_portable(uint32_t crc, const char *bytes, int64_t nbytes) {
    uint32_t state = ~crc;
    for (; nbytes >= 8; bytes += 8, nbytes -= 8) {
        uint64_t word;
        memcpy(&word, bytes, sizeof word);
        word ^= state;
        state = 0;
        for (int i = 0; i < 8; i++) state ^= byte_effect[7 - i][word >> 8 * i & 0xff];
    }
    for (; nbytes; bytes++, nbytes--)
        state = state >> 8 ^ byte_effect[0][(state ^ (uint8_t)*bytes) & 0xff];
    return ~state;
}

static uint32_t stream_crc32c_portable(char *to, const char *from, int64_t nbytes) {
    memcpy(to, from, (size_t)nbytes);
    return crc32c_portable(0, from, nbytes);
}

void tl_install_crc32c_portable(tl_kernel_table *table) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t state = byte;
        for (int later = 0; later < 8; later++) {
            for (int bit = 0; bit < 8; bit++) state = times_x(state);
            byte_effect[later][byte] = state;
        }
    }
    x_to_power_of_two[0] = times_x(ONE);
    for (int bit = 1; bit < 63; bit++)
        x_to_power_of_two[bit] = multiply(x_to_power_of_two[bit - 1], x_to_power_of_two[bit - 1]);
    table->crc32c = crc32c_portable;
    table->stream_crc32c = stream_crc32c_portable;
}
