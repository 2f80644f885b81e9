/* Counting, finding, reading and writing where a mask is true. */
#include "python/methods/masks.h"

#include <float.h>
#include <math.h>

#include "python/base/copying.h"
#include "python/base/work.h"
#include "python/exchange/convert.h"

bool tl_py_count_mask(tl_mask_counts *counts, const tl_tensor *mask) {
    const tl_array flags = tl_py_array(mask);
    tl_py_work work;
    tl_py_begin(&work, tl_array_nbytes(&flags), true, 0);
    const tl_status status = tl_count_mask(counts, &flags, work.interrupt, &work.error);
    return tl_py_end(&work, mask->state, status, NULL);
}

tl_tensor *tl_py_compress(const tl_tensor *source, const tl_tensor *mask) {
    tl_mask_counts counts;
    tl_tensor *pin = tl_py_count_mask(&counts, mask) ? tl_py_pin(source) : NULL;
    tl_tensor *result = pin ? tl_py_new(pin->state, pin->dtype, 1, &counts.total, false) : NULL;
    if (result) {
        const tl_array from = tl_py_array(pin), flags = tl_py_array(mask);
        tl_py_work work;
        tl_py_begin(&work, tl_array_nbytes(&from), true, 0);
        const tl_status status =
            tl_compress(result->storage->data, &from, &flags, &counts, work.interrupt, &work.error);
        if (!tl_py_end(&work, pin->state, status, NULL)) Py_CLEAR(result);
    }
    Py_XDECREF(pin);
    return result;
}

static bool broadcasts_to(const tl_tensor *tensor, const tl_tensor *target) {
    const int added = target->ndim - tensor->ndim;
    bool fits = added >= 0;
    for (int axis = 0; fits && axis < tensor->ndim; axis++)
        fits = tensor->dims[axis] == 1 || tensor->dims[axis] == target->dims[added + axis];
    return fits;
}

static int copy_pinned_where(const tl_tensor *to, const tl_tensor *from, const tl_tensor *mask) {
    const tl_array target = tl_py_array(to);
    if (!broadcasts_to(from, to) || !broadcasts_to(mask, to) ||
        tl_array_may_overlap_itself(&target))
        return 0;
    tl_py_work work;
    tl_py_begin(&work, tl_array_nbytes(&target), false, 0);
    const tl_status status =
        tl_copy_where(&target, tl_py_array(from), tl_py_array(mask), &work.error);
    return tl_py_end(&work, to->state, status, NULL) ? 1 : -1;
}

int tl_py_copy_where(const tl_tensor *target, const tl_tensor *source, const tl_tensor *mask) {
    tl_tensor *to = tl_py_pin(target), *from = to ? tl_py_pin(source) : NULL;
    tl_tensor *flags = from ? tl_py_pin(mask) : NULL;
    const int done = flags ? copy_pinned_where(to, from, flags) : -1;
    Py_XDECREF(flags);
    Py_XDECREF(from);
    Py_XDECREF(to);
    return done;
}

/* True for a Python number that `dtype` takes with no change of kind and no overflow to infinity.
 */
static bool suits(PyObject *value, tl_dtype dtype) {
    if (tl_is_float8(dtype)) return false;
    if (PyBool_Check(value)) return true;
    const bool is_int = PyLong_CheckExact(value);
    if (tl_dtypes[dtype].kind != 'f') return is_int && tl_is_integer(dtype);
    if (!is_int && !PyFloat_CheckExact(value)) return false;
    int overflow = 0;
    const double number =
        is_int ? (double)PyLong_AsLongAndOverflow(value, &overflow) : PyFloat_AS_DOUBLE(value);
    const double most = dtype == TL_FLOAT16    ? 65504
                        : dtype == TL_BFLOAT16 ? 0x1.fep127
                        : dtype == TL_FLOAT32  ? FLT_MAX
                                               : DBL_MAX;
    return !overflow && (!isfinite(number) || fabs(number) <= most);
}

static bool is_array(const tl_py_state *state, PyObject *object) {
    return tl_py_is_tensor(state, object) || PyArray_CheckExact(object);
}

