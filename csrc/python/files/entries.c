#include "python/files/entries.h"

#include "core/platform.h"
#include "io/coded.h"

tl_py_entries *tl_py_entries_new(tl_py_state *state, PyObject *source, int64_t start, int64_t end) {
    if (start < 0 || start > end) return tl_py_fail(PyExc_ValueError, "bad range of bytes");
    tl_py_entries *self = (tl_py_entries *)PyType_GenericAlloc(state->entries_type, 0);
    if (!self) return NULL;
    self->state = state;
    self->source = Py_NewRef(source);
    self->is_remote = PyObject_HasAttrString(source, "fetch");
    self->start = start;
    self->available = end - start;
    return self;
}

static void entries_dealloc(tl_py_entries *self) {
    PyTypeObject *type = Py_TYPE(self);
    tl_entries_free(&self->table);
    Py_DECREF(self->source);
    type->tp_free(self);
    Py_DECREF(type);
}

/* Damage is a FormatError whose `entry` is the tensor's number, and whose text says "{tensor}". */
static void raise_for_entry(tl_py_entries *self, const tl_error *error, const tl_entry *entry) {
    PyObject *exception = PyObject_CallFunction(self->state->format_error, "s", error->message);
    PyObject *number = exception ? PyLong_FromLong(entry - tl_entry_at(&self->table, 0)) : NULL;
    if (number && PyObject_SetAttrString(exception, "entry", number) == 0)
        PyErr_SetObject(self->state->format_error, exception);
    Py_XDECREF(number);
    Py_XDECREF(exception);
}

/* `at_fault` is NULL if the failure is not that of one entry. */
static bool fail_read(tl_py_entries *self, const tl_error *error, const tl_entry *at_fault) {
    if (at_fault)
        raise_for_entry(self, error, at_fault);
    else
        tl_py_raise(self->state, error);
    return false;
}

bool tl_py_run_requests(tl_py_entries *self, const tl_read_request *requests, int64_t count) {
    tl_py_access access;
    tl_error error;
    if (!tl_py_access_begin(&access, self, true)) return false;
    tl_status status = tl_read(&access.medium, requests, count, &access.unlocked.interrupt, &error);
    tl_py_access_end(&access);
    return !status || fail_read(self, &error, error.item >= 0 ? requests[error.item].entry : NULL);
}

static const tl_entry *entry_numbered(const tl_py_entries *self, PyObject *number) {
    int64_t position = PyLong_Check(number) ? PyLong_AsLong(number) : -1;
    if (position >= 0 && position < tl_entries_count(&self->table))
        return tl_entry_at(&self->table, position);
    PyErr_Format(PyExc_IndexError, "there is no such tensor");
    return NULL;
}

/* Requests for whole entries: those in the list `numbers`, or all if it is None. */
static tl_read_request *request_whole(const tl_py_entries *self, PyObject *numbers,
                                      int64_t *count) {
    if (numbers != Py_None && !PyList_Check(numbers))
        return tl_py_fail(PyExc_TypeError, "tensor numbers come as a list");
    *count = numbers == Py_None ? tl_entries_count(&self->table) : PyList_GET_SIZE(numbers);
    tl_read_request *requests = PyMem_New(tl_read_request, (size_t)*count);
    if (!requests) PyErr_NoMemory();
    for (int64_t i = 0; requests && i < *count; i++) {
        const tl_entry *entry = numbers == Py_None
                                    ? tl_entry_at(&self->table, i)
                                    : entry_numbered(self, PyList_GET_ITEM(numbers, i));
        if (!entry) {
            PyMem_Free(requests);
            return NULL;
        }
        requests[i] = (tl_read_request){entry, 0, entry->codec == TL_CODEC_RAW ? entry->nbytes : 0,
                                        NULL, NULL};
    }
    return requests;
}

typedef tl_tensor *tensor_maker(tl_py_entries *self, tl_read_request *request, PyObject *context);

