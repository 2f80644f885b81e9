#include "python/methods/create.h"

#include "core/regions.h"
#include "core/views.h"
#include "python/base/copying.h"
#include "python/exchange/convert.h"
#include "python/exchange/shared.h"
#include "python/methods/resize.h"

static bool take_dtype(tl_py_request *r, tl_dtype dtype) {
    r->dtype = dtype;
    return !r->out || dtype == r->out->dtype ||
           tl_py_fail(PyExc_TypeError, "%s: dtype %s differs from out's dtype %s. Leave it out",
                      r->function, tl_dtypes[dtype].name, tl_dtypes[r->out->dtype].name);
}

bool tl_py_request_init(tl_py_request *r, tl_py_state *state, const char *function,
                        PyObject *const *values) {
    r->state = state;
    r->function = function;
    r->dtype = TL_NO_DTYPE;
    r->out = NULL;
    r->is_shared = false;
    if (!tl_py_dtype_argument(values[0], &r->dtype) || !tl_py_device_argument(values[1]))
        return false;
    if (!tl_py_given(values[2])) return true;
    if (!tl_py_is_tensor(state, values[2]))
        return PyErr_Format(PyExc_TypeError,
                            "%s: out must be a Tensor, not %R. asarray() wraps an array", function,
                            Py_TYPE(values[2]));
    r->out = (tl_tensor *)values[2];
    return take_dtype(r, r->dtype == TL_NO_DTYPE ? r->out->dtype : r->dtype);
}

/* `values` are the dtype, device, out, order and shared. `like` is the tensor of a new_* method,
 * or NULL. */
static bool parse_options(tl_py_request *r, tl_py_state *state, const char *function,
                          PyObject *const *values, const tl_tensor *like) {
    char order;
    if (!tl_py_request_init(r, state, function, values) ||
        !tl_py_order_argument(function, values[3], "C", &order))
        return false;
    if (like && !tl_py_given(values[0]) && !take_dtype(r, like->dtype)) return false;
    const int is_shared = values[4] ? PyObject_IsTrue(values[4]) : 0;
    if (is_shared > 0 && r->out)
        return tl_py_fail(
            PyExc_TypeError,
            "%s: shared=True makes a new tensor, so it cannot go with out=", function);
    r->is_shared = is_shared > 0;
    return is_shared >= 0;
}

/* Fresh pages are zero already, but their faults cost several times more than clearing cached
 * memory does. A tensor above this size still gets them, since it may be used only in part. */
enum { MOST_CLEARED = 32 << 20 };

tl_tensor *tl_py_new_zeros(tl_py_state *state, tl_dtype dtype, int ndim, const int64_t *shape) {
    int64_t nbytes = tl_itemsize(dtype);
    for (int axis = 0; axis < ndim; axis++)
        if (__builtin_mul_overflow(nbytes, shape[axis], &nbytes)) nbytes = 0;
    if (!tl_py_releases_gil(nbytes) || nbytes > MOST_CLEARED || tl_cache_nbytes() < nbytes)
        return tl_py_new(state, dtype, ndim, shape, true);
    tl_tensor *zero = tl_py_new(state, dtype, 0, NULL, true);
    tl_tensor *result = zero ? tl_py_new(state, dtype, ndim, shape, false) : NULL;
    if (result && !tl_py_assign(result, zero)) Py_CLEAR(result);
    Py_XDECREF(zero);
    return result;
}

static tl_tensor *allocate(const tl_py_request *r, bool zeroed) {
    if (r->out) return tl_py_resize(r->out, &r->shape) ? (tl_tensor *)Py_NewRef(r->out) : NULL;
    if (zeroed && !r->is_shared)
        return tl_py_new_zeros(r->state, r->dtype, r->shape.ndim, r->shape.extents);
    return (r->is_shared ? tl_py_new_shared : tl_py_new)(r->state, r->dtype, r->shape.ndim,
                                                         r->shape.extents, zeroed);
}

