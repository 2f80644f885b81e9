/* Arrow's C data interface, for a column that is lists, then any fixed-size lists, then numbers.
 * Each of those is one level, and the only child of the one before. */
#include "python/base/tensor.h"

typedef struct arrow_schema {
    const char *format, *name, *metadata;
    int64_t flags, n_children;
    struct arrow_schema **children, *dictionary;
    void (*release)(struct arrow_schema *);
    void *private_data;
} arrow_schema;

typedef struct arrow_array {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct arrow_array **children, *dictionary;
    void (*release)(struct arrow_array *);
    void *private_data;
} arrow_array;

typedef struct arrow_stream {
    int (*get_schema)(struct arrow_stream *, arrow_schema *);
    int (*get_next)(struct arrow_stream *, arrow_array *);
    const char *(*get_last_error)(struct arrow_stream *);
    void (*release)(struct arrow_stream *);
    void *private_data;
} arrow_stream;

enum { FLAG_NULLABLE = 2 };

static const char SCHEMA[] = "arrow_schema", ARRAY[] = "arrow_array";
static const char STREAM[] = "arrow_array_stream";

static const char *const FORMATS[TL_DTYPE_COUNT] = {
    [TL_BOOL] = "b",   [TL_INT8] = "c",    [TL_UINT8] = "C",   [TL_INT16] = "s",
    [TL_UINT16] = "S", [TL_INT32] = "i",   [TL_UINT32] = "I",  [TL_INT64] = "l",
    [TL_UINT64] = "L", [TL_FLOAT16] = "e", [TL_FLOAT32] = "f", [TL_FLOAT64] = "g"};

static void destroy_schema(PyObject *capsule) {
    arrow_schema *schema = PyCapsule_GetPointer(capsule, SCHEMA);
    if (schema->release) schema->release(schema);
    free(schema);
}

static void destroy_array(PyObject *capsule) {
    arrow_array *array = PyCapsule_GetPointer(capsule, ARRAY);
    if (array->release) array->release(array);
    free(array);
}

/* A capsule that owns a zeroed struct. */
static PyObject *new_capsule(const char *name) {
    void *zeroed = calloc(1, name == SCHEMA ? sizeof(arrow_schema) : sizeof(arrow_array));
    if (!zeroed) return PyErr_NoMemory();
    PyObject *capsule =
        PyCapsule_New(zeroed, name, name == SCHEMA ? destroy_schema : destroy_array);
    if (!capsule) free(zeroed);
    return capsule;
}

/* Export. A consumer may move a child away from its parent, so each level owns only its own part.
 * None holds a Python object, so they can be released on any thread. */

typedef struct {
    arrow_schema child, *children[1];
    char format[24];
} schema_level;

typedef struct {
    arrow_array child, *children[1];
    const void *buffers[2];
    tl_storage *loan;
    uint8_t bits[]; /* Arrow has eight bools to a byte */
} array_level;

static void release_schema(arrow_schema *schema) {
    schema_level *level = schema->private_data;
    if (level->child.release) level->child.release(&level->child);
    free(level);
    schema->release = NULL;
}

static void release_array(arrow_array *array) {
    array_level *level = array->private_data;
    if (level->child.release) level->child.release(&level->child);
    if (level->loan) tl_py_end_loan(level->loan);
    free(level);
    array->release = NULL;
}

static bool export_schema(arrow_schema *schema, const tl_array *values) {
    for (int depth = 0; depth <= values->ndim; depth++) {
        schema_level *level = calloc(1, sizeof *level);
        if (!level) return PyErr_NoMemory();
        const bool is_last = depth == values->ndim;
        if (depth == 0 || is_last)
            snprintf(level->format, sizeof level->format, "%s",
                     is_last ? FORMATS[values->dtype] : "+L");
        else
            snprintf(level->format, sizeof level->format, "+w:%d", (int)values->shape[depth]);
        *schema = (arrow_schema){level->format, depth ? "item" : "", NULL, FLAG_NULLABLE,
                                 !is_last,      level->children,     NULL, release_schema,
                                 level};
        schema = level->children[0] = &level->child;
    }
    return true;
}

/* `data` is NULL for a level of fixed-size lists. Returns the place for the level's child. */
static arrow_array *export_level(arrow_array *array, int64_t length, const tl_tensor *data,
                                 bool is_last) {
    const bool is_bits = data && data->dtype == TL_BOOL;
    array_level *level = calloc(1, sizeof *level + (is_bits ? (size_t)length / 8 + 1 : 0));
    if (!level) return (arrow_array *)PyErr_NoMemory();
    const char *bytes = data ? tl_py_array(data).data : NULL;
    level->buffers[1] = is_bits ? (char *)level->bits : bytes;
    for (int64_t i = 0; is_bits && i < length; i++) level->bits[i / 8] |= (bytes[i] != 0) << i % 8;
    if (data && !is_bits) tl_storage_lend(level->loan = data->storage);
    *array = (arrow_array){
        length,        0,    0, data ? 2 : 1, !is_last, level->buffers, level->children, NULL,
        release_array, level};
    return level->children[0] = &level->child;
}

