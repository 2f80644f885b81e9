#include "core/storage.h"

#include <stdlib.h>

#include "core/copy.h"

enum { MAX_NESTED_RELEASES = 16 };

static tl_storage *new_header(tl_error *error) {
    tl_storage *storage = malloc(sizeof *storage);
    if (storage)
        *storage = (tl_storage){.references = 1, .leases = 1};
    else
        tl_fail_memory(error, sizeof *storage);
    return storage;
}

tl_storage *tl_storage_new(int64_t nbytes, bool zeroed, tl_error *error) {
    tl_storage *storage = new_header(error);
    if (!storage || tl_block_allocate(&storage->block, nbytes, zeroed, error)) {
        free(storage);
        return NULL;
    }
    tl_block_trace(&storage->block);
    storage->data = storage->block.data;
    storage->nbytes = nbytes;
    return storage;
}

tl_storage *tl_storage_wrap(char *data, int64_t nbytes, tl_owner owner, tl_error *error) {
    tl_storage *storage = new_header(error);
    if (!storage) {
        owner.release(owner.context);
        return NULL;
    }
    storage->data = data;
    storage->nbytes = nbytes;
    storage->owner = owner;
    return storage;
}

/* An owner may hold another foreign storage, and so on without end, as after many round trips
 * through another library. Past a small depth the rest of such a chain is released by a loop. */
static void destroy_foreign(tl_storage *storage) {
    static _Thread_local int depth;
    static _Thread_local tl_storage *waiting;
    storage->next_to_destroy = waiting;
    waiting = storage;
    if (depth == MAX_NESTED_RELEASES) return;
    depth++;
    while (waiting) {
        storage = waiting;
        waiting = storage->next_to_destroy;
        storage->owner.release(storage->owner.context);
        free(storage);
    }
    depth--;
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
        storage = former;
    }
}

/* The holder of the last claim needs no atomic write: nobody is left to race with. */
static bool drop_last(_Atomic int64_t *count) {
    return atomic_load_explicit(count, memory_order_acquire) == 1 ||
           atomic_fetch_sub_explicit(count, 1, memory_order_acq_rel) == 1;
}

void tl_storage_release(tl_storage *storage) {
    if (!drop_last(&storage->references)) return;
    if (storage->leases > 1) tl_block_retire(&storage->block);
    tl_storage_end_lease(storage);
}

void tl_storage_pin(tl_storage *storage) { tl_storage_retain(storage)->pins++; }

void tl_storage_unpin(tl_storage *storage) {
    storage->pins--;
    tl_storage_release(storage);
}

void tl_storage_lease(tl_storage *storage) { storage->leases++; }

void tl_storage_end_lease(tl_storage *storage) {
    if (drop_last(&storage->leases)) destroy(storage);
}

bool tl_storage_is_shared(const tl_storage *storage) {
    return storage->references > 1 || tl_storage_is_bound(storage);
}

/* Swaps the memory of `storage` with that of `other`, which nobody else knows. */
static void trade_memory(tl_storage *storage, tl_storage *other) {
    tl_block block = storage->block;
    storage->block = other->block;
    storage->data = other->data;
    storage->nbytes = other->nbytes;
    other->block = block;
    other->owner = storage->owner;
    storage->owner = (tl_owner){0};
}

tl_status tl_storage_reserve(tl_storage *storage, int64_t nbytes, tl_error *error) {
    if (nbytes <= storage->nbytes) return TL_OK;
    if (tl_storage_is_bound(storage) || storage->pins)
        return tl_fail(error, TL_ERROR_BUFFER, "cannot grow a storage of %lld bytes to %lld: %s",
                       (long long)storage->nbytes, (long long)nbytes,
                       tl_storage_is_bound(storage)
                           ? "its memory is foreign (it belongs to another object or to a mapped "
                             "file). clone() gives a tensor that can grow"
                           : "it is exported (to an ndarray, memoryview or DLPack consumer) or in "
                             "use by another thread. Drop the exports first, or clone()");

    int64_t roomy = storage->nbytes + storage->nbytes / 2;
    tl_storage *other = roomy > nbytes ? tl_storage_new(roomy, false, error) : NULL;
    if (!other) other = tl_storage_new(nbytes, false, error);
    if (!other) return error->status;
    tl_copy_bytes(other->data, storage->data, storage->nbytes);
    trade_memory(storage, other);

    if (storage->block_leased && storage->leases > 1) {
        tl_block_retire(&other->block);
        other->former = storage->former;
        storage->former = other;
        other = NULL;
    }
    storage->block_leased = false;
    destroy(other);
    return TL_OK;
}
