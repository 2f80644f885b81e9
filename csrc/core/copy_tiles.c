#include "core/copy_tiles.h"

#include <stdlib.h>
#include <string.h>

#include "core/platform.h"
#include "core/pool.h"
#include "core/scratch.h"
#include "kernels/kernels.h"

enum {
    CAST_BLOCK = 256, /* elements staged at a time, of a contiguous source */
    STAGED_BYTES = 4 << 10,
    SHORT_RUN_BYTES = 256, /* a row up to this long is moved as one item */
    SHORT_LINE = 64,       /* elements; fewer do not repay the planning of a grid */
    /* Packing an operand pays from this many elements on, and up to this row and stride. */
    LEAST_PACKED = 192,
    MOST_PACKED_ROW = 128,
    MOST_PACKED_STRIDE = 8,
    BYTES_AHEAD = 4096,
    STREAM_ROW_BYTES = 128,
    BAND_ROW_BYTES = 512, /* a band is at least this wide */
    BAND_COLUMNS = 128,   /* and this */
    BANDS_AHEAD = 2
};

int64_t tl_stream_bytes = TL_STREAM_ACROSS_BYTES;

/* With a cache of 32 MiB, results of 16 MiB are made and then read sooner without streaming, and at
 * 24 MiB it is even. Far larger caches are shared by many cores, so no more than this counts. */
void tl_streaming_init(void) {
    const int64_t cache = tl_processor_cache_nbytes(), most = 32 << 20;
    if (cache > 0) tl_stream_bytes = tl_min(cache / 4 * 3, most);
}

static void copy_line(char **data, const int64_t *count, const int64_t *strides, void *context) {
    const tl_copy_plan *plan = context;
    const int size = plan->to_size;
    const bool stream = plan->stream && *count * size >= STREAM_ROW_BYTES;
    if (strides[0] == size && strides[1] == size && stream)
        tl_kernels.stream(data[0], data[1], *count * size);
    else if (strides[0] == size && strides[1] == size)
        tl_kernels.copy(data[0], data[1], *count * size);
    else if (strides[0] == size && strides[1] == 0)
        tl_kernels.fill(data[0], data[1], *count, size, stream);
    else if (*count < SHORT_LINE)
        tl_kernels.copy_strided(data[0], strides[0], data[1], strides[1], *count, size);
    else
        tl_kernels.copy_grid(
            &(tl_grid){data[0], data[1], 1, 0, 0, *count, strides[0], strides[1], size});
}

/* Rows that are contiguous on both sides go as one item each. */
static void copy_grid(tl_grid g) {
    if (g.to_column == g.size && g.from_column == g.size)
        g = (tl_grid){g.to, g.from, 1, 0, 0, g.rows, g.to_row, g.from_row, g.columns * g.size};
    tl_kernels.copy_grid(&g);
}

static bool has_direct_cast(const tl_copy_plan *plan) {
    if (plan->to == TL_FLOAT8_E8M0FNU && (plan->from == TL_FLOAT64 || plan->from == TL_COMPLEX128))
        return true; /* float32 would turn tiny values into zero, which that dtype lacks */
    if (plan->to == TL_FLOAT32 || plan->from == TL_FLOAT32) return true;
    return !tl_is_minifloat(plan->to) &&
           (plan->from == TL_BFLOAT16 || !tl_is_minifloat(plan->from));
}

