/* Entries over a file of another format: one entry of all its bytes, read and mapped by range. */
#include "python/files/entries.h"

#include "kernels/kernels.h"

/* A page, which is the least that the kernel reads from a disk. */
enum { PLAIN_BLOCK_SHIFT = 12 };

PyObject *tl_py_plain_entries(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"source", "start", "end", NULL};
    PyObject *source;
    long start, end;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "Oll", names, &source, &start, &end))
        return NULL;
    tl_py_entries *self = tl_py_entries_new(PyType_GetModuleState(type), source, start, end);
    if (!self) return NULL;
    tl_error error;
    tl_entry *entry = tl_entries_add(&self->table, 1, &self->available, TL_CODEC_RAW, &error);
    if (!entry) {
        tl_py_raise(self->state, &error);
        Py_DECREF(self);
        return NULL;
    }
    *entry = (tl_entry){.nbytes = self->available,
                        .stored = self->available,
                        .dtype = TL_UINT8,
                        .ndim = 1,
                        .block_shift = PLAIN_BLOCK_SHIFT};
    return (PyObject *)self;
}

static const tl_entry *plain_entry(const tl_py_entries *self) {
    const tl_entry *entry = tl_entries_count(&self->table) ? tl_entry_at(&self->table, 0) : NULL;
    if (entry && !tl_entry_has_checksums(entry)) return entry;
    return tl_py_fail(PyExc_TypeError, "these entries are not read by range");
}

/* What a request points to. */
typedef struct {
    tl_tensor *pin;
    tl_partial_crc32 sum;
} held_range;

static bool parse_range(const tl_py_entries *self, PyObject *item, tl_read_request *request,
                        held_range *held) {
    PyObject *given;
    if (!PyTuple_Check(item)) return tl_py_fail(PyExc_TypeError, "a range is a tuple");
    if (!PyArg_ParseTuple(item, "llOl", &request->begin, &request->end, &given, &held->sum.end))
        return false;
    const tl_tensor *target = tl_py_is_tensor(self->state, given) ? (tl_tensor *)given : NULL;
    bool ok = 0 <= request->begin && request->begin <= request->end &&
              request->end <= self->available && held->sum.end <= self->available &&
              (held->sum.end < 0 || held->sum.end >= request->end);
    if (ok && given != Py_None)
        ok = target && tl_py_is_contiguous(target) && !(target->flags & TL_READONLY) &&
             tl_py_nbytes(target) == request->end - request->begin;
    if (!ok) return tl_py_fail(PyExc_ValueError, "a range does not fit its file or its target");
    if (held->sum.end >= 0) request->sum = &held->sum;
    if (!target) return true;
    held->pin = tl_py_pin(target);
    if (held->pin) request->to = tl_py_array(held->pin).data;
    return held->pin != NULL;
}

static PyObject *list_sums(const held_range *held, int64_t count) {
    PyObject *sums = PyList_New(count);
    for (int64_t i = 0; sums && i < count; i++) {
        PyObject *sum = PyLong_FromUnsignedLong(held[i].sum.value);
        PyList_SET_ITEM(sums, i, sum);
        if (!sum) Py_CLEAR(sums);
    }
    return sums;
}

PyObject *tl_py_read_ranges(tl_py_entries *self, PyObject *given) {
    const tl_entry *entry = plain_entry(self);
    PyObject *ranges = entry ? PySequence_Tuple(given) : NULL;
    if (!ranges) return NULL;
    const int64_t count = PyTuple_GET_SIZE(ranges);
    tl_read_request *requests = PyMem_Calloc((size_t)count, sizeof *requests);
    held_range *held = PyMem_Calloc((size_t)count, sizeof *held);
    bool ok = requests && held;
    if (!ok) PyErr_NoMemory();
    for (int64_t i = 0; ok && i < count; i++) {
        requests[i].entry = entry;
        ok = parse_range(self, PyTuple_GET_ITEM(ranges, i), &requests[i], &held[i]);
    }
    PyObject *sums =
        ok && tl_py_run_requests(self, requests, count) ? list_sums(held, count) : NULL;
    for (int64_t i = 0; held && i < count; i++) Py_XDECREF(held[i].pin);
    PyMem_Free(held);
    PyMem_Free(requests);
    Py_DECREF(ranges);
    return sums;
}

static tl_tensor *map_range(tl_py_entries *self, PyObject *mapping, PyObject *item) {
    PyObject *spelling;
    long begin, count;
    tl_dtype dtype = TL_UINT8;
    if (!PyTuple_Check(item)) return tl_py_fail(PyExc_TypeError, "a range is a tuple");
    if (!PyArg_ParseTuple(item, "lOl", &begin, &spelling, &count) ||
        !tl_py_dtype_argument(spelling, &dtype))
        return NULL;
    if (begin < 0 || begin > self->available || count <= 0 ||
        count > (self->available - begin) / tl_itemsize(dtype))
        return tl_py_fail(PyExc_ValueError, "a range does not fit its file");
    return tl_py_mapped(self, mapping, begin, dtype, 1, &(int64_t){count});
}

PyObject *tl_py_map_ranges(tl_py_entries *self, PyObject *given) {
    PyObject *ranges = plain_entry(self) ? PySequence_Tuple(given) : NULL;
    PyObject *mapping = ranges ? tl_py_new_mapping(self) : NULL;
    PyObject *tensors = mapping ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; tensors && i < PyTuple_GET_SIZE(ranges); i++) {
        tl_tensor *tensor = map_range(self, mapping, PyTuple_GET_ITEM(ranges, i));
        if (!tensor || PyList_Append(tensors, (PyObject *)tensor) < 0) Py_CLEAR(tensors);
        Py_XDECREF(tensor);
    }
    Py_XDECREF(mapping);
    Py_XDECREF(ranges);
    return tensors;
}

PyObject *tl_py_crc32(PyObject *module, PyObject *args) {
    Py_buffer data;
    unsigned crc;
    if (!PyArg_ParseTuple(args, "y*I", &data, &crc)) return NULL;
    tl_py_unlocked unlocked;
    tl_py_release_gil(&unlocked, data.len);
    crc = tl_kernels.crc32(crc, data.buf, data.len);
    tl_py_take_gil(&unlocked);
    PyBuffer_Release(&data);
    return PyLong_FromUnsignedLong(crc);
}
