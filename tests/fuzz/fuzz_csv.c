/* libFuzzer target: the CSV parser. The first bytes choose the options. In tiny chunks and with
 * each set of kernels it must agree with a plain cell-by-cell reading, and that with strtod. */
#include <stdlib.h>

#include "core/copy.h"
#include "core/pool.h"
#include "core/runtime.h"
#include "io/csv.h"
#include "kernels/decimal.h"

enum { OPTION_BYTES = 6, MAX_WIDTH = 17 };

typedef struct {
    tl_number value, imaginary;
} element;

typedef struct {
    int64_t rows;
    bool failed;
    int64_t failed_row_start;
    element *values;
} reading;

static void require(bool condition) {
    if (!condition) abort();
}

static void check_with_strtod(const tl_csv_cell *cell, double value) {
    const size_t size = (size_t)(cell->end - cell->start);
    char *text = strndup(cell->start, size), *end;
    require(text);
    const tl_number expected = {.real = strtod(text, &end)}, found = {.real = value};
    require(end != text + size || expected.integer == found.integer);
    free(text);
}

static bool is_kept(const tl_csv_table *table, int64_t column) {
    for (int64_t i = 0; table->columns && i < table->column_count; i++)
        if (table->columns[i] == column) return true;
    return !table->columns && column >= table->span.first && column < table->span.end;
}

static bool read_row(const tl_csv_table *table, const tl_csv_range *range, tl_csv_cursor *cursor,
                     element *to) {
    element values[MAX_WIDTH] = {0};
    int64_t column = 0;
    for (tl_csv_cell cell; tl_csv_next_cell(&table->dialect, cursor, &cell); column++) {
        tl_csv_kind_of(&cell);
        if (cell.runaway || (column >= table->room && cell.start < cell.end)) return false;
        if (!is_kept(table, column)) continue;
        tl_number *value = &values[column].value;
        const tl_csv_problem problem = tl_csv_read_value(&cell, table->dialect.decimal, range,
                                                         value, &values[column].imaginary);
        if (problem == TL_CSV_MISSING && table->missing)
            *value = *table->missing;
        else if (problem && (problem != TL_CSV_MISSING || !range->is_real))
            return false;
        else if (!problem && table->dtype == TL_FLOAT64 && table->dialect.decimal == '.')
            check_with_strtod(&cell, value->real);
    }
    for (int64_t i = 0; column >= table->span.end && i < tl_csv_width(table); i++)
        to[i] = values[table->columns ? table->columns[i] : table->span.first + i];
    return column >= table->span.end;
}

static reading read_plainly(const tl_csv_table *table, const tl_source *source) {
    const tl_csv_range range = tl_csv_range_of(table->dtype);
    tl_csv_window window = {0};
    tl_error error;
    reading result = {.values = calloc((size_t)table->size + 1, MAX_WIDTH * sizeof(element))};
    require(result.values && !tl_csv_window_load(&window, source, 0, table->size, &error));
    for (const char *row = window.start; row < window.end && result.rows < table->max_rows;) {
        const tl_csv_row found = tl_csv_examine_row(&table->dialect, row, window.end);
        if ((found.end < window.end || table->is_whole) && found.kind != TL_ROW_SKIPPED) {
            tl_csv_cursor cursor = {.at = row, .end = window.end};
            result.failed_row_start = row - window.start;
            result.failed = found.kind == TL_ROW_DOUBTFUL ||
                            !read_row(table, &range, &cursor,
                                      result.values + result.rows++ * tl_csv_width(table));
            if (result.failed) break;
            require(cursor.at == found.end);
        }
        row = found.end + 1;
    }
    tl_block_free(&window.block);
    return result;
}

static bool is_same(const char *found, element expected, tl_dtype dtype) {
    const int64_t one = 1;
    element cast = expected;
    tl_error error;
    if (dtype == TL_FLOAT16)
        require(!tl_copy(&(tl_array){(char *)&cast, dtype, 0, &one, &one},
                         &(tl_array){(char *)&expected, TL_FLOAT64, 0, &one, &one}, NULL, &error));
    return memcmp(found, &cast, (size_t)tl_itemsize(dtype)) == 0;
}

static void compare(const tl_csv_table *table, const tl_source *source, const reading *expected) {
    tl_csv_reader reader = {.table = *table};
    tl_error error;
    require(!tl_csv_count(&reader, source, NULL, &error));
    const int64_t count = reader.rows * tl_csv_width(table), itemsize = tl_itemsize(table->dtype);
    char *to = tl_csv_can_be_full(&reader) ? malloc((size_t)(count * itemsize) + !count) : NULL;
    const tl_status status = tl_csv_parse(&reader, source, to, NULL, &error);
    if (expected->failed) {
        require(status && reader.fault.problem);
        require(reader.fault.row_start == expected->failed_row_start);
        require(reader.fault.start <= reader.fault.end && reader.fault.end <= table->size);
    } else {
        require(!status && to && reader.rows == expected->rows);
        for (int64_t i = 0; i < count; i++)
            require(is_same(to + i * itemsize, expected->values[i], table->dtype));
    }
    free(to);
    tl_csv_free(&reader);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const tl_dtype dtypes[] = {TL_FLOAT64, TL_FLOAT16, TL_COMPLEX128, TL_INT64,
                                      TL_UINT64,  TL_INT8,    TL_UINT32,     TL_BOOL};
    static const int marks[] = {'.', '.', ',', TL_NO_MARK};
    static tl_kernel_table kernels[2];
    tl_error error;
    if (!kernels[0].name) {
        require(!tl_runtime_init(&error) && tl_kernels_select(&kernels[0], NULL) &&
                tl_kernels_select(&kernels[1], "portable"));
        tl_pool_set_threads(1);
        tl_decimal_init();
    }
    if (size < OPTION_BYTES) return 0;

    const int64_t width = (1 + data[1] % 4) * (data[1] & 64 ? 4 : 1), first = data[1] >> 2 & 1;
    const int64_t columns[] = {first + data[2] % width, first + (data[2] >> 2) % width};
    tl_csv_table table = {
        .dialect = {",;\t "[data[0] % 4], marks[data[0] >> 2 & 3], first + width, data[0] >> 7},
        .dtype = dtypes[data[0] >> 4 & 7],
        .size = (int64_t)size - OPTION_BYTES,
        .is_whole = !(data[1] & 8),
        .max_rows = data[3] & 128 ? data[3] & 15 : INT64_MAX,
        .span = {first, first + width},
        .room = first + width + (data[1] >> 4 & 1),
        .columns = data[2] & 128 ? columns : NULL,
        .column_count = (data[2] >> 4) % 3,
        .missing = data[1] & 32 ? &(tl_number){.integer = 1} : NULL};
    const tl_source source = {.memory = (char *)data + OPTION_BYTES};
    const reading expected = read_plainly(&table, &source);
    for (int i = 0; i < 2; i++) {
        tl_kernels = kernels[i];
        table.chunk_size = data[4 + i] & 128 ? TL_CSV_CHUNK : 1 + data[4 + i];
        compare(&table, &source, &expected);
    }
    free(expected.values);
    return 0;
}
