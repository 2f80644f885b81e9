/* The work of tensorlib.Ragged and pack(), on a tensor of values and one of offsets. */
#include "core/copy.h"
#include "core/packing.h"
#include "python/base/work.h"
#include "python/methods/selection.h"

/* The rows that one call works on. */
typedef struct {
    tl_py_state *state;
    tl_tensor *values; /* a pin */
    tl_runs runs;
} selection;

static tl_tensor *pin_offsets(tl_py_state *state, PyObject *object) {
    tl_tensor *pin = tl_py_pin_argument(state, object);
    if (!pin) return NULL;
    const tl_array array = tl_py_array(pin);
    if (array.dtype == TL_INT64 && array.ndim == 1 && array.shape[0] && tl_array_is_aligned(&array))
        return pin;
    Py_DECREF(pin);
    return tl_py_fail(PyExc_ValueError, "the offsets must be a vector of at least one int64");
}

static tl_tensor *pin_rows(tl_py_state *state, PyObject *object) {
    tl_tensor *index = tl_py_index_array(state, object, PyExc_IndexError);
    tl_tensor *pin = index ? tl_py_pin(index) : NULL;
    Py_XDECREF(index);
    if (pin && (pin->ndim != 1 || pin->dtype == TL_BOOL))
        Py_SETREF(pin, tl_py_fail(PyExc_IndexError,
                                  "rows are picked by a vector of integers, not by shape %s of %s",
                                  tl_py_shape_text(pin).text, tl_dtypes[pin->dtype].name));
    return pin;
}

static bool locate(selection *s, const tl_tensor *offsets, const tl_tensor *rows) {
    if (s->values->ndim == 0 || s->values->ndim == TL_MAX_DIMS)
        return tl_py_fail(PyExc_ValueError, "the values must have from 1 to %d axes",
                          TL_MAX_DIMS - 1);
    const tl_array all = tl_py_array(offsets), picked = rows ? tl_py_array(rows) : all;
    tl_py_work work;
    tl_py_begin(&work, tl_array_nbytes(&picked), true, 0);
    const tl_status status = tl_ragged_locate(&s->runs, &all, s->values->dims[0],
                                              rows ? &picked : NULL, work.interrupt, &work.error);
    return tl_py_end(&work, s->state, status, "");
}

/* `rows` is None for all of them. Call release() whether or not this fails. */
static bool select_rows(selection *s, PyObject *values, PyObject *offsets, PyObject *rows) {
    tl_tensor *picked = rows == Py_None ? NULL : pin_rows(s->state, rows);
    tl_tensor *all = picked || rows == Py_None ? pin_offsets(s->state, offsets) : NULL;
    s->values = all ? tl_py_pin_argument(s->state, values) : NULL;
    const bool ok = s->values && locate(s, all, picked);
    Py_XDECREF(all);
    Py_XDECREF(picked);
    return ok;
}

static void release(selection *s) {
    tl_block_free(&s->runs.block);
    Py_XDECREF(s->values);
}

/* The shape of the values, with `leading` in the place of their first axis. */
static tl_shape result_shape(const selection *s, int count, const int64_t *leading) {
    tl_shape shape = {.ndim = count + s->values->ndim - 1};
    for (int axis = 0; axis < shape.ndim; axis++)
        shape.extents[axis] = axis < count ? leading[axis] : s->values->dims[axis - count + 1];
    return shape;
}

