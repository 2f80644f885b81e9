#include "python/files/plan.h"

#include "python/base/work.h"
#include "python/files/source.h"

#include "io/read.h"

tl_py_plan *tl_py_plan_new(tl_py_state *state, PyObject *owner, const tl_table *table,
                           PyObject *sources) {
    tl_py_plan *self = (tl_py_plan *)PyType_GenericAlloc(state->plan_type, 0);
    if (!self) return NULL;
    self->state = state;
    self->table = Py_NewRef(owner);
    self->sources = sources;
    self->plan.table = table;
    return self;
}

static void plan_dealloc(tl_py_plan *self) {
    PyTypeObject *type = Py_TYPE(self);
    for (int64_t i = 0; i < self->targets.size / (int64_t)sizeof(tl_tensor *); i++)
        Py_DECREF(tl_py_plan_target(self, i));
    tl_bytes_free(&self->targets);
    tl_plan_free(&self->plan);
    Py_DECREF(self->table);
    type->tp_free(self);
    Py_DECREF(type);
}

bool tl_py_plan_hold(tl_py_plan *self, tl_tensor *target) {
    if (!target || tl_bytes_append(&self->targets, (void *)&target, sizeof(tl_tensor *)))
        return target;
    Py_DECREF(target);
    return PyErr_NoMemory();
}

/* A closed file is read by the thread that opens it, unless there is more than this to share. */
enum { MOST_SPANS_ON_ONE_THREAD = 16 };

static bool fail_with_file_name(const tl_py_plan *self, const tl_error *error) {
    const tl_table *table = self->plan.table;
    const int source = tl_table_payload(table, tl_table_row(table, error->item)->payload)->source;
    PyObject *name = PyObject_GetAttrString(PyList_GET_ITEM(self->sources, source), "name");
    errno = error->os_errno;
    if (name) PyErr_SetFromErrnoWithFilenameObject(PyExc_OSError, name);
    Py_XDECREF(name);
    return false;
}

static bool fail(const tl_py_plan *self, const tl_error *error) {
    if (error->item < 0) return tl_py_raise(self->state, error);
    if (error->status == TL_ERROR_OS) return fail_with_file_name(self, error);
    PyObject *exception = PyObject_CallFunction(self->state->format_error, "s", error->message);
    PyObject *row = exception ? PyLong_FromLong(error->item) : NULL;
    if (row && PyObject_SetAttrString(exception, "row", row) == 0)
        PyErr_SetObject(self->state->format_error, exception);
    Py_XDECREF(row);
    Py_XDECREF(exception);
    return false;
}

static const tl_payload *payload_of(const tl_py_plan *self, int64_t span) {
    return tl_span_request(&self->plan, span)->payload;
}

static bool source_of(const tl_py_plan *self, int64_t span, tl_py_source *source) {
    return tl_py_source_of(PyList_GET_ITEM(self->sources, payload_of(self, span)->source), source);
}

/* These two go around a read, on its thread. Only a read with unpackers can cast. */
static void watch_casts(const tl_py_plan *self) {
    if (self->plan.unpackers.size) feclearexcept(FE_OVERFLOW);
}

static void note_overflow(tl_py_plan *self) {
    if (self->plan.unpackers.size && fetestexcept(FE_OVERFLOW)) self->has_overflowed = true;
}

static bool read_raw(tl_py_plan *self, int64_t first, int64_t end) {
    tl_py_source source;
    tl_py_access access;
    tl_error error;
    if (!source_of(self, first, &source)) return false;
    bool ok = tl_py_access_begin(&access, &source, true);
    if (ok) {
        watch_casts(self);
        const tl_status status =
            tl_read(&self->plan, first, end, &access.source, &access.unlocked.interrupt, &error);
        note_overflow(self);
        tl_py_access_end(&access);
        ok = !status || fail(self, &error);
    }
    Py_DECREF(source.data);
    return ok;
}

static bool decompress(tl_py_plan *self, int64_t first, int64_t end) {
    if (!self->state->decompress) return tl_py_fail(PyExc_RuntimeError, "there is no decompressor");
    PyObject *spans = PyList_New(0);
    for (int64_t i = first; spans && i < end; i++) {
        const tl_read_span *span = tl_plan_span(&self->plan, i);
        const tl_request *request = tl_span_request(&self->plan, i);
        const int64_t origin = request->payload->position;
        PyObject *item = tl_py_tuple(
            4, (int64_t[]){i, request->row, span->start - origin, span->read_end - origin});
        if (!item || PyList_Append(spans, item) < 0) Py_CLEAR(spans);
        Py_XDECREF(item);
    }
    PyObject *result =
        spans ? PyObject_CallFunctionObjArgs(self->state->decompress, self, self->table, spans,
                                             self->plan.is_partial ? Py_True : Py_False, NULL)
              : NULL;
    Py_XDECREF(spans);
    Py_XDECREF(result);
    return result;
}

