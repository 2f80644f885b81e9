#include "python/files/tree_encode.h"

#include "python/files/tensor_info.h"
#include "python/files/tree_decode.h"
#include "python/files/tree_size.h"

#include "io/index.h"
#include "io/tree.h"

enum { NODES_BETWEEN_SIGNAL_CHECKS = 1 << 16 };

/* A tree that gets this large is measured before any more of it is written out. */
enum { UNMEASURED_BYTES = 1 << 20 };

enum { ATTRIBUTE = -1 };

typedef struct {
    PyObject *container;
    PyObject *key;       /* NULL in a sequence */
    Py_ssize_t position; /* or ATTRIBUTE, which `key` then names */
} step;

typedef struct {
    tl_py_state *state;
    tl_bytes *tree;
    tl_py_leaves *leaves;
    PyObject *convert;    /* or NULL */
    PyObject *unmeasured; /* the root, until it has been measured */
    int64_t nodes;
    int depth, keys_entered;
    step path[TL_MAX_NESTING];
    PyObject *originals[TL_MAX_NESTING + 1]; /* what each container was converted from, or NULL */
} encoder;

static bool encode_value(encoder *e, PyObject *object);

static PyObject *with_step(PyObject *path, const step *next) {
    if (!next->key) return PyUnicode_FromFormat("%U[%zd]", path, next->position);
    return PyUnicode_FromFormat(next->position == ATTRIBUTE ? "%U.%U" : "%U[%.200R]", path,
                                next->key);
}

/* Raises `type` with the path to the current value, to `depth` levels. Uses up `reason`. */
static bool fail_at(const encoder *e, int depth, PyObject *type, PyObject *reason) {
    PyObject *path = reason ? PyUnicode_FromString(depth ? "" : "the object") : NULL;
    for (int level = 0; path && level < depth; level++)
        Py_SETREF(path, with_step(path, &e->path[level]));
    if (path) PyErr_Format(type, "cannot save %U: %S", path, reason);
    Py_XDECREF(path);
    Py_XDECREF(reason);
    return false;
}

static bool refuse_size(const encoder *e, int depth) {
    return fail_at(
        e, depth, PyExc_ValueError,
        PyUnicode_FromString(
            "keys, text and numbers may take 1 GiB in all, and shared values are written "
            "out at each use. Save bulk data as tensors, as frombuffer(data, uint8)"));
}

static bool measure(encoder *e) {
    const int64_t size = tl_py_least_tree_size(e->unmeasured);
    e->unmeasured = NULL;
    return size >= 0 && (size <= TL_MAX_INDEX_SIZE || refuse_size(e, 0));
}

static bool emit(encoder *e, tl_node node) {
    if (e->tree->size + (node.bytes ? node.number : 0) > TL_MAX_INDEX_SIZE)
        return refuse_size(e, e->depth);
    tl_node_write(e->tree, node);
    return !e->tree->out_of_memory || PyErr_NoMemory();
}

/* Uses up `bytes`, which may be NULL. */
static bool emit_bytes(encoder *e, tl_node_tag tag, PyObject *bytes) {
    bool ok = bytes && emit(e, (tl_node){tag, PyBytes_GET_SIZE(bytes), PyBytes_AS_STRING(bytes)});
    Py_XDECREF(bytes);
    return ok;
}

static PyObject *twos_complement(PyObject *subclassed) {
    PyObject *number = PyNumber_Index(subclassed); /* a plain int, whose methods can be trusted */
    PyObject *bits = number ? PyObject_CallMethod(number, "bit_length", NULL) : NULL;
    PyObject *method = bits ? PyObject_GetAttrString(number, "to_bytes") : NULL;
    PyObject *keywords = method
                             ? Py_BuildValue("{snsssO}", "length", PyLong_AsSsize_t(bits) / 8 + 1,
                                             "byteorder", "little", "signed", Py_True)
                             : NULL;
    PyObject *bytes = keywords ? PyObject_VectorcallDict(method, NULL, 0, keywords) : NULL;
    Py_XDECREF(keywords);
    Py_XDECREF(method);
    Py_XDECREF(bits);
    Py_XDECREF(number);
    return bytes;
}

