#include "core/allocator.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "core/layout.h"
#include "core/lock.h"
#include "core/platform.h"
#include "core/regions.h"
#include "core/slabs.h"
#include "kernels/kernels.h"

/* Below this malloc is quickest. Larger blocks would fault page by page, so they get huge pages. */
enum { SMALL_BLOCK = 8 << 10 };
/* But malloc also serves so many bytes of those at a time. A result that comes and goes in a loop
 * would otherwise open and close a slab in each turn. */
enum { MOST_LOOSE_BYTES = 96 << 10 };
static _Atomic int64_t loose_bytes;

static _Atomic int64_t allocated, peak;
static tl_tracer tracer;

static void raise_peak(int64_t now) {
    int64_t highest = peak;
    while (now > highest && !atomic_compare_exchange_weak(&peak, &highest, now)) {}
}

#if TL_FREE_THREADED
/* Threads would take turns at one counter and one lock. So each is dealt a number, which picks its
 * group of slabs, and a tally in which it gathers its small changes to the count. */
enum { TALLIES = 64, MOST_IN_TALLY = 64 << 10 };

static struct tally {
    _Alignas(2 * TL_CACHE_LINE) _Atomic int64_t nbytes; /* lines are fetched in pairs */
} tallies[TALLIES];

static pthread_key_t tally_key;
static bool has_tally_key;

static void make_tally_key(void) { has_tally_key = pthread_key_create(&tally_key, NULL) == 0; }

static int own_number(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static _Atomic unsigned dealt;
    pthread_once(&once, make_tally_key);
    if (!has_tally_key) return 0;
    const struct tally *tally = pthread_getspecific(tally_key);
    if (!tally) {
        tally = &tallies[dealt++ % TALLIES];
        pthread_setspecific(tally_key, tally);
    }
    return (int)(tally - tallies);
}

/* Returns what is to be counted now. */
static int64_t gather(int64_t change) {
    _Atomic int64_t *tally = &tallies[own_number()].nbytes;
    const int64_t gathered = atomic_fetch_add(tally, change) + change;
    return llabs(gathered) > MOST_IN_TALLY ? atomic_exchange(tally, 0) : 0;
}
#else
static int own_number(void) { return 0; }
#endif

static inline void count(int64_t change) {
#if TL_FREE_THREADED
    if (llabs(change) <= MOST_IN_TALLY) change = gather(change);
    if (!change) return;
#endif
    const int64_t before = atomic_fetch_add_explicit(&allocated, change, memory_order_relaxed);
    if (change > 0) raise_peak(before + change);
}

static void count_loose(const tl_block *block, int sign) {
    if (block->nbytes >= SMALL_BLOCK)
        atomic_fetch_add_explicit(&loose_bytes, sign * block->nbytes, memory_order_relaxed);
}

static void allocate_small(tl_block *block) {
    const int64_t slack = TL_CACHE_LINE - sizeof(void *); /* the least that malloc aligns to */
    const int64_t size = tl_round_up(block->nbytes, TL_CACHE_LINE) + slack;
    /* aligned_alloc bypasses malloc's per-thread cache, and takes several times as long. */
    char *origin = malloc((size_t)size);
    if (!origin) return;
    block->kind = TL_BLOCK_MALLOC;
    block->origin = origin;
    block->data = origin + -(uintptr_t)origin % TL_CACHE_LINE;
    tl_poison(origin, size);
    count_loose(block, 1);
}

static void allocate_in_slab(tl_block *block) {
    tl_slab *slab = NULL;
    block->kind = TL_BLOCK_SLAB;
    block->data = tl_slab_allocate(block->nbytes, own_number(), &slab);
    block->origin = slab;
}

static void allocate_region(tl_block *block, bool zeroed) {
    tl_region *region = tl_region_acquire(block->nbytes, zeroed);
    if (!region) return;
    block->kind = TL_BLOCK_REGION;
    block->origin = region;
    block->data = region->start;
    tl_poison(region->start + block->nbytes, region->size - block->nbytes);
    /* What follows the last huge page would otherwise fault once per small page. */
    int64_t in_huge_pages = region->size / TL_HUGE_PAGE * TL_HUGE_PAGE;
    if (region->fresh && !zeroed && block->nbytes > in_huge_pages)
        tl_pages_populate(region->start + in_huge_pages, block->nbytes - in_huge_pages);
}

static void allocate(tl_block *block, bool zeroed) {
    if (block->nbytes < SMALL_BLOCK || block->nbytes <= MOST_LOOSE_BYTES - loose_bytes)
        allocate_small(block);
    else if (tl_slab_suits(block->nbytes))
        allocate_in_slab(block);
    else
        allocate_region(block, zeroed);
}

static void hand_out(tl_block *block, bool zeroed) {
    const int64_t nbytes = block->nbytes;
    tl_unpoison(block->data, nbytes);
    if (zeroed && block->kind != TL_BLOCK_REGION) memset(block->data, 0, (size_t)nbytes);
    count(nbytes);
}

tl_status tl_block_allocate(tl_block *block, int64_t nbytes, bool zeroed, tl_error *error) {
    *block = (tl_block){.nbytes = nbytes};
    allocate(block, zeroed);
    if (!block->data) {
        tl_cache_empty();
        allocate(block, zeroed);
    }
    if (!block->data) {
        *block = (tl_block){0};
        return tl_fail_memory(error, nbytes);
    }
    hand_out(block, zeroed);
    return TL_OK;
}

void tl_block_trace(tl_block *block) {
    block->traced = tracer.track && tracer.track(block->data, block->nbytes);
}

static void stop_counting(tl_block *block) {
    count(-block->nbytes);
    if (block->traced) tracer.untrack(block->data);
}

void tl_block_retire(tl_block *block) {
    if (block->kind == TL_BLOCK_NONE || block->retired) return;
    stop_counting(block);
    block->retired = true;
    bool is_region = block->kind == TL_BLOCK_REGION;
    tl_pages_discard(block->data, is_region ? ((tl_region *)block->origin)->size : block->nbytes);
}

void tl_block_free(tl_block *block) {
    if (block->kind == TL_BLOCK_NONE) return;
    if (!block->retired) stop_counting(block);
    tl_poison(block->data, block->nbytes);
    switch (block->kind) {
    case TL_BLOCK_SLAB: tl_slab_free(block->origin, block->data, block->nbytes); break;
    case TL_BLOCK_REGION: tl_region_release(block->origin, !block->retired); break;
    default:
        count_loose(block, -1);
        free(block->origin);
        break;
    }
    block->kind = TL_BLOCK_NONE;
}

int64_t tl_allocated_nbytes(void) {
    int64_t nbytes = allocated;
#if TL_FREE_THREADED
    for (int i = 0; i < TALLIES; i++) nbytes += tallies[i].nbytes;
#endif
    return tl_max(nbytes, 0); /* a tally may be on its way to the counter */
}

int64_t tl_peak_nbytes(void) {
    raise_peak(tl_allocated_nbytes());
    return peak;
}

void tl_allocator_set_tracer(tl_tracer new_tracer) { tracer = new_tracer; }