/* A list of one tensor per number; filled by the engine if `reads`. */
static PyObject *make_tensors(tl_py_entries *self, PyObject *numbers, tensor_maker *make,
                              PyObject *context, bool reads) {
    int64_t count = 0;
    tl_read_request *requests = request_whole(self, numbers, &count);
    PyObject *tensors = requests ? PyList_New(count) : NULL;
    if (tensors) {
        /* Hidden from the collector, so that no Python code can reach the tensors while they fill.
         */
        PyObject_GC_UnTrack(tensors);
        bool ok = true;
        for (int64_t i = 0; ok && i < count; i++) {
            tl_tensor *tensor = make(self, &requests[i], context);
            PyList_SET_ITEM(tensors, i, tensor);
            ok = tensor != NULL;
        }
        ok = ok && (!reads || tl_py_run_requests(self, requests, count));
        PyObject_GC_Track(tensors);
        if (!ok) Py_CLEAR(tensors);
    }
    PyMem_Free(requests);
    return tensors;
}

static tl_tensor *new_target(tl_py_entries *self, tl_read_request *request, PyObject *unused) {
    const tl_entry *entry = request->entry;
    tl_tensor *tensor = tl_py_new(self->state, entry->dtype, entry->ndim,
                                  tl_entry_shape(&self->table, entry), false);
    if (tensor) request->to = tensor->storage->data;
    return tensor;
}

static PyObject *entries_read(tl_py_entries *self, PyObject *numbers) {
    return make_tensors(self, numbers, new_target, NULL, true);
}

static PyObject *entries_verify(tl_py_entries *self, PyObject *numbers) {
    int64_t count = 0;
    tl_read_request *requests = request_whole(self, numbers, &count);
    bool ok = requests && tl_py_run_requests(self, requests, count);
    PyMem_Free(requests);
    return ok ? Py_NewRef(Py_None) : NULL;
}

/* A mapping is a capsule whose pointer is its start and whose context is its end. */
static void unmap(PyObject *mapping) {
    char *start = PyCapsule_GetPointer(mapping, NULL), *end = PyCapsule_GetContext(mapping);
    PyThreadState *thread = PyEval_SaveThread();
    tl_file_unmap(start, end - start);
    PyEval_RestoreThread(thread);
}

PyObject *tl_py_new_mapping(const tl_py_entries *self) {
    const int descriptor = PyObject_AsFileDescriptor(self->source);
    if (descriptor < 0) return NULL;
    const int64_t skipped = self->start % tl_page_size(), size = skipped + self->available;
    char *start = tl_file_map(descriptor, self->start - skipped, size);
    if (!start) return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *mapping = PyCapsule_New(start, NULL, unmap);
    if (mapping)
        PyCapsule_SetContext(mapping, start + size);
    else
        tl_file_unmap(start, size);
    return mapping;
}

static void *refuse_mapping(const char *what) {
    return tl_py_fail(PyExc_ValueError, "cannot map %s. Load it without mmap, or use open()", what);
}

/* Each tensor gets a storage of just its own bytes, so that no view of it reaches a neighbour. */
tl_tensor *tl_py_mapped(const tl_py_entries *self, PyObject *mapping, int64_t offset,
                        tl_dtype dtype, int ndim, const int64_t *shape) {
    char *data = (char *)PyCapsule_GetContext(mapping) - self->available + offset;
    if ((uintptr_t)data % tl_dtypes[dtype].alignment)
        return refuse_mapping("an object at a misaligned place in its file");
    tl_layout layout;
    tl_error cannot_fail;
    tl_layout_contiguous(&layout, dtype, ndim, shape, &cannot_fail);
    return tl_py_wrap(self->state, data, &layout, false, NULL, tl_py_owner(mapping));
}

static tl_tensor *new_mapped(tl_py_entries *self, tl_read_request *request, PyObject *mapping) {
    const tl_entry *entry = request->entry;
    if (entry->nbytes == 0) return new_target(self, request, NULL);
    if (entry->codec != TL_CODEC_RAW) return refuse_mapping("a compressed file");
    return tl_py_mapped(self, mapping, entry->offset, entry->dtype, entry->ndim,
                        tl_entry_shape(&self->table, entry));
}

static PyObject *entries_map(tl_py_entries *self, PyObject *numbers) {
    PyObject *mapping = tl_py_new_mapping(self);
    PyObject *tensors = mapping ? make_tensors(self, numbers, new_mapped, mapping, false) : NULL;
    Py_XDECREF(mapping);
    return tensors;
}

