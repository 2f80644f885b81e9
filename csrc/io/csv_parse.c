/* The second pass. */
#include "io/csv.h"

#include <math.h>
#include <stdlib.h>

#include "core/copy.h"
#include "core/pool.h"
#include "kernels/digits.h"
#include "kernels/kernels.h"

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
    const tl_source *source;
    char *to;
    tl_dtype wide_dtype;
    tl_csv_range range;
    tl_number_format format;
    int64_t batch_rows;
    int64_t imaginary; /* in a workspace, how far each value is from its imaginary part; or 0 */
    int32_t *runs;     /* see run_at; NULL if all of the span is kept */
    workspace workspaces[TL_CSV_MAX_THREADS];
} parse_job;

static bool read_plain_cell(const parse_job *job, const tl_csv_cell *cell, tl_number *value) {
    const tl_number_format *format = &job->format;
    const int mark = job->table->dialect.decimal;
    return tl_read_number(cell->start, mark, format->is_real, value) == cell->end &&
           (format->is_real
                ? fabs(value->real) < format->limit
                : value->integer >= format->lowest && value->integer <= format->highest);
}

static tl_csv_problem read_cell(const parse_job *job, const tl_csv_cell *cell, tl_number *value) {
    const tl_csv_table *table = job->table;
    if (read_plain_cell(job, cell, value)) return TL_CSV_FINE;
    tl_csv_problem problem =
        tl_csv_read_value(cell, table->dialect.decimal, &job->range, value, value + job->imaginary);
    if (problem != TL_CSV_MISSING) return problem;
    if (table->missing) *value = *table->missing;
    return table->missing || job->format.is_real ? TL_CSV_FINE : problem;
}

static tl_csv_problem note_margin(const tl_csv_table *table, workspace *space, int64_t column) {
    if (column >= table->room) return TL_CSV_TOO_MANY_CELLS;
    space->filled.first = tl_min(space->filled.first, column);
    space->filled.end = tl_max(space->filled.end, column + 1);
    return TL_CSV_FINE;
}

static tl_status fail_row(workspace *space, tl_csv_problem problem, const tl_number_scan *scan,
                          tl_csv_cell culprit, tl_error *error) {
    const tl_csv_window *window = &space->window;
    space->fault = (tl_csv_fault){problem, tl_csv_position(window, scan->row),
                                  tl_csv_position(window, culprit.start),
                                  tl_csv_position(window, culprit.end), scan->column};
    return tl_fail(error, TL_ERROR_FORMAT, "a row is malformed");
}

/* How many cells in a row, from this one, are kept; or negated, left out. 0 outside the span. */
static int64_t run_at(const parse_job *job, int64_t column) {
    const tl_csv_span span = job->table->span;
    if (column < span.first || column >= span.end) return 0;
    return job->runs ? job->runs[column] : span.end - column;
}

/* Takes the scan to the start of the next row, setting the kept cells among the span's `values`. */
static tl_status finish_row(const parse_job *job, workspace *space, tl_number_scan *scan,
                            tl_number *values, tl_error *error) {
    const tl_csv_table *table = job->table;
    const tl_csv_span span = table->span;
    tl_csv_cursor cursor = {.at = scan->at, .end = scan->end};
    for (tl_csv_cell cell; tl_csv_next_cell(&table->dialect, &cursor, &cell);) {
        const int64_t column = scan->column;
        tl_csv_problem problem = TL_CSV_FINE;
        if (cell.runaway)
            problem = TL_CSV_RUNAWAY_QUOTE;
        else if (run_at(job, column) > 0)
            problem = read_cell(job, &cell, &values[column - span.first]);
        else if (cell.start < cell.end && (column < span.first || column >= span.end))
            problem = note_margin(table, space, column);
        if (problem) return fail_row(space, problem, scan, cell, error);

        scan->column++;
        if (cursor.row_is_over) break;
        if (run_at(job, scan->column) < 0)
            scan->column += tl_csv_skip_cells(&table->dialect, &cursor, -run_at(job, scan->column));
        const int64_t run = run_at(job, scan->column);
        if (run <= 0) continue;
        scan->at = cursor.at;
        scan->to = &values[scan->column - span.first];
        scan->to_end = scan->to + run;
        tl_kernels.read_numbers(scan, &job->format);
        if (scan->column == 0) return TL_OK;
        cursor.at = scan->at;
    }
    if (scan->column < span.end)
        return fail_row(space, TL_CSV_TOO_FEW_CELLS, scan,
                        (tl_csv_cell){.start = scan->row, .end = cursor.at}, error);
    scan->row = scan->at = cursor.at + 1;
    scan->column = 0;
    return TL_OK;
}

