/* _core.Index: the checked index of one .tl object. */
#include "python/base/errors.h"
#include "python/files/source.h"
#include "python/files/table.h"
#include "python/files/tree_decode.h"

#include "io/index.h"
#include "io/tree.h"

typedef struct {
    PyObject_HEAD
    tl_py_state *state;
    tl_index index;
    PyObject *table; /* which has taken over the index's */
} index_object;

static bool read_index(index_object *self, const tl_py_source *source) {
    tl_py_access access;
    tl_error error;
    if (!tl_py_access_begin(&access, source, true)) return false;
    const tl_status status = tl_index_read(&self->index, &access.source, source->size, &error);
    tl_py_access_end(&access);
    return !status || tl_py_raise(self->state, &error);
}

static PyObject *index_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *object;
    tl_py_source source;
    if (!PyArg_ParseTuple(args, "O", &object) || !tl_py_source_of(object, &source)) return NULL;
    index_object *self = (index_object *)type->tp_alloc(type, 0);
    if (self) self->state = PyType_GetModuleState(type);
    if (self && read_index(self, &source))
        self->table = tl_py_table_adopt(self->state, &self->index.table, object);
    if (self && !self->table) Py_CLEAR(self);
    Py_DECREF(source.data);
    return (PyObject *)self;
}

static void index_dealloc(index_object *self) {
    PyTypeObject *type = Py_TYPE(self);
    tl_index_free(&self->index);
    Py_XDECREF(self->table);
    type->tp_free(self);
    Py_DECREF(type);
}

/* A value is known by its position in the tree's encoding. The root is at 0. */
static bool seek(const index_object *self, Py_ssize_t position, tl_cursor *tree) {
    *tree = self->index.tree;
    if (position < 0 || position >= tree->end - tree->at)
        return tl_py_fail(PyExc_IndexError, "there is no such value");
    tree->at += position;
    return true;
}

static PyObject *position_of(const index_object *self, const tl_cursor *tree) {
    return PyLong_FromSsize_t(tree->at - self->index.tree.at);
}

static PyObject *index_tree(index_object *self, PyObject *args) {
    PyObject *leaves;
    Py_ssize_t position;
    tl_cursor tree;
    if (!PyArg_ParseTuple(args, "On", &leaves, &position) || !seek(self, position, &tree))
        return NULL;
    return tl_py_decode_tree(self->state, &tree, leaves);
}

static PyObject *index_peek(index_object *self, PyObject *args) {
    Py_ssize_t position;
    tl_cursor tree;
    if (!PyArg_ParseTuple(args, "n", &position) || !seek(self, position, &tree)) return NULL;
    tl_cursor start = tree;
    const tl_node node = tl_node_read(&start);
    PyObject *type = tl_node_has_keys(node)       ? (PyObject *)&PyDict_Type
                     : tl_node_is_container(node) ? (PyObject *)&PyList_Type
                                                  : Py_None;
    /* A view would lose a record's name. */
    const bool is_lazy = node.tag != TL_NODE_RECORD && tl_tree_skip(&tree, true);
    return Py_BuildValue("(OlO)", type, (long)node.number, is_lazy ? Py_True : Py_False);
}

static PyObject *index_find_metadata(index_object *self, PyObject *args) {
    Py_ssize_t position;
    tl_cursor tree;
    if (!PyArg_ParseTuple(args, "n", &position) || !seek(self, position, &tree)) return NULL;
    if (tl_node_read(&tree).tag != TL_NODE_ORDERED_DICT) Py_RETURN_NONE;
    tl_cursor metadata = tree;
    if (tl_node_read(&metadata).tag == TL_NODE_NONE) Py_RETURN_NONE;
    return position_of(self, &tree);
}

static PyObject *index_find(index_object *self, PyObject *args) {
    Py_ssize_t position, size;
    const char *key;
    tl_cursor tree;
    if (!PyArg_ParseTuple(args, "ny#", &position, &key, &size) || !seek(self, position, &tree))
        return NULL;
    return tl_tree_find(&tree, key, size) ? position_of(self, &tree) : Py_NewRef(Py_None);
}