/* `order` lists the runs by ascending start, so that neighbours merge into one read. */
static bool read_runs_into(tl_py_entries *self, const tl_entry *entry, const tl_tensor *starts,
                           const tl_tensor *order, const tl_tensor *target) {
    const int64_t count = tl_py_count(starts), size = count ? tl_py_nbytes(target) / count : 0;
    bool ok = entry->codec == TL_CODEC_RAW && starts->dtype == TL_INT64 &&
              order->dtype == TL_INT64 && tl_py_count(order) == count &&
              tl_py_is_contiguous(starts) && tl_py_is_contiguous(order) &&
              tl_py_is_contiguous(target) && !(target->flags & TL_READONLY);
    tl_read_request *requests = ok ? PyMem_New(tl_read_request, (size_t)count) : NULL;
    if (ok && !requests) return PyErr_NoMemory();
    for (int64_t i = 0; ok && i < count; i++) {
        const int64_t run = ((const int64_t *)tl_py_array(order).data)[i];
        const int64_t begin =
            run >= 0 && run < count ? ((const int64_t *)tl_py_array(starts).data)[run] : -1;
        ok = begin >= 0 && begin <= entry->nbytes - size;
        if (ok)
            requests[i] = (tl_read_request){entry, begin, begin + size,
                                            tl_py_array(target).data + run * size, NULL};
    }
    ok = ok ? tl_py_run_requests(self, requests, count)
            : tl_py_fail(PyExc_ValueError, "the runs do not fit the tensor") != NULL;
    PyMem_Free(requests);
    return ok;
}

static PyObject *entries_read_runs(tl_py_entries *self, PyObject *args) {
    PyTypeObject *type = self->state->tensor_type;
    PyObject *number;
    tl_tensor *given[3], *pins[3] = {0};
    if (!PyArg_ParseTuple(args, "OO!O!O!", &number, type, &given[0], type, &given[1], type,
                          &given[2]))
        return NULL;
    const tl_entry *entry = entry_numbered(self, number);
    bool ok = entry != NULL;
    for (int i = 0; ok && i < 3; i++) ok = (pins[i] = tl_py_pin(given[i])) != NULL;
    ok = ok && read_runs_into(self, entry, pins[0], pins[1], pins[2]);
    for (int i = 0; i < 3; i++) Py_XDECREF(pins[i]);
    return ok ? Py_NewRef(Py_None) : NULL;
}

/* Returns the tensor that will hold the block. */
static tl_tensor *request_block(tl_py_entries *self, PyObject *pair, tl_coded_request *request) {
    PyObject *number;
    if (!PyTuple_Check(pair)) return tl_py_fail(PyExc_TypeError, "a block is named by a tuple");
    const tl_entry *entry = request->entry = PyArg_ParseTuple(pair, "Ol", &number, &request->block)
                                                 ? entry_numbered(self, number)
                                                 : NULL;
    if (!entry) return NULL;
    if (entry->codec == TL_CODEC_RAW || request->block < 0 ||
        request->block >= tl_entry_blocks(entry))
        return tl_py_fail(PyExc_IndexError, "there is no such block");
    const int64_t room = tl_entry_block_size(entry, request->block);
    tl_tensor *stored = tl_py_new(self->state, TL_UINT8, 1, &room, false);
    if (stored) request->to = stored->storage->data;
    return stored;
}

static bool read_blocks(tl_py_entries *self, tl_coded_request *requests, int64_t count) {
    tl_py_access access;
    tl_error error;
    if (!tl_py_access_begin(&access, self, true)) return false;
    tl_status status = tl_read_coded(&access.medium, requests, count, &error);
    tl_py_access_end(&access);
    return !status || fail_read(self, &error, error.item >= 0 ? requests[error.item].entry : NULL);
}

static PyObject *entries_coded_blocks(tl_py_entries *self, PyObject *pairs) {
    if (!PyTuple_Check(pairs)) return tl_py_fail(PyExc_TypeError, "blocks come as a tuple");
    const Py_ssize_t count = PyTuple_GET_SIZE(pairs);
    tl_coded_request *requests = PyMem_New(tl_coded_request, (size_t)count);
    PyObject *tensors = requests ? PyList_New(count) : PyErr_NoMemory();
    if (tensors) PyObject_GC_UnTrack(tensors); /* as in make_tensors() */
    bool ok = tensors;
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        tl_tensor *stored = request_block(self, PyTuple_GET_ITEM(pairs, i), &requests[i]);
        PyList_SET_ITEM(tensors, i, (PyObject *)stored);
        ok = stored;
    }
    ok = ok && read_blocks(self, requests, count);
    for (Py_ssize_t i = 0; ok && i < count; i++)
        ((tl_tensor *)PyList_GET_ITEM(tensors, i))->dims[0] = requests[i].size;
    if (tensors) PyObject_GC_Track(tensors);
    if (!ok) Py_CLEAR(tensors);
    PyMem_Free(requests);
    return tensors;
}

