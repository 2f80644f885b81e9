/* empty(), zeros(), ones() and full(), as functions and as the new_* methods. */
#include "core/views.h"
#include "python/base/copying.h"
#include "python/exchange/convert.h"
#include "python/exchange/shared.h"
#include "python/methods/resize.h"

typedef struct {
    tl_py_state *state;
    const char *function;
    tl_shape shape;
    tl_dtype dtype; /* TL_NO_DTYPE if neither given nor implied */
    tl_tensor *out; /* borrowed; may be NULL */
    bool is_shared;
} request;

/* `values` are the dtype, device, out, order and shared. `like` is the tensor of a new_* method,
 * or NULL. */
static bool parse_options(request *r, PyObject *const *values, const tl_tensor *like) {
    char order;
    r->dtype = TL_NO_DTYPE;
    r->out = NULL;
    if (!tl_py_dtype_argument(values[0], &r->dtype) || !tl_py_device_argument(values[1]) ||
        !tl_py_order_argument(r->function, values[3], "C", &order))
        return false;
    const int is_shared = values[4] ? PyObject_IsTrue(values[4]) : 0;
    if (is_shared < 0) return false;
    r->is_shared = is_shared;
    if (like && r->dtype == TL_NO_DTYPE) r->dtype = like->dtype;
    if (!tl_py_given(values[2])) return true;
    if (is_shared)
        return tl_py_fail(
            PyExc_TypeError,
            "%s: shared=True makes a new tensor, so it cannot go with out=", r->function);
    if (!tl_py_is_tensor(r->state, values[2]))
        return PyErr_Format(PyExc_TypeError,
                            "%s: out must be a Tensor, not %R. asarray() wraps an array",
                            r->function, Py_TYPE(values[2]));
    r->out = (tl_tensor *)values[2];
    if (r->dtype != TL_NO_DTYPE && r->dtype != r->out->dtype)
        return tl_py_fail(PyExc_TypeError, "%s: dtype %s differs from out's dtype %s. Leave it out",
                          r->function, tl_dtypes[r->dtype].name, tl_dtypes[r->out->dtype].name);
    r->dtype = r->out->dtype;
    return true;
}

static tl_tensor *allocate(const request *r, bool zeroed) {
    if (r->out) return tl_py_resize(r->out, &r->shape) ? (tl_tensor *)Py_NewRef(r->out) : NULL;
    return (r->is_shared ? tl_py_new_shared : tl_py_new)(r->state, r->dtype, r->shape.ndim,
                                                         r->shape.extents, zeroed);
}

/* A failure leaves `out` as it was. */
static tl_tensor *filled(request *r, PyObject *fill_value) {
    if (r->out && !tl_py_check_writable(r->out)) return NULL;
    tl_tensor *value = tl_py_asarray(r->state, fill_value, r->dtype, TL_COPY_ALWAYS);
    if (!value) return NULL;
    r->dtype = value->dtype;
    tl_layout layout;
    tl_error error;
    tl_py_layout(value, &layout);
    tl_tensor *result = NULL;
    tl_py_resize_undo undo = {0};
    if (tl_layout_broadcast(&layout, r->shape.ndim, r->shape.extents, &error))
        tl_py_raise(r->state, &error);
    else if (!r->out || tl_py_begin_resize(r->out, &r->shape, &undo))
        result = allocate(r, false);
    if (result && !tl_py_assign(result, value)) Py_CLEAR(result);
    tl_py_end_resize(r->out, &undo, !result);
    Py_DECREF(value);
    return result;
}

/* `fill` is Py_False for zeros, Py_True for ones, or NULL. */
static tl_tensor *create(tl_py_state *state, const char *function, const tl_tensor *like,
                         PyObject *fill, TL_PY_ARGS) {
    const tl_py_signature signature = {
        function, 1, 0, {"shape", "dtype", "device", "out", "order", "shared"}};
    PyObject *values[6], *reordered[TL_MAX_DIMS + 8], *dtype = NULL;
    Py_ssize_t keywords = kwnames ? PyTuple_GET_SIZE(kwnames) : 0;
    /* A last positional argument that is no integer is the dtype. */
    if (nargs >= 2 && !PyIndex_Check(args[nargs - 1]) && nargs + keywords <= TL_MAX_DIMS + 8) {
        dtype = args[--nargs];
        for (Py_ssize_t i = 0; i < nargs + keywords; i++)
            reordered[i] = args[i < nargs ? i : i + 1];
        args = reordered;
    }
    request r;
    r.state = state;
    r.function = function;
    if (!tl_py_parse_with_list(&signature, args, nargs, kwnames, &r.shape, values)) return NULL;
    if (dtype && values[1])
        return tl_py_fail(PyExc_TypeError, "%s() got multiple values for argument 'dtype'",
                          function);
    if (dtype) values[1] = dtype;
    if (!parse_options(&r, values + 1, like)) return NULL;
    if (r.dtype == TL_NO_DTYPE) r.dtype = TL_FLOAT64;
    if (!fill || (fill == Py_False && !r.out)) return allocate(&r, fill != NULL);
    return filled(&r, fill);
}

