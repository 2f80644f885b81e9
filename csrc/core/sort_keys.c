#include "core/sort_keys.h"

#include "core/layout.h"

enum { SEARCHES = 16 }; /* go step by step together, so that their cache misses overlap */

static int64_t infinity_of(tl_dtype dtype) {
    switch (dtype) {
    case TL_FLOAT16: return 0x7c00;
    case TL_BFLOAT16: return 0x7f80;
    case TL_FLOAT32: return 0x7f800000;
    case TL_FLOAT64: return INT64_C(0x7ff) << 52;
    default: return 0;
    }
}

tl_key_format tl_key_format_of(tl_dtype dtype, bool descending) {
    const int size = tl_itemsize(dtype);
    const bool is_unsigned = tl_dtypes[dtype].kind == 'u' || dtype == TL_BOOL;
    const int64_t sign = (int64_t)(UINT64_MAX << (8 * size - 1));
    return (tl_key_format){size, size == 8 ? 8 : 4, (is_unsigned ? sign : 0) ^ -(int64_t)descending,
                           infinity_of(dtype)};
}

/* A float is a sign and a magnitude. No branch depends on either, since they are random. */
/* NOLINTBEGIN(bugprone-macro-parentheses,bugprone-signed-char-misuse) */
#define DEFINE_LOOPS(bits, item, key)                                                              \
    static inline item key_of_##bits(item value, item infinity, item flipped) {                    \
        const item magnitude = value & INT##bits##_MAX, sign = (item)(value >> ((bits) - 1));      \
        const item number = (item)((magnitude ^ sign) - sign);                                     \
        return (item)((!infinity              ? value                                              \
                       : magnitude > infinity ? infinity + 1                                       \
                                              : number) ^                                          \
                      flipped);                                                                    \
    }                                                                                              \
                                                                                                   \
    static bool encode_##bits(tl_key_format f, key *restrict keys, const item *values,             \
                              int64_t count) {                                                     \
        const item infinity = (item)f.infinity, flipped = (item)f.flipped;                         \
        item loses = 0;                                                                            \
        for (int64_t i = 0; i < count; i++) {                                                      \
            const item value = values[i];                                                          \
            keys[i] = key_of_##bits(value, infinity, flipped);                                     \
            if (infinity)                                                                          \
                loses |= (item)(-((item)(value & INT##bits##_MAX) > infinity) |                    \
                                -(value == INT##bits##_MIN));                                      \
        }                                                                                          \
        return loses;                                                                              \
    }                                                                                              \
                                                                                                   \
    static void decode_##bits(tl_key_format f, item *values, const key *keys, int64_t count) {     \
        for (int64_t i = 0; i < count; i++) {                                                      \
            const item number = (item)((item)keys[i] ^ (item)f.flipped);                           \
            const item sign = f.infinity ? (item)(number >> ((bits) - 1)) : 0;                     \
            values[i] = (item)((number ^ (sign & INT##bits##_MAX)) - sign);                        \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    static void search_##bits(tl_key_format f, int64_t *places, const item *values, int64_t count, \
                              const item *sorted, int64_t length, bool after_equals) {             \
        const item infinity = (item)f.infinity, flipped = (item)f.flipped;                         \
        item sought[SEARCHES];                                                                     \
        for (int64_t i = 0; i < count; i++) {                                                      \
            sought[i] = key_of_##bits(values[i], infinity, flipped);                               \
            places[i] = 0;                                                                         \
        }                                                                                          \
        for (int64_t left = length; left > 0; left /= 2) {                                         \
            const int64_t step = left - left / 2;                                                  \
            for (int64_t i = 0; i < count; i++) {                                                  \
                const item met = key_of_##bits(sorted[places[i] + step - 1], infinity, flipped);   \
                places[i] += step & -(int64_t)(after_equals ? met <= sought[i] : met < sought[i]); \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    static void restore_##bits(tl_key_format f, item *sorted, const item *original,                \
                               int64_t count) {                                                    \
        const item infinity = (item)f.infinity, zero_and_nan[] = {0, INT##bits##_MAX};             \
        int64_t next[2];                                                                           \
        search_##bits(f, next, zero_and_nan, 2, sorted, count, false);                             \
        for (int64_t i = 0; i < count; i++) {                                                      \
            const item value = original[i], magnitude = value & INT##bits##_MAX;                   \
            if (magnitude && magnitude <= infinity) continue;                                      \
            int64_t *place = &next[magnitude != 0];                                                \
            if (*place < count) sorted[(*place)++] = value; /* another thread may add some */      \
        }                                                                                          \
    }

DEFINE_LOOPS(8, int8_t, int32_t)
DEFINE_LOOPS(16, int16_t, int32_t)
DEFINE_LOOPS(32, int32_t, int32_t)
DEFINE_LOOPS(64, int64_t, int64_t)
/* NOLINTEND(bugprone-macro-parentheses,bugprone-signed-char-misuse) */

#define CALL(loop, format, ...)                                                                    \
    ((format)->itemsize == 1   ? loop##_8(*(format), __VA_ARGS__)                                  \
     : (format)->itemsize == 2 ? loop##_16(*(format), __VA_ARGS__)                                 \
     : (format)->itemsize == 4 ? loop##_32(*(format), __VA_ARGS__)                                 \
                               : loop##_64(*(format), __VA_ARGS__))

bool tl_keys_encode(const tl_key_format *format, char *keys, const char *values, int64_t count) {
    return CALL(encode, format, (void *)keys, (const void *)values, count);
}

void tl_keys_decode(const tl_key_format *format, char *values, const char *keys, int64_t count) {
    if (values == keys && !format->infinity && !format->flipped) return;
    CALL(decode, format, (void *)values, (const void *)keys, count);
}

void tl_keys_restore(const tl_key_format *format, char *sorted, const char *original,
                     int64_t count) {
    CALL(restore, format, (void *)sorted, (const void *)original, count);
}

void tl_keys_search(const tl_key_format *format, int64_t *places, const char *values, int64_t count,
                    const char *sorted, int64_t length, bool after_equals) {
    for (int64_t first = 0; first < count; first += SEARCHES)
        CALL(search, format, places + first, (const void *)(values + first * format->itemsize),
             tl_min(SEARCHES, count - first), (const void *)sorted, length, after_equals);
}
