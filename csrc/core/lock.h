/* What takes the place of the GIL where Python has none. The build defines TL_FREE_THREADED there;
 * elsewhere all of this compiles to nothing.
 *
 * Whoever holds a tl_lock calls nothing in Python and keeps its thread state attached. So Python
 * cannot stop it for a garbage collection or a fork, and a thread that waits is never stuck. */
#ifndef TL_CORE_LOCK_H
#define TL_CORE_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#ifndef TL_FREE_THREADED
#define TL_FREE_THREADED 0
#endif

/* For a value that one thread may set while others read it. */
#if TL_FREE_THREADED
#define TL_ATOMIC(type) _Atomic(type)
#else
#define TL_ATOMIC(type) type
#endif

/* Zeroed, it is free. A pthread mutex is 40 times as large, and takes twice as long. */
typedef TL_ATOMIC(bool) tl_lock;

static inline void tl_lock_acquire(tl_lock *lock) {
#if TL_FREE_THREADED
    enum { SPINS = 2000, NAP_NS = 20000 };
    while (atomic_exchange_explicit(lock, true, memory_order_acquire))
        for (int spins = SPINS; atomic_load_explicit(lock, memory_order_relaxed);)
            if (spins)
                spins--;
            else
                nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
#else
    (void)lock;
#endif
}

static inline void tl_lock_release(tl_lock *lock) {
#if TL_FREE_THREADED
    atomic_store_explicit(lock, false, memory_order_release);
#else
    (void)lock;
#endif
}

#endif
