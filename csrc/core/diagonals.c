#include "core/diagonals.h"

#include <string.h>

#include "core/copy.h"
#include "core/pool.h"
#include "kernels/kernels.h"

enum { MASK_BYTES = 2 << 10 };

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

/* The rows of a tall matrix that lie wholly inside the band, or wholly below it, go as one. */
static void keep_band_by_rows(band b, int64_t first, int64_t end) {
    const int64_t row_bytes = b.columns * b.itemsize;
    for (int64_t i = first, row = first % b.rows, count; i < end; i += count) {
        int64_t start = clamp(row + b.lowest, 0, b.columns) * b.itemsize;
        int64_t stop = clamp(row + b.highest + 1, 0, b.columns) * b.itemsize;
        count = 1;
        if (start == row_bytes || stop - start == row_bytes) {
            count = tl_min((start ? b.rows : tl_min(1 - b.lowest, b.rows)) - row, end - i);
            start *= count;
            stop = count * row_bytes;
        }
        char *to = b.to + i * row_bytes;
        if (start) memset(to, 0, (size_t)start);
        if (b.from) tl_kernels.copy(to + start, b.from + i * row_bytes + start, stop - start);
        if (stop < row_bytes) memset(to + stop, 0, (size_t)(row_bytes - stop));
        if ((row += count) == b.rows) row = 0;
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
    if (!b.from && tl_copy(target, &move->source, move->interrupt, move->error))
        return move->error->status;
    const int64_t tasks = tl_ceil_div(b.all_rows, b.rows_per_task);
    return tl_pool_run(&(tl_job){keep_band, &b, tasks, tl_threads_for(tasks), move->interrupt},
                       move->error);
}
