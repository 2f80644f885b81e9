#include "python/files/source.h"

#include "python/base/arguments.h"
#include "python/base/errors.h"

static bool read_size(PyObject *object, const char *name, int64_t *size) {
    PyObject *number = PyObject_GetAttrString(object, name);
    const bool ok = number && tl_py_integer(number, size);
    Py_XDECREF(number);
    return ok && ((*size >= 0 && *size < INT64_MAX / 2) ||
                  tl_py_fail(PyExc_ValueError, "bad range of bytes"));
}

bool tl_py_source_of(PyObject *object, tl_py_source *source) {
    if (!read_size(object, "start", &source->start) || !read_size(object, "size", &source->size))
        return false;
    source->data = PyObject_GetAttrString(object, "data");
    return source->data;
}

bool tl_py_source_is_remote(const tl_py_source *source) {
    return !PyObject_CheckBuffer(source->data) && PyObject_HasAttrString(source->data, "fetch");
}

bool tl_py_source_path(const tl_py_source *source, tl_source *result) {
    unsigned long long inode;
    long long size, modified, changed;
    *result = (tl_source){.descriptor = -1, .start = source->start};
    if (!PyArg_ParseTuple(source->data, "yKLLL", &result->path, &inode, &size, &modified, &changed))
        return false;
    result->stamp = (tl_file_stamp){inode, size, modified, changed};
    return true;
}

static bool copy_reply(const tl_range *range, PyObject *reply) {
    Py_buffer view;
    if (PyObject_GetBuffer(reply, &view, PyBUF_SIMPLE) < 0) return false;
    const bool fits = view.len == range->size;
    if (fits && view.len) memcpy(range->to, view.buf, (size_t)view.len);
    PyBuffer_Release(&view);
    return fits || tl_py_fail(PyExc_ValueError, "fetch() returned a range of the wrong size");
}

static bool fetch_with_gil(const tl_py_access *access, const tl_range *ranges, int64_t count) {
    PyObject *wanted = PyList_New(0);
    for (int64_t i = 0; wanted && i < count; i++) {
        PyObject *pair =
            tl_py_tuple(2, (int64_t[]){access->source.start + ranges[i].position, ranges[i].size});
        if (!pair || PyList_Append(wanted, pair) < 0) Py_CLEAR(wanted);
        Py_XDECREF(pair);
    }
    PyObject *replies = wanted ? PyObject_CallMethod(access->remote, "fetch", "O", wanted) : NULL;
    bool ok = replies;
    for (int64_t i = 0; ok && i < count; i++) {
        PyObject *reply = PySequence_GetItem(replies, i);
        ok = reply && copy_reply(&ranges[i], reply);
        Py_XDECREF(reply);
    }
    Py_XDECREF(replies);
    Py_XDECREF(wanted);
    return ok;
}

static tl_status fetch(const tl_source *source, const tl_range *ranges, int64_t count,
                       tl_error *error) {
    tl_py_access *access = (tl_py_access *)source;
    tl_py_take_gil(&access->unlocked);
    const bool ok = fetch_with_gil(access, ranges, count);
    tl_py_release_gil(&access->unlocked, INT64_MAX);
    return ok ? TL_OK : tl_fail(error, TL_ERROR_INTERRUPTED, "an exception is set");
}

bool tl_py_access_begin(tl_py_access *access, const tl_py_source *source, bool may_fetch) {
    *access = (tl_py_access){.source.start = source->start};
    if (!PyObject_CheckBuffer(source->data)) {
        if (tl_py_source_is_closed(source)) {
            if (!tl_py_source_path(source, &access->source)) return false;
        } else if (may_fetch && tl_py_source_is_remote(source)) {
            access->remote = source->data;
            access->source.fetch = fetch;
        } else if ((access->source.descriptor = PyObject_AsFileDescriptor(source->data)) < 0) {
            return false;
        }
        tl_py_release_gil(&access->unlocked, INT64_MAX); /* a file may block */
        return true;
    }
    if (PyObject_GetBuffer(source->data, &access->buffer, PyBUF_SIMPLE) < 0) return false;
    if (source->size > access->buffer.len - source->start) {
        PyBuffer_Release(&access->buffer);
        return tl_py_fail(PyExc_ValueError, "the buffer is too short");
    }
    access->source.memory = access->buffer.buf ? access->buffer.buf : "";
    tl_py_release_gil(&access->unlocked, source->size);
    return true;
}

void tl_py_access_end(tl_py_access *access) {
    tl_py_take_gil(&access->unlocked);
    PyBuffer_Release(&access->buffer);
}
