/* Maps rows of a table copy-on-write, or read-only. */
#ifndef TL_PYTHON_FILES_MAPPING_H
#define TL_PYTHON_FILES_MAPPING_H

#include "python/base/tensor.h"

#include "io/table.h"

/* A list with a tensor for each number. It has None for one that cannot be used where it lies, or
 * would share memory with another. `sources` is the table's list. `map_file` is None for
 * copy-on-write. Else it gives, for a source, all of its file as a read-only tensor of bytes. */
PyObject *tl_py_map_rows(tl_py_state *state, const tl_table *table, PyObject *sources,
                         const int64_t *numbers, int64_t count, PyObject *map_file);

#endif