/* Fills `result`, which is contiguous and has `count` elements. `fill` is a pin, or NULL. */
static bool copy_runs(const selection *s, const tl_tensor *result, int64_t count,
                      const tl_tensor *fill, bool interruptible) {
    tl_tensor *pin = tl_py_pin(result);
    if (!pin) return false;
    const tl_array target = tl_py_array(pin), values = tl_py_array(s->values);
    const int64_t items = tl_count(values.ndim - 1, values.shape + 1);
    if (tl_py_count(pin) != count * items || !tl_array_is_contiguous(&target)) {
        Py_DECREF(pin);
        return tl_py_fail(PyExc_RuntimeError, "another thread has resized out");
    }
    tl_py_work work;
    tl_py_begin(&work, tl_array_nbytes(&target), interruptible,
                tl_cast_flags(target.dtype, values.dtype));
    const tl_status status =
        tl_runs_copy(target.data, target.dtype, count, &values, &s->runs,
                     fill ? tl_py_array(fill).data : NULL, work.interrupt, &work.error);
    const bool ok = tl_py_end(&work, s->state, status, "cast");
    Py_DECREF(pin);
    return ok;
}

static PyObject *check_offsets(PyObject *module, PyObject *args) {
    tl_py_state *state = PyModule_GetState(module);
    PyObject *offsets;
    long long total, first_row = 0;
    if (!PyArg_ParseTuple(args, "OL|L", &offsets, &total, &first_row)) return NULL;
    tl_tensor *pin = pin_offsets(state, offsets);
    if (!pin) return NULL;
    const tl_array array = tl_py_array(pin);
    tl_py_work work;
    tl_py_begin(&work, tl_array_nbytes(&array), true, 0);
    const tl_status status = tl_ragged_check(&array, total, first_row, work.interrupt, &work.error);
    const bool ok = tl_py_end(&work, state, status, "");
    Py_DECREF(pin);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static tl_tensor *joined_offsets(selection *s) {
    tl_tensor *offsets = tl_py_new(s->state, TL_INT64, 1, &(int64_t){s->runs.count + 1}, false);
    if (!offsets) return NULL;
    tl_py_work work;
    tl_py_begin(&work, tl_py_nbytes(offsets), false, 0);
    const tl_status status = tl_runs_join(&s->runs, (int64_t *)offsets->storage->data, &work.error);
    if (!tl_py_end(&work, s->state, status, "")) Py_CLEAR(offsets);
    return offsets;
}

static PyObject *taken(selection *s, tl_dtype dtype) {
    if (dtype == TL_NO_DTYPE) dtype = s->values->dtype;
    tl_tensor *offsets =
        tl_py_warn_of_cast(s->state, dtype, s->values->dtype) ? joined_offsets(s) : NULL;
    if (!offsets) return NULL;
    const int64_t total = ((int64_t *)offsets->storage->data)[s->runs.count];
    const tl_shape shape = result_shape(s, 1, &total);
    tl_tensor *values = tl_py_new(s->state, dtype, shape.ndim, shape.extents, false);
    PyObject *pair =
        values && copy_runs(s, values, total, NULL, true) ? PyTuple_Pack(2, values, offsets) : NULL;
    Py_XDECREF(values);
    Py_DECREF(offsets);
    return pair;
}

static PyObject *take_rows(PyObject *module, PyObject *args) {
    PyObject *values, *offsets, *rows, *spelling;
    tl_dtype dtype = TL_NO_DTYPE;
    if (!PyArg_ParseTuple(args, "OOOO", &values, &offsets, &rows, &spelling) ||
        !tl_py_dtype_argument(spelling, &dtype))
        return NULL;
    selection s = {.state = PyModule_GetState(module)};
    PyObject *result = select_rows(&s, values, offsets, rows) ? taken(&s, dtype) : NULL;
    release(&s);
    return result;
}

/* How rows are to be put into a dense result. */
typedef struct {
    const char *function;
    bool may_split;
    int64_t length; /* or -1, for that of the longest row */
    tl_overflow overflow;
    tl_tensor *fill; /* a pin of one item, in the result's dtype */
} fitting;

static bool parse_overflow(fitting *f, PyObject *word) {
    static const char *const WORDS[] = {"raise", "truncate", "truncate_left", "split"};
    for (int i = 0; i < TL_OVERFLOW_SPLIT + f->may_split; i++) {
        f->overflow = (tl_overflow)i;
        if (tl_py_is_text(word, WORDS[i])) return true;
    }
    return PyErr_Format(
        PyExc_ValueError, "%s: overflow is 'raise', 'truncate'%s, not %R", f->function,
        f->may_split ? ", 'truncate_left' or 'split'" : " or 'truncate_left'", word);
}

/* After success the caller releases `f->fill`. */
static bool parse_fitting(fitting *f, tl_py_state *state, PyObject *length, PyObject *overflow,
                          PyObject *fill) {
    f->length = -1;
    if (length != Py_None || f->may_split) {
        if (!tl_py_integer(length, &f->length)) return false;
        if (f->length < f->may_split)
            return tl_py_fail(PyExc_ValueError, "%s: length must be at least %d, not %lld",
                              f->function, f->may_split, (long long)f->length);
    }
    f->fill = parse_overflow(f, overflow) ? tl_py_pin_argument(state, fill) : NULL;
    if (f->fill && f->fill->ndim)
        Py_SETREF(f->fill, tl_py_fail(PyExc_ValueError, "%s: value is one number", f->function));
    return f->fill;
}

static bool fit_rows(selection *s, fitting *f) {
    if (f->length < 0) f->length = tl_runs_longest(&s->runs);
    const tl_run *run = tl_runs_truncate(&s->runs, f->length, f->overflow);
    if (!run || f->overflow == TL_OVERFLOW_SPLIT) return true;
    return tl_py_fail(PyExc_ValueError,
                      "%s: row %lld has %lld elements, which is too long for length %lld. Pass a "
                      "length of at least %lld, %sor overflow='truncate' to cut such rows",
                      f->function, (long long)run->row, (long long)run->length,
                      (long long)f->length, (long long)tl_runs_longest(&s->runs),
                      f->may_split ? "overflow='split' to keep every element, " : "");
}

/* Returns 1 if the result must be made on the side and then copied to out; else 0, or -1. */
static int needs_temporary(const selection *s, const fitting *f, const tl_py_out *out) {
    if (!out->tensor) return 0;
    if (!tl_py_out_check_cast(out, s->values->dtype, NPY_SAME_KIND_CASTING)) return -1;
    const int flags = tl_cast_flags(f->fill->dtype, s->values->dtype);
    const int may_raise = tl_py_cast_may_raise(s->state, flags, INT64_MAX);
    if (may_raise) return may_raise;
    return out->tensor->dtype != f->fill->dtype || !tl_py_is_contiguous(out->tensor) ||
           tl_py_out_may_overlap(out, s->values) || tl_py_out_may_overlap(out, f->fill);
}

static tl_tensor *padded(selection *s, fitting *f, bool at_end, tl_py_out *out) {
    if (!fit_rows(s, f) || !tl_py_warn_of_cast(s->state, f->fill->dtype, s->values->dtype))
        return NULL;
    const int use_temporary = needs_temporary(s, f, out);
    if (use_temporary < 0) return NULL;
    const tl_shape shape = result_shape(s, 2, (int64_t[]){s->runs.count, f->length});
    tl_tensor *result =
        tl_py_out_target(out, s->state, f->fill->dtype, shape.ndim, shape.extents, use_temporary);
    if (!result) return NULL;
    tl_runs_align(&s->runs, f->length, at_end);
    if (!copy_runs(s, result, s->runs.count * f->length, f->fill, result != out->tensor))
        Py_CLEAR(result);
    return result;
}

static PyObject *pad_rows(PyObject *module, PyObject *args) {
    PyObject *values, *offsets, *rows, *fill, *length, *overflow, *side, *given, *result = NULL;
    selection s = {.state = PyModule_GetState(module)};
    fitting f = {0};
    if (!PyArg_ParseTuple(args, "sOOOOOOOO", &f.function, &values, &offsets, &rows, &fill, &length,
                          &overflow, &side, &given))
        return NULL;
    const bool at_end = tl_py_is_text(side, "left");
    if (!at_end && !tl_py_is_text(side, "right"))
        return PyErr_Format(PyExc_ValueError, "%s: side is 'right' or 'left', not %R", f.function,
                            side);
    if (!parse_fitting(&f, s.state, length, overflow, fill)) return NULL;
    tl_py_out out;
    if (select_rows(&s, values, offsets, rows) && tl_py_out_init(&out, s.state, f.function, given))
        result = tl_py_out_finish(&out, padded(&s, &f, at_end, &out));
    release(&s);
    Py_DECREF(f.fill);
    return result;
}

static bool label(const selection *s, const tl_tensor *positions, const tl_tensor *rows) {
    const tl_array first = tl_py_array(positions), second = tl_py_array(rows);
    tl_py_work work;
    tl_py_begin(&work, tl_array_nbytes(&first), true, 0);
    const tl_status status = tl_pack_label(&first, &second, &s->runs, work.interrupt, &work.error);
    return tl_py_end(&work, s->state, status, "");
}

static PyObject *packed(selection *s, const fitting *f) {
    const tl_dtype labels = tl_max(s->runs.count, f->length) > INT32_MAX ? TL_INT64 : TL_INT32;
    int64_t dense[2] = {0, f->length};
    tl_py_work work;
    tl_py_begin(&work, tl_max(s->runs.block.nbytes, tl_py_nbytes(s->values)), false, 0);
    const tl_status status = tl_pack(&s->runs, f->length, &dense[0], &work.error);
    if (!tl_py_end(&work, s->state, status, "")) return NULL;
    const tl_shape shape = result_shape(s, 2, dense);
    tl_tensor *values = tl_py_new(s->state, f->fill->dtype, shape.ndim, shape.extents, false);
    tl_tensor *positions = values ? tl_py_new(s->state, labels, 2, dense, false) : NULL;
    tl_tensor *rows = positions ? tl_py_new(s->state, labels, 2, dense, false) : NULL;
    const bool ok = rows && copy_runs(s, values, dense[0] * dense[1], f->fill, true) &&
                    label(s, positions, rows);
    PyObject *result = ok ? PyTuple_Pack(3, values, positions, rows) : NULL;
    Py_XDECREF(rows);
    Py_XDECREF(positions);
    Py_XDECREF(values);
    return result;
}

static PyObject *pack_rows(PyObject *module, PyObject *args) {
    PyObject *values, *offsets, *fill, *length, *overflow;
    selection s = {.state = PyModule_GetState(module)};
    fitting f = {.function = "pack", .may_split = true};
    if (!PyArg_ParseTuple(args, "OOOOO", &values, &offsets, &fill, &length, &overflow) ||
        !parse_fitting(&f, s.state, length, overflow, fill))
        return NULL;
    PyObject *result =
        select_rows(&s, values, offsets, Py_None) && fit_rows(&s, &f) ? packed(&s, &f) : NULL;
    release(&s);
    Py_DECREF(f.fill);
    return result;
}

static PyMethodDef functions[] = {
    {"check_offsets", check_offsets, METH_VARARGS,
     "check_offsets(offsets, total, first_row=0, /)\n--\n\nRaise ValueError if they descend, or "
     "leave the range "
     "from 0 to total."},
    {"take_rows", take_rows, METH_VARARGS,
     "take_rows(values, offsets, rows, dtype, /)\n--\n\nThe values and offsets of some rows. Only "
     "the offsets of those rows need be in order."},
    {"pad_rows", pad_rows, METH_VARARGS,
     "pad_rows(function, values, offsets, rows, fill, length, overflow, side, out, /)\n--\n\nSome "
     "rows, or all, as a dense tensor of fill's dtype."},
    {"pack_rows", pack_rows, METH_VARARGS,
     "pack_rows(values, offsets, fill, length, overflow, /)\n--\n\nThe values, positions and rows "
     "of pack()."},
    {0},
};

const tl_py_family tl_py_ragged_family = {.functions = functions};
