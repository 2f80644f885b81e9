/* Copies, fills and transposes in plain C. */
#include <stdlib.h>
#include <string.h>

#include "kernels/variants.h"

enum { FAR_BYTES = 256, ITEMS_AHEAD = 96 };

static void stream_portable(char *to, const char *from, int64_t nbytes) {
    memcpy(to, from, (size_t)nbytes);
}

static void fence_portable(void) {}

TL_ALWAYS_INLINE void fill_items(char *restrict to, const char *restrict item, int64_t count,
                                 int itemsize) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * itemsize, item, (size_t)itemsize);
}

void tl_fill_portable(char *to, const char *item, int64_t count, int itemsize, bool stream) {
    (void)stream;
    TL_FOR_ITEMSIZE(itemsize, fill_items, to, item, count)
}

TL_ALWAYS_INLINE void copy_items(char *restrict to, int64_t to_stride, const char *restrict from,
                                 int64_t from_stride, int64_t count, int itemsize) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_stride, from + i * from_stride, (size_t)itemsize);
}

/* The processor does not foresee a long stride, and has room for few misses of its first cache. */
TL_ALWAYS_INLINE void copy_far_items(char *restrict to, int64_t to_stride,
                                     const char *restrict from, int64_t from_stride, int64_t count,
                                     int itemsize) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) {
        /* Past the end too, where a caller that works in blocks goes on. */
        const uintptr_t later =
            (uintptr_t)from + (uintptr_t)(i + ITEMS_AHEAD) * (uintptr_t)from_stride;
        __builtin_prefetch((const void *)later, 0, 2);
        memcpy(to + i * to_stride, from + i * from_stride, (size_t)itemsize);
    }
}

static void copy_strided_portable(char *to, int64_t to_stride, const char *from,
                                  int64_t from_stride, int64_t count, int itemsize) {
    if (count >= 2 * ITEMS_AHEAD && llabs(from_stride) >= FAR_BYTES) {
        TL_FOR_ITEMSIZE(itemsize, copy_far_items, to, to_stride, from, from_stride, count)
    } else {
        TL_FOR_ITEMSIZE(itemsize, copy_items, to, to_stride, from, from_stride, count)
    }
}

TL_ALWAYS_INLINE void transpose_items(char *to, int64_t to_stride, const char *from,
                                      int64_t from_stride, int64_t rows, int64_t columns,
                                      int itemsize) {
    if (columns >= rows) {
        for (int64_t row = 0; row < rows; row++)
            copy_items(to + row * to_stride, itemsize, from + row * itemsize, from_stride, columns,
                       itemsize);
    } else {
        for (int64_t column = 0; column < columns; column++)
            copy_items(to + column * itemsize, to_stride, from + column * from_stride, itemsize,
                       rows, itemsize);
    }
}

void tl_transpose_portable(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                           int64_t rows, int64_t columns, int itemsize) {
    TL_FOR_ITEMSIZE(itemsize, transpose_items, to, to_stride, from, from_stride, rows, columns)
}

void tl_install_copy_portable(tl_kernel_table *table) {
    table->stream = stream_portable;
    table->fence = fence_portable;
    table->fill = tl_fill_portable;
    table->copy_strided = copy_strided_portable;
    table->transpose = tl_transpose_portable;
}
