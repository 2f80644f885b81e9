/* Opens a Python object as a tl_source, for one stretch of reading without the GIL. */
#ifndef TL_PYTHON_FILES_SOURCE_H
#define TL_PYTHON_FILES_SOURCE_H

#include "python/base/gil.h"

#include "io/source.h"

/* Part of a buffer, of an object with fileno() that keeps its descriptor open, of a remote file,
 * which has fetch(), or of a closed file, which is a tuple of its path and its stamp. */
typedef struct {
    PyObject *data;
    int64_t start, size;
} tl_py_source;

/* Reads the attributes of a Source. On success the caller owns `source->data`. */
bool tl_py_source_of(PyObject *object, tl_py_source *source);

bool tl_py_source_is_remote(const tl_py_source *source);

static inline bool tl_py_source_is_closed(const tl_py_source *source) {
    return PyTuple_Check(source->data);
}

/* For a closed file. The result is good for as long as `source->data` lives. */
bool tl_py_source_path(const tl_py_source *source, tl_source *result);

typedef struct {
    tl_source source;
    Py_buffer buffer;
    PyObject *remote; /* borrowed */
    tl_py_unlocked unlocked;
} tl_py_access;

/* Lets go of the GIL. Only work that reads on the calling thread `may_fetch` from a remote file. A
 * closed file is left for tl_source_open(). */
bool tl_py_access_begin(tl_py_access *access, const tl_py_source *source, bool may_fetch);
void tl_py_access_end(tl_py_access *access);

#endif
