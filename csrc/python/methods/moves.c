/* The work of tile(), repeat(), roll(), pad(), tril() and triu(). tensorlib/_math/ has their
 * signatures, and brings their rarer arguments into the forms that these take. */
#include "core/moves.h"

#include <stdlib.h>

#include "core/copy.h"
#include "core/diagonals.h"
#include "core/repeat.h"
#include "core/views.h"
#include "python/base/copying.h"
#include "python/base/work.h"
#include "python/exchange/convert.h"
#include "python/methods/places.h"

typedef struct {
    tl_py_state *state;
    tl_tensor *pin, *result;
    tl_layout source; /* the pin's, or another view of it */
    tl_shape shape;   /* the result's; at first the pin's */
    tl_py_work work;
    tl_move move;
} request;

/* Pins the first of `expected` arguments. */
static bool begin(request *r, PyObject *module, PyObject *const *args, Py_ssize_t nargs,
                  int expected) {
    r->state = PyModule_GetState(module);
    r->pin = r->result = NULL;
    if (nargs != expected) {
        tl_py_fail(PyExc_TypeError, "expected %d arguments, got %zd", expected, nargs);
        return false;
    }
    r->pin = tl_py_pinned_operand(r->state, args[0], TL_NO_DTYPE);
    if (!r->pin) return false;
    tl_py_layout(r->pin, &r->source);
    r->shape.ndim = r->source.ndim;
    for (int axis = 0; axis < r->source.ndim; axis++)
        r->shape.extents[axis] = r->source.shape[axis];
    return true;
}

/* Makes the result. If there is anything to move, it returns true, and end_move() must follow. */
static bool begin_move(request *r) {
    r->result = tl_py_new(r->state, r->source.dtype, r->shape.ndim, r->shape.extents, false);
    if (!r->result || tl_py_count(r->result) == 0) return false;
    r->move.target = tl_py_array(r->result);
    r->move.source = tl_array_at(r->pin->storage->data, &r->source);
    tl_py_begin(&r->work, tl_py_nbytes(r->result), true, 0);
    r->move.interrupt = r->work.interrupt;
    r->move.error = &r->work.error;
    return true;
}

static void end_move(request *r, tl_status status) {
    if (!tl_py_end(&r->work, r->state, status, "copy")) Py_CLEAR(r->result);
}

static tl_tensor *finish(request *r) {
    Py_XDECREF(r->pin);
    return r->result;
}

static bool fail_too_big(const char *function) {
    return tl_py_fail(PyExc_ValueError, "%s: the result is too big", function);
}

static bool multiply_extent(request *r, const char *function, int axis, int64_t count) {
    if (count < 0)
        return tl_py_fail(PyExc_ValueError, "%s: a count cannot be negative, but it is %lld",
                          function, (long long)count);
    return !__builtin_mul_overflow(r->source.shape[axis], count, &r->shape.extents[axis]) ||
           fail_too_big(function);
}

static bool shape_tiled(request *r, const tl_shape *counts) {
    tl_error cannot_fail;
    while (r->source.ndim < counts->ndim) tl_layout_insert_axis(&r->source, 0, &cannot_fail);
    r->shape.ndim = r->source.ndim;
    for (int axis = 0; axis < r->shape.ndim; axis++) {
        const int given = axis - (r->shape.ndim - counts->ndim);
        if (!multiply_extent(r, "tile", axis, given < 0 ? 1 : counts->extents[given])) return false;
    }
    return true;
}

static tl_tensor *tiled(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    request r;
    tl_shape counts;
    if (begin(&r, module, args, nargs, 2) && tl_py_integers(args[1], &counts) &&
        shape_tiled(&r, &counts) && begin_move(&r))
        end_move(&r, tl_move_repeated(&r.move, false));
    return finish(&r);
}

static void repeat_evenly(request *r, int axis, int64_t count) {
    if (multiply_extent(r, "repeat", axis, count) && begin_move(r))
        end_move(r, tl_move_repeated(&r->move, true));
}

static void repeat_unevenly(request *r, int axis, const int64_t *counts) {
    Py_SETREF(r->pin, tl_py_pin_packed(r->pin, r->pin->dtype));
    if (!r->pin) return;
    tl_py_layout(r->pin, &r->source);
    tl_repeats repeats;
    tl_error error;
    if (tl_repeats_init(&repeats, counts, r->source.shape[axis], &error)) {
        tl_py_raise(r->state, &error);
    } else {
        r->shape.extents[axis] = repeats.total;
        if (begin_move(r)) end_move(r, tl_move_repeated_by(&r->move, axis, &repeats));
    }
    free(repeats.starts);
}

