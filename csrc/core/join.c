#include "core/join.h"

#include <stdlib.h>
#include <string.h>

#include "core/copy.h"
#include "core/copy_tiles.h"
#include "core/pool.h"
#include "kernels/kernels.h"

enum { LEAST_COPY_BYTES = 4 << 10 };

/* A task copies a group of sources. If they interleave in the target, it copies only one band of
 * their first axis, so that the target is written while it is in cache. */
typedef struct {
    const tl_array *target, *sources;
    int64_t count, group_size, groups, band_rows;
    int64_t *starts; /* where each group begins along `axis` */
    int axis;
    tl_interrupt *interrupt;
} joining;

static tl_status join_group(void *context, int64_t task, int thread, tl_error *error) {
    const joining *j = context;
    const tl_array *target = j->target;
    const int64_t group = task % j->groups, row = task / j->groups * j->band_rows;
    const int64_t end = tl_min(j->count, (group + 1) * j->group_size);
    const int64_t whole_nbytes = tl_array_nbytes(target);
    int64_t position = j->starts[group], shape[TL_MAX_DIMS];
    for (int64_t i = group * j->group_size; i < end; i++) {
        tl_array from = j->sources[i], to = *target;
        memcpy(shape, from.shape, (size_t)from.ndim * sizeof *shape);
        if (shape[j->axis] == 0) continue;
        to.data += position * to.strides[j->axis] + row * to.strides[0];
        from.data += row * from.strides[0];
        position += shape[j->axis];
        shape[0] = tl_min(shape[0] - row, j->band_rows);
        to.shape = from.shape = shape;
        if (tl_copy_part(&to, &from, whole_nbytes, thread == 0 ? j->interrupt : NULL, error))
            return error->status;
    }
    return TL_OK;
}

/* True if each source is one column of a narrow target, such as a channel of an image. */
static bool are_columns(const joining *j) {
    const tl_array *target = j->target;
    if (j->axis != target->ndim - 1 || j->count != target->shape[j->axis] || j->count < 2 ||
        j->count > TL_MOST_INTERLEAVED || tl_array_nbytes(target) < LEAST_COPY_BYTES ||
        !tl_array_is_contiguous(target))
        return false;
    for (const tl_array *source = j->sources; source < j->sources + j->count; source++)
        if (source->dtype != target->dtype || source->shape[j->axis] != 1 ||
            !tl_array_is_contiguous(source))
            return false;
    return true;
}

static tl_status join_columns(void *context, int64_t task, int thread, tl_error *error) {
    (void)thread, (void)error;
    const joining *j = context;
    const int size = tl_itemsize(j->target->dtype);
    const int64_t row_bytes = j->count * size, rows = tl_array_nbytes(j->target) / row_bytes;
    const int64_t first = task * j->band_rows;
    const char *columns[TL_MOST_INTERLEAVED];
    for (int64_t i = 0; i < j->count; i++) columns[i] = j->sources[i].data + first * size;
    tl_interleave(j->target->data + first * row_bytes, row_bytes, columns,
                  tl_min(j->band_rows, rows - first), j->count, size);
    return TL_OK;
}

/* A source that outweighs a thread's share is better copied by all threads, in a job of its own. */
static bool is_balanced(const joining *j, int threads) {
    int64_t largest = 0;
    for (int64_t i = 0; i < j->count; i++) largest = tl_max(largest, j->sources[i].shape[j->axis]);
    const int64_t nbytes = tl_array_nbytes(j->target), bands = j->target->shape[0] / j->band_rows;
    return nbytes / j->target->shape[j->axis] * largest / bands <=
           nbytes / threads + TL_TASK_BYTES / 4;
}

tl_status tl_join(const tl_array *target, const tl_array *sources, int64_t count, int axis,
                  tl_interrupt *interrupt, tl_error *error) {
    const int64_t nbytes = tl_array_nbytes(target);
    if (nbytes == 0) return TL_OK;
    const int64_t rows = target->shape[0], row_bytes = nbytes / rows;
    joining j = {target, sources, count, .band_rows = rows, .axis = axis, .interrupt = interrupt};
    if (are_columns(&j)) {
        const int64_t pixel_bytes = count * tl_itemsize(target->dtype);
        j.band_rows = tl_round_up(TL_TASK_BYTES / 2 / pixel_bytes, TL_CACHE_LINE);
        const int64_t tasks = tl_ceil_div(nbytes / pixel_bytes, j.band_rows);
        return tl_pool_run(&(tl_job){join_columns, &j, tasks, tl_threads_for(tasks), interrupt},
                           error);
    }
    if (axis > 0)
        j.band_rows =
            tl_min(rows, tl_ceil_div(tl_max(TL_TASK_BYTES, count * LEAST_COPY_BYTES), row_bytes));
    j.group_size = tl_ceil_div(TL_TASK_BYTES * count, j.band_rows * row_bytes);
    j.groups = tl_ceil_div(count, j.group_size);
    j.starts = malloc((size_t)j.groups * sizeof *j.starts);
    if (!j.starts) return tl_fail_memory(error, j.groups * (int64_t)sizeof *j.starts);
    for (int64_t i = 0, position = 0; i < count; position += sources[i++].shape[axis])
        if (i % j.group_size == 0) j.starts[i / j.group_size] = position;

    tl_job job = {join_group, &j, j.groups * tl_ceil_div(rows, j.band_rows), 1, interrupt};
    if (job.count > 1 && !tl_array_may_overlap_itself(target) && is_balanced(&j, tl_pool_threads()))
        job.threads = tl_pool_threads();
    tl_status status = tl_pool_run(&job, error);
    free(j.starts);
    return status;
}
