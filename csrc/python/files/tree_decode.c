#include "python/files/tree_decode.h"

#include "python/base/errors.h"

#include "io/tree.h"

enum { MEMBERS_BETWEEN_SIGNAL_CHECKS = 1 << 16, MAX_KEYS_PER_HASH = 256 };

static PyObject *decode_big_int(tl_node node) {
    PyObject *method = PyObject_GetAttrString((PyObject *)&PyLong_Type, "from_bytes");
    PyObject *keywords =
        method ? Py_BuildValue("{sy#sssO}", "bytes", node.bytes, (Py_ssize_t)node.number,
                               "byteorder", "little", "signed", Py_True)
               : NULL;
    PyObject *number = keywords ? PyObject_VectorcallDict(method, NULL, 0, keywords) : NULL;
    Py_XDECREF(keywords);
    Py_XDECREF(method);
    return number;
}

static PyObject *decode_str(tl_py_state *state, tl_node node) {
    PyObject *text = PyUnicode_DecodeUTF8(node.bytes, node.number, "surrogatepass");
    if (text || !PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) return text;
    return tl_py_fail(state->format_error, "the index is malformed: it has text that is not UTF-8");
}

static bool check_signals(int64_t member) {
    return (member + 1) % MEMBERS_BETWEEN_SIGNAL_CHECKS != 0 || PyErr_CheckSignals() == 0;
}

