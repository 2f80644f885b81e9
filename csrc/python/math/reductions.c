/* sum, mean, max and their kin, as methods and as functions. What is rare (no elements, where=,
 * ordering complex numbers) goes to NumPy by way of _math/statistics.py. */
#include "core/masks.h"
#include "core/reduce.h"
#include "python/base/copying.h"
#include "python/base/hooks.h"
#include "python/base/work.h"
#include "python/exchange/convert.h"
#include "python/methods/out.h"

typedef enum { AXIS, DTYPE, OUT, KEEPDIMS, DDOF, CORRECTION, INITIAL, WHERE, MEAN, ROLES } role;

static const char *const NAMES[ROLES] = {"axis",       "dtype",   "out",   "keepdims", "ddof",
                                         "correction", "initial", "where", "mean"};

typedef struct {
    int positional, count;
    role roles[ROLES];
} parameters;

static const parameters OF_TOTAL = {6, 6, {AXIS, DTYPE, OUT, KEEPDIMS, INITIAL, WHERE}},
                        OF_AVERAGE = {4, 5, {AXIS, DTYPE, OUT, KEEPDIMS, WHERE}},
                        OF_SPREAD = {5,
                                     8,
                                     {AXIS, DTYPE, OUT, DDOF, KEEPDIMS, WHERE, MEAN, CORRECTION}},
                        OF_EXTREME = {5, 5, {AXIS, OUT, KEEPDIMS, INITIAL, WHERE}},
                        OF_POSITION = {2, 3, {AXIS, OUT, KEEPDIMS}},
                        OF_NORM = {3, 3, {AXIS, OUT, KEEPDIMS}},
                        OF_TRUTH = {3, 4, {AXIS, OUT, KEEPDIMS, WHERE}};

#define TEXT_OF_TOTAL "dtype=None, out=None, keepdims=False, initial=None, where=True"
#define TEXT_OF_AVERAGE "dtype=None, out=None, keepdims=False, *, where=True"
#define TEXT_OF_SPREAD                                                                             \
    "dtype=None, out=None, ddof=0, keepdims=False, *, where=True, mean=None, correction=0.0"
#define TEXT_OF_EXTREME "out=None, keepdims=False, initial=None, where=True"
#define TEXT_OF_POSITION "out=None, *, keepdims=False"
#define TEXT_OF_TRUTH "out=None, keepdims=False, *, where=True"

/* clang-format off */
#define EACH_REDUCTION(X) \
    X(sum, TL_SUM, OF_TOTAL, "The sum over some axes, or all.") \
    X(prod, TL_PROD, OF_TOTAL, "The product over some axes, or all.") \
    X(mean, TL_MEAN, OF_AVERAGE, "The mean over some axes, or all.") \
    X(var, TL_VAR, OF_SPREAD, "The variance, dividing by the count less ddof (or correction).") \
    X(std, TL_STD, OF_SPREAD, "The square root of var().") \
    X(min, TL_MIN, OF_EXTREME, "The least element over some axes, or all. NaN if any is.") \
    X(max, TL_MAX, OF_EXTREME, "The greatest element over some axes, or all. NaN if any is.") \
    X(argmin, TL_ARGMIN, OF_POSITION, "Where the first least element or NaN is.") \
    X(argmax, TL_ARGMAX, OF_POSITION, "Where the first greatest element or NaN is.") \
    X(any, TL_ANY, OF_TRUTH, "True if some element is not zero.") \
    X(all, TL_ALL, OF_TRUTH, "True if no element is zero.")
/* clang-format on */

typedef struct {
    const char *name;
    tl_reduce_request request;
    PyObject *values[ROLES]; /* NULL where the default holds */
    tl_shape axes;           /* ndim is -1 for all */
    tl_dtype dtype;
    bool keepdims;
} call;

static bool parse_correction(call *c) {
    double amounts[2] = {0};
    for (int i = 0; i < 2; i++) {
        PyObject *value = c->values[i ? CORRECTION : DDOF];
        if (value && (amounts[i] = PyFloat_AsDouble(value)) == -1 && PyErr_Occurred()) return false;
    }
    c->request.correction = amounts[0] + amounts[1];
    return amounts[0] == 0 || amounts[1] == 0 ||
           tl_py_fail(PyExc_ValueError, "%s takes ddof or correction, not both", c->name);
}

