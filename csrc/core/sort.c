#include "core/sort.h"

#include <string.h>

#include "core/allocator.h"
#include "core/pool.h"
#include "core/sort_keys.h"
#include "kernels/kernels.h"

enum {
    ELEMENTS_PER_TASK = 4096,
    SEARCHES_PER_TASK = 1024,
    FEW = 12,                /* so few keys are ranked by counting */
    MOST_POSITION_BITS = 11, /* more would leave too little of a 32-bit word for the key */
    LEAST_GROUPS = 32,
    BLOCK = 256
};

/* A row's keys, and what it takes to order them. */
typedef struct {
    const tl_word_sorts *sorts;
    const char *keys;
    int key_size, position_bits, threads;
    char *spare; /* 8 bytes for each key */
} keyed_row;

static int bit_length(uint64_t number) { return number ? 64 - __builtin_clzll(number) : 0; }

static void order_few(const keyed_row *row, int64_t *positions, int64_t count) {
    int64_t keys[FEW], given[FEW], ranks[FEW];
    for (int64_t i = 0; i < count; i++) {
        given[i] = positions[i];
        const int64_t key = keys[i] = tl_key_at(row->keys, row->key_size, given[i]);
        int64_t rank = i;
        for (int64_t earlier = 0; earlier < i; earlier++) {
            const bool overtakes = key < keys[earlier];
            ranks[earlier] += overtakes;
            rank -= overtakes;
        }
        ranks[i] = rank;
    }
    for (int64_t i = 0; i < count; i++) positions[ranks[i]] = given[i];
}

/* Replaces positions by sorted words, which have a position in their low bits and as much of its
 * key as fits above. Returns true if some bits of the keys had no room. */
static bool sort_packed(const keyed_row row, int64_t *positions, int64_t count, int64_t lowest,
                        int key_bits) {
    const int bits = row.position_bits;
    const bool is_narrow = key_bits + bits <= 32 || bits + row.key_size / 8 <= MOST_POSITION_BITS;
    const int room = (is_narrow ? 32 : 64) - bits;
    const int dropped = (int)tl_min(tl_max(key_bits - room, 0), 63);
    int32_t *narrow = (int32_t *)row.spare;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t key = (uint64_t)tl_key_at(row.keys, row.key_size, positions[i]);
        const uint64_t word = (key - (uint64_t)lowest) >> dropped << bits | (uint64_t)positions[i];
        if (is_narrow)
            narrow[i] = (int32_t)word ^ INT32_MIN;
        else
            positions[i] = (int64_t)word ^ INT64_MIN;
    }
    if (is_narrow) {
        tl_sort_words(row.sorts, row.spare, count, 4, row.threads, (char *)(narrow + count));
        for (int64_t i = 0; i < count; i++) positions[i] = narrow[i];
    } else {
        tl_sort_words(row.sorts, (char *)positions, count, 8, row.threads, row.spare);
    }
    return dropped;
}

/* Puts ascending positions in the order of their keys. No two words are equal, so an unstable sort
 * of them is a stable one of the keys. Keys that differ only in dropped bits are ordered again. */
static void order(const keyed_row *row, int64_t *positions, int64_t count) {
    if (count <= FEW) {
        order_few(row, positions, count);
        return;
    }
    int64_t lowest = INT64_MAX, highest = INT64_MIN;
    for (int64_t i = 0; i < count; i++) {
        const int64_t key = tl_key_at(row->keys, row->key_size, positions[i]);
        lowest = tl_min(lowest, key);
        highest = tl_max(highest, key);
    }
    if (lowest == highest) return;
    const int key_bits = bit_length((uint64_t)highest - (uint64_t)lowest);
    const int64_t mask = (INT64_C(1) << row->position_bits) - 1;
    if (!sort_packed(*row, positions, count, lowest, key_bits)) {
        for (int64_t i = 0; i < count; i++) positions[i] &= mask;
        return;
    }
    for (int64_t start = 0, end; start < count; start = end) {
        const int64_t key = positions[start] | mask;
        positions[start] &= mask;
        for (end = start + 1; end < count && (positions[end] | mask) == key; end++)
            positions[end] &= mask;
        if (end - start > 1) order(row, positions + start, end - start);
    }
}

