#include "core/runtime.h"

#include <pthread.h>
#include <stdlib.h>

#include "core/copy_tiles.h"
#include "core/pool.h"
#include "core/regions.h"
#include "core/scratch.h"
#include "core/slabs.h"
#include "kernels/kernels.h"

/* Workers go first, since a task may still need the allocator. */
static void before_fork(void) {
    tl_pool_before_fork();
    tl_regions_before_fork();
    tl_slabs_before_fork();
}

static void after_fork(bool in_child) {
    tl_slabs_after_fork();
    tl_regions_after_fork();
    tl_pool_after_fork(in_child);
}

static void after_fork_in_parent(void) { after_fork(false); }

static void after_fork_in_child(void) { after_fork(true); }

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* 0 unless the text is a thread count, or like OpenMP's a list that starts with one. */
static int parse_threads(const char *text) {
    char *end;
    long threads = strtol(text, &end, 10);
    return (!*end || *end == ',') && threads >= 1 && threads <= TL_MAX_THREADS ? (int)threads : 0;
}

tl_status tl_runtime_init(tl_error *error) {
    static bool ready;
    if (ready) return TL_OK;

    const char *simd = setting("TENSORLIB_SIMD");
    if (!tl_kernels_select(&tl_kernels, simd))
        return tl_fail(error, TL_ERROR_VALUE,
                       "TENSORLIB_SIMD=%.64s names no instruction set that this processor has. Set "
                       "it to 'portable', or unset it to use the best one",
                       simd);

    const char *ours = setting("TENSORLIB_NUM_THREADS");
    const char *threads = ours ? ours : setting("OMP_NUM_THREADS");
    if (ours && !parse_threads(ours))
        return tl_fail(error, TL_ERROR_VALUE,
                       "TENSORLIB_NUM_THREADS=%.64s is not a whole number from 1 to %d", ours,
                       TL_MAX_THREADS);
    if (threads) tl_pool_set_threads(parse_threads(threads));

    if (tl_scratch_init(error)) return error->status;
    tl_regions_init();
    tl_streaming_init();
    int failure = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    if (failure) return tl_fail_os(error, failure);
    ready = true;
    return TL_OK;
}
