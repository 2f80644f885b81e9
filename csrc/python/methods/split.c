/* Views of the parts along an axis: split(), array_split(), chunk() and unstack(). */
#include "core/views.h"
#include "python/exchange/convert.h"
#include "python/exchange/nested.h"

typedef struct {
    tl_tensor *whole; /* a view of our own, which no Python code can resize */
    int axis;
    int64_t extent;
} cutting;

/* Sets `c->whole`, which the caller releases even on failure. */
static bool begin(cutting *c, tl_py_state *state, const char *function, PyObject *x,
                  PyObject *axis) {
    int64_t number = 0;
    c->whole = tl_py_asarray(state, x, TL_NO_DTYPE, TL_COPY_IF_NEEDED);
    if (c->whole) Py_SETREF(c->whole, tl_py_alias(c->whole));
    if (!c->whole || !tl_py_integer(axis, &number) ||
        !tl_py_axis(state, function, number, c->whole->ndim, &c->axis))
        return false;
    c->extent = c->whole->dims[c->axis];
    return true;
}

static bool set_part(PyObject *list, Py_ssize_t place, const cutting *c, int64_t start,
                     int64_t length, bool drops_axis) {
    tl_layout layout;
    tl_py_layout(c->whole, &layout);
    tl_layout_slice(&layout, c->axis, start, 1, length);
    if (drops_axis) tl_layout_drop_axis(&layout, c->axis);
    tl_tensor *part = PyErr_CheckSignals() < 0 ? NULL : tl_py_view(c->whole, &layout);
    if (part) PyList_SET_ITEM(list, place, (PyObject *)part);
    return part;
}

/* Parts of `length`, as far as the axis reaches. The first `longer` have one more element. */
static PyObject *even_parts(const cutting *c, int64_t count, int64_t length, int64_t longer,
                            bool drops_axis) {
    PyObject *parts = PyList_New(count);
    for (int64_t i = 0, start = 0; parts && i < count; i++) {
        const int64_t taken = tl_min(length + (i < longer), c->extent - start);
        if (!set_part(parts, i, c, start, taken, drops_axis)) Py_CLEAR(parts);
        start += taken;
    }
    return parts;
}

/* Each index ends one slice and starts the next. */
static PyObject *parts_between(const cutting *c, PyObject *sequence) {
    PyObject *indices = PySequence_Tuple(sequence);
    if (!indices) return NULL;
    const Py_ssize_t count = PyTuple_GET_SIZE(indices);
    PyObject *parts = PyList_New(count + 1);
    for (Py_ssize_t i = 0, start = 0; parts && i <= count; i++) {
        Py_ssize_t stop =
            i < count ? PyNumber_AsSsize_t(PyTuple_GET_ITEM(indices, i), NULL) : c->extent;
        const bool is_index = stop != -1 || !PyErr_Occurred();
        const int64_t length = PySlice_AdjustIndices(c->extent, &start, &stop, 1);
        if (!is_index || !set_part(parts, i, c, start, length, false)) Py_CLEAR(parts);
        start = stop;
    }
    Py_DECREF(indices);
    return parts;
}

static PyObject *sections(const cutting *c, PyObject *number, bool must_be_equal) {
    const Py_ssize_t count = PyNumber_AsSsize_t(number, NULL);
    if (count == -1 && PyErr_Occurred()) return NULL;
    if (must_be_equal && (count < 1 || c->extent % count))
        return tl_py_fail(PyExc_ValueError,
                          "cannot split axis %d of shape %s into %zd equal parts. array_split, or "
                          "a list of indices, makes unequal ones",
                          c->axis, tl_py_shape_text(c->whole).text, count);
    if (count < 1)
        return tl_py_fail(PyExc_ValueError, "array_split needs at least 1 part, not %zd", count);
    return even_parts(c, count, c->extent / count, c->extent % count, false);
}