/* A list that grows is whole at every step, should `leaves` or a signal handler come across it. */
static PyObject *decode_list(tl_py_state *state, tl_cursor *tree, PyObject *leaves, int64_t count) {
    PyObject *list = PyList_New(0);
    for (int64_t i = 0; list && i < count; i++) {
        PyObject *item = check_signals(i) ? tl_py_decode_tree(state, tree, leaves) : NULL;
        if (!item || PyList_Append(list, item) < 0) Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

/* Keys that are made to have one hash would take quadratic time. Python guards only text. */
static bool count_collisions(tl_py_state *state, tl_py_members *members, PyObject *key) {
    if (PyUnicode_CheckExact(key)) return true;
    const Py_hash_t hash = PyObject_Hash(key);
    if (hash == -1)
        return PyErr_ExceptionMatches(PyExc_TypeError) &&
               tl_py_fail(state->format_error, "the index is malformed: a key is not hashable");
    int overflow = 1;
    if (PyLong_CheckExact(key)) PyLong_AsLongAndOverflow(key, &overflow);
    if (!overflow) return true;
    if (!members->counts && !(members->counts = PyDict_New())) return false;
    PyObject *bucket = PyLong_FromSsize_t(hash);
    PyObject *before = bucket ? PyDict_GetItemWithError(members->counts, bucket) : NULL;
    const long alike = before ? PyLong_AsLong(before) : 0;
    PyObject *after = PyErr_Occurred() ? NULL : PyLong_FromLong(alike + 1);
    const bool ok = after && PyDict_SetItem(members->counts, bucket, after) == 0;
    Py_XDECREF(after);
    Py_XDECREF(bucket);
    return ok && (alike < MAX_KEYS_PER_HASH ||
                  tl_py_fail(state->format_error, "over %d keys of a dict have the same hash",
                             MAX_KEYS_PER_HASH));
}

bool tl_py_add_member(tl_py_state *state, tl_py_members *members, PyObject *key, PyObject *value) {
    const Py_ssize_t before = PyDict_GET_SIZE(members->dict);
    return count_collisions(state, members, key) &&
           PyObject_SetItem(members->dict, key, value) == 0 &&
           (PyDict_GET_SIZE(members->dict) > before ||
            tl_py_fail(state->format_error, "the index is malformed: a dict has one key twice"));
}

static PyObject *new_ordered_dict(tl_py_state *state, tl_cursor *tree, PyObject *leaves) {
    PyObject *metadata = tl_py_decode_tree(state, tree, leaves);
    PyObject *dict = metadata ? PyObject_CallNoArgs((PyObject *)&PyODict_Type) : NULL;
    if (dict && metadata != Py_None && PyObject_SetAttr(dict, state->metadata_name, metadata) < 0)
        Py_CLEAR(dict);
    Py_XDECREF(metadata);
    return dict;
}

static PyObject *new_record(tl_py_state *state, tl_cursor *tree) {
    const tl_node name = tl_node_read(tree), how = tl_node_read(tree);
    if (name.tag != TL_NODE_STR || (how.tag != TL_NODE_STR && how.tag != TL_NODE_NONE))
        return tl_py_fail(state->format_error, "the index is malformed: a record has no name");
    PyObject *record = decode_str(state, name);
    if (record)
        Py_SETREF(record,
                  PyObject_CallFunctionObjArgs((PyObject *)state->record_type, record, NULL));
    if (!record || how.tag == TL_NODE_NONE) return record;
    PyObject *reduction = decode_str(state, how);
    if (!reduction || PyObject_SetAttrString(record, "_reduction", reduction) < 0) Py_CLEAR(record);
    Py_XDECREF(reduction);
    return record;
}

/* An empty one, with its attributes. */
static PyObject *new_dict(tl_py_state *state, tl_cursor *tree, PyObject *leaves, tl_node_tag tag) {
    switch (tag) {
    case TL_NODE_COUNTER: return PyObject_CallNoArgs(state->counter_type);
    case TL_NODE_ORDERED_DICT: return new_ordered_dict(state, tree, leaves);
    case TL_NODE_RECORD: return new_record(state, tree);
    default: return PyDict_New();
    }
}

static PyObject *decode_dict(tl_py_state *state, tl_cursor *tree, PyObject *leaves, tl_node node) {
    tl_py_members members = {.dict = new_dict(state, tree, leaves, node.tag)};
    const int64_t count = node.number;
    for (int64_t i = 0; members.dict && i < count; i++) {
        PyObject *key = check_signals(i) ? tl_py_decode_tree(state, tree, Py_None) : NULL;
        PyObject *value = key ? tl_py_decode_tree(state, tree, leaves) : NULL;
        if (!value || !tl_py_add_member(state, &members, key, value)) Py_CLEAR(members.dict);
        Py_XDECREF(value);
        Py_XDECREF(key);
    }
    Py_XDECREF(members.counts);
    return members.dict;
}

PyObject *tl_py_decode_tree(tl_py_state *state, tl_cursor *tree, PyObject *leaves) {
    tl_node node = tl_node_read(tree);
    if (node.tag == TL_NODE_KEY) node = tl_node_read(tree);
    if (tl_node_is_container(node) && !tl_py_check_stack()) return NULL;
    double parts[2];
    switch (node.tag) {
    case TL_NODE_KEY:
    case TL_NODE_NONE: break;
    case TL_NODE_FALSE: Py_RETURN_FALSE;
    case TL_NODE_TRUE: Py_RETURN_TRUE;
    case TL_NODE_INT: return PyLong_FromLong(node.number);
    case TL_NODE_BIG_INT: return decode_big_int(node);
    case TL_NODE_FLOAT:
        memcpy(parts, node.bytes, sizeof *parts);
        return PyFloat_FromDouble(parts[0]);
    case TL_NODE_COMPLEX:
        memcpy(parts, node.bytes, sizeof parts);
        return PyComplex_FromDoubles(parts[0], parts[1]);
    case TL_NODE_STR: return decode_str(state, node);
    case TL_NODE_BYTES: return PyBytes_FromStringAndSize(node.bytes, node.number);
    case TL_NODE_LIST: return decode_list(state, tree, leaves, node.number);
    case TL_NODE_TUPLE: {
        PyObject *items = decode_list(state, tree, leaves, node.number);
        if (items) Py_SETREF(items, PyList_AsTuple(items));
        return items;
    }
    case TL_NODE_DICT:
    case TL_NODE_COUNTER:
    case TL_NODE_ORDERED_DICT:
    case TL_NODE_RECORD: return decode_dict(state, tree, leaves, node);
    case TL_NODE_TENSOR: {
        if (leaves == Py_None)
            return tl_py_fail(state->format_error, "the index is malformed: a key has a tensor");
        PyObject *number = PyLong_FromLong(node.number);
        if (number) Py_SETREF(number, PyObject_GetItem(leaves, number));
        return number;
    }
    }
    Py_RETURN_NONE;
}

static PyObject *set_record_type(PyObject *module, PyObject *type) {
    tl_py_state *state = PyModule_GetState(module);
    if (!PyType_Check(type) || !PyType_IsSubtype((PyTypeObject *)type, &PyDict_Type))
        return tl_py_fail(PyExc_TypeError, "a record is a kind of dict");
    TL_PY_PUBLISH(state->record_type, (PyTypeObject *)Py_NewRef(type));
    Py_RETURN_NONE;
}

static bool init(PyObject *module, tl_py_state *state) {
    PyObject *collections = PyImport_ImportModule("collections");
    if (collections) state->counter_type = PyObject_GetAttrString(collections, "Counter");
    Py_XDECREF(collections);
    if (state->counter_type) state->metadata_name = PyUnicode_InternFromString("_metadata");
    return state->metadata_name != NULL;
}

static PyMethodDef functions[] = {
    {"set_record_type", TL_PY_ONEARG(set_record_type),
     "set_record_type(type, /)\n--\n\nName the class that is stored as a record, and made of one."},
    {0},
};

const tl_py_family tl_py_tree_decode_family = {.functions = functions, .init = init};