static bool export_array(arrow_array *array, const tl_tensor *values, const tl_tensor *offsets) {
    array = export_level(array, offsets->dims[0] - 1, offsets, false);
    for (int depth = 1; array && depth <= values->ndim; depth++) {
        const bool is_last = depth == values->ndim;
        array =
            export_level(array, tl_count(depth, values->dims), is_last ? values : NULL, is_last);
    }
    return array;
}

static bool check_exportable(const tl_tensor *values, const tl_tensor *offsets) {
    if (!FORMATS[values->dtype])
        return tl_py_fail(PyExc_TypeError, "Arrow has no %s. Cast with ragged(r, dtype) first",
                          tl_dtypes[values->dtype].name);
    bool ok = values->ndim && tl_py_is_contiguous(values) && offsets->dtype == TL_INT64 &&
              offsets->ndim == 1 && offsets->dims[0] && tl_py_is_contiguous(offsets);
    for (int axis = 1; axis < values->ndim; axis++) ok &= values->dims[axis] <= INT32_MAX;
    return ok || tl_py_fail(PyExc_ValueError, "Arrow cannot hold values of shape %s",
                            tl_py_shape_text(values).text);
}

static PyObject *export_pinned(const tl_tensor *values, const tl_tensor *offsets) {
    PyObject *schema = check_exportable(values, offsets) ? new_capsule(SCHEMA) : NULL;
    PyObject *array = schema ? new_capsule(ARRAY) : NULL;
    const tl_array elements = tl_py_array(values);
    const bool ok = array && export_schema(PyCapsule_GetPointer(schema, SCHEMA), &elements) &&
                    export_array(PyCapsule_GetPointer(array, ARRAY), values, offsets);
    PyObject *pair = ok ? PyTuple_Pack(2, schema, array) : NULL;
    Py_XDECREF(array);
    Py_XDECREF(schema);
    return pair;
}

static PyObject *to_arrow(PyObject *module, PyObject *args) {
    PyTypeObject *type = ((tl_py_state *)PyModule_GetState(module))->tensor_type;
    tl_tensor *values, *offsets;
    if (!PyArg_ParseTuple(args, "O!O!", type, &values, type, &offsets)) return NULL;
    values = tl_py_pin(values);
    offsets = values ? tl_py_pin(offsets) : NULL;
    PyObject *pair = offsets ? export_pinned(values, offsets) : NULL;
    Py_XDECREF(offsets);
    Py_XDECREF(values);
    return pair;
}

/* Import. This only wraps each buffer, at the size that its level implies. Python does the rest. */

static tl_dtype dtype_of_buffer(const arrow_schema *schema) {
    if (schema->dictionary) return TL_NO_DTYPE;
    if (strcmp(schema->format, "+l") == 0) return TL_INT32;
    if (strcmp(schema->format, "+L") == 0) return TL_INT64;
    tl_dtype dtype = 0;
    while (dtype < TL_NO_DTYPE && !(FORMATS[dtype] && strcmp(FORMATS[dtype], schema->format) == 0))
        dtype++;
    return dtype;
}

/* A read-only vector over memory that `owner` keeps. Bools come as bytes of bits. */
static PyObject *wrap_buffer(tl_py_state *state, PyObject *owner, const void *data, tl_dtype dtype,
                             int64_t count) {
    if (dtype == TL_BOOL) dtype = TL_UINT8, count = tl_ceil_div(count, 8);
    if (!data) count = 0;
    tl_layout layout;
    tl_error error;
    if (tl_layout_contiguous(&layout, dtype, 1, &count, &error)) return tl_py_raise(state, &error);
    return (PyObject *)tl_py_wrap(state, (char *)data, &layout, true, NULL, tl_py_owner(owner));
}

static PyObject *import_level(tl_py_state *state, PyObject *owner, const arrow_schema *schema,
                              const arrow_array *array) {
    const tl_dtype dtype = dtype_of_buffer(schema);
    const bool is_list = schema->format[0] == '+';
    const int64_t end = array->offset + array->length;
    PyObject *validity = array->null_count && array->n_buffers > 0 && array->buffers[0]
                             ? wrap_buffer(state, owner, array->buffers[0], TL_BOOL, end)
                             : Py_NewRef(Py_None);
    if (!validity) return NULL;
    /* The offsets of no lists need not be there. */
    const void *bytes = array->n_buffers == 2 && array->length ? array->buffers[1] : NULL;
    PyObject *data = dtype == TL_NO_DTYPE ? Py_NewRef(Py_None)
                                          : wrap_buffer(state, owner, bytes, dtype, end + is_list);
    PyObject *level =
        data ? Py_BuildValue("(sLLOO)", schema->dictionary ? "dictionary" : schema->format,
                             (long long)array->offset, (long long)array->length, validity, data)
             : NULL;
    Py_XDECREF(data);
    Py_DECREF(validity);
    return level;
}

