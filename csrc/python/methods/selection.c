#include "python/methods/selection.h"

#include "core/copy.h"
#include "core/gather.h"
#include "python/base/copying.h"
#include "python/base/work.h"
#include "python/exchange/convert.h"
#include "python/methods/masks.h"
#include "python/methods/places.h"

enum {
    FIRST_CACHE_BYTES = 16 << 10,
    LAST_CACHE_BYTES = 8 << 20,
    FEW_ELEMENTS = 4096 /* are not worth prefetching or transposing */
};

tl_tensor *tl_py_index_array(tl_py_state *state, PyObject *object, PyObject *refusal) {
    tl_tensor *array = PyBytes_Check(object) ? NULL : tl_py_operand_if_numbers(state, object);
    if (!array && PyErr_Occurred()) return NULL;
    if (array && (array->dtype == TL_BOOL || tl_is_integer(array->dtype))) return array;
    tl_tensor *result = NULL;
    if (array && tl_py_count(array) == 0 && !PyArray_Check(object) &&
        !tl_py_is_tensor(state, object))
        result = tl_py_new(state, TL_INT64, array->ndim, array->dims, false); /* [] has no dtype */
    else
        tl_py_fail(refusal,
                   "cannot index with a %.100s%s%s: an index is made of integers, slices, ..., "
                   "None, and arrays of integers or bools",
                   Py_TYPE(object)->tp_name, array && array->ndim ? " of " : "",
                   array && array->ndim ? tl_dtypes[array->dtype].name : "");
    Py_XDECREF(array);
    return result;
}

bool tl_py_add_pick(tl_py_picks *picks, const tl_tensor *index, bool is_mask) {
    if (picks->count == TL_MAX_DIMS)
        return tl_py_fail(PyExc_IndexError, "too many indices: at most %d can be arrays",
                          TL_MAX_DIMS);
    tl_tensor *pin = tl_py_pin(index);
    if (pin)
        picks->items[picks->count++] =
            (tl_py_pick){.index = pin, .is_mask = is_mask, .axes = is_mask ? pin->ndim : 1};
    return pin;
}

static tl_axes axes_of(const tl_tensor *view, const tl_py_pick *pick) {
    return (tl_axes){pick->named_axis, pick->axes, view->dims + pick->axis,
                     view->dims + view->ndim + pick->axis};
}

static int64_t *values_of(const tl_tensor *offsets) { return (int64_t *)offsets->storage->data; }

static tl_tensor *offsets_of_mask(const tl_tensor *view, const tl_py_pick *pick) {
    const tl_array mask = tl_py_array(pick->index);
    const tl_axes axes = axes_of(view, pick);
    for (int i = 0; i < mask.ndim; i++)
        if (mask.shape[i] != axes.shape[i] && mask.shape[i] != 0)
            return tl_py_fail(
                PyExc_IndexError, "a mask of shape %s does not match axis %d, which has size %lld",
                tl_py_shape_text(pick->index).text, axes.first + i, (long long)axes.shape[i]);
    tl_mask_counts counts;
    if (!tl_py_count_mask(&counts, pick->index)) return NULL;
    tl_tensor *offsets = tl_py_new(view->state, TL_INT64, 1, &counts.total, false);
    if (!offsets) return NULL;
    tl_py_work work;
    tl_py_begin(&work, tl_array_nbytes(&mask), true, 0);
    const tl_status status =
        tl_offsets_of_mask(values_of(offsets), &mask, &counts, axes, work.interrupt, &work.error);
    if (!tl_py_end(&work, view->state, status, NULL)) Py_CLEAR(offsets);
    return offsets;
}

static tl_positions positions_of(const tl_tensor *view, const tl_py_pick *pick, tl_bounds bounds) {
    return (tl_positions){tl_py_array(pick->index), axes_of(view, pick), bounds};
}