/* order() of a whole row of 32-bit keys that are not too many, in loops that vectorise. */
static void order_short_row(keyed_row row, int64_t *restrict positions, int count) {
    const int32_t *keys = (const int32_t *)row.keys, mask = (1 << row.position_bits) - 1;
    int32_t *words = (int32_t *)row.spare, lowest = INT32_MAX, highest = INT32_MIN;
    for (int i = 0; i < count; i++) {
        lowest = keys[i] < lowest ? keys[i] : lowest;
        highest = keys[i] > highest ? keys[i] : highest;
    }
    const int key_bits = bit_length((uint32_t)highest - (uint32_t)lowest);
    const int dropped = (int)tl_max(key_bits + row.position_bits - 32, 0);
    for (int i = 0; i < count; i++) {
        const uint32_t key = ((uint32_t)keys[i] - (uint32_t)lowest) >> dropped;
        words[i] = (int32_t)(key << row.position_bits | (uint32_t)i) ^ INT32_MIN;
    }
    row.sorts->of_int32(words, count, NULL);
    for (int i = 0; i < count; i++) positions[i] = words[i] & mask;
    row.spare = (char *)(words + count);
    for (int i = 1; dropped && i < count; i++) {
        if ((words[i] ^ words[i - 1]) & ~mask) continue;
        const int start = i - 1;
        while (i < count && !((words[i] ^ words[start]) & ~mask)) i++;
        order(&row, positions + start, i - start);
    }
}

#define LOWER_EACH(type, least, keys, count)                                                       \
    for (int64_t i = 0; i < (count); i++) {                                                        \
        const type so_far = ((type *)(least))[i], key = ((const type *)(keys))[i];                 \
        ((type *)(least))[i] = key < so_far ? key : so_far;                                        \
    }

/* A key that at least `kept` of the row do not exceed, and usually few more. It deals the keys out
 * to groups, and looks only at the least of each. */
static int64_t bound_of_least(const keyed_row *row, int64_t length, int64_t kept) {
    const int size = row->key_size;
    const int64_t groups = tl_round_up(2 * kept, LEAST_GROUPS);
    if (2 * groups > length) return INT64_MAX;
    char *restrict least = row->spare;
    memcpy(least, row->keys, (size_t)(groups * size));
    for (int64_t first = groups; first + groups <= length; first += groups) {
        const char *restrict keys = row->keys + first * size;
        if (size == 8) {
            LOWER_EACH(int64_t, least, keys, groups)
        } else {
            LOWER_EACH(int32_t, least, keys, groups)
        }
    }
    tl_sort_words(row->sorts, least, groups, size, 1, NULL);
    return tl_key_at(least, size, kept - 1);
}

static int64_t find_candidates(const keyed_row row, int64_t *positions, int64_t length,
                               int64_t bound) {
    if (bound == INT64_MAX) {
        for (int64_t i = 0; i < length; i++) positions[i] = i;
        return length;
    }
    char flags[BLOCK];
    uint8_t steps[BLOCK];
    int64_t found = 0;
    for (int64_t first = 0; first < length; first += BLOCK) {
        const int count = (int)tl_min(BLOCK, length - first);
        for (int i = 0; i < count; i++)
            flags[i] = (char)(row.key_size == 8
                                  ? ((const int64_t *)row.keys)[first + i] <= bound
                                  : ((const int32_t *)row.keys)[first + i] <= (int32_t)bound);
        const int here = tl_kernels.find_true(steps, flags, count);
        for (int i = 0; i < here; i++) positions[found++] = first + steps[i];
    }
    return found;
}

typedef struct {
    const tl_sort_request *request;
    tl_key_format format;
    int64_t rows_per_task;
    int threads_per_row;
    /* Each thread has a buffer: keys for a task, spare room for a row, and positions for a row. */
    char *buffers;
    int64_t keys_bytes, spare_bytes, buffer_bytes;
} sort_plan;

static void sort_values(const sort_plan *plan, int64_t first, int64_t rows, char *buffer) {
    const tl_sort_request *r = plan->request;
    const tl_key_format *format = &plan->format;
    const int64_t row_bytes = r->length * format->itemsize;
    const char *source = r->source + first * row_bytes;
    char *values = r->values + first * row_bytes, *keys = plan->keys_bytes ? buffer : values;
    const bool loses = tl_keys_encode(format, keys, source, rows * r->length);
    for (int64_t row = 0; row < rows; row++)
        tl_sort_words(&r->sorts, keys + row * r->length * format->key_size, r->length,
                      format->key_size, plan->threads_per_row, buffer + plan->keys_bytes);
    tl_keys_decode(format, values, keys, rows * r->length);
    for (int64_t row = 0; loses && row < rows; row++)
        tl_keys_restore(format, values + row * row_bytes, source + row * row_bytes, r->length);
}

TL_ALWAYS_INLINE void pick_values(char *to, const char *row, const int64_t *positions,
                                  int64_t count, int size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * size, row + positions[i] * size, (size_t)size);
}

