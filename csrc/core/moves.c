#include "core/moves.h"

#include <stdlib.h>
#include <string.h>

#include "core/copy.h"
#include "core/pool.h"
#include "kernels/kernels.h"

enum { MASK_BYTES = 2 << 10, BAND_BYTES = TL_TASK_BYTES / 2 };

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

static tl_status roll_band(const banded *job, const tl_array *target, const tl_array *source,
                           const tl_move *move) {
    uint64_t shifted = 0;
    for (int axis = 1; axis < source->ndim; axis++)
        shifted |= (uint64_t)(job->amounts[axis] != 0) << axis;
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
        if (move_in_bands((banded){.whole = move, .move_band = roll_band, .amounts = shifts}, &to,
                          &from))
            return move->error->status;
    }
    return TL_OK;
}

/* The rows of all matrices are numbered as one. */
typedef struct {
    char *to;
    const char *from; /* contiguous; NULL if the target has the elements already */
    int64_t rows, columns, all_rows, rows_per_task;
    int64_t lowest, highest;
    int itemsize;
    const char *mask; /* for small matrices: `mask_bytes` of them, with all bits set in the band */
    int64_t mask_bytes;
} band;

static int64_t clamp(int64_t value, int64_t low, int64_t high) {
    return tl_min(tl_max(value, low), high);
}

static void keep_band_by_rows(band b, int64_t first, int64_t end) {
    const int64_t row_bytes = b.columns * b.itemsize;
    for (int64_t i = first, row = first % b.rows; i < end; i++) {
        const int64_t start = clamp(row + b.lowest, 0, b.columns) * b.itemsize;
        const int64_t stop = clamp(row + b.highest + 1, 0, b.columns) * b.itemsize;
        char *to = b.to + i * row_bytes;
        if (start) memset(to, 0, (size_t)start);
        if (b.from) tl_kernels.copy(to + start, b.from + i * row_bytes + start, stop - start);
        if (stop < row_bytes) memset(to + stop, 0, (size_t)(row_bytes - stop));
        if (++row == b.rows) row = 0;
    }
}

static void keep_band_by_mask(band b, int64_t first, int64_t end) {
    const int64_t row_bytes = b.columns * b.itemsize;
    const char *from = b.from ? b.from : b.to;
    for (int64_t at = first * row_bytes; at < end * row_bytes; at += b.mask_bytes) {
        const int64_t nbytes = tl_min(b.mask_bytes, end * row_bytes - at);
        for (int64_t i = 0; i < nbytes; i++) b.to[at + i] = (char)(from[at + i] & b.mask[i]);
    }
}

static tl_status keep_band(void *context, int64_t task, int thread, tl_error *error) {
    (void)thread, (void)error;
    const band *b = context;
    const int64_t first = task * b->rows_per_task;
    const int64_t end = tl_min(first + b->rows_per_task, b->all_rows);
    (b->mask ? keep_band_by_mask : keep_band_by_rows)(*b, first, end);
    return TL_OK;
}

static void make_mask(band *b, char *mask) {
    const int64_t row_bytes = b->columns * b->itemsize;
    const int64_t rows = MASK_BYTES / row_bytes / b->rows * b->rows;
    if (rows == 0 || b->all_rows <= rows) return;
    band of_ones = *b;
    of_ones.to = memset(mask, 0xff, MASK_BYTES);
    of_ones.from = NULL;
    keep_band_by_rows(of_ones, 0, rows);
    b->mask = mask;
    b->mask_bytes = rows * row_bytes;
    b->rows_per_task = tl_round_up(b->rows_per_task, rows);
}

tl_status tl_move_diagonals(const tl_move *move, int64_t lowest, int64_t highest) {
    const tl_array *target = &move->target;
    band b = {.to = target->data,
              .from = tl_array_is_contiguous(&move->source) ? move->source.data : NULL,
              .rows = target->shape[target->ndim - 2],
              .columns = target->shape[target->ndim - 1],
              .all_rows = tl_count(target->ndim - 1, target->shape),
              .itemsize = tl_itemsize(target->dtype)};
    b.lowest = clamp(lowest, -b.rows, b.columns);
    b.highest = clamp(highest, -b.rows, b.columns);
    b.rows_per_task = tl_ceil_div(TL_TASK_BYTES / 2, b.columns * b.itemsize);
    char mask[MASK_BYTES];
    make_mask(&b, mask);
    if (!b.from && copy_part(move, target, &move->source)) return move->error->status;
    const int64_t tasks = tl_ceil_div(b.all_rows, b.rows_per_task);
    return tl_pool_run(&(tl_job){keep_band, &b, tasks, tl_threads_for(tasks), move->interrupt},
                       move->error);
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