static PyObject *split_by(tl_py_state *state, const char *function, bool must_be_equal,
                          TL_PY_ARGS) {
    const tl_py_signature signature = {function, 2, 3, {"x", "indices_or_sections", "axis"}};
    PyObject *values[3], *parts = NULL;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values)) return NULL;
    cutting c;
    tl_py_import import = {state, function, TL_COPY_FREELY, .hint = TL_NO_DTYPE};
    PyObject *cuts =
        begin(&c, state, function, values[0], values[2]) ? tl_py_plain(&import, values[1]) : NULL;
    if (cuts)
        parts = PySequence_Check(cuts) && !PyArray_IsZeroDim(cuts)
                    ? parts_between(&c, cuts)
                    : sections(&c, cuts, must_be_equal);
    Py_XDECREF(cuts);
    Py_XDECREF(c.whole);
    return parts;
}

static PyObject *split(PyObject *module, TL_PY_ARGS) {
    return split_by(PyModule_GetState(module), "split", true, args, nargs, kwnames);
}

static PyObject *array_split(PyObject *module, TL_PY_ARGS) {
    return split_by(PyModule_GetState(module), "array_split", false, args, nargs, kwnames);
}

static PyObject *chunks_of(tl_py_state *state, PyObject *x, TL_PY_ARGS) {
    static const tl_py_signature signature = {"chunk", 1, 2, {"chunks", "dim"}};
    PyObject *values[2], *parts = NULL;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values)) return NULL;
    const Py_ssize_t most = PyNumber_AsSsize_t(values[0], NULL);
    if (most == -1 && PyErr_Occurred()) return NULL;
    if (most < 1) return tl_py_fail(PyExc_ValueError, "chunk needs at least 1 part, not %zd", most);
    cutting c;
    if (begin(&c, state, "chunk", x, values[1])) {
        const int64_t length = tl_ceil_div(c.extent, most);
        parts = even_parts(&c, length ? tl_ceil_div(c.extent, length) : most, length, 0, false);
    }
    if (parts) Py_SETREF(parts, PyList_AsTuple(parts));
    Py_XDECREF(c.whole);
    return parts;
}

static PyObject *chunk_method(tl_tensor *self, TL_PY_ARGS) {
    return chunks_of(self->state, (PyObject *)self, args, nargs, kwnames);
}

static PyObject *chunk(PyObject *module, TL_PY_ARGS) {
    if (!nargs) return tl_py_fail(PyExc_TypeError, "chunk() needs a tensor as its first argument");
    return chunks_of(PyModule_GetState(module), args[0], args + 1, nargs - 1, kwnames);
}

static PyObject *unstack(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {"unstack", 1, 1, {"x", "axis"}};
    PyObject *values[2], *parts = NULL;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values)) return NULL;
    cutting c;
    if (begin(&c, PyModule_GetState(module), "unstack", values[0], values[1]))
        parts = even_parts(&c, c.extent, 1, 0, true);
    else if (c.whole && c.whole->ndim == 0)
        tl_py_fail(PyExc_ValueError, "unstack needs at least 1 dimension");
    if (parts) Py_SETREF(parts, PyList_AsTuple(parts));
    Py_XDECREF(c.whole);
    return parts;
}

static const PyMethodDef methods[] = {
    {"chunk", TL_PY_FAST(chunk_method),
     "chunk($self, /, chunks, dim=0)\n--\n\nViews of at most that many parts."},
    {0},
};

static PyMethodDef functions[] = {
    {"split", TL_PY_FAST(split),
     "split(x, /, indices_or_sections, axis=0)\n--\n\nViews of a number of equal parts along an "
     "axis, or of the parts between indices."},
    {"array_split", TL_PY_FAST(array_split),
     "array_split(x, /, indices_or_sections, axis=0)\n--\n\nAs split(), but if the parts cannot be "
     "equal, the first ones are longer by 1."},
    {"chunk", TL_PY_FAST(chunk),
     "chunk(input, /, chunks, dim=0)\n--\n\nViews of at most that many parts. All but the last "
     "have the same length."},
    {"unstack", TL_PY_FAST(unstack),
     "unstack(x, /, *, axis=0)\n--\n\nA view of each slice along an axis, without that axis."},
    {0},
};

const tl_py_family tl_py_split_family = {.methods = methods, .functions = functions};
