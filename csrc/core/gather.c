#include "core/gather.h"

#include "core/copy.h"
#include "core/copy_tiles.h"
#include "core/pool.h"
#include "core/scratch.h"
#include "kernels/kernels.h"

/* The loop's operands. A scatter's first only sets the order; its real target comes last. */
enum { TO, FROM, OFFSETS, SCATTERED };

enum {
    /* A transposing gather moves bands: so many bytes of each of so many runs. */
    BAND_BYTES = 256,
    BAND_COLUMNS = 128,
    DIRECT_BAND_COLUMNS = 512,
    FEW_COLUMNS_BYTES = 32,
    STAGING_BYTES = 4096,     /* so that reading the next runs overlaps with writing these */
    CACHED_BYTES = 1 << 20,   /* runs within so little memory are not worth prefetching */
    LEAST_ROW_COST = 32,      /* a shorter row takes as long as this many bytes */
    THREADED_BYTES = 1 << 20, /* a smaller scatter is not worth a search for repeats */
    WORTH_HASHING_BYTES = 256 /* nor is one that writes less for each offset */
};

typedef struct {
    tl_copy_plan copy;
    tl_tile_function *copy_tile;
    bool scatters, prefetches;
} indexed_plan;

static bool is_worth_prefetching(const tl_array *whole) {
    const tl_span span = tl_array_span(whole);
    return span.high - span.low > CACHED_BYTES;
}

static tl_indexed_runs runs_along(char *const *data, const int64_t *strides, int64_t count,
                                  int64_t nbytes) {
    return (tl_indexed_runs){.to = data[TO],
                             .from = data[FROM],
                             .offsets = (const int64_t *)data[OFFSETS],
                             .to_stride = strides[TO],
                             .from_stride = strides[FROM],
                             .offsets_step = strides[OFFSETS] / (int64_t)sizeof(int64_t),
                             .count = count,
                             .nbytes = nbytes};
}

/* Runs that need a cast, or a way past the cache, first gather in a buffer. */
static void gather_staged(tl_indexed_runs runs, const tl_copy_plan *plan, int64_t item_stride) {
    char *staging = TL_SCRATCH(runs, char, STAGING_BYTES);
    const int64_t items = runs.nbytes / plan->from_size, at_once = STAGING_BYTES / runs.nbytes;
    tl_tile out = {2,
                   {runs.to, staging},
                   {0, {runs.to_stride, runs.nbytes}},
                   {items, {item_stride, plan->from_size}}};
    runs.to = staging;
    runs.to_stride = runs.nbytes;
    for (int64_t left = runs.count; left > 0; left -= runs.count) {
        out.rows.extent = runs.count = tl_min(at_once, left);
        tl_kernels.gather(&runs);
        if (out.rows.strides[TO] == items * item_stride)
            tl_copy_line(plan, out.data[TO], item_stride, staging, plan->from_size,
                         runs.count * items);
        else
            tl_copy_tile(&out, (void *)plan);
        if (runs.count == left) break;
        runs.known -= runs.count;
        out.data[TO] += runs.count * out.rows.strides[TO];
        runs.from += runs.count * runs.from_stride;
        runs.offsets += runs.count * runs.offsets_step;
    }
}

/* `item_stride` is that of the elements of one run in the target. */
static void move_runs(tl_indexed_runs runs, const indexed_plan *plan, int64_t item_stride) {
    const tl_copy_plan *copy = &plan->copy;
    runs.known = plan->prefetches ? runs.count : 0;
    if (plan->scatters)
        tl_kernels.scatter(&runs);
    else if (copy->to != copy->from || copy->stream || item_stride != copy->to_size)
        gather_staged(runs, copy, item_stride);
    else
        tl_kernels.gather(&runs);
}

/* Adds the one offset that holds for all of a line or tile. Returns false if that is skipped. */
static bool apply_offset(char **data, const indexed_plan *plan) {
    const int64_t offset = *(const int64_t *)data[OFFSETS];
    if (offset != TL_SUPERSEDED) data[plan->scatters ? TO : FROM] += offset;
    return offset != TL_SUPERSEDED;
}

static void move_line(char **data, const int64_t *count, const int64_t *strides, void *context) {
    const indexed_plan *plan = context;
    if (strides[OFFSETS])
        move_runs(runs_along(data, strides, *count, plan->copy.from_size), plan,
                  plan->copy.to_size);
    else if (apply_offset(data, plan))
        tl_copy_line(&plan->copy, data[TO], strides[TO], data[FROM], strides[FROM], *count);
}

