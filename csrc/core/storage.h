/* Storage: the reference-counted memory behind tensors. It is ours, or foreign with an owner.
 *
 * There are four claims on a storage:
 *   a reference  keeps the bytes, which may still move when the storage grows;
 *   a pin        is a reference that also keeps them in place, for whoever holds a raw pointer;
 *   a loan       does what a pin does, and may end on any thread;
 *   a lease      keeps only the addresses, past and present, from being reused. It covers consumers
 *                that go on using a pointer after they have said that they are done with it.
 * Every call here but tl_storage_end_loan() must be serialised with all others, on any storage; the
 * binding does so with the GIL. So views and pins need no atomic instructions. */
#ifndef TL_CORE_STORAGE_H
#define TL_CORE_STORAGE_H

#include <stdatomic.h>

#include "core/allocator.h"

/* Keeps foreign memory alive. `release` is called once, on any thread, with no lock held. */
typedef struct {
    void (*release)(void *context);
    void *context;
    bool may_leave;   /* growing copies the bytes away instead of failing */
    bool is_readonly; /* a write may crash, or change what others take to be constant */
} tl_owner;

typedef struct tl_storage {
    char *data;
    int64_t nbytes;

    int64_t references, pins;
    _Atomic int64_t loans;  /* plus one while there are references */
    _Atomic int64_t leases; /* plus one while there are loans or references */
    tl_block block;
    tl_owner owner;
    bool block_leased;         /* since the bytes last moved */
    struct tl_storage *former; /* a lease on the memory that this one moved out of under a lease */
    struct tl_storage *next;   /* in the list of those that wait to be released */
} tl_storage;

/* Both return a storage with one reference, or NULL. The second releases `owner` if it fails. */
tl_storage *tl_storage_new(int64_t nbytes, bool zeroed, tl_error *error);
tl_storage *tl_storage_wrap(char *data, int64_t nbytes, tl_owner owner, tl_error *error);

/* The caller has a reference, a pin or a loan. */
static inline tl_storage *tl_storage_retain(tl_storage *storage) {
    if (storage->references++ == 0) storage->loans++;
    return storage;
}

void tl_storage_release(tl_storage *storage);

static inline void tl_storage_pin(tl_storage *storage) { tl_storage_retain(storage)->pins++; }

static inline void tl_storage_unpin(tl_storage *storage) {
    storage->pins--;
    tl_storage_release(storage);
}

static inline void tl_storage_lend(tl_storage *storage) { storage->loans++; }
void tl_storage_end_loan(tl_storage *storage);

/* True if the caller's reference, pin or loan is the last, and ending it will give so many pages
 * back to the system that other threads should not have to wait. */
bool tl_storage_frees_slowly(const tl_storage *storage);

/* Notes that the present addresses were handed out. Someone must hold a lease, or take one now. */
static inline void tl_storage_mark_leased(tl_storage *storage) { storage->block_leased = true; }
void tl_storage_lease(tl_storage *storage);
void tl_storage_end_lease(tl_storage *storage);

static inline bool tl_storage_is_foreign(const tl_storage *storage) {
    return storage->owner.release != NULL;
}

/* True if the memory is foreign and can never be left. */
static inline bool tl_storage_is_bound(const tl_storage *storage) {
    return tl_storage_is_foreign(storage) && !storage->owner.may_leave;
}

/* True if anything but the caller's one reference uses the memory. */
bool tl_storage_is_shared(const tl_storage *storage);

/* Grows to at least `nbytes`, keeping the bytes, with headroom that makes repeated growth amortised
 * O(1). Fails with TL_ERROR_BUFFER if the storage is pinned, lent or foreign. If the bytes move,
 * `*vacated` gets a reference to the memory that they left, for the caller to release. */
tl_status tl_storage_reserve(tl_storage *storage, int64_t nbytes, tl_storage **vacated,
                             tl_error *error);

#endif
