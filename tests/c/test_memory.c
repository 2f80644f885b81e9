/* The allocator, storages, and the limits that size them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"
#include "core/cgroups.h"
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

TEST(live_blocks_never_overlap_and_zeroed_ones_show_no_old_bytes) {
    int64_t before = tl_allocated_nbytes();
    pthread_t other;
    CHECK(!pthread_create(&other, NULL, churn, &(int){1 + LIVE_BLOCKS}));
    churn(&(int){1});
    pthread_join(other, NULL);
    CHECK(tl_allocated_nbytes() == before);
}

TEST(gaps_in_a_slab_are_reused) {
    tl_block blocks[16];
    for (int i = 0; i < 16; i++) blocks[i] = allocated(128 << 10, false);
    char *gap = blocks[7].data;
    tl_block_free(&blocks[8]);
    tl_block_free(&blocks[7]);
    blocks[7] = allocated(256 << 10, false);
    CHECK(blocks[7].data == gap);
    for (int i = 0; i < 16; i++) tl_block_free(&blocks[i]);
    CHECK(tl_cache_nbytes() == TL_HUGE_PAGE);
}

TEST(a_few_blocks_open_no_slab_but_many_do) {
    for (int round = 0; round < 3; round++) {
        tl_block blocks[16];
        for (int i = 0; i < 16; i++) blocks[i] = allocated(16 << 10, false);
        CHECK(blocks[1].kind == TL_BLOCK_MALLOC && blocks[15].kind == TL_BLOCK_SLAB);
        for (int i = 0; i < 16; i++) tl_block_free(&blocks[i]);
    }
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
            tl_storage_wrap(&byte, 1, (tl_owner){count_release, .context = &releases}, &error);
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
    tl_storage *vacated = NULL;
    CHECK(tl_storage_reserve(storage, MIB, &vacated, &error) == TL_ERROR_BUFFER);
    CHECK(storage->nbytes == 4 && !vacated);
    tl_storage_unpin(storage);
    CHECK(!tl_storage_reserve(storage, MIB, &vacated, &error) && strcmp(storage->data, "abc") == 0);
    tl_storage_release(vacated);
    tl_storage_release(storage);
}

/* Checks the limits in a tree of names and contents. NULL contents make a folder, and the first
 * file is the membership. */
static void check_cgroups(int64_t cpus, int64_t memory, const char *const tree[][2]) {
    char root[] = "/tmp/tensorlib-cgroup-XXXXXX", paths[16][128];
    CHECK(mkdtemp(root));
    int count = 0;
    for (; tree[count][0]; count++) {
        const char *text = tree[count][1];
        snprintf(paths[count], sizeof paths[count], "%s/%s", root, tree[count][0]);
        FILE *file = text ? fopen(paths[count], "w") : NULL;
        CHECK(file ? fputs(text, file) >= 0 && !fclose(file) : !mkdir(paths[count], 0700));
    }
    CHECK(tl_cgroup_cpus(paths[0], root) == cpus);
    CHECK(tl_cgroup_memory(paths[0], root) == memory);
    while (count) CHECK(!remove(paths[--count]));
    CHECK(!rmdir(root));
}

#define CHECK_CGROUPS(cpus, memory, ...)                                                           \
    check_cgroups(cpus, memory, (const char *const[][2]){__VA_ARGS__, {NULL, NULL}})

TEST(the_tightest_cgroup_limit_counts_in_either_version) {
    CHECK_CGROUPS(3, 1000, {"self", "0::/a/b\n"}, {"a", NULL}, {"a/cpu.max", "250000 100000\n"},
                  {"a/memory.max", "max\n"}, {"a/b", NULL}, {"a/b/cpu.max", "max 100000\n"},
                  {"a/b/memory.max", "1000\n"});
    CHECK_CGROUPS(1, 2000, {"self", "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x\n"},
                  {"memory", NULL}, {"memory/memory.limit_in_bytes", "2000\n"},
                  {"cpu,cpuacct", NULL}, {"cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
                  {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"});
    CHECK(tl_cgroup_cpus("/nonexistent", "/nonexistent") == INT64_MAX);
}

TEST(the_level_at_which_memory_is_throttled_is_a_limit) {
    CHECK_CGROUPS(INT64_MAX, 700, {"self", "0::/\n"}, {"memory.max", "max\n"},
                  {"memory.high", "700\n"});
    CHECK_CGROUPS(INT64_MAX, 800, {"self", "0::/a/b\n"}, {"a", NULL}, {"a/memory.high", "800\n"},
                  {"a/b", NULL}, {"a/b/memory.max", "900\n"}, {"a/b/memory.high", "max\n"});
}

TEST(controllers_may_be_listed_in_another_order_than_their_folder_has) {
    CHECK_CGROUPS(2, 300, {"self", "3:cpuacct,cpu:/a/b\n2:hugetlb,memory:/a\n1:cpuset:/other\n"},
                  {"cpu,cpuacct", NULL}, {"cpu,cpuacct/a", NULL},
                  {"cpu,cpuacct/a/cpu.cfs_quota_us", "200000\n"},
                  {"cpu,cpuacct/a/cpu.cfs_period_us", "100000\n"}, {"cpu,cpuacct/other", NULL},
                  {"cpu,cpuacct/other/cpu.cfs_quota_us", "100000\n"},
                  {"cpu,cpuacct/other/cpu.cfs_period_us", "100000\n"}, {"memory", NULL},
                  {"memory/a", NULL}, {"memory/a/memory.limit_in_bytes", "300\n"});
}

TEST(a_limit_on_an_ancestor_that_a_container_cannot_see_counts) {
    CHECK_CGROUPS(INT64_MAX, 4096, {"self", "4:memory:/task/x\n3:cpu:/task/x\n"}, {"memory", NULL},
                  {"memory/memory.limit_in_bytes", "9223372036854771712\n"},
                  {"memory/memory.stat", "cache 1\nhierarchical_memory_limit 4096\nrss 2\n"},
                  {"cpu", NULL}, {"cpu/cpu.cfs_quota_us", "-1\n"},
                  {"cpu/cpu.cfs_period_us", "100000\n"});
}