/* Where the spans end that have the source and the codec of this one. */
static int64_t end_of_source(const tl_py_plan *self, int64_t first) {
    const tl_payload *payload = payload_of(self, first);
    int64_t end = first;
    while (end < tl_plan_span_count(&self->plan) &&
           payload_of(self, end)->source == payload->source &&
           payload_of(self, end)->codec == payload->codec)
        end++;
    return end;
}

/* Adds the short, raw reads of closed files from span `*next` on, and moves that past them.
 * `paths` keeps alive what they borrow. */
static bool collect_files(const tl_py_plan *self, int64_t *next, tl_bytes *files, PyObject *paths) {
    while (*next < tl_plan_span_count(&self->plan) && !payload_of(self, *next)->codec) {
        tl_file_spans file = {*next, .end = end_of_source(self, *next)};
        tl_py_source source;
        if (file.end - file.first > MOST_SPANS_ON_ONE_THREAD) break;
        if (!source_of(self, *next, &source)) return false;
        const bool is_closed = tl_py_source_is_closed(&source);
        const bool ok = is_closed && tl_py_source_path(&source, &file.source) &&
                        PyList_Append(paths, source.data) == 0;
        Py_DECREF(source.data);
        if (!ok) return !is_closed;
        if (!tl_bytes_append(files, &file, sizeof file)) return PyErr_NoMemory();
        *next = file.end;
    }
    return true;
}

/* Reads those together, on all cores. */
static bool read_files(tl_py_plan *self, int64_t *next) {
    tl_bytes files = {0};
    PyObject *paths = PyList_New(0);
    if (paths) PyObject_GC_UnTrack(paths); /* so that no Python code can empty it */
    bool ok = paths && collect_files(self, next, &files, paths);
    if (ok && files.size) {
        tl_py_unlocked unlocked;
        tl_error error;
        tl_py_release_gil(&unlocked, INT64_MAX);
        watch_casts(self);
        const tl_status status =
            tl_read_files(&self->plan, (const tl_file_spans *)files.data,
                          files.size / (int64_t)sizeof(tl_file_spans), &unlocked.interrupt, &error);
        note_overflow(self);
        tl_py_take_gil(&unlocked);
        ok = !status || fail(self, &error);
    }
    tl_bytes_free(&files);
    Py_XDECREF(paths);
    return ok;
}

bool tl_py_plan_run(tl_py_plan *self) {
    tl_py_unlocked unlocked;
    tl_error error;
    tl_py_release_gil(&unlocked, self->plan.requests.size);
    const tl_status status = tl_plan_finish(&self->plan, &error);
    tl_py_take_gil(&unlocked);
    if (status) return fail(self, &error);
    for (int64_t first = 0, end; first < tl_plan_span_count(&self->plan); first = end) {
        end = first;
        if (PyList_GET_SIZE(self->sources) > 1 && !read_files(self, &end)) return false;
        if (end > first) continue;
        end = end_of_source(self, first);
        if (!(payload_of(self, first)->codec ? decompress : read_raw)(self, first, end))
            return false;
    }
    if (tl_plan_check_sums(&self->plan, &error)) return fail(self, &error);
    return !self->has_overflowed || tl_py_report_flags("cast", FE_OVERFLOW);
}

/* The size of a compressed span, or -1. */
static int64_t size_of(const tl_py_plan *self, int64_t number) {
    if (number >= 0 && number < tl_plan_span_count(&self->plan) && payload_of(self, number)->codec)
        return tl_plan_span(&self->plan, number)->read_end -
               tl_plan_span(&self->plan, number)->start;
    tl_py_fail(PyExc_IndexError, "there is no such span");
    return -1;
}

