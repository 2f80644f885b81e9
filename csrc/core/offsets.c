#include "core/offsets.h"

#include <string.h>

#include "core/copy.h"
#include "core/loop.h"
#include "core/pool.h"
#include "core/scratch.h"
#include "kernels/kernels.h"

enum { BLOCK = TL_OFFSETS_BLOCK, POSITIONS_PER_TASK = 32 * BLOCK, MASK_PIECE = 64 * BLOCK };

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
    tl_mask_counts *counts;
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

static tl_status run(tl_task *task, conversion *c, int64_t tasks, tl_interrupt *interrupt,
                     tl_error *error) {
    return tl_pool_run(&(tl_job){task, c, tasks, tl_pool_threads(), interrupt}, error);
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
    return run(convert_positions, &c, tl_ceil_div(c.count, POSITIONS_PER_TASK), interrupt, error);
}

tl_status tl_offsets_of_block(int64_t *offsets, const tl_positions *positions, int64_t first,
                              int64_t count, tl_error *error) {
    conversion c;
    prepare(&c, positions);
    return convert_block(&c, offsets, first, count, error);
}

/* A part has no bound on its size, so it is counted in pieces, between which Ctrl-C gets a turn. */
static tl_status count_piece(void *context, int64_t piece, int thread, tl_error *error) {
    (void)thread, (void)error;
    const conversion *c = context;
    const int64_t start = piece * MASK_PIECE, end = tl_min(c->count, start + MASK_PIECE);
    char *flags = TL_SCRATCH(mask, char, BLOCK);
    int64_t total = 0;
    for (int64_t first = start; first < end; first += BLOCK) {
        const int64_t count = tl_min(BLOCK, end - first);
        tl_copy_range(flags, c->index, first, count);
        uint16_t found = 0;
        for (int64_t i = 0; i < count; i++) found += flags[i] != 0;
        total += found;
    }
    __atomic_fetch_add(&c->counts->before[start / c->counts->part_size + 1], total,
                       __ATOMIC_RELAXED);
    return TL_OK;
}

tl_status tl_count_mask(tl_mask_counts *counts, const tl_array *mask, tl_interrupt *interrupt,
                        tl_error *error) {
    conversion c = {.count = tl_count(mask->ndim, mask->shape), .index = mask, .counts = counts};
    const int64_t pieces = tl_ceil_div(c.count, MASK_PIECE);
    counts->part_size = MASK_PIECE * tl_max(tl_ceil_div(pieces, TL_MASK_PARTS), 1);
    counts->parts = tl_ceil_div(c.count, counts->part_size);
    memset(counts->before, 0, (size_t)(counts->parts + 1) * sizeof *counts->before);
    if (run(count_piece, &c, pieces, interrupt, error)) return error->status;
    for (int64_t part = 0; part < counts->parts; part++)
        counts->before[part + 1] += counts->before[part];
    counts->total = counts->before[counts->parts];
    return TL_OK;
}

/* No branch depends on a single flag: a random mask would defeat prediction. */
static int64_t find_true(int64_t *positions, const tl_array *mask, int64_t first, int64_t count) {
    uint64_t *words = TL_SCRATCH(mask, uint64_t, BLOCK / 8);
    words[(count - 1) / 8] = 0;
    tl_copy_range((char *)words, mask, first, count);
    int64_t found = 0;
    for (int64_t word = 0; word * 8 < count; word++) {
        if (!words[word]) continue;
        for (int i = 0; i < 8; i++) {
            positions[found] = first + word * 8 + i;
            found += ((const char *)&words[word])[i] != 0;
        }
    }
    return found;
}

static tl_status convert_part(void *context, int64_t part, int thread, tl_error *error) {
    (void)thread, (void)error;
    const conversion *c = context;
    const int64_t end = tl_min(c->count, (part + 1) * c->counts->part_size);
    int64_t *positions = TL_SCRATCH(positions, int64_t, BLOCK);
    int64_t *next = c->offsets + c->counts->before[part];
    int64_t room = c->counts->before[part + 1] - c->counts->before[part];
    for (int64_t first = part * c->counts->part_size; first < end && room; first += BLOCK) {
        int64_t found = find_true(positions, c->index, first, tl_min(BLOCK, end - first));
        found = tl_min(found, room);
        if (found <= 0) continue;
        positions_to_offsets(positions, found, &c->axes);
        memcpy(next, positions, (size_t)found * sizeof *next);
        next += found;
        room -= found;
    }
    memset(next, 0, (size_t)room * sizeof *next);
    return TL_OK;
}

tl_status tl_offsets_of_mask(int64_t *offsets, const tl_array *mask, const tl_mask_counts *counts,
                             tl_axes axes, tl_interrupt *interrupt, tl_error *error) {
    conversion c = {.offsets = offsets,
                    .count = tl_count(mask->ndim, mask->shape),
                    .index = mask,
                    .counts = (tl_mask_counts *)counts};
    merge(&c.axes, axes);
    return run(convert_part, &c, counts->parts, interrupt, error);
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