static tl_tensor *create_full(tl_py_state *state, const char *function, const tl_tensor *like,
                              TL_PY_ARGS) {
    const tl_py_signature signature = {
        function, 2, 3, {"shape", "fill_value", "dtype", "device", "out", "order", "shared"}};
    PyObject *values[7];
    request r = {.state = state, .function = function};
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !tl_py_integers(values[0], &r.shape) || !parse_options(&r, values + 2, like))
        return NULL;
    return filled(&r, values[1]);
}

static tl_tensor *empty(PyObject *module, TL_PY_ARGS) {
    return create(PyModule_GetState(module), "empty", NULL, NULL, args, nargs, kwnames);
}

static tl_tensor *zeros(PyObject *module, TL_PY_ARGS) {
    return create(PyModule_GetState(module), "zeros", NULL, Py_False, args, nargs, kwnames);
}

static tl_tensor *ones(PyObject *module, TL_PY_ARGS) {
    return create(PyModule_GetState(module), "ones", NULL, Py_True, args, nargs, kwnames);
}

static tl_tensor *full(PyObject *module, TL_PY_ARGS) {
    return create_full(PyModule_GetState(module), "full", NULL, args, nargs, kwnames);
}

static tl_tensor *new_empty(tl_tensor *self, TL_PY_ARGS) {
    return create(self->state, "new_empty", self, NULL, args, nargs, kwnames);
}

static tl_tensor *new_zeros(tl_tensor *self, TL_PY_ARGS) {
    return create(self->state, "new_zeros", self, Py_False, args, nargs, kwnames);
}

static tl_tensor *new_ones(tl_tensor *self, TL_PY_ARGS) {
    return create(self->state, "new_ones", self, Py_True, args, nargs, kwnames);
}

static tl_tensor *new_full(tl_tensor *self, TL_PY_ARGS) {
    return create_full(self->state, "new_full", self, args, nargs, kwnames);
}

static PyMethodDef functions[] = {
    {"empty", TL_PY_FAST(empty),
     "empty(shape, *more, dtype=None, device=None, out=None, order='C', shared=False)\n--\n\nAn "
     "uninitialised tensor, float64 by default. With out, it is out.resize_(shape). With shared, "
     "other processes can use it."},
    {"zeros", TL_PY_FAST(zeros),
     "zeros(shape, *more, dtype=None, device=None, out=None, order='C', shared=False)\n--\n\nA "
     "tensor of zeros, "
     "float64 by default. With out, resizes and fills that."},
    {"ones", TL_PY_FAST(ones),
     "ones(shape, *more, dtype=None, device=None, out=None, order='C', shared=False)\n--\n\nA "
     "tensor of ones, "
     "float64 by default. With out, resizes and fills that."},
    {"full", TL_PY_FAST(full),
     "full(shape, fill_value, dtype=None, *, device=None, out=None, order='C', "
     "shared=False)\n--\n\nA tensor of "
     "fill_value, by default in its dtype. With out, resizes and fills that."},
    {0},
};

static const PyMethodDef methods[] = {
    {"new_empty", TL_PY_FAST(new_empty),
     "new_empty($self, /, *shape, dtype=None, device=None)\n--\n\nempty() in this tensor's dtype."},
    {"new_zeros", TL_PY_FAST(new_zeros),
     "new_zeros($self, /, *shape, dtype=None, device=None)\n--\n\nzeros() in this tensor's dtype."},
    {"new_ones", TL_PY_FAST(new_ones),
     "new_ones($self, /, *shape, dtype=None, device=None)\n--\n\nones() in this tensor's dtype."},
    {"new_full", TL_PY_FAST(new_full),
     "new_full($self, /, shape, fill_value, dtype=None, *, device=None)\n--\n\nfull() in this "
     "tensor's dtype."},
    {0},
};

const tl_py_family tl_py_create_family = {.methods = methods, .functions = functions};
