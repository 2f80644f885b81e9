/* rand(), randn(), randint() and randperm(). The generators are NumPy's, and _seeds.py keeps the
 * default one. */
#include "core/random.h"

#include <numpy/random/bitgen.h>

#include "python/base/copying.h"
#include "python/base/work.h"
#include "python/exchange/convert.h"
#include "python/methods/create.h"
#include "python/methods/resize.h"

/* Up to this many values are those that a generator= would give through its own methods. */
enum { MOST_FROM_NUMPY = 1 << 18 };

typedef struct {
    PyObject *module;
    tl_py_state *state;
    const char *function;
    tl_random_request draw;
    tl_shape shape;
    tl_tensor *out;       /* borrowed; may be NULL */
    PyObject *generator;  /* borrowed; NULL for the default one */
    PyObject *low, *high; /* of randint, which owns them */
} request;

/* A source is a tuple with what it takes to draw a generator's words. */
enum { BIT_GENERATOR, CAPSULE, ACQUIRE, RELEASE };

static PyObject *source_of(PyObject *generator) {
    PyObject *bits = PyObject_GetAttrString(generator, "bit_generator");
    PyObject *capsule = bits ? PyObject_GetAttrString(bits, "capsule") : NULL;
    PyObject *lock = capsule ? PyObject_GetAttrString(bits, "lock") : NULL;
    PyObject *acquire = lock ? PyObject_GetAttrString(lock, "acquire") : NULL;
    PyObject *release = acquire ? PyObject_GetAttrString(lock, "release") : NULL;
    PyObject *source = release ? PyTuple_Pack(4, bits, capsule, acquire, release) : NULL;
    Py_XDECREF(release);
    Py_XDECREF(acquire);
    Py_XDECREF(lock);
    Py_XDECREF(capsule);
    Py_XDECREF(bits);
    return source;
}

/* A new reference to a member of the state, or NULL with no exception. */
static PyObject *get_member(PyObject *module, PyObject *const *member) {
    TL_PY_LOCK(module);
    return Py_XNewRef(*member);
}

static void set_member(PyObject *module, PyObject **member, PyObject *value) {
    TL_PY_LOCK(module);
    Py_XSETREF(*member, Py_XNewRef(value));
}

/* The request's generator once it is checked, or the default one. */
static PyObject *choose_generator(const request *r) {
    PyObject *choose = get_member(r->module, &r->state->choose_generator);
    if (!choose) return tl_py_fail(PyExc_RuntimeError, "tensorlib is not fully imported");
    Py_SETREF(choose, PyObject_CallOneArg(choose, r->generator ? r->generator : Py_None));
    return choose;
}

static PyObject *find_source(const request *r) {
    PyObject *found = r->generator ? NULL : get_member(r->module, &r->state->default_source);
    if (found) return found;
    found = choose_generator(r);
    if (found) Py_SETREF(found, source_of(found));
    return found;
}

static bool call_member(PyObject *source, int index) {
    PyObject *result = PyObject_CallNoArgs(PyTuple_GET_ITEM(source, index));
    Py_XDECREF(result);
    return result;
}

/* `target` is contiguous, and pinned or known to nobody else. The generator's own lock keeps any
 * two calls, ours or NumPy's, from getting the same words. */
static bool fill(const request *r, PyObject *source, tl_tensor *target, bool interruptible) {
    const bitgen_t *bits = PyCapsule_GetPointer(PyTuple_GET_ITEM(source, CAPSULE), "BitGenerator");
    if (!bits || !call_member(source, ACQUIRE)) return false;
    const tl_generator generator = {bits->next_uint64, bits->state};
    tl_random_request draw = r->draw;
    draw.dtype = target->dtype;
    draw.data = tl_py_array(target).data;
    draw.count = tl_py_count(target);
    if (draw.count <= TL_RANDOM_FEW) {
        tl_random_fill_few(&draw, generator);
        return call_member(source, RELEASE);
    }
    const tl_random_key key = tl_random_key_from(generator);
    if (!call_member(source, RELEASE)) return false;
    tl_py_work work;
    tl_py_begin(&work, tl_py_nbytes(target), interruptible, 0);
    const tl_status status = tl_random_fill(&draw, key, work.interrupt, &work.error);
    return tl_py_end(&work, r->state, status, r->function);
}

