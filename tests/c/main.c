#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "core/copy_tiles.h"
#include "core/pool.h"
#include "core/regions.h"
#include "core/runtime.h"
#include "kernels/kernels.h"

enum { MAX_TESTS = 100, SEED = 20240229 };

static struct {
    const char *name;
    void (*run)(void);
} tests[MAX_TESTS];
static int test_count, current;
static _Thread_local uint64_t random_state = SEED;

void register_test(const char *name, void (*run)(void)) {
    CHECK(test_count < MAX_TESTS);
    tests[test_count].name = name;
    tests[test_count++].run = run;
}

void fail_check(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: %s: failed: %s\n", file, line, tests[current].name, condition);
    _Exit(1);
}

static uint64_t random_word(void) {
    random_state = random_state * UINT64_C(6364136223846793005) + 1;
    return random_state ^ random_state >> 32;
}

int64_t random_below(int64_t limit) { return (int64_t)((random_word() >> 1) % (uint64_t)limit); }

void random_bytes(char *to, int64_t nbytes) {
    for (int64_t done = 0; done < nbytes; done += 8) {
        uint64_t word = random_word();
        memcpy(to + done, &word, nbytes - done < 8 ? (size_t)(nbytes - done) : 8);
    }
}

char *random_block(int64_t nbytes) {
    char *block = malloc(nbytes ? (size_t)nbytes : 1);
    CHECK(block);
    random_bytes(block, nbytes);
    return block;
}

int main(void) {
    tl_error error;
    CHECK(!tl_runtime_init(&error));
    for (; current < test_count; current++) {
        random_state = SEED;
        tl_pool_set_threads(4);
        tl_cache_empty();
        tl_stream_bytes = TL_STREAM_ACROSS_BYTES; /* whatever cache this processor has */
        tests[current].run();
    }
    printf("core, with %s kernels: %d passed, 0 failed\n", tl_kernels.name, test_count);
    return 0;
}
