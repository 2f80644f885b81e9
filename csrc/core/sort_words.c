#include "core/sort_words.h"

#include <string.h>

#include "core/layout.h"
#include "core/pool.h"
#include "core/sort_keys.h"
#include "kernels/kernels.h"

enum { MERGED_PER_TASK = 16384 };

typedef struct {
    tl_word_sort *sort;
    char *from, *to;
    int size;
    int64_t count;
    int64_t run; /* the length of the sorted runs: a multiple of `step` */
    int64_t step;
} round_of_work;

static tl_status sort_piece(void *context, int64_t piece, int thread, tl_error *error) {
    (void)thread, (void)error;
    const round_of_work *r = context;
    const int64_t first = piece * r->run, count = tl_min(r->run, r->count - first);
    char *words = r->to + first * r->size;
    if (r->to != r->from) memcpy(words, r->from + first * r->size, (size_t)(count * r->size));
    r->sort(words, count, NULL);
    return TL_OK;
}

typedef struct {
    int64_t start, end;
} range;

/* How many of the first `merged` words come from `a`. */
static int64_t share_of(const round_of_work *r, range a, range b, int64_t merged) {
    int64_t low = tl_max(merged - (b.end - b.start), 0), high = tl_min(merged, a.end - a.start);
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (tl_key_at(r->from, r->size, a.start + middle) <=
            tl_key_at(r->from, r->size, b.start + merged - middle - 1))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

TL_ALWAYS_INLINE void put_word(char *words, int size, int64_t i, int64_t word) {
    if (size == 8)
        ((int64_t *)words)[i] = word;
    else
        ((int32_t *)words)[i] = (int32_t)word;
}

/* Each step waits for the one before, so this works from both ends at once. */
TL_ALWAYS_INLINE void merge(char *to, range out, const char *from, range a, range b, int size) {
    for (int64_t steps; (steps = tl_min(a.end - a.start, b.end - b.start)) > 0;) {
        for (; steps; steps--) {
            const int64_t a_first = tl_key_at(from, size, a.start);
            const int64_t b_first = tl_key_at(from, size, b.start);
            put_word(to, size, out.start++, tl_min(a_first, b_first));
            a.start += a_first <= b_first;
            b.start += a_first > b_first;
            const int64_t a_last = tl_key_at(from, size, a.end - 1);
            const int64_t b_last = tl_key_at(from, size, b.end - 1);
            put_word(to, size, --out.end, tl_max(a_last, b_last));
            a.end -= a_last > b_last;
            b.end -= a_last <= b_last;
        }
    }
    memcpy(to + out.start * size, from + (a.start < a.end ? a.start : b.start) * size,
           (size_t)((out.end - out.start) * size));
}

static tl_status merge_part(void *context, int64_t part, int thread, tl_error *error) {
    (void)thread, (void)error;
    const round_of_work *r = context;
    const range out = {part * r->step, tl_min(r->count, (part + 1) * r->step)};
    const int64_t start = out.start - out.start % (2 * r->run);
    const range a = {start, tl_min(r->count, start + r->run)};
    const range b = {a.end, tl_min(r->count, a.end + r->run)};
    const range of_a = {start + share_of(r, a, b, out.start - start),
                        start + share_of(r, a, b, out.end - start)};
    const range of_b = {b.start + out.start - of_a.start, b.start + out.end - of_a.end};
    if (r->size == 8)
        merge(r->to, out, r->from, of_a, of_b, 8);
    else
        merge(r->to, out, r->from, of_a, of_b, 4);
    return TL_OK;
}

void tl_sort_words(const tl_word_sorts *sorts, char *words, int64_t count, int word_size,
                   int threads, char *spare) {
    tl_word_sort *sort = word_size == 8 ? sorts->of_int64 : sorts->of_int32;
    int merges = 0;
    while (1 << merges < threads && count >> (merges + 1) >= TL_LEAST_SORTED_PIECE) merges++;
    if (!merges) {
        sort(words, count, NULL);
        return;
    }
    /* Each round goes to the other buffer, and the last must end in `words`. */
    round_of_work r = {sort, words, merges % 2 ? spare : words, word_size, .count = count};
    const int64_t piece = tl_ceil_div(count, INT64_C(1) << merges);
    const int64_t parts = tl_ceil_div(piece, MERGED_PER_TASK);
    r.step = tl_ceil_div(piece, parts);
    r.run = r.step * parts;
    tl_error unused;
    tl_pool_run(&(tl_job){sort_piece, &r, tl_ceil_div(count, r.run), threads, NULL}, &unused);
    for (; merges; merges--, r.run *= 2) {
        r.from = r.to;
        r.to = r.from == words ? spare : words;
        tl_pool_run(&(tl_job){merge_part, &r, tl_ceil_div(count, r.step), threads, NULL}, &unused);
    }
}
