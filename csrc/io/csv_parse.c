/* The second pass. */
#include "io/csv.h"

#include <stdlib.h>

#include "core/copy.h"
#include "core/platform.h"
#include "core/pool.h"
#include "io/csv_quick.h"

/* Rows that need a cast wait in batches of about this many values. */
enum { BATCH_VALUES = 4096 };

typedef struct {
    _Alignas(TL_CACHE_LINE) tl_csv_window window;
    tl_block values; /* a batch, then one row's span if columns are picked from it */
    tl_csv_span filled;
    tl_csv_fault fault;
} workspace;

typedef struct {
    const tl_csv_table *table;
    const tl_csv_chunk *chunks;
    const tl_medium *medium;
    char *to;
    tl_dtype wide_dtype;
    tl_csv_range range;
    int64_t batch_rows;
    bool *is_kept; /* for each cell up to the span's end; NULL if all of the span is */
    workspace seats[TL_CSV_MAX_THREADS];
} parse_job;

TL_ALWAYS_INLINE const char *quick_value(const char *at, int mark, tl_csv_range range, bool is_real,
                                         tl_csv_value *value) {
    if (is_real) return tl_quick_float(at, mark, &value->real);
    at = tl_quick_integer(at, &value->integer);
    const uint64_t reach = (range.highest & INT64_MAX) - (uint64_t)range.lowest;
    return at && (uint64_t)value->integer - (uint64_t)range.lowest <= reach ? at : NULL;
}

/* Reads up to `count` cells for as long as they are plain numbers. Returns how many it read. */
TL_ALWAYS_INLINE int64_t read_plain_cells(const parse_job *job, tl_csv_cursor *cursor,
                                          tl_csv_value *values, int64_t count, bool is_real) {
    const tl_csv_dialect dialect = job->table->dialect;
    const tl_csv_range range = job->range;
    const int mark = dialect.decimal == dialect.delimiter ? TL_CSV_NO_MARK : dialect.decimal;
    const char *at = cursor->at;
    tl_csv_value *value = values;
    for (; value < values + count; value++) {
        while (__builtin_expect(*at == ' ', false)) at++;
        const char *end = quick_value(at, mark, range, is_real, value);
        if (!end) break;
        if (*end != dialect.delimiter) {
            if (!tl_csv_is_line_end(*end)) break;
            *cursor = (tl_csv_cursor){end, cursor->end, true};
            return value + 1 - values;
        }
        at = end + 1;
    }
    cursor->at = at;
    return value - values;
}

/* Functions of their own, so that the loops have all the registers. */
__attribute__((noinline)) static int64_t
read_plain_reals(const parse_job *job, tl_csv_cursor *cursor, tl_csv_value *values, int64_t count) {
    return read_plain_cells(job, cursor, values, count, true);
}

__attribute__((noinline)) static int64_t read_plain_integers(const parse_job *job,
                                                             tl_csv_cursor *cursor,
                                                             tl_csv_value *values, int64_t count) {
    return read_plain_cells(job, cursor, values, count, false);
}

static tl_csv_problem read_cell(const parse_job *job, const tl_csv_cell *cell,
                                tl_csv_value *value) {
    const tl_csv_table *table = job->table;
    const bool is_real = job->wide_dtype == TL_FLOAT64;
    if (quick_value(cell->start, table->dialect.decimal, job->range, is_real, value) == cell->end)
        return TL_CSV_FINE;
    tl_csv_problem problem = tl_csv_read_value(cell, table->dialect.decimal, table->dtype, value);
    if (problem != TL_CSV_MISSING) return problem;
    if (table->missing) *value = *table->missing;
    return table->missing || is_real ? TL_CSV_FINE : problem;
}

static tl_csv_problem note_margin(const tl_csv_table *table, workspace *seat, int64_t column) {
    if (column >= table->room) return TL_CSV_TOO_MANY_CELLS;
    seat->filled.first = tl_min(seat->filled.first, column);
    seat->filled.end = tl_max(seat->filled.end, column + 1);
    return TL_CSV_FINE;
}