/* Takes the scan past blank lines and comments. */
static tl_status start_row(const parse_job *job, workspace *space, tl_number_scan *scan,
                           tl_error *error) {
    for (scan->at = scan->row; scan->row < scan->end;) {
        if (tl_csv_starts_as_number(scan->row)) return TL_OK;
        const tl_csv_row row = tl_csv_row_at(&job->table->dialect, scan->row, scan->end);
        if (row.kind == TL_ROW_DATA) return TL_OK;
        if (row.kind == TL_ROW_DOUBTFUL)
            return fail_row(space, TL_CSV_DOUBTFUL_ROW, scan,
                            (tl_csv_cell){.start = scan->row, .end = row.end}, error);
        scan->row = scan->at = row.end + 1;
    }
    return tl_fail(error, TL_ERROR_FORMAT, "the file changed while it was being read");
}

/* Only a cell that has an imaginary part sets one, so those in `span` are zeroed afterwards. */
static void pick_columns(const parse_job *job, tl_number *span, tl_number *to) {
    const tl_csv_table *table = job->table;
    for (int64_t i = 0; i < table->column_count; i++)
        to[i] = span[table->columns[i] - table->span.first];
    if (!job->imaginary) return;
    for (int64_t i = 0; i < table->column_count; i++)
        to[job->imaginary + i] = span[job->imaginary + table->columns[i] - table->span.first];
    memset(span + job->imaginary, 0, (size_t)table->span.end * sizeof *span);
}

/* The kernel runs through whole rows for as long as it can, and each that stops it is finished
 * here, cell by cell. */
static tl_status parse_rows(const parse_job *job, workspace *space, tl_number_scan *scan,
                            int64_t count, tl_number *values, tl_error *error) {
    const tl_csv_table *table = job->table;
    const int64_t width = tl_csv_width(table);
    const bool keeps_all = !table->columns && table->span.first == 0;
    tl_number *const end = values + count * width;
    tl_number *const unpicked = (tl_number *)space->values.data + job->batch_rows * width;
    for (int64_t done = 0; keeps_all ? values < end : done < count; done++, values += width) {
        if (keeps_all && scan->at < scan->end) {
            scan->to = values;
            scan->to_end = end;
            tl_kernels.read_numbers(scan, &job->format);
            values = scan->to - scan->column;
            if (values == end) break;
        }
        if ((scan->column == 0 && start_row(job, space, scan, error)) ||
            finish_row(job, space, scan, table->columns ? unpicked : values, error))
            return error->status;
        if (table->columns) pick_columns(job, unpicked, values);
    }
    return TL_OK;
}

static tl_status cast_values(const parse_job *job, char *to, tl_number *values, int64_t count,
                             tl_error *error) {
    const int64_t itemsize = tl_itemsize(job->table->dtype), wide_size = sizeof *values;
    tl_array target = {to, job->table->dtype, 1, &count, &itemsize},
             source = {(char *)values, job->wide_dtype, 1, &count, &wide_size};
    if (!job->imaginary) return tl_copy(&target, &source, NULL, error);
    target.dtype = tl_real_dtype(job->table->dtype);
    if (tl_copy(&target, &source, NULL, error)) return error->status;
    target.data += itemsize / 2;
    source.data += job->imaginary * wide_size;
    return tl_copy(&target, &source, NULL, error);
}

static int64_t workspace_values(const parse_job *job) {
    const tl_csv_table *table = job->table;
    return job->batch_rows * tl_csv_width(table) + (table->columns ? table->span.end : 0);
}

