/* Storage: the reference-counted memory behind tensors. It is ours, or foreign with an owner.
 *
 * There are five claims on a storage:
 *   a reference  keeps the bytes, which may still move when the storage grows;
 *   a watch      is a reference that also keeps any memory that they move out of;
 *   a pin        is a reference that also keeps them in place, for whoever holds a raw pointer;
 *   a loan       does what a pin does, and may end on any thread;
 *   a lease      keeps only the addresses, past and present, from being reused. It covers consumers
 *                that go on using a pointer after they have said that they are done with it.
 * With the GIL, every call here but tl_storage_end_loan() is made under it, so views and pins need
 * no atomic instructions. Without it, each storage has a lock. */
#ifndef TL_CORE_STORAGE_H
#define TL_CORE_STORAGE_H

#include "core/allocator.h"
#include "core/lock.h"

/* Keeps foreign memory alive. `release` is called once, on any thread, with no lock held. */
typedef struct {
    void (*release)(void *context);
    void *context;
    bool may_leave;   /* growing copies the bytes away instead of failing */
    bool is_readonly; /* a write may crash, or change what others take to be constant */
} tl_owner;

typedef struct tl_storage {
    TL_ATOMIC(char *) data;
    TL_ATOMIC(int64_t) nbytes; /* it only grows, and `data` has moved by then */

    int64_t references, pins;
    _Atomic int64_t loans;  /* plus one while there are references */
    _Atomic int64_t leases; /* plus one while there are loans or references */
    tl_block block;
    tl_owner owner;
    tl_lock lock;
    bool block_leased;         /* since the bytes last moved */
    struct tl_storage *former; /* a lease on the memory that this one moved out of under a lease */
    struct tl_storage *next;   /* in the list of those that wait to be released */
#if TL_FREE_THREADED
    int64_t watches;
    struct tl_storage *vacated; /* a list, with a reference to each, until the watches have ended */
#endif
} tl_storage;

/* Both return a storage with one reference, or NULL. The second releases `owner` if it fails. */
tl_storage *tl_storage_new(int64_t nbytes, bool zeroed, tl_error *error);
tl_storage *tl_storage_wrap(char *data, int64_t nbytes, tl_owner owner, tl_error *error);

static inline void tl_storage_retain_locked(tl_storage *storage) {
    if (storage->references++ == 0) storage->loans++;
}

/* To take a claim, the caller must have a reference, a pin or a loan. */
static inline tl_storage *tl_storage_retain(tl_storage *storage) {
    tl_lock_acquire(&storage->lock);
    tl_storage_retain_locked(storage);
    tl_lock_release(&storage->lock);
    return storage;
}

static inline void tl_storage_pin(tl_storage *storage) {
    tl_lock_acquire(&storage->lock);
    tl_storage_retain_locked(storage);
    storage->pins++;
    tl_lock_release(&storage->lock);
}

static inline void tl_storage_lend(tl_storage *storage) {
    tl_lock_acquire(&storage->lock);
    storage->loans++;
    tl_lock_release(&storage->lock);
}

/* Ends a reference or a pin. If it was the last, returns true, and the caller is left with a loan.
 */
static inline bool tl_storage_drop(tl_storage *storage, bool is_pin) {
    tl_lock_acquire(&storage->lock);
    storage->pins -= is_pin;
    const bool was_last = --storage->references == 0;
    tl_lock_release(&storage->lock);
    return was_last;
}

void tl_storage_end_loan(tl_storage *storage);

static inline void tl_storage_release(tl_storage *storage) {
    if (tl_storage_drop(storage, false)) tl_storage_end_loan(storage);
}

static inline void tl_storage_unpin(tl_storage *storage) {
    if (tl_storage_drop(storage, true)) tl_storage_end_loan(storage);
}

#if TL_FREE_THREADED
static inline void tl_storage_watch(tl_storage *storage) {
    tl_lock_acquire(&storage->lock);
    tl_storage_retain_locked(storage);
    storage->watches++;
    tl_lock_release(&storage->lock);
}

/* As tl_storage_drop(). The caller also releases each storage in the list `*vacated`. */
bool tl_storage_drop_watch(tl_storage *storage, tl_storage **vacated);
#endif

/* True if the caller's loan is the last claim, and ending it will give so many pages back to the
 * system that other threads should not have to wait. */
bool tl_storage_frees_slowly(const tl_storage *storage);

/* Notes that the present addresses were handed out. Someone must hold a lease, or take one now. */
static inline void tl_storage_mark_leased(tl_storage *storage) {
    tl_lock_acquire(&storage->lock);
    storage->block_leased = true;
    tl_lock_release(&storage->lock);
}

void tl_storage_lease(tl_storage *storage);
void tl_storage_end_lease(tl_storage *storage);

static inline bool tl_storage_is_foreign(const tl_storage *storage) {
    return storage->owner.release != NULL;
}

/* True if the memory is foreign and can never be left. */
static inline bool tl_storage_is_bound(const tl_storage *storage) {
    return !storage->owner.may_leave && tl_storage_is_foreign(storage);
}

/* True if anything but the caller's one reference uses the memory. Watches do not count. */
bool tl_storage_is_shared(tl_storage *storage);

/* Grows to at least `nbytes`, keeping the bytes, with headroom that makes repeated growth amortised
 * O(1). Fails with TL_ERROR_BUFFER if the storage is pinned, lent or foreign. If the bytes move,
 * `*vacated` gets a reference to the memory that they left, for the caller to release, unless a
 * watch keeps that. */
tl_status tl_storage_reserve(tl_storage *storage, int64_t nbytes, tl_storage **vacated,
                             tl_error *error);

#endif
