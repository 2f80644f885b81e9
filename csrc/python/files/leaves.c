#include "python/files/leaves.h"

#include "python/exchange/convert.h"
#include "python/exchange/ndarray.h"
#include "python/exchange/torch.h"
#include "python/files/tensor_info.h"

static uint32_t hash_view(const tl_array *array) {
    const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t hash = ((uintptr_t)array->data + array->dtype) * odd;
    for (int axis = 0; axis < array->ndim; axis++) {
        hash = (hash ^ hash >> 32 ^ (uint64_t)array->shape[axis]) * odd;
        if (array->shape[axis] > 1) hash = (hash ^ (uint64_t)array->strides[axis]) * odd;
    }
    return (uint32_t)(hash >> 32);
}

/* The slot that holds `view`, which may be NULL, or else the free one where it belongs. */
static tl_py_leaf_slot *find_slot(const tl_py_leaves *leaves, uint32_t hash, const tl_array *view) {
    for (int64_t probe = hash;; probe++) {
        tl_py_leaf_slot *slot = &leaves->slots[probe & (leaves->slot_count - 1)];
        if (!slot->count) return slot;
        if (!view || slot->hash != hash) continue;
        const tl_array held = tl_py_array((tl_tensor *)tl_py_leaf(leaves, slot->count - 1));
        if (tl_array_is_same_view(&held, view)) return slot;
    }
}

static bool make_room(tl_py_leaves *leaves) {
    if (!tl_bytes_reserve(&leaves->held, sizeof(tl_tensor *))) return PyErr_NoMemory();
    const int64_t old_count = leaves->slot_count, slot_count = tl_max(2 * old_count, 16);
    if (2 * tl_py_leaves_count(leaves) < old_count) return true;
    tl_py_leaf_slot *old = leaves->slots, *slots = PyMem_Calloc((size_t)slot_count, sizeof *slots);
    if (!slots) return PyErr_NoMemory();
    leaves->slots = slots;
    leaves->slot_count = slot_count;
    for (int64_t i = 0; i < old_count; i++)
        if (old[i].count) *find_slot(leaves, old[i].hash, NULL) = old[i];
    PyMem_Free(old);
    return true;
}

static int64_t add_tensor(tl_py_leaves *leaves, const tl_tensor *tensor) {
    TL_PY_SNAPSHOT(tensor, -1);
    if (!make_room(leaves)) return -1;
    const tl_array view = tl_py_array(tensor);
    const uint32_t hash = hash_view(&view);
    tl_py_leaf_slot *slot = tl_py_count(tensor) ? find_slot(leaves, hash, &view) : NULL;
    if (slot && slot->count) return slot->count - 1;
    tl_tensor *pin = tl_py_pin(tensor);
    if (!pin) return -1;
    tl_bytes_append(&leaves->held, (void *)&pin, sizeof(tl_tensor *));
    if (slot) *slot = (tl_py_leaf_slot){hash, (uint32_t)tl_py_leaves_count(leaves)};
    return tl_py_leaves_count(leaves) - 1;
}

static int64_t add_info(tl_py_leaves *leaves, tl_py_info *info) {
    if (!make_room(leaves) || (!leaves->numbers && !(leaves->numbers = PyDict_New()))) return -1;
    const int64_t count = tl_py_leaves_count(leaves);
    PyObject *next = PyLong_FromLong(count);
    PyObject *found = next ? PyDict_SetDefault(leaves->numbers, (PyObject *)info, next) : NULL;
    const int64_t number = !found ? -1 : info->row.nbytes ? PyLong_AsLong(found) : count;
    Py_XDECREF(next);
    if (number == count)
        tl_bytes_append(&leaves->held, (void *)&(PyObject *){Py_NewRef(info)}, sizeof(PyObject *));
    return number;
}

/* What an array that must be copied has in common with its tied twins. None if it can be shared. */
static PyObject *array_identity(PyArrayObject *array) {
    if (PyArray_ISNOTSWAPPED(array) && !tl_py_lies_among_objects((PyObject *)array)) Py_RETURN_NONE;
    const Py_ssize_t size = PyArray_NDIM(array) * (Py_ssize_t)sizeof(npy_intp);
    return Py_BuildValue("(lOy#y#)", (long)PyArray_DATA(array), PyArray_DESCR(array),
                         (const char *)PyArray_DIMS(array), size,
                         (const char *)PyArray_STRIDES(array), size);
}

static tl_tensor *import_foreign(tl_py_import *import, PyObject *object) {
    if (PyArray_Check(object)) return tl_py_import_ndarray(import, (PyArrayObject *)object);
    return tl_py_import_torch(import, object);
}

/* Twins that cannot be shared are copied once, so that they stay tied. */
static tl_tensor *import_once(tl_py_leaves *leaves, tl_py_import *import, PyObject *object,
                              PyObject *identity) {
    if (identity == Py_None) return import_foreign(import, object);
    if (!leaves->converted && !(leaves->converted = PyDict_New())) return NULL;
    PyObject *known = PyDict_GetItemWithError(leaves->converted, identity);
    if (known) return (tl_tensor *)Py_XNewRef(PyTuple_GetItem(known, 1));
    tl_tensor *tensor = PyErr_Occurred() ? NULL : import_foreign(import, object);
    PyObject *pair = tensor ? PyTuple_Pack(2, object, tensor) : NULL;
    if (!pair || PyDict_SetItem(leaves->converted, identity, pair) < 0) Py_CLEAR(tensor);
    Py_XDECREF(pair);
    return tensor;
}

static tl_tensor *import_array(tl_py_leaves *leaves, tl_py_state *state, PyObject *object) {
    tl_py_import import = {state,       "save",         TL_COPY_FREELY,
                           TL_NO_DTYPE, .to_cpu = true, .any_alignment = true};
    /* A masked array must not pass for the twin of its own data. */
    if (PyArray_Check(object) && !tl_py_check_unmasked(&import, object)) return NULL;
    PyObject *identity = PyArray_Check(object) ? array_identity((PyArrayObject *)object)
                                               : tl_py_torch_identity(object);
    tl_tensor *tensor = identity ? import_once(leaves, &import, object, identity) : NULL;
    Py_XDECREF(identity);
    return tensor;
}

int64_t tl_py_leaves_add(tl_py_leaves *leaves, tl_py_state *state, PyObject *object) {
    if (tl_py_is_tensor(state, object)) return add_tensor(leaves, (tl_tensor *)object);
    if (tl_py_is_info(state, object)) return add_info(leaves, (tl_py_info *)object);
    bool is_scalar = PyArray_IsScalar(object, Generic);
    int is_leaf = is_scalar || PyArray_Check(object) ? 1 : tl_py_is_torch(object);
    if (is_leaf <= 0) return is_leaf < 0 ? -1 : TL_NOT_A_LEAF;
    tl_tensor *tensor =
        is_scalar ? tl_py_operand(state, object, TL_NO_DTYPE) : import_array(leaves, state, object);
    int64_t number = tensor ? add_tensor(leaves, tensor) : -1;
    Py_XDECREF(tensor);
    return number;
}

void tl_py_leaves_clear(tl_py_leaves *leaves) {
    for (int64_t number = 0; number < tl_py_leaves_count(leaves); number++)
        Py_DECREF(tl_py_leaf(leaves, number));
    tl_bytes_free(&leaves->held);
    Py_XDECREF(leaves->converted);
    Py_XDECREF(leaves->numbers);
    PyMem_Free(leaves->slots);
    *leaves = (tl_py_leaves){0};
}
