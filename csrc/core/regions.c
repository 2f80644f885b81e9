#include "core/regions.h"

#include <stdlib.h>

#include "core/layout.h"
#include "core/platform.h"

/* Sizes are rounded up to one of 16 classes per doubling. A request may take a slightly larger one.
 */
enum { CLASS_BITS = 4, CLASSES = 64 << CLASS_BITS, CLASSES_TRIED = 4 };
static const int64_t IDLE_NS = 3000000000, DEFAULT_LIMIT_CAP = INT64_C(4) << 30;

static struct {
    pthread_mutex_t lock;
    tl_list by_size[CLASSES], by_age; /* newest first */
    int64_t nbytes, limit;            /* the limit is negative until first needed */
    unsigned fork_count;
    struct {
        int64_t count, when;
    } displaced[CLASSES]; /* regions lately evicted to make room for another size */

    pthread_t reaper;
    pthread_cond_t wake_reaper;
    bool reaper_running, reaper_joinable;
    bool forking;
} cache = {.lock = PTHREAD_MUTEX_INITIALIZER, .limit = -1};

static int class_shift(int64_t size) { return 63 - __builtin_clzll((uint64_t)size) - CLASS_BITS; }

static int size_class(int64_t size) {
    return (class_shift(size) << CLASS_BITS) + (int)(size >> class_shift(size));
}

static int64_t limit_locked(void) {
    if (cache.limit < 0) cache.limit = tl_min(tl_usable_memory() / 8, DEFAULT_LIMIT_CAP);
    return cache.limit;
}

static tl_region *oldest_locked(void) {
    return cache.by_age.last ? TL_LINKED(cache.by_age.last, tl_region, by_age) : NULL;
}

static void take_locked(tl_region *region) {
    tl_list_remove(&cache.by_size[size_class(region->size)], &region->by_size);
    tl_list_remove(&cache.by_age, &region->by_age);
    cache.nbytes -= region->size;
}

static void destroy(tl_region *region) {
    tl_pages_unmap(region->start, region->size);
    free(region);
}

/* Drops the lock around each munmap, which can take milliseconds. */
static void evict_oldest_locked(void) {
    tl_region *oldest = oldest_locked();
    take_locked(oldest);
    pthread_mutex_unlock(&cache.lock);
    destroy(oldest);
    pthread_mutex_lock(&cache.lock);
}

static void shrink_locked(int64_t nbytes) {
    while (cache.by_age.last && cache.nbytes > nbytes) evict_oldest_locked();
}

static void *reap(void *unused) {
    pthread_mutex_lock(&cache.lock);
    for (tl_region *oldest; (oldest = oldest_locked());) {
        int64_t remaining = oldest->idle_since + IDLE_NS - tl_monotonic_ns();
        if (remaining <= 0 || cache.forking)
            evict_oldest_locked();
        else
            tl_condition_wait_for(&cache.wake_reaper, &cache.lock, remaining);
    }
    cache.reaper_running = false;
    pthread_mutex_unlock(&cache.lock);
    return unused;
}

static bool ensure_reaper_locked(void) {
    if (cache.forking) return false;
    if (cache.reaper_running) return true;
    if (cache.reaper_joinable) pthread_join(cache.reaper, NULL);
    cache.reaper_running = cache.reaper_joinable = tl_thread_start(&cache.reaper, reap, NULL);
    return cache.reaper_running;
}

static tl_region *take_cached_locked(int64_t size) {
    for (int class = size_class(size); class < size_class(size) + CLASSES_TRIED; class++) {
        if (!cache.by_size[class].first) continue;
        tl_region *region = TL_LINKED(cache.by_size[class].first, tl_region, by_size);
        take_locked(region);
        region->fresh = false;
        return region;
    }
    return NULL;
}

/* Before a new region is mapped, as many bytes leave the cache. This keeps a container under its
 * memory limit, where it would be killed. The exception is a size that was itself just evicted in
 * this way: two sizes that take turns would otherwise never be found in the cache. */
