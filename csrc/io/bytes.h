/* Building and reading byte strings. Both sides remember a failure, so callers check once. */
#ifndef TL_IO_BYTES_H
#define TL_IO_BYTES_H

#include <string.h>

#include "core/error.h"

/* A growing buffer, also used as an array of structs. A zeroed one is empty. */
typedef struct {
    char *data;
    int64_t size, capacity;
    bool out_of_memory;
} tl_bytes;

bool tl_bytes_grow(tl_bytes *bytes, int64_t more);
void tl_bytes_free(tl_bytes *bytes);

static inline bool tl_bytes_reserve(tl_bytes *bytes, int64_t more) {
    return more <= bytes->capacity - bytes->size || tl_bytes_grow(bytes, more);
}

static inline bool tl_bytes_append(tl_bytes *bytes, const void *data, int64_t size) {
    if (!tl_bytes_reserve(bytes, size)) return false;
    if (size > 0) memcpy(bytes->data + bytes->size, data, (size_t)size);
    bytes->size += size;
    return true;
}

static inline void tl_bytes_append_byte(tl_bytes *bytes, uint8_t byte) {
    tl_bytes_append(bytes, &byte, 1);
}

/* Seven bits a byte, lowest first; the top bit says that more follow. */
static inline void tl_bytes_append_varint(tl_bytes *bytes, uint64_t value) {
    for (; value >= 0x80; value >>= 7) tl_bytes_append_byte(bytes, (uint8_t)(value | 0x80));
    tl_bytes_append_byte(bytes, (uint8_t)value);
}

/* Reads from [at, end). After a failure it is at the end, and gives zeros. */
typedef struct {
    const char *at, *end;
    bool failed;
} tl_cursor;

static inline int64_t tl_cursor_fail(tl_cursor *cursor) {
    cursor->failed = true;
    cursor->at = cursor->end;
    return 0;
}

static inline uint8_t tl_cursor_byte(tl_cursor *cursor) {
    return (uint8_t)(cursor->at < cursor->end ? *cursor->at++ : tl_cursor_fail(cursor));
}

static inline uint64_t tl_cursor_varint(tl_cursor *cursor) {
    const uint8_t *next = (const uint8_t *)cursor->at;
    const bool has_two = __builtin_expect(cursor->end - cursor->at >= 2, 1);
    if (has_two && next[0] < 0x80) { /* nearly all take one byte or two */
        cursor->at += 1;
        return next[0];
    }
    if (has_two && next[1] < 0x80) {
        cursor->at += 2;
        return (next[0] & 0x7fu) | (uint64_t)next[1] << 7;
    }
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
        uint8_t byte = tl_cursor_byte(cursor);
        if (shift == 63 && byte > 1) return (uint64_t)tl_cursor_fail(cursor);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return value;
    }
}

/* A varint that must not exceed `limit`. */
static inline int64_t tl_cursor_size(tl_cursor *cursor, int64_t limit) {
    uint64_t value = tl_cursor_varint(cursor);
    return value <= (uint64_t)limit ? (int64_t)value : tl_cursor_fail(cursor);
}

/* The next `size` bytes, as a cursor of their own. */
static inline tl_cursor tl_cursor_take(tl_cursor *cursor, int64_t size) {
    if (size > cursor->end - cursor->at) size = tl_cursor_fail(cursor);
    cursor->at += size;
    return (tl_cursor){cursor->at - size, cursor->at, cursor->failed};
}

#endif
