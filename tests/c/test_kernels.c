/* Each instruction set that this processor has against the portable ones, at odd sizes and
 * alignments. */
#include <fenv.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "core/copy.h"
#include "core/functions.h"
#include "core/totals.h"
#include "kernels/kernels.h"

static tl_kernel_table variants[2];

static void run_for_each_set(void (*test)(void)) {
    static const char *const SETS[] = {"portable", "avx2", "avx512", "neon"};
    CHECK(tl_kernels_select(&variants[0], "portable"));
    for (size_t i = 0; i < sizeof SETS / sizeof *SETS; i++)
        if (tl_kernels_select(&variants[1], SETS[i])) test();
}

#define KERNEL_TEST(name)                                                                          \
    static void name##_with_one_set(void);                                                         \
    TEST(name) { run_for_each_set(name##_with_one_set); }                                          \
    static void name##_with_one_set(void)

/* The same random bytes twice, one copy for each variant to write to. */
typedef struct {
    char *of[2];
    int64_t nbytes;
} targets;

static targets new_targets(int64_t nbytes) {
    targets t = {{random_block(nbytes), random_block(nbytes)}, nbytes};
    memcpy(t.of[1], t.of[0], (size_t)nbytes);
    return t;
}

static void check_same_and_free(targets t, char *source) {
    variants[1].fence();
    CHECK(memcmp(t.of[0], t.of[1], (size_t)t.nbytes) == 0);
    free(t.of[0]);
    free(t.of[1]);
    free(source);
}

TEST(an_unknown_instruction_set_is_refused) {
    tl_kernel_table table;
    CHECK(!tl_kernels_select(&table, "mmx"));
}

KERNEL_TEST(streaming_copies_agree) {
    for (int64_t nbytes = 0; nbytes < 700; nbytes++) {
        int64_t skip = random_below(64), from_skip = random_below(64);
        char *source = random_block(from_skip + nbytes);
        targets t = new_targets(skip + nbytes);
        for (int v = 0; v < 2; v++) variants[v].stream(t.of[v] + skip, source + from_skip, nbytes);
        CHECK(memcmp(t.of[0] + skip, source + from_skip, (size_t)nbytes) == 0);
        check_same_and_free(t, source);
    }
}

KERNEL_TEST(plain_copies_agree) {
    for (int64_t nbytes = 0; nbytes < 700; nbytes++) {
        int64_t skip = random_below(64);
        char *source = random_block(nbytes);
        targets t = new_targets(skip + nbytes);
        for (int v = 0; v < 2; v++) variants[v].copy(t.of[v] + skip, source, nbytes);
        CHECK(memcmp(t.of[1] + skip, source, (size_t)nbytes) == 0);
        check_same_and_free(t, source);
    }
}

/* The source has no byte to spare, so that a sanitizer sees any read beyond it. */
static void check_grid(tl_grid g) {
    const int64_t down = (g.rows - 1) * g.from_row, across = (g.columns - 1) * g.from_column;
    char *source = random_block(llabs(down) + llabs(across) + g.size);
    g.from = source - tl_min(down, 0) - tl_min(across, 0);
    targets t = new_targets((g.rows - 1) * g.to_row + (g.columns - 1) * g.to_column + g.size);
    for (int64_t row = 0; row < g.rows; row++)
        for (int64_t column = 0; column < g.columns; column++)
            memcpy(t.of[0] + row * g.to_row + column * g.to_column,
                   g.from + row * g.from_row + column * g.from_column, (size_t)g.size);
    g.to = t.of[1];
    variants[1].copy_grid(&g);
    check_same_and_free(t, source);
}

KERNEL_TEST(grids_put_items_of_any_size_in_their_places) {
    for (int round = 0; round < 8000; round++) {
        const bool has_short_rows = round % 2;
        tl_grid g = {.rows = 1 + random_below(has_short_rows ? 300 : 4),
                     .columns = 1 + random_below(has_short_rows ? 6 : 300),
                     .size = 1 + random_below(round % 16 < 2    ? 80
                                              : random_below(2) ? 4
                                                                : 16)};
        const int64_t unit = random_below(4) ? g.size : 1;
        g.from_column = (random_below(9) - 4) * unit;
        g.from_row = (random_below(17) - 8) * unit;
        g.to_column = g.size + !random_below(8);
        g.to_row = g.columns * g.to_column + !random_below(4);
        check_grid(g);
    }
}

KERNEL_TEST(feistel_rounds_agree) {
    for (int count = 0; count < 100; count++) {
        const uint32_t side = 1 + (uint32_t)random_below(count % 2 ? 100 : UINT32_MAX);
        const uint64_t key = (uint64_t)random_below(INT64_MAX);
        uint32_t moved[2][100], fixed[100];
        for (int i = 0; i < count; i++) {
            moved[0][i] = moved[1][i] = (uint32_t)random_below(side);
            fixed[i] = (uint32_t)random_below(side);
        }
        for (int v = 0; v < 2; v++) variants[v].feistel_round(moved[v], fixed, count, key, side);
        for (int i = 0; i < count; i++) CHECK(moved[0][i] == moved[1][i] && moved[0][i] < side);
    }
}

KERNEL_TEST(fills_agree) {
    for (int round = 0; round < 3000; round++) {
        int itemsize = 1 << random_below(5);
        int64_t count = 1 + random_below(600), skip = random_below(64);
        char *item = random_block(itemsize);
        targets t = new_targets(skip + count * itemsize);
        for (int v = 0; v < 2; v++)
            variants[v].fill(t.of[v] + skip, item, count, itemsize, round % 2);
        CHECK(memcmp(t.of[0] + skip + random_below(count) * itemsize, item, (size_t)itemsize) == 0);
        check_same_and_free(t, item);
    }
}

static int64_t random_extent(void) { return 1 + random_below(random_below(2) ? 9 : 80); }

KERNEL_TEST(transposes_agree) {
    for (int round = 0; round < 6000; round++) {
        int itemsize = 1 << random_below(5);
        int64_t rows = random_extent(), columns = random_extent(), skip = random_below(32);
        int64_t to_stride = columns * itemsize + random_below(2) * random_below(40);
        int64_t from_stride = rows * itemsize + random_below(2) * random_below(40);
        char *source = random_block((columns - 1) * from_stride + rows * itemsize);
        targets t = new_targets(skip + (rows - 1) * to_stride + columns * itemsize);
        for (int v = 0; v < 2; v++)
            variants[v].transpose(t.of[v] + skip, to_stride, source, from_stride, rows, columns,
                                  itemsize);
        int64_t row = random_below(rows), column = random_below(columns);
        CHECK(memcmp(t.of[0] + skip + row * to_stride + column * itemsize,
                     source + column * from_stride + row * itemsize, (size_t)itemsize) == 0);
        check_same_and_free(t, source);
    }
}

KERNEL_TEST(gathers_of_columns_agree) {
    for (int round = 0; round < 2000; round++) {
        int itemsize = 1 << random_below(5);
        int64_t rows = random_extent(), columns = random_extent(), offsets[80];
        int64_t to_stride = columns * itemsize + random_below(2) * random_below(40);
        for (int64_t column = 0; column < columns; column++) offsets[column] = random_below(101);
        char *source = random_block(100 + rows * itemsize);
        targets t = new_targets((rows - 1) * to_stride + columns * itemsize);
        for (int v = 0; v < 2; v++)
            variants[v].gather_columns(t.of[v], to_stride, source, offsets, rows, columns,
                                       itemsize);
        int64_t row = random_below(rows), column = random_below(columns);
        CHECK(memcmp(t.of[0] + row * to_stride + column * itemsize,
                     source + offsets[column] + row * itemsize, (size_t)itemsize) == 0);
        check_same_and_free(t, source);
    }
}

KERNEL_TEST(true_flags_are_listed) {
    for (int round = 0; round < 2000; round++) {
        const int count = 1 + (int)random_below(256),
                  percent = (int)random_below(round % 2 ? 110 : 9);
        char *flags = random_block(count);
        uint8_t expected[256], *steps = (uint8_t *)random_block(count);
        int found = 0;
        for (int i = 0; i < count; i++) {
            if (random_below(100) >= percent) flags[i] = 0;
            if (flags[i]) expected[found++] = (uint8_t)i;
        }
        for (int v = 0; v < 2; v++)
            CHECK(variants[v].find_true(steps, flags, count) == found &&
                  memcmp(steps, expected, (size_t)found) == 0);
        free(steps);
        free(flags);
    }
}

KERNEL_TEST(items_that_are_not_zero_are_counted) {
    for (int round = 0; round < 200; round++) {
        const int size = 1 << round % 4;
        const int64_t count = 1 + random_below(round < 16 ? 100000 : 300);
        char *items = calloc((size_t)count, (size_t)size);
        CHECK(items);
        int64_t ones = 0, signs = 0;
        for (int64_t i = random_below(9); i < count; i += 1 + random_below(round < 8 ? 50000 : 9)) {
            const bool is_sign = random_below(2);
            items[i * size + (is_sign ? size - 1 : random_below(size))] =
                (char)(is_sign ? 0x80 : 1);
            ++*(is_sign ? &signs : &ones);
        }
        for (int v = 0; v < 2; v++)
            CHECK(variants[v].count_true(items, count, size, true) == ones &&
                  variants[v].count_true(items, count, size, false) == ones + signs);
        free(items);
    }
}

static void check_cast(tl_dtype to, tl_dtype from, bool to_odd, int64_t count) {
    int64_t skip = random_below(8) * tl_dtypes[to].alignment;
    char *source = random_block(count * tl_itemsize(from));
    targets t = new_targets(skip + count * tl_itemsize(to));
    int flags[2];
    for (int v = 0; v < 2; v++) {
        feclearexcept(FE_ALL_EXCEPT);
        if (to_odd)
            variants[v].round_to_odd(t.of[v] + skip, source, from, count);
        else
            variants[v].cast(t.of[v] + skip, to, source, from, count);
        flags[v] = fetestexcept(tl_cast_flags(to, from));
    }
    CHECK(flags[0] == flags[1]);
    check_same_and_free(t, source);
}

KERNEL_TEST(casts_agree_on_any_bits_and_raise_the_same_flags) {
    for (tl_dtype from = 0; from < TL_DTYPE_COUNT; from++) {
        for (int64_t count = 1; count < 3000; count += 1 + count / 2) {
            check_cast(TL_FLOAT32, from, true, count);
            if (from == TL_FLOAT64 || from == TL_COMPLEX128)
                check_cast(TL_FLOAT8_E8M0FNU, from, false, count);
            for (tl_dtype to = 0; to < TL_DTYPE_COUNT; to++)
                if (to != from &&
                    (to == TL_FLOAT32 || from == TL_FLOAT32 ||
                     (!tl_is_minifloat(to) && (from == TL_BFLOAT16 || !tl_is_minifloat(from)))))
                    check_cast(to, from, false, count);
        }
    }
}

KERNEL_TEST(casts_agree_on_integers_around_the_largest_exact_float32) {
    enum { COUNT = 43 };
    for (int round = 0; round < 3000; round++) {
        int64_t wide[COUNT];
        int32_t narrow[COUNT];
        const int64_t reach = (INT64_C(1) << (round % 2 ? 24 : random_below(26))) + round * 100;
        for (int i = 0; i < COUNT; i++)
            wide[i] = narrow[i] = (int32_t)(random_below(2 * reach) - reach);
        if (round % 5 == 0) wide[random_below(COUNT)] += INT64_C(1) << (32 + random_below(31));
        char floats[2][3][COUNT * sizeof(float)];
        for (int v = 0; v < 2; v++) {
            variants[v].cast(floats[v][0], TL_FLOAT32, (char *)wide, TL_INT64, COUNT);
            variants[v].round_to_odd(floats[v][1], (char *)wide, TL_INT64, COUNT);
            variants[v].round_to_odd(floats[v][2], (char *)narrow, TL_INT32, COUNT);
        }
        CHECK(memcmp(floats[0], floats[1], sizeof floats[0]) == 0);
    }
}

KERNEL_TEST(integers_around_two_to_the_51_become_the_nearest_float64) {
    enum { COUNT = 11 };
    for (int round = 0; round < 1000; round++) {
        int64_t wide[COUNT];
        double results[COUNT];
        for (int i = 0; i < COUNT; i++) wide[i] = random_below(2000) - 1000;
        wide[random_below(COUNT)] =
            (round % 2 ? 1 : -1) * (INT64_C(1) << (50 + random_below(13))) + random_below(5) - 2;
        variants[1].cast((char *)results, TL_FLOAT64, (char *)wide, TL_INT64, COUNT);
        for (int i = 0; i < COUNT; i++) CHECK(results[i] == (double)wide[i]);
    }
}

KERNEL_TEST(row_arithmetic_agrees) {
    static const tl_dtype DTYPES[] = {TL_FLOAT32, TL_FLOAT64, TL_INT32, TL_UINT64};
    for (int round = 0; round < 1000; round++) {
        const tl_dtype dtype = DTYPES[round % 4];
        const int64_t size = tl_itemsize(dtype), rows = 1 + random_below(4),
                      single = random_below(3);
        const int64_t nbytes = TL_LEAST_ROW_BYTES + random_below(20) * size;
        char *source = random_block(2 * rows * nbytes);
        for (int64_t i = 0; i < 2 * rows * nbytes; i++)
            source[i] = (char)((source[i] & 0xbf) | 1); /* finite, and not 0 */
        const tl_operation operation = (tl_operation)random_below(tl_is_integer(dtype) ? 3 : 4);
        targets t = new_targets(rows * nbytes);
        for (int v = 0; v < 2; v++)
            variants[v].row_arithmetic(&(tl_rows){operation, dtype, rows, nbytes, t.of[v], source,
                                                  source + rows * nbytes, nbytes, nbytes, nbytes,
                                                  single == 1, single == 2});
        check_same_and_free(t, source);
    }
}

KERNEL_TEST(half_scans_agree) {
    for (int round = 0; round < 300; round++) {
        tl_scan_lines lines = {TL_FLOAT16, round % 2, .count = 1 + random_below(TL_SCAN_LINES),
                               .length = 1 + random_below(50), .step = 2};
        const int64_t line_bytes = lines.length * 2;
        uint16_t *source = (uint16_t *)random_block(lines.count * line_bytes);
        for (int64_t i = 0; i < lines.count * lines.length; i++)
            source[i] = (source[i] & 0xbfff) | 1;
        targets t = new_targets(lines.count * line_bytes);
        for (int v = 0; v < 2; v++) {
            for (int64_t l = 0; l < lines.count; l++) {
                lines.to[l] = t.of[v] + l * line_bytes;
                lines.from[l] = (char *)source + l * line_bytes;
            }
            variants[v].scan_half_lines(&lines);
        }
        check_same_and_free(t, (char *)source);
    }
}

KERNEL_TEST(checksums_match_the_standard_check_value) {
    for (int v = 0; v < 2; v++) CHECK(variants[v].crc32c(0, "123456789", 9) == 0xe3069283);
}

KERNEL_TEST(checksums_agree_and_can_be_continued_and_combined) {
    for (int round = 0; round < 1200; round++) {
        int64_t nbytes = round < 600 ? round : random_below(40000), skip = random_below(64);
        int64_t cut = random_below(nbytes + 1);
        char *source = random_block(nbytes);
        targets t = new_targets(skip + nbytes);
        uint32_t whole = variants[0].crc32c(0, source, nbytes);
        for (int v = 0; v < 2; v++) {
            uint32_t head = variants[v].crc32c(0, source, cut);
            uint32_t tail = variants[v].crc32c(0, source + cut, nbytes - cut);
            CHECK(variants[v].crc32c(head, source + cut, nbytes - cut) == whole);
            CHECK((tl_crc32c_shift(head, nbytes - cut) ^ tail) == whole);
            CHECK(variants[v].copy_crc32c(t.of[v] + skip, source, nbytes, round % 2) == whole);
        }
        check_same_and_free(t, source);
    }
}

/* Sevenths of small numbers, so that there are ties; and a few NaNs. */
static char *foldable_block(tl_dtype dtype, int64_t count) {
    char *block = random_block(count * tl_itemsize(dtype));
    for (int64_t i = 0; tl_dtypes[dtype].kind == 'f' && i < count; i++) {
        const double value = random_below(300) ? (double)(random_below(99) - 49) / 7 : NAN;
        variants[0].cast(block + i * tl_itemsize(dtype), dtype, (const char *)&value, TL_FLOAT64,
                         1);
    }
    return block;
}

KERNEL_TEST(folds_agree) {
    static const tl_dtype ORDERED[] = {TL_FLOAT32, TL_FLOAT64, TL_INT64, TL_UINT8,  TL_INT8,
                                       TL_INT16,   TL_UINT16,  TL_INT32, TL_UINT32, TL_UINT64};
    static const int DTYPES_OF[] = {4, 2, 3, 10, 10, 10, 10};
    for (int round = 0; round < 6000; round++) {
        tl_fold fold = {.operation = (tl_fold_operation)(round % 7), .first = round};
        fold.dtype = ORDERED[random_below(DTYPES_OF[fold.operation])];
        fold.in_runs = round % 2;
        fold.width = 1 + random_below(fold.in_runs ? 4 : 80);
        fold.rows = 1 + random_below(!fold.in_runs ? 11 : round % 50 ? 300 : 40000);
        fold.stride = (fold.in_runs ? 1 : fold.width) * tl_itemsize(fold.dtype);
        fold.run_stride = fold.rows * fold.stride;
        char *source = foldable_block(fold.dtype, fold.rows * fold.width);
        fold.data = source;
        fold.centers = (const double[80]){0.1, 0.2};
        targets t = new_targets(16 * fold.width);
        for (int v = 0; v < 2; v++) {
            fold.totals = t.of[v];
            fold.extras = t.of[v] + 8 * fold.width;
            tl_totals_start(&fold);
            (fold.in_runs ? variants[v].fold_runs : variants[v].fold)(&fold);
        }
        check_same_and_free(t, source);
    }
}

KERNEL_TEST(float_sums_agree) {
    for (int round = 0; round < 200; round++) {
        const int64_t count = (int64_t)TL_SUM_ROUND * random_below(round % 20 ? 30 : 1000);
        uint32_t *bits = (uint32_t *)random_block(4 * count);
        for (int64_t i = 0; i < count; i++) bits[i] &= 0xbfffffff; /* finite */
        double lanes[2][TL_SUM_LANES] = {{0.1}, {0.1}};
        for (int v = 0; v < 2; v++) variants[v].sum_floats(lanes[v], (char *)bits, count);
        for (int l = 0; l < TL_SUM_LANES; l++) CHECK(lanes[0][l] == lanes[1][l]);
        free(bits);
    }
}

KERNEL_TEST(formulas_agree) {
    static const tl_dtype DTYPES[] = {TL_FLOAT32, TL_FLOAT64, TL_FLOAT16, TL_BFLOAT16,
                                      TL_INT8,    TL_UINT16,  TL_INT32,   TL_UINT64};
    for (int round = 0; round < 2000; round++) {
        tl_formula formula = {
            .operation =
                (tl_operation)(TL_OP_MAXIMUM + random_below(TL_OP_IS_CLOSE + 1 - TL_OP_MAXIMUM))};
        const tl_operation operation = formula.operation;
        formula.dtype =
            DTYPES[operation < TL_OP_CHOOSE  ? 2 + random_below(2)
                   : operation <= TL_OP_CLIP ? random_below(8)
                                             : random_below(operation == TL_OP_NAN_TO_NUM ? 4 : 2)];
        const int64_t count = 1 + random_below(100), size = tl_itemsize(formula.dtype);
        char *source = foldable_block(formula.dtype, 3 * count + TL_MOST_PARAMETERS);
        for (int i = 0; i < TL_MOST_PARAMETERS; i++)
            memcpy(formula.parameters[i], source + (3 * count + i) * size, (size_t)size);
        tl_loop_context context;
        const int inputs = tl_formula_function(&context, formula).inputs;
        targets t = new_targets(count * size);
        for (int v = 0; v < 2; v++) {
            char *data[TL_MAX_OPERANDS] = {source, source + count * size,
                                           source + 2 * count * size};
            data[inputs] = t.of[v];
            variants[v].formula(&formula, data, count);
        }
        check_same_and_free(t, source);
    }
}

/* The C library is the oracle, but for exp and log of float32, whose bits are NumPy's own. */
#define CHECK_PARTIAL_KERNEL(Real, kernel, suffix)                                                 \
    if (kernel) {                                                                                  \
        Real x[COUNT], results[COUNT], y = (Real)other;                                            \
        for (int i = 0; i < COUNT; i++)                                                            \
            x[i] = i == ORDINARY ? (Real)unusual : (Real)(i + 1) / 117;                            \
        feclearexcept(FE_ALL_EXCEPT);                                                              \
        const int64_t taken =                                                                      \
            (kernel)((tl_operands){(char *)results, (char *)x, (char *)&y, true, COUNT});          \
        CHECK(taken == (operation == TL_PARTIAL_SQRT ? COUNT : ORDINARY));                         \
        CHECK(!fetestexcept(FE_ALL_EXCEPT & ~FE_INEXACT));                                         \
        const double slack = sizeof y == 4 && operation <= TL_PARTIAL_LOG ? 4e-7 : 0;              \
        for (int i = 0; i < ORDINARY; i++) {                                                       \
            const Real rest = fmod##suffix(x[i], y), wraps = rest && y < 0;                        \
            const Real expected[] = {exp##suffix(x[i]),  log##suffix(x[i]),                        \
                                     sqrt##suffix(x[i]), pow##suffix(x[i], y),                     \
                                     rest + wraps * y,   rint##suffix((x[i] - rest) / y) - wraps}; \
            CHECK(fabs((double)results[i] - expected[operation]) <=                                \
                  slack * fabs((double)expected[operation]));                                      \
        }                                                                                          \
    }

KERNEL_TEST(partial_kernels_are_exact_and_stop_quietly_at_unusual_elements) {
    enum { COUNT = 1600, ORDINARY = 1560 };
    static const double OTHERS[] = {3, 7, 1.5, -0.5, -2};
    for (int round = 0; round < 5 * TL_PARTIAL_COUNT; round++) {
        const int operation = round / 5;
        const double other = OTHERS[round % 5], unusual = round % 2 ? NAN : INFINITY;
        CHECK_PARTIAL_KERNEL(float, variants[1].of_floats[operation], f)
        CHECK_PARTIAL_KERNEL(double, variants[1].of_doubles[operation], )
    }
}

KERNEL_TEST(half_sums_and_arithmetic_agree) {
    for (int round = 0; round < 400; round++) {
        const int64_t count = (int64_t)TL_SUM_ROUND * (1 + random_below(round % 19 ? 30 : 1500)),
                      odd = random_below(count + 1);
        uint16_t *a = (uint16_t *)random_block(4 * count), *b = a + count;
        for (int64_t i = 0; i < 2 * count; i++) a[i] = (a[i] & 0xbfff) | 1; /* finite, and not 0 */
        const tl_operation operation = (tl_operation)(round % TL_OP_MAXIMUM);
        const int inputs = tl_inputs_of(operation);
        for (int64_t i = 0; operation == TL_OP_SQRT && i < count; i++) a[i] &= INT16_MAX;
        const tl_formula formula = {.operation = operation,
                                    .dtype = random_below(2) ? TL_FLOAT16 : TL_BFLOAT16,
                                    .scalars = inputs == 2 ? (unsigned)random_below(3) : 0};
        targets t = new_targets(2 * odd);
        double lanes[2][TL_SUM_LANES] = {0};
        for (int v = 0; v < 2; v++) {
            char *data[] = {(char *)a, inputs == 2 ? (char *)b : t.of[v], t.of[v]};
            variants[v].half_arithmetic(&formula, data, odd);
            variants[v].sum_halves(lanes[v], (char *)a, count);
        }
        for (int l = 0; l < TL_SUM_LANES; l++) CHECK(lanes[0][l] == lanes[1][l]);
        check_same_and_free(t, (char *)a);
    }
}
