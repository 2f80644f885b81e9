#include "core/loop.h"

#include <stdlib.h>

#include "core/pool.h"
#include "kernels/kernels.h"

enum {
    SHORT_ROW = 8,            /* elements; shorter rows are not worth a call each */
    SHORT_ROWS_PER_TILE = 256 /* so that the passes down the columns stay in cache */
};

static tl_axis *rows_of(tl_loop *loop) { return &loop->axes[loop->ndim - 2]; }

static tl_axis *columns_of(tl_loop *loop) { return &loop->axes[loop->ndim - 1]; }

static tl_axis broadcast_axis(const tl_array *operands, int count, int axis) {
    tl_axis result = {.extent = operands[0].shape[axis]};
    for (int i = 0; i < count; i++) {
        int own = axis - (operands[0].ndim - operands[i].ndim);
        if (own >= 0 && operands[i].shape[own] != 1) result.strides[i] = operands[i].strides[own];
    }
    return result;
}

void tl_loop_reverse(tl_loop *loop, tl_axis *axis) {
    for (int i = 0; i < loop->operands; i++) {
        loop->data[i] += (axis->extent - 1) * axis->strides[i];
        axis->strides[i] = -axis->strides[i];
    }
}

/* Adds an axis so that the target's strides stay positive and in descending order. */
static void insert_axis(tl_loop *loop, tl_axis axis) {
    if (axis.strides[0] <= 0) tl_loop_reverse(loop, &axis);
    if (axis.strides[0] == 0) return; /* of many writes to one place only the last counts */
    int position = loop->ndim++;
    for (; position > 0 && loop->axes[position - 1].strides[0] < axis.strides[0]; position--)
        loop->axes[position] = loop->axes[position - 1];
    loop->axes[position] = axis;
}

static void pad_to_two_axes(tl_loop *loop, const tl_array *operands) {
    if (loop->ndim == 0) {
        loop->axes[loop->ndim++] = (tl_axis){.extent = 1};
        for (int i = 0; i < loop->operands; i++)
            loop->axes[0].strides[i] = tl_itemsize(operands[i].dtype);
    }
    if (loop->ndim == 1) {
        loop->axes[loop->ndim++] = loop->axes[0];
        loop->axes[0] = (tl_axis){.extent = 1};
    }
}

/* An element that has a cache line to itself costs the whole line. */
static int64_t traffic(const tl_axis *axis, int operand) {
    return tl_min(llabs(axis->strides[operand]), TL_CACHE_LINE);
}

void tl_loop_init(tl_loop *loop, const tl_array *operands, int count) {
    if (count < 1) __builtin_unreachable(); /* there is a target */
    loop->operands = count;
    loop->ndim = 0;
    loop->down_first = false;
    for (int i = 0; i < count; i++) loop->data[i] = operands[i].data;
    for (int axis = 0; axis < operands[0].ndim; axis++)
        if (operands[0].shape[axis] > 1) insert_axis(loop, broadcast_axis(operands, count, axis));
    loop->ndim = tl_merge_operand_axes(loop->ndim, loop->axes, count);
    loop->in_order = tl_array_may_overlap_itself(&operands[0]);
    pad_to_two_axes(loop, operands);

    loop->bytes_per_element = 0;
    for (int i = 0; i < count; i++) loop->bytes_per_element += traffic(columns_of(loop), i);
    tl_loop_weigh(loop, 1);
}

void tl_loop_weigh(tl_loop *loop, int cost) {
    const tl_axis *columns = columns_of(loop);
    loop->bytes_per_element *= cost;
    loop->tile_rows = rows_of(loop)->extent;
    loop->tile_columns = columns->extent;
    if (loop->tile_rows * loop->tile_columns <= SHORT_ROWS_PER_TILE) return;

    int64_t task_elements = TL_TASK_BYTES / loop->bytes_per_element;
    if (columns->extent > task_elements) /* whole cache lines, in case the row starts on one */
        loop->tile_columns = tl_round_up(task_elements, TL_CACHE_LINE);
    loop->tile_rows = columns->extent < SHORT_ROW ? SHORT_ROWS_PER_TILE
                                                  : tl_ceil_div(task_elements, loop->tile_columns);
}

void tl_loop_drop_columns(tl_loop *loop) {
    const int extent = (int)columns_of(loop)->extent;
    loop->ndim--;
    tl_loop_weigh(loop, extent);
}

void tl_loop_lengthen_tiles(tl_loop *loop) {
    if (loop->tile_rows < rows_of(loop)->extent)
        loop->tile_rows = tl_ceil_div(TL_TASK_BYTES, loop->tile_columns * loop->bytes_per_element);
}

bool tl_loop_tile_across(tl_loop *loop, int operand, int64_t tile_elements) {
    tl_axis *rows = rows_of(loop), *columns = columns_of(loop), *closest = columns;
    for (tl_axis *axis = loop->axes; axis < columns; axis++) {
        int64_t distance = llabs(axis->strides[operand]);
        if (distance && distance < llabs(closest->strides[operand])) closest = axis;
    }
    if (closest == columns) return false;

    tl_axis chosen = *closest;
    for (; closest < rows; closest++) closest[0] = closest[1];
    *rows = chosen;
    loop->down_first = true; /* reads gain more from being sequential than writes do */
    loop->bytes_per_element =
        tl_max(loop->bytes_per_element + traffic(rows, operand) - traffic(columns, operand),
               traffic(columns, 0) + traffic(rows, operand));

    int64_t side = INT64_C(1) << __builtin_ctzll((uint64_t)tile_elements) / 2;
    if (columns->extent < side) {
        loop->tile_columns = columns->extent;
        loop->tile_rows = tile_elements / columns->extent / side * side;
    } else {
        loop->tile_rows = tl_min(rows->extent, side);
        loop->tile_columns = tile_elements / loop->tile_rows / side * side;
    }
    return true;
}