static bool encode_int(encoder *e, PyObject *number) {
    int overflow;
    int64_t value = PyLong_AsLongAndOverflow(number, &overflow);
    if (overflow) return emit_bytes(e, TL_NODE_BIG_INT, twos_complement(number));
    return emit(e, (tl_node){.tag = TL_NODE_INT, .number = value});
}

/* Lone surrogates are kept: file names that are not UTF-8 come with them. */
static bool encode_str(encoder *e, PyObject *text) {
    if (!PyUnicode_IS_ASCII(text))
        return emit_bytes(e, TL_NODE_STR,
                          PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass"));
    return emit(e, (tl_node){TL_NODE_STR, PyUnicode_GET_LENGTH(text), PyUnicode_DATA(text)});
}

static bool refuse_cycle(const encoder *e) {
    return fail_at(e, e->depth, PyExc_ValueError,
                   PyUnicode_FromString("it contains itself, and a cycle has no end"));
}

static bool may_enter(const encoder *e, PyObject *container) {
    for (int level = 0; level < e->depth; level++)
        if (e->path[level].container == container) return refuse_cycle(e);
    if (e->depth < TL_MAX_NESTING) return tl_py_check_stack();
    return fail_at(e, 1, PyExc_ValueError,
                   PyUnicode_FromFormat("it is nested more than %d deep", TL_MAX_NESTING));
}

static bool encode_member(encoder *e, PyObject *container, PyObject *key, Py_ssize_t position,
                          PyObject *value) {
    e->path[e->depth++] = (step){container, key, position};
    bool ok = encode_value(e, value);
    e->depth--;
    return ok;
}

/* Containers are read from a snapshot, since converting a leaf can run code that changes them. */
static bool encode_sequence(encoder *e, PyObject *sequence, tl_node_tag tag) {
    PyObject *items = PySequence_Tuple(sequence);
    bool ok = items && emit(e, (tl_node){.tag = tag, .number = PyTuple_GET_SIZE(items)});
    for (Py_ssize_t i = 0; ok && i < PyTuple_GET_SIZE(items); i++)
        ok = encode_member(e, sequence, NULL, i, PyTuple_GET_ITEM(items, i));
    Py_XDECREF(items);
    return ok;
}

static bool is_plain_key(PyObject *key) {
    return PyUnicode_CheckExact(key) || PyLong_CheckExact(key);
}

/* The key as it will be loaded. A FormatError means that it would not load. */
static PyObject *reloaded_key(encoder *e, PyObject *dict, PyObject *key) {
    if (is_plain_key(key)) return Py_NewRef(key);
    tl_bytes *const tree = e->tree, encoded = {0};
    tl_py_leaves *const leaves = e->leaves, refused = {0};
    e->tree = &encoded;
    e->leaves = &refused;
    e->keys_entered++;
    const bool ok = encode_member(e, dict, key, 0, key);
    e->keys_entered--;
    e->tree = tree;
    e->leaves = leaves;
    tl_cursor value = {encoded.data, ok ? encoded.data + encoded.size : encoded.data, false};
    PyObject *reloaded = ok ? tl_py_decode_tree(e->state, &value, Py_None) : NULL;
    tl_py_leaves_clear(&refused);
    tl_bytes_free(&encoded);
    return reloaded;
}

/* Keys that differ only by a subclass's own equality would collide when loaded. */
static bool add_reloaded_item(encoder *e, PyObject *dict, tl_py_members *members, PyObject *pair) {
    if (!PyTuple_Check(pair) || PyTuple_GET_SIZE(pair) != 2)
        return fail_at(e, e->depth, PyExc_TypeError,
                       PyUnicode_FromString("its items are not pairs"));
    PyObject *given = PyTuple_GET_ITEM(pair, 0), *key = reloaded_key(e, dict, given);
    bool ok = key && tl_py_add_member(e->state, members, key, PyTuple_GET_ITEM(pair, 1));
    if (!ok && PyErr_ExceptionMatches(e->state->format_error)) {
        PyErr_Clear();
        const int is_repeat = key ? PyDict_Contains(members->dict, key) : -1;
        PyErr_Clear();
        fail_at(e, e->depth, is_repeat < 0 ? PyExc_TypeError : PyExc_ValueError,
                PyUnicode_FromFormat(is_repeat < 0
                                         ? "its key %.200R would not be hashable if loaded"
                                     : is_repeat ? "it has the key %.200R twice"
                                                 : "too many keys have the same hash as %.200R",
                                     is_repeat < 0 ? given : key));
    }
    Py_XDECREF(key);
    return ok;
}

static bool has_plain_keys(PyObject *dict) {
    PyObject *key;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, NULL);)
        if (!is_plain_key(key)) return false;
    return true;
}

