/* Reads the rows of a CSV table into memory on all cores. Its layout is worked out beforehand.
 *
 * There are two passes over the text, a chunk at a time. The first counts each chunk's rows, so
 * that the caller can allocate the result exactly and the second can parse every chunk into its
 * place. Neither the result nor the fault reported depends on the threads or on the chunk size. */
#ifndef TL_IO_CSV_H
#define TL_IO_CSV_H

#include "core/allocator.h"
#include "io/csv_rows.h"
#include "io/csv_values.h"
#include "io/source.h"

enum { TL_CSV_CHUNK = 256 << 10, TL_CSV_MAX_ROW = 256 << 20, TL_CSV_MAX_THREADS = 32 };

/* Cells [first, end) of each row. */
typedef struct {
    int64_t first, end;
} tl_csv_span;

typedef struct {
    tl_csv_dialect dialect; /* its width is the end of `span` */
    tl_dtype dtype;
    int64_t size;  /* of the text, which starts at a row */
    bool is_whole; /* if not, a last row without a line end is left out */
    int64_t max_rows, chunk_size;

    /* Every row must reach the end of `span`. Other cells below `room` are a margin, thought to be
     * empty; those from `room` on must be. */
    tl_csv_span span;
    int64_t room;

    /* The cells to keep, all within `span`, in any order; NULL for the whole span. The others may
     * hold anything. */
    const int64_t *columns;
    int64_t column_count;

    const tl_number *missing; /* NULL for NaN, or for an error in a dtype that has none */
} tl_csv_table;

/* Positions are in the text. `start` and `end` enclose the cell at fault, or else the row. */
typedef struct {
    tl_csv_problem problem;
    int64_t row_start, start, end, column;
} tl_csv_fault;

/* Whole lines, of which `rows` are not skipped. */
typedef struct {
    int64_t start, end, rows, first_row;
} tl_csv_chunk;

/* Set `table` and zero the rest. */
typedef struct {
    tl_csv_table table;
    int64_t rows;
    tl_csv_span filled; /* the table's span, widened to any margin cells that were not empty */
    tl_csv_fault fault; /* with a TL_ERROR_FORMAT, unless its problem is TL_CSV_FINE */

    tl_csv_chunk *chunks;
    int64_t chunk_count;
} tl_csv_reader;

/* Sets `rows`. */
tl_status tl_csv_count(tl_csv_reader *reader, const tl_source *source, tl_interrupt *interrupt,
                       tl_error *error);

/* False if the text is too short for so many rows of this width. tl_csv_parse is then sure to fail,
 * and needs no memory to say where. */
static inline bool tl_csv_can_be_full(const tl_csv_reader *reader) {
    return reader->rows <= (reader->table.size + 1) / reader->table.span.end;
}

static inline int64_t tl_csv_width(const tl_csv_table *table) {
    return table->columns ? table->column_count : table->span.end - table->span.first;
}

/* Writes rows x tl_csv_width() elements to `to`, unless it is NULL, and sets `filled`. */
tl_status tl_csv_parse(tl_csv_reader *reader, const tl_source *source, char *to,
                       tl_interrupt *interrupt, tl_error *error);

void tl_csv_free(tl_csv_reader *reader);

/* Part of the text, padded as csv_cells.h requires. A zeroed one is empty. */
typedef struct {
    tl_block block;
    int64_t position;
    const char *start, *end;
} tl_csv_window;

tl_status tl_csv_window_load(tl_csv_window *window, const tl_source *source, int64_t position,
                             int64_t size, tl_error *error);

static inline int64_t tl_csv_position(const tl_csv_window *window, const char *at) {
    return window->position + (at - window->start);
}

#endif
