/* Offsets, gathers, scatters and joins that are large enough for threads. */
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "core/gather.h"
#include "core/join.h"
#include "core/offsets.h"

enum { TOTAL_BYTES = 2 << 20 };

static int64_t random_width(int round) {
    return round < 20 ? round + 1 : 1 + random_below(round < 40 ? 140 : 9000);
}

TEST(rows_of_any_width_are_gathered_and_the_last_scattered_one_wins) {
    for (int round = 0; round < 60; round++) {
        const int64_t width = random_width(round), rows = tl_min(TOTAL_BYTES / width, 70000);
        const int64_t shape[] = {rows, width}, strides[] = {width, 1};
        char *table = random_block(rows * width), *packed = random_block(rows * width);
        int64_t *positions = malloc((size_t)rows * 8), *offsets = malloc((size_t)rows * 8);
        CHECK(positions && offsets);
        for (int64_t i = 0; i < rows; i++) positions[i] = random_below(rows);

        tl_error error;
        tl_array index = {(char *)positions, TL_INT64, 1, shape, (int64_t[]){8}};
        const tl_positions picks = {index, {0, 1, shape, strides}, TL_BOUNDS_RAISE};
        CHECK(!tl_offsets_of_positions(offsets, &picks, NULL, &error));
        tl_array whole = {table, TL_UINT8, 2, shape, strides};
        tl_array batch = {packed, TL_UINT8, 2, shape, strides};
        tl_selection chosen = {
            {table, TL_UINT8, 2, shape, (int64_t[]){0, 1}},
            {(char *)offsets, TL_INT64, 2, (int64_t[]){rows, 1}, (int64_t[]){8, 0}},
            whole};
        CHECK(!tl_gather(&batch, &chosen, NULL, &error));
        for (int64_t i = 0; i < rows; i++)
            CHECK(!memcmp(packed + i * width, table + positions[i] * width, (size_t)width));

        char *expected = random_block(rows * width);
        if (width <= TL_MOST_RUN_BYTES) {
            CHECK(!tl_gather_rows(expected, &whole, width, &picks, NULL, &error));
            CHECK(!memcmp(expected, packed, (size_t)(rows * width)));
        }
        memcpy(expected, table, (size_t)(rows * width));
        random_bytes(packed, rows * width);
        for (int64_t i = 0; i < rows; i++)
            memcpy(expected + positions[i] * width, packed + i * width, (size_t)width);
        CHECK(!tl_scatter(&chosen, batch, NULL, &error));
        CHECK(!memcmp(table, expected, (size_t)(rows * width)));
        free(expected);
        free(offsets);
        free(positions);
        free(packed);
        free(table);
    }
}

TEST(a_mask_that_changes_after_it_is_counted_gives_only_offsets_in_bounds) {
    const int64_t size = 300001, stride = 1;
    char *flags = random_block(size);
    const tl_array mask = {flags, TL_BOOL, 1, &size, &stride};
    for (int later = 0; later < 2; later++) {
        tl_mask_counts counts;
        tl_error error;
        for (int64_t i = 0; i < size; i++) flags[i] = (char)(i % 3 == 0);
        CHECK(!tl_count_mask(&counts, &mask, NULL, &error) && counts.total == 100001);
        memset(flags, later, (size_t)size);
        int64_t *offsets = (int64_t *)random_block(counts.total * 8);
        CHECK(!tl_offsets_of_mask(offsets, &mask, &counts, (tl_axes){0, 1, &size, &stride}, NULL,
                                  &error));
        for (int64_t i = 0; i < counts.total; i++) CHECK(offsets[i] >= 0 && offsets[i] < size);
        CHECK(!tl_mask_coordinates(&offsets, &mask, &counts, NULL, &error));
        for (int64_t i = 0; i < counts.total; i++) CHECK(offsets[i] >= 0 && offsets[i] < size);
        free(offsets);
    }
    free(flags);
}

TEST(columns_of_unequal_widths_are_joined) {
    enum { ROWS = 700, PARTS = 90 };
    int64_t shapes[PARTS][2], width = 0;
    for (int i = 0; i < PARTS; width += shapes[i++][1]) {
        shapes[i][0] = ROWS;
        shapes[i][1] = random_below(100);
    }
    const int64_t shape[] = {ROWS, width}, strides[] = {width, 1};
    char *source = random_block(ROWS * width), *target = random_block(ROWS * width);
    tl_array parts[PARTS];
    for (int64_t i = 0, column = 0; i < PARTS; column += shapes[i++][1])
        parts[i] = (tl_array){source + column, TL_UINT8, 2, shapes[i], strides};
    tl_error error;
    CHECK(
        !tl_join(&(tl_array){target, TL_UINT8, 2, shape, strides}, parts, PARTS, 1, NULL, &error));
    CHECK(!memcmp(target, source, (size_t)(ROWS * width)));
    free(target);
    free(source);
}
