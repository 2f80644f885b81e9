/* take() and index_select(): one array of positions along one axis, with out=. */
#include "python/exchange/convert.h"
#include "python/methods/selection.h"

typedef struct {
    const char *function;
    PyObject *indices, *axis, *out;
    tl_bounds bounds;
    bool wants_vector; /* as PyTorch does */
} request;

static tl_tensor *gathered(tl_tensor *self, const request *r, tl_py_out *out) {
    int64_t axis = 0;
    if (tl_py_given(r->axis) && !tl_py_integer(r->axis, &axis)) return NULL;
    tl_tensor *index = tl_py_index_array(self->state, r->indices, PyExc_TypeError);
    if (index && r->wants_vector && (index->ndim > 1 || index->dtype == TL_BOOL))
        Py_SETREF(index,
                  tl_py_fail(PyExc_IndexError, "%s takes a vector of integers, not shape %s of %s",
                             r->function, tl_py_shape_text(index).text,
                             tl_dtypes[index->dtype].name));
    if (index && r->wants_vector && index->ndim == 0)
        Py_SETREF(index, tl_py_view(index, &(tl_layout){index->dtype, 1, index->offset, {1}, {0}}));
    if (!index) return NULL;

    tl_py_picks picks;
    picks.count = picks.position = 0;
    picks.bounds = r->bounds;
    tl_tensor *view = tl_py_add_pick(&picks, index, false) ? tl_py_alias(self) : NULL;
    tl_tensor *result = NULL;
    if (view &&
        tl_py_axis(self->state, r->function, axis, view->ndim ? view->ndim : 1, &picks.position)) {
        picks.items[0].axis = picks.items[0].named_axis = picks.position;
        if (!tl_py_given(r->axis) || view->ndim == 0) picks.items[0].axes = view->ndim;
        result = tl_py_gather(view, &picks, out);
    }
    Py_XDECREF(view);
    tl_py_release_picks(&picks);
    Py_DECREF(index);
    return result;
}

static PyObject *take_into_out(tl_tensor *self, const request *r) {
    tl_py_out out;
    if (!tl_py_out_init(&out, self->state, r->function, r->out)) return NULL;
    return tl_py_out_finish(&out, gathered(self, r, &out));
}

static bool parse_mode(PyObject *mode, tl_bounds *bounds) {
    *bounds = TL_BOUNDS_RAISE;
    if (!tl_py_given(mode) || tl_py_is_text(mode, "raise")) return true;
    *bounds = tl_py_is_text(mode, "wrap") ? TL_BOUNDS_WRAP : TL_BOUNDS_CLIP;
    return *bounds == TL_BOUNDS_WRAP || tl_py_is_text(mode, "clip") ||
           PyErr_Format(PyExc_ValueError, "take: mode is 'raise', 'wrap' or 'clip', not %R", mode);
}

static PyObject *take(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"take", 1, 4, {"indices", "axis", "out", "mode"}};
    PyObject *values[4];
    tl_bounds bounds;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) || !parse_mode(values[3], &bounds))
        return NULL;
    return take_into_out(self, &(request){"take", values[0], values[1], values[2], bounds, false});
}

static PyObject *index_select(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"index_select", 2, 2, {"dim", "index", "out"}};
    PyObject *values[3];
    if (!tl_py_parse(&signature, args, nargs, kwnames, values)) return NULL;
    if (values[0] == Py_None) return tl_py_fail(PyExc_TypeError, "index_select: dim is an integer");
    return take_into_out(
        self, &(request){"index_select", values[1], values[0], values[2], TL_BOUNDS_RAISE, true});
}

static PyObject *take_function(PyObject *module, TL_PY_ARGS) {
    return tl_py_call_as_function(module, "take", take, args, nargs, kwnames);
}

static PyObject *index_select_function(PyObject *module, TL_PY_ARGS) {
    return tl_py_call_as_function(module, "index_select", index_select, args, nargs, kwnames);
}

#define TAKE_DOC                                                                                   \
    "/, indices, axis=None, out=None, mode='raise')\n--\n\nThe elements at positions along an "    \
    "axis, or in C order if axis is None. They are cast to out's dtype as they are gathered."
#define INDEX_SELECT_DOC                                                                           \
    "/, dim, index, *, out=None)\n--\n\ntake() of a vector of positions, as PyTorch spells it."

static const PyMethodDef methods[] = {
    {"take", TL_PY_FAST(take), "take($self, " TAKE_DOC},
    {"index_select", TL_PY_FAST(index_select), "index_select($self, " INDEX_SELECT_DOC},
    {0},
};

static PyMethodDef functions[] = {
    {"take", TL_PY_FAST(take_function), "take(x, " TAKE_DOC},
    {"index_select", TL_PY_FAST(index_select_function), "index_select(input, " INDEX_SELECT_DOC},
    {0},
};

const tl_py_family tl_py_take_family = {.methods = methods, .functions = functions};