static PyObject *plan_deliver(tl_py_plan *self, PyObject *args) {
    long span;
    Py_buffer data;
    if (!PyArg_ParseTuple(args, "ly*", &span, &data)) return NULL;
    bool ok = size_of(self, span) == data.len;
    if (ok) {
        tl_py_unlocked unlocked;
        tl_error error;
        tl_py_release_gil(&unlocked, data.len);
        watch_casts(self);
        const tl_status status = tl_read_decompressed(&self->plan, span, data.buf, &error);
        note_overflow(self);
        tl_py_take_gil(&unlocked);
        ok = !status || fail(self, &error);
    } else if (!PyErr_Occurred()) {
        tl_py_fail(PyExc_ValueError, "the bytes do not fit the span");
    }
    PyBuffer_Release(&data);
    return ok ? Py_NewRef(Py_None) : NULL;
}

/* Returns the tensor that will hold the block. */
static tl_tensor *request_block(tl_py_plan *self, PyObject *number, tl_zstd_block *block,
                                const tl_zstd_block *first) {
    block->span = PyLong_Check(number) ? PyLong_AsLong(number) : -1;
    const int64_t room = size_of(self, block->span);
    if (room < 0) return NULL;
    const tl_payload *payload = payload_of(self, block->span);
    if (payload->codec != TL_CODEC_ZSTD || payload->source != payload_of(self, first->span)->source)
        return tl_py_fail(PyExc_ValueError, "these are not zstd blocks of one source");
    tl_tensor *stored = tl_py_new(self->state, TL_UINT8, 1, &room, false);
    if (stored) block->to = stored->storage->data;
    return stored;
}

static bool read_blocks(tl_py_plan *self, tl_zstd_block *blocks, int64_t count) {
    tl_py_source source;
    tl_py_access access;
    tl_error error;
    if (!source_of(self, blocks->span, &source)) return false;
    bool ok = tl_py_access_begin(&access, &source, true);
    if (ok) {
        const tl_status status =
            tl_read_zstd_blocks(&self->plan, blocks, count, &access.source, &error);
        tl_py_access_end(&access);
        ok = !status || fail(self, &error);
    }
    Py_DECREF(source.data);
    return ok;
}

static PyObject *plan_zstd_blocks(tl_py_plan *self, PyObject *spans) {
    if (!PyTuple_Check(spans)) return tl_py_fail(PyExc_TypeError, "spans come as a tuple");
    const Py_ssize_t count = PyTuple_GET_SIZE(spans);
    tl_zstd_block *blocks = PyMem_New(tl_zstd_block, (size_t)count);
    PyObject *tensors = blocks ? PyList_New(count) : PyErr_NoMemory();
    /* Hidden from the collector, so that no Python code can reach the tensors while they fill. */
    if (tensors) PyObject_GC_UnTrack(tensors);
    bool ok = tensors;
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        tl_tensor *stored = request_block(self, PyTuple_GET_ITEM(spans, i), &blocks[i], blocks);
        PyList_SET_ITEM(tensors, i, (PyObject *)stored);
        ok = stored;
    }
    ok = ok && (!count || read_blocks(self, blocks, count));
    for (Py_ssize_t i = 0; ok && i < count; i++)
        ((tl_tensor *)PyList_GET_ITEM(tensors, i))->dims[0] = blocks[i].size;
    if (tensors) PyObject_GC_Track(tensors);
    if (!ok) Py_CLEAR(tensors);
    PyMem_Free(blocks);
    return tensors;
}

static bool init(PyObject *module, tl_py_state *state) {
    static PyMethodDef methods[] = {
        {"zstd_blocks", TL_PY_ONEARG(plan_zstd_blocks),
         "zstd_blocks($self, spans, /)\n--\n\nThe stored block of each span, verified."},
        {"deliver", TL_PY_CAST(plan_deliver), METH_VARARGS,
         "deliver($self, span, data, /)\n--\n\nPut a span's decompressed bytes where they go."},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_doc, "A read that is under way."},
        {Py_tp_dealloc, plan_dealloc},
        {Py_tp_methods, methods},
        {0},
    };
    PyType_Spec spec = {"tensorlib._core.Plan", sizeof(tl_py_plan), 0,
                        Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    return tl_py_add_type(module, &spec, &state->plan_type);
}

static PyObject *set_decompressor(PyObject *module, PyObject *function) {
    tl_py_state *state = PyModule_GetState(module);
    Py_XSETREF(state->decompress, Py_NewRef(function));
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"set_decompressor", TL_PY_ONEARG(set_decompressor),
     "set_decompressor(function, /)\n--\n\nIt is called with (plan, table, spans, is_slice) for "
     "compressed spans of one source, each (number, row, begin, end), and must deliver them all."},
    {0},
};

const tl_py_family tl_py_plan_family = {.functions = functions, .init = init};
