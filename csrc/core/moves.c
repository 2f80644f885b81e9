#include "core/moves.h"

#include <stdlib.h>
#include <string.h>

#include "core/copy.h"
#include "core/pool.h"

enum { BAND_BYTES = TL_TASK_BYTES / 2 };

static tl_status copy_part(const tl_move *move, const tl_array *to, const tl_array *from) {
    if (tl_count(to->ndim, to->shape) == 0) return TL_OK;
    return tl_copy_part(to, from, tl_array_nbytes(&move->target), move->interrupt, move->error);
}

tl_status tl_move_repeated(const tl_move *move, bool each_element) {
    /* Each axis becomes two. Those of extent 1 are left out, so that there is room for the rest. */
    int64_t shape[TL_MAX_DIMS], to_strides[TL_MAX_DIMS], from_strides[TL_MAX_DIMS];
    int ndim = 0;
    for (int axis = 0; axis < move->source.ndim; axis++) {
        const int64_t extent = move->source.shape[axis], stride = move->target.strides[axis];
        const int64_t count = move->target.shape[axis] / extent;
        const tl_axis parts[] = {
            {extent, {each_element ? stride * count : stride, move->source.strides[axis]}},
            {count, {each_element ? stride : stride * extent, 0}}};
        for (int i = 0; i < 2; i++) {
            if (parts[i].extent == 1) continue;
            shape[ndim] = parts[i].extent;
            to_strides[ndim] = parts[i].strides[0];
            from_strides[ndim++] = parts[i].strides[1];
        }
    }
    const tl_dtype dtype = move->source.dtype;
    return copy_part(move, &(tl_array){move->target.data, dtype, ndim, shape, to_strides},
                     &(tl_array){move->source.data, dtype, ndim, shape, from_strides});
}

/* A move that takes several copies makes them all on one band of the first axis before the next.
 * In separate passes the cores would hand each row's cache lines back and forth. */
typedef struct banded {
    const tl_move *whole;
    tl_status (*move_band)(const struct banded *job, const tl_array *to, const tl_array *from,
                           const tl_move *move);
    const int64_t *amounts; /* the shifts or the widths */
    tl_pad_mode mode;
    const char *values;
    tl_array to, from;
    int64_t rows_per_task;
} banded;

static tl_array rows_of(const tl_array *whole, int64_t first, int64_t count, int64_t *shape) {
    memcpy(shape, whole->shape, (size_t)whole->ndim * sizeof *shape);
    shape[0] = count;
    return (tl_array){whole->data + first * whole->strides[0], whole->dtype, whole->ndim, shape,
                      whole->strides};
}

static tl_status move_one_band(void *context, int64_t task, int thread, tl_error *error) {
    (void)thread;
    const banded *job = context;
    const int64_t first = task * job->rows_per_task;
    const int64_t count = tl_min(job->rows_per_task, job->to.shape[0] - first);
    int64_t to_shape[TL_MAX_DIMS], from_shape[TL_MAX_DIMS];
    const tl_array to = rows_of(&job->to, first, count, to_shape);
    const tl_array from = rows_of(&job->from, first, count, from_shape);
    const tl_move move = {job->whole->target, job->whole->source, NULL, error};
    return job->move_band(job, &to, &from, &move);
}

/* `to` and `from` have one extent along the first axis. */
static tl_status move_in_bands(banded job, const tl_array *to, const tl_array *from) {
    const tl_move *move = job.whole;
    const int64_t row_bytes = tl_count(to->ndim - 1, to->shape + 1) * tl_itemsize(to->dtype);
    const bool is_transposed = llabs(from->strides[0]) < llabs(from->strides[from->ndim - 1]);
    /* A long row is shared out by the copy itself, which also has the better order for a source
     * that is transposed. */
    if (to->ndim == 1 || row_bytes > BAND_BYTES || is_transposed ||
        to->shape[0] * row_bytes <= BAND_BYTES)
        return job.move_band(&job, to, from, move);
    job.to = *to;
    job.from = *from;
    /* Bands are of one size, and a little larger rather than one more. */
    job.rows_per_task = tl_ceil_div(to->shape[0], to->shape[0] * row_bytes / BAND_BYTES);
    const int64_t tasks = tl_ceil_div(to->shape[0], job.rows_per_task);
    return tl_pool_run(
        &(tl_job){move_one_band, &job, tasks, tl_threads_for(tasks), move->interrupt}, move->error);
}

