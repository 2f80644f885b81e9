/* The write and read engines, on several threads. */
#include <stdio.h>
#include <stdlib.h>

#include "check.h"
#include "io/image.h"
#include "io/read.h"
#include "io/tree.h"
#include "kernels/kernels.h"

enum { TENSORS = 40, REQUESTS = 120 };

typedef struct {
    int64_t sizes[TENSORS];
    tl_array arrays[TENSORS];
    FILE *file;
    tl_medium medium;
    tl_index index;
} saved_file;

static void save_random_tensors(saved_file *saved, int64_t least_bytes) {
    static const int64_t stride = 1;
    *saved = (saved_file){.file = tmpfile()};
    CHECK(saved->file);
    saved->medium = (tl_medium){.descriptor = fileno(saved->file), .start = random_below(100)};
    for (int i = 0; i < TENSORS; i++) {
        saved->sizes[i] = least_bytes + random_below(INT64_C(1) << random_below(21));
        saved->arrays[i] =
            (tl_array){random_block(saved->sizes[i]), TL_UINT8, 1, &saved->sizes[i], &stride};
    }
    tl_bytes tree = {0}, metadata = {0};
    tl_node_write(&tree, (tl_node){.tag = TL_NODE_NONE});
    tl_image image = {0};
    tl_error error;
    CHECK(!tl_image_plan(&image, saved->arrays, TENSORS, &tree, &metadata, &error));
    CHECK(!tl_image_write(&image, &saved->medium, 0, image.index.length, NULL, &error));
    CHECK(!tl_index_read(&saved->index, &saved->medium, image.index.length, &error));
    tl_image_free(&image);
    tl_bytes_free(&tree);
}

static void discard(saved_file *saved) {
    for (int i = 0; i < TENSORS; i++) free(saved->arrays[i].data);
    tl_index_free(&saved->index);
    fclose(saved->file);
}

/* Mostly in file order, so that they merge; but they may repeat, overlap and go backwards. Those
 * kept apart follow each other, so that their bytes land in their targets. */
static void random_requests(const saved_file *saved, tl_read_request *requests, int *numbers,
                            bool apart) {
    for (int i = 0; i < REQUESTS; i++) {
        numbers[i] =
            apart || random_below(10) ? i * TENSORS / REQUESTS : (int)random_below(TENSORS);
        int64_t size = saved->sizes[numbers[i]];
        const int64_t least = apart && i && numbers[i] == numbers[i - 1] ? requests[i - 1].end : 0;
        int64_t begin = least + random_below(2) * random_below(size - least + 1);
        int64_t end = size - random_below(2) * random_below(size - begin + 1);
        requests[i] = (tl_read_request){tl_entry_at(&saved->index.entries, numbers[i]), begin, end,
                                        random_block(end - begin), NULL};
    }
}

static void check_random_reads(int64_t least_bytes, bool apart) {
    saved_file saved;
    tl_read_request requests[REQUESTS];
    int numbers[REQUESTS];
    tl_error error;
    save_random_tensors(&saved, least_bytes);
    random_requests(&saved, requests, numbers, apart);
    CHECK(!tl_read(&saved.medium, requests, REQUESTS, NULL, &error));
    for (int i = 0; i < REQUESTS; i++)
        CHECK(!memcmp(requests[i].to, saved.arrays[numbers[i]].data + requests[i].begin,
                      (size_t)(requests[i].end - requests[i].begin)));

    int64_t victim = random_below(REQUESTS);
    while (requests[victim].begin == requests[victim].end) victim = (victim + 1) % REQUESTS;
    int64_t at =
        requests[victim].begin + random_below(requests[victim].end - requests[victim].begin);
    char flipped = (char)(saved.arrays[numbers[victim]].data[at] ^ 1);
    CHECK(
        !tl_medium_write(&saved.medium, requests[victim].entry->offset + at, 1, &flipped, &error));
    CHECK(tl_read(&saved.medium, requests, REQUESTS, NULL, &error) == TL_ERROR_FORMAT);
    CHECK(error.item <= victim && numbers[error.item] == numbers[victim]);

    for (int i = 0; i < REQUESTS; i++) free(requests[i].to);
    discard(&saved);
}

TEST(any_ranges_read_back_as_written_and_damage_is_found_by_the_first_that_needs_it) {
    for (int round = 0; round < 40; round++) check_random_reads(0, round % 2);
}

TEST(long_reads_are_verified) { check_random_reads(1 << 20, true); }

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

TEST(any_ranges_of_a_file_without_checksums_are_read_and_summed) {
    for (int round = 0; round < 10; round++) {
        const int64_t size = 1 + random_below(3 << 20);
        const tl_entry entry = {.nbytes = size, .stored = size, .block_shift = 12};
        char *bytes = random_block(size);
        FILE *file = tmpfile();
        CHECK(file);
        const tl_medium medium = {.descriptor = fileno(file), .start = random_below(100)};
        tl_error error;
        CHECK(!tl_medium_write(&medium, 0, size, bytes, &error));

        tl_read_request requests[REQUESTS];
        tl_partial_crc32 sums[REQUESTS];
        for (int i = 0; i < REQUESTS; i++) {
            const int64_t begin = random_below(10) ? i * size / REQUESTS : random_below(size);
            const int64_t most = round % 2 ? size : tl_max(begin, (i + 1) * size / REQUESTS);
            const int64_t end = tl_min(begin + random_below(INT64_C(1) << random_below(21)), most);
            sums[i] = (tl_partial_crc32){.end = end + random_below(size - end + 1)};
            requests[i] =
                (tl_read_request){&entry, begin, end, random_block(end - begin), &sums[i]};
        }
        CHECK(!tl_read(&medium, requests, REQUESTS, NULL, &error));
        for (const tl_read_request *r = requests; r < requests + REQUESTS; r++) {
            const uint32_t crc = tl_kernels.crc32(0, bytes + r->begin, r->end - r->begin);
            CHECK(!memcmp(r->to, bytes + r->begin, (size_t)(r->end - r->begin)));
            CHECK(r->sum->value == tl_crc32_shift(crc, r->sum->end - r->end));
            free(r->to);
        }
        fclose(file);
        free(bytes);
    }
}