/* A dict of the same items, with keys as they will be loaded. */
static PyObject *plain_dict(encoder *e, PyObject *dict) {
    if (PyDict_CheckExact(dict)) {
        PyObject *steady = tl_py_steady_items(dict);
        if (!steady || has_plain_keys(steady)) return steady;
        Py_DECREF(steady);
    }
    PyObject *items = PyMapping_Items(dict);
    if (items) Py_SETREF(items, PySequence_Tuple(items));
    tl_py_members plain = {.dict = items ? PyDict_New() : NULL};
    for (Py_ssize_t i = 0; plain.dict && i < PyTuple_GET_SIZE(items); i++)
        if (!add_reloaded_item(e, dict, &plain, PyTuple_GET_ITEM(items, i))) Py_CLEAR(plain.dict);
    Py_XDECREF(plain.counts);
    Py_XDECREF(items);
    return plain.dict;
}

static bool encode_key(encoder *e, PyObject *dict, PyObject *key) {
    if (is_plain_key(key)) return PyLong_Check(key) ? encode_int(e, key) : encode_str(e, key);
    return emit(e, (tl_node){.tag = TL_NODE_KEY}) && encode_member(e, dict, key, 0, key);
}

typedef struct {
    PyObject *key, *value;
} item;

/* Strong references. No Python code runs meanwhile, and none can reach them afterwards. */
static item *snapshot_items(PyObject *dict) {
    item *items = PyMem_New(item, (size_t)PyDict_GET_SIZE(dict));
    if (!items) PyErr_NoMemory();
    PyObject *key, *value;
    for (Py_ssize_t i = 0, position = 0; items && PyDict_Next(dict, &position, &key, &value); i++)
        items[i] = (item){Py_NewRef(key), Py_NewRef(value)};
    return items;
}

static bool encode_text_attribute(encoder *e, PyObject *record, const char *name,
                                  bool is_optional) {
    PyObject *text = PyObject_GetAttrString(record, name);
    bool ok = text && (PyUnicode_Check(text) ? encode_str(e, text)
                       : is_optional && text == Py_None
                           ? emit(e, (tl_node){.tag = TL_NODE_NONE})
                           : fail_at(e, e->depth, PyExc_TypeError,
                                     PyUnicode_FromFormat("its %s is no str", name)));
    Py_XDECREF(text);
    return ok;
}

/* None if it has none. A subclass's __getattr__ is not asked, since it may look among the keys. */
static PyObject *metadata_of(const encoder *e, PyObject *dict) {
    if (PyDict_CheckExact(dict)) Py_RETURN_NONE;
    PyObject *metadata = PyObject_GenericGetAttr(dict, e->state->metadata_name);
    if (metadata || !PyErr_ExceptionMatches(PyExc_AttributeError)) return metadata;
    PyErr_Clear();
    Py_RETURN_NONE;
}

