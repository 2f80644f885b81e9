/* Copies and fills with AVX2. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <stdlib.h>
#include <string.h>

enum { LANE = 16, LEAST_SHUFFLED_BYTES = 256, LEAST_SHUFFLED_ROW = 16 };

static int64_t bytes_to_line_start(const char *address) {
    return (int64_t)(-(uintptr_t)address % TL_CACHE_LINE);
}

TL_AVX2 TL_ALWAYS_INLINE __m256i load(const char *from) {
    return _mm256_loadu_si256((const __m256i *)from);
}

TL_AVX2 TL_ALWAYS_INLINE void copy_line(char *to, const char *from) {
    const __m256i low = load(from), high = load(from + 32);
    _mm256_storeu_si256((__m256i *)to, low);
    _mm256_storeu_si256((__m256i *)(to + 32), high);
}

/* From about 2 KiB on, glibc's memcpy is `rep movsb`. On AMD cores that is slower than this loop,
 * and by 8 times if the target lies less than 32 bytes after the source within a page. */
TL_AVX2 static void copy_avx2(char *to, const char *from, int64_t nbytes) {
    if (nbytes < TL_CACHE_LINE) {
        tl_copy_portable(to, from, nbytes);
        return;
    }
    copy_line(to, from);
    const int64_t last = nbytes - TL_CACHE_LINE;
#pragma GCC unroll 2
    for (int64_t done = bytes_to_line_start(to); done < last; done += TL_CACHE_LINE)
        copy_line(to + done, from + done);
    copy_line(to + last, from + last);
}

/* Only whole lines are streamed: a partly written one costs a read from memory. */
TL_AVX2 void tl_stream_avx2(char *to, const char *from, int64_t nbytes) {
    int64_t done = bytes_to_line_start(to);
    if (done > nbytes) done = nbytes;
    if (done) memcpy(to, from, (size_t)done);
    for (; done + TL_CACHE_LINE <= nbytes; done += TL_CACHE_LINE) {
        __m256i low = load(from + done), high = load(from + done + 32);
        _mm256_stream_si256((__m256i *)(to + done), low);
        _mm256_stream_si256((__m256i *)(to + done + 32), high);
    }
    if (done < nbytes) memcpy(to + done, from + done, (size_t)(nbytes - done));
}

static void fence_avx2(void) { _mm_sfence(); }

TL_AVX2 static void fill_avx2(char *to, const char *item, int64_t count, int itemsize,
                              bool stream) {
    int64_t nbytes = count * itemsize;
    if (nbytes < 4 * TL_CACHE_LINE) {
        tl_fill_portable(to, item, count, itemsize, false);
        return;
    }
    char pattern[2 * TL_CACHE_LINE];
    tl_fill_portable(pattern, item, 2 * TL_CACHE_LINE / itemsize, itemsize, false);
    int64_t done = bytes_to_line_start(to);
    __m256i lane = load(pattern + done);
    memcpy(to, pattern, TL_CACHE_LINE);
    if (stream) {
        for (; done + TL_CACHE_LINE <= nbytes; done += TL_CACHE_LINE) {
            _mm256_stream_si256((__m256i *)(to + done), lane);
            _mm256_stream_si256((__m256i *)(to + done + 32), lane);
        }
    } else {
        for (; done + TL_CACHE_LINE <= nbytes; done += TL_CACHE_LINE) {
            _mm256_store_si256((__m256i *)(to + done), lane);
            _mm256_store_si256((__m256i *)(to + done + 32), lane);
        }
    }
    if (done < nbytes) memcpy(to + nbytes - TL_CACHE_LINE, pattern, TL_CACHE_LINE);
}

/* A byte shuffle makes a few packed rows at once from one or two lanes of the source. So one loop
 * reverses, skips and repeats small items. The rows that it leaves have too few bytes after them
 * for a whole lane to be read and written. */
typedef struct {
    int rows_per_step, windows;
    int64_t steps;
    int64_t start[2]; /* of each window, from the first item of the step */
    signed char mask[2][LANE];
} row_shuffle;

