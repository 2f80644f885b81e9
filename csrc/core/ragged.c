#include "core/ragged.h"

#include <string.h>

#include "core/copy.h"
#include "core/copy_tiles.h"
#include "core/offsets.h"
#include "core/pool.h"
#include "kernels/kernels.h"

enum {
    ROWS_PER_TASK = 16 << 10,
    ROWS_PER_BLOCK = 256, /* their numbers lie on the stack */
    /* The processor cannot foresee where the next row lies, and a row ends before it has caught up
     * with it. */
    RUNS_AHEAD = 4,
    BYTES_AHEAD = 2048
};

tl_status tl_runs_allocate(tl_runs *runs, int64_t count, tl_error *error) {
    int64_t nbytes;
    if (__builtin_mul_overflow(tl_max(count, 1), (int64_t)sizeof(tl_run), &nbytes))
        return tl_fail_memory(error, INT64_MAX);
    if (tl_block_allocate(&runs->block, nbytes, false, error)) return error->status;
    runs->items = (tl_run *)runs->block.data;
    runs->count = count;
    return TL_OK;
}

typedef struct {
    const tl_array *offsets, *rows;
    int64_t total, count;
    tl_run *runs;
    int64_t first_row;
} locating;

static int64_t offset_at(const tl_array *offsets, int64_t index) {
    return *(const volatile int64_t *)(offsets->data + index * offsets->strides[0]);
}

static tl_status check_row(int64_t row, int64_t start, int64_t stop, int64_t total,
                           tl_error *error) {
    if (0 <= start && start <= stop && stop <= total) return TL_OK;
    if (stop < start)
        return tl_fail(error, TL_ERROR_VALUE,
                       "the offsets descend: row %lld starts at %lld and ends at %lld",
                       (long long)row, (long long)start, (long long)stop);
    return tl_fail(error, TL_ERROR_VALUE,
                   "the offsets %s: row %lld runs from %lld to %lld, and there are %lld values",
                   start < 0 ? "are negative" : "pass the end", (long long)row, (long long)start,
                   (long long)stop, (long long)total);
}

static tl_status check_rows(void *context, int64_t task, int thread, tl_error *error) {
    (void)thread;
    const locating *l = context;
    const int64_t first = task * ROWS_PER_TASK, end = tl_min(l->count, first + ROWS_PER_TASK);
    for (int64_t row = first, start = offset_at(l->offsets, first); row < end; row++) {
        const int64_t stop = offset_at(l->offsets, row + 1);
        if (check_row(l->first_row + row, start, stop, l->total, error)) return error->status;
        start = stop;
    }
    return TL_OK;
}

static tl_status for_rows(tl_task *task, locating *l, tl_interrupt *interrupt, tl_error *error) {
    const int64_t tasks = tl_ceil_div(l->count, ROWS_PER_TASK);
    return tl_pool_run(&(tl_job){task, l, tasks, tl_threads_for(tasks), interrupt}, error);
}

tl_status tl_ragged_check(const tl_array *offsets, int64_t total, int64_t first_row,
                          tl_interrupt *interrupt, tl_error *error) {
    locating l = {offsets, NULL, total, offsets->shape[0] - 1, NULL, first_row};
    if (l.count) return for_rows(check_rows, &l, interrupt, error);
    const int64_t only = offset_at(offsets, 0);
    return check_row(first_row, only, only, total, error);
}

static tl_status locate_block(const locating *l, int64_t first, int64_t count, tl_error *error) {
    const int64_t extent = l->offsets->shape[0] - 1, stride = 1;
    int64_t rows[ROWS_PER_BLOCK];
    if (l->rows) {
        const tl_positions positions = {*l->rows, {0, 1, &extent, &stride}, TL_BOUNDS_RAISE};
        if (tl_offsets_of_block(rows, &positions, first, count, error)) return error->status;
    }
    for (int64_t i = 0; i < count; i++) {
        const int64_t row = l->rows ? rows[i] : first + i;
        const int64_t start = offset_at(l->offsets, row), stop = offset_at(l->offsets, row + 1);
        if (check_row(row, start, stop, l->total, error)) return error->status;
        l->runs[first + i] = (tl_run){.row = row, .from = start, .length = stop - start};
    }
    return TL_OK;
}

static tl_status locate_rows(void *context, int64_t task, int thread, tl_error *error) {
    (void)thread;
    const locating *l = context;
    const int64_t end = tl_min(l->count, (task + 1) * ROWS_PER_TASK);
    for (int64_t first = task * ROWS_PER_TASK; first < end; first += ROWS_PER_BLOCK)
        if (locate_block(l, first, tl_min(end - first, ROWS_PER_BLOCK), error))
            return error->status;
    return TL_OK;
}

tl_status tl_ragged_locate(tl_runs *runs, const tl_array *offsets, int64_t total,
                           const tl_array *rows, tl_interrupt *interrupt, tl_error *error) {
    if (tl_runs_allocate(runs, rows ? rows->shape[0] : offsets->shape[0] - 1, error))
        return error->status;
    locating l = {offsets, rows, total, runs->count, runs->items, 0};
    return for_rows(locate_rows, &l, interrupt, error);
}

