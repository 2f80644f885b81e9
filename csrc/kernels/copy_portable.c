/* Copies, fills and transposes in plain C. */
#include <stdlib.h>
#include <string.h>

#include "kernels/variants.h"

enum {
    FAR_BYTES = 256,
    ITEMS_AHEAD = 96,
    SHORT_ROW = 8,       /* items; shorter rows are not worth a loop each */
    ROWS_PER_PASS = 256, /* so that the passes down the columns stay in cache */
    VECTOR = 16
};

void tl_copy_portable(char *to, const char *from, int64_t nbytes) {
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

/* An item of `part` to 2 * `part` bytes is two moves that overlap. */
TL_ALWAYS_INLINE void copy_in_two_parts(char *restrict to, int64_t to_stride,
                                        const char *restrict from, int64_t from_stride,
                                        int64_t count, int64_t size, size_t part) {
    const int64_t last = size - (int64_t)part;
#pragma GCC unroll 2
    for (int64_t i = 0; i < count; i++) {
        memcpy(to + i * to_stride, from + i * from_stride, part);
        memcpy(to + i * to_stride + last, from + i * from_stride + last, part);
    }
}

static bool is_itemsize(int64_t size) { return size <= TL_MAX_ITEMSIZE && !(size & (size - 1)); }

static void copy_line(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                      int64_t count, int64_t size) {
    if (is_itemsize(size))
        copy_strided_portable(to, to_stride, from, from_stride, count, (int)size);
    else if (size < 4)
        copy_in_two_parts(to, to_stride, from, from_stride, count, size, 2);
    else if (size < 8)
        copy_in_two_parts(to, to_stride, from, from_stride, count, size, 4);
    else if (size < 16)
        copy_in_two_parts(to, to_stride, from, from_stride, count, size, 8);
    else if (size <= 32)
        copy_in_two_parts(to, to_stride, from, from_stride, count, size, 16);
    else if (size <= 64)
        copy_in_two_parts(to, to_stride, from, from_stride, count, size, 32);
    else if (size <= 128)
        copy_in_two_parts(to, to_stride, from, from_stride, count, size, 64);
    else
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * to_stride, from + i * from_stride, (size_t)size);
}

/* Each row is one item many times over, and at least a vector long. */
TL_ALWAYS_INLINE void fill_rows(tl_grid g, int itemsize) {
    const int64_t last = g.columns * itemsize - VECTOR;
    for (int64_t row = 0; row < g.rows; row++) {
        char pattern[VECTOR], *to = g.to + row * g.to_row;
        fill_items(pattern, g.from + row * g.from_row, VECTOR / itemsize, itemsize);
        for (int64_t at = 0; at < last; at += VECTOR) memcpy(to + at, pattern, VECTOR);
        memcpy(to + last, pattern, VECTOR);
    }
}

void tl_copy_grid_portable(const tl_grid *grid) {
    const tl_grid g = *grid;
    if (!g.from_column && g.to_column == g.size && is_itemsize(g.size) &&
        g.columns * g.size >= VECTOR) {
        TL_FOR_ITEMSIZE(g.size, fill_rows, g)
    } else if (g.columns >= SHORT_ROW || g.columns >= g.rows) {
        for (int64_t row = 0; row < g.rows; row++)
            copy_line(g.to + row * g.to_row, g.to_column, g.from + row * g.from_row, g.from_column,
                      g.columns, g.size);
    } else {
        const int64_t pass = llabs(g.to_row) < FAR_BYTES ? ROWS_PER_PASS : SHORT_ROW;
        for (int64_t row = 0; row < g.rows; row += pass)
            for (int64_t column = 0; column < g.columns; column++)
                copy_line(g.to + row * g.to_row + column * g.to_column, g.to_row,
                          g.from + row * g.from_row + column * g.from_column, g.from_row,
                          g.rows - row < pass ? g.rows - row : pass, g.size);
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
    table->copy = table->stream = tl_copy_portable;
    table->fence = fence_portable;
    table->fill = tl_fill_portable;
    table->copy_strided = copy_strided_portable;
    table->copy_grid = tl_copy_grid_portable;
    table->transpose = tl_transpose_portable;
}