/* Returns false if a shuffle would gain nothing. */
static bool plan_shuffle(row_shuffle *shuffle, const tl_grid *g) {
    if (g->to_row > LANE || !g->from_row || llabs(g->from_row) > 2 * LANE) return false;
    const int64_t across = (g->columns - 1) * g->from_column;
    if (llabs(across) > 2 * LANE - g->size) return false;
    const int row_bytes = (int)g->to_row, apart = (int)llabs(g->from_row);
    const int row_span = (int)(llabs(across) + g->size);
    int rows = LANE / row_bytes;
    while ((rows - 1) * apart + row_span > 2 * LANE) rows--;
    const int span = (rows - 1) * apart + row_span;
    shuffle->rows_per_step = rows;
    shuffle->windows = span > LANE ? 2 : 1;
    const int plain_moves = rows * (int)g->columns * (g->size & (g->size - 1) ? 2 : 1);
    if (plain_moves <= shuffle->windows) return false;

    int reached = rows; /* the rows that a step's loads and store reach into */
    while (reached * row_bytes < LANE || (reached - 1) * apart + row_span < LANE) reached++;
    if (g->rows < reached) return false;
    shuffle->steps = (g->rows - reached) / rows + 1;

    const int64_t low = (across < 0 ? across : 0) + (g->from_row < 0 ? (1 - rows) * apart : 0);
    shuffle->start[g->from_row < 0] = low;
    shuffle->start[g->from_row > 0] = low + span - LANE;
    memset(shuffle->mask, -1, sizeof shuffle->mask);
    for (int row = 0, made = 0; row < rows; row++) {
        for (int64_t column = 0; column < g->columns; column++) {
            for (int64_t byte = 0; byte < g->size; byte++) {
                const int64_t at = row * g->from_row + column * g->from_column + byte;
                const int window = at < shuffle->start[0] || at >= shuffle->start[0] + LANE;
                shuffle->mask[window][made++] = (signed char)(at - shuffle->start[window]);
            }
        }
    }
    return true;
}

TL_AVX2 TL_ALWAYS_INLINE __m128i load_lane(const void *from) { return _mm_loadu_si128(from); }

TL_AVX2 TL_ALWAYS_INLINE void shuffle_steps(const row_shuffle *shuffle, const tl_grid *g,
                                            int windows) {
    const __m128i masks[] = {load_lane(shuffle->mask[0]), load_lane(shuffle->mask[1])};
    const int64_t to_step = shuffle->rows_per_step * g->to_row, steps = shuffle->steps;
    const int64_t from_step = shuffle->rows_per_step * g->from_row;
    const int64_t second = shuffle->start[1] - shuffle->start[0];
    const char *from = g->from + shuffle->start[0];
    char *to = g->to;
    const int64_t paired = to_step == LANE ? steps / 2 * 2 : 0; /* two such steps fill a vector */
#pragma GCC unroll 2
    for (int64_t i = 0; i < paired; i += 2) {
        __m256i lanes = _mm256_setzero_si256();
        for (int window = 0; window < windows; window++) {
            const char *low = from + i * from_step + window * second;
            lanes |=
                _mm256_shuffle_epi8(_mm256_set_m128i(load_lane(low + from_step), load_lane(low)),
                                    _mm256_broadcastsi128_si256(masks[window]));
        }
        _mm256_storeu_si256((__m256i *)(to + i * LANE), lanes);
    }
#pragma GCC unroll 4
    for (int64_t i = paired; i < steps; i++) {
        __m128i lane = _mm_shuffle_epi8(load_lane(from + i * from_step), masks[0]);
        if (windows == 2)
            lane |= _mm_shuffle_epi8(load_lane(from + i * from_step + second), masks[1]);
        _mm_storeu_si128((__m128i *)(to + i * to_step), lane);
    }
}

TL_AVX2 static void shuffle_rows(const row_shuffle *shuffle, const tl_grid *g) {
    if (shuffle->windows == 1)
        shuffle_steps(shuffle, g, 1);
    else
        shuffle_steps(shuffle, g, 2);
}

/* Each of these shuffles what it can, and leaves the rest in `g`. */
static bool shuffle_short_rows(tl_grid *g) {
    row_shuffle shuffle;
    if (g->to_row != g->columns * g->size || !plan_shuffle(&shuffle, g)) return false;
    shuffle_rows(&shuffle, g);
    const int64_t done = shuffle.steps * shuffle.rows_per_step;
    if ((g->rows -= done) == 0) return true;
    g->to += done * g->to_row;
    g->from += done * g->from_row;
    return true;
}

static void shuffle_long_rows(tl_grid *g) {
    row_shuffle shuffle;
    tl_grid line = {g->to, g->from, g->columns, g->size, g->from_column, 1, 0, 0, g->size};
    if (g->columns < LEAST_SHUFFLED_ROW || !plan_shuffle(&shuffle, &line)) return;
    for (int64_t row = 0; row < g->rows; row++) {
        line.to = g->to + row * g->to_row;
        line.from = g->from + row * g->from_row;
        shuffle_rows(&shuffle, &line);
    }
    const int64_t done = shuffle.steps * shuffle.rows_per_step;
    if ((g->columns -= done) == 0) return;
    g->to += done * g->to_column;
    g->from += done * g->from_column;
}

static void copy_grid_avx2(const tl_grid *grid) {
    tl_grid rest = *grid;
    const bool may_gain =
        rest.to_column == rest.size && rest.rows * rest.columns * rest.size >= LEAST_SHUFFLED_BYTES;
    if (may_gain && !shuffle_short_rows(&rest)) shuffle_long_rows(&rest);
    if (rest.rows && rest.columns) tl_copy_grid_portable(&rest);
}

void tl_install_copy_avx2(tl_kernel_table *table) {
    if (__builtin_cpu_is("amd")) table->copy = copy_avx2;
    table->stream = tl_stream_avx2;
    table->fence = fence_avx2;
    table->fill = fill_avx2;
    table->copy_grid = copy_grid_avx2;
}
#endif
