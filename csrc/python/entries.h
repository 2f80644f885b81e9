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
    PyObject *source; /* a buffer, or an object with fileno() that keeps its descriptor open */
    int64_t start, available;
    tl_entries table;
} tl_py_entries;

/* An empty table over bytes [start, end) of `source`. */
tl_py_entries *tl_py_entries_new(tl_py_state *state, PyObject *source, int64_t start, int64_t end);

/* A stretch of reading without the GIL. The source's buffer is held only for that long. */
typedef struct {
    tl_medium medium;
    Py_buffer buffer;
    tl_py_unlocked unlocked;
} tl_py_access;

bool tl_py_access_begin(tl_py_access *access, const tl_py_entries *entries);
void tl_py_access_end(tl_py_access *access);

#endif
