/* Releasing the GIL around work in the core, and taking it from any thread. */
#ifndef TL_PYTHON_GIL_H
#define TL_PYTHON_GIL_H

#include "python/base/state.h"

/* A stretch of work without the GIL. Passing `interrupt` to the core lets Ctrl-C stop it. */
typedef struct {
    tl_interrupt interrupt;
    PyThreadState *thread;
} tl_py_unlocked;

/* The GIL is kept if the work, in bytes, is too little to be worth letting go of it. */
static inline bool tl_py_releases_gil(int64_t nbytes) { return nbytes >= 128 << 10; }
void tl_py_release_gil(tl_py_unlocked *unlocked, int64_t nbytes);
void tl_py_take_gil(tl_py_unlocked *unlocked);

/* Calls `release(context)` with the GIL held and no exception pending, from any thread. After
 * finalisation it does nothing. */
void tl_py_call_with_gil(void (*release)(void *), void *context);

#endif