static void move_tile(tl_tile tile, indexed_plan *plan) {
    const int64_t *across = tile.rows.strides, *along = tile.columns.strides;
    const int64_t row_bytes = tile.columns.extent * plan->copy.from_size;
    const bool rows_are_runs = row_bytes <= TL_MOST_RUN_BYTES &&
                               along[FROM] == plan->copy.from_size &&
                               (!plan->scatters || along[TO] == along[FROM]);
    if (!across[OFFSETS] && !along[OFFSETS]) {
        if (apply_offset(tile.data, plan)) plan->copy_tile(&tile, &plan->copy);
    } else if (!along[OFFSETS] && rows_are_runs) {
        move_runs(runs_along(tile.data, across, tile.rows.extent, row_bytes), plan, along[TO]);
    } else if (plan->scatters && across[OFFSETS] && along[OFFSETS]) {
        tl_tile_run_rows(&tile, move_line, plan); /* the order decides which write counts */
    } else {
        tl_tile_run(&tile, move_line, plan);
    }
}

static void gather_tile(const tl_tile *tile, void *plan) { move_tile(*tile, plan); }

/* These two are for runs that are contiguous in the source, and become columns. */
static void gather_columns(const tl_tile *tile, void *context) {
    const int size = ((const indexed_plan *)context)->copy.from_size;
    const int64_t band = TL_CACHE_LINE / size, to_stride = tile->rows.strides[TO];
    for (int64_t first = 0; first < tile->rows.extent; first += band)
        tl_kernels.gather_columns(
            tile->data[TO] + first * to_stride, to_stride, tile->data[FROM] + first * size,
            (const int64_t *)tile->data[OFFSETS], tl_min(band, tile->rows.extent - first),
            tile->columns.extent, size);
}

/* Too few for a block of the transpose, as an image's channels are, unless laid side by side. */
static void gather_few_columns(const tl_tile *tile, void *context) {
    const int size = ((const indexed_plan *)context)->copy.from_size;
    const char *columns[FEW_COLUMNS_BYTES];
    for (int64_t i = 0; i < tile->columns.extent; i++)
        columns[i] = tile->data[FROM] + ((const int64_t *)tile->data[OFFSETS])[i];
    tl_interleave(tile->data[TO], tile->rows.strides[TO], columns, tile->rows.extent,
                  tile->columns.extent, size);
}

/* A band goes to a buffer. While its rows go out, the next band is asked for. */
static void gather_columns_staged(const tl_tile *tile, void *context) {
    const tl_copy_plan *plan = &((const indexed_plan *)context)->copy;
    const int size = plan->from_size;
    const int64_t columns = tile->columns.extent, band = BAND_BYTES / size;
    const int64_t *offsets = (const int64_t *)tile->data[OFFSETS];
    char *staging = TL_SCRATCH(transpose, char, BAND_COLUMNS *BAND_BYTES);
    for (int64_t first = 0; first < tile->rows.extent; first += band) {
        const int64_t rows = tl_min(band, tile->rows.extent - first);
        const char *from = tile->data[FROM] + first * size;
        tl_kernels.gather_columns(staging, columns * size, from, offsets, rows, columns, size);
        for (int64_t row = 0, column = 0; row < rows; row++) {
            for (; plan->stream && column * band < (row + 1) * columns; column++)
                for (int at = 0; at < BAND_BYTES; at += TL_CACHE_LINE)
                    __builtin_prefetch(from + offsets[column] + BAND_BYTES + at, 0, 2);
            tl_copy_line(plan, tile->data[TO] + (first + row) * tile->rows.strides[TO],
                         tile->columns.strides[TO], staging + row * columns * size, size, columns);
        }
    }
}

/* If the offsets pick the columns, and the source is contiguous along another axis, makes that axis
 * the rows and returns the function for the tiles. */