/* Moves `to` and `from` to the part that wraps round along an axis, or to the rest. */
static int64_t rolled_part(tl_array *to, tl_array *from, int axis, int64_t extent, int64_t shift,
                           bool wraps) {
    if (wraps)
        from->data += (extent - shift) * from->strides[axis];
    else
        to->data += shift * to->strides[axis];
    return wraps ? shift : extent - shift;
}

static uint64_t later_shifted_axes(const int64_t *shifts, int ndim) {
    uint64_t shifted = 0;
    for (int axis = 1; axis < ndim; axis++) shifted |= (uint64_t)(shifts[axis] != 0) << axis;
    return shifted;
}

static tl_status roll_band(const banded *job, const tl_array *target, const tl_array *source,
                           const tl_move *move) {
    const uint64_t shifted = later_shifted_axes(job->amounts, source->ndim);
    /* There is one block for each subset of those axes: the ones along which it wraps round. */
    for (uint64_t wraps = shifted;; wraps = (wraps - 1) & shifted) {
        int64_t shape[TL_MAX_DIMS];
        tl_array to = *target, from = *source;
        shape[0] = source->shape[0];
        for (int axis = 1; axis < from.ndim; axis++)
            shape[axis] = rolled_part(&to, &from, axis, source->shape[axis], job->amounts[axis],
                                      wraps >> axis & 1);
        to.shape = from.shape = shape;
        if (copy_part(move, &to, &from)) return move->error->status;
        if (!wraps) return TL_OK;
    }
}

tl_status tl_move_rolled(const tl_move *move, const int64_t *shifts) {
    if (move->source.ndim == 0) return copy_part(move, &move->target, &move->source);
    int64_t shape[TL_MAX_DIMS];
    memcpy(shape, move->source.shape, (size_t)move->source.ndim * sizeof *shape);
    for (int wraps = shifts[0] != 0; wraps >= 0; wraps--) {
        tl_array to = move->target, from = move->source;
        shape[0] = rolled_part(&to, &from, 0, move->source.shape[0], shifts[0], wraps);
        to.shape = from.shape = shape;
        const banded job = {.whole = move, .move_band = roll_band, .amounts = shifts};
        if (later_shifted_axes(shifts, to.ndim) ? move_in_bands(job, &to, &from)
                                                : copy_part(move, &to, &from))
            return move->error->status;
    }
    return TL_OK;
}

/* One side of one axis. Its slices are numbered outwards, from the far side of what is filled. */
typedef struct {
    tl_array first_slice;
    int64_t *shape; /* that of `first_slice` */
    int axis;
    int64_t outwards; /* the stride */
    int64_t filled, total;
} border;

