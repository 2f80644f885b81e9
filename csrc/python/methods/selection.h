/* Reading and writing the elements that integer arrays and masks pick. */
#ifndef TL_PYTHON_SELECTION_H
#define TL_PYTHON_SELECTION_H

#include "core/offsets.h"
#include "python/methods/out.h"

/* One array of an index, and the axes of the view that it picks from. */
typedef struct {
    tl_tensor *index; /* a pin */
    bool is_mask;
    int axis, axes;
    int named_axis; /* what the user calls `axis` */
} tl_py_pick;

typedef struct {
    int count;
    int position; /* in the result, of the axes that the arrays broadcast to */
    tl_bounds bounds;
    tl_py_pick items[TL_MAX_DIMS];
} tl_py_picks;

/* Converts an index to a tensor of integers or bools, or raises `refusal`. */
tl_tensor *tl_py_index_array(tl_py_state *state, PyObject *object, PyObject *refusal);

/* Appends a pick whose `axis` and `named_axis` are still to be set. */
bool tl_py_add_pick(tl_py_picks *picks, const tl_tensor *index, bool is_mask);

static inline void tl_py_release_picks(tl_py_picks *picks) {
    while (picks->count) Py_DECREF(picks->items[--picks->count].index);
}

/* Nobody else knows `view`, so its layout holds. Every index is checked before anything is written.
 * The result of the first is for tl_py_out_finish(). */
tl_tensor *tl_py_gather(const tl_tensor *view, const tl_py_picks *picks, tl_py_out *out);
bool tl_py_scatter(const tl_tensor *view, const tl_py_picks *picks, tl_tensor *source);

#endif
