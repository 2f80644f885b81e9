/* _core.Builder: the index of a .tl object that is being written. */
#include "python/files/tensor_info.h"
#include "python/files/tree_decode.h"
#include "python/files/tree_encode.h"

#include "io/index.h"
#include "io/tree.h"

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
    int is_compressed;
    if (!PyArg_ParseTuple(args, "Op", &metadata, &is_compressed)) return NULL;
    builder_object *self = (builder_object *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->state = PyType_GetModuleState(type);
    self->codec = is_compressed ? TL_CODEC_ZSTD : TL_CODEC_RAW;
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

static PyObject *views_of(tl_py_state *state, const tl_py_leaves *leaves) {
    PyObject *views = PyList_New(0);
    for (int64_t number = 0; views && number < tl_py_leaves_count(leaves); number++) {
        PyObject *leaf = tl_py_leaf(leaves, number);
        PyObject *view = tl_py_is_info(state, leaf) ? Py_NewRef(leaf)
                                                    : (PyObject *)tl_py_alias((tl_tensor *)leaf);
        if (!view || PyList_Append(views, view) < 0) Py_CLEAR(views);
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
    TL_PY_LOCK(self);
    PyObject *object, *convert = NULL;
    int as_member;
    if (!PyArg_ParseTuple(args, "Op|O", &object, &as_member, &convert)) return NULL;
    tl_bytes encoded = {0};
    tl_py_leaves leaves = {.first_number = self->tensors};
    PyObject *views = tl_py_encode_tree(self->state, object, convert, &encoded, &leaves)
                          ? views_of(self->state, &leaves)
                          : NULL;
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
    TL_PY_LOCK(self);
    PyObject *spelling;
    long nbytes;
    tl_dtype dtype = TL_FLOAT64;
    if (!PyArg_ParseTuple(args, "Ol", &spelling, &nbytes) ||
        !tl_py_dtype_argument(spelling, &dtype))
        return NULL;
    return PyLong_FromLong(tl_index_padding(&self->index, dtype, nbytes));
}

static PyObject *builder_place(builder_object *self, PyObject *args) {
    TL_PY_LOCK(self);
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

/* These two return the size of the padding that comes first, or -1. */
static int place_array(builder_object *self, const tl_array *array) {
    const int size = tl_index_padding(&self->index, array->dtype, tl_array_nbytes(array));
    tl_error error;
    if (!tl_index_add(&self->index, array->dtype, array->ndim, array->shape, TL_CODEC_RAW, 0,
                      &error))
        return size;
    tl_py_raise(self->state, &error);
    return -1;
}

static int place_tensor(builder_object *self, const tl_tensor *tensor) {
    TL_PY_SNAPSHOT(tensor, -1);
    const tl_array array = tl_py_array(tensor);
    return place_array(self, &array);
}

/* Appends the padding that it needs, and then it. */
static bool place_leaf(builder_object *self, PyObject *leaf, PyObject *pieces) {
    static const char zeros[UINT8_MAX];
    int size = -1;
    if (tl_py_is_info(self->state, leaf)) {
        const tl_py_info *info = (tl_py_info *)leaf;
        size =
            place_array(self, &(tl_array){NULL, info->row.dtype, info->row.ndim, info->dims, NULL});
    } else if (tl_py_is_tensor(self->state, leaf)) {
        size = place_tensor(self, (tl_tensor *)leaf);
    } else {
        tl_py_fail(PyExc_TypeError, "only tensors can be placed");
    }
    if (size < 0) return false;
    PyObject *padding = size ? PyBytes_FromStringAndSize(zeros, size) : NULL;
    const bool ok = !size || (padding && PyList_Append(pieces, padding) == 0);
    Py_XDECREF(padding);
    return ok && PyList_Append(pieces, leaf) == 0;
}

static PyObject *builder_place_all(builder_object *self, PyObject *given) {
    TL_PY_LOCK(self);
    PyObject *leaves = PySequence_Tuple(given), *pieces = leaves ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; pieces && i < PyTuple_GET_SIZE(leaves); i++)
        if (!place_leaf(self, PyTuple_GET_ITEM(leaves, i), pieces)) Py_CLEAR(pieces);
    Py_XDECREF(leaves);
    return pieces;
}

static PyObject *builder_finish(builder_object *self, PyObject *unused) {
    TL_PY_LOCK(self);
    if (self->tensors != tl_table_count(&self->index.table))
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

static PyObject *get_block_shift(builder_object *self, void *unused) {
    return PyLong_FromLong(self->codec == TL_CODEC_RAW ? TL_RAW_BLOCK_SHIFT : TL_ZSTD_BLOCK_SHIFT);
}

static PyObject *get_members(builder_object *self, void *unused) {
    TL_PY_LOCK(self);
    return PyLong_FromLong(self->members);
}

static PyObject *normalize(PyObject *module, PyObject *args) {
    tl_py_state *state = PyModule_GetState(module);
    PyObject *object, *convert = Py_None, *replace = Py_None;
    if (!PyArg_ParseTuple(args, "O|OO", &object, &convert, &replace)) return NULL;
    if (convert == Py_None) convert = NULL;
    tl_bytes encoded = {0};
    tl_py_leaves leaves = {0};
    PyObject *views = tl_py_encode_tree(state, object, convert, &encoded, &leaves)
                          ? views_of(state, &leaves)
                          : NULL;
    tl_py_leaves_clear(&leaves);
    if (views && replace != Py_None) Py_SETREF(views, PyObject_CallOneArg(replace, views));
    PyObject *plain = NULL;
    if (views) {
        tl_cursor tree = {encoded.data, encoded.data + encoded.size, false};
        plain = tl_py_decode_tree(state, &tree, views);
    }
    Py_XDECREF(views);
    tl_bytes_free(&encoded);
    return plain;
}

static bool init(PyObject *module, tl_py_state *state) {
    static PyMethodDef methods[] = {
        {"add", TL_PY_CAST(builder_add), METH_VARARGS,
         "add($self, obj, as_member, convert=..., /)\n--\n\nSet the root, or add the one member of "
         "the dict obj "
         "to it. Returns the new tensors, to be placed in that order."},
        {"padding", TL_PY_CAST(builder_padding), METH_VARARGS,
         "padding($self, dtype, nbytes, /)\n--\n\nThe zero bytes before the next payload."},
        {"place", TL_PY_CAST(builder_place), METH_VARARGS,
         "place($self, dtype, shape, stored, /)\n--\n\nRecord the next payload."},
        {"place_all", TL_PY_ONEARG(builder_place_all),
         "place_all($self, tensors, /)\n--\n\nRecord raw payloads. Returns them with their "
         "padding, as pieces."},
        {"finish", TL_PY_NOARGS(builder_finish),
         "finish($self, /)\n--\n\nThe header and the index."},
        {0},
    };
    static PyGetSetDef properties[] = {
        {"members", (getter)get_members, NULL, "How many have been added.", NULL},
        {"block_shift", (getter)get_block_shift, NULL, "A block has 2**this bytes.", NULL},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_doc,
         "Builder(metadata, is_compressed, /)\n--\n\nThe index of a .tl object in the making."},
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
     "normalize(obj, convert=None, replace=None, /)\n--\n\nThe tree that saving and loading would "
     "give, with "
     "views, which may be misaligned, for copies. convert may replace each object that is not of a "
     "builtin type, and replace the list of those views."},
    {0},
};

const tl_py_family tl_py_builder_family = {.functions = functions, .init = init};
