/* The allocator, storages, and the limits that size them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"
#include "core/platform.h"
#include "core/regions.h"
#include "core/storage.h"

enum { MIB = 1 << 20, LIVE_BLOCKS = 100, PROBE_STEP = 509 };

static tl_block allocated(int64_t nbytes, bool zeroed) {
    tl_block block;
    tl_error error;
    CHECK(!tl_block_allocate(&block, nbytes, zeroed, &error));
    CHECK((uintptr_t)block.data % 64 == 0);
    return block;
}

static void check_marks(const tl_block *block, char mark) {
    for (int64_t at = 0; at < block->nbytes; at += PROBE_STEP) CHECK(block->data[at] == mark);
}

static void *churn(void *first_mark) {
    tl_block blocks[LIVE_BLOCKS] = {0};
    for (int round = 0; round < 3000; round++) {
        int64_t i = random_below(LIVE_BLOCKS);
        char mark = (char)(*(int *)first_mark + i);
        check_marks(&blocks[i], mark);
        tl_block_free(&blocks[i]);
        blocks[i] = allocated(random_below(INT64_C(1) << (10 + random_below(13))), round % 2);
        if (round % 2) check_marks(&blocks[i], 0);
        for (int64_t at = 0; at < blocks[i].nbytes; at += PROBE_STEP) blocks[i].data[at] = mark;
    }
    for (int i = 0; i < LIVE_BLOCKS; i++) tl_block_free(&blocks[i]);
    return NULL;
}

TEST(a_page_is_resident_once_it_is_written) {
    const int64_t page = tl_page_size();
    char *pages = tl_pages_map(2 * page);
    CHECK(pages && !tl_page_is_resident(pages + page + 1));
    pages[page] = 1;
    CHECK(tl_page_is_resident(pages + page + 1));
    tl_pages_unmap(pages, 2 * page);
}

TEST(live_blocks_never_overlap_and_zeroed_ones_show_no_old_bytes) {
    int64_t before = tl_allocated_nbytes();
    pthread_t other;
    CHECK(!pthread_create(&other, NULL, churn, &(int){1 + LIVE_BLOCKS}));
    churn(&(int){1});
    pthread_join(other, NULL);
    CHECK(tl_allocated_nbytes() == before);
}

TEST(gaps_in_a_slab_are_reused) {
    tl_block blocks[32];
    for (int i = 0; i < 32; i++) blocks[i] = allocated(64 << 10, false);
    char *gap = blocks[7].data;
    tl_block_free(&blocks[8]);
    tl_block_free(&blocks[7]);
    blocks[7] = allocated(128 << 10, false);
    CHECK(blocks[7].data == gap);
    for (int i = 0; i < 32; i++) tl_block_free(&blocks[i]);
    CHECK(tl_cache_nbytes() == TL_HUGE_PAGE);
}

static void allocate_and_free(int64_t nbytes) {
    tl_block block = allocated(nbytes, false);
    tl_block_free(&block);
}

TEST(a_miss_makes_room_yet_sizes_that_take_turns_both_stay_cached) {
    allocate_and_free(88 * MIB);
    allocate_and_free(176 * MIB);
    CHECK(tl_cache_nbytes() == 176 * MIB);
    allocate_and_free(88 * MIB);
    allocate_and_free(176 * MIB);
    CHECK(tl_cache_nbytes() == (88 + 176) * MIB);
}

static void count_release(void *count) { ++*(int *)count; }

static void *end_loan(void *storage) {
    tl_storage_end_loan(storage);
    return NULL;
}

TEST(an_owner_is_released_once_by_whichever_thread_is_last) {
    for (int round = 0; round < 200; round++) {
        int releases = 0;
        char byte = 0;
        tl_error error;
        tl_storage *storage =
            tl_storage_wrap(&byte, 1, (tl_owner){count_release, &releases, false}, &error);
        CHECK(storage);
        tl_storage_lend(storage);
        pthread_t other;
        CHECK(!pthread_create(&other, NULL, end_loan, storage));
        tl_storage_release(storage);
        pthread_join(other, NULL);
        CHECK(releases == 1);
    }
}

TEST(a_pinned_storage_does_not_move) {
    tl_error error;
    tl_storage *storage = tl_storage_new(4, false, &error);
    CHECK(storage);
    memcpy(storage->data, "abc", 4);
    tl_storage_pin(storage);
    CHECK(tl_storage_reserve(storage, MIB, &error) == TL_ERROR_BUFFER && storage->nbytes == 4);
    tl_storage_unpin(storage);
    CHECK(!tl_storage_reserve(storage, MIB, &error) && strcmp(storage->data, "abc") == 0);
    tl_storage_release(storage);
}

TEST(the_tightest_cgroup_limit_counts_in_either_version) {
    static const char *const tree[][2] = {
        {"v2", "0::/a/b\n"},
        {"a", NULL},
        {"a/cpu.max", "250000 100000\n"},
        {"a/memory.max", "max\n"},
        {"a/b", NULL},
        {"a/b/cpu.max", "max 100000\n"},
        {"a/b/memory.max", "1000\n"},
        {"v1", "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x\n"},
        {"memory", NULL},
        {"memory/memory.limit_in_bytes", "2000\n"},
        {"cpu,cpuacct", NULL},
        {"cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
        {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
    };
    enum { ENTRIES = sizeof tree / sizeof *tree };
    char root[] = "/tmp/tensorlib-cgroup-XXXXXX", paths[ENTRIES][128];
    CHECK(mkdtemp(root));
    for (int i = 0; i < ENTRIES; i++) {
        snprintf(paths[i], sizeof paths[i], "%s/%s", root, tree[i][0]);
        FILE *file = tree[i][1] ? fopen(paths[i], "w") : NULL;
        CHECK(file ? fputs(tree[i][1], file) >= 0 && !fclose(file) : !mkdir(paths[i], 0700));
    }
    CHECK(tl_cgroup_cpus(paths[0], root) == 3 && tl_cgroup_memory(paths[0], root) == 1000);
    CHECK(tl_cgroup_cpus(paths[7], root) == 1 && tl_cgroup_memory(paths[7], root) == 2000);
    CHECK(tl_cgroup_cpus("/nonexistent", root) == INT64_MAX);
    for (int i = ENTRIES - 1; i >= 0; i--) CHECK(!remove(paths[i]));
    CHECK(!rmdir(root));
}