static bool check_counts(const tl_tensor *counts, int64_t extent) {
    const int64_t length = tl_py_count(counts);
    if (length && (tl_dtypes[counts->dtype].kind == 'f' || tl_dtypes[counts->dtype].kind == 'c'))
        return tl_py_fail(PyExc_TypeError, "repeat: counts must be integers, not %s",
                          tl_dtypes[counts->dtype].name);
    return (counts->ndim <= 1 && (length == 1 || length == extent)) ||
           tl_py_fail(PyExc_ValueError,
                      "repeat: counts of shape %s cannot be broadcast to an axis of extent %lld",
                      tl_py_shape_text(counts).text, (long long)extent);
}

static void repeat_by_tensor(request *r, int axis, PyObject *object) {
    tl_tensor *steady = tl_py_pinned_operand(r->state, object, TL_NO_DTYPE), *counts = NULL;
    if (steady && check_counts(steady, r->source.shape[axis]))
        counts = tl_py_pin_packed(steady, TL_INT64);
    if (counts) {
        const int64_t *numbers = (const int64_t *)tl_py_array(counts).data;
        if (tl_py_count(counts) == 1)
            repeat_evenly(r, axis, *numbers);
        else
            repeat_unevenly(r, axis, numbers);
    }
    Py_XDECREF(counts);
    Py_XDECREF(steady);
}

static tl_tensor *repeated(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    request r;
    int64_t count, given_axis;
    int axis;
    if (!begin(&r, module, args, nargs, 3) || !tl_py_integer(args[2], &given_axis) ||
        !tl_py_axis(r.state, "repeat", given_axis, r.source.ndim, &axis))
        return finish(&r);
    if (!PyLong_CheckExact(args[1]))
        repeat_by_tensor(&r, axis, args[1]);
    else if (tl_py_integer(args[1], &count))
        repeat_evenly(&r, axis, count);
    return finish(&r);
}

/* Adds up the shifts of each axis, from a tuple of shifts and one of axes. */
static bool read_shifts(request *r, PyObject *steps, PyObject *axes, int64_t *shifts) {
    if (!PyTuple_Check(steps) || !PyTuple_Check(axes) ||
        PyTuple_GET_SIZE(steps) != PyTuple_GET_SIZE(axes))
        return tl_py_fail(PyExc_TypeError, "expected two tuples of one length");
    for (int axis = 0; axis < r->source.ndim; axis++) shifts[axis] = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(axes); i++) {
        int64_t given_axis, step;
        int axis;
        if (!tl_py_integer(PyTuple_GET_ITEM(axes, i), &given_axis) ||
            !tl_py_axis(r->state, "roll", given_axis, r->source.ndim, &axis))
            return false;
        const int64_t extent = tl_max(r->source.shape[axis], 1);
        PyObject *modulus = PyLong_FromLongLong(extent); /* a shift may have any size */
        PyObject *rest = modulus ? PyNumber_Remainder(PyTuple_GET_ITEM(steps, i), modulus) : NULL;
        const bool ok = rest && tl_py_integer(rest, &step);
        Py_XDECREF(rest);
        Py_XDECREF(modulus);
        if (!ok) return false;
        shifts[axis] = (int64_t)(((uint64_t)shifts[axis] + (uint64_t)step) % (uint64_t)extent);
    }
    return true;
}

static tl_tensor *rolled(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    request r;
    int64_t shifts[TL_MAX_DIMS];
    if (begin(&r, module, args, nargs, 3) && read_shifts(&r, args[1], args[2], shifts) &&
        begin_move(&r))
        end_move(&r, tl_move_rolled(&r.move, shifts));
    return finish(&r);
}

/* A vector stands for the square matrix that has it in each row. */
static bool shape_matrices(request *r, const char *function) {
    if (r->source.ndim == 0)
        return tl_py_fail(PyExc_TypeError, "%s needs at least 1 dimension", function);
    if (r->source.ndim > 1) return true;
    tl_error error;
    r->shape.extents[r->shape.ndim++] = r->shape.extents[0];
    return !tl_layout_broadcast(&r->source, 2, r->shape.extents, &error) ||
           tl_py_raise(r->state, &error);
}

static tl_tensor *triangle(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    request r;
    if (!begin(&r, module, args, nargs, 3)) return NULL;
    const bool is_upper = args[2] == Py_True;
    const int64_t k = PyNumber_AsSsize_t(args[1], NULL); /* clips what is too large */
    if ((k != -1 || !PyErr_Occurred()) && shape_matrices(&r, is_upper ? "triu" : "tril") &&
        begin_move(&r))
        end_move(&r,
                 tl_move_diagonals(&r.move, is_upper ? k : INT64_MIN, is_upper ? INT64_MAX : k));
    return finish(&r);
}