/* Appends the list of an array's levels to `chunks`. `owner` is the array's capsule. A zeroed array
 * gives empty levels, which still tell the type. */
static bool import_chunk(tl_py_state *state, PyObject *chunks, const arrow_schema *schema,
                         PyObject *owner) {
    static const arrow_array empty;
    const arrow_array *array = PyCapsule_GetPointer(owner, ARRAY);
    PyObject *levels = PyList_New(0);
    bool ok = levels && PyList_Append(chunks, levels) == 0;
    for (int depth = 0; ok && depth < TL_MAX_DIMS; depth++) {
        PyObject *level = import_level(state, owner, schema, array);
        ok = level && PyList_Append(levels, level) == 0;
        Py_XDECREF(level);
        if (schema->n_children != 1) break;
        schema = schema->children[0];
        array = array->n_children == 1 ? array->children[0] : &empty;
    }
    Py_XDECREF(levels);
    return ok;
}

static bool refuse_used(void) {
    return tl_py_fail(PyExc_ValueError, "this Arrow capsule has been used already");
}

static PyObject *from_arrow_array(PyObject *module, PyObject *args) {
    PyObject *first, *second;
    if (!PyArg_ParseTuple(args, "OO", &first, &second)) return NULL;
    const arrow_schema *schema = PyCapsule_GetPointer(first, SCHEMA);
    arrow_array *array = schema ? PyCapsule_GetPointer(second, ARRAY) : NULL;
    if (!array || !((schema->release && array->release) || refuse_used())) return NULL;
    PyObject *owner = new_capsule(ARRAY), *chunks = owner ? PyList_New(0) : NULL;
    if (chunks) {
        *(arrow_array *)PyCapsule_GetPointer(owner, ARRAY) = *array;
        array->release = NULL;
        if (!import_chunk(PyModule_GetState(module), chunks, schema, owner)) Py_CLEAR(chunks);
    }
    Py_XDECREF(owner);
    return chunks;
}

static bool check_stream(arrow_stream *stream, int code) {
    if (!code) return true;
    const char *reason = stream->get_last_error(stream);
    return PyErr_Format(PyExc_OSError, "the Arrow stream failed: %s",
                        reason ? reason : strerror(code));
}

static bool import_stream(tl_py_state *state, PyObject *chunks, arrow_stream *stream,
                          arrow_schema *schema) {
    bool ok = check_stream(stream, stream->get_schema(stream, schema));
    for (bool has_ended = false; ok && !has_ended;) {
        PyObject *owner = PyErr_CheckSignals() < 0 ? NULL : new_capsule(ARRAY);
        if (!owner) return false;
        arrow_array *array = PyCapsule_GetPointer(owner, ARRAY);
        ok = check_stream(stream, stream->get_next(stream, array));
        has_ended = !ok || !array->release;
        if (has_ended) *array = (arrow_array){0};
        if (ok && (!has_ended || PyList_GET_SIZE(chunks) == 0))
            ok = import_chunk(state, chunks, schema, owner);
        Py_DECREF(owner);
    }
    return ok;
}

static PyObject *from_arrow_stream(PyObject *module, PyObject *capsule) {
    arrow_stream *stream = PyCapsule_GetPointer(capsule, STREAM);
    if (!stream || !(stream->release || refuse_used())) return NULL;
    PyObject *schema = new_capsule(SCHEMA), *chunks = schema ? PyList_New(0) : NULL;
    if (chunks && !import_stream(PyModule_GetState(module), chunks, stream,
                                 PyCapsule_GetPointer(schema, SCHEMA)))
        Py_CLEAR(chunks);
    Py_XDECREF(schema);
    return chunks;
}

static PyMethodDef functions[] = {
    {"to_arrow", to_arrow, METH_VARARGS,
     "to_arrow(values, offsets, /)\n--\n\nThe capsules of a large list array over both, which are "
     "contiguous."},
    {"from_arrow_array", from_arrow_array, METH_VARARGS,
     "from_arrow_array(schema, array, /)\n--\n\nA list of one chunk. That is a list of levels: "
     "(format, offset, length, validity, data). The tensors may be misaligned."},
    {"from_arrow_stream", TL_PY_ONEARG(from_arrow_stream),
     "from_arrow_stream(stream, /)\n--\n\nThe same, with at least one chunk."},
    {0},
};

const tl_py_family tl_py_arrow_family = {.functions = functions};