static PyObject *copy_where(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    tl_py_state *state = PyModule_GetState(module);
    if (nargs != 3) return tl_py_fail(PyExc_TypeError, "copy_where() takes 3 arguments");
    tl_tensor *target = (tl_tensor *)args[0];
    if (!tl_py_is_tensor(state, args[0]) || target->flags & TL_READONLY ||
        !(is_array(state, args[1]) || suits(args[1], target->dtype)) ||
        !(is_array(state, args[2]) || args[2] == Py_True))
        Py_RETURN_FALSE;
    TL_PY_SNAPSHOT(target, NULL);
    const tl_dtype hint = is_array(state, args[1]) ? TL_NO_DTYPE : target->dtype;
    tl_tensor *source = tl_py_operand(state, args[1], hint), *mask = NULL;
    int done = source ? source->dtype == target->dtype : -1;
    if (done > 0 && args[2] == Py_True)
        done = tl_py_assign(target, source) ? 1 : -1;
    else if (done > 0 && !(mask = tl_py_operand(state, args[2], TL_NO_DTYPE)))
        done = -1;
    else if (done > 0)
        done = mask->dtype == TL_BOOL ? tl_py_copy_where(target, source, mask) : 0;
    Py_XDECREF(mask);
    Py_XDECREF(source);
    return done < 0 ? NULL : PyBool_FromLong(done);
}

/* A pin of `x`, if core/masks.h can read it as it is; or else a copy as bool, which is also quicker
 * to read than most views. */
static tl_tensor *flags_of(tl_tensor *x, int most_itemsize) {
    const tl_array array = tl_py_array(x);
    const bool is_readable = tl_itemsize(x->dtype) <= most_itemsize && !tl_is_float8(x->dtype) &&
                             tl_dtypes[x->dtype].kind != 'c';
    if (is_readable && (tl_array_is_contiguous(&array) || tl_py_is_unbounded(&array)))
        return tl_py_pin(x);
    return tl_py_clone(x, TL_BOOL); /* which nobody else knows, so it is as good as a pin */
}

static PyObject *count_nonzero(PyObject *module, PyObject *object) {
    tl_py_state *state = PyModule_GetState(module);
    tl_tensor *flags = tl_py_operand(state, object, TL_NO_DTYPE);
    if (flags) Py_SETREF(flags, flags_of(flags, 8));
    tl_mask_counts counts;
    tl_tensor *result = flags && tl_py_count_mask(&counts, flags)
                            ? tl_py_new(state, TL_INT64, 0, NULL, false)
                            : NULL;
    if (result) {
        *(int64_t *)result->storage->data = counts.total;
        result->flags = TL_SCALAR;
    }
    Py_XDECREF(flags);
    return (PyObject *)result;
}

static PyObject *coordinates_of(const tl_tensor *mask, const tl_mask_counts *counts) {
    tl_tensor *vectors[TL_MAX_DIMS];
    int64_t *coordinates[TL_MAX_DIMS];
    int made = 0;
    for (; made < mask->ndim; made++) {
        if (!(vectors[made] = tl_py_new(mask->state, TL_INT64, 1, &counts->total, false))) break;
        coordinates[made] = (int64_t *)vectors[made]->storage->data;
    }
    PyObject *result = NULL;
    if (made == mask->ndim) {
        const tl_array flags = tl_py_array(mask);
        tl_py_work work;
        tl_py_begin(&work, tl_array_nbytes(&flags) + 8 * counts->total, true, 0);
        const tl_status status =
            tl_mask_coordinates(coordinates, &flags, counts, work.interrupt, &work.error);
        if (tl_py_end(&work, mask->state, status, NULL)) result = PyTuple_New(made);
    }
    for (int i = 0; i < made; i++) {
        if (result) PyTuple_SET_ITEM(result, i, Py_NewRef(vectors[i]));
        Py_DECREF(vectors[i]);
    }
    return result;
}

static PyObject *nonzero(PyObject *module, PyObject *object) {
    tl_tensor *flags = tl_py_operand(PyModule_GetState(module), object, TL_NO_DTYPE);
    if (flags && flags->ndim == 0)
        Py_SETREF(flags, tl_py_fail(PyExc_ValueError, "nonzero needs at least 1 dimension"));
    if (flags && tl_is_float8(flags->dtype)) Py_SETREF(flags, tl_py_refuse_float8(flags->dtype));
    if (flags) Py_SETREF(flags, flags_of(flags, 1));
    tl_mask_counts counts;
    PyObject *result =
        flags && tl_py_count_mask(&counts, flags) ? coordinates_of(flags, &counts) : NULL;
    Py_XDECREF(flags);
    return result;
}

static PyMethodDef functions[] = {
    {"nonzero", TL_PY_ONEARG(nonzero),
     "nonzero(x, /)\n--\n\nFor each axis, the positions of the elements that are not zero."},
    {"count_nonzero", TL_PY_ONEARG(count_nonzero),
     "count_nonzero(x, /)\n--\n\nHow many of all the elements are not zero."},
    {"copy_where", TL_PY_CAST(copy_where), METH_FASTCALL,
     "copy_where(target, source, mask, /)\n--\n\ncopyto() that needs no cast. Returns False, with "
     "nothing done, for any other."},
    {0},
};

const tl_py_family tl_py_masks_family = {.functions = functions};