static const char *fail_row(workspace *seat, tl_csv_problem problem, const char *row,
                            tl_csv_cell culprit, int64_t column) {
    const tl_csv_window *window = &seat->window;
    seat->fault = (tl_csv_fault){problem, tl_csv_position(window, row),
                                 tl_csv_position(window, culprit.start),
                                 tl_csv_position(window, culprit.end), column};
    return NULL;
}

/* How many cells in a row, from this one, are to be read as numbers. */
static int64_t kept_run(const parse_job *job, int64_t column) {
    const tl_csv_span span = job->table->span;
    if (column < span.first || column >= span.end) return 0;
    return job->is_kept ? job->is_kept[column] : span.end - column;
}

/* Sets the values of the span's kept cells. Returns the row's line end, or NULL with a fault. */
static const char *parse_row(const parse_job *job, workspace *seat, const char *row,
                             tl_csv_value *values) {
    const tl_csv_table *table = job->table;
    const tl_csv_span span = table->span;
    tl_csv_cursor cursor = {.at = row, .end = seat->window.end};
    int64_t column = 0;
    while (!cursor.row_is_over) {
        const int64_t run = kept_run(job, column);
        if (run) {
            tl_csv_value *first = &values[column - span.first];
            const int64_t count = job->wide_dtype == TL_FLOAT64
                                      ? read_plain_reals(job, &cursor, first, run)
                                      : read_plain_integers(job, &cursor, first, run);
            column += count;
            if (count == run) continue;
        }
        tl_csv_cell cell;
        if (!tl_csv_next_cell(&table->dialect, &cursor, &cell)) break;
        tl_csv_problem problem = TL_CSV_FINE;
        if (cell.runaway)
            problem = TL_CSV_RUNAWAY_QUOTE;
        else if (run)
            problem = read_cell(job, &cell, &values[column - span.first]);
        else if (cell.start < cell.end && (column < span.first || column >= span.end))
            problem = note_margin(table, seat, column);
        if (problem) return fail_row(seat, problem, row, cell, column);
        column++;
    }
    if (column >= span.end) return cursor.at;
    return fail_row(seat, TL_CSV_TOO_FEW_CELLS, row, (tl_csv_cell){.start = row, .end = cursor.at},
                    column);
}

static const char *skip_blank_rows(const tl_csv_dialect *dialect, const char *at, const char *end) {
    while (at < end && tl_csv_row_is_blank(dialect, at, end))
        at = (tl_csv_is_line_end(*at) ? at : tl_csv_row_end(dialect, at, end)) + 1;
    return at;
}

/* Parses `count` rows from `*at`, and moves it past them. */
static tl_status parse_rows(const parse_job *job, workspace *seat, const char **at, int64_t count,
                            tl_csv_value *values, tl_error *error) {
    const tl_csv_table *table = job->table;
    const int64_t width = tl_csv_width(table);
    tl_csv_value *unpicked = (tl_csv_value *)seat->values.data + job->batch_rows * width;
    const char *row = *at;
    for (int64_t done = 0; done < count; done++, values += width) {
        row = skip_blank_rows(&table->dialect, row, seat->window.end);
        if (row >= seat->window.end)
            return tl_fail(error, TL_ERROR_FORMAT, "the file changed while it was being read");
        const char *row_end = parse_row(job, seat, row, table->columns ? unpicked : values);
        if (!row_end) return tl_fail(error, TL_ERROR_FORMAT, "a row is malformed");
        for (int64_t i = 0; table->columns && i < width; i++)
            values[i] = unpicked[table->columns[i] - table->span.first];
        row = row_end + 1;
    }
    *at = row;
    return TL_OK;
}

