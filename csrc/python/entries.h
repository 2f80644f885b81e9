/* _core.Entries: stored tensors and where they come from. A format fills it; the engine reads it.
 */
#ifndef TL_PYTHON_ENTRIES_H
#define TL_PYTHON_ENTRIES_H

#include "python/tensor.h"

#include "io/entries.h"
#include "io/medium.h"

typedef struct {
    PyObject_HEAD
    tl_py_state *state;
    PyObject *source; /* keeps the descriptor open */
    Py_buffer buffer; /* if the source is memory */
    tl_medium medium;
    int64_t available;
    tl_entries table;
} tl_py_entries;

/* An empty table over `source`, a buffer or an object with fileno(), from byte `start` to `end`. */
tl_py_entries *tl_py_entries_new(tl_py_state *state, PyObject *source, int64_t start, int64_t end);

#endif
