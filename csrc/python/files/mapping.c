#include "python/files/mapping.h"

#include "python/files/source.h"

#include "core/platform.h"

typedef struct {
    const tl_row *row;
    int64_t source, start, end;
    int64_t index; /* in the result */
} candidate;

static int compare_candidates(const void *first, const void *second) {
    const candidate *a = first, *b = second;
    const int64_t order = a->source != b->source ? a->source - b->source
                          : a->start != b->start ? a->start - b->start
                                                 : b->row->nbytes - a->row->nbytes;
    return (order > 0) - (order < 0);
}

static bool refuse(const char *what) {
    return tl_py_fail(PyExc_ValueError, "cannot map %s. Load it without mmap, or use open()", what);
}

/* A mapping is a capsule whose pointer is its start and whose context is its end. */
static void unmap(PyObject *mapping) {
    char *start = PyCapsule_GetPointer(mapping, NULL), *end = PyCapsule_GetContext(mapping);
    PyThreadState *thread = PyEval_SaveThread();
    tl_file_unmap(start, end - start);
    PyEval_RestoreThread(thread);
}

/* Of the source's bytes up to `end`. */
static PyObject *new_mapping(const tl_py_source *source, int64_t end) {
    const int descriptor = PyObject_AsFileDescriptor(source->data);
    if (descriptor < 0) return NULL;
    const int64_t skipped = source->start % tl_page_size(), size = skipped + end;
    char *start = tl_file_map(descriptor, source->start - skipped, size);
    if (!start) return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *mapping = PyCapsule_New(start, NULL, unmap);
    if (mapping)
        PyCapsule_SetContext(mapping, start + size);
    else
        tl_file_unmap(start, size);
    return mapping;
}

/* Each tensor gets a storage of just its own bytes, so that no view of it reaches a neighbour. */
static bool map_source(tl_py_state *state, const tl_table *table, const tl_py_source *source,
                       const candidate *first, const candidate *last, PyObject *result) {
    if (PyObject_CheckBuffer(source->data) || tl_py_source_is_remote(source)) return true;
    int64_t end = 0, taken = 0;
    for (const candidate *next = first; next <= last; next++) end = tl_max(end, next->end);
    PyObject *mapping = new_mapping(source, end);
    bool ok = mapping;
    for (const candidate *next = first; ok && next <= last; next++) {
        tl_layout layout;
        tl_row_layout(table, next->row, &layout);
        char *data = (char *)PyCapsule_GetContext(mapping) - end + next->start;
        const tl_array array = {data, layout.dtype, layout.ndim, layout.shape, layout.strides};
        const bool is_aligned = tl_array_is_aligned(&array);
        /* A .tl object aligns its tensors, so then it is the object that is out of place. */
        ok = is_aligned ||
             tl_table_payload(table, next->row->payload)->checksum_kind != TL_CHECKSUM_BLOCKS ||
             refuse("an object at a misaligned place in its file");
        if (next->start < taken || !is_aligned ||
            (next->row->has_strides && tl_array_may_overlap_itself(&array)))
            continue;
        taken = next->end;
        tl_tensor *tensor = tl_py_wrap(state, data, &layout, false, NULL, tl_py_owner(mapping));
        ok = tensor && PyList_SetItem(result, next->index, (PyObject *)tensor) == 0;
    }
    Py_XDECREF(mapping);
    return ok;
}

/* Returns how many there are, or -1. */
static int64_t find_candidates(const tl_table *table, const int64_t *numbers, int64_t count,
                               candidate *candidates) {
    int64_t found = 0;
    for (int64_t i = 0; i < count; i++) {
        const tl_row *row = tl_table_row(table, numbers[i]);
        const tl_payload *payload = tl_table_payload(table, row->payload);
        if (payload->codec && payload->size) {
            refuse(payload->codec == TL_CODEC_ZSTD ? "a compressed file" : "a compressed member");
            return -1;
        }
        const int64_t start = payload->position + row->offset;
        if (row->nbytes && !row->conversions)
            candidates[found++] =
                (candidate){row, payload->source, start, start + tl_row_extent(table, row), i};
    }
    qsort(candidates, (size_t)found, sizeof *candidates, compare_candidates);
    return found;
}

PyObject *tl_py_map_rows(tl_py_state *state, const tl_table *table, PyObject *sources,
                         const int64_t *numbers, int64_t count) {
    candidate *candidates = PyMem_New(candidate, (size_t)count);
    if (!candidates) return PyErr_NoMemory();
    const int64_t found = find_candidates(table, numbers, count, candidates);
    PyObject *result = found < 0 ? NULL : PyList_New(count);
    for (int64_t i = 0; result && i < count; i++) PyList_SET_ITEM(result, i, Py_NewRef(Py_None));
    for (int64_t first = 0, end = 0; result && end < found; first = end) {
        while (end < found && candidates[end].source == candidates[first].source) end++;
        tl_py_source source = {0};
        if (!tl_py_source_of(PyList_GET_ITEM(sources, candidates[first].source), &source) ||
            !map_source(state, table, &source, &candidates[first], &candidates[end - 1], result))
            Py_CLEAR(result);
        Py_XDECREF(source.data);
    }
    PyMem_Free(candidates);
    return result;
}
