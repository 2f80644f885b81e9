#include "python/files/mapping.h"

#include "python/exchange/shared.h"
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

/* Of so many of the file's bytes. */
static PyObject *new_mapping(PyObject *file, int64_t position, int64_t nbytes) {
    const int descriptor = PyObject_AsFileDescriptor(file);
    if (descriptor < 0) return NULL;
    const int64_t skipped = position % tl_page_size(), size = skipped + nbytes;
    char *start = tl_file_map(descriptor, position - skipped, size);
    if (!start) return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *mapping = PyCapsule_New(start, NULL, unmap);
    if (mapping)
        PyCapsule_SetContext(mapping, start + size);
    else
        tl_file_unmap(start, size);
    return mapping;
}

static tl_tensor *map_whole_file(PyObject *module, PyObject *args) {
    PyObject *file;
    long long size;
    if (!PyArg_ParseTuple(args, "OL", &file, &size)) return NULL;
    PyObject *mapping = new_mapping(file, 0, size);
    if (!mapping) return NULL;
    tl_layout layout = {.dtype = TL_UINT8, .ndim = 1, .shape = {size}, .strides = {1}};
    tl_tensor *whole = tl_py_wrap(PyModule_GetState(module), PyCapsule_GetPointer(mapping, NULL),
                                  &layout, true, NULL, tl_py_owner(mapping));
    Py_DECREF(mapping);
    return whole;
}

/* A mapping, or what `map_file` gives. `*data` is where the source starts in it. */
static PyObject *map_up_to(tl_py_state *state, PyObject *object, const tl_py_source *source,
                           int64_t end, PyObject *map_file, char **data) {
    if (map_file == Py_None) {
        PyObject *mapping = new_mapping(source->data, source->start, end);
        if (mapping) *data = (char *)PyCapsule_GetContext(mapping) - end;
        return mapping;
    }
    PyObject *whole = PyObject_CallOneArg(map_file, object);
    if (!whole) return NULL;
    const tl_storage *storage =
        tl_py_is_tensor(state, whole) ? ((tl_tensor *)whole)->storage : NULL;
    if (storage && storage->nbytes >= source->start + end) {
        *data = storage->data + source->start;
        return whole;
    }
    Py_DECREF(whole);
    return tl_py_fail(state->format_error, "the file was cut short while being read");
}

/* Each tensor gets a storage of just its own bytes, so that no view of it reaches a neighbour. */
static bool map_source(tl_py_state *state, const tl_table *table, PyObject *object,
                       const tl_py_source *source, const candidate *first, const candidate *last,
                       PyObject *map_file, PyObject *result) {
    if (PyObject_CheckBuffer(source->data) || tl_py_source_is_remote(source)) return true;
    int64_t end = 0, taken = 0;
    for (const candidate *next = first; next <= last; next++) end = tl_max(end, next->end);
    char *start = NULL;
    PyObject *mapping = map_up_to(state, object, source, end, map_file, &start);
    bool ok = mapping;
    for (const candidate *next = first; ok && next <= last; next++) {
        tl_layout layout;
        tl_row_layout(table, next->row, &layout);
        char *data = start + next->start;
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
        layout.offset = source->start + next->start;
        tl_tensor *tensor = map_file == Py_None ? tl_py_wrap(state, data, &layout, false, NULL,
                                                             tl_py_owner(mapping))
                                                : tl_py_part_of((tl_tensor *)mapping, &layout);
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
                         const int64_t *numbers, int64_t count, PyObject *map_file) {
    candidate *candidates = PyMem_New(candidate, (size_t)count);
    if (!candidates) return PyErr_NoMemory();
    const int64_t found = find_candidates(table, numbers, count, candidates);
    PyObject *result = found < 0 ? NULL : PyList_New(count);
    for (int64_t i = 0; result && i < count; i++) PyList_SET_ITEM(result, i, Py_NewRef(Py_None));
    for (int64_t first = 0, end = 0; result && end < found; first = end) {
        while (end < found && candidates[end].source == candidates[first].source) end++;
        tl_py_source source = {0};
        PyObject *object = PyList_GET_ITEM(sources, candidates[first].source);
        if (!tl_py_source_of(object, &source) ||
            !map_source(state, table, object, &source, &candidates[first], &candidates[end - 1],
                        map_file, result))
            Py_CLEAR(result);
        Py_XDECREF(source.data);
    }
    PyMem_Free(candidates);
    return result;
}

static PyMethodDef functions[] = {
    {"map_file", TL_PY_CAST(map_whole_file), METH_VARARGS,
     "map_file(file, size, /)\n--\n\nThe file's first bytes, mapped read-only."},
    {0},
};

const tl_py_family tl_py_mapping_family = {.functions = functions};