static tl_dtype drawn_dtype(const request *r) {
    const bool is_narrow = tl_itemsize(r->draw.dtype) < 4;
    return r->draw.distribution == TL_RANDOM_PERMUTATION && is_narrow ? TL_INT32 : r->draw.dtype;
}

static bool can_fill_in_place(const request *r, const tl_tensor *out) {
    return out->dtype == drawn_dtype(r) && tl_py_is_contiguous(out) &&
           tl_same_shape(out->ndim, out->dims, r->shape.ndim, r->shape.extents);
}

/* A new tensor of the values, or `out` with them. */
static tl_tensor *draw_in_core(const request *r) {
    PyObject *source = find_source(r);
    if (!source) return NULL;
    tl_tensor *pin = r->out ? tl_py_pin(r->out) : NULL, *result = NULL;
    if (pin && can_fill_in_place(r, pin)) {
        if (fill(r, source, pin, false)) result = (tl_tensor *)Py_NewRef(r->out);
    } else if (pin || !r->out) {
        Py_CLEAR(pin);
        result = tl_py_new(r->state, drawn_dtype(r), r->shape.ndim, r->shape.extents, false);
        if (result && !fill(r, source, result, true)) Py_CLEAR(result);
    }
    Py_XDECREF(pin);
    Py_DECREF(source);
    return result;
}

static bool is_for_numpy(const request *r) {
    const tl_dtype dtype = r->draw.dtype;
    if (!r->generator || tl_is_minifloat(dtype) || tl_dtypes[dtype].kind == 'c') return false;
    double count = 1; /* which cannot overflow */
    for (int axis = 0; axis < r->shape.ndim; axis++) {
        if (r->shape.extents[axis] <= 0) return false;
        count *= (double)r->shape.extents[axis];
    }
    return count <= MOST_FROM_NUMPY;
}

static PyObject *call_numpy(const request *r, PyObject *generator, PyObject *shape) {
    PyArray_Descr *descr = tl_py_descr(r->state, r->draw.dtype);
    if (!descr) return NULL;
    switch (r->draw.distribution) {
    case TL_RANDOM_UNIFORM: return PyObject_CallMethod(generator, "random", "OO", shape, descr);
    case TL_RANDOM_NORMAL:
        return PyObject_CallMethod(generator, "standard_normal", "OO", shape, descr);
    case TL_RANDOM_INTEGERS:
        return PyObject_CallMethod(generator, "integers", "OOOO", r->low, r->high, shape, descr);
    default: return PyObject_CallMethod(generator, "permutation", "O", PyTuple_GET_ITEM(shape, 0));
    }
}

static tl_tensor *draw_with_numpy(const request *r) {
    PyObject *generator = choose_generator(r);
    PyObject *shape = generator ? tl_py_tuple(r->shape.ndim, r->shape.extents) : NULL;
    PyObject *array = shape ? call_numpy(r, generator, shape) : NULL;
    tl_tensor *result = array ? tl_py_adopt(r->state, array) : NULL;
    Py_XDECREF(array);
    Py_XDECREF(shape);
    Py_XDECREF(generator);
    return result;
}

/* A failure leaves `out` as it was. */
static tl_tensor *draw(const request *r) {
    tl_tensor *values = is_for_numpy(r) ? draw_with_numpy(r) : draw_in_core(r);
    if (values && values->dtype != r->draw.dtype) /* a permutation */
        Py_SETREF(values, tl_py_clone(values, r->draw.dtype));
    if (!values || !r->out || values == r->out) return values;
    tl_py_resize_undo undo = {0};
    const bool ok = tl_py_begin_resize(r->out, &r->shape, &undo) && tl_py_assign(r->out, values);
    tl_py_end_resize(r->out, &undo, !ok);
    Py_DECREF(values);
    return ok ? (tl_tensor *)Py_NewRef(r->out) : NULL;
}

static void begin(request *r, PyObject *module, const char *function, tl_distribution what) {
    r->module = module;
    r->state = PyModule_GetState(module);
    r->function = function;
    r->draw = (tl_random_request){.distribution = what};
    r->shape.ndim = -1;
    r->out = NULL;
    r->generator = r->low = r->high = NULL;
}

