/* Plain numbers, read eight digits at a time from text that is padded as numbers.h says.
 *
 * Each reader returns where the number ends, or NULL if it needs a slower one. */
#ifndef TL_KERNELS_DIGITS_H
#define TL_KERNELS_DIGITS_H

#include "kernels/decimal.h"

#define TL_EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

/* The compiler maps these to the baseline vectors of any processor. */
typedef char tl_byte_vector __attribute__((vector_size(16)));
typedef uint64_t tl_word_vector __attribute__((vector_size(16)));

/* All ones in each byte that is a line end or `wanted`. */
TL_ALWAYS_INLINE tl_word_vector tl_find_in_vector(const char *at, char wanted) {
    tl_byte_vector bytes;
    memcpy(&bytes, at, sizeof bytes);
    return (tl_word_vector)((bytes == '\n') | (bytes == '\r') | (bytes == wanted));
}

/* Signs come in no order, so this has no branch. */
TL_ALWAYS_INLINE double tl_with_sign(double size, uint64_t negative) {
    uint64_t bits;
    memcpy(&bits, &size, sizeof bits);
    bits |= negative << 63;
    memcpy(&size, &bits, sizeof bits);
    return size;
}

/* Eight characters, the first lowest, with digits turned into their values. */
TL_ALWAYS_INLINE uint64_t tl_load_digits(const char *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word ^ TL_EACH_BYTE('0');
}

/* Zero if all are digits. Otherwise its lowest bit is the top one of the first that is not. */
TL_ALWAYS_INLINE uint64_t tl_non_digits(uint64_t word) {
    return ((word + TL_EACH_BYTE(0x80 - 10)) | word) & TL_EACH_BYTE(0x80);
}

/* Joins neighbours into pairs, then fours, then all eight. */
TL_ALWAYS_INLINE uint64_t tl_join_digits(uint64_t word) {
    word = (word * (1 + (10 << 8)) >> 8) & UINT64_C(0x00ff00ff00ff00ff);
    word = (word * (1 + (100 << 16)) >> 16) & UINT64_C(0x0000ffff0000ffff);
    return word * (1 + (UINT64_C(10000) << 32)) >> 32;
}

/* The value of the first `count` digits, from 0 to 7. */
TL_ALWAYS_INLINE uint64_t tl_join_first_digits(uint64_t word, unsigned count) {
    return tl_join_digits(word << 8 << (56 - 8 * count));
}

/* Appends a run of digits to `*digits`, unless that would make more than TL_WORD_DIGITS. */
TL_ALWAYS_INLINE const char *tl_append_digits(const char *at, uint64_t *digits) {
    uint64_t word = tl_load_digits(at);
    for (; !tl_non_digits(word); word = tl_load_digits(at += 8)) {
        if (*digits >= UINT64_C(100000000000)) return NULL;
        *digits = *digits * 100000000 + tl_join_digits(word);
    }
    const unsigned count = (unsigned)__builtin_ctzll(tl_non_digits(word)) / 8;
    if (*digits >= tl_tens.whole[TL_WORD_DIGITS - count]) return NULL;
    *digits = *digits * tl_tens.whole[count] + tl_join_first_digits(word, count);
    return at + count;
}

TL_ALWAYS_INLINE const char *tl_read_integer(const char *at, int64_t *result) {
    const bool negative = *at == '-';
    uint64_t digits = 0;
    const char *end = tl_append_digits(at + negative, &digits);
    if (!end || end == at + negative || digits > INT64_MAX) return NULL;
    *result = ((int64_t)digits ^ -(int64_t)negative) + negative;
    return end;
}

/* Adds an exponent of up to three digits. `at` is on its letter. */
TL_ALWAYS_INLINE const char *tl_add_exponent(const char *at, int64_t *exponent) {
    const bool negative = at[1] == '-';
    at += 1 + (negative | (at[1] == '+'));
    if (!tl_is_digit(*at)) return NULL;
    int64_t size = *at++ - '0';
    if (tl_is_digit(*at)) size = 10 * size + *at++ - '0';
    if (tl_is_digit(*at)) size = 10 * size + *at++ - '0';
    *exponent += (size ^ -(int64_t)negative) + negative;
    return at;
}

TL_ALWAYS_INLINE const char *tl_read_real(const char *at, int mark, double *result) {
    const bool negative = *at == '-';
    const char *const start = at + negative;
    uint64_t digits = 0;
    int64_t exponent = 0;
    if (!(at = tl_append_digits(start, &digits)) || at == start) return NULL;
    if (*at == mark) {
        const char *const fraction = at + 1;
        if (!(at = tl_append_digits(fraction, &digits))) return NULL;
        exponent = fraction - at;
    }
    double size;
    const bool has_exponent = (*at | 0x20) == 'e';
    if (!has_exponent && at - start <= TL_EXACT_DIGITS) {
        size = (double)(int64_t)digits / tl_tens.exact[-exponent];
    } else {
        if (has_exponent && !(at = tl_add_exponent(at, &exponent))) return NULL;
        if (!tl_decimal_estimate(digits, exponent, &size)) return NULL;
    }
    *result = tl_with_sign(size, negative);
    return at;
}

TL_ALWAYS_INLINE const char *tl_read_number(const char *at, int mark, bool is_real, tl_number *to) {
    return is_real ? tl_read_real(at, mark, &to->real) : tl_read_integer(at, &to->integer);
}

#endif