static tl_tensor *offsets_of_positions(const tl_tensor *view, const tl_py_pick *pick,
                                       tl_bounds bounds) {
    const tl_positions positions = positions_of(view, pick, bounds);
    tl_tensor *offsets =
        tl_py_new(view->state, TL_INT64, pick->index->ndim, pick->index->dims, false);
    if (!offsets) return NULL;
    tl_py_work work;
    tl_py_begin(&work, tl_py_nbytes(offsets), true, 0);
    tl_status status =
        tl_offsets_of_positions(values_of(offsets), &positions, work.interrupt, &work.error);
    if (!tl_py_end(&work, view->state, status, NULL)) Py_CLEAR(offsets);
    return offsets;
}

static bool widen_shape(tl_shape *shape, const tl_tensor *index) {
    const tl_shape before = *shape;
    return tl_shape_broadcast(shape, index->ndim, index->dims) ||
           tl_py_fail(PyExc_IndexError,
                      "shape mismatch: index arrays of shapes %s and %s cannot be broadcast",
                      tl_tuple(before.ndim, before.extents).text, tl_py_shape_text(index).text);
}

static tl_tensor *sum_of(tl_tensor *const *terms, int count, const tl_shape *shape) {
    tl_tensor *sum = tl_py_new(terms[0]->state, TL_INT64, shape->ndim, shape->extents, false);
    if (!sum) return NULL;
    tl_array total = tl_py_array(sum), so_far = tl_py_array(terms[0]);
    tl_status status = TL_OK;
    tl_py_work work;
    tl_py_begin(&work, tl_py_nbytes(sum), true, 0);
    for (int i = 1; i < count && !status; i++, so_far = total) {
        const tl_array term = tl_py_array(terms[i]);
        status = tl_offsets_add(&total, &so_far, &term, work.interrupt, &work.error);
    }
    if (!tl_py_end(&work, sum->state, status, NULL)) Py_CLEAR(sum);
    return sum;
}

static bool has_no_elements(const tl_shape *shape) {
    for (int axis = 0; axis < shape->ndim; axis++)
        if (shape->extents[axis] == 0) return true;
    return false;
}

/* One offset for each element of the shape that the picks broadcast to. */
static tl_tensor *offsets_of(const tl_tensor *view, const tl_py_picks *picks) {
    const tl_py_pick *items = picks->items;
    if (picks->count <= 1)
        return items->is_mask ? offsets_of_mask(view, items)
                              : offsets_of_positions(view, items, picks->bounds);
    tl_tensor *terms[TL_MAX_DIMS] = {0}, *offsets = NULL;
    tl_shape shape = {0};
    for (int i = 0; i < picks->count; i++) {
        if (items[i].is_mask && !(terms[i] = offsets_of_mask(view, &items[i]))) goto done;
        if (!widen_shape(&shape, terms[i] ? terms[i] : items[i].index)) goto done;
    }
    if (has_no_elements(&shape)) { /* then, as in NumPy, no position is out of bounds */
        offsets = tl_py_new(view->state, TL_INT64, shape.ndim, shape.extents, false);
        goto done;
    }
    for (int i = 0; i < picks->count; i++)
        if (!terms[i] && !(terms[i] = offsets_of_positions(view, &items[i], picks->bounds)))
            goto done;
    offsets = sum_of(terms, picks->count, &shape);
done:
    for (int i = 0; i < picks->count; i++) Py_XDECREF(terms[i]);
    return offsets;
}

/* A tl_selection that owns its parts. */
typedef struct {
    tl_tensor *offsets;
    int ndim;
    int64_t shape[TL_MAX_DIMS], strides[TL_MAX_DIMS];
    int64_t offsets_shape[TL_MAX_DIMS], offsets_strides[TL_MAX_DIMS];
} selection;

static void append_axis(selection *s, const tl_tensor *from, int axis) {
    const bool is_index = from == s->offsets;
    const int64_t extent = from->dims[axis], stride = from->dims[from->ndim + axis];
    s->shape[s->ndim] = extent;
    s->strides[s->ndim] = is_index ? 0 : stride;
    s->offsets_shape[s->ndim] = is_index ? extent : 1;
    s->offsets_strides[s->ndim++] = is_index ? stride : 0;
}