/* Its node and its attributes. */
static bool begin_dict(encoder *e, PyObject *dict, Py_ssize_t count) {
    if (e->state->record_type && PyObject_TypeCheck(dict, e->state->record_type))
        return emit(e, (tl_node){.tag = TL_NODE_RECORD, .number = count}) &&
               encode_text_attribute(e, dict, "type_name", false) &&
               encode_text_attribute(e, dict, "_reduction", true);
    /* PyTorch's schedulers keep a Counter in their state, and call its methods. */
    if ((PyObject *)Py_TYPE(dict) == e->state->counter_type)
        return emit(e, (tl_node){.tag = TL_NODE_COUNTER, .number = count});
    PyObject *metadata = metadata_of(e, dict);
    bool ok = metadata == Py_None && !PyODict_CheckExact(dict)
                  ? emit(e, (tl_node){.tag = TL_NODE_DICT, .number = count})
                  : metadata && emit(e, (tl_node){.tag = TL_NODE_ORDERED_DICT, .number = count}) &&
                        encode_member(e, dict, e->state->metadata_name, ATTRIBUTE, metadata);
    Py_XDECREF(metadata);
    return ok;
}

static bool encode_dict(encoder *e, PyObject *dict) {
    PyObject *plain = plain_dict(e, dict);
    item *items = plain ? snapshot_items(plain) : NULL;
    const Py_ssize_t count = items ? PyDict_GET_SIZE(plain) : 0;
    Py_XDECREF(plain);
    bool ok = items && begin_dict(e, dict, count);
    for (Py_ssize_t i = 0; i < count; i++) {
        ok = ok && encode_key(e, dict, items[i].key) &&
             encode_member(e, dict, items[i].key, i, items[i].value);
        Py_DECREF(items[i].key);
        Py_DECREF(items[i].value);
    }
    PyMem_Free(items);
    return ok;
}

static bool encode_leaf(encoder *e, PyObject *object) {
    if (e->keys_entered && PyArray_IsScalar(object, Integer)) { /* as a tensor it would be no key */
        PyObject *number = PyNumber_Index(object);
        const bool ok = number && encode_int(e, number);
        Py_XDECREF(number);
        return ok;
    }
    int64_t number = tl_py_leaves_add(e->leaves, e->state, object);
    if (number >= 0)
        return emit(e,
                    (tl_node){.tag = TL_NODE_TENSOR, .number = e->leaves->first_number + number});
    if (number == TL_NOT_A_LEAF)
        return fail_at(e, e->depth, PyExc_TypeError,
                       PyUnicode_FromFormat("it is a %.100s, which this format does not hold",
                                            Py_TYPE(object)->tp_name));
    /* The last two are how PyTorch declines a sparse, quantised or meta tensor. */
    bool is_unsupported = PyErr_ExceptionMatches(PyExc_TypeError) ||
                          PyErr_ExceptionMatches(PyExc_BufferError) ||
                          PyErr_ExceptionMatches(PyExc_RuntimeError);
    return is_unsupported && fail_at(e, e->depth, PyExc_TypeError, tl_py_take_exception());
}

static bool encode_by_type(encoder *e, PyObject *object) {
    if (object == Py_None) return emit(e, (tl_node){.tag = TL_NODE_NONE});
    if (PyBool_Check(object))
        return emit(e, (tl_node){.tag = object == Py_True ? TL_NODE_TRUE : TL_NODE_FALSE});
    if (PyLong_Check(object)) return encode_int(e, object);
    if (PyUnicode_Check(object)) return encode_str(e, object);
    if (PyBytes_Check(object)) return emit_bytes(e, TL_NODE_BYTES, Py_NewRef(object));
    if (PyDict_Check(object) || PyList_Check(object) || PyTuple_Check(object)) {
        if (!may_enter(e, object)) return false;
        if (PyDict_Check(object)) return encode_dict(e, object);
        return encode_sequence(e, object, PyList_Check(object) ? TL_NODE_LIST : TL_NODE_TUPLE);
    }
    /* NumPy's float64 and complex128 are also Python numbers, but they are saved as tensors. */
    if (PyFloat_Check(object) && !PyArray_IsScalar(object, Generic)) {
        double value = PyFloat_AS_DOUBLE(object);
        return emit(e, (tl_node){TL_NODE_FLOAT, sizeof value, (const char *)&value});
    }
    if (PyComplex_Check(object) && !PyArray_IsScalar(object, Generic)) {
        double parts[2] = {PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object)};
        return emit(e, (tl_node){TL_NODE_COMPLEX, sizeof parts, (const char *)parts});
    }
    return encode_leaf(e, object);
}

