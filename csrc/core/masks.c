#include "core/masks.h"

#include <string.h>

#include "core/copy.h"
#include "core/copy_tiles.h"
#include "core/pool.h"
#include "core/scratch.h"
#include "kernels/kernels.h"

enum {
    BLOCK = 256, /* so that a step fits in a byte */
    STAGED_BYTES = 1024,
    PIECE = 64 << 10
};

static int64_t size_of(const tl_array *mask) { return tl_count(mask->ndim, mask->shape); }

static int64_t count_true(const char *flags, int64_t count, tl_dtype dtype) {
    return tl_kernels.count_true(flags, count, tl_itemsize(dtype), tl_dtypes[dtype].kind == 'f');
}

typedef struct {
    const tl_array *mask;
    tl_mask_counts *counts;
    tl_true_visitor *visitor;
    const void *context;
} mask_job;

/* The flags from number `first` on, where they are or in a copy. May lower `*count`. */
static const char *flags_at(const tl_array *mask, int64_t first, int64_t *count) {
    const int size = tl_itemsize(mask->dtype);
    if (tl_array_is_contiguous(mask)) return mask->data + first * size;
    char *staged = TL_SCRATCH(mask, char, STAGED_BYTES);
    *count = tl_min(*count, STAGED_BYTES / size);
    tl_copy_range(staged, mask, first, *count);
    return staged;
}

/* A part has no bound on its size, so it is counted in pieces, between which Ctrl-C gets a turn. */
static tl_status count_piece(void *context, int64_t piece, int thread, tl_error *error) {
    (void)thread, (void)error;
    const mask_job *job = context;
    const int64_t start = piece * PIECE, end = tl_min(size_of(job->mask), start + PIECE);
    int64_t total = 0;
    for (int64_t first = start, count; first < end; first += count) {
        count = end - first;
        const char *flags = flags_at(job->mask, first, &count);
        total += count_true(flags, count, job->mask->dtype);
    }
    __atomic_fetch_add(&job->counts->before[start / job->counts->part_size + 1], total,
                       __ATOMIC_RELAXED);
    return TL_OK;
}

tl_status tl_count_mask(tl_mask_counts *counts, const tl_array *mask, tl_interrupt *interrupt,
                        tl_error *error) {
    const int64_t size = size_of(mask), pieces = tl_ceil_div(size, PIECE);
    counts->part_size = PIECE * tl_max(tl_ceil_div(pieces, TL_MASK_PARTS), 1);
    counts->parts = tl_ceil_div(size, counts->part_size);
    if (pieces == 1 && tl_array_is_contiguous(mask)) {
        counts->before[0] = 0;
        counts->before[1] = counts->total = count_true(mask->data, size, mask->dtype);
        return TL_OK;
    }
    memset(counts->before, 0, (size_t)(counts->parts + 1) * sizeof *counts->before);
    mask_job job = {mask, .counts = counts};
    const int threads = tl_threads_for(tl_array_nbytes(mask) / TL_TASK_BYTES);
    if (tl_pool_run(&(tl_job){count_piece, &job, pieces, threads, interrupt}, error))
        return error->status;
    for (int64_t part = 0; part < counts->parts; part++)
        counts->before[part + 1] += counts->before[part];
    counts->total = counts->before[counts->parts];
    return TL_OK;
}

static tl_status visit_part(void *context, int64_t part, int thread, tl_error *error) {
    (void)thread, (void)error;
    const mask_job *job = context;
    const tl_mask_counts *counts = job->counts;
    const int64_t end = tl_min(size_of(job->mask), (part + 1) * counts->part_size);
    const int64_t last = counts->before[part + 1];
    uint8_t steps[BLOCK];
    tl_true_block block = {.before = counts->before[part], .steps = steps};
    for (int64_t first = part * counts->part_size, count; first < end && block.before < last;
         first += count) {
        count = end - first;
        const char *flags = flags_at(job->mask, first, &count);
        for (int64_t at = 0; at < count; at += BLOCK, block.before += block.count) {
            const int64_t found =
                tl_kernels.find_true(steps, flags + at, (int)tl_min(BLOCK, count - at));
            block.first = first + at;
            block.count = tl_min(found, last - block.before);
            if (block.count) job->visitor(block, job->context);
        }
    }
    steps[0] = 0; /* the first element stands in for those that have turned false */
    for (; block.before < last; block.before++)
        job->visitor((tl_true_block){block.before, 0, 1, steps}, job->context);
    return TL_OK;
}

tl_status tl_visit_true(const tl_array *mask, const tl_mask_counts *counts,
                        tl_true_visitor *visitor, const void *context, tl_interrupt *interrupt,
                        tl_error *error) {
    mask_job job = {mask, (tl_mask_counts *)counts, visitor, context};
    if (counts->parts == 1 && tl_array_is_contiguous(mask)) return visit_part(&job, 0, 0, error);
    return tl_pool_run(
        &(tl_job){visit_part, &job, counts->parts, tl_threads_for(counts->parts), interrupt},
        error);
}

typedef struct {
    int64_t *const *coordinates;
    int last;
    const int64_t *shape;
} coordinate_lists;

