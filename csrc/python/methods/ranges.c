/* arange(), eye(), and the numbers of linspace(). */
#include "core/ranges.h"

#include <math.h>

#include "core/views.h"
#include "python/base/work.h"
#include "python/exchange/convert.h"
#include "python/exchange/nested.h"
#include "python/methods/copies.h"
#include "python/methods/create.h"

/* Up to here, the sums and differences of whole numbers are exact in a double. */
static const double MOST_BOUND = 0x1p52;

/* Returns false, with no exception, for all but an int64 or a float64 within MOST_BOUND. */
static bool read_bound(PyObject *bound, double *value, bool *is_float) {
    int overflow = 0;
    if (PyLong_CheckExact(bound)) {
        *value = (double)PyLong_AsLongAndOverflow(bound, &overflow);
    } else if (Py_IS_TYPE(bound, &PyLongArrType_Type)) {
        long whole;
        PyArray_ScalarAsCtype(bound, &whole);
        *value = (double)whole;
    } else if (PyFloat_CheckExact(bound) || Py_IS_TYPE(bound, &PyDoubleArrType_Type)) {
        *value = PyFloat_AS_DOUBLE(bound);
        *is_float = true;
    } else {
        return false;
    }
    return !overflow && fabs(*value) <= MOST_BOUND;
}

static bool holds(tl_dtype dtype, double whole) {
    const double values = ldexp(1, 8 * tl_itemsize(dtype));
    const double least = tl_dtypes[dtype].kind == 'u' ? 0 : -values / 2;
    return whole >= least && whole < least + values;
}

/* Works out the range as NumPy does: the first two elements are rounded to the dtype, and their
 * difference is the step. Returns false for what is left to NumPy, which includes every error. */
static bool plan_range(PyObject *const *bounds, tl_dtype dtype, tl_range *range, double *second) {
    double start = 0, stop, step = 1;
    bool is_float = false;
    if ((bounds[0] && !read_bound(bounds[0], &start, &is_float)) ||
        !read_bound(bounds[1], &stop, &is_float) ||
        (bounds[2] && !read_bound(bounds[2], &step, &is_float)) || step == 0)
        return false;
    if (dtype == TL_NO_DTYPE) dtype = is_float ? TL_FLOAT64 : TL_INT64;
    const double steps = (stop - start) / step;
    if (!tl_range_supports(dtype) || fabs(steps) > MOST_BOUND || (steps == 0 && stop != start))
        return false;
    *second = start + step;
    if (tl_is_integer(dtype) && (is_float || !holds(dtype, start) || !holds(dtype, *second)))
        return false;
    step = dtype == TL_FLOAT32 ? (float)*second - (float)start : *second - start;
    *range = (tl_range){dtype, steps > 0 ? (int64_t)ceil(steps) : 0, start, step, true};
    return true;
}

static bool fill_range(tl_py_state *state, const tl_range *range, char *data, bool is_new) {
    tl_py_work work;
    tl_py_begin(&work, range->count * tl_itemsize(range->dtype), is_new, 0);
    return tl_py_end(&work, state, tl_range_fill(range, data, work.interrupt, &work.error), "");
}

/* The formula may miss the first two floats by a rounding, or by the sign of a zero. */
static bool fill_arange(tl_py_state *state, const tl_range *range, double second, char *data,
                        bool is_new) {
    if (!fill_range(state, range, data, is_new)) return false;
    const double given[] = {range->start, second};
    for (int i = 0; i < 2 && i < range->count; i++) {
        if (range->dtype == TL_FLOAT32) ((float *)data)[i] = (float)given[i];
        if (range->dtype == TL_FLOAT64) ((double *)data)[i] = given[i];
    }
    return true;
}

static tl_tensor *arange_of(tl_py_request *r, const tl_range *range, double second) {
    tl_tensor *pin = NULL, *result;
    if (r->out && (!tl_py_check_writable(r->out) || !(pin = tl_py_pin(r->out)))) return NULL;
    if (pin && pin->ndim == 1 && pin->dims[0] == range->count && tl_py_is_contiguous(pin)) {
        const bool ok = fill_arange(r->state, range, second, tl_py_array(pin).data, false);
        Py_DECREF(pin);
        return ok ? (tl_tensor *)Py_NewRef(r->out) : NULL;
    }
    Py_XDECREF(pin);
    result = tl_py_new(r->state, range->dtype, 1, &range->count, false);
    if (result && !fill_arange(r->state, range, second, result->storage->data, true))
        Py_CLEAR(result);
    return tl_py_request_finish(r, result);
}

