/* Turns real numbers into keys: signed integers in the same order. So two sorts, of 32 and of 64
 * bits, serve every dtype and both directions. All NaNs share the greatest key, and both zeros
 * share one. */
#ifndef TL_CORE_SORT_KEYS_H
#define TL_CORE_SORT_KEYS_H

#include "core/dtype.h"

typedef struct {
    int itemsize, key_size; /* the second is 4 or 8 */
    int64_t flipped;        /* the bits that are inverted last */
    int64_t infinity;       /* its bits; 0 for integers */
} tl_key_format;

/* `dtype` is neither complex nor a float8. */
tl_key_format tl_key_format_of(tl_dtype dtype, bool descending);

static inline int64_t tl_key_at(const char *keys, int key_size, int64_t i) {
    return key_size == 8 ? ((const int64_t *)keys)[i] : ((const int32_t *)keys)[i];
}

/* Returns true if it met a NaN or a negative zero, which their keys do not give back. */
bool tl_keys_encode(const tl_key_format *format, char *keys, const char *values, int64_t count);

/* `values` may be `keys`, if those are of the same size. */
void tl_keys_decode(const tl_key_format *format, char *values, const char *keys, int64_t count);

/* Writes the zeros and NaNs of `original`, in their order, over those of its sorted copy. */
void tl_keys_restore(const tl_key_format *format, char *sorted, const char *original,
                     int64_t count);

/* For each value, how many of `sorted` come before it; with `after_equals`, or are equal to it. */
void tl_keys_search(const tl_key_format *format, int64_t *places, const char *values, int64_t count,
                    const char *sorted, int64_t length, bool after_equals);

#endif
