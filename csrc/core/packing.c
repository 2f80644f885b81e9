#include "core/packing.h"

#include "core/pool.h"
#include "kernels/kernels.h"

enum { NO_BIN = -1, PLACES_PER_TASK = TL_TASK_BYTES / 8 };

/* Zeroed. The caller frees `block`. */
static int64_t *allocate_numbers(tl_block *block, int64_t count, tl_error *error) {
    if (count > INT64_MAX / 8) {
        (void)tl_fail_memory(error, INT64_MAX);
        return NULL;
    }
    return tl_block_allocate(block, count * 8, true, error) ? NULL : (int64_t *)block->data;
}

static tl_status count_pieces(const tl_runs *runs, int64_t length, int64_t *count,
                              tl_error *error) {
    *count = 0;
    for (int64_t i = 0; i < runs->count; i++)
        if (__builtin_add_overflow(*count, tl_ceil_div(runs->items[i].length, length), count))
            return tl_fail_memory(error, INT64_MAX);
    return TL_OK;
}

/* Turns the sizes of groups into the places where they start. */
static void accumulate(int64_t *sizes, int64_t count) {
    for (int64_t i = 0, start = 0; i < count; i++) {
        const int64_t size = sizes[i];
        sizes[i] = start;
        start += size;
    }
}

/* A stable counting sort, longest first. No piece is longer than `longest`. */
static tl_status split_and_sort(tl_runs *pieces, const tl_runs *runs, int64_t longest,
                                tl_error *error) {
    tl_block block = {0};
    int64_t *next = allocate_numbers(&block, longest, error); /* by how much shorter a piece is */
    if (!next) return error->status;
    for (const tl_run *run = runs->items; run < runs->items + runs->count; run++)
        for (int64_t left = run->length; left > 0; left -= longest)
            next[longest - tl_min(left, longest)]++;
    accumulate(next, longest);
    for (const tl_run *run = runs->items; run < runs->items + runs->count; run++)
        for (int64_t left = run->length; left > 0; left -= longest) {
            const int64_t size = tl_min(left, longest);
            pieces->items[next[longest - size]++] =
                (tl_run){.row = run->row, .from = run->from + run->length - left, .length = size};
        }
    tl_block_free(&block);
    return TL_OK;
}

/* Pieces only get shorter, so no search is needed. The bins that have room for the present size lie
 * on a stack, the fullest on top. Any other bin waits, in a list of those with the same room, until
 * the size has come down to that. It is then fuller than all on the stack. */
typedef struct {
    int64_t length, count, top;
    int64_t *used, *next; /* by bin. The second links the stack and the lists */
    int64_t *waiting;     /* by room: the first bin of that list */
} shelf;

static void move_bin(const shelf *s, int64_t *from, int64_t *to) {
    const int64_t bin = *from;
    *from = s->next[bin];
    s->next[bin] = *to;
    *to = bin;
}

/* Leaves each piece's bin in its `to`. */
static void choose_bins(shelf *s, tl_runs *pieces) {
    int64_t size = pieces->items[0].length;
    for (int64_t room = 0; room < size; room++) s->waiting[room] = NO_BIN;
    for (tl_run *piece = pieces->items; piece < pieces->items + pieces->count; piece++) {
        while (size > piece->length)
            for (size--; s->waiting[size] != NO_BIN;) move_bin(s, &s->waiting[size], &s->top);
        if (s->top == NO_BIN) {
            s->top = s->count++;
            s->next[s->top] = NO_BIN;
        }
        piece->to = s->top;
        s->used[s->top] += size;
        const int64_t room = s->length - s->used[s->top];
        if (room < size) move_bin(s, &s->top, &s->waiting[room]);
    }
}

static void sort_by_bin(tl_runs *sorted, const tl_runs *pieces, const shelf *s) {
    for (int64_t bin = 0; bin < s->count; bin++) s->used[bin] = s->next[bin] = 0;
    for (int64_t i = 0; i < pieces->count; i++) s->next[pieces->items[i].to]++;
    accumulate(s->next, s->count);
    for (int64_t i = 0; i < pieces->count; i++) {
        tl_run piece = pieces->items[i];
        const int64_t bin = piece.to;
        piece.to = bin * s->length + s->used[bin];
        s->used[bin] += piece.length;
        sorted->items[s->next[bin]++] = piece;
    }
}

