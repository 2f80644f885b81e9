/* _core.Entries: stored tensors and where they come from. A format fills it; the engine reads it.
 */
#ifndef TL_PYTHON_ENTRIES_H
#define TL_PYTHON_ENTRIES_H

#include "python/base/tensor.h"

#include "io/read.h"

typedef struct {
    PyObject_HEAD
    tl_py_state *state;
    /* A buffer, an object with fileno() that keeps its descriptor open, or a RemoteFile. */
    PyObject *source;
    bool is_remote;
    int64_t start, available;
    tl_entries table;
} tl_py_entries;

/* An empty table over bytes [start, end) of `source`. */
tl_py_entries *tl_py_entries_new(tl_py_state *state, PyObject *source, int64_t start, int64_t end);

/* A stretch of reading without the GIL. The source's buffer is held only for that long. */
typedef struct {
    tl_medium medium;
    Py_buffer buffer;
    PyObject *remote; /* borrowed */
    tl_py_unlocked unlocked;
} tl_py_access;

/* Only work that reads on the calling thread `may_fetch` from a remote file. */
bool tl_py_access_begin(tl_py_access *access, const tl_py_entries *entries, bool may_fetch);
void tl_py_access_end(tl_py_access *access);

bool tl_py_run_requests(tl_py_entries *self, const tl_read_request *requests, int64_t count);

/* A copy-on-write mapping of all the bytes, and a contiguous tensor that lies in one. */
PyObject *tl_py_new_mapping(const tl_py_entries *self);
tl_tensor *tl_py_mapped(const tl_py_entries *self, PyObject *mapping, int64_t offset,
                        tl_dtype dtype, int ndim, const int64_t *shape);

/* The constructor, the methods and the function that ranges.c adds for other formats. */
PyObject *tl_py_plain_entries(PyTypeObject *type, PyObject *args, PyObject *keywords);
PyObject *tl_py_read_ranges(tl_py_entries *self, PyObject *given);
PyObject *tl_py_map_ranges(tl_py_entries *self, PyObject *given);
PyObject *tl_py_crc32(PyObject *module, PyObject *args);

#endif