/* torch.max(a, b) compares elements, and a `b` of small integers would pass for axes here. */
static bool check_not_operand(const call *c, const tl_py_state *state, PyObject *axis) {
    if (!tl_py_is_tensor(state, axis)) return true;
    const tl_tensor *tensor = (tl_tensor *)axis;
    TL_PY_SNAPSHOT(tensor, false);
    return tensor->ndim == 0 ||
           tl_py_fail(PyExc_TypeError, "%s takes axes, not a second tensor. %simum() compares two",
                      c->name, c->name);
}

static bool parse(call *c, const tl_py_state *state, const parameters *p, TL_PY_ARGS) {
    tl_py_signature signature = {c->name, 0, p->positional, {0}};
    PyObject *values[ROLES];
    for (int i = 0; i < p->count; i++) signature.names[i] = NAMES[p->roles[i]];
    if (!tl_py_parse(&signature, args, nargs, kwnames, values)) return false;
    for (int i = 0; i < p->count; i++)
        if (values[i] != (p->roles[i] == WHERE ? Py_True : Py_None))
            c->values[p->roles[i]] = values[i];
    PyObject *axis = c->values[AXIS];
    if (axis && p == &OF_EXTREME && !check_not_operand(c, state, axis)) return false;
    if (axis) c->axes.ndim = 1;
    if (axis && !(p == &OF_POSITION ? tl_py_integer(axis, c->axes.extents)
                                    : tl_py_integers(axis, &c->axes)))
        return false;
    const int keepdims = c->values[KEEPDIMS] ? PyObject_IsTrue(c->values[KEEPDIMS]) : 0;
    c->keepdims = keepdims;
    return keepdims >= 0 && tl_py_dtype_argument(c->values[DTYPE], &c->dtype) &&
           parse_correction(c);
}

static tl_tensor *reduced_in_python(const call *c, tl_tensor *source) {
    tl_py_state *state = source->state;
    PyObject *options = PyDict_New(), *name = PyUnicode_FromString(c->name), *result = NULL;
    bool ok = options && name;
    for (role i = 0; ok && i < ROLES; i++)
        ok =
            i == OUT || !c->values[i] || PyDict_SetItemString(options, NAMES[i], c->values[i]) == 0;
    if (ok)
        result = tl_py_call_hook(state, "reduce", (PyObject *)source, (PyObject *[]){name, options},
                                 2, NULL);
    if (result)
        Py_SETREF(result, (PyObject *)tl_py_asarray(state, result, TL_NO_DTYPE, TL_COPY_FREELY));
    Py_XDECREF(name);
    Py_XDECREF(options);
    return (tl_tensor *)result;
}

static tl_dtype default_dtype(tl_reduction reduction, tl_dtype source) {
    if (reduction >= TL_ANY) return TL_BOOL;
    if (reduction >= TL_ARGMIN) return TL_INT64;
    if (reduction >= TL_MIN) return source;
    const tl_dtype total = tl_total_dtype(source);
    return reduction >= TL_MEAN && tl_is_integer(total) ? TL_FLOAT64 : total;
}

/* True if reducing the source as it is gives what reducing its cast would. */
static bool is_cast_needless(tl_dtype from, tl_dtype to) {
    const tl_dtype_info *source = &tl_dtypes[from], *result = &tl_dtypes[to];
    if (tl_is_integer(to)) return source->kind != 'f' && source->kind != 'c';
    return from == to || ((source->kind == 'c') == (result->kind == 'c') &&
                          (source->itemsize < result->itemsize || to == TL_FLOAT64));
}

