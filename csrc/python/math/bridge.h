/* Calls NumPy on views of tensors, and takes its results over without a copy. */
#ifndef TL_PYTHON_BRIDGE_H
#define TL_PYTHON_BRIDGE_H

#include "python/base/tensor.h"

/* The arguments of a call that is being put together. It owns a reference to each. */
typedef struct {
    PyObject **items;
    Py_ssize_t count;
    PyObject *few[8];
} tl_py_arguments;

/* Call tl_py_arguments_clear() afterwards, even on failure. */
bool tl_py_arguments_init(tl_py_arguments *arguments, Py_ssize_t most);
void tl_py_arguments_clear(tl_py_arguments *arguments);

/* Uses up `item`, and returns false if it is NULL. */
static inline bool tl_py_arguments_add(tl_py_arguments *arguments, PyObject *item) {
    if (item) arguments->items[arguments->count++] = item;
    return item;
}

static inline Py_ssize_t tl_py_keyword_count(PyObject *kwnames) {
    return kwnames ? PyTuple_GET_SIZE(kwnames) : 0;
}

/* `function(*operands, *args, **keywords)` as a tensor, or a tuple of them. The operands are
 * anything that asarray() takes. What is computed from bfloat16 is rounded back to it, once. */
PyObject *tl_py_compute(tl_py_state *state, PyObject *function, PyObject *const *operands,
                        Py_ssize_t count, TL_PY_ARGS);

#endif