/* What goes before and after each axis, from a number, a pair, or one of those for each. */
static bool read_pairs(request *r, const char *name, tl_tensor *given, tl_dtype dtype, void *to) {
    tl_tensor *cast = tl_py_safe_source(given, dtype, true), *pin = cast ? tl_py_pin(cast) : NULL;
    Py_XDECREF(cast);
    if (!pin) return false;
    const int64_t size = tl_itemsize(dtype);
    const tl_array pairs = {to, dtype, 2, (int64_t[]){r->source.ndim, 2},
                            (int64_t[]){2 * size, size}};
    tl_array from = tl_py_array(pin);
    tl_error error;
    bool ok = tl_py_fit_source(&from, 2, pairs.shape);
    if (!ok) {
        PyErr_Clear();
        tl_py_fail(PyExc_ValueError, "pad: %s of shape %s does not give a pair for each of %d axes",
                   name, tl_py_shape_text(pin).text, r->source.ndim);
    } else if (tl_copy(&pairs, &from, NULL, &error)) {
        ok = tl_py_raise(r->state, &error);
    }
    Py_DECREF(pin);
    return ok;
}

static bool read_widths(request *r, PyObject *object, int64_t *widths) {
    tl_tensor *given = tl_py_operand(r->state, object, TL_NO_DTYPE);
    if (!given) return false;
    const char kind = tl_dtypes[given->dtype].kind;
    const bool ok = kind == 'i' || kind == 'u'
                        ? read_pairs(r, "pad_width", given, TL_INT64, widths)
                        : tl_py_fail(PyExc_TypeError, "pad: pad_width must be integers, not %s",
                                     tl_dtypes[given->dtype].name) != NULL;
    Py_DECREF(given);
    return ok;
}

static bool read_values(request *r, PyObject *object, char *values) {
    tl_tensor *given = tl_py_operand(r->state, object, r->source.dtype);
    const bool ok = given && read_pairs(r, "constant_values", given, r->source.dtype, values);
    Py_XDECREF(given);
    return ok;
}

static const char *const MODES[] = {"empty", "constant", "edge", "reflect", "symmetric", "wrap"};

static bool read_mode(PyObject *name, tl_pad_mode *mode) {
    for (*mode = TL_PAD_EMPTY; *mode <= TL_PAD_WRAP; ++*mode)
        if (tl_py_is_text(name, MODES[*mode])) return true;
    return PyErr_Format(PyExc_ValueError, "pad: mode %R is unknown", name);
}

static bool shape_padded(request *r, const int64_t *widths, tl_pad_mode mode) {
    for (int axis = 0; axis < r->shape.ndim; axis++) {
        const int64_t before = widths[2 * axis], after = widths[2 * axis + 1];
        int64_t *extent = &r->shape.extents[axis];
        if (before < 0 || after < 0)
            return tl_py_fail(PyExc_ValueError,
                              "pad: widths cannot be negative, but those of axis %d are %s", axis,
                              tl_tuple(2, &widths[2 * axis]).text);
        if (*extent == 0 && (before || after) && mode > TL_PAD_CONSTANT)
            return tl_py_fail(PyExc_ValueError,
                              "pad: mode '%s' cannot extend axis %d, which is empty", MODES[mode],
                              axis);
        if (__builtin_add_overflow(*extent, before, extent) ||
            __builtin_add_overflow(*extent, after, extent))
            return fail_too_big("pad");
    }
    return true;
}

static tl_tensor *padded(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    request r;
    tl_pad_mode mode;
    int64_t widths[2 * TL_MAX_DIMS];
    char values[2 * TL_MAX_DIMS * TL_MAX_ITEMSIZE];
    if (begin(&r, module, args, nargs, 4) && read_widths(&r, args[1], widths) &&
        read_mode(args[2], &mode) && shape_padded(&r, widths, mode) &&
        (mode != TL_PAD_CONSTANT || read_values(&r, args[3], values)) && begin_move(&r))
        end_move(&r, tl_move_padded(&r.move, widths, mode, values));
    return finish(&r);
}

static PyMethodDef functions[] = {
    {"tiled", TL_PY_CAST(tiled), METH_FASTCALL, "tiled(x, counts, /)\n--\n\nThe work of tile()."},
    {"repeated", TL_PY_CAST(repeated), METH_FASTCALL,
     "repeated(x, counts, axis, /)\n--\n\nThe work of repeat()."},
    {"rolled", TL_PY_CAST(rolled), METH_FASTCALL,
     "rolled(x, shifts, axes, /)\n--\n\nThe work of roll()."},
    {"triangle", TL_PY_CAST(triangle), METH_FASTCALL,
     "triangle(x, k, is_upper, /)\n--\n\nThe work of tril() and triu()."},
    {"padded", TL_PY_CAST(padded), METH_FASTCALL,
     "padded(x, widths, mode, values, /)\n--\n\nThe work of pad()."},
    {0},
};

const tl_py_family tl_py_moves_family = {.functions = functions};