static bool needs_numpy(const call *c, const tl_tensor *source) {
    const tl_reduction reduction = c->request.reduction;
    const char kind = tl_dtypes[c->dtype].kind;
    if (c->values[INITIAL] || c->values[WHERE] || c->values[MEAN] || tl_py_count(source) == 0 ||
        (source->ndim == 0 && c->axes.ndim > 0))
        return true;
    if (reduction >= TL_ANY) return false;
    if (kind == 'c' || tl_dtypes[source->dtype].kind == 'c')
        return (reduction != TL_SUM && reduction != TL_MEAN) || kind != 'c' ||
               source->ndim == TL_MAX_DIMS;
    return reduction <= TL_STD && (kind == 'b' || (reduction >= TL_MEAN && kind != 'f'));
}

/* Sets the request's axes and the result's shape. Returns the elements of each result, or -1. */
static int64_t apply_axes(call *c, const tl_tensor *source, tl_shape *shape) {
    int axes[TL_MAX_DIMS];
    if (c->axes.ndim > 0 && !tl_py_axes(source->state, c->name, &c->axes, source->ndim, axes))
        return -1;
    c->request.axes = c->axes.ndim < 0 && source->ndim ? UINT64_MAX >> (64 - source->ndim) : 0;
    for (int i = 0; i < c->axes.ndim; i++) c->request.axes |= UINT64_C(1) << axes[i];
    int64_t elements = 1;
    shape->ndim = 0;
    for (int axis = 0; axis < source->ndim; axis++) {
        const bool is_reduced = c->request.axes >> axis & 1;
        if (is_reduced) elements *= source->dims[axis];
        if (!is_reduced || c->keepdims)
            shape->extents[shape->ndim++] = is_reduced ? 1 : source->dims[axis];
    }
    return elements;
}

/* The sum of a whole mask is a count, whose kernel has far narrower totals. */
static tl_status reduce_or_count(const call *c, const tl_tensor *result, const tl_array *source,
                                 tl_py_work *work) {
    char *to = result->storage->data;
    if (source->dtype != TL_BOOL || c->request.reduction != TL_SUM || c->dtype != TL_INT64 ||
        tl_py_count(result) != 1 || !tl_array_is_contiguous(source))
        return tl_reduce(to, c->dtype, source, c->request, work->interrupt, &work->error);
    tl_mask_counts counts;
    const tl_status status = tl_count_mask(&counts, source, work->interrupt, &work->error);
    if (!status) *(int64_t *)to = counts.total;
    return status;
}

/* `source` is a pin. */
static tl_tensor *reduced_by_core(call *c, const tl_tensor *source, tl_tensor *original) {
    tl_shape shape;
    const int64_t elements = apply_axes(c, source, &shape);
    if (elements < 0) return NULL;
    if (!(c->request.correction < (double)elements)) return reduced_in_python(c, original);
    tl_tensor *result = tl_py_new(source->state, c->dtype, shape.ndim, shape.extents, false);
    if (!result) return NULL;
    if (shape.ndim == 0) result->flags = TL_SCALAR;

    const tl_array array = tl_py_array(source);
    const bool may_raise = c->request.reduction <= TL_STD && !tl_is_integer(c->dtype);
    const bool is_product = c->request.reduction == TL_PROD;
    const bool multiplies = is_product || c->request.reduction == TL_NORM;
    tl_py_work work;
    tl_py_begin(&work, tl_array_nbytes(&array), true,
                may_raise ? FE_OVERFLOW | FE_INVALID | (multiplies ? FE_UNDERFLOW : 0) : 0);
    const tl_status status = reduce_or_count(c, result, &array, &work);
    /* Once a partial product leaves the range, the order matters: 0 * huge * huge must stay 0. */
    const bool needs_order = is_product && may_raise && fetestexcept(work.watched);
    if (needs_order) work.watched = 0;
    if (!tl_py_end(&work, source->state, status, "reduce"))
        Py_CLEAR(result);
    else if (needs_order)
        Py_SETREF(result, reduced_in_python(c, original));
    return result;
}