static bool is_builtin(PyObject *object) {
    return is_plain_key(object) || PyFloat_CheckExact(object) || PyDict_CheckExact(object) ||
           PyList_CheckExact(object) || PyTuple_CheckExact(object) || object == Py_None ||
           PyBool_Check(object) || PyBytes_CheckExact(object) || PyComplex_CheckExact(object) ||
           PyArray_CheckExact(object);
}

static bool encode_converted(encoder *e, PyObject *object) {
    for (int level = 0; level < e->depth; level++)
        if (e->originals[level] == object) return refuse_cycle(e);
    PyObject *converted = PyObject_CallOneArg(e->convert, object);
    if (!converted)
        return PyErr_ExceptionMatches(PyExc_TypeError) &&
               fail_at(e, e->depth, PyExc_TypeError, tl_py_take_exception());
    e->originals[e->depth] = object;
    const bool ok = encode_by_type(e, converted);
    Py_DECREF(converted);
    return ok;
}

static bool encode_value(encoder *e, PyObject *object) {
    if (++e->nodes % NODES_BETWEEN_SIGNAL_CHECKS == 0 && PyErr_CheckSignals() < 0) return false;
    if (e->tree->size > UNMEASURED_BYTES && e->unmeasured && !measure(e)) return false;
    if (tl_py_is_tensor(e->state, object) || tl_py_is_info(e->state, object))
        return encode_leaf(e, object);
    if (e->convert && !is_builtin(object)) return encode_converted(e, object);
    e->originals[e->depth] = NULL;
    return encode_by_type(e, object);
}

bool tl_py_encode_tree(tl_py_state *state, PyObject *object, PyObject *convert, tl_bytes *tree,
                       tl_py_leaves *leaves) {
    encoder e;
    e.state = state;
    e.tree = tree;
    e.leaves = leaves;
    e.convert = convert;
    e.unmeasured = object;
    e.nodes = e.depth = e.keys_entered = 0;
    return encode_value(&e, object);
}

bool tl_py_encode_metadata(tl_py_state *state, PyObject *metadata, tl_bytes *section) {
    if (metadata == Py_None) return true;
    if (!PyDict_Check(metadata))
        return PyErr_Format(PyExc_TypeError, "metadata must be a dict of strings, not a %.100s",
                            Py_TYPE(metadata)->tp_name);
    PyObject *plain = PyObject_CallOneArg((PyObject *)&PyDict_Type, metadata), *key, *value;
    bool ok = plain != NULL;
    for (Py_ssize_t position = 0; ok && PyDict_Next(plain, &position, &key, &value);)
        ok =
            (PyUnicode_Check(key) && PyUnicode_Check(value)) ||
            PyErr_Format(PyExc_TypeError,
                         "metadata must be a dict of strings, but has %.200R: %.200R. Other values "
                         "can go in the saved object",
                         key, value);
    tl_py_leaves none = {0};
    ok = ok &&
         (PyDict_GET_SIZE(plain) == 0 || tl_py_encode_tree(state, plain, NULL, section, &none));
    tl_py_leaves_clear(&none);
    Py_XDECREF(plain);
    return ok;
}