static void cast_block(const tl_copy_plan *plan, char *to, const char *from, int64_t count) {
    if (has_direct_cast(plan)) {
        tl_kernels.cast(to, plan->to, from, plan->from, count);
        return;
    }
    _Alignas(TL_CACHE_LINE) char floats[CAST_BLOCK * sizeof(float)];
    for (int64_t done = 0; done < count; done += CAST_BLOCK) {
        const int64_t part = tl_min(count - done, CAST_BLOCK);
        tl_kernels.round_to_odd(floats, from + done * plan->from_size, plan->from, part);
        tl_kernels.cast(to + done * plan->to_size, plan->to, floats, TL_FLOAT32, part);
    }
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

static bool is_packed(const tl_tile *tile, int operand, int64_t size) {
    return tile->columns.strides[operand] == size &&
           (tile->rows.extent == 1 || tile->rows.strides[operand] == tile->columns.extent * size);
}

/* The cast kernels are contiguous: other elements pass through buffers. */
static void cast_staged_block(const tl_tile *block, const tl_copy_plan *plan) {
    char *gathered = TL_SCRATCH(cast, char, 2 * STAGED_BYTES), *converted = gathered + STAGED_BYTES;
    const int64_t rows = block->rows.extent, columns = block->columns.extent;
    const int64_t to_size = plan->to_size * plan->run, from_size = plan->from_size * plan->run;
    const bool is_target_packed = is_packed(block, 0, to_size);
    const char *from = block->data[1];
    if (!is_packed(block, 1, from_size)) {
        copy_grid((tl_grid){gathered, from, rows, columns * from_size, block->rows.strides[1],
                            columns, from_size, block->columns.strides[1], from_size});
        from = gathered;
    }
    const bool in_place = is_target_packed && !plan->stream;
    cast_block(plan, in_place ? block->data[0] : converted, from, rows * columns * plan->run);
    if (in_place) return;
    if (is_target_packed)
        tl_kernels.stream(block->data[0], converted, rows * columns * to_size);
    else
        copy_grid((tl_grid){block->data[0], converted, rows, block->rows.strides[0],
                            columns * to_size, columns, block->columns.strides[0], to_size,
                            to_size});
}

static void cast_staged(const tl_tile *tile, const tl_copy_plan *plan) {
    const int64_t capacity = STAGED_BYTES / (tl_max(plan->to_size, plan->from_size) * plan->run);
    const int64_t columns = tl_min(tile->columns.extent, capacity), rows = capacity / columns;
    tl_tile block = *tile;
    for (int64_t row = 0; row < tile->rows.extent; row += rows) {
        for (int64_t column = 0; column < tile->columns.extent; column += columns) {
            block.rows.extent = tl_min(rows, tile->rows.extent - row);
            block.columns.extent = tl_min(columns, tile->columns.extent - column);
            for (int i = 0; i < 2; i++)
                block.data[i] =
                    tile->data[i] + row * tile->rows.strides[i] + column * tile->columns.strides[i];
            cast_staged_block(&block, plan);
        }
    }
}

static void cast_line(char **data, const int64_t *count, const int64_t *strides, void *context) {
    const tl_copy_plan *plan = context;
    if (strides[0] != plan->to_size || strides[1] != plan->from_size) {
        cast_staged(&(tl_tile){2, {data[0], data[1]}, {1, {0}}, {*count, {strides[0], strides[1]}}},
                    plan);
        return;
    }
    if (!plan->stream) {
        cast_block(plan, data[0], data[1], *count);
        return;
    }
    char *converted = TL_SCRATCH(cast, char, CAST_BLOCK *TL_MAX_ITEMSIZE);
    for (int64_t done = 0; done < *count; done += CAST_BLOCK) {
        const int64_t block = tl_min(*count - done, CAST_BLOCK);
        const char *from = data[1] + done * strides[1];
        tl_prefetch_later_block(from, block * strides[1], (*count - done) * strides[1]);
        cast_block(plan, converted, from, block);
        copy_line((char *[]){data[0] + done * strides[0], converted}, &block,
                  (int64_t[]){strides[0], strides[0]}, context);
    }
}

void tl_copy_line(const tl_copy_plan *plan, char *to, int64_t to_stride, const char *from,
                  int64_t from_stride, int64_t count) {
    char *data[] = {to, (char *)from};
    const int64_t strides[] = {to_stride, from_stride};
    (plan->to == plan->from ? copy_line : cast_line)(data, &count, strides, (void *)plan);
}

/* True if each row is worth a call of its own, to copy, cast or fill. */
static bool has_plain_rows(const tl_tile *tile, const tl_copy_plan *plan) {
    const int64_t *strides = tile->columns.strides;
    return plan->run == 1 && strides[0] == plan->to_size &&
           (strides[1] == plan->from_size || strides[1] == 0) &&
           (tile->rows.extent == 1 || tile->columns.extent * plan->to_size > SHORT_RUN_BYTES);
}

void tl_copy_tile(const tl_tile *tile, void *context) {
    const tl_copy_plan *plan = context;
    const tl_axis *rows = &tile->rows, *columns = &tile->columns;
    const int64_t size = plan->to_size * plan->run;
    if (has_plain_rows(tile, plan))
        tl_tile_run_rows(tile, plan->to == plan->from ? copy_line : cast_line, context);
    else if (plan->to != plan->from)
        cast_staged(tile, plan);
    else
        copy_grid((tl_grid){tile->data[0], tile->data[1], rows->extent, rows->strides[0],
                            rows->strides[1], columns->extent, columns->strides[0],
                            columns->strides[1], size});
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

/* Lays a piece of each vector side by side in a buffer, and transposes that. */
void tl_interleave(char *to, int64_t to_stride, const char *const *vectors, int64_t rows,
                   int64_t columns, int size) {
    const int64_t piece = TL_TILE_BYTES / columns / TL_CACHE_LINE * TL_CACHE_LINE;
    char *pieces = TL_SCRATCH(transpose, char, TL_TILE_BYTES);
    for (int64_t row = 0; row < rows; row += piece / size) {
        const int64_t length = tl_min(piece / size, rows - row);
        for (int64_t i = 0; i < columns; i++)
            tl_kernels.copy(pieces + i * piece, vectors[i] + row * size, length * size);
        tl_kernels.transpose(to + row * to_stride, to_stride, pieces, piece, length, columns, size);
    }
}

/* For results that bypass the cache. A band takes a line or two from each column, and gives rows
 * long enough to stream. While those go out it asks for a band further down, whose lines lie too
 * far apart for the processor to foresee. */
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

void tl_widen_tiles(tl_loop *loop, int size) {
    const int64_t columns = loop->axes[loop->ndim - 1].extent;
    if (columns <= loop->tile_columns || loop->tile_rows * size <= TL_CACHE_LINE) return;
    loop->tile_columns = tl_min(columns, TL_TILE_BYTES / TL_CACHE_LINE);
    const int64_t lines = TL_TILE_BYTES / TL_CACHE_LINE / loop->tile_columns;
    loop->tile_rows = tl_min(loop->tile_rows, lines * TL_CACHE_LINE / size);
}

tl_tile_function *tl_copy_tiling(tl_loop *loop, tl_copy_plan *plan) {
    const int size = plan->from_size;
    const tl_axis *rows = &loop->axes[loop->ndim - 2], *columns = rows + 1;
    if (!tl_loop_tile_across(loop, 1, TL_TILE_BYTES / size) || rows->strides[1] != size)
        return tl_copy_tile;
    /* Narrow matrices are written as a few sequences, which the processor foresees. */
    const bool is_narrow = tl_min(rows->extent, columns->extent) * size < BAND_ROW_BYTES / 2;
    plan->stream |= plan->stream_across && !is_narrow;
    if (!plan->stream) tl_widen_tiles(loop, size);
    if (!plan->stream || is_narrow) return tl_transpose_tile;
    loop->tile_columns = tl_min(tl_max(BAND_ROW_BYTES / size, BAND_COLUMNS), columns->extent);
    loop->tile_rows = TL_TASK_BYTES / 2 / tl_max(BAND_ROW_BYTES, BAND_COLUMNS * size);
    return transpose_in_bands;
}

static bool has_short_runs(const tl_loop *loop, const tl_copy_plan *plan) {
    const tl_axis *columns = &loop->axes[loop->ndim - 1];
    return loop->ndim > 2 && columns->strides[0] == plan->to_size &&
           columns->strides[1] == plan->from_size &&
           columns->extent * tl_max(plan->to_size, plan->from_size) <= SHORT_RUN_BYTES;
}

tl_tile_function *tl_copy_arranging(tl_loop *loop, tl_copy_plan *plan) {
    if (has_short_runs(loop, plan)) {
        plan->run = (int)loop->axes[loop->ndim - 1].extent;
        tl_loop_drop_columns(loop);
    }
    tl_loop_lengthen_tiles(loop);
    if (plan->run > 1) {
        const int size_class = 32 - __builtin_clz((unsigned)(plan->run * plan->from_size - 1));
        tl_loop_tile_across(loop, 1, TL_TILE_BYTES >> size_class);
        return tl_copy_tile;
    }
    /* A transpose reads forwards, but can write its rows in either order. */
    tl_axis *columns = &loop->axes[loop->ndim - 1];
    if (llabs(columns->strides[1]) > plan->from_size && !loop->in_order)
        for (tl_axis *axis = loop->axes; axis < columns; axis++)
            if (axis->strides[1] == -plan->from_size) tl_loop_reverse(loop, axis);
    return tl_copy_tiling(loop, plan);
}

bool tl_gains_from_packing(const tl_loop *loop, int operand, int size) {
    const tl_axis *rows = &loop->axes[loop->ndim - 2], *columns = rows + 1;
    const int64_t stride = columns->strides[operand];
    if (rows->extent * columns->extent < LEAST_PACKED) return false;
    const bool is_shared = operand > 0 && !rows->strides[operand]; /* so it is packed only once */
    const bool is_short = columns->extent <= MOST_PACKED_ROW &&
                          columns->extent * size <= SHORT_RUN_BYTES * (is_shared ? 2 : 1) &&
                          (size < 8 || columns->extent >= 4);
    if (is_short) return stride != size || rows->strides[operand] != columns->extent * size;
    return operand > 0 && stride != 0 && stride != size && llabs(stride) <= MOST_PACKED_STRIDE;
}
