/* Decimal numbers to the nearest double, ties to even, whatever the locale. */
#ifndef TL_KERNELS_DECIMAL_H
#define TL_KERNELS_DECIMAL_H

#include <string.h>

#include "kernels/kernels.h"

enum {
    TL_WORD_DIGITS = 19, /* so many always fit in a uint64_t */
    TL_EXACT_DIGITS = 15,
    TL_EXACT_POWER = 22, /* up to these two, digits and powers of ten are doubles exactly */
    TL_LOWEST_POWER = -327,
    TL_HIGHEST_POWER = 308,
    TL_DECIMAL_DIGITS = 800 /* more than any number halfway between two doubles has */
};

/* Filled by tl_decimal_init, and read-only afterwards. */
typedef struct {
    uint64_t whole[TL_WORD_DIGITS + 1];
    double exact[TL_EXACT_POWER + 1];
    /* The top 64 bits of each power, rounded down, and the power of two that the first stands for.
     */
    uint64_t leading[TL_HIGHEST_POWER - TL_LOWEST_POWER + 1];
    int16_t scale[TL_HIGHEST_POWER - TL_LOWEST_POWER + 1];
} tl_powers_of_ten;

extern tl_powers_of_ten tl_tens __attribute__((visibility("hidden")));

/* Call it before anything else here. Thread-safe. */
void tl_decimal_init(void);

/* Rounds digits x 10^exponent with one multiplication, after Eisel and Lemire. Returns false if the
 * result is not a normal double, or if it is too near a tie to tell: about 1 time in 700. */
TL_ALWAYS_INLINE bool tl_decimal_estimate(uint64_t digits, int64_t exponent, double *result) {
    if (!digits || exponent < TL_LOWEST_POWER || exponent > TL_HIGHEST_POWER) {
        *result = 0;
        return !digits;
    }
    const int64_t power = exponent - TL_LOWEST_POWER;
    const int zeros = __builtin_clzll(digits);
    const uint64_t product =
        (uint64_t)((unsigned __int128)(digits << zeros) * tl_tens.leading[power] >> 64);

    /* The true product is below this one plus 2, so only two remainders leave a doubt. */
    const int carried = (int)(product >> 63), spare_bits = 10 + carried;
    const uint64_t half = UINT64_C(1) << (spare_bits - 1), remainder = product & (2 * half - 1);
    const int64_t biased = tl_tens.scale[power] + 63 - zeros + carried + 1023;
    if (half - remainder <= 1 || biased < 1 || biased > 2046) return false;

    /* The significand's leading one, and any carry out of it, add to the exponent. */
    const uint64_t bits =
        ((uint64_t)(biased - 1) << 52) + (((product >> (spare_bits - 1)) + 1) >> 1);
    memcpy(result, &bits, sizeof bits);
    return true;
}

/* A magnitude of any length: the digits, as a whole number, x 10^exponent. */
typedef struct {
    int count; /* without leading zeros */
    int64_t exponent;
    char digits[TL_DECIMAL_DIGITS];
} tl_decimal;

/* Appends a digit, as if before the point. */
static inline void tl_decimal_push(tl_decimal *number, char digit) {
    if (number->count == TL_DECIMAL_DIGITS) {
        /* This far down, all that matters is whether anything but zeros follows. */
        if (digit != '0') number->digits[TL_DECIMAL_DIGITS - 1] = '1';
        number->exponent++;
    } else if (number->count || digit != '0') {
        number->digits[number->count++] = digit;
    }
}

double tl_decimal_to_double(const tl_decimal *number);

bool tl_decimal_is_whole(const tl_decimal *number);

/* For a whole number. Returns false if it is 2^64 or more. */
bool tl_decimal_to_integer(const tl_decimal *number, uint64_t *result);

#endif
