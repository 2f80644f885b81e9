/* _core.TensorInfo: one row of a table, as a value. Formats make them, and a Table is made of them.
 */
#ifndef TL_PYTHON_FILES_TENSOR_INFO_H
#define TL_PYTHON_FILES_TENSOR_INFO_H

#include "python/base/state.h"

#include "io/table.h"

typedef struct tl_py_info {
    PyObject_VAR_HEAD tl_py_state *state;

    /* The one that was made with the payload that this is a view of. NULL if that is this one,
     * which then has the next two. */
    struct tl_py_info *base;
    PyObject *source;
    tl_payload payload;

    PyObject *table; /* that it was taken from, or NULL */
    int64_t number;  /* there */
    tl_row row;
    int64_t dims[];
} tl_py_info;

static inline bool tl_py_is_info(const tl_py_state *state, PyObject *object) {
    return Py_IS_TYPE(object, state->info_type);
}

static inline tl_py_info *tl_py_info_base(tl_py_info *info) {
    return info->base ? info->base : info;
}

/* A row of `table`, which is `owner`'s, and whose payload lies in `source`. */
PyObject *tl_py_info_from_table(tl_py_state *state, PyObject *owner, const tl_table *table,
                                int64_t number, PyObject *source);

#endif
