#include "python/files/tensor_info.h"

#include "python/base/arguments.h"
#include "python/base/dtypes.h"
#include "python/base/errors.h"
#include "python/files/source.h"

/* A value from a file may be anything. What is no count becomes -1, for the table to refuse. */
static int64_t as_count(PyObject *value) {
    int overflow;
    return PyLong_CheckExact(value) ? PyLong_AsLongAndOverflow(value, &overflow) : -1;
}

/* Returns how many there are, and reads at most TL_MAX_DIMS. */
static int as_counts(PyObject *values, int64_t *counts) {
    if (!PyList_Check(values) && !PyTuple_Check(values)) {
        counts[0] = -1;
        return 1;
    }
    TL_PY_LOCK(values);
    const Py_ssize_t size = PySequence_Fast_GET_SIZE(values);
    for (Py_ssize_t i = 0; i < tl_min(size, TL_MAX_DIMS); i++)
        counts[i] = as_count(PySequence_Fast_GET_ITEM(values, i));
    return (int)tl_min(size, INT_MAX);
}

/* Fills a row's dtype, ndim and nbytes, and its shape. */
static bool parse_shape(tl_py_state *state, PyObject *spelling, PyObject *shape, tl_row *row,
                        int64_t *dims) {
    tl_dtype dtype = TL_UINT8;
    tl_error error;
    if (!tl_py_dtype_argument(spelling, &dtype)) return false;
    const int ndim = as_counts(shape, dims);
    *row = (tl_row){.dtype = (uint8_t)dtype, .ndim = (uint8_t)ndim};
    return !tl_check_stored_shape(dtype, ndim, dims, &row->nbytes, &error) ||
           tl_py_raise(state, &error);
}

static tl_py_info *new_info(tl_py_state *state, tl_py_info *base, const tl_row *row,
                            const int64_t *dims) {
    const int count = tl_row_dim_count(row);
    tl_py_info *self = (tl_py_info *)PyType_GenericAlloc(state->info_type, count);
    if (!self) return NULL;
    self->state = state;
    self->base = (tl_py_info *)Py_XNewRef(base);
    self->row = *row;
    for (int i = 0; i < count; i++) self->dims[i] = dims[i];
    return self;
}

static tl_py_info *new_base(tl_py_state *state, PyObject *source, const tl_payload *payload,
                            const tl_row *row, const int64_t *dims) {
    tl_py_info *self = new_info(state, NULL, row, dims);
    if (!self) return NULL;
    self->source = Py_NewRef(source);
    self->payload = (tl_payload){
        payload->position, payload->size,          payload->nbytes,      payload->checksum, 0,
        payload->codec,    payload->checksum_kind, payload->block_shift, payload->padding,  NULL};
    return self;
}

static bool check_payload(tl_py_state *state, PyObject *object, const tl_payload *payload) {
    tl_py_source source;
    tl_error error;
    if (!tl_py_source_of(object, &source)) return false;
    Py_DECREF(source.data);
    return !tl_payload_check(payload, source.size, &error) || tl_py_raise(state, &error);
}

static bool parse_checksum(PyObject *checksum, tl_payload *payload) {
    if (checksum == Py_None) return true;
    payload->checksum_kind = PyTuple_Check(checksum) ? TL_CHECKSUM_BLOCKS : TL_CHECKSUM_CRC32;
    if (!PyTuple_Check(checksum)) return tl_py_integer(checksum, &payload->checksum);
    return PyArg_ParseTuple(checksum, "lbb", &payload->checksum, &payload->block_shift,
                            &payload->padding);
}

static PyObject *info_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"source", "position", "dtype", "shape", "checksum", "compressed", NULL};
    tl_py_state *state = PyType_GetModuleState(type);
    PyObject *source, *position, *dtype, *shape, *checksum = Py_None, *compressed = Py_None;
    tl_payload payload = {0};
    tl_row row;
    int64_t dims[TL_MAX_DIMS];
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OOOO|OO", names, &source, &position, &dtype,
                                     &shape, &checksum, &compressed) ||
        !parse_shape(state, dtype, shape, &row, dims) || !parse_checksum(checksum, &payload))
        return NULL;
    payload.position = as_count(position);
    payload.size = payload.nbytes = row.nbytes;
    if (compressed != Py_None) {
        const bool has_blocks = payload.checksum_kind == TL_CHECKSUM_BLOCKS;
        payload.codec = has_blocks ? TL_CODEC_ZSTD : TL_CODEC_DEFLATE;
        payload.size = as_count(compressed);
    }
    if (!check_payload(state, source, &payload)) return NULL;
    return (PyObject *)new_base(state, source, &payload, &row, dims);
}

