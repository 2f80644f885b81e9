/* Maps and reductions that are large enough for threads, against plain loops. */
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "core/functions.h"
#include "core/reduce.h"

enum { ELEMENTS = 400000 };

static int64_t random_columns(int round) { return 1 + random_below(round % 2 ? 9 : 5000); }

TEST(sums_and_positions_are_right_on_both_axes) {
    for (int round = 0; round < 24; round++) {
        const int64_t columns = random_columns(round), rows = ELEMENTS / columns;
        const int64_t shape[] = {rows, columns}, strides[] = {2 * columns, 2};
        int16_t *values = (int16_t *)random_block(2 * rows * columns);
        const tl_array source = {(char *)values, TL_INT16, 2, shape, strides};
        for (int axis = 0; axis < 2; axis++) {
            const int64_t results = shape[!axis];
            int64_t *sums = (int64_t *)random_block(8 * results);
            int64_t *positions = (int64_t *)random_block(8 * results);
            tl_error error;
            CHECK(!tl_reduce((char *)sums, TL_INT64, &source,
                             (tl_reduce_request){TL_SUM, 1u << axis, 0}, NULL, &error));
            CHECK(!tl_reduce((char *)positions, TL_INT64, &source,
                             (tl_reduce_request){TL_ARGMAX, 1u << axis, 0}, NULL, &error));
            for (int64_t i = 0; i < results; i++) {
                const int16_t *line = values + i * strides[!axis] / 2;
                int64_t sum = 0, best = 0, step = strides[axis] / 2;
                for (int64_t j = 0; j < shape[axis]; j++) {
                    sum += line[j * step];
                    if (line[j * step] > line[best * step]) best = j;
                }
                CHECK(sums[i] == sum && positions[i] == best);
            }
            free(positions);
            free(sums);
        }
        free(values);
    }
}

TEST(a_map_casts_broadcasts_and_transposes_its_inputs) {
    tl_loop_context context;
    const tl_function choose =
        tl_formula_function(&context, (tl_formula){.operation = TL_OP_CHOOSE, .dtype = TL_INT32});
    for (int round = 0; round < 12; round++) {
        const int64_t columns = random_columns(round), rows = ELEMENTS / columns;
        const int64_t shape[] = {rows, columns};
        char *flags = random_block(columns);
        int16_t *across = (int16_t *)random_block(2 * rows * columns), other = -7;
        int64_t *result = (int64_t *)random_block(8 * rows * columns);
        for (int64_t i = 0; i < columns; i++) flags[i] &= 1;
        const tl_array inputs[] = {{flags, TL_BOOL, 1, &columns, (int64_t[]){1}},
                                   {(char *)across, TL_INT16, 2, shape, (int64_t[]){2, 2 * rows}},
                                   {.data = (char *)&other, .dtype = TL_INT16}};
        const tl_array target = {(char *)result, TL_INT64, 2, shape, (int64_t[]){8 * columns, 8}};
        tl_error error;
        CHECK(!tl_map(&choose, &target, inputs, NULL, &error));
        for (int64_t row = 0; row < rows; row++)
            for (int64_t i = 0; i < columns; i++)
                CHECK(result[row * columns + i] == (flags[i] ? across[i * rows + row] : other));
        free(result);
        free(across);
        free(flags);
    }
}
