#include "python/entries.h"

#include "io/read.h"

bool tl_py_access_begin(tl_py_access *access, const tl_py_entries *entries) {
    *access = (tl_py_access){.medium.start = entries->start};
    if (!PyObject_CheckBuffer(entries->source)) {
        access->medium.descriptor = PyObject_AsFileDescriptor(entries->source);
        if (access->medium.descriptor < 0) return false;
        tl_py_release_gil(&access->unlocked, INT64_MAX); /* a file may block */
        return true;
    }
    if (PyObject_GetBuffer(entries->source, &access->buffer, PyBUF_SIMPLE) < 0) return false;
    if (entries->start + entries->available > access->buffer.len) {
        PyBuffer_Release(&access->buffer);
        return tl_py_fail(PyExc_ValueError, "the buffer is too short");
    }
    access->medium.memory = access->buffer.buf ? access->buffer.buf : "";
    tl_py_release_gil(&access->unlocked, entries->available);
    return true;
}

void tl_py_access_end(tl_py_access *access) {
    tl_py_take_gil(&access->unlocked);
    PyBuffer_Release(&access->buffer);
}

tl_py_entries *tl_py_entries_new(tl_py_state *state, PyObject *source, int64_t start, int64_t end) {
    if (start < 0 || start > end) return tl_py_fail(PyExc_ValueError, "bad range of bytes");
    tl_py_entries *self = (tl_py_entries *)PyType_GenericAlloc(state->entries_type, 0);
    if (!self) return NULL;
    self->state = state;
    self->source = Py_NewRef(source);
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

static bool run_requests(tl_py_entries *self, const tl_read_request *requests, int64_t count) {
    tl_py_access access;
    tl_error error;
    if (!tl_py_access_begin(&access, self)) return false;
    tl_status status = tl_read(&access.medium, requests, count, &access.unlocked.interrupt, &error);
    tl_py_access_end(&access);
    if (status && error.item >= 0)
        raise_for_entry(self, &error, requests[error.item].entry);
    else if (status)
        tl_py_raise(self->state, &error);
    return !status;
}

/* Reads every entry into `tensors`, or only verifies them if that is NULL. */
static bool read_all(tl_py_entries *self, tl_tensor **tensors) {
    const int64_t count = tl_entries_count(&self->table);
    tl_read_request *requests = PyMem_New(tl_read_request, (size_t)count);
    bool ok = requests || PyErr_NoMemory();
    for (int64_t number = 0; ok && number < count; number++) {
        const tl_entry *entry = tl_entry_at(&self->table, number);
        requests[number] = (tl_read_request){entry, 0, entry->nbytes, NULL};
        if (!tensors) continue;
        tensors[number] = tl_py_new(self->state, entry->dtype, entry->ndim,
                                    tl_entry_shape(&self->table, entry), false);
        ok = tensors[number] != NULL;
        if (ok) requests[number].to = tensors[number]->storage->data;
    }
    ok = ok && run_requests(self, requests, count);
    PyMem_Free(requests);
    return ok;
}

static PyObject *entries_read(tl_py_entries *self, PyObject *unused) {
    PyObject *tensors = PyList_New(tl_entries_count(&self->table));
    if (!tensors) return NULL;
    /* Hidden from the collector, so that no Python code can reach the tensors while they fill. */
    PyObject_GC_UnTrack(tensors);
    bool ok =
        !PyList_GET_SIZE(tensors) || read_all(self, (tl_tensor **)PySequence_Fast_ITEMS(tensors));
    PyObject_GC_Track(tensors);
    if (!ok) Py_CLEAR(tensors);
    return tensors;
}

static PyObject *entries_verify(tl_py_entries *self, PyObject *unused) {
    return read_all(self, NULL) ? Py_NewRef(Py_None) : NULL;
}

static Py_ssize_t entries_length(tl_py_entries *self) { return tl_entries_count(&self->table); }

static bool init(PyObject *module, tl_py_state *state) {
    static PyMethodDef methods[] = {
        {"read", TL_PY_NOARGS(entries_read), "read($self, /)\n--\n\nAll the tensors, verified."},
        {"verify", TL_PY_NOARGS(entries_verify), "verify($self, /)\n--\n\nCheck every block."},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_doc, "The tensors stored in a file, by number."},
        {Py_tp_dealloc, entries_dealloc},
        {Py_tp_methods, methods},
        {Py_sq_length, entries_length},
        {0},
    };
    PyType_Spec spec = {"tensorlib._core.Entries", sizeof(tl_py_entries), 0,
                        Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    return tl_py_add_type(module, &spec, &state->entries_type);
}

const tl_py_family tl_py_entries_family = {.init = init};
