#include "python/tree.h"

#include "io/tree.h"

enum { MEMBERS_BETWEEN_SIGNAL_CHECKS = 1 << 16 };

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

bool tl_py_add_member(tl_py_state *state, PyObject *dict, PyObject *key, PyObject *value) {
    const Py_ssize_t before = PyDict_GET_SIZE(dict);
    return PyDict_SetItem(dict, key, value) == 0 &&
           (PyDict_GET_SIZE(dict) > before ||
            tl_py_fail(state->format_error, "the index is malformed: a dict has one key twice"));
}

static PyObject *decode_dict(tl_py_state *state, tl_cursor *tree, PyObject *leaves, int64_t count) {
    PyObject *dict = PyDict_New();
    for (int64_t i = 0; dict && i < count; i++) {
        PyObject *key = check_signals(i) ? tl_py_decode_tree(state, tree, leaves) : NULL;
        PyObject *value = key ? tl_py_decode_tree(state, tree, leaves) : NULL;
        if (!value || !tl_py_add_member(state, dict, key, value)) Py_CLEAR(dict);
        Py_XDECREF(value);
        Py_XDECREF(key);
    }
    return dict;
}

PyObject *tl_py_decode_tree(tl_py_state *state, tl_cursor *tree, PyObject *leaves) {
    const tl_node node = tl_node_read(tree);
    if (tl_node_is_container(node) && !tl_py_check_stack()) return NULL;
    double parts[2];
    switch (node.tag) {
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
    case TL_NODE_DICT: return decode_dict(state, tree, leaves, node.number);
    case TL_NODE_COUNTER: {
        PyObject *counts = decode_dict(state, tree, leaves, node.number);
        if (counts) Py_SETREF(counts, PyObject_CallOneArg(state->counter_type, counts));
        return counts;
    }
    case TL_NODE_TENSOR: {
        PyObject *number = PyLong_FromLong(node.number);
        if (number) Py_SETREF(number, PyObject_GetItem(leaves, number));
        return number;
    }
    }
    Py_RETURN_NONE;
}