/* The caller releases `s->offsets`, even on failure. */
static bool select_from(selection *s, const tl_tensor *view, const tl_py_picks *picks) {
    s->ndim = 0;
    if (!(s->offsets = offsets_of(view, picks))) return false;
    int kept[TL_MAX_DIMS], kept_count = 0;
    for (int i = 0, axis = 0; i <= picks->count; i++) {
        for (int end = i < picks->count ? picks->items[i].axis : view->ndim; axis < end; axis++)
            kept[kept_count++] = axis;
        if (i < picks->count) axis += picks->items[i].axes;
    }
    if (kept_count + s->offsets->ndim > TL_MAX_DIMS)
        return tl_py_fail(PyExc_IndexError, "the result would have %d dimensions; the most is %d",
                          kept_count + s->offsets->ndim, TL_MAX_DIMS);
    for (int i = 0; i <= kept_count; i++) {
        for (int axis = 0; i == picks->position && axis < s->offsets->ndim; axis++)
            append_axis(s, s->offsets, axis);
        if (i < kept_count) append_axis(s, view, kept[i]);
    }
    int64_t nbytes;
    tl_error error;
    return !tl_shape_nbytes(view->dtype, s->ndim, s->shape, &nbytes, &error) ||
           tl_py_raise(view->state, &error);
}

static tl_selection selection_at(const selection *s, const tl_tensor *pin) {
    return (tl_selection){
        {tl_py_array(pin).data, pin->dtype, s->ndim, s->shape, s->strides},
        {s->offsets->storage->data, TL_INT64, s->ndim, s->offsets_shape, s->offsets_strides},
        tl_py_array(pin)};
}

static bool gather_into(const tl_tensor *target, const tl_tensor *view, const selection *s,
                        bool is_new) {
    tl_tensor *to = tl_py_pin(target), *from = to ? tl_py_pin(view) : NULL;
    bool ok = from;
    if (ok) {
        const tl_array array = tl_py_array(to);
        const tl_selection source = selection_at(s, from);
        tl_py_work work;
        tl_py_begin(&work, tl_array_nbytes(&array), is_new || tl_py_is_unbounded(&array),
                    tl_cast_flags(to->dtype, from->dtype));
        tl_status status = tl_gather(&array, &source, work.interrupt, &work.error);
        ok = tl_py_end(&work, view->state, status, "cast");
    }
    Py_XDECREF(from);
    Py_XDECREF(to);
    return ok;
}

/* The size of a row, if one array of positions picks short contiguous rows. Otherwise 0. */
static int64_t picked_row_bytes(const tl_tensor *view, const tl_py_picks *picks) {
    const tl_py_pick *pick = picks->items;
    const int ndim = view->ndim - pick->axes;
    if (picks->count > 1 || pick->is_mask || pick->axis > 0 || pick->index->ndim == 0 ||
        pick->index->ndim + ndim > TL_MAX_DIMS)
        return 0;
    const int64_t *shape = view->dims + pick->axes;
    const tl_array row = {NULL, view->dtype, ndim, shape, shape + view->ndim};
    const int64_t nbytes = tl_array_nbytes(&row);
    return nbytes <= TL_MOST_RUN_BYTES && tl_array_is_contiguous(&row) ? nbytes : 0;
}

static tl_tensor *new_rows(const tl_tensor *view, const tl_py_picks *picks, int64_t row_bytes) {
    const tl_positions positions = positions_of(view, picks->items, picks->bounds);
    int64_t shape[TL_MAX_DIMS];
    int ndim = 0;
    for (; ndim < positions.array.ndim; ndim++) shape[ndim] = positions.array.shape[ndim];
    for (int axis = positions.axes.ndim; axis < view->ndim; axis++)
        shape[ndim++] = view->dims[axis];
    tl_tensor *pin = tl_py_pin(view);
    tl_tensor *result = pin ? tl_py_new(view->state, view->dtype, ndim, shape, false) : NULL;
    if (result) {
        const tl_array source = tl_py_array(pin);
        tl_py_work work;
        tl_py_begin(&work, tl_py_nbytes(result), true, 0);
        const tl_status status = tl_gather_rows(result->storage->data, &source, row_bytes,
                                                &positions, work.interrupt, &work.error);
        if (!tl_py_end(&work, view->state, status, NULL)) Py_CLEAR(result);
    }
    Py_XDECREF(pin);
    return result;
}