static tl_status fill_chunk(const parse_job *job, workspace *space, const tl_csv_chunk *chunk,
                            tl_error *error) {
    const tl_csv_table *table = job->table;
    const int64_t width = tl_csv_width(table), row_nbytes = width * tl_itemsize(table->dtype);
    const int64_t nbytes = (workspace_values(job) + job->imaginary) * (int64_t)sizeof(tl_number);
    if ((!space->values.data && tl_block_allocate(&space->values, nbytes, false, error)) ||
        tl_csv_window_load(&space->window, job->source, chunk->start, chunk->end - chunk->start,
                           error))
        return error->status;

    const char *start = space->window.start;
    tl_number_scan scan = {start, start, space->window.end, .width = table->span.end};
    char *to = job->to ? job->to + chunk->first_row * row_nbytes : NULL;
    if (to && !job->batch_rows)
        return parse_rows(job, space, &scan, chunk->rows, (tl_number *)to, error);
    tl_number *batch = (tl_number *)space->values.data;
    for (int64_t done = 0; done < chunk->rows; done += job->batch_rows) {
        const int64_t count = tl_min(chunk->rows - done, job->batch_rows);
        if (job->imaginary)
            memset(batch + job->imaginary, 0, (size_t)job->imaginary * sizeof *batch);
        if (parse_rows(job, space, &scan, count, batch, error) ||
            (to && cast_values(job, to + done * row_nbytes, batch, count * width, error)))
            return error->status;
    }
    return TL_OK;
}

static tl_status parse_chunk(void *context, int64_t index, int thread, tl_error *error) {
    parse_job *job = context;
    const tl_csv_chunk *chunk = &job->chunks[index];
    if (!chunk->rows || !fill_chunk(job, &job->workspaces[thread], chunk, error)) return TL_OK;
    error->item = thread;
    return error->status;
}

static tl_number_format format_of(const tl_csv_dialect *dialect, const tl_csv_range *range) {
    return (tl_number_format){.delimiter = dialect->delimiter,
                              .mark = dialect->decimal == dialect->delimiter ? TL_NO_MARK
                                                                             : dialect->decimal,
                              .is_real = range->is_real,
                              .lowest = range->lowest,
                              .highest = (int64_t)(range->highest & INT64_MAX),
                              .limit = range->limit};
}

static int32_t *find_runs(const tl_csv_table *table) {
    int32_t *runs = calloc((size_t)table->span.end + 1, sizeof *runs);
    if (!runs) return NULL;
    for (int64_t i = 0; i < table->column_count; i++) runs[table->columns[i]] = 1;
    for (int64_t column = table->span.end - 1; column >= 0; column--)
        runs[column] = (int32_t)(runs[column] ? tl_max(runs[column + 1], 0) + 1
                                              : tl_min(runs[column + 1], 0) - 1);
    return runs;
}

tl_status tl_csv_parse(tl_csv_reader *reader, const tl_source *source, char *to,
                       tl_interrupt *interrupt, tl_error *error) {
    const tl_csv_table *table = &reader->table;
    parse_job job = {table, reader->chunks, source, to, .range = tl_csv_range_of(table->dtype)};
    job.format = format_of(&table->dialect, &job.range);
    job.wide_dtype = table->dtype == TL_UINT64 ? TL_UINT64 : TL_INT64;
    if (job.format.is_real) job.wide_dtype = TL_FLOAT64;
    if (!to || table->dtype != job.wide_dtype)
        job.batch_rows = tl_ceil_div(BATCH_VALUES, tl_max(tl_csv_width(table), 1));
    if (job.range.is_complex) job.imaginary = workspace_values(&job);
    if (table->columns && !(job.runs = find_runs(table)))
        return tl_fail_memory(error, table->span.end * (int64_t)sizeof *job.runs);
    const int threads = (int)tl_min(tl_pool_threads(), TL_CSV_MAX_THREADS);
    for (int thread = 0; thread < threads; thread++) job.workspaces[thread].filled = table->span;

    const tl_status status = tl_pool_run_in_order(
        &(tl_job){parse_chunk, &job, reader->chunk_count, threads, interrupt}, error);
    if (status && error->item >= 0) reader->fault = job.workspaces[error->item].fault;
    reader->filled = table->span;
    for (workspace *space = job.workspaces; space < job.workspaces + threads; space++) {
        reader->filled.first = tl_min(reader->filled.first, space->filled.first);
        reader->filled.end = tl_max(reader->filled.end, space->filled.end);
        tl_block_free(&space->window.block);
        tl_block_free(&space->values);
    }
    free(job.runs);
    return status;
}