static PyObject *entries_describe(tl_py_entries *self, PyObject *number) {
    const tl_entry *entry = entry_numbered(self, number);
    PyArray_Descr *descr = entry ? tl_py_descr(self->state, entry->dtype) : NULL;
    PyObject *shape = descr ? tl_py_tuple(entry->ndim, tl_entry_shape(&self->table, entry)) : NULL;
    PyObject *result = shape ? Py_BuildValue("(OOlllO)", descr, shape, (long)entry->nbytes,
                                             (long)entry->stored, 1L << entry->block_shift,
                                             entry->codec == TL_CODEC_RAW ? Py_False : Py_True)
                             : NULL;
    Py_XDECREF(shape);
    return result;
}

static PyObject *get_any_coded(tl_py_entries *self, void *unused) {
    return PyBool_FromLong(self->table.any_coded);
}

static PyObject *get_is_remote(tl_py_entries *self, void *unused) {
    return PyBool_FromLong(self->is_remote);
}

static Py_ssize_t entries_length(tl_py_entries *self) { return tl_entries_count(&self->table); }

static bool init(PyObject *module, tl_py_state *state) {
    static PyMethodDef methods[] = {
        {"describe", TL_PY_ONEARG(entries_describe),
         "describe($self, number, /)\n--\n\n(dtype, shape, nbytes, stored bytes, block size, is "
         "coded)."},
        {"read", TL_PY_ONEARG(entries_read),
         "read($self, numbers, /)\n--\n\nThe listed tensors, or all. Coded ones are left "
         "unfilled."},
        {"verify", TL_PY_ONEARG(entries_verify),
         "verify($self, numbers, /)\n--\n\nCheck the raw ones among the listed tensors, or all."},
        {"map", TL_PY_ONEARG(entries_map),
         "map($self, numbers, /)\n--\n\nThe listed tensors, or all, mapped copy-on-write."},
        {"read_runs", TL_PY_CAST(entries_read_runs), METH_VARARGS,
         "read_runs($self, number, starts, order, target, /)\n--\n\nFill target with equal runs of "
         "a raw tensor's bytes."},
        {"coded_blocks", TL_PY_ONEARG(entries_coded_blocks),
         "coded_blocks($self, pairs, /)\n--\n\nEach (number, block) as it is stored, verified."},
        {"read_ranges", TL_PY_ONEARG(tl_py_read_ranges),
         "read_ranges($self, ranges, /)\n--\n\nRead each (begin, end, target or None, sum_end). "
         "Returns what each adds to a CRC-32 that runs to sum_end, unless that is -1."},
        {"map_ranges", TL_PY_ONEARG(tl_py_map_ranges),
         "map_ranges($self, ranges, /)\n--\n\nA vector for each (begin, dtype, count), mapped "
         "copy-on-write."},
        {0},
    };
    static PyGetSetDef properties[] = {
        {"any_coded", (getter)get_any_coded, NULL, "True if any tensor is compressed.", NULL},
        {"is_remote", (getter)get_is_remote, NULL, "True if each read takes a request.", NULL},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_doc, "Entries(source, start, end)\n--\n\nThe tensors stored in a file, by number. "
                    "Made directly, it has one: all the bytes, with no checksums."},
        {Py_tp_new, tl_py_plain_entries},
        {Py_tp_dealloc, entries_dealloc},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {Py_sq_length, entries_length},
        {0},
    };
    PyType_Spec spec = {"tensorlib._core.Entries", sizeof(tl_py_entries), 0, 0, slots};
    return tl_py_add_type(module, &spec, &state->entries_type);
}

static PyMethodDef functions[] = {
    {"crc32", tl_py_crc32, METH_VARARGS,
     "crc32(data, crc, /)\n--\n\nContinue a CRC-32, as zlib.crc32 does but several times faster."},
    {0},
};

const tl_py_family tl_py_entries_family = {.functions = functions, .init = init};