/* True if the one pick is a mask that has the shape of the view's last axes. */
static bool masks_elements(const tl_tensor *view, const tl_py_picks *picks) {
    const tl_py_pick *pick = picks->items;
    return picks->count == 1 && pick->is_mask && pick->axes > 0 &&
           tl_same_shape(pick->axes, pick->index->dims, view->ndim - pick->axis,
                         view->dims + pick->axis);
}

/* Sets the result's shape, if one or two arrays of int64 pick single elements from the last axes.
 */
static bool picks_elements(const tl_tensor *view, const tl_py_picks *picks, tl_shape *shape) {
    const int kept = view->ndim - picks->count;
    if (picks->count > 2 || picks->position != kept || picks->bounds != TL_BOUNDS_RAISE)
        return false;
    shape->ndim = 0;
    for (int i = 0; i < picks->count; i++) {
        const tl_py_pick *pick = &picks->items[i];
        const tl_tensor *index = pick->index;
        if (index->dtype != TL_INT64 || pick->axes != 1 || pick->axis != kept + i ||
            !tl_shape_broadcast(shape, index->ndim, index->dims))
            return false;
    }
    if (shape->ndim == 0 || kept + shape->ndim > TL_MAX_DIMS) return false;
    memmove(shape->extents + kept, shape->extents, (size_t)shape->ndim * sizeof *shape->extents);
    memcpy(shape->extents, view->dims, (size_t)kept * sizeof *shape->extents);
    shape->ndim += kept;
    return !has_no_elements(shape);
}

/* Offsets cost a pass of their own, which pays only where it lets the gather prefetch or transpose.
 */
static bool is_read_in_cache(const tl_tensor *view, int kept) {
    const int64_t *strides = view->dims + view->ndim;
    int64_t reach = 0;
    for (int axis = kept; axis < view->ndim; axis++)
        reach += llabs(strides[axis]) * (view->dims[axis] - 1);
    for (int axis = 0; axis < kept; axis++)
        if (llabs(strides[axis]) < reach && reach > FIRST_CACHE_BYTES) return false;
    return reach <= LAST_CACHE_BYTES;
}

/* NULL with no exception if the picks are not of this kind, or out of bounds. */
static tl_tensor *new_elements(const tl_tensor *view, const tl_py_picks *picks) {
    const int kept = view->ndim - picks->count;
    tl_shape shape;
    int64_t count;
    tl_error too_large;
    if (!picks_elements(view, picks, &shape) ||
        tl_shape_nbytes(TL_UINT8, shape.ndim, shape.extents, &count, &too_large) ||
        (count > FEW_ELEMENTS && !is_read_in_cache(view, kept)))
        return NULL;
    tl_tensor *pin = tl_py_pin(view);
    if (!pin) return NULL;
    const tl_array whole = tl_py_array(pin);
    int64_t strides[TL_MAX_DIMS];
    for (int axis = 0; axis < shape.ndim; axis++)
        strides[axis] = axis < kept ? whole.strides[axis] : 0;
    tl_places places = {.base = {whole.data, whole.dtype, shape.ndim, shape.extents, strides},
                        .from_end = true,
                        .count = picks->count};
    for (int i = 0; i < picks->count; i++)
        places.indices[i] = (tl_axis_index){tl_py_array(picks->items[i].index),
                                            whole.shape[kept + i], whole.strides[kept + i]};
    tl_tensor *result = tl_py_take_places(view->state, &places);
    Py_DECREF(pin);
    return result;
}

tl_tensor *tl_py_gather(const tl_tensor *view, const tl_py_picks *picks, tl_py_out *out) {
    if (!out->tensor && masks_elements(view, picks) && picks->items->axis == 0 &&
        tl_py_is_contiguous(view))
        return tl_py_compress(view, picks->items->index);
    tl_tensor *result = out->tensor ? NULL : new_elements(view, picks);
    if (result || PyErr_Occurred()) return result;
    const int64_t row_bytes = out->tensor ? 0 : picked_row_bytes(view, picks);
    if (row_bytes) return new_rows(view, picks, row_bytes);
    tl_py_state *state = view->state;
    const tl_dtype dtype = out->tensor ? out->tensor->dtype : view->dtype;
    selection s;
    if (select_from(&s, view, picks) && tl_py_warn_of_cast(state, dtype, view->dtype)) {
        int use_temporary =
            tl_py_cast_may_raise(state, tl_cast_flags(dtype, view->dtype),
                                 tl_count(s.ndim, s.shape) * tl_itemsize(view->dtype));
        if (use_temporary >= 0)
            result = tl_py_out_target(out, state, dtype, s.ndim, s.shape,
                                      use_temporary || tl_py_out_may_overlap(out, view));
    }
    if (result && result != out->tensor && result->ndim == 0) result->flags = TL_SCALAR;
    if (result && !gather_into(result, view, &s, result != out->tensor)) Py_CLEAR(result);
    Py_XDECREF(s.offsets);
    return result;
}

