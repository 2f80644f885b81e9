#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "check.h"
#include "io/csv.h"
#include "kernels/decimal.h"

enum { ROWS = 3000, COLUMNS = 4, CELLS = ROWS * COLUMNS };

static struct {
    char data[64 * CELLS];
    int64_t size;
} text;

static const tl_source source = {.memory = text.data};

static void append(const char *more) {
    text.size = stpcpy(text.data + text.size, more) - text.data;
}

/* Appends a random number in one of several styles, and returns what strtod makes of it. */
static tl_number append_number(void) {
    const double value = (double)(random_below(2000000001) - 1000000000) / 7e3;
    const int places = (int)random_below(13);
    char cell[64];
    if (random_below(4))
        snprintf(cell, sizeof cell, "%.*f", places, value);
    else
        snprintf(cell, sizeof cell, " %.*e", places + 7, value);
    append(cell);
    return (tl_number){.real = strtod(cell, NULL)};
}

/* Rows of numbers, and then a note that looks like more rows. */
static void write_table(tl_number *values, bool with_notes) {
    text.size = 0;
    for (int cell = 1; cell <= CELLS; cell++) {
        values[cell - 1] = append_number();
        if (with_notes && cell % COLUMNS == 0) append(",\"\n1,2,3,4,\"\"\n\"");
        append(cell % COLUMNS ? "," : random_below(2) ? "\r\n" : "\n \n# a,\"b\n");
    }
}

static tl_csv_reader counted(int64_t width, int64_t chunk_size) {
    static const int64_t columns[COLUMNS] = {0, 1, 2, 3};
    tl_csv_reader reader = {.table = {.dialect = {.delimiter = ',', .decimal = '.', .width = width},
                                      .dtype = TL_FLOAT64,
                                      .size = text.size,
                                      .is_whole = true,
                                      .max_rows = INT64_MAX,
                                      .chunk_size = chunk_size,
                                      .span = {0, width},
                                      .room = width,
                                      .columns = width > COLUMNS ? columns : NULL,
                                      .column_count = COLUMNS}};
    tl_error error;
    CHECK(!tl_csv_count(&reader, &source, NULL, &error));
    CHECK(reader.rows == ROWS);
    return reader;
}

TEST(csv_values_depend_on_neither_the_chunks_nor_the_kernels) {
    static tl_number expected[CELLS], found[CELLS];
    const tl_kernel_table best = tl_kernels;
    for (int round = 0; round < 16; round++) {
        const bool with_notes = round & 1;
        CHECK(tl_kernels_select(&tl_kernels, round & 2 ? "portable" : NULL));
        write_table(expected, with_notes);
        tl_csv_reader reader = counted(COLUMNS + with_notes, 20 + 40 * round * round);
        tl_error error;
        CHECK(!tl_csv_parse(&reader, &source, (char *)found, NULL, &error));
        for (int cell = 0; cell < CELLS; cell++)
            CHECK(found[cell].integer == expected[cell].integer);
        tl_csv_free(&reader);
    }
    tl_kernels = best;
}

TEST(csv_empty_rows_and_comments_fall_on_any_chunk_border) {
    static double found[CELLS];
    text.size = 0;
    for (int row = 0; row < ROWS; row++)
        append(row % 3 ? ",\"\",,\r\n#5,6,7,8\r" : "1,2,3,4\n # \"\n");
    for (int64_t chunk_size = 1; chunk_size < 60; chunk_size++) {
        tl_csv_reader reader = counted(COLUMNS, chunk_size);
        tl_error error;
        CHECK(!tl_csv_parse(&reader, &source, (char *)found, NULL, &error));
        for (int cell = 0; cell < CELLS; cell++)
            CHECK(cell / COLUMNS % 3 ? isnan(found[cell]) : found[cell] == 1 + cell % COLUMNS);
        tl_csv_free(&reader);
    }
}

TEST(csv_text_that_changes_between_the_passes_is_refused) {
    static tl_number values[CELLS];
    write_table(values, false);
    tl_csv_reader reader = counted(COLUMNS, 4096);
    memset(text.data, '\n', (size_t)text.size);
    tl_error error;
    CHECK(tl_csv_parse(&reader, &source, (char *)values, NULL, &error));
    CHECK(strstr(error.message, "changed") && !reader.fault.problem);
    tl_csv_free(&reader);
}

TEST(decimal_estimates_are_exact_and_seldom_give_up) {
    enum { TRIALS = 200000 };
    tl_decimal_init();
    int given_up = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        const uint64_t digits = (uint64_t)random_below(INT64_MAX) * 2 >> random_below(63);
        const int exponent = (int)random_below(590) - 305;
        char text[64];
        snprintf(text, sizeof text, "%llue%d", (unsigned long long)digits, exponent);
        double value;
        if (tl_decimal_estimate(digits, exponent, &value))
            CHECK(value == strtod(text, NULL));
        else
            given_up++;
    }
    CHECK(given_up < TRIALS / 200);
}