static tl_tensor *arange_by_numpy(tl_py_request *r, PyObject *const *bounds) {
    PyArray_Descr *descr = NULL;
    if ((r->out && !tl_py_check_writable(r->out)) ||
        (r->dtype != TL_NO_DTYPE && !(descr = tl_py_descr(r->state, r->dtype))))
        return NULL;
    PyObject *values = Py_BuildValue("(NOO)", bounds[0] ? Py_NewRef(bounds[0]) : PyLong_FromLong(0),
                                     bounds[1], bounds[2] ? bounds[2] : Py_None);
    tl_py_import import = {r->state, "arange", TL_COPY_FREELY, .hint = TL_NO_DTYPE};
    if (values) Py_SETREF(values, tl_py_plain(&import, values));
    if (values)
        Py_SETREF(values,
                  PyArray_ArangeObj(PyTuple_GET_ITEM(values, 0), PyTuple_GET_ITEM(values, 1),
                                    PyTuple_GET_ITEM(values, 2), descr));
    if (values) Py_SETREF(values, (PyObject *)tl_py_adopt(r->state, values));
    return tl_py_request_finish(r, (tl_tensor *)values);
}

static tl_tensor *arange(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {
        "arange", 0, 4, {"start", "stop", "step", "dtype", "device", "out"}};
    PyObject *values[6];
    tl_py_request r;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !tl_py_request_init(&r, PyModule_GetState(module), "arange", values + 3))
        return NULL;
    const bool has_stop = tl_py_given(values[1]);
    PyObject *bounds[] = {has_stop && tl_py_given(values[0]) ? values[0] : NULL, values[has_stop],
                          values[2]};
    if (!tl_py_given(bounds[1])) return tl_py_fail(PyExc_TypeError, "arange() needs a stop");
    tl_range range;
    double second;
    return plan_range(bounds, r.dtype, &range, &second) ? arange_of(&r, &range, second)
                                                        : arange_by_numpy(&r, bounds);
}

static tl_tensor *spaced(PyObject *module, PyObject *arguments) {
    tl_py_state *state = PyModule_GetState(module);
    tl_range range = {0};
    long long count;
    int is_float32;
    if (!PyArg_ParseTuple(arguments, "ddLp", &range.start, &range.step, &count, &is_float32))
        return NULL;
    range.count = count;
    range.dtype = is_float32 ? TL_FLOAT32 : TL_FLOAT64;
    tl_tensor *result = tl_py_new(state, range.dtype, 1, &range.count, false);
    if (result && !fill_range(state, &range, result->storage->data, true)) Py_CLEAR(result);
    return result;
}

static tl_tensor *eye(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {
        "eye", 1, 4, {"N", "M", "k", "dtype", "device", "out"}};
    PyObject *values[6];
    int64_t shape[2], offset = 0;
    tl_py_request r;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !tl_py_integer(values[0], &shape[0]) ||
        !tl_py_integer(values[tl_py_given(values[1])], &shape[1]) ||
        !tl_py_integer(values[2], &offset) ||
        !tl_py_request_init(&r, PyModule_GetState(module), "eye", values + 3))
        return NULL;
    tl_tensor *result =
        tl_py_new_zeros(r.state, r.dtype == TL_NO_DTYPE ? TL_FLOAT64 : r.dtype, 2, shape);
    if (!result) return NULL;
    tl_layout layout;
    tl_py_layout(result, &layout);
    tl_layout_diagonal(&layout, offset, 0, 1);
    tl_tensor *diagonal = tl_py_view(result, &layout);
    if (!diagonal || !tl_py_assign_object(diagonal, Py_True)) Py_CLEAR(result);
    Py_XDECREF(diagonal);
    return tl_py_request_finish(&r, result);
}

static PyMethodDef functions[] = {
    {"arange", TL_PY_FAST(arange),
     "arange(start=None, stop=None, step=1, dtype=None, *, device=None, out=None)\n--\n\nEvenly "
     "spaced values in [start, stop). arange(n) counts from 0."},
    {"eye", TL_PY_FAST(eye),
     "eye(N, M=None, k=0, dtype=None, *, device=None, out=None)\n--\n\nAn N x M matrix with ones "
     "on diagonal k and zeros elsewhere."},
    {"spaced", TL_PY_CAST(spaced), METH_VARARGS,
     "spaced(start, step, count, is_float32, /)\n--\n\nstart + i * step for each i, computed in "
     "float64."},
    {0},
};

const tl_py_family tl_py_ranges_family = {.functions = functions};
