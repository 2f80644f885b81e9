/* The write and read engines, on several threads. */
#include <stdio.h>
#include <stdlib.h>

#include "check.h"
#include "io/image.h"
#include "io/read.h"
#include "io/tree.h"

enum { TENSORS = 40, REQUESTS = 120 };

typedef struct {
    int64_t sizes[TENSORS];
    tl_array arrays[TENSORS];
    FILE *file;
    tl_medium medium;
    tl_index index;
} saved_file;

static void save_random_tensors(saved_file *saved) {
    static const int64_t stride = 1;
    *saved = (saved_file){.file = tmpfile()};
    CHECK(saved->file);
    saved->medium = (tl_medium){NULL, fileno(saved->file), random_below(100)};
    for (int i = 0; i < TENSORS; i++) {
        saved->sizes[i] = random_below(INT64_C(1) << random_below(21));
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

/* Mostly in file order, so that they merge; but they may repeat, overlap and go backwards. */
static void random_requests(const saved_file *saved, tl_read_request *requests, int *numbers) {
    for (int i = 0; i < REQUESTS; i++) {
        numbers[i] = random_below(10) ? i * TENSORS / REQUESTS : (int)random_below(TENSORS);
        int64_t size = saved->sizes[numbers[i]];
        int64_t begin = random_below(2) * random_below(size + 1);
        int64_t end = size - random_below(2) * random_below(size - begin + 1);
        requests[i] = (tl_read_request){tl_entry_at(&saved->index.entries, numbers[i]), begin, end,
                                        random_block(end - begin), NULL};
    }
}

TEST(any_ranges_read_back_as_written_and_damage_is_found_by_the_first_that_needs_it) {
    for (int round = 0; round < 25; round++) {
        saved_file saved;
        tl_read_request requests[REQUESTS];
        int numbers[REQUESTS];
        tl_error error;
        save_random_tensors(&saved);
        random_requests(&saved, requests, numbers);
        CHECK(!tl_read(&saved.medium, requests, REQUESTS, NULL, &error));
        for (int i = 0; i < REQUESTS; i++)
            CHECK(!memcmp(requests[i].to, saved.arrays[numbers[i]].data + requests[i].begin,
                          (size_t)(requests[i].end - requests[i].begin)));

        int64_t victim = random_below(REQUESTS);
        while (requests[victim].begin == requests[victim].end) victim = (victim + 1) % REQUESTS;
        int64_t at =
            requests[victim].begin + random_below(requests[victim].end - requests[victim].begin);
        char flipped = (char)(saved.arrays[numbers[victim]].data[at] ^ 1);
        CHECK(!tl_medium_write(&saved.medium, requests[victim].entry->offset + at, 1, &flipped,
                               &error));
        CHECK(tl_read(&saved.medium, requests, REQUESTS, NULL, &error) == TL_ERROR_FORMAT);
        CHECK(error.item <= victim && numbers[error.item] == numbers[victim]);

        for (int i = 0; i < REQUESTS; i++) free(requests[i].to);
        discard(&saved);
    }
}
