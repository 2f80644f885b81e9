#include "core/copy_tiles.h"

#include <stdlib.h>
#include <string.h>

#include "core/platform.h"
#include "kernels/kernels.h"

enum {
    CAST_BLOCK = 256, /* elements staged at a time */
    STREAM_ROW_BYTES = 128,
    BAND_ROWS = 2
};

static void copy_line(char **data, const int64_t *count, const int64_t *strides, void *context) {
    const tl_copy_plan *plan = context;
    const int size = plan->to_size;
    const bool stream = plan->stream && *count * size >= STREAM_ROW_BYTES;
    if (strides[0] == size && strides[1] == size && stream)
        tl_kernels.stream(data[0], data[1], *count * size);
    else if (strides[0] == size && strides[1] == size)
        memcpy(data[0], data[1], (size_t)(*count * size));
    else if (strides[0] == size && strides[1] == 0)
        tl_kernels.fill(data[0], data[1], *count, size, stream);
    else
        tl_kernels.copy_strided(data[0], strides[0], data[1], strides[1], *count, size);
}

static bool has_direct_cast(const tl_copy_plan *plan) {
    return plan->to == TL_FLOAT32 || plan->from == TL_FLOAT32 ||
           !(tl_is_minifloat(plan->to) || tl_is_minifloat(plan->from));
}

/* At most CAST_BLOCK contiguous elements. */
static void cast_block(const tl_copy_plan *plan, char *to, const char *from, int64_t count) {
    if (has_direct_cast(plan)) {
        tl_kernels.cast(to, plan->to, from, plan->from, count);
        return;
    }
    _Alignas(TL_CACHE_LINE) char floats[CAST_BLOCK * sizeof(float)];
    tl_kernels.round_to_odd(floats, from, plan->from, count);
    tl_kernels.cast(to, plan->to, floats, TL_FLOAT32, count);
}

/* The cast kernels are contiguous: other elements pass through small blocks on the stack. */
static void cast_line(char **data, const int64_t *count, const int64_t *strides, void *context) {
    const tl_copy_plan *plan = context;
    const bool in_place = strides[0] == plan->to_size && !plan->stream;
    if (in_place && strides[1] == plan->from_size && has_direct_cast(plan)) {
        tl_kernels.cast(data[0], plan->to, data[1], plan->from, *count);
        return;
    }
    _Alignas(TL_CACHE_LINE) char gathered[CAST_BLOCK * TL_MAX_ITEMSIZE];
    _Alignas(TL_CACHE_LINE) char converted[CAST_BLOCK * TL_MAX_ITEMSIZE];
    for (int64_t done = 0; done < *count; done += CAST_BLOCK) {
        int64_t block = tl_min(*count - done, CAST_BLOCK);
        char *to = data[0] + done * strides[0], *from = data[1] + done * strides[1];
        if (strides[1] != plan->from_size) {
            tl_kernels.copy_strided(gathered, plan->from_size, from, strides[1], block,
                                    plan->from_size);
            from = gathered;
        }
        cast_block(plan, in_place ? to : converted, from, block);
        if (!in_place)
            copy_line((char *[]){to, converted}, &block, (int64_t[]){strides[0], plan->to_size},
                      context);
    }
}

void tl_copy_line(const tl_copy_plan *plan, char *to, int64_t to_stride, const char *from,
                  int64_t from_stride, int64_t count) {
    char *data[] = {to, (char *)from};
    const int64_t strides[] = {to_stride, from_stride};
    (plan->to == plan->from ? copy_line : cast_line)(data, &count, strides, (void *)plan);
}

void tl_copy_tile(const tl_tile *tile, void *context) {
    const tl_copy_plan *plan = context;
    tl_tile_run(tile, plan->to == plan->from ? copy_line : cast_line, context);
}

/* Writes out a transposed tile a few rows at a time. In between it asks for the source of the tile
 * below, whose lines lie too far apart for the processor to foresee. */
static void copy_while_prefetching(tl_tile staged, const tl_tile *tile, tl_copy_plan *plan) {
    const int64_t rows = tile->rows.extent, columns = tile->columns.extent;
    const int64_t run = rows * plan->from_size;
    const int64_t columns_per_band = tl_ceil_div(columns * BAND_ROWS, rows);
    for (int64_t row = 0, column = 0; row < rows; row += BAND_ROWS) {
        for (int64_t end = tl_min(column + columns_per_band, columns); column < end; column++) {
            const char *below = tile->data[1] + column * tile->columns.strides[1] + run;
            for (int64_t at = 0; at < run; at += TL_CACHE_LINE)
                __builtin_prefetch(below + at, 0, 2);
        }
        tl_tile band = staged;
        band.rows.extent = tl_min(BAND_ROWS, rows - row);
        for (int i = 0; i < 2; i++) band.data[i] += row * staged.rows.strides[i];
        tl_copy_tile(&band, plan);
    }
}

void tl_transpose_tile(const tl_tile *tile, void *context) {
    const tl_copy_plan *plan = context;
    const int64_t rows = tile->rows.extent, columns = tile->columns.extent;
    if (plan->to == plan->from && !plan->stream && tile->columns.strides[0] == plan->to_size) {
        tl_kernels.transpose(tile->data[0], tile->rows.strides[0], tile->data[1],
                             tile->columns.strides[1], rows, columns, plan->to_size);
        return;
    }
    _Alignas(TL_CACHE_LINE) char transposed[TL_TILE_BYTES];
    tl_tile staged = *tile;
    staged.data[1] = transposed;
    staged.rows.strides[1] = columns * plan->from_size;
    staged.columns.strides[1] = plan->from_size;
    tl_kernels.transpose(transposed, staged.rows.strides[1], tile->data[1],
                         tile->columns.strides[1], rows, columns, plan->from_size);
    if (staged.rows.strides[0] == columns * staged.columns.strides[0]) {
        staged.columns.extent *= rows;
        staged.rows.extent = 1;
    } else if (plan->stream && rows * plan->from_size < llabs(tile->columns.strides[1])) {
        copy_while_prefetching(staged, tile, context);
        return;
    }
    tl_copy_tile(&staged, context);
}

tl_tile_function *tl_copy_tiling(tl_loop *loop, const tl_copy_plan *plan) {
    bool transposes = tl_loop_tile_across(loop, 1, TL_TILE_BYTES / plan->from_size) &&
                      loop->axes[loop->ndim - 2].strides[1] == plan->from_size;
    return transposes ? tl_transpose_tile : tl_copy_tile;
}