static tl_status place(tl_runs *placed, tl_runs *pieces, int64_t length, int64_t *bins,
                       tl_error *error) {
    tl_block block = {0};
    int64_t *numbers = allocate_numbers(&block, 2 * pieces->count + pieces->items[0].length, error);
    if (!numbers) return error->status;
    shelf s = {length, 0, NO_BIN, numbers, numbers + pieces->count, numbers + 2 * pieces->count};
    choose_bins(&s, pieces);
    *bins = s.count;
    const tl_status status = s.count > INT64_MAX / length
                                 ? tl_fail_memory(error, INT64_MAX)
                                 : tl_runs_allocate(placed, pieces->count, error);
    if (!status) sort_by_bin(placed, pieces, &s);
    tl_block_free(&block);
    return status;
}

tl_status tl_pack(tl_runs *runs, int64_t length, int64_t *bins, tl_error *error) {
    int64_t count;
    if (count_pieces(runs, length, &count, error)) return error->status;
    if (!count) {
        *bins = runs->count = 0;
        return TL_OK;
    }
    tl_runs pieces = {0};
    tl_status status = tl_runs_allocate(&pieces, count, error);
    if (!status)
        status = split_and_sort(&pieces, runs, tl_min(tl_runs_longest(runs), length), error);
    tl_block_free(&runs->block);
    *runs = (tl_runs){0};
    if (!status) status = place(runs, &pieces, length, bins, error);
    tl_block_free(&pieces.block);
    return status;
}

typedef struct {
    char *positions, *rows;
    const tl_runs *runs;
    int64_t count;
    bool is_wide;
} labelling;

/* Writes first, first + step, and so on, from place `start` to `stop`. */
TL_ALWAYS_INLINE void write_numbers(const labelling *l, char *numbers, int64_t start, int64_t stop,
                                    int64_t first, int step) {
    if (l->is_wide) {
        for (int64_t i = start; i < stop; i++, first += step) ((int64_t *)numbers)[i] = first;
        return;
    }
    uint32_t number = (uint32_t)first;
    for (int64_t i = start; i < stop; i++, number += step) ((uint32_t *)numbers)[i] = number;
}

static void label_gap(const labelling *l, int64_t start, int64_t stop) {
    write_numbers(l, l->positions, start, stop, 0, 0);
    write_numbers(l, l->rows, start, stop, -1, 0);
}

static tl_status label_stretch(void *context, int64_t task, int thread, tl_error *error) {
    (void)thread, (void)error;
    const labelling *l = context;
    const tl_run *runs = l->runs->items;
    int64_t done = task * PLACES_PER_TASK;
    const int64_t end = tl_min(l->count, done + PLACES_PER_TASK);
    for (int64_t i = tl_runs_find(l->runs, done); i < l->runs->count && runs[i].to < end; i++) {
        const int64_t start = tl_max(runs[i].to, done);
        label_gap(l, done, start);
        done = tl_min(runs[i].to + runs[i].length, end);
        write_numbers(l, l->positions, start, done, start - runs[i].to, 1);
        write_numbers(l, l->rows, start, done, runs[i].row, 0);
    }
    label_gap(l, done, end);
    return TL_OK;
}

tl_status tl_pack_label(const tl_array *positions, const tl_array *rows, const tl_runs *runs,
                        tl_interrupt *interrupt, tl_error *error) {
    labelling l = {positions->data, rows->data, runs, tl_count(rows->ndim, rows->shape),
                   rows->dtype == TL_INT64};
    const int64_t tasks = tl_ceil_div(l.count, PLACES_PER_TASK);
    return tl_pool_run(&(tl_job){label_stretch, &l, tasks, tl_threads_for(tasks), interrupt},
                       error);
}
