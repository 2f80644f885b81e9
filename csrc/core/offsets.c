#include "core/offsets.h"

#include "core/copy.h"
#include "core/loop.h"
#include "core/pool.h"
#include "core/scratch.h"
#include "kernels/kernels.h"

enum { BLOCK = TL_OFFSETS_BLOCK, POSITIONS_PER_TASK = 32 * BLOCK };

/* Axes that follow each other in memory are one, so that most positions need no division. */
typedef struct {
    int ndim;
    int64_t size, shape[TL_MAX_DIMS], strides[TL_MAX_DIMS];
} merged_axes;

static void merge(merged_axes *merged, tl_axes axes) {
    merged->size = tl_count(axes.ndim, axes.shape);
    merged->strides[0] = 0;
    for (int axis = 0; axis < axes.ndim; axis++) {
        merged->shape[axis] = axes.shape[axis];
        merged->strides[axis] = axes.strides[axis];
    }
    merged->ndim = tl_merge_axes(axes.ndim, merged->shape, merged->strides);
}

static void positions_to_offsets(int64_t *values, int64_t count, const merged_axes *axes) {
    const int64_t outermost = axes->strides[0];
    if (axes->ndim <= 1) {
        for (int64_t i = 0; i < count; i++) values[i] *= outermost;
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t rest = values[i], offset = 0;
        for (int axis = axes->ndim - 1; axis > 0; axis--) {
            offset += rest % axes->shape[axis] * axes->strides[axis];
            rest /= axes->shape[axis];
        }
        values[i] = offset + rest * outermost;
    }
}

typedef struct {
    int64_t *offsets, count;
    const tl_array *index;
    merged_axes axes;
    int axis;
    tl_bounds bounds;
} conversion;

static void read_positions(int64_t *to, const tl_array *positions, int64_t first, int64_t count) {
    int64_t *raw = TL_SCRATCH(positions, int64_t, BLOCK);
    bool is_wide = tl_itemsize(positions->dtype) == sizeof *to;
    tl_copy_range((char *)(is_wide ? to : raw), positions, first, count);
    if (!is_wide) tl_kernels.cast((char *)to, TL_INT64, (char *)raw, positions->dtype, count);
}

static tl_status bring_in_bounds(const conversion *c, int64_t *position, tl_error *error) {
    const int64_t size = c->axes.size, given = *position;
    const bool is_negative = given < 0 && c->index->dtype != TL_UINT64;
    const uint64_t distance = is_negative ? -(uint64_t)given : (uint64_t)given;
    if (!size || (c->bounds == TL_BOUNDS_RAISE && !(is_negative && given >= -size)))
        return tl_fail(
            error, TL_ERROR_INDEX, "index %s%llu is out of bounds for axis %d with size %lld",
            is_negative ? "-" : "", (unsigned long long)distance, c->axis, (long long)size);
    if (c->bounds == TL_BOUNDS_CLIP) {
        *position = is_negative ? 0 : size - 1;
    } else {
        int64_t rest = (int64_t)(distance < (uint64_t)size ? distance : distance % (uint64_t)size);
        *position = is_negative && rest ? size - rest : rest;
    }
    return TL_OK;
}

/* The usual index needs no cast and no correction, and takes one pass. Each position is read once,
 * since another thread may be changing it. */
static bool convert_plain(const conversion *c, int64_t *offsets, int64_t first, int64_t count) {
    if (tl_itemsize(c->index->dtype) != sizeof *offsets || c->axes.ndim > 1 ||
        !tl_array_is_contiguous(c->index))
        return false;
    const volatile uint64_t *positions = (const uint64_t *)c->index->data + first;
    const uint64_t size = (uint64_t)c->axes.size, stride = (uint64_t)c->axes.strides[0];
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) {
        const uint64_t position = positions[i];
        if (position >= size) return false;
        offsets[i] = (int64_t)(position * stride);
    }
    return true;
}

static tl_status convert_block(const conversion *c, int64_t *values, int64_t first, int64_t count,
                               tl_error *error) {
    if (convert_plain(c, values, first, count)) return TL_OK;
    read_positions(values, c->index, first, count);
    for (int64_t i = 0; i < count; i++)
        if ((uint64_t)values[i] >= (uint64_t)c->axes.size && bring_in_bounds(c, &values[i], error))
            return error->status;
    positions_to_offsets(values, count, &c->axes);
    return TL_OK;
}

static tl_status convert_positions(void *context, int64_t task, int thread, tl_error *error) {
    (void)thread;
    const conversion *c = context;
    const int64_t end = tl_min(c->count, (task + 1) * POSITIONS_PER_TASK);
    for (int64_t first = task * POSITIONS_PER_TASK; first < end; first += BLOCK)
        if (convert_block(c, c->offsets + first, first, tl_min(BLOCK, end - first), error))
            return error->status;
    return TL_OK;
}

static void prepare(conversion *c, const tl_positions *positions) {
    c->index = &positions->array;
    c->axis = positions->axes.first;
    c->bounds = positions->bounds;
    merge(&c->axes, positions->axes);
}

tl_status tl_offsets_of_positions(int64_t *offsets, const tl_positions *positions,
                                  tl_interrupt *interrupt, tl_error *error) {
    conversion c;
    prepare(&c, positions);
    c.offsets = offsets;
    c.count = tl_count(c.index->ndim, c.index->shape);
    const int64_t tasks = tl_ceil_div(c.count, POSITIONS_PER_TASK);
    return tl_pool_run(&(tl_job){convert_positions, &c, tasks, tl_pool_threads(), interrupt},
                       error);
}

tl_status tl_offsets_of_block(int64_t *offsets, const tl_positions *positions, int64_t first,
                              int64_t count, tl_error *error) {
    conversion c;
    prepare(&c, positions);
    return convert_block(&c, offsets, first, count, error);
}

static void convert_true(tl_true_block block, const void *context) {
    const conversion *c = context;
    int64_t *restrict values = c->offsets + block.before;
    for (int64_t i = 0; i < block.count; i++) values[i] = block.first + block.steps[i];
    positions_to_offsets(values, block.count, &c->axes);
}

tl_status tl_offsets_of_mask(int64_t *offsets, const tl_array *mask, const tl_mask_counts *counts,
                             tl_axes axes, tl_interrupt *interrupt, tl_error *error) {
    conversion c;
    c.offsets = offsets;
    merge(&c.axes, axes);
    return tl_visit_true(mask, counts, convert_true, &c, interrupt, error);
}

static void add_line(char **data, const int64_t *count, const int64_t *strides, void *unused) {
    (void)unused;
    for (int64_t i = 0; i < *count; i++)
        *(int64_t *)(data[0] + i * strides[0]) =
            *(int64_t *)(data[1] + i * strides[1]) + *(int64_t *)(data[2] + i * strides[2]);
}

static void add_tile(const tl_tile *tile, void *unused) { tl_tile_run(tile, add_line, unused); }

tl_status tl_offsets_add(const tl_array *sum, const tl_array *a, const tl_array *b,
                         tl_interrupt *interrupt, tl_error *error) {
    tl_loop loop;
    tl_loop_init(&loop, (tl_array[]){*sum, *a, *b}, 3);
    return tl_loop_run(&loop, add_tile, NULL, interrupt, error);
}
