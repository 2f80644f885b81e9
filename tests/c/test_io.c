/* Writing pieces and reading through a table, on several threads. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "check.h"
#include "io/read.h"
#include "io/tree.h"
#include "kernels/kernels.h"
#include "write_object.h"

enum { TENSORS = 40, RUNS = 120 };

static const int64_t ONE = 1;

/* Bytes [begin, begin + size) of a row, and where they go. */
typedef struct {
    int64_t row, begin, size;
    char *to;
} run;

static tl_status read_runs(const tl_table *table, const tl_source *source, const run *runs,
                           bool whole_rows, tl_error *error) {
    tl_plan plan = {.table = table};
    for (const run *r = runs; r < runs + RUNS; r++) {
        const tl_array target = {r->to, TL_UINT8, 1, &r->size, &ONE};
        if (whole_rows)
            CHECK(!tl_plan_row(&plan, r->row, &target, error));
        else if (r->size)
            CHECK(!tl_plan_runs(&plan, r->row, &r->begin, 1, 1, &ONE, &target, error));
    }
    CHECK(!tl_plan_finish(&plan, error));
    tl_status status = tl_read(&plan, 0, tl_plan_span_count(&plan), source, NULL, error);
    if (!status) status = tl_plan_check_sums(&plan, error);
    tl_plan_free(&plan);
    return status;
}

static void flip_a_bit(const tl_source *source, int64_t position) {
    char byte;
    CHECK(pread(source->descriptor, &byte, 1, source->start + position) == 1);
    byte ^= 1;
    CHECK(pwrite(source->descriptor, &byte, 1, source->start + position) == 1);
}

/* They may repeat, overlap and go backwards. Those kept apart follow each other, so that their
 * bytes are read in place. */
static void random_runs(const int64_t *sizes, run *runs, bool apart) {
    for (int i = 0; i < RUNS; i++) {
        const int64_t row = apart || random_below(10) ? i * TENSORS / RUNS : random_below(TENSORS);
        const bool follows = apart && i && row == runs[i - 1].row;
        const int64_t least = follows ? runs[i - 1].begin + runs[i - 1].size : 0;
        const int64_t begin = least + random_below(2) * random_below(sizes[row] - least + 1);
        const int64_t end = sizes[row] - random_below(2) * random_below(sizes[row] - begin + 1);
        runs[i] = (run){row, begin, end - begin, random_block(end - begin)};
    }
}

static void check_random_reads(int64_t least_bytes, bool apart) {
    int64_t sizes[TENSORS], length;
    tl_array arrays[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        sizes[i] = least_bytes + random_below(INT64_C(1) << random_below(21));
        arrays[i] = (tl_array){random_block(sizes[i]), TL_UINT8, 1, &sizes[i], &ONE};
    }
    FILE *file = tmpfile();
    CHECK(file);
    const tl_source source = {.descriptor = fileno(file), .start = random_below(100)};
    const tl_sink sink = {.descriptor = source.descriptor, .position = source.start};
    tl_bytes tree = {0};
    tl_index index = {0};
    tl_error error;
    tl_node_write(&tree, (tl_node){.tag = TL_NODE_NONE});
    CHECK(!write_object(&sink, arrays, TENSORS, &tree, &length, &error));
    CHECK(!tl_index_read(&index, &source, length, &error));

    run runs[RUNS];
    random_runs(sizes, runs, apart);
    CHECK(!read_runs(&index.table, &source, runs, false, &error));
    for (const run *r = runs; r < runs + RUNS; r++)
        CHECK(!memcmp(r->to, arrays[r->row].data + r->begin, (size_t)r->size));

    const run *victim = &runs[random_below(RUNS)];
    while (!victim->size) victim = &runs[random_below(RUNS)];
    flip_a_bit(&source, tl_table_payload(&index.table, victim->row)->position + victim->begin +
                            random_below(victim->size));
    CHECK(read_runs(&index.table, &source, runs, false, &error) == TL_ERROR_FORMAT);
    CHECK(error.item == victim->row);

    for (int i = 0; i < RUNS; i++) free(runs[i].to);
    for (int i = 0; i < TENSORS; i++) free(arrays[i].data);
    tl_index_free(&index);
    tl_bytes_free(&tree);
    fclose(file);
}

TEST(any_ranges_read_back_as_written_and_damage_names_its_row) {
    for (int round = 0; round < 40; round++) check_random_reads(0, round % 2);
}

TEST(long_reads_are_verified_whether_they_are_in_place_or_copied) {
    for (int apart = 0; apart < 2; apart++) check_random_reads(1 << 20, apart);
}

TEST(zip_checksums_agree_and_can_be_continued_and_combined) {
    tl_kernel_table portable;
    CHECK(tl_kernels_select(&portable, "portable"));
    CHECK(portable.crc32(0, "123456789", 9) == 0xcbf43926);
    for (int round = 0; round < 1200; round++) {
        const int64_t nbytes = round < 600 ? round : random_below(40000);
        const int64_t cut = random_below(nbytes + 1), rest = nbytes - cut;
        char *bytes = random_block(nbytes);
        const uint32_t whole = portable.crc32(0, bytes, nbytes);
        const uint32_t head = tl_kernels.crc32(0, bytes, cut);
        CHECK(tl_kernels.crc32(head, bytes + cut, rest) == whole);
        CHECK((tl_crc32_shift(head, rest) ^ tl_kernels.crc32(0, bytes + cut, rest)) == whole);
        free(bytes);
    }
}

TEST(any_views_of_one_payload_are_read_and_summed) {
    for (int round = 0; round < 10; round++) {
        const int64_t size = 1 + random_below(3 << 20);
        char *bytes = random_block(size);
        FILE *file = tmpfile();
        CHECK(file);
        const tl_source source = {.descriptor = fileno(file), .start = random_below(100)};
        CHECK(pwrite(source.descriptor, bytes, (size_t)size, source.start) == size);
        const tl_payload payload = {.size = size,
                                    .nbytes = size,
                                    .checksum = tl_kernels.crc32(0, bytes, size),
                                    .checksum_kind = TL_CHECKSUM_CRC32};
        tl_table table = {0};
        tl_error error;
        CHECK(!tl_table_add_payload(&table, &payload, &error));

        run runs[RUNS];
        for (int i = 0; i < RUNS; i++) {
            const int64_t begin =
                round % 2 && !random_below(10) ? random_below(size) : i * size / RUNS;
            const int64_t most = round % 2 ? size : (i + 1) * size / RUNS;
            int64_t count = tl_min(random_below(INT64_C(1) << random_below(21)), most - begin);
            tl_row row = {.offset = begin, .dtype = TL_UINT8, .ndim = 1};
            CHECK(!tl_row_check(&row, &count, &payload, &error));
            CHECK(!tl_table_add_row(&table, row, &count, &error));
            runs[i] = (run){i, begin, count, random_block(count)};
        }
        CHECK(!read_runs(&table, &source, runs, true, &error));
        for (const run *r = runs; r < runs + RUNS; r++)
            CHECK(!memcmp(r->to, bytes + r->begin, (size_t)r->size));
        flip_a_bit(&source, random_below(size));
        CHECK(read_runs(&table, &source, runs, true, &error) == TL_ERROR_FORMAT);

        for (int i = 0; i < RUNS; i++) free(runs[i].to);
        tl_table_free(&table);
        fclose(file);
        free(bytes);
    }
}
