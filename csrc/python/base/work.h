/* One call into the core: lets go of the GIL, and turns its status and floating-point flags into
 * exceptions and NumPy's warnings. All that the call touches is pinned, or known to nobody else. */
#ifndef TL_PYTHON_WORK_H
#define TL_PYTHON_WORK_H

#include <fenv.h>

#include "python/base/errors.h"
#include "python/base/gil.h"

typedef struct {
    tl_py_unlocked unlocked;
    tl_interrupt *interrupt; /* for the core; NULL if Ctrl-C must wait */
    tl_error error;          /* for the core */
    int watched;
} tl_py_work;

/* `watched` are the FE_* flags to report. */
static inline void tl_py_begin(tl_py_work *work, int64_t nbytes, bool interruptible, int watched) {
    work->watched = watched;
    work->interrupt = interruptible ? &work->unlocked.interrupt : NULL;
    if (watched && fetestexcept(watched)) feclearexcept(watched);
    tl_py_release_gil(&work->unlocked, nbytes);
}

/* Applies np.errstate to FE_* flags that `operation` raised. */
bool tl_py_report_flags(const char *operation, int flags);

static inline bool tl_py_end(tl_py_work *work, tl_py_state *state, tl_status status,
                             const char *operation) {
    const int raised = work->watched ? fetestexcept(work->watched) : 0;
    tl_py_take_gil(&work->unlocked);
    if (status) return tl_py_raise(state, &work->error);
    return !raised || tl_py_report_flags(operation, raised);
}

/* Ctrl-C waits for a write to a user's tensor, so that none is left half-changed. The exception is
 * a target that writes its memory many times over, which has no bound on how long it takes. */
static inline bool tl_py_is_unbounded(const tl_array *target) {
    tl_span span = tl_array_span(target);
    return tl_array_nbytes(target) > span.high - span.low;
}

/* Issues NumPy's ComplexWarning if a cast calls for it. */
bool tl_py_warn_of_cast(tl_py_state *state, tl_dtype to, tl_dtype from);

/* Returns 1 if a cast whose report has these flags may end in an exception, and so must be made on
 * the side, before its target changes; else 0, or -1. */
int tl_py_cast_may_raise(tl_py_state *state, int flags, int64_t nbytes);

#endif
