#include "core/storage.h"

#include <stdlib.h>

#include "core/copy.h"
#include "core/platform.h"
#include "core/regions.h"

enum { MAX_NESTED_RELEASES = 16 };

static tl_storage *new_header(char *data, int64_t nbytes, tl_error *error) {
    tl_storage *storage = malloc(sizeof *storage);
    if (storage)
        *storage = (tl_storage){data, nbytes, .references = 1, .loans = 1, .leases = 1};
    else
        tl_fail_memory(error, sizeof *storage);
    return storage;
}

tl_storage *tl_storage_new(int64_t nbytes, bool zeroed, tl_error *error) {
    tl_storage *storage = new_header(NULL, nbytes, error);
    if (!storage || tl_block_allocate(&storage->block, nbytes, zeroed, error)) {
        free(storage);
        return NULL;
    }
    tl_block_trace(&storage->block);
    storage->data = storage->block.data;
    return storage;
}

tl_storage *tl_storage_wrap(char *data, int64_t nbytes, tl_owner owner, tl_error *error) {
    tl_storage *storage = new_header(data, nbytes, error);
    if (storage)
        storage->owner = owner;
    else
        owner.release(owner.context);
    return storage;
}

/* An owner may hold another foreign storage, and so on without end, as after many round trips
 * through another library. Past a small depth the rest of such a chain is released by a loop. */
static void destroy_foreign(tl_storage *storage) {
    static _Thread_local int depth;
    static _Thread_local tl_storage *waiting;
    storage->next = waiting;
    waiting = storage;
    if (depth == MAX_NESTED_RELEASES) return;
    depth++;
    while (waiting) {
        storage = waiting;
        waiting = storage->next;
        storage->owner.release(storage->owner.context);
        free(storage);
    }
    depth--;
}

/* The holder of the last claim needs no atomic write: nobody is left to race with. */
static bool drop_last(_Atomic int64_t *count) {
    return atomic_load_explicit(count, memory_order_acquire) == 1 ||
           atomic_fetch_sub_explicit(count, 1, memory_order_acq_rel) == 1;
}

static void destroy(tl_storage *storage) {
    while (storage) {
        tl_storage *former = storage->former;
        if (tl_storage_is_foreign(storage)) {
            destroy_foreign(storage);
        } else {
            tl_block_free(&storage->block);
            free(storage);
        }
        storage = former && drop_last(&former->leases) ? former : NULL;
    }
}

#if TL_FREE_THREADED
bool tl_storage_drop_watch(tl_storage *storage, tl_storage **vacated) {
    tl_lock_acquire(&storage->lock);
    *vacated = --storage->watches ? NULL : storage->vacated;
    if (*vacated) storage->vacated = NULL;
    const bool was_last = --storage->references == 0;
    tl_lock_release(&storage->lock);
    return was_last;
}
#endif

void tl_storage_end_loan(tl_storage *storage) {
    if (!drop_last(&storage->loans)) return;
    if (storage->leases > 1) tl_block_retire(&storage->block);
    tl_storage_end_lease(storage);
}

bool tl_storage_frees_slowly(const tl_storage *storage) {
    return storage->block.kind == TL_BLOCK_REGION && storage->nbytes >= TL_HUGE_PAGE &&
           storage->loans == 1 &&
           (storage->leases > 1 || !tl_cache_has_room_for(storage->block.origin));
}

void tl_storage_lease(tl_storage *storage) { storage->leases++; }

void tl_storage_end_lease(tl_storage *storage) {
    if (drop_last(&storage->leases)) destroy(storage);
}

bool tl_storage_is_shared(tl_storage *storage) {
    tl_lock_acquire(&storage->lock);
    int64_t references = storage->references;
#if TL_FREE_THREADED
    references -= storage->watches;
#endif
    tl_lock_release(&storage->lock);
    return references > 1 || storage->loans > 1 || tl_storage_is_bound(storage);
}

/* Swaps the memory of `storage` with that of `other`, which nobody else knows. */
static void trade_memory(tl_storage *storage, tl_storage *other) {
    const tl_block block = storage->block;
    char *data = storage->data;
    const int64_t nbytes = storage->nbytes;
    storage->block = other->block;
    storage->data = other->data;
    storage->nbytes = other->nbytes;
    other->block = block;
    other->data = data;
    other->nbytes = nbytes;
    other->owner = storage->owner;
    if (storage->owner.may_leave) storage->owner.release = NULL; /* the rest is read with no lock */
}

static tl_status check_movable_locked(const tl_storage *storage, int64_t nbytes, tl_error *error) {
    if (!tl_storage_is_bound(storage) && !storage->pins && storage->loans == 1) return TL_OK;
    return tl_fail(error, TL_ERROR_BUFFER, "cannot grow a storage of %lld bytes to %lld: %s",
                   (long long)storage->nbytes, (long long)nbytes,
                   tl_storage_is_bound(storage)
                       ? "its memory is foreign (it belongs to another object or to a mapped "
                         "file) or shared between processes. clone() gives a tensor that can grow"
                       : "it is exported (to an ndarray, memoryview or DLPack consumer) or in "
                         "use by another thread. Drop the exports first, or clone()");
}

/* Moves the bytes into `other`'s memory. Returns `other`, or NULL if a watch keeps it. */
static tl_storage *move_locked(tl_storage *storage, tl_storage *other) {
    tl_copy_bytes(other->data, storage->data, storage->nbytes);
    trade_memory(storage, other);
    if (storage->block_leased && storage->leases > 1) {
        tl_storage_lease(other);
        other->former = storage->former;
        storage->former = other;
    }
    storage->block_leased = false;
#if TL_FREE_THREADED
    if (storage->watches) {
        other->next = storage->vacated;
        storage->vacated = other;
        return NULL;
    }
#endif
    return other;
}

tl_status tl_storage_reserve(tl_storage *storage, int64_t nbytes, tl_storage **vacated,
                             tl_error *error) {
    if (nbytes <= storage->nbytes) return TL_OK;
    tl_lock_acquire(&storage->lock);
    tl_status status = check_movable_locked(storage, nbytes, error);
    tl_lock_release(&storage->lock);
    if (status) return status;

    /* The memory profiler enters Python, so the lock is not held for this. */
    int64_t roomy = storage->nbytes + storage->nbytes / 2;
    tl_storage *other = roomy > nbytes ? tl_storage_new(roomy, false, error) : NULL;
    if (!other) other = tl_storage_new(nbytes, false, error);
    if (!other) return error->status;

    tl_lock_acquire(&storage->lock);
    const bool must_move = nbytes > storage->nbytes;
    if (must_move) status = check_movable_locked(storage, nbytes, error);
    if (must_move && !status) *vacated = move_locked(storage, other);
    tl_lock_release(&storage->lock);
    if (!must_move || status) tl_storage_release(other);
    return status;
}
