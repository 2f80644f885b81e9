/* The opcodes that make up nearly all of a pickle: numbers, text, tuples, marks and the memo. They
 * only move plain values. io/formats/pickles.py has the rest, and decides what a name means. */
#include "python/base/arguments.h"

enum { MAX_MARKS = 1000 };

enum {
    MARK = '(',
    EMPTY_TUPLE = ')',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINUNICODE = 'X',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    TUPLE = 't',
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    SHORT_BINUNICODE = 0x8c,
    MEMOIZE = 0x94
};

/* With the number that follows each. 0 for an opcode that is not handled here. */
static const uint8_t SIZES[256] = {
    [MARK] = 1,        [EMPTY_TUPLE] = 1, [BININT] = 5,   [BININT1] = 2,         [BININT2] = 3,
    [NONE] = 1,        [BINUNICODE] = 5,  [BINGET] = 2,   [BINPUT] = 2,          [LONG_BINGET] = 5,
    [LONG_BINPUT] = 5, [TUPLE] = 1,       [TUPLE1] = 1,   [TUPLE2] = 1,          [TUPLE3] = 1,
    [NEWTRUE] = 1,     [MEMOIZE] = 1,     [NEWFALSE] = 1, [SHORT_BINUNICODE] = 2};

typedef struct {
    tl_py_state *state;
    PyObject *stack;    /* a list of values */
    PyObject *marks;    /* a list of heights of the stack. Nothing below the last can be taken */
    PyObject *memo;     /* a dict of values by number */
    PyObject *replaced; /* a dict of what has taken the place of a Record */
} machine;

/* Uses up `value`, which may be NULL. */
static bool push(PyObject *list, PyObject *value) {
    const bool ok = value && PyList_Append(list, value) == 0;
    Py_XDECREF(value);
    return ok;
}

/* How many values lie above the last mark. Fails with IndexError if there are not `least`. */
static Py_ssize_t depth(const machine *m, Py_ssize_t least) {
    TL_PY_LOCK(m->marks);
    const Py_ssize_t marks = PyList_GET_SIZE(m->marks);
    const Py_ssize_t floor = marks ? PyLong_AsSsize_t(PyList_GET_ITEM(m->marks, marks - 1)) : 0;
    if (floor >= 0 && PyList_GET_SIZE(m->stack) - floor >= least)
        return PyList_GET_SIZE(m->stack) - floor;
    PyErr_SetNone(PyExc_IndexError);
    return -1;
}

static bool make_tuple(const machine *m, Py_ssize_t count) {
    if (count < 0 || depth(m, count) < 0) return false;
    const Py_ssize_t end = PyList_GET_SIZE(m->stack);
    PyObject *items = PyList_GetSlice(m->stack, end - count, end);
    const bool ok = items && PyList_SetSlice(m->stack, end - count, end, NULL) == 0 &&
                    push(m->stack, PyList_AsTuple(items));
    Py_XDECREF(items);
    return ok;
}

static bool remember(const machine *m, int64_t number) {
    PyObject *key = depth(m, 1) < 0 ? NULL : PyLong_FromLong(number);
    PyObject *value = key ? PySequence_GetItem(m->stack, -1) : NULL;
    const bool ok = value && PyDict_SetItem(m->memo, key, value) == 0;
    Py_XDECREF(value);
    Py_XDECREF(key);
    return ok;
}

static PyObject *recall(const machine *m, int64_t number) {
    PyObject *key = PyLong_FromLong(number);
    PyObject *value = key ? PyObject_GetItem(m->memo, key) : NULL;
    Py_XDECREF(key);
    if (!value || !PyDict_GET_SIZE(m->replaced) || !Py_IS_TYPE(value, m->state->record_type))
        return value;
    Py_SETREF(value, PyObject_CallMethod(m->replaced, "get", "OO", value, value));
    return value;
}

/* `text` has `number` bytes, if the opcode takes any. */
static bool step(const machine *m, int code, uint32_t number, const char *text) {
    switch (code) {
    case MARK:
        if (PyList_GET_SIZE(m->marks) > MAX_MARKS) PyErr_SetNone(PyExc_RecursionError);
        return !PyErr_Occurred() && push(m->marks, PyLong_FromLong(PyList_GET_SIZE(m->stack)));
    case TUPLE: return make_tuple(m, depth(m, 0)) && PySequence_DelItem(m->marks, -1) == 0;
    case EMPTY_TUPLE: return make_tuple(m, 0);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: return make_tuple(m, code - TUPLE1 + 1);
    case BINPUT:
    case LONG_BINPUT: return remember(m, number);
    case MEMOIZE: return remember(m, PyDict_GET_SIZE(m->memo));
    case BINGET:
    case LONG_BINGET: return push(m->stack, recall(m, number));
    case BINUNICODE:
    case SHORT_BINUNICODE:
        return push(m->stack, PyUnicode_DecodeUTF8(text, number, "surrogatepass"));
    case NONE: return push(m->stack, Py_NewRef(Py_None));
    case NEWTRUE:
    case NEWFALSE: return push(m->stack, PyBool_FromLong(code == NEWTRUE));
    default: return push(m->stack, PyLong_FromLong((int32_t)number));
    }
}

static PyObject *run_opcodes(PyObject *module, PyObject *args) {
    machine m = {.state = PyModule_GetState(module)};
    PyObject *window;
    Py_ssize_t at;
    if (!PyArg_ParseTuple(args, "SnO!O!O!O!", &window, &at, &PyList_Type, &m.stack, &PyList_Type,
                          &m.marks, &PyDict_Type, &m.memo, &PyDict_Type, &m.replaced))
        return NULL;
    const uint8_t *bytes = (const uint8_t *)PyBytes_AS_STRING(window);
    for (int64_t size = 1; at >= 0 && at < PyBytes_GET_SIZE(window); at += size) {
        const int code = bytes[at];
        const int64_t left = PyBytes_GET_SIZE(window) - at;
        uint32_t number = 0;
        if (!(size = SIZES[code]) || size > left) return tl_py_tuple(2, (int64_t[]){at, size});
        memcpy(&number, bytes + at + 1, (size_t)size - 1);
        if (code == BINUNICODE || code == SHORT_BINUNICODE) size += number;
        if (size > left) return tl_py_tuple(2, (int64_t[]){at, size});
        if (!step(&m, code, number, (const char *)bytes + at + SIZES[code])) return NULL;
    }
    return tl_py_tuple(2, (int64_t[]){at, 1});
}

static PyMethodDef functions[] = {
    {"run_opcodes", run_opcodes, METH_VARARGS,
     "run_opcodes(window, at, stack, marks, memo, replaced, /)\n--\n\nRun a pickle's plain "
     "opcodes. Returns where it stopped, and how many bytes it needs from there on, or 0 for an "
     "opcode that is not plain. A malformed pickle raises IndexError for the stack, KeyError for "
     "the memo, RecursionError for too many marks, or ValueError."},
    {0},
};

const tl_py_family tl_py_opcodes_family = {.functions = functions};