static void info_dealloc(tl_py_info *self) {
    PyTypeObject *type = Py_TYPE(self);
    Py_XDECREF(self->base);
    Py_XDECREF(self->source);
    Py_XDECREF(self->table);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *info_view(tl_py_info *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"offset",  "dtype",      "shape",   "strides",
                            "swapped", "conjugated", "negated", NULL};
    PyObject *offset, *dtype, *shape, *strides = Py_None;
    int swapped = false, conjugated = false, negated = false;
    tl_row row;
    int64_t dims[2 * TL_MAX_DIMS];
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OOO|Oppp", names, &offset, &dtype, &shape,
                                     &strides, &swapped, &conjugated, &negated) ||
        !parse_shape(self->state, dtype, shape, &row, dims))
        return NULL;
    row.offset = as_count(offset);
    row.conversions = swapped * TL_SWAP_BYTES | conjugated * TL_CONJUGATE | negated * TL_NEGATE;
    row.has_strides = strides != Py_None && row.nbytes;
    const int stride_count = row.has_strides ? as_counts(strides, dims + row.ndim) : row.ndim;
    if (stride_count != row.ndim)
        return tl_py_fail(self->state->format_error, "a tensor of shape %s has %d strides",
                          tl_tuple(row.ndim, dims).text, stride_count);
    tl_py_info *base = tl_py_info_base(self);
    tl_error error;
    if (tl_row_check(&row, dims, &base->payload, &error)) return tl_py_raise(self->state, &error);
    return (PyObject *)new_info(self->state, base, &row, dims);
}

static PyObject *info_move_to(tl_py_info *self, PyObject *position) {
    tl_py_info *base = tl_py_info_base(self);
    tl_payload moved = base->payload;
    moved.position = as_count(position);
    if (!check_payload(self->state, base->source, &moved)) return NULL;
    base->payload.position = moved.position;
    Py_RETURN_NONE;
}

PyObject *tl_py_info_from_table(tl_py_state *state, PyObject *owner, const tl_table *table,
                                int64_t number, PyObject *source) {
    const tl_row *row = tl_table_row(table, number);
    const tl_payload *payload = tl_table_payload(table, row->payload);
    const tl_row bytes = {.nbytes = payload->nbytes, .dtype = TL_UINT8, .ndim = 1};
    tl_py_info *base = new_base(state, source, payload, &bytes, &payload->nbytes);
    tl_py_info *self = base ? new_info(state, base, row, tl_row_dims(table, row)) : NULL;
    Py_XDECREF(base);
    if (!self) return NULL;
    self->table = Py_NewRef(owner);
    self->number = number;
    return (PyObject *)self;
}

static PyObject *get_dtype(tl_py_info *self, void *unused) {
    return Py_XNewRef(tl_py_descr(self->state, self->row.dtype));
}

static PyObject *get_shape(tl_py_info *self, void *unused) {
    return tl_py_tuple(self->row.ndim, self->dims);
}

static PyObject *get_strides(tl_py_info *self, void *unused) {
    if (!self->row.has_strides) Py_RETURN_NONE;
    int64_t strides[TL_MAX_DIMS];
    for (int axis = 0; axis < self->row.ndim; axis++)
        strides[axis] = self->dims[self->row.ndim + axis] / tl_itemsize(self->row.dtype);
    return tl_py_tuple(self->row.ndim, strides);
}

static PyObject *get_number_at(tl_py_info *self, void *offset) {
    return PyLong_FromLong(*(const int64_t *)((const char *)self + (size_t)offset));
}

static PyObject *get_base_number_at(tl_py_info *self, void *offset) {
    return get_number_at(tl_py_info_base(self), offset);
}

static PyObject *get_swapped(tl_py_info *self, void *unused) {
    return PyBool_FromLong(self->row.conversions & TL_SWAP_BYTES);
}

static PyObject *get_base(tl_py_info *self, void *unused) {
    return Py_NewRef(tl_py_info_base(self));
}

static PyObject *get_source(tl_py_info *self, void *unused) {
    return Py_NewRef(tl_py_info_base(self)->source);
}

static PyObject *get_table(tl_py_info *self, void *unused) {
    return Py_NewRef(self->table ? self->table : Py_None);
}

static PyObject *get_checksum(tl_py_info *self, void *unused) {
    const tl_payload *payload = &tl_py_info_base(self)->payload;
    if (payload->checksum_kind == TL_CHECKSUM_NONE) Py_RETURN_NONE;
    if (payload->checksum_kind == TL_CHECKSUM_CRC32) return PyLong_FromLong(payload->checksum);
    return tl_py_tuple(3, (int64_t[]){payload->checksum, payload->block_shift, payload->padding});
}

static PyObject *get_block_size(tl_py_info *self, void *unused) {
    const tl_payload *payload = &tl_py_info_base(self)->payload;
    if (payload->checksum_kind != TL_CHECKSUM_BLOCKS) Py_RETURN_NONE;
    return PyLong_FromLong(1L << payload->block_shift);
}

