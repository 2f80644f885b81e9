/* _core.Table: the stored tensors of one or more sources, by number. It reads, maps and verifies.
 */
#ifndef TL_PYTHON_FILES_TABLE_H
#define TL_PYTHON_FILES_TABLE_H

#include "python/base/state.h"

#include "io/table.h"

/* Takes over the contents of a table whose payloads all lie in `source`. */
PyObject *tl_py_table_adopt(tl_py_state *state, tl_table *table, PyObject *source);

#endif
