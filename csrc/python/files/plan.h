/* _core.Plan: one read from a table, and all that must stay alive until it is done. Python code
 * sees one only if it has compressed spans, which it is asked to decompress. */
#ifndef TL_PYTHON_FILES_PLAN_H
#define TL_PYTHON_FILES_PLAN_H

#include "python/base/tensor.h"

#include "io/plan.h"

typedef struct {
    PyObject_HEAD
    tl_py_state *state;
    PyObject *table, *sources; /* the Table, and its list of Sources */
    tl_bytes targets;          /* strong references: pins, or tensors that nobody else has */
    tl_plan plan;
    atomic_bool has_overflowed; /* in a cast, which NumPy's rules report at the end */
} tl_py_plan;

tl_py_plan *tl_py_plan_new(tl_py_state *state, PyObject *owner, const tl_table *table,
                           PyObject *sources);

/* Takes over a reference to `target`, which may be NULL after a failure. */
bool tl_py_plan_hold(tl_py_plan *self, tl_tensor *target);

static inline tl_tensor *tl_py_plan_target(const tl_py_plan *self, int64_t number) {
    return ((tl_tensor **)self->targets.data)[number];
}

/* Damage is a FormatError whose `row` is the tensor's number, and whose text says "{tensor}". */
bool tl_py_plan_run(tl_py_plan *self);

#endif
