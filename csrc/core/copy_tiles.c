#include "core/copy_tiles.h"

#include <string.h>

#include "core/pool.h"
#include "core/scratch.h"
#include "kernels/kernels.h"

enum {
    CAST_BLOCK = 256, /* elements staged at a time */
    BYTES_AHEAD = 4096,
    STREAM_ROW_BYTES = 128,
    BAND_ROW_BYTES = 512, /* a band is at least this wide */
    BAND_COLUMNS = 128,   /* and this */
    BANDS_AHEAD = 2,
    /* From this size on a transpose goes through a buffer, in bands. Rows that lie a power of two
     * apart would otherwise evict each other from the first-level cache. */
    BANDED_BYTES = 512 << 10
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
    if (plan->to == TL_FLOAT8_E8M0FNU && (plan->from == TL_FLOAT64 || plan->from == TL_COMPLEX128))
        return true; /* float32 would turn tiny values into zero, which that dtype lacks */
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

void tl_cast_item(char *to, tl_dtype to_dtype, const char *from, tl_dtype from_dtype) {
    const tl_copy_plan plan = tl_plan_copy(to_dtype, from_dtype, 0);
    if (to_dtype == from_dtype)
        memcpy(to, from, (size_t)plan.to_size);
    else
        cast_block(&plan, to, from, 1);
}

void tl_prefetch_later_block(const char *block, int64_t nbytes, int64_t left) {
    const int64_t end = tl_min(BYTES_AHEAD + nbytes, left);
    for (int64_t at = BYTES_AHEAD; at < end; at += TL_CACHE_LINE) __builtin_prefetch(block + at);
}

/* The cast kernels are contiguous: other elements pass through small blocks. */
static void cast_line(char **data, const int64_t *count, const int64_t *strides, void *context) {
    const tl_copy_plan *plan = context;
    const bool in_place = strides[0] == plan->to_size && !plan->stream;
    if (in_place && strides[1] == plan->from_size && has_direct_cast(plan)) {
        tl_kernels.cast(data[0], plan->to, data[1], plan->from, *count);
        return;
    }
    char *gathered = TL_SCRATCH(cast, char, 2 * CAST_BLOCK * TL_MAX_ITEMSIZE);
    char *converted = gathered + CAST_BLOCK * TL_MAX_ITEMSIZE;
    for (int64_t done = 0; done < *count; done += CAST_BLOCK) {
        int64_t block = tl_min(*count - done, CAST_BLOCK);
        char *to = data[0] + done * strides[0], *from = data[1] + done * strides[1];
        if (strides[1] != plan->from_size) {
            tl_kernels.copy_strided(gathered, plan->from_size, from, strides[1], block,
                                    plan->from_size);
            from = gathered;
        } else if (plan->stream) {
            tl_prefetch_later_block(from, block * strides[1], (*count - done) * strides[1]);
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

void tl_transpose_tile(const tl_tile *tile, void *context) {
    const tl_copy_plan *plan = context;
    const int64_t rows = tile->rows.extent, columns = tile->columns.extent;
    if (plan->to == plan->from && !plan->stream && tile->columns.strides[0] == plan->to_size) {
        tl_kernels.transpose(tile->data[0], tile->rows.strides[0], tile->data[1],
                             tile->columns.strides[1], rows, columns, plan->to_size);
        return;
    }
    char *transposed = TL_SCRATCH(transpose, char, TL_TILE_BYTES);
    tl_tile staged = *tile;
    staged.data[1] = transposed;
    staged.rows.strides[1] = columns * plan->from_size;
    staged.columns.strides[1] = plan->from_size;
    tl_kernels.transpose(transposed, staged.rows.strides[1], tile->data[1],
                         tile->columns.strides[1], rows, columns, plan->from_size);
    staged = tl_tile_merged(staged);
    tl_copy_tile(&staged, context);
}

/* For large matrices. A band takes a line or two from each column, and gives rows long
 * enough to stream. While those go out it asks for a band further down, whose lines lie too far
 * apart for the processor to foresee. */
static void transpose_in_bands(const tl_tile *tile, void *context) {
    const tl_copy_plan *plan = context;
    const int size = plan->from_size, depth = size < 4 ? TL_CACHE_LINE : 2 * TL_CACHE_LINE;
    const int64_t columns = tile->columns.extent, apart = tile->columns.strides[1];
    const int64_t band = depth / size, columns_per_row = tl_ceil_div(columns, band);
    char *staging = TL_SCRATCH(transpose, char, TL_CACHE_LINE *BAND_ROW_BYTES);
    for (int64_t first = 0; first < tile->rows.extent; first += band) {
        const int64_t rows = tl_min(band, tile->rows.extent - first);
        const char *from = tile->data[1] + first * size, *later = from + BANDS_AHEAD * depth;
        tl_kernels.transpose(staging, columns * size, from, apart, rows, columns, size);
        for (int64_t row = 0, column = 0; row < rows; row++) {
            for (const int64_t end = tl_min(column + columns_per_row, columns); column < end;
                 column++)
                for (int at = 0; at < depth; at += TL_CACHE_LINE)
                    __builtin_prefetch(later + column * apart + at, 0, 2);
            tl_copy_line(plan, tile->data[0] + (first + row) * tile->rows.strides[0],
                         tile->columns.strides[0], staging + row * columns * size, size, columns);
        }
    }
}

/* In the second cache, writing long rows counts for more than reading long columns. So a tile is
 * cut down to as few lines of each column as will fill it. */
static void widen_tiles(tl_loop *loop, int size) {
    const int64_t columns = loop->axes[loop->ndim - 1].extent;
    if (columns <= loop->tile_columns || loop->tile_rows * size <= TL_CACHE_LINE) return;
    loop->tile_columns = tl_min(columns, TL_TILE_BYTES / TL_CACHE_LINE);
    const int64_t lines = TL_TILE_BYTES / TL_CACHE_LINE / loop->tile_columns;
    loop->tile_rows = tl_min(loop->tile_rows, lines * TL_CACHE_LINE / size);
}

tl_tile_function *tl_copy_tiling(tl_loop *loop, const tl_copy_plan *plan) {
    const int size = plan->from_size;
    const tl_axis *rows = &loop->axes[loop->ndim - 2], *columns = rows + 1;
    if (!tl_loop_tile_across(loop, 1, TL_TILE_BYTES / size) || rows->strides[1] != size)
        return tl_copy_tile;
    const bool is_large = plan->stream || rows->extent * columns->extent >= BANDED_BYTES / size;
    if (!is_large) widen_tiles(loop, size);
    if (!is_large || tl_min(rows->extent, columns->extent) * size < BAND_ROW_BYTES / 2)
        return tl_transpose_tile;
    loop->tile_columns = tl_min(tl_max(BAND_ROW_BYTES / size, BAND_COLUMNS), columns->extent);
    loop->tile_rows = TL_TASK_BYTES / 2 / tl_max(BAND_ROW_BYTES, BAND_COLUMNS * size);
    return transpose_in_bands;
}
