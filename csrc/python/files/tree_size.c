#include "python/files/tree_size.h"

#include "io/index.h"
#include "io/tree.h"

/* `known` has the size of each shared container, by its address. */
static int64_t size_of(PyObject *object, PyObject *known, int depth);

/* False once there is no need to go on. */
static bool add_member(int64_t *size, PyObject *member, PyObject *known, int depth) {
    Py_INCREF(member);
    const int64_t part = size_of(member, known, depth + 1);
    Py_DECREF(member);
    *size = part < 0 ? -1 : *size + part;
    return 0 <= *size && *size <= TL_MAX_INDEX_SIZE;
}

/* Of a state dict or a record. */
static bool add_attribute(int64_t *size, PyObject *dict, const char *name, PyObject *known,
                          int depth) {
    PyObject *text = PyUnicode_FromString(name);
    PyObject *value = text ? PyObject_GenericGetAttr(dict, text) : NULL;
    Py_XDECREF(text);
    if (!value && PyErr_ExceptionMatches(PyExc_AttributeError)) {
        PyErr_Clear();
        return true;
    }
    const bool goes_on = value && add_member(size, value, known, depth);
    if (!value) *size = -1;
    Py_XDECREF(value);
    return goes_on;
}

static int64_t size_of_int(PyObject *number) {
    int overflow;
    PyLong_AsLongAndOverflow(number, &overflow);
    if (!overflow) return 2;
    PyObject *bits = PyObject_CallMethod(number, "bit_length", NULL);
    const int64_t size = bits ? PyLong_AsLong(bits) / 8 : -1;
    Py_XDECREF(bits);
    return size;
}

/* It goes by what the container holds, and not by a subclass's way of iterating. */
static int64_t size_of_container(PyObject *container, PyObject *known, int depth) {
    if (!tl_py_check_stack()) return -1;
    TL_PY_LOCK(container);
    int64_t size = 2;
    if (PyDict_Check(container)) {
        if (!PyDict_CheckExact(container) &&
            !(add_attribute(&size, container, "_metadata", known, depth) &&
              add_attribute(&size, container, "type_name", known, depth)))
            return size;
        PyObject *key, *value;
        for (Py_ssize_t i = 0; PyDict_Next(container, &i, &key, &value);) {
            size += PyUnicode_Check(key) ? 2 + PyUnicode_GET_LENGTH(key) : 2;
            if (!add_member(&size, value, known, depth)) break;
        }
        return size;
    }
    PyObject *items =
        PyAnySet_CheckExact(container) ? PySequence_List(container) : Py_NewRef(container);
    if (!items) return -1;
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(items); i++)
        if (!add_member(&size, PySequence_Fast_GET_ITEM(items, i), known, depth)) break;
    Py_DECREF(items);
    return size;
}

static bool remember(PyObject *known, PyObject *address, int64_t size) {
    PyObject *number = PyLong_FromLong(size);
    const bool ok = number && PyDict_SetItem(known, address, number) == 0;
    Py_XDECREF(number);
    return ok;
}

/* While it is being measured it counts as nothing, which leaves a cycle to the encoder. */
static int64_t size_of_shared(PyObject *container, PyObject *known, int depth) {
    PyObject *address = PyLong_FromVoidPtr(container);
    PyObject *found = address ? PyDict_GetItemWithError(known, address) : NULL;
    int64_t size = found ? PyLong_AsLong(found) : -1;
    if (!found && !PyErr_Occurred() && remember(known, address, 0)) {
        size = size_of_container(container, known, depth);
        if (size >= 0 && !remember(known, address, size)) size = -1;
    }
    Py_XDECREF(address);
    return size;
}

static int64_t size_of(PyObject *object, PyObject *known, int depth) {
    if (PyUnicode_Check(object)) return 2 + PyUnicode_GET_LENGTH(object);
    if (PyBytes_Check(object)) return 2 + PyBytes_GET_SIZE(object);
    if (PyFloat_CheckExact(object)) return 1 + sizeof(double);
    if (PyLong_CheckExact(object)) return size_of_int(object);
    const bool is_container = PyDict_Check(object) || PyList_Check(object) ||
                              PyTuple_Check(object) || PyAnySet_CheckExact(object);
    if (!is_container || depth == TL_MAX_NESTING) return 1; /* the encoder refuses the latter */
    /* One reference is its parent's, and one is add_member()'s. */
    return Py_REFCNT(object) > 2 ? size_of_shared(object, known, depth)
                                 : size_of_container(object, known, depth);
}

int64_t tl_py_least_tree_size(PyObject *tree) {
    PyObject *known = PyDict_New();
    const int64_t size = known ? size_of(tree, known, 0) : -1;
    Py_XDECREF(known);
    return size;
}