static PyObject *get_codec(tl_py_info *self, void *unused) {
    const tl_codec codec = tl_py_info_base(self)->payload.codec;
    return Py_BuildValue("z", !codec ? NULL : codec == TL_CODEC_ZSTD ? "zstd" : "deflate");
}

static PyObject *info_reduce(tl_py_info *self, PyObject *unused) {
    const int conversions = self->row.conversions;
    PyObject *type = (PyObject *)Py_TYPE(self), *dtype = get_dtype(self, NULL);
    if (!dtype) return NULL;
    if (self->base)
        return Py_BuildValue("N(OlNNNiii)", PyObject_GetAttrString(type, "view"), self->base,
                             self->row.offset, dtype, get_shape(self, NULL),
                             get_strides(self, NULL), conversions & TL_SWAP_BYTES,
                             conversions & TL_CONJUGATE, conversions & TL_NEGATE);
    return Py_BuildValue("O(OlNNNN)", type, self->source, self->payload.position, dtype,
                         get_shape(self, NULL), get_checksum(self, NULL),
                         self->payload.codec ? PyLong_FromLong(self->payload.size)
                                             : Py_NewRef(Py_None));
}

static PyObject *stored_nbytes(PyObject *module, PyObject *args) {
    PyObject *dtype, *shape;
    tl_row row;
    int64_t dims[TL_MAX_DIMS];
    return PyArg_ParseTuple(args, "OO", &dtype, &shape) &&
                   parse_shape(PyModule_GetState(module), dtype, shape, &row, dims)
               ? PyLong_FromLong(row.nbytes)
               : NULL;
}

#define AT(member) ((void *)offsetof(tl_py_info, member))

static bool init(PyObject *module, tl_py_state *state) {
    static PyMethodDef methods[] = {
        {"view", TL_PY_CAST(info_view), METH_VARARGS | METH_KEYWORDS,
         "view($self, /, offset, dtype, shape, strides=None, swapped=False, conjugated=False, "
         "negated=False)\n--\n\nAnother tensor in the same payload. offset counts bytes from the "
         "payload's start, and strides count elements."},
        {"move_to", TL_PY_ONEARG(info_move_to),
         "move_to($self, position, /)\n--\n\nSay where the payload lies, if that is known late."},
        {"__reduce__", TL_PY_NOARGS(info_reduce), NULL},
        {0},
    };
    static PyGetSetDef properties[] = {
        {"dtype", (getter)get_dtype, NULL, "In native byte order.", NULL},
        {"shape", (getter)get_shape, NULL, "A tuple.", NULL},
        {"strides", (getter)get_strides, NULL, "In elements, or None for C order.", NULL},
        {"offset", (getter)get_number_at, NULL, "Within the payload.", AT(row.offset)},
        {"nbytes", (getter)get_number_at, NULL, "Of the elements.", AT(row.nbytes)},
        {"swapped", (getter)get_swapped, NULL, "True if it is stored big-endian.", NULL},
        {"base", (getter)get_base, NULL, "The tensor that is all of the payload.", NULL},
        {"source", (getter)get_source, NULL, "What the payload lies in.", NULL},
        {"position", (getter)get_base_number_at, NULL, "Of the payload.", AT(payload.position)},
        {"size", (getter)get_base_number_at, NULL, "Of the payload as stored.", AT(payload.size)},
        {"checksum", (getter)get_checksum, NULL, "As the constructor takes it.", NULL},
        {"block_size", (getter)get_block_size, NULL, "If blocks have checksums, or None.", NULL},
        {"codec", (getter)get_codec, NULL, "None, 'zstd' or 'deflate'.", NULL},
        {"table", (getter)get_table, NULL, "The Table that it was taken from, or None.", NULL},
        {"number", (getter)get_number_at, NULL, "Its row in that table.", AT(number)},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_doc,
         "TensorInfo(source, position, dtype, shape, checksum=None, compressed=None)\n--\n\nA "
         "stored tensor in C order. Its numbers are checked, and a bad one is a FormatError. "
         "checksum is a CRC-32, or for .tl (position, block_shift, padding). compressed is the "
         "size that deflate, or in .tl zstd, gave it."},
        {Py_tp_new, info_new},
        {Py_tp_dealloc, info_dealloc},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {0},
    };
    PyType_Spec spec = {"tensorlib._core.TensorInfo", sizeof(tl_py_info), sizeof(int64_t), 0,
                        slots};
    return tl_py_add_type(module, &spec, &state->info_type);
}

static PyMethodDef functions[] = {
    {"stored_nbytes", stored_nbytes, METH_VARARGS,
     "stored_nbytes(dtype, shape, /)\n--\n\nCheck a shape as TensorInfo does, and give its size."},
    {0},
};

const tl_py_family tl_py_tensor_info_family = {.functions = functions, .init = init};
