/* permuted(): entries of a keyed permutation, from which batches() takes its order. */
#include "core/permutation.h"
#include "python/base/tensor.h"

static PyObject *permuted(PyObject *module, PyObject *args) {
    const char *key;
    Py_ssize_t key_length;
    long long size, first, step, wanted;
    if (!PyArg_ParseTuple(args, "Ls#LLL", &size, &key, &key_length, &first, &step, &wanted))
        return NULL;
    const int64_t count = wanted;
    const bool is_within = first >= 0 && first < size && step > 0 && count > 0 &&
                           count - 1 <= (size - 1 - first) / step;
    if (size < 0 || (count && !is_within))
        return tl_py_fail(PyExc_IndexError, "permuted: a position is not below %lld", size);
    tl_tensor *result = tl_py_new(PyModule_GetState(module), TL_INT64, 1, &count, false);
    if (!result) return NULL;
    const tl_permutation permutation = tl_permutation_for(size, key, (size_t)key_length);
    int64_t *entries = (int64_t *)tl_py_array(result).data;
    tl_py_unlocked unlocked;
    tl_py_release_gil(&unlocked, tl_py_nbytes(result));
    tl_permutation_entries(&permutation, first, step, count, entries);
    tl_py_take_gil(&unlocked);
    return (PyObject *)result;
}

static PyMethodDef functions[] = {
    {"permuted", permuted, METH_VARARGS,
     "permuted(size, key, first, step, count, /)\n--\n\nSome entries of the permutation of "
     "range(size) that a key stands for."},
    {0},
};

const tl_py_family tl_py_shuffle_family = {.functions = functions};
