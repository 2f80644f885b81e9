#include "core/allocator.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "core/layout.h"
#include "core/platform.h"
#include "core/regions.h"
#include "core/slabs.h"
#include "kernels/kernels.h"

/* Below this malloc is quickest. Larger blocks would fault page by page, so they get huge pages. */
enum { SMALL_BLOCK = 8 << 10 };

static _Atomic int64_t allocated, peak;
static tl_tracer tracer;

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
}

static void allocate_in_slab(tl_block *block) {
    tl_slab *slab = NULL;
    block->kind = TL_BLOCK_SLAB;
    block->data = tl_slab_allocate(block->nbytes, &slab);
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
    if (block->nbytes < SMALL_BLOCK)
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
    int64_t now = atomic_fetch_add_explicit(&allocated, nbytes, memory_order_relaxed) + nbytes;
    int64_t highest = peak;
    while (now > highest && !atomic_compare_exchange_weak(&peak, &highest, now)) {}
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
    atomic_fetch_sub_explicit(&allocated, block->nbytes, memory_order_relaxed);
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
    default: free(block->origin); break;
    }
    block->kind = TL_BLOCK_NONE;
}

int64_t tl_allocated_nbytes(void) { return allocated; }

int64_t tl_peak_nbytes(void) { return peak; }

void tl_allocator_set_tracer(tl_tracer new_tracer) { tracer = new_tracer; }