/* As in NumPy, a wider out also widens the arithmetic. */
static bool suit_out(call *c, const tl_tensor *self, const tl_tensor *out) {
    const tl_reduction reduction = c->request.reduction;
    if (reduction == TL_ARGMIN || reduction == TL_ARGMAX)
        return tl_is_integer(out->dtype) ||
               tl_py_fail(PyExc_TypeError, "%s: out must hold integers, not %s", c->name,
                          tl_dtypes[out->dtype].name);
    const char kind = tl_dtypes[out->dtype].kind, own_kind = tl_dtypes[self->dtype].kind;
    if (c->dtype != TL_NO_DTYPE || reduction > TL_STD || (kind != 'f' && kind != 'c') ||
        (reduction >= TL_VAR && (kind == 'c' || own_kind == 'c')))
        return true;
    c->dtype = tl_py_promote(self->state, 1u << self->dtype | 1u << out->dtype);
    c->values[DTYPE] =
        c->dtype == TL_NO_DTYPE ? NULL : (PyObject *)tl_py_descr(self->state, c->dtype);
    return c->values[DTYPE];
}

static tl_tensor *reduced(call *c, tl_tensor *self) {
    const bool has_dtype = c->dtype != TL_NO_DTYPE;
    if (!has_dtype) c->dtype = default_dtype(c->request.reduction, self->dtype);
    if (tl_is_float8(self->dtype) || tl_is_float8(c->dtype))
        return tl_py_refuse_float8(tl_is_float8(self->dtype) ? self->dtype : c->dtype);
    if (needs_numpy(c, self)) return reduced_in_python(c, self);
    tl_tensor *source = tl_py_pin(self);
    if (source && has_dtype && !is_cast_needless(self->dtype, c->dtype))
        Py_SETREF(source, tl_py_clone(source, c->dtype));
    if (source) Py_SETREF(source, reduced_by_core(c, source, self));
    return source;
}

static PyObject *reduce(tl_tensor *self, const char *name, tl_reduction reduction,
                        const parameters *p, TL_PY_ARGS) {
    call c;
    c.name = name;
    c.request = (tl_reduce_request){.reduction = reduction};
    memset(c.values, 0, sizeof c.values);
    c.axes.ndim = -1;
    c.dtype = TL_NO_DTYPE;
    c.keepdims = false;
    if (!nargs && !kwnames) return (PyObject *)reduced(&c, self);
    tl_py_out out;
    if (!parse(&c, self->state, p, args, nargs, kwnames) ||
        !tl_py_out_init(&out, self->state, name, c.values[OUT]))
        return NULL;
    const bool ok = !out.tensor || suit_out(&c, self, out.tensor);
    return tl_py_out_finish(&out, ok ? reduced(&c, self) : NULL);
}

#define DEFINE_REDUCTION(name, reduction, parameters, doc)                                         \
    static PyObject *name##_method(tl_tensor *self, TL_PY_ARGS) {                                  \
        return reduce(self, #name, reduction, &(parameters), args, nargs, kwnames);                \
    }                                                                                              \
    static PyObject *name##_function(PyObject *module, TL_PY_ARGS) {                               \
        return tl_py_call_as_function(module, #name, name##_method, args, nargs, kwnames);         \
    }
EACH_REDUCTION(DEFINE_REDUCTION)
DEFINE_REDUCTION(norm, TL_NORM, OF_NORM, "")

#define LIST_METHOD(name, reduction, parameters, doc)                                              \
    {#name, TL_PY_FAST(name##_method),                                                             \
     #name "($self, /, axis=None, " TEXT_##parameters ")\n--\n\n" doc},
#define LIST_FUNCTION(name, reduction, parameters, doc)                                            \
    {#name, TL_PY_FAST(name##_function),                                                           \
     #name "(x, /, axis=None, " TEXT_##parameters ")\n--\n\n" doc},

static const PyMethodDef methods[] = {EACH_REDUCTION(LIST_METHOD){0}};
static PyMethodDef functions[] = {{"norm", TL_PY_FAST(norm_function),
                                   "norm(x, /, axis=None, out=None, keepdims=False)\n--\n\nThe "
                                   "Euclidean norm of real numbers, of which there are some."},
                                  EACH_REDUCTION(LIST_FUNCTION){0}};

const tl_py_family tl_py_reductions_family = {.methods = methods, .functions = functions};