/* Its shape is the request's if none was given. */
static bool take_out(request *r, tl_tensor *out) {
    r->out = out;
    TL_PY_SNAPSHOT(out, false);
    if (r->shape.ndim < 0) {
        r->shape.ndim = out->ndim;
        for (int axis = 0; axis < out->ndim; axis++) r->shape.extents[axis] = out->dims[axis];
    }
    return tl_py_check_writable(out);
}

/* `values` are the dtype, device, out and generator. */
static bool parse_options(request *r, PyObject *const *values, tl_dtype default_dtype) {
    tl_py_request asked;
    if (!tl_py_request_init(&asked, r->state, r->function, values) ||
        (asked.out && !take_out(r, asked.out)))
        return false;
    r->draw.dtype = asked.dtype == TL_NO_DTYPE ? default_dtype : asked.dtype;
    if (tl_py_given(values[3])) r->generator = values[3];
    if (r->shape.ndim < 0) r->shape.ndim = 0;
    return true;
}

static tl_tensor *floats(PyObject *module, const char *function, tl_distribution what, TL_PY_ARGS) {
    const tl_py_signature signature = {function, 0, 0, {"dtype", "device", "out", "generator"}};
    PyObject *values[4];
    request r;
    begin(&r, module, function, what);
    if (!tl_py_parse(&signature, args + nargs, 0, kwnames, values)) return NULL;
    if (nargs >= 2 && !PyIndex_Check(args[nargs - 1])) { /* that is the dtype */
        if (tl_py_given(values[0]))
            return tl_py_fail(PyExc_TypeError, "%s() got multiple values for argument 'dtype'",
                              function);
        values[0] = args[--nargs];
    }
    const tl_py_signature only_shape = {function, 1, 0, {"shape"}};
    PyObject *shape;
    if ((nargs && !tl_py_parse_with_list(&only_shape, args, nargs, NULL, &r.shape, &shape)) ||
        !parse_options(&r, values, TL_FLOAT64))
        return NULL;
    const tl_dtype_info *dtype = &tl_dtypes[r.draw.dtype];
    if ((dtype->kind != 'f' && dtype->kind != 'c') || tl_is_float8(r.draw.dtype))
        return tl_py_fail(PyExc_TypeError, "%s makes floats of 16 bits or more, not %s", function,
                          dtype->name);
    return draw(&r);
}

static tl_tensor *uniform(PyObject *module, TL_PY_ARGS) {
    return floats(module, "rand", TL_RANDOM_UNIFORM, args, nargs, kwnames);
}

static tl_tensor *normal(PyObject *module, TL_PY_ARGS) {
    return floats(module, "randn", TL_RANDOM_NORMAL, args, nargs, kwnames);
}

/* One that no dtype can hold may come out as another such. `number` is an int. */
static bool wide_integer(PyObject *number, __int128_t *result) {
    int overflow;
    *result = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (!overflow) return true;
    PyObject *bits = PyLong_FromLong(64);
    PyObject *upper = bits ? PyNumber_Rshift(number, bits) : NULL;
    if (upper) {
        const long long high = PyLong_AsLongLongAndOverflow(upper, &overflow);
        *result = (__int128_t)(overflow ? 2LL * overflow : high) * ((__int128_t)1 << 64) +
                  PyLong_AsUnsignedLongLongMask(number);
    }
    Py_XDECREF(bits);
    Py_XDECREF(upper);
    return upper;
}

/* Checks that the dtype holds all of [low, high). */
static bool take_bounds(request *r) {
    const tl_dtype_info *dtype = &tl_dtypes[r->draw.dtype];
    if (!tl_is_integer(r->draw.dtype) && r->draw.dtype != TL_BOOL)
        return tl_py_fail(PyExc_TypeError, "%s makes integers, not %s", r->function, dtype->name);
    __int128_t low, high;
    if (!wide_integer(r->low, &low) || !wide_integer(r->high, &high)) return false;
    const __int128_t count = dtype->kind == 'b' ? 2 : (__int128_t)1 << 8 * dtype->itemsize;
    const __int128_t least = dtype->kind == 'i' ? -count / 2 : 0;
    r->draw.low = (uint64_t)low;
    r->draw.range = (uint64_t)high - (uint64_t)low;
    if (low >= least && low < least + count && high <= least + count) return true;
    PyObject *one = PyLong_FromLong(1), *last = one ? PyNumber_Subtract(r->high, one) : NULL;
    if (last)
        PyErr_Format(PyExc_ValueError, "%s: %s cannot hold all of %S to %S", r->function,
                     dtype->name, r->low, last);
    Py_XDECREF(last);
    Py_XDECREF(one);
    return false;
}