static tl_status fill_border(const tl_move *move, border b, tl_pad_mode mode, const char *value) {
    int64_t to_strides[TL_MAX_DIMS], from_strides[TL_MAX_DIMS];
    tl_array to = b.first_slice, from = b.first_slice;
    for (int axis = 0; axis < to.ndim; axis++)
        to_strides[axis] = from_strides[axis] = to.strides[axis];
    to.strides = to_strides;
    from.strides = from_strides;
    to_strides[b.axis] = b.outwards;
    if (mode != TL_PAD_CONSTANT && b.filled == 1) mode = TL_PAD_EDGE;

    while (b.filled < b.total) { /* a border may be wider than what it repeats */
        int64_t count = b.total - b.filled;
        if (mode == TL_PAD_CONSTANT) {
            from = (tl_array){.data = (char *)value, .dtype = to.dtype};
        } else if (mode == TL_PAD_WRAP) {
            from_strides[b.axis] = b.outwards;
            count = tl_min(count, b.filled);
        } else {
            const int64_t nearest = b.filled - (mode == TL_PAD_REFLECT ? 2 : 1);
            from.data = b.first_slice.data + nearest * b.outwards;
            from_strides[b.axis] = mode == TL_PAD_EDGE ? 0 : -b.outwards;
            if (mode != TL_PAD_EDGE) count = tl_min(count, nearest + 1);
        }
        b.shape[b.axis] = count;
        to.data = b.first_slice.data + b.filled * b.outwards;
        if (copy_part(move, &to, &from)) return move->error->status;
        b.filled += count;
    }
    return TL_OK;
}

/* `filled` is the part of the target that has its elements, and `shape` is its shape. */
static tl_status pad_axis(const banded *job, const tl_move *move, tl_array filled, int64_t *shape,
                          int axis) {
    const int itemsize = tl_itemsize(filled.dtype);
    const int64_t extent = shape[axis], stride = filled.strides[axis];
    const int64_t *widths = job->amounts + 2 * axis;
    const border after = {filled, shape, axis, stride, extent, extent + widths[1]};
    border before = {filled, shape, axis, -stride, extent, extent + widths[0]};
    before.first_slice.data += (extent - 1) * stride;
    if (fill_border(move, before, job->mode, job->values + 2 * axis * itemsize))
        return move->error->status;
    return fill_border(move, after, job->mode, job->values + (2 * axis + 1) * itemsize);
}

/* The part of some rows of the target that lies within the borders of the later axes. */
static tl_array interior(const banded *job, const tl_array *rows, int64_t *shape) {
    tl_array inner = *rows;
    inner.shape = shape;
    shape[0] = rows->shape[0];
    for (int axis = 1; axis < inner.ndim; axis++) {
        shape[axis] = job->whole->source.shape[axis];
        inner.data += job->amounts[2 * axis] * inner.strides[axis];
    }
    return inner;
}

/* With no `from`, the interior is filled already. What is filled grows axis by axis, so the borders
 * of earlier axes give the corners. */
static tl_status pad_band(const banded *job, const tl_array *to, const tl_array *from,
                          const tl_move *move) {
    int64_t shape[TL_MAX_DIMS];
    tl_array filled = interior(job, to, shape);
    if (from && copy_part(move, &filled, from)) return move->error->status;
    for (int axis = 1; axis < filled.ndim && job->mode != TL_PAD_EMPTY; axis++) {
        if (pad_axis(job, move, filled, shape, axis)) return move->error->status;
        shape[axis] = to->shape[axis];
        filled.data -= job->amounts[2 * axis] * filled.strides[axis];
    }
    return TL_OK;
}

tl_status tl_move_padded(const tl_move *move, const int64_t *widths, tl_pad_mode mode,
                         const char *values) {
    if (move->source.ndim == 0) return copy_part(move, &move->target, &move->source);
    const banded job = {
        .whole = move, .move_band = pad_band, .amounts = widths, .mode = mode, .values = values};
    int64_t shape[TL_MAX_DIMS], inner_shape[TL_MAX_DIMS];
    const int64_t count = move->source.shape[0];
    const tl_array middle = rows_of(&move->target, widths[0], count, shape);
    if (move_in_bands(job, &middle, &move->source)) return move->error->status;
    if (mode == TL_PAD_EMPTY) return TL_OK;
    if (pad_axis(&job, move, interior(&job, &middle, inner_shape), inner_shape, 0))
        return move->error->status;
    for (int side = 0; side < 2; side++) {
        const tl_array rows =
            rows_of(&move->target, side ? widths[0] + count : 0, widths[side], shape);
        if (widths[side] && pad_band(&job, &rows, NULL, move)) return move->error->status;
    }
    return TL_OK;
}
