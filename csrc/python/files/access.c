/* Makes a medium of a Python object, for one stretch of reading. */
#include "python/files/entries.h"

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
            tl_py_tuple(2, (int64_t[]){access->medium.start + ranges[i].position, ranges[i].size});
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

static tl_status fetch(const tl_medium *medium, const tl_range *ranges, int64_t count,
                       tl_error *error) {
    tl_py_access *access = (tl_py_access *)medium;
    tl_py_take_gil(&access->unlocked);
    const bool ok = fetch_with_gil(access, ranges, count);
    tl_py_release_gil(&access->unlocked, INT64_MAX);
    return ok ? TL_OK : tl_fail(error, TL_ERROR_INTERRUPTED, "an exception is set");
}

bool tl_py_access_begin(tl_py_access *access, const tl_py_entries *entries, bool may_fetch) {
    PyObject *source = entries->source;
    *access = (tl_py_access){.medium.start = entries->start};
    if (!PyObject_CheckBuffer(source)) {
        if (may_fetch && entries->is_remote) {
            access->remote = source;
            access->medium.fetch = fetch;
        } else if ((access->medium.descriptor = PyObject_AsFileDescriptor(source)) < 0) {
            return false;
        }
        tl_py_release_gil(&access->unlocked, INT64_MAX); /* a file may block */
        return true;
    }
    if (PyObject_GetBuffer(source, &access->buffer, PyBUF_SIMPLE) < 0) return false;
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