/* The loop's axes counted in tiles, and how those are dealt out. */
typedef struct {
    const tl_loop *loop;
    tl_tile_function *function;
    void *context;
    int64_t tiles_along[TL_MAX_DIMS], tiles, tiles_per_task;
} tile_grid;

static void run_tile(const tile_grid *grid, const int64_t *position) {
    const tl_loop *loop = grid->loop;
    const int outer = loop->ndim - 2;
    tl_tile tile = {loop->operands, {0}, loop->axes[outer], loop->axes[outer + 1]};
    int64_t row = position[outer + loop->down_first] * loop->tile_rows;
    int64_t column = position[outer + !loop->down_first] * loop->tile_columns;
    tile.rows.extent = tl_min(loop->tile_rows, tile.rows.extent - row);
    tile.columns.extent = tl_min(loop->tile_columns, tile.columns.extent - column);
    for (int i = 0; i < loop->operands; i++) {
        int64_t offset = row * tile.rows.strides[i] + column * tile.columns.strides[i];
        for (int axis = 0; axis < outer; axis++)
            offset += position[axis] * loop->axes[axis].strides[i];
        tile.data[i] = loop->data[i] + offset;
    }
    grid->function(&tile, grid->context);
}

static tl_status run_tiles(void *context, int64_t task, int thread, tl_error *error) {
    (void)thread, (void)error;
    const tile_grid *grid = context;
    const int last = grid->loop->ndim - 1;
    if (last < 1) __builtin_unreachable(); /* a loop has rows and columns */
    int64_t first = task * grid->tiles_per_task, position[TL_MAX_DIMS];
    int64_t rest = first;
    for (int axis = last; axis >= 0; axis--) {
        position[axis] = rest ? rest % grid->tiles_along[axis] : 0;
        if (rest) rest /= grid->tiles_along[axis];
    }
    for (int64_t left = tl_min(grid->tiles_per_task, grid->tiles - first); left > 0; left--) {
        run_tile(grid, position);
        for (int axis = last; axis >= 0 && ++position[axis] == grid->tiles_along[axis]; axis--)
            position[axis] = 0;
    }
    tl_kernels.fence();
    return TL_OK;
}

tl_status tl_loop_run(const tl_loop *loop, tl_tile_function *function, void *context,
                      tl_interrupt *interrupt, tl_error *error) {
    const int outer = loop->ndim - 2;
    const int64_t rows = loop->axes[outer].extent, columns = loop->axes[outer + 1].extent;
    tile_grid grid;
    grid.loop = loop;
    grid.function = function;
    grid.context = context;
    for (int axis = 0; axis < outer; axis++) grid.tiles_along[axis] = loop->axes[axis].extent;
    grid.tiles_along[outer + loop->down_first] =
        rows > loop->tile_rows ? tl_ceil_div(rows, loop->tile_rows) : 1;
    grid.tiles_along[outer + !loop->down_first] =
        columns > loop->tile_columns ? tl_ceil_div(columns, loop->tile_columns) : 1;
    grid.tiles = grid.tiles_per_task = tl_count(loop->ndim, grid.tiles_along);
    if (grid.tiles == 1) return tl_pool_run_one(run_tiles, &grid, error);

    int64_t tile_bytes = tl_min(rows, loop->tile_rows) * tl_min(columns, loop->tile_columns) *
                         loop->bytes_per_element;
    grid.tiles_per_task = tl_max(TL_TASK_BYTES / tl_max(tile_bytes, TL_CACHE_LINE), 1);
    tl_job job = {run_tiles, &grid, tl_ceil_div(grid.tiles, grid.tiles_per_task), 1, interrupt};
    if (!loop->in_order) job.threads = tl_threads_for(job.count);
    return tl_pool_run(&job, error);
}

static void run_lines(const tl_tile *tile, const tl_axis *along, const tl_axis *across,
                      tl_inner_loop *inner, void *context) {
    char *data[TL_MAX_OPERANDS];
    for (int64_t line = 0; line < across->extent; line++) {
        for (int i = 0; i < tile->operands; i++)
            data[i] = tile->data[i] + line * across->strides[i];
        inner(data, &along->extent, along->strides, context);
    }
}

void tl_tile_run_rows(const tl_tile *tile, tl_inner_loop *inner, void *context) {
    run_lines(tile, &tile->columns, &tile->rows, inner, context);
}

void tl_tile_run(const tl_tile *tile, tl_inner_loop *inner, void *context) {
    bool downwards = tile->columns.extent < SHORT_ROW && tile->rows.extent > tile->columns.extent;
    run_lines(tile, downwards ? &tile->rows : &tile->columns,
              downwards ? &tile->columns : &tile->rows, inner, context);
}

tl_tile tl_tile_merged(tl_tile tile) {
    if (tl_axes_are_adjacent(&tile.rows, &tile.columns, tile.operands)) {
        tile.columns.extent *= tile.rows.extent;
        tile.rows.extent = 1;
    }
    return tile;
}