static void make_room_locked(int64_t size, bool must_be_fresh) {
    const int64_t now = tl_monotonic_ns(), keep = cache.nbytes - size;
    int class = size_class(size);
    if (!must_be_fresh && cache.displaced[class].count &&
        now - cache.displaced[class].when < IDLE_NS) {
        cache.displaced[class].count--;
        return;
    }
    while (cache.by_age.last && cache.nbytes > keep) {
        class = size_class(oldest_locked()->size);
        if (now - cache.displaced[class].when >= IDLE_NS) cache.displaced[class].count = 0;
        cache.displaced[class].count++;
        cache.displaced[class].when = now;
        evict_oldest_locked();
    }
}

tl_region *tl_region_acquire(int64_t size, bool must_be_fresh) {
    if (size > INT64_MAX / 4) return NULL;
    size = tl_round_up(size, tl_max(INT64_C(1) << class_shift(size), tl_page_size()));

    pthread_mutex_lock(&cache.lock);
    tl_region *region = must_be_fresh ? NULL : take_cached_locked(size);
    if (!region && size >= TL_HUGE_PAGE) make_room_locked(size, must_be_fresh);
    unsigned fork_count = cache.fork_count;
    pthread_mutex_unlock(&cache.lock);
    if (region) return region;

    char *start = tl_pages_map(size);
    if (!start) return NULL;
    region = malloc(sizeof *region);
    if (region)
        *region =
            (tl_region){.start = start, .size = size, .fresh = true, .fork_count = fork_count};
    else
        tl_pages_unmap(start, size);
    return region;
}

/* Copy-on-write breaks up the huge pages of a region that lived across a fork. */
static bool is_worth_keeping_locked(const tl_region *region) {
    return region->fork_count == cache.fork_count && region->size <= limit_locked();
}

bool tl_cache_has_room_for(const tl_region *region) {
    pthread_mutex_lock(&cache.lock);
    const bool has_room =
        is_worth_keeping_locked(region) && cache.nbytes <= cache.limit - region->size;
    pthread_mutex_unlock(&cache.lock);
    return has_room;
}

void tl_region_release(tl_region *region, bool may_recycle) {
    pthread_mutex_lock(&cache.lock);
    bool recycle = may_recycle && is_worth_keeping_locked(region) && ensure_reaper_locked();
    if (recycle) {
        region->idle_since = tl_monotonic_ns();
        tl_list_push(&cache.by_size[size_class(region->size)], &region->by_size);
        tl_list_push(&cache.by_age, &region->by_age);
        cache.nbytes += region->size;
        shrink_locked(cache.limit);
    }
    pthread_mutex_unlock(&cache.lock);
    if (!recycle) destroy(region);
}

int64_t tl_cache_nbytes(void) {
    pthread_mutex_lock(&cache.lock);
    int64_t nbytes = cache.nbytes;
    pthread_mutex_unlock(&cache.lock);
    return nbytes;
}

int64_t tl_cache_limit(void) {
    pthread_mutex_lock(&cache.lock);
    int64_t limit = limit_locked();
    pthread_mutex_unlock(&cache.lock);
    return limit;
}

void tl_cache_set_limit(int64_t nbytes) {
    pthread_mutex_lock(&cache.lock);
    cache.limit = nbytes;
    shrink_locked(nbytes);
    pthread_mutex_unlock(&cache.lock);
}

void tl_cache_empty(void) {
    pthread_mutex_lock(&cache.lock);
    shrink_locked(0);
    pthread_mutex_unlock(&cache.lock);
}

void tl_regions_init(void) { tl_condition_init(&cache.wake_reaper); }

/* The reaper runs whenever the cache holds something, and empties it on its way out. */
void tl_regions_before_fork(void) {
    pthread_mutex_lock(&cache.lock);
    cache.forking = true;
    if (cache.reaper_joinable) {
        cache.reaper_joinable = false;
        pthread_cond_signal(&cache.wake_reaper);
        pthread_mutex_unlock(&cache.lock);
        pthread_join(cache.reaper, NULL);
        pthread_mutex_lock(&cache.lock);
    }
}

void tl_regions_after_fork(void) {
    cache.forking = false;
    cache.fork_count++;
    pthread_mutex_unlock(&cache.lock);
}
