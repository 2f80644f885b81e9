#include "kernels/decimal.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

tl_powers_of_ten tl_tens;

/* Fixed point, lowest limb first, with room for every power and 64 bits more below the lowest. */
enum { LIMBS = 36, UNIT_LIMB = 19 };

static void record_power(const uint64_t *limbs, int exponent) {
    int top = LIMBS - 1;
    while (!limbs[top]) top--;
    const int zeros = __builtin_clzll(limbs[top]);
    const unsigned __int128 pair = (unsigned __int128)limbs[top] << 64 | limbs[top - 1];
    tl_tens.leading[exponent - TL_LOWEST_POWER] = (uint64_t)(pair << zeros >> 64);
    tl_tens.scale[exponent - TL_LOWEST_POWER] = (int16_t)(64 * (top - UNIT_LIMB) + 63 - zeros);
}

static void multiply_by_ten(uint64_t *limbs) {
    unsigned __int128 carry = 0;
    for (int i = 0; i < LIMBS; i++, carry >>= 64) {
        carry += (unsigned __int128)limbs[i] * 10;
        limbs[i] = (uint64_t)carry;
    }
}

/* Rounding down at each step gives the same as rounding down once. */
static void divide_by_ten(uint64_t *limbs) {
    unsigned __int128 rest = 0;
    for (int i = LIMBS - 1; i >= 0; i--, rest %= 10) {
        rest = rest << 64 | limbs[i];
        limbs[i] = (uint64_t)(rest / 10);
    }
}

static void compute_powers(void) {
    tl_tens.whole[0] = 1;
    tl_tens.exact[0] = 1;
    for (int i = 1; i <= TL_WORD_DIGITS; i++) tl_tens.whole[i] = 10 * tl_tens.whole[i - 1];
    for (int i = 1; i <= TL_EXACT_POWER; i++) tl_tens.exact[i] = 10 * tl_tens.exact[i - 1];

    uint64_t rising[LIMBS] = {[UNIT_LIMB] = 1}, falling[LIMBS] = {[UNIT_LIMB] = 1};
    for (int exponent = 0; exponent <= TL_HIGHEST_POWER; exponent++) {
        record_power(rising, exponent);
        multiply_by_ten(rising);
    }
    for (int exponent = -1; exponent >= TL_LOWEST_POWER; exponent--) {
        divide_by_ten(falling);
        record_power(falling, exponent);
    }
}

void tl_decimal_init(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, compute_powers);
}

double tl_decimal_to_double(const tl_decimal *number) {
    const int kept = number->count < TL_WORD_DIGITS ? number->count : TL_WORD_DIGITS;
    const int64_t exponent = number->exponent + number->count - kept;
    uint64_t head = 0;
    for (int i = 0; i < kept; i++) head = 10 * head + (uint64_t)(number->digits[i] - '0');
    double low, high;
    if (tl_decimal_estimate(head, exponent, &low) &&
        tl_decimal_estimate(head + (kept < number->count), exponent, &high) && low == high)
        return low;

    /* strtod is exact, and without a decimal mark the locale has no say. */
    char text[TL_DECIMAL_DIGITS + sizeof "e-9223372036854775808"];
    snprintf(text, sizeof text, "%.*se%lld", number->count, number->digits,
             (long long)number->exponent);
    return strtod(text, NULL);
}

bool tl_decimal_is_whole(const tl_decimal *number) {
    for (int i = number->count - 1; i >= 0 && i >= number->count + number->exponent; i--)
        if (number->digits[i] != '0') return false;
    return true;
}

bool tl_decimal_to_integer(const tl_decimal *number, uint64_t *result) {
    *result = 0;
    for (int64_t i = 0; number->count && i < number->count + number->exponent; i++) {
        const int digit = i < number->count ? number->digits[i] - '0' : 0;
        if (__builtin_mul_overflow(*result, 10, result) ||
            __builtin_add_overflow(*result, digit, result))
            return false;
    }
    return true;
}