tl_status tl_runs_join(tl_runs *runs, int64_t *offsets, tl_error *error) {
    offsets[0] = 0;
    for (int64_t i = 0; i < runs->count; i++) {
        runs->items[i].to = offsets[i];
        if (__builtin_add_overflow(offsets[i], runs->items[i].length, &offsets[i + 1]))
            return tl_fail(error, TL_ERROR_VALUE, "those rows together are too big");
    }
    return TL_OK;
}

int64_t tl_runs_longest(const tl_runs *runs) {
    int64_t longest = 0;
    for (int64_t i = 0; i < runs->count; i++) longest = tl_max(longest, runs->items[i].length);
    return longest;
}

const tl_run *tl_runs_truncate(tl_runs *runs, int64_t length, tl_overflow overflow) {
    for (tl_run *run = runs->items; run < runs->items + runs->count; run++) {
        if (run->length <= length) continue;
        if (overflow == TL_OVERFLOW_RAISE || overflow == TL_OVERFLOW_SPLIT) return run;
        if (overflow == TL_OVERFLOW_TRUNCATE_LEFT) run->from += run->length - length;
        run->length = length;
    }
    return NULL;
}

void tl_runs_align(tl_runs *runs, int64_t length, bool at_end) {
    for (int64_t i = 0; i < runs->count; i++)
        runs->items[i].to = i * length + (at_end ? length - runs->items[i].length : 0);
}

int64_t tl_runs_find(const tl_runs *runs, int64_t position) {
    int64_t low = 0, high = runs->count;
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (runs->items[middle].to + runs->items[middle].length > position)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* A task writes one stretch of the target, so one long row is shared out as many short ones are. */
typedef struct {
    char *target;
    const tl_array *values;
    const tl_runs *runs;
    const char *fill;
    int64_t count, per_task, items; /* the last is of one element */
    tl_copy_plan plan;
    bool is_line;     /* the values have one stride from item to item */
    int64_t stride;   /* which is this */
    tl_layout layout; /* of the target */
} copying;

static tl_status copy_elements(const copying *c, int64_t to, int64_t from, int64_t length,
                               tl_error *error) {
    const tl_array *values = c->values;
    char *target = c->target + to * c->layout.strides[0];
    char *source = values->data + from * values->strides[0];
    if (c->is_line) {
        tl_copy_line(&c->plan, target, c->plan.to_size, source, c->stride, length * c->items);
        return TL_OK;
    }
    int64_t shape[TL_MAX_DIMS];
    memcpy(shape, values->shape, (size_t)values->ndim * sizeof *shape);
    shape[0] = length;
    return tl_copy_part(&(tl_array){target, c->plan.to, values->ndim, shape, c->layout.strides},
                        &(tl_array){source, values->dtype, values->ndim, shape, values->strides}, 0,
                        NULL, error);
}

static void fill_elements(const copying *c, int64_t start, int64_t stop) {
    if (start < stop)
        tl_kernels.fill(c->target + start * c->layout.strides[0], c->fill,
                        (stop - start) * c->items, c->plan.to_size, false);
}

static void prefetch_run(const copying *c, const tl_run *run) {
    const int64_t stride = c->values->strides[0];
    const int64_t nbytes = tl_min(run->length * stride, BYTES_AHEAD);
    for (int64_t at = 0; at < nbytes; at += TL_CACHE_LINE)
        __builtin_prefetch(c->values->data + run->from * stride + at);
}

static tl_status copy_stretch(void *context, int64_t task, int thread, tl_error *error) {
    (void)thread;
    const copying *c = context;
    const tl_run *runs = c->runs->items;
    int64_t done = task * c->per_task;
    const int64_t end = done + tl_min(c->count - done, c->per_task);
    int64_t ahead = tl_runs_find(c->runs, done);
    for (int64_t i = ahead; i < c->runs->count && runs[i].to < end; i++) {
        while (ahead < tl_min(i + RUNS_AHEAD + 1, c->runs->count)) prefetch_run(c, &runs[ahead++]);
        if (!runs[i].length) continue;
        const int64_t start = tl_max(runs[i].to, done);
        fill_elements(c, done, start);
        done = tl_min(runs[i].to + runs[i].length, end);
        if (copy_elements(c, start, runs[i].from + start - runs[i].to, done - start, error))
            return error->status;
    }
    fill_elements(c, done, end);
    return TL_OK;
}

tl_status tl_runs_copy(char *target, tl_dtype dtype, int64_t count, const tl_array *values,
                       const tl_runs *runs, const char *fill, tl_interrupt *interrupt,
                       tl_error *error) {
    copying c = {target, values, runs, fill, count, .plan = tl_plan_copy(dtype, values->dtype, 0)};
    c.items = tl_count(values->ndim - 1, values->shape + 1);
    if (!count || !c.items) return TL_OK;
    int64_t shape[TL_MAX_DIMS];
    memcpy(shape, values->shape, (size_t)values->ndim * sizeof *shape);
    shape[0] = count;
    if (tl_layout_contiguous(&c.layout, dtype, values->ndim, shape, error)) return error->status;
    c.is_line = values->ndim == 1 || tl_array_is_contiguous(values);
    c.stride = values->ndim == 1 ? values->strides[0] : c.plan.from_size;
    c.per_task = tl_ceil_div(TL_TASK_BYTES / 2, c.layout.strides[0]);
    const int64_t tasks = tl_ceil_div(count, c.per_task);
    return tl_pool_run(&(tl_job){copy_stretch, &c, tasks, tl_threads_for(tasks), interrupt}, error);
}
