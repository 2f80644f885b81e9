/* _core.Builder: the index of a .tl object whose payloads are written piece by piece, and the two
 * steps that each piece needs. */
#include "python/files/tree.h"

#include "core/copy.h"
#include "io/index.h"
#include "io/tree.h"
#include "kernels/kernels.h"

typedef struct {
    PyObject_HEAD
    tl_py_state *state;
    tl_index index;
    tl_codec codec;
    tl_bytes tree, metadata;
    int64_t tensors, members;
    bool has_root; /* otherwise the tree holds the members of a dict */
} builder_object;

static PyObject *builder_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *metadata;
    int coded;
    if (!PyArg_ParseTuple(args, "Op", &metadata, &coded)) return NULL;
    builder_object *self = (builder_object *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->state = PyType_GetModuleState(type);
    self->codec = coded ? TL_CODEC_ZSTD : TL_CODEC_RAW;
    if (!tl_py_encode_metadata(self->state, metadata, &self->metadata)) Py_CLEAR(self);
    return (PyObject *)self;
}

static void builder_dealloc(builder_object *self) {
    PyTypeObject *type = Py_TYPE(self);
    tl_index_free(&self->index);
    tl_bytes_free(&self->tree);
    tl_bytes_free(&self->metadata);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *views_of(const tl_py_leaves *leaves) {
    PyObject *views = PyList_New(0);
    for (int64_t number = 0; views && number < tl_py_leaves_count(leaves); number++) {
        tl_tensor *view = tl_py_alias(tl_py_leaf(leaves, number));
        if (!view || PyList_Append(views, (PyObject *)view) < 0) Py_CLEAR(views);
        Py_XDECREF(view);
    }
    return views;
}

static bool append_encoded(builder_object *self, const tl_bytes *encoded, bool as_member) {
    tl_cursor value = {encoded->data, encoded->data + encoded->size, false};
    if (as_member) tl_node_read(&value); /* the dict of one that it came in */
    if (self->tree.size + (value.end - value.at) > TL_MAX_INDEX_SIZE)
        return tl_py_fail(PyExc_ValueError, "keys, text and numbers may take 1 GiB in all");
    return tl_bytes_append(&self->tree, value.at, value.end - value.at) || PyErr_NoMemory();
}

/* A failure leaves the builder as it was. */
static PyObject *builder_add(builder_object *self, PyObject *args) {
    PyObject *object;
    int as_member;
    if (!PyArg_ParseTuple(args, "Op", &object, &as_member)) return NULL;
    tl_bytes encoded = {0};
    tl_py_leaves leaves = {.first_number = self->tensors};
    PyObject *views =
        tl_py_encode_tree(self->state, object, &encoded, &leaves) ? views_of(&leaves) : NULL;
    if (views && append_encoded(self, &encoded, as_member)) {
        self->tensors += tl_py_leaves_count(&leaves);
        self->members += as_member;
        self->has_root |= !as_member;
    } else {
        Py_CLEAR(views);
    }
    tl_py_leaves_clear(&leaves);
    tl_bytes_free(&encoded);
    return views;
}

static PyObject *builder_padding(builder_object *self, PyObject *args) {
    PyObject *spelling;
    long nbytes;
    tl_dtype dtype = TL_FLOAT64;
    if (!PyArg_ParseTuple(args, "Ol", &spelling, &nbytes) ||
        !tl_py_dtype_argument(spelling, &dtype))
        return NULL;
    return PyLong_FromLong(tl_index_padding(&self->index, dtype, nbytes));
}

static PyObject *builder_place(builder_object *self, PyObject *args) {
    PyObject *spelling, *extents;
    long stored;
    tl_dtype dtype = TL_FLOAT64;
    tl_shape shape;
    tl_error error;
    if (!PyArg_ParseTuple(args, "OOl", &spelling, &extents, &stored) ||
        !tl_py_dtype_argument(spelling, &dtype) || !tl_py_integers(extents, &shape))
        return NULL;
    if (tl_index_add(&self->index, dtype, shape.ndim, shape.extents, self->codec, stored, &error))
        return tl_py_raise(self->state, &error);
    Py_RETURN_NONE;
}

static PyObject *builder_finish(builder_object *self, PyObject *unused) {
    if (self->tensors != tl_entries_count(&self->index.entries))
        return tl_py_fail(PyExc_RuntimeError, "some tensors of the tree were never written");
    tl_bytes tree = {0};
    if (!self->has_root)
        tl_node_write(&tree, (tl_node){.tag = TL_NODE_DICT, .number = self->members});
    tl_bytes_append(&tree, self->tree.data, self->tree.size);
    char header[TL_HEADER_SIZE];
    tl_error error;
    tl_status status = tl_index_encode(&self->index, &tree, &self->metadata, header, &error);
    tl_bytes_free(&tree);
    if (status) return tl_py_raise(self->state, &error);
    return Py_BuildValue("(y#y#)", header, (Py_ssize_t)sizeof header, self->index.encoded.data,
                         (Py_ssize_t)self->index.encoded.size);
}

static PyObject *get_block_size(builder_object *self, void *unused) {
    return PyLong_FromLong(
        1L << (self->codec == TL_CODEC_RAW ? TL_RAW_BLOCK_SHIFT : TL_CODED_BLOCK_SHIFT));
}

static PyObject *get_members(builder_object *self, void *unused) {
    return PyLong_FromLong(self->members);
}

static PyObject *normalize(PyObject *module, PyObject *args) {
    tl_py_state *state = PyModule_GetState(module);
    PyObject *object, *convert = Py_None;
    if (!PyArg_ParseTuple(args, "O|O", &object, &convert)) return NULL;
    if (convert == Py_None) convert = NULL;
    tl_bytes encoded = {0};
    tl_py_leaves leaves = {0};
    PyObject *views = tl_py_encode_converted(state, object, convert, &encoded, &leaves)
                          ? views_of(&leaves)
                          : NULL;
    tl_py_leaves_clear(&leaves);
    PyObject *plain = NULL;
    if (views) {
        tl_cursor tree = {encoded.data, encoded.data + encoded.size, false};
        plain = tl_py_decode_tree(state, &tree, views);
    }
    Py_XDECREF(views);
    tl_bytes_free(&encoded);
    return plain;
}

static tl_tensor *pack(PyObject *module, PyObject *args) {
    tl_py_state *state = PyModule_GetState(module);
    tl_tensor *tensor;
    long begin, end;
    if (!PyArg_ParseTuple(args, "O!ll", state->tensor_type, &tensor, &begin, &end)) return NULL;
    const int itemsize = tl_itemsize(tensor->dtype);
    if (begin < 0 || begin > end || end > tl_py_nbytes(tensor) || (begin | end) % itemsize)
        return tl_py_fail(PyExc_ValueError, "bad range of bytes");
    const int64_t size = end - begin;
    tl_tensor *pin = tl_py_pin(tensor);
    tl_tensor *packed = pin ? tl_py_new(state, TL_UINT8, 1, &size, false) : NULL;
    if (packed) {
        const tl_array source = tl_py_array(pin);
        tl_py_unlocked unlocked;
        tl_py_release_gil(&unlocked, size);
        tl_error error;
        const tl_status status = tl_run_copy_range(packed->storage->data, &source, begin / itemsize,
                                                   size / itemsize, &error);
        tl_py_take_gil(&unlocked);
        if (status) Py_SETREF(packed, tl_py_raise(state, &error));
    }
    Py_XDECREF(pin);
    return packed;
}

static PyObject *checksums(PyObject *module, PyObject *args) {
    Py_buffer data;
    long block;
    if (!PyArg_ParseTuple(args, "y*l", &data, &block)) return NULL;
    const int64_t blocks = block > 0 ? tl_ceil_div(data.len, block) : 0;
    PyObject *table = tl_py_new_bytes(blocks * TL_CHECKSUM_SIZE);
    tl_py_unlocked unlocked;
    tl_py_release_gil(&unlocked, data.len);
    for (int64_t i = 0; table && i < blocks; i++) {
        uint32_t sum =
            tl_kernels.crc32c(0, (char *)data.buf + i * block, tl_min(block, data.len - i * block));
        memcpy(PyBytes_AS_STRING(table) + i * TL_CHECKSUM_SIZE, &sum, sizeof sum);
    }
    tl_py_take_gil(&unlocked);
    PyBuffer_Release(&data);
    return table;
}

static bool init(PyObject *module, tl_py_state *state) {
    static PyMethodDef methods[] = {
        {"add", TL_PY_CAST(builder_add), METH_VARARGS,
         "add($self, obj, as_member, /)\n--\n\nSet the root, or add the one member of the dict obj "
         "to it. Returns the new tensors, to be placed in that order."},
        {"padding", TL_PY_CAST(builder_padding), METH_VARARGS,
         "padding($self, dtype, nbytes, /)\n--\n\nThe zero bytes before the next payload."},
        {"place", TL_PY_CAST(builder_place), METH_VARARGS,
         "place($self, dtype, shape, stored, /)\n--\n\nRecord the next payload."},
        {"finish", TL_PY_NOARGS(builder_finish),
         "finish($self, /)\n--\n\nThe header and the index."},
        {0},
    };
    static PyGetSetDef properties[] = {
        {"members", (getter)get_members, NULL, "How many have been added.", NULL},
        {"block_size", (getter)get_block_size, NULL, "Bytes of elements per block.", NULL},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_doc, "Builder(metadata, coded, /)\n--\n\nThe index of a .tl object in the making."},
        {Py_tp_new, builder_new},
        {Py_tp_dealloc, builder_dealloc},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {0},
    };
    PyType_Spec spec = {"tensorlib._core.Builder", sizeof(builder_object), 0, 0, slots};
    return tl_py_add_type(module, &spec, &state->builder_type);
}

static PyMethodDef functions[] = {
    {"normalize", normalize, METH_VARARGS,
     "normalize(obj, convert=None, /)\n--\n\nThe tree that saving and loading would give, with "
     "views, which may be misaligned, for copies. convert may replace each object that is not of a "
     "builtin type."},
    {"pack", TL_PY_CAST(pack), METH_VARARGS,
     "pack(tensor, begin, end, /)\n--\n\nA copy of a range of a tensor's bytes, in C order."},
    {"checksums", checksums, METH_VARARGS,
     "checksums(data, block_size, /)\n--\n\nThe CRC32C of each block, as a table."},
    {0},
};

const tl_py_family tl_py_builder_family = {.functions = functions, .init = init};