/* `low` may be NULL for 0. Whatever happens, end with finish_integers(). */
static bool convert_bounds(request *r, PyObject *low, PyObject *high) {
    r->low = low ? PyNumber_Index(low) : PyLong_FromLong(0);
    r->high = r->low ? PyNumber_Index(high) : NULL;
    return r->high;
}

static tl_tensor *finish_integers(request *r, bool ok, PyObject *const *options) {
    tl_tensor *result =
        ok && parse_options(r, options, TL_INT64) && take_bounds(r) ? draw(r) : NULL;
    Py_XDECREF(r->low);
    Py_XDECREF(r->high);
    return result;
}

static bool check_order(const request *r) {
    const int is_less = PyObject_RichCompareBool(r->low, r->high, Py_LT);
    if (!is_less)
        PyErr_Format(PyExc_ValueError, "randint: low (%S) must be less than high (%S)", r->low,
                     r->high);
    return is_less > 0;
}

static tl_tensor *randint(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {
        "randint", 1, 4, {"low", "high", "size", "dtype", "device", "out", "generator"}};
    PyObject *values[7];
    if (!tl_py_parse(&signature, args, nargs, kwnames, values)) return NULL;
    PyObject *low = values[0], *high = values[1], *size = values[2];
    if (high && (PyTuple_Check(high) || PyList_Check(high)))
        return (tl_tensor *)PyErr_Format(
            PyExc_TypeError, "randint: high is one integer. For a shape, write size=%R", high);
    request r;
    begin(&r, module, "randint", TL_RANDOM_INTEGERS);
    const bool ok =
        (tl_py_given(high) ? convert_bounds(&r, low, high) : convert_bounds(&r, NULL, low)) &&
        check_order(&r) && (!tl_py_given(size) || tl_py_integers(size, &r.shape));
    return finish_integers(&r, ok, values + 3);
}

static tl_tensor *randperm(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {
        "randperm", 1, 1, {"n", "dtype", "device", "out", "generator"}};
    PyObject *values[5];
    if (!tl_py_parse(&signature, args, nargs, kwnames, values)) return NULL;
    request r;
    begin(&r, module, "randperm", TL_RANDOM_PERMUTATION);
    const bool ok = convert_bounds(&r, NULL, values[0]) && tl_py_integers(r.high, &r.shape);
    return finish_integers(&r, ok, values + 1);
}

static PyObject *set_generator_hook(PyObject *module, PyObject *hook) {
    tl_py_state *state = PyModule_GetState(module);
    set_member(module, &state->choose_generator, hook);
    Py_RETURN_NONE;
}

static PyObject *cache_default_generator(PyObject *module, PyObject *generator) {
    tl_py_state *state = PyModule_GetState(module);
    PyObject *source = NULL;
    if (generator != Py_None && !(source = source_of(generator))) return NULL;
    set_member(module, &state->default_source, source);
    Py_XDECREF(source);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"rand", TL_PY_FAST(uniform),
     "rand(*shape, dtype=None, device=None, out=None, generator=None)\n--\n\nValues spread evenly "
     "over [0, 1); float64 by default."},
    {"randn", TL_PY_FAST(normal),
     "randn(*shape, dtype=None, device=None, out=None, generator=None)\n--\n\nNormal values of "
     "mean 0 and variance 1; float64 by default."},
    {"randint", TL_PY_FAST(randint),
     "randint(low, high=None, size=None, dtype=None, *, device=None, out=None, "
     "generator=None)\n--\n\nIntegers spread evenly over [low, high), or [0, low); int64 by "
     "default."},
    {"randperm", TL_PY_FAST(randperm),
     "randperm(n, *, dtype=None, device=None, out=None, generator=None)\n--\n\nThe integers 0 to "
     "n - 1 in random order; int64 by default."},
    {"set_generator_hook", set_generator_hook, METH_O,
     "set_generator_hook(hook, /)\n--\n\nhook checks a generator=, or gives the default one for "
     "None."},
    {"cache_default_generator", cache_default_generator, METH_O,
     "cache_default_generator(generator, /)\n--\n\nUse it without asking the hook. None ends "
     "that."},
    {0},
};

const tl_py_family tl_py_random_family = {.functions = functions};
