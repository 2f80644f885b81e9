#include "core/slabs.h"

#include <stdlib.h>

#include "core/layout.h"
#include "core/lock.h"
#include "core/platform.h"
#include "core/regions.h"
#include "kernels/kernels.h"

enum { UNIT = 512, UNITS = TL_HUGE_PAGE / UNIT, WORDS = UNITS / 64 };

enum { GROUPS = TL_FREE_THREADED ? 16 : 1 };

typedef struct {
    _Alignas(2 * TL_CACHE_LINE) pthread_mutex_t lock; /* away from the group before */
    tl_list by_gap[UNITS + 1];
    uint64_t has_slabs[WORDS + 1]; /* which of those lists are not empty */
} slab_group;

struct tl_slab {
    slab_group *group;
    tl_region *region;
    tl_link link;
    int units_used;
    int longest_gap; /* an upper bound, made exact when a search fails */
    uint64_t used[WORDS];
};

static slab_group groups[GROUPS] = {[0 ... GROUPS - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};

static int units_for(int64_t nbytes) { return (int)tl_ceil_div(nbytes, UNIT); }

/* Up to a whole huge page, if blocks of this size would leave at most a sixteenth of it unused. */
bool tl_slab_suits(int64_t nbytes) {
    return nbytes <= TL_HUGE_PAGE && UNITS % units_for(nbytes) <= UNITS / 16;
}

/* The first position in [from, end) whose bit equals `wanted`, or `end`. */
static int find_bit(const uint64_t *bits, int from, int end, bool wanted) {
    for (; from < end; from = (from / 64 + 1) * 64) {
        uint64_t rest = (wanted ? bits[from / 64] : ~bits[from / 64]) >> from % 64;
        if (rest) return (int)tl_min(from + __builtin_ctzll(rest), end);
    }
    return end;
}

/* The position after the last set bit below `end`, or 0. */
static int clear_run_start(const uint64_t *bits, int end) {
    for (; end > 0; end = (end - 1) / 64 * 64) {
        uint64_t below = bits[(end - 1) / 64] << (63 - (end - 1) % 64);
        if (below) return end - __builtin_clzll(below);
    }
    return 0;
}

static void flip_bits(uint64_t *bits, int from, int count) {
    while (count) {
        int here = (int)tl_min(count, 64 - from % 64);
        bits[from / 64] ^= UINT64_MAX >> (64 - here) << from % 64;
        from += here;
        count -= here;
    }
}

static void file_locked(tl_slab *slab, int longest_gap) {
    slab_group *group = slab->group;
    slab->longest_gap = longest_gap;
    if (!group->by_gap[longest_gap].first) flip_bits(group->has_slabs, longest_gap, 1);
    tl_list_push(&group->by_gap[longest_gap], &slab->link);
}

static void unfile_locked(tl_slab *slab) {
    slab_group *group = slab->group;
    tl_list_remove(&group->by_gap[slab->longest_gap], &slab->link);
    if (!group->by_gap[slab->longest_gap].first) flip_bits(group->has_slabs, slab->longest_gap, 1);
}

static char *claim_locked(tl_slab *slab, int start, int units) {
    flip_bits(slab->used, start, units);
    slab->units_used += units;
    return slab->region->start + (int64_t)start * UNIT;
}

static char *first_fit_locked(tl_slab *slab, int units) {
    int longest = 0;
    for (int start = find_bit(slab->used, 0, UNITS, false); start < UNITS;) {
        int end = find_bit(slab->used, start, (int)tl_min(start + units, UNITS), true);
        if (end - start == units) return claim_locked(slab, start, units);
        longest = (int)tl_max(longest, end - start);
        start = find_bit(slab->used, end, UNITS, false);
    }
    unfile_locked(slab);
    file_locked(slab, longest);
    return NULL;
}

static char *allocate_in_new_slab(slab_group *group, int units, tl_slab **owner) {
    tl_slab *slab = calloc(1, sizeof *slab);
    if (slab) slab->region = tl_region_acquire(TL_HUGE_PAGE, false);
    if (!slab || !slab->region) {
        free(slab);
        return NULL;
    }
    slab->group = group;
    tl_poison(slab->region->start, slab->region->size);
    pthread_mutex_lock(&group->lock);
    file_locked(slab, UNITS - units);
    char *block = claim_locked(slab, 0, units);
    pthread_mutex_unlock(&group->lock);
    *owner = slab;
    return block;
}

char *tl_slab_allocate(int64_t nbytes, int thread, tl_slab **slab) {
    slab_group *group = &groups[thread % GROUPS];
    int units = units_for(nbytes);
    char *block = NULL;
    pthread_mutex_lock(&group->lock);
    while (!block) {
        int gap = find_bit(group->has_slabs, units, UNITS + 1, true);
        if (gap > UNITS) break;
        *slab = TL_LINKED(group->by_gap[gap].first, tl_slab, link);
        block = first_fit_locked(*slab, units);
    }
    pthread_mutex_unlock(&group->lock);
    return block ? block : allocate_in_new_slab(group, units, slab);
}

void tl_slab_free(tl_slab *slab, const char *block, int64_t nbytes) {
    slab_group *group = slab->group;
    int start = (int)((block - slab->region->start) / UNIT), units = units_for(nbytes);
    pthread_mutex_lock(&group->lock);
    flip_bits(slab->used, start, units);
    slab->units_used -= units;
    bool is_empty = slab->units_used == 0;
    unfile_locked(slab);
    if (!is_empty) {
        int gap = find_bit(slab->used, start, UNITS, true) - clear_run_start(slab->used, start);
        file_locked(slab, (int)tl_max(slab->longest_gap, gap));
    }
    pthread_mutex_unlock(&group->lock);
    if (is_empty) {
        tl_region_release(slab->region, true);
        free(slab);
    }
}

void tl_slabs_before_fork(void) {
    for (int i = 0; i < GROUPS; i++) pthread_mutex_lock(&groups[i].lock);
}

void tl_slabs_after_fork(void) {
    for (int i = 0; i < GROUPS; i++) pthread_mutex_unlock(&groups[i].lock);
}