static tl_tile_function *tile_for_columns(tl_loop *loop, tl_copy_plan *plan) {
    const int size = plan->from_size;
    tl_axis *rows = &loop->axes[loop->ndim - 2], *columns = rows + 1, *run = loop->axes;
    if (columns->strides[OFFSETS] != sizeof(int64_t) || columns->strides[FROM]) return NULL;
    while (run < columns && (run->strides[FROM] != size || run->strides[OFFSETS])) run++;
    if (run == columns || run->extent * size < TL_MAX_ITEMSIZE) return NULL;
    const tl_axis chosen = *run;
    for (; run < rows; run++) run[0] = run[1];
    *rows = chosen;
    plan->stream |= plan->stream_across;
    const bool is_direct = plan->to == plan->from && columns->strides[TO] == size && !plan->stream;
    loop->down_first = true;
    loop->bytes_per_element = 2 * size;
    loop->tile_columns = tl_min(columns->extent, is_direct ? DIRECT_BAND_COLUMNS : BAND_COLUMNS);
    const int64_t task_rows =
        (is_direct ? TL_TASK_BYTES / 4 : 2 * TL_TASK_BYTES) / loop->tile_columns / size;
    loop->tile_rows = tl_round_up(task_rows, TL_CACHE_LINE / size);
    if (!is_direct) return gather_columns_staged;
    return columns->extent * size < FEW_COLUMNS_BYTES ? gather_few_columns : gather_columns;
}

static void scatter_tile(const tl_tile *ordered, void *plan) {
    tl_tile tile = *ordered;
    tile.operands = SCATTERED;
    tile.data[TO] = tile.data[SCATTERED];
    tile.rows.strides[TO] = tile.rows.strides[SCATTERED];
    tile.columns.strides[TO] = tile.columns.strides[SCATTERED];
    move_tile(tile, plan);
}

tl_status tl_gather(const tl_array *target, const tl_selection *source, tl_interrupt *interrupt,
                    tl_error *error) {
    const int64_t nbytes = tl_array_nbytes(target);
    if (nbytes == 0) return TL_OK;
    tl_loop loop;
    tl_loop_init(&loop, (tl_array[]){*target, source->base, source->offsets}, 3);
    indexed_plan plan = {.copy = tl_plan_copy(target->dtype, source->base.dtype, nbytes),
                         .prefetches = is_worth_prefetching(&source->whole)};
    tl_tile_function *transposing = tile_for_columns(&loop, &plan.copy);
    if (transposing) return tl_loop_run(&loop, transposing, &plan, interrupt, error);
    plan.copy_tile = tl_copy_tiling(&loop, &plan.copy);
    return tl_loop_run(&loop, gather_tile, &plan, interrupt, error);
}

typedef struct {
    char *to;
    const char *from;
    const tl_positions *positions;
    int64_t count, row_bytes, rows_per_task;
    indexed_plan plan;
} row_gather;

static tl_status gather_some_rows(void *context, int64_t task, int thread, tl_error *error) {
    (void)thread;
    const row_gather *g = context;
    int64_t *offsets = TL_SCRATCH(offsets, int64_t, TL_OFFSETS_BLOCK);
    tl_indexed_runs runs = {.from = g->from,
                            .offsets = offsets,
                            .to_stride = g->row_bytes,
                            .offsets_step = 1,
                            .nbytes = g->row_bytes};
    const int64_t end = tl_min(g->count, (task + 1) * g->rows_per_task);
    tl_status status = TL_OK;
    for (int64_t first = task * g->rows_per_task; first < end && !status; first += runs.count) {
        runs.to = g->to + first * g->row_bytes;
        runs.count = tl_min(TL_OFFSETS_BLOCK, end - first);
        status = tl_offsets_of_block(offsets, g->positions, first, runs.count, error);
        if (!status) move_runs(runs, &g->plan, g->plan.copy.to_size);
    }
    if (g->plan.copy.stream) tl_kernels.fence();
    return status;
}

tl_status tl_gather_rows(char *target, const tl_array *source, int64_t row_bytes,
                         const tl_positions *positions, tl_interrupt *interrupt, tl_error *error) {
    const int64_t count = tl_count(positions->array.ndim, positions->array.shape);
    const int64_t traffic = 2 * tl_max(row_bytes, LEAST_ROW_COST);
    row_gather g = {target,
                    source->data,
                    positions,
                    count,
                    row_bytes,
                    TL_TASK_BYTES / traffic,
                    .plan = {.copy = tl_plan_copy(source->dtype, source->dtype, count * row_bytes),
                             .prefetches = is_worth_prefetching(source)}};
    const int64_t tasks = tl_ceil_div(count, g.rows_per_task);
    return tl_pool_run(&(tl_job){gather_some_rows, &g, tasks, tl_threads_for(tasks), interrupt},
                       error);
}