static void sort_positions(const sort_plan *plan, int64_t first, int64_t rows, char *buffer) {
    const tl_sort_request *r = plan->request;
    const int size = plan->format.itemsize;
    tl_keys_encode(&plan->format, buffer, r->source + first * r->length * size, rows * r->length);
    keyed_row row = {&r->sorts,
                     buffer,
                     plan->format.key_size,
                     bit_length((uint64_t)r->length - 1),
                     plan->threads_per_row,
                     buffer + plan->keys_bytes};
    const bool is_short =
        row.key_size == 4 && r->length > FEW && row.position_bits <= MOST_POSITION_BITS;
    for (int64_t i = first; i < first + rows; i++, row.keys += r->length * row.key_size) {
        int64_t *kept = r->positions + i * r->kept;
        int64_t *all = r->kept == r->length ? kept : (int64_t *)(row.spare + plan->spare_bytes);
        const int64_t bound = bound_of_least(&row, r->length, r->kept);
        if (bound == INT64_MAX && is_short)
            order_short_row(row, all, (int)r->length);
        else
            order(&row, all, find_candidates(row, all, r->length, bound));
        if (all != kept) memcpy(kept, all, (size_t)r->kept * sizeof *kept);
        if (r->values)
            TL_FOR_ITEMSIZE(size, pick_values, r->values + i * r->kept * size,
                            r->source + i * r->length * size, kept, r->kept)
    }
}

static tl_status sort_some_rows(void *context, int64_t task, int thread, tl_error *error) {
    (void)error;
    const sort_plan *plan = context;
    const int64_t first = task * plan->rows_per_task;
    const int64_t rows = tl_min(plan->rows_per_task, plan->request->rows - first);
    char *buffer = plan->buffers + thread * plan->buffer_bytes;
    (plan->request->positions ? sort_positions : sort_values)(plan, first, rows, buffer);
    return TL_OK;
}

static void size_buffers(sort_plan *plan) {
    const tl_sort_request *r = plan->request;
    const tl_key_format *format = &plan->format;
    const int64_t of_words = tl_round_up(r->length * 8, TL_CACHE_LINE);
    if (r->positions || format->key_size != format->itemsize)
        plan->keys_bytes =
            tl_round_up(plan->rows_per_task * r->length * format->key_size, TL_CACHE_LINE);
    if (r->positions)
        plan->spare_bytes = of_words;
    else if (plan->threads_per_row > 1)
        plan->spare_bytes = r->length * format->key_size;
    plan->buffer_bytes =
        plan->keys_bytes + plan->spare_bytes + (r->kept < r->length ? of_words : 0);
}

tl_status tl_sort(const tl_sort_request *request, tl_interrupt *interrupt, tl_error *error) {
    if (request->rows == 0 || request->kept == 0) return TL_OK;
    sort_plan plan = {request, tl_key_format_of(request->dtype, request->descending),
                      tl_min(tl_ceil_div(ELEMENTS_PER_TASK, request->length), request->rows),
                      .threads_per_row = 1};
    tl_job job = {sort_some_rows, &plan, tl_ceil_div(request->rows, plan.rows_per_task), 1,
                  interrupt};
    const bool is_long = request->length >= 2 * TL_LEAST_SORTED_PIECE;
    const int threads = is_long ? tl_pool_threads() : tl_threads_for(job.count);
    if (is_long && 2 * request->rows <= threads)
        plan.threads_per_row = threads;
    else
        job.threads = (int)tl_min(threads, job.count);
    size_buffers(&plan);
    tl_block block = {0};
    if (plan.buffer_bytes &&
        tl_block_allocate(&block, plan.buffer_bytes * job.threads, false, error))
        return error->status;
    plan.buffers = plan.buffer_bytes ? block.data : request->values; /* which is then not used */
    const tl_status status = tl_pool_run(&job, error);
    tl_block_free(&block);
    return status;
}

typedef struct {
    tl_key_format format;
    int64_t *places, count;
    const tl_array *sorted;
    const char *values;
    bool after_equals;
} search;

static tl_status search_some(void *context, int64_t task, int thread, tl_error *error) {
    (void)thread, (void)error;
    const search *s = context;
    const int64_t first = task * SEARCHES_PER_TASK;
    tl_keys_search(&s->format, s->places + first, s->values + first * s->format.itemsize,
                   tl_min(SEARCHES_PER_TASK, s->count - first), s->sorted->data,
                   s->sorted->shape[0], s->after_equals);
    return TL_OK;
}

tl_status tl_search_sorted(int64_t *places, const tl_array *sorted, const tl_array *values,
                           bool after_equals, tl_interrupt *interrupt, tl_error *error) {
    search s = {tl_key_format_of(sorted->dtype, false),
                places,
                tl_count(values->ndim, values->shape),
                sorted,
                values->data,
                after_equals};
    const int64_t tasks = tl_ceil_div(s.count, SEARCHES_PER_TASK);
    return tl_pool_run(&(tl_job){search_some, &s, tasks, tl_threads_for(tasks), interrupt}, error);
}