static PyObject *index_members(index_object *self, PyObject *args) {
    tl_py_state *state = self->state;
    Py_ssize_t position;
    tl_cursor tree;
    if (!PyArg_ParseTuple(args, "n", &position) || !seek(self, position, &tree)) return NULL;
    const tl_node node = tl_tree_enter(&tree);
    tl_py_members members = {.dict = PyDict_New()};
    for (int64_t i = 0; members.dict && tl_node_is_container(node) && i < node.number; i++) {
        PyObject *key =
            tl_node_has_keys(node) ? tl_py_decode_tree(state, &tree, Py_None) : PyLong_FromLong(i);
        PyObject *place = key ? position_of(self, &tree) : NULL;
        if (!place || !tl_py_add_member(state, &members, key, place)) Py_CLEAR(members.dict);
        Py_XDECREF(place);
        Py_XDECREF(key);
        tl_tree_skip(&tree, false);
    }
    Py_XDECREF(members.counts);
    return members.dict;
}

static PyObject *get_metadata(index_object *self, void *unused) {
    tl_cursor metadata = self->index.metadata;
    return metadata.at ? tl_py_decode_tree(self->state, &metadata, Py_None) : PyDict_New();
}

static PyObject *get_table(index_object *self, void *unused) { return Py_NewRef(self->table); }

static PyObject *get_is_plain(index_object *self, void *unused) {
    return PyBool_FromLong(tl_tree_version(self->index.tree) == 1);
}

static PyObject *get_length(index_object *self, void *unused) {
    return PyLong_FromLong(self->index.length);
}

static PyObject *object_length(PyObject *module, PyObject *header) {
    char *bytes;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(header, &bytes, &size) < 0) return NULL;
    int64_t length;
    tl_error error;
    if (tl_header_length(bytes, size, &length, &error))
        return tl_py_raise(PyModule_GetState(module), &error);
    return PyLong_FromLong(length);
}

static bool init(PyObject *module, tl_py_state *state) {
    static PyMethodDef methods[] = {
        {"tree", TL_PY_CAST(index_tree), METH_VARARGS,
         "tree($self, leaves, position, /)\n--\n\nA saved value, with leaves[n] for tensor "
         "number n."},
        {"peek", TL_PY_CAST(index_peek), METH_VARARGS,
         "peek($self, position, /)\n--\n\n(dict, list or None; its length; whether open() "
         "should make a lazy view of it)."},
        {"find", TL_PY_CAST(index_find), METH_VARARGS,
         "find($self, position, key, /)\n--\n\nWhere a dict has a UTF-8 key's value, or None."},
        {"find_metadata", TL_PY_CAST(index_find_metadata), METH_VARARGS,
         "find_metadata($self, position, /)\n--\n\nWhere a state dict has its _metadata, or None."},
        {"members", TL_PY_CAST(index_members), METH_VARARGS,
         "members($self, position, /)\n--\n\nWhere each member of a container is, by key or "
         "number."},
        {0},
    };
    static PyGetSetDef properties[] = {
        {"table", (getter)get_table, NULL, "The stored tensors.", NULL},
        {"metadata", (getter)get_metadata, NULL, "A dict of strings.", NULL},
        {"is_plain", (getter)get_is_plain, NULL, "True if the tree is one of version 1.", NULL},
        {"length", (getter)get_length, NULL, "The size of the whole object in bytes.", NULL},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_doc,
         "Index(source, /)\n--\n\nThe checked index of the .tl object that a source starts with."},
        {Py_tp_new, index_new},
        {Py_tp_dealloc, index_dealloc},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {0},
    };
    PyType_Spec spec = {"tensorlib._core.Index", sizeof(index_object), 0, 0, slots};
    PyObject *magic = PyBytes_FromString(TL_MAGIC);
    bool ok = PyModule_AddObjectRef(module, "MAGIC", magic) == 0 &&
              PyModule_AddIntConstant(module, "HEADER_SIZE", TL_HEADER_SIZE) == 0 &&
              tl_py_add_type(module, &spec, &state->index_type);
    Py_XDECREF(magic);
    return ok;
}

static PyMethodDef functions[] = {
    {"object_length", TL_PY_ONEARG(object_length),
     "object_length(header, /)\n--\n\nThe size of the .tl object that has this header."},
    {0},
};

const tl_py_family tl_py_index_family = {.functions = functions, .init = init};