typedef struct {
    tl_indexed_runs runs;
    const tl_positions *positions;
} row_scatter;

static tl_status scatter_all_rows(void *context, int64_t task, int thread, tl_error *error) {
    (void)task, (void)thread;
    row_scatter *s = context;
    int64_t *offsets = TL_SCRATCH(offsets, int64_t, TL_OFFSETS_BLOCK);
    s->runs.offsets = offsets;
    if (tl_offsets_of_block(offsets, s->positions, 0, s->runs.count, error)) return error->status;
    tl_kernels.scatter(&s->runs);
    return TL_OK;
}

tl_status tl_scatter_rows(char *target, const char *source, int64_t source_stride,
                          int64_t row_bytes, const tl_positions *positions, tl_error *error) {
    row_scatter s = {{.to = target,
                      .from = source,
                      .from_stride = source_stride,
                      .offsets_step = 1,
                      .count = tl_count(positions->array.ndim, positions->array.shape),
                      .nbytes = row_bytes},
                     positions};
    return tl_pool_run_one(scatter_all_rows, &s, error);
}

static bool is_ascending(const int64_t *offsets, int64_t count) {
    for (int64_t i = 1; i < count; i++)
        if (offsets[i] <= offsets[i - 1]) return false;
    return true;
}

/* Marks each offset that comes again later. Returns false if there is no memory to find out. */
static bool supersede_repeats(int64_t *offsets, int64_t count) {
    const int bits = 65 - __builtin_clzll((uint64_t)count);
    const uint64_t last_slot = (UINT64_C(1) << bits) - 1;
    tl_block table;
    tl_error unused;
    if (tl_block_allocate(&table, (int64_t)sizeof(int64_t) << bits, true, &unused)) return false;
    int64_t *seen = (int64_t *)table.data; /* offsets with the top bit flipped, so 0 is free */
    for (int64_t i = count - 1; i >= 0; i--) {
        const int64_t key = offsets[i] ^ INT64_MIN;
        uint64_t slot = (uint64_t)key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits);
        while (seen[slot] && seen[slot] != key) slot = (slot + 1) & last_slot;
        if (seen[slot]) offsets[i] = TL_SUPERSEDED;
        seen[slot] = key;
    }
    tl_block_free(&table);
    return true;
}

/* Threads can share a scatter once no place is written twice. */
static bool make_order_free(const tl_selection *target) {
    int64_t *offsets = (int64_t *)target->offsets.data;
    const int64_t count = tl_count(target->offsets.ndim, target->offsets.shape);
    const int64_t nbytes = tl_array_nbytes(&target->base);
    if (nbytes < THREADED_BYTES || tl_array_may_overlap_itself(&target->whole)) return false;
    return is_ascending(offsets, count) ||
           (nbytes / count >= WORTH_HASHING_BYTES && supersede_repeats(offsets, count));
}

static tl_status scatter_apart(const tl_selection *target, const tl_array *source,
                               tl_interrupt *interrupt, tl_error *error) {
    const tl_array *base = &target->base;
    tl_layout c_order;
    if (tl_layout_contiguous(&c_order, base->dtype, base->ndim, base->shape, error))
        return error->status;
    tl_loop loop;
    tl_loop_init(
        &loop, (tl_array[]){tl_array_at(base->data, &c_order), *source, target->offsets, *base}, 4);
    loop.in_order = !make_order_free(target);
    const int64_t streamed = loop.in_order ? 0 : tl_array_nbytes(base);
    indexed_plan plan = {tl_plan_copy(base->dtype, base->dtype, streamed), tl_copy_tile, true,
                         is_worth_prefetching(&target->whole)};
    return tl_loop_run(&loop, scatter_tile, &plan, interrupt, error);
}

tl_status tl_scatter(const tl_selection *target, tl_array source, tl_interrupt *interrupt,
                     tl_error *error) {
    if (tl_array_nbytes(&target->base) == 0) return TL_OK;
    if (!tl_arrays_may_overlap(&target->whole, &source))
        return scatter_apart(target, &source, interrupt, error);
    tl_aside aside;
    tl_status status = tl_copy_aside(&aside, &source, interrupt, error);
    if (!status) status = scatter_apart(target, &source, interrupt, error);
    tl_block_free(&aside.block);
    return status;
}