static tl_status cast_values(const parse_job *job, char *to, tl_csv_value *values, int64_t count,
                             tl_error *error) {
    const int64_t itemsize = tl_itemsize(job->table->dtype), wide_size = sizeof *values;
    return tl_copy(&(tl_array){to, job->table->dtype, 1, &count, &itemsize},
                   &(tl_array){(char *)values, job->wide_dtype, 1, &count, &wide_size}, NULL,
                   error);
}

static tl_status fill_chunk(const parse_job *job, workspace *seat, const tl_csv_chunk *chunk,
                            tl_error *error) {
    const tl_csv_table *table = job->table;
    const int64_t width = tl_csv_width(table), row_nbytes = width * tl_itemsize(table->dtype);
    const int64_t scratch_values = job->batch_rows * width + (table->columns ? table->span.end : 0);
    if ((!seat->values.data &&
         tl_block_allocate(&seat->values, scratch_values * (int64_t)sizeof(tl_csv_value), false,
                           error)) ||
        tl_csv_window_load(&seat->window, job->medium, chunk->start, chunk->end - chunk->start,
                           error))
        return error->status;

    const char *at = seat->window.start;
    char *to = job->to ? job->to + chunk->first_row * row_nbytes : NULL;
    if (!job->batch_rows) return parse_rows(job, seat, &at, chunk->rows, (tl_csv_value *)to, error);
    tl_csv_value *batch = (tl_csv_value *)seat->values.data;
    for (int64_t done = 0; done < chunk->rows; done += job->batch_rows) {
        const int64_t count = tl_min(chunk->rows - done, job->batch_rows);
        if (parse_rows(job, seat, &at, count, batch, error) ||
            (to && cast_values(job, to + done * row_nbytes, batch, count * width, error)))
            return error->status;
    }
    return TL_OK;
}

static tl_status parse_chunk(void *context, int64_t index, int seat, tl_error *error) {
    parse_job *job = context;
    const tl_csv_chunk *chunk = &job->chunks[index];
    if (!chunk->rows || !fill_chunk(job, &job->seats[seat], chunk, error)) return TL_OK;
    error->item = seat;
    return error->status;
}

tl_status tl_csv_parse(tl_csv_reader *reader, const tl_medium *medium, char *to,
                       tl_interrupt *interrupt, tl_error *error) {
    const tl_csv_table *table = &reader->table;
    parse_job job = {.table = table, .chunks = reader->chunks, .medium = medium, .to = to};
    job.wide_dtype = tl_csv_is_real(table->dtype) ? TL_FLOAT64
                     : table->dtype == TL_UINT64  ? TL_UINT64
                                                  : TL_INT64;
    if (job.wide_dtype != TL_FLOAT64) job.range = tl_csv_range_of(table->dtype);
    if (!to || table->dtype != job.wide_dtype)
        job.batch_rows = tl_ceil_div(BATCH_VALUES, tl_max(tl_csv_width(table), 1));
    if (table->columns) {
        job.is_kept = calloc((size_t)table->span.end, sizeof *job.is_kept);
        if (!job.is_kept) return tl_fail_memory(error, table->span.end);
        for (int64_t i = 0; i < table->column_count; i++) job.is_kept[table->columns[i]] = true;
    }
    const int threads = (int)tl_min(tl_pool_threads(), TL_CSV_MAX_THREADS);
    for (int seat = 0; seat < threads; seat++) job.seats[seat].filled = table->span;
    tl_decimal_init();

    const tl_status status =
        tl_pool_run(&(tl_job){parse_chunk, &job, reader->chunk_count, threads, interrupt}, error);
    if (status && error->item >= 0) reader->fault = job.seats[error->item].fault;
    reader->filled = table->span;
    for (workspace *seat = job.seats; seat < job.seats + threads; seat++) {
        reader->filled.first = tl_min(reader->filled.first, seat->filled.first);
        reader->filled.end = tl_max(reader->filled.end, seat->filled.end);
        tl_block_free(&seat->window.block);
        tl_block_free(&seat->values);
    }
    free(job.is_kept);
    return status;
}