static bool scatter_pinned(const tl_tensor *to, const selection *s, const tl_tensor *from) {
    const tl_selection target = selection_at(s, to);
    tl_array source = tl_py_array(from);
    if (!tl_py_fit_source(&source, s->ndim, s->shape)) return false;
    const int64_t nbytes = tl_array_nbytes(&target.base);
    const tl_span span = tl_array_span(&target.whole);
    tl_py_work work;
    tl_py_begin(&work, nbytes, nbytes > span.high - span.low + tl_py_nbytes(s->offsets), 0);
    tl_status status = tl_scatter(&target, source, work.interrupt, &work.error);
    return tl_py_end(&work, to->state, status, NULL);
}

/* True if `source` holds one row for each position, or one value for rows of one element. */
static bool has_whole_rows(const tl_tensor *view, const tl_py_pick *pick, const tl_tensor *source) {
    const int outer = pick->index->ndim, inner = view->ndim - pick->axes;
    if (source->dtype != view->dtype) return false;
    if (source->ndim == 0) return inner == 0;
    return source->ndim == outer + inner && tl_py_is_contiguous(source) &&
           tl_same_shape(outer, source->dims, outer, pick->index->dims) &&
           tl_same_shape(inner, source->dims + outer, inner, view->dims + pick->axes);
}

/* Returns 1 if this was a small scatter of whole rows, 0 if not, or -1. */
static int scatter_few_rows(const tl_tensor *view, const tl_py_picks *picks,
                            const tl_tensor *source) {
    const int64_t row_bytes = picked_row_bytes(view, picks);
    const int64_t count = row_bytes ? tl_py_count(picks->items->index) : 0;
    if (!count || count > TL_OFFSETS_BLOCK || tl_py_releases_gil(count * row_bytes)) return 0;
    tl_tensor *to = tl_py_pin(view), *from = to ? tl_py_pin(source) : NULL;
    int done = from ? has_whole_rows(to, picks->items, from) : -1;
    if (done > 0) {
        const tl_array target = tl_py_array(to), rows = tl_py_array(from);
        const tl_positions positions = positions_of(to, picks->items, picks->bounds);
        tl_error error;
        done = !tl_arrays_may_overlap(&target, &rows);
        if (done && tl_scatter_rows(target.data, rows.data, rows.ndim ? row_bytes : 0, row_bytes,
                                    &positions, &error)) {
            tl_py_raise(view->state, &error);
            done = -1;
        }
    }
    Py_XDECREF(from);
    Py_XDECREF(to);
    return done;
}

bool tl_py_scatter(const tl_tensor *view, const tl_py_picks *picks, tl_tensor *source) {
    const bool fills_mask =
        source->ndim == 0 && source->dtype == view->dtype && masks_elements(view, picks);
    const int done = fills_mask ? tl_py_copy_where(view, source, picks->items->index)
                                : scatter_few_rows(view, picks, source);
    if (done) return done > 0;
    selection s;
    tl_tensor *cast =
        select_from(&s, view, picks) ? tl_py_safe_source(source, view->dtype, true) : NULL;
    tl_tensor *to = cast ? tl_py_pin(view) : NULL, *from = to ? tl_py_pin(cast) : NULL;
    bool ok = from && scatter_pinned(to, &s, from);
    Py_XDECREF(from);
    Py_XDECREF(to);
    Py_XDECREF(cast);
    Py_XDECREF(s.offsets);
    return ok;
}