/* Uses up `value`, which nobody else holds. A failure leaves `out` as it was. */
static tl_tensor *filled_with(tl_py_request *r, tl_tensor *value) {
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

static tl_tensor *filled(tl_py_request *r, PyObject *fill_value) {
    if (r->out && !tl_py_check_writable(r->out)) return NULL;
    tl_tensor *value = tl_py_asarray(r->state, fill_value, r->dtype, TL_COPY_ALWAYS);
    return value ? filled_with(r, value) : NULL;
}

static void take_shape(tl_py_request *r, const tl_tensor *model) {
    r->shape.ndim = model->ndim;
    for (int axis = 0; axis < model->ndim; axis++) r->shape.extents[axis] = model->dims[axis];
}

tl_tensor *tl_py_request_finish(tl_py_request *r, tl_tensor *values) {
    if (values && r->out && !tl_py_check_writable(r->out)) Py_CLEAR(values);
    if (!values || !r->out) return values;
    take_shape(r, values);
    return filled_with(r, values);
}

/* `fill` is Py_False for zeros, Py_True for ones, or NULL. */
static tl_tensor *made(tl_py_request *r, PyObject *fill) {
    return !fill || (fill == Py_False && !r->out) ? allocate(r, fill != NULL) : filled(r, fill);
}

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
    tl_py_request r;
    if (!tl_py_parse_with_list(&signature, args, nargs, kwnames, &r.shape, values)) return NULL;
    if (dtype && values[1])
        return tl_py_fail(PyExc_TypeError, "%s() got multiple values for argument 'dtype'",
                          function);
    if (dtype) values[1] = dtype;
    if (!parse_options(&r, state, function, values + 1, like)) return NULL;
    if (r.dtype == TL_NO_DTYPE) r.dtype = TL_FLOAT64;
    return made(&r, fill);
}

static tl_tensor *create_full(tl_py_state *state, const char *function, const tl_tensor *like,
                              TL_PY_ARGS) {
    const tl_py_signature signature = {
        function, 2, 3, {"shape", "fill_value", "dtype", "device", "out", "order", "shared"}};
    PyObject *values[7];
    tl_py_request r;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !tl_py_integers(values[0], &r.shape) ||
        !parse_options(&r, state, function, values + 2, like))
        return NULL;
    return filled(&r, values[1]);
}

/* `values` are the dtype, device, out and shape. */
static bool parse_like(tl_py_request *r, PyObject *module, const char *function, PyObject *x,
                       PyObject *const *values) {
    if (!tl_py_request_init(r, PyModule_GetState(module), function, values) ||
        (tl_py_given(values[3]) && !tl_py_integers(values[3], &r->shape)))
        return false;
    tl_tensor *model = tl_py_operand(r->state, x, TL_NO_DTYPE);
    if (!model) return false;
    if (r->dtype == TL_NO_DTYPE) r->dtype = model->dtype;
    if (!tl_py_given(values[3])) take_shape(r, model);
    Py_DECREF(model);
    return true;
}

static tl_tensor *create_like(PyObject *module, const char *function, PyObject *fill, TL_PY_ARGS) {
    const tl_py_signature signature = {function, 1, 2, {"x", "dtype", "device", "out", "shape"}};
    PyObject *values[5];
    tl_py_request r;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !parse_like(&r, module, function, values[0], values + 1))
        return NULL;
    return made(&r, fill);
}

static tl_tensor *empty_like(PyObject *module, TL_PY_ARGS) {
    return create_like(module, "empty_like", NULL, args, nargs, kwnames);
}

static tl_tensor *zeros_like(PyObject *module, TL_PY_ARGS) {
    return create_like(module, "zeros_like", Py_False, args, nargs, kwnames);
}

static tl_tensor *ones_like(PyObject *module, TL_PY_ARGS) {
    return create_like(module, "ones_like", Py_True, args, nargs, kwnames);
}

static tl_tensor *full_like(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {
        "full_like", 2, 3, {"x", "fill_value", "dtype", "device", "out", "shape"}};
    PyObject *values[6];
    tl_py_request r;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !parse_like(&r, module, "full_like", values[0], values + 2))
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
    {"empty_like", TL_PY_FAST(empty_like),
     "empty_like(x, /, dtype=None, *, shape=None, device=None, out=None)\n--\n\nempty() with the "
     "shape and dtype of x."},
    {"zeros_like", TL_PY_FAST(zeros_like),
     "zeros_like(x, /, dtype=None, *, shape=None, device=None, out=None)\n--\n\nzeros() with the "
     "shape and dtype of x."},
    {"ones_like", TL_PY_FAST(ones_like),
     "ones_like(x, /, dtype=None, *, shape=None, device=None, out=None)\n--\n\nones() with the "
     "shape and dtype of x."},
    {"full_like", TL_PY_FAST(full_like),
     "full_like(x, /, fill_value, dtype=None, *, shape=None, device=None, out=None)\n--\n\nfull() "
     "with the shape and dtype of x."},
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
