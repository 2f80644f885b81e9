#include "core/scratch.h"

#include "core/platform.h"

/* Not _Thread_local, whose first use on a thread ends the process if memory is short. */
static pthread_key_t key;

static void release(void *scratch) { tl_pages_unmap(scratch, sizeof(tl_scratch)); }

tl_status tl_scratch_init(tl_error *error) {
    const int failure = pthread_key_create(&key, release);
    return failure ? tl_fail_os(error, failure) : TL_OK;
}

tl_scratch *tl_thread_scratch(void) { return pthread_getspecific(key); }

bool tl_scratch_reserve(void) {
    if (tl_thread_scratch()) return true;
    char *scratch = tl_pages_map(sizeof(tl_scratch));
    if (!scratch) return false;
    if (pthread_setspecific(key, scratch) == 0) return true;
    release(scratch);
    return false;
}

bool tl_scratch_should_stop(tl_interrupt *interrupt) {
    tl_scratch *in_use = tl_thread_scratch();
    pthread_setspecific(key, NULL); /* which cannot fail once the key has had a value */
    const bool should_stop = interrupt->should_stop(interrupt);
    if (tl_thread_scratch()) release(tl_thread_scratch());
    pthread_setspecific(key, in_use);
    return should_stop;
}