/* Takes the block row by row, so that few elements need a division. */
static void write_coordinates(tl_true_block block, const void *context) {
    const coordinate_lists *c = context;
    const int64_t width = c->shape[c->last];
    for (int64_t start = 0, end; start < block.count; start = end) {
        int64_t row = c->last ? (block.first + block.steps[start]) / width : 0;
        const int64_t first_column = block.first - row * width;
        end = first_column + block.steps[block.count - 1] < width ? block.count : start + 1;
        while (end < block.count && first_column + block.steps[end] < width) end++;
        int64_t *restrict columns = c->coordinates[c->last] + block.before;
        for (int64_t i = start; i < end; i++) columns[i] = first_column + block.steps[i];
        for (int axis = c->last - 1; axis >= 0; axis--) {
            const int64_t position = axis ? row % c->shape[axis] : row;
            if (axis) row /= c->shape[axis];
            int64_t *to = c->coordinates[axis] + block.before;
            for (int64_t i = start; i < end; i++) to[i] = position;
        }
    }
}

tl_status tl_mask_coordinates(int64_t *const *coordinates, const tl_array *mask,
                              const tl_mask_counts *counts, tl_interrupt *interrupt,
                              tl_error *error) {
    const coordinate_lists lists = {coordinates, mask->ndim - 1, mask->shape};
    return tl_visit_true(mask, counts, write_coordinates, &lists, interrupt, error);
}

typedef struct {
    char *to;
    const char *from;
    int itemsize;
} compression;

TL_ALWAYS_INLINE void pack_items(const compression *c, tl_true_block block, int size) {
    char *to = c->to + block.before * size;
    const char *from = c->from + block.first * size;
#pragma GCC unroll 4
    for (int64_t i = 0; i < block.count; i++)
        memcpy(to + i * size, from + block.steps[i] * size, (size_t)size);
}

/* True if the steps have no gap, and are enough to be worth a call. */
static bool is_one_run(const uint8_t *steps, int64_t count) {
    return count > 8 && steps[count - 1] - steps[0] == count - 1;
}

static void pack_block(tl_true_block block, const void *context) {
    const compression *c = context;
    const int size = c->itemsize;
    if (is_one_run(block.steps, block.count))
        memcpy(c->to + block.before * size, c->from + (block.first + block.steps[0]) * size,
               (size_t)(block.count * size));
    else
        TL_FOR_ITEMSIZE(size, pack_items, c, block)
}

tl_status tl_compress(char *target, const tl_array *source, const tl_array *mask,
                      const tl_mask_counts *counts, tl_interrupt *interrupt, tl_error *error) {
    const compression c = {target, source->data, tl_itemsize(source->dtype)};
    return tl_visit_true(mask, counts, pack_block, &c, interrupt, error);
}

enum { TO, FROM, MASK };

TL_ALWAYS_INLINE void copy_items(char *to, const char *from, const int64_t *strides,
                                 const uint8_t *steps, int64_t count, int size) {
    const int64_t to_stride = strides[TO], from_stride = strides[FROM];
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++)
        memcpy(to + steps[i] * to_stride, from + steps[i] * from_stride, (size_t)size);
}

static void copy_line_where(char **data, const int64_t *count, const int64_t *strides,
                            void *context) {
    const tl_copy_plan *plan = context;
    if (!strides[MASK]) {
        if (*data[MASK])
            tl_copy_line(plan, data[TO], strides[TO], data[FROM], strides[FROM], *count);
        return;
    }
    uint8_t steps[BLOCK];
    char staged[BLOCK];
    for (int64_t first = 0; first < *count; first += BLOCK) {
        const int64_t block = tl_min(BLOCK, *count - first);
        const char *flags = data[MASK] + first * strides[MASK];
        if (strides[MASK] != 1) tl_kernels.copy_strided(staged, 1, flags, strides[MASK], block, 1);
        const int64_t found =
            tl_kernels.find_true(steps, strides[MASK] == 1 ? flags : staged, (int)block);
        char *to = data[TO] + first * strides[TO];
        const char *from = data[FROM] + first * strides[FROM];
        if (is_one_run(steps, found))
            tl_copy_line(plan, to + steps[0] * strides[TO], strides[TO],
                         from + steps[0] * strides[FROM], strides[FROM], found);
        else
            TL_FOR_ITEMSIZE(plan->to_size, copy_items, to, from, strides, steps, found)
    }
}

static void copy_tile_where(const tl_tile *tile, void *plan) {
    tl_tile_run(tile, copy_line_where, plan);
}

static tl_status copy_apart_where(const tl_array *operands, tl_error *error) {
    tl_copy_plan plan = tl_plan_copy(operands[TO].dtype, operands[TO].dtype, 0);
    tl_loop loop;
    tl_loop_init(&loop, operands, 3);
    tl_loop_weigh(&loop, 2);
    return tl_loop_run(&loop, copy_tile_where, &plan, NULL, error);
}

tl_status tl_copy_where(const tl_array *target, tl_array source, tl_array mask, tl_error *error) {
    if (tl_array_nbytes(target) == 0) return TL_OK;
    tl_array operands[] = {*target, source, mask};
    tl_aside asides[3];
    tl_status status = TL_OK;
    for (int i = FROM; i <= MASK; i++) {
        asides[i].block = (tl_block){0};
        if (!status && tl_arrays_may_overlap(target, &operands[i]))
            status = tl_copy_aside(&asides[i], &operands[i], NULL, error);
    }
    if (!status) status = copy_apart_where(operands, error);
    for (int i = FROM; i <= MASK; i++) tl_block_free(&asides[i].block);
    return status;
}
