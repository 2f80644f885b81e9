/* The first pass. A line end may lie within quotes, which only the text before it can tell. So each
 * chunk is counted on the guess that its first line end ends a row; the guesses are then checked in
 * order, and a chunk that guessed wrong is counted again. */
#include "io/csv.h"

#include <stdlib.h>
#include <string.h>

#include "core/layout.h"
#include "core/pool.h"
#include "kernels/decimal.h"

/* A wrong guess can make a row of all the rest of the text, so a guess gives up early. */
enum { MAX_GUESSED_ROW = 4 << 20, NO_GUESS = -1 };

typedef struct {
    tl_csv_reader *reader;
    const tl_source *source;
    int64_t first_chunk;
    tl_csv_window windows[TL_CSV_MAX_THREADS];
} count_job;

tl_status tl_csv_window_load(tl_csv_window *window, const tl_source *source, int64_t position,
                             int64_t size, tl_error *error) {
    if (window->block.nbytes < size + TL_TEXT_PADDING) {
        tl_block_free(&window->block);
        if (tl_block_allocate(&window->block, size + size / 8 + TL_TEXT_PADDING, false, error))
            return error->status;
    }
    window->position = position;
    window->start = window->block.data;
    window->end = window->start + size;
    memset(window->block.data + size, '\n', TL_TEXT_PADDING);
    return tl_source_read(source, position, size, window->block.data, error);
}

static tl_status load(const count_job *job, tl_csv_window *window, int64_t position, int64_t size,
                      tl_error *error) {
    size = tl_min(size, job->reader->table.size - position);
    return tl_csv_window_load(window, job->source, position, size, error);
}

/* The rows that start before this belong to the chunk, or to an earlier one. */
static int64_t chunk_limit(const tl_csv_table *table, int64_t index) {
    return tl_min((index + 1) * table->chunk_size, table->size);
}

/* Enough past the limit to finish most rows. */
static int64_t overhang(const tl_csv_table *table) { return table->chunk_size / 64 + 1; }

/* Adds rows to `chunk` from its end, which is in the window, up to `limit` or `max_rows`. It stops
 * short of both only at a row of over `max_size` bytes. */
static tl_status count_rows(const count_job *job, tl_csv_window *window, tl_csv_chunk *chunk,
                            int64_t limit, int64_t max_rows, int64_t max_size, tl_error *error) {
    const tl_csv_table *table = &job->reader->table;
    int64_t position = chunk->end, rows = 0, last_size = 0;
    while (position < limit && rows < max_rows) {
        const char *start = window->start + (position - window->position);
        const tl_csv_row row = tl_csv_row_at(&table->dialect, start, window->end);
        const int64_t size = row.end - start;
        if (size > max_size) break;
        if (row.end == window->end && position + size < table->size) {
            const int64_t likely = size < last_size ? last_size : 2 * size;
            if (load(job, window, position, tl_min(likely, max_size) + overhang(table), error))
                return error->status;
            continue;
        }
        if ((row.end < window->end || table->is_whole) && row.kind != TL_ROW_SKIPPED) {
            rows++;
            last_size = size;
        }
        position += size + 1;
    }
    chunk->end = tl_min(position, table->size);
    chunk->rows = rows;
    return TL_OK;
}

static tl_status guess_chunk(void *context, int64_t index, int thread, tl_error *error) {
    count_job *job = context;
    const tl_csv_table *table = &job->reader->table;
    tl_csv_window *window = &job->windows[thread];
    index += job->first_chunk;
    const int64_t from = tl_max(index * table->chunk_size - 1, 0),
                  limit = chunk_limit(table, index);
    if (load(job, window, from, limit - from + overhang(table), error)) return error->status;
    const int64_t start = index ? tl_csv_position(window, tl_csv_line_end(window->start)) + 1 : 0;
    tl_csv_chunk *chunk = &job->reader->chunks[index];
    *chunk = (tl_csv_chunk){.start = start, .end = start};
    if (count_rows(job, window, chunk, limit, INT64_MAX, MAX_GUESSED_ROW, error))
        return error->status;
    if (chunk->end < limit) chunk->start = NO_GUESS;
    return TL_OK;
}

/* Accepts or redoes the next chunk's count. */
static tl_status settle_chunk(count_job *job, tl_error *error) {
    tl_csv_reader *reader = job->reader;
    const tl_csv_table *table = &reader->table;
    const int64_t index = reader->chunk_count++, limit = chunk_limit(table, index),
                  wanted = table->max_rows - reader->rows;
    tl_csv_chunk *chunk = &reader->chunks[index];
    const int64_t start = index ? chunk[-1].end : 0;
    if (chunk->start != start || chunk->rows > wanted) {
        *chunk = (tl_csv_chunk){.start = start, .end = start};
        if (start < limit &&
            (load(job, job->windows, start, limit - start + overhang(table), error) ||
             count_rows(job, job->windows, chunk, limit, wanted, TL_CSV_MAX_ROW, error)))
            return error->status;
    }
    chunk->first_row = reader->rows;
    reader->rows += chunk->rows;
    if (chunk->end >= limit || chunk->rows == wanted) return TL_OK;
    reader->fault = (tl_csv_fault){TL_CSV_ROW_TOO_LONG, chunk->end, chunk->end, table->size, 0};
    return tl_fail(error, TL_ERROR_FORMAT, "a row is too long");
}

tl_status tl_csv_count(tl_csv_reader *reader, const tl_source *source, tl_interrupt *interrupt,
                       tl_error *error) {
    const tl_csv_table *table = &reader->table;
    const int64_t total = tl_ceil_div(table->size, table->chunk_size);
    reader->chunks = calloc((size_t)total + 1, sizeof *reader->chunks);
    if (!reader->chunks) return tl_fail_memory(error, total * (int64_t)sizeof *reader->chunks);

    tl_decimal_init();
    count_job job = {.reader = reader, .source = source};
    const int threads = (int)tl_min(tl_pool_threads(), TL_CSV_MAX_THREADS);
    tl_status status = TL_OK;
    while (!status && reader->chunk_count < total && reader->rows < table->max_rows) {
        /* In growing batches, so that a few rows of a long file cost little. */
        job.first_chunk = reader->chunk_count;
        const int64_t batch = table->max_rows < table->size ? job.first_chunk + 1 : total,
                      count = tl_min(batch, total - job.first_chunk);
        status =
            tl_pool_run_in_order(&(tl_job){guess_chunk, &job, count, threads, interrupt}, error);
        for (int64_t i = 0; !status && i < count && reader->rows < table->max_rows; i++)
            status = settle_chunk(&job, error);
    }
    for (int thread = 0; thread < threads; thread++) tl_block_free(&job.windows[thread].block);
    return status;
}

void tl_csv_free(tl_csv_reader *reader) {
    free(reader->chunks);
    reader->chunks = NULL;
}
