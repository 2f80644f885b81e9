#include "core/layout.h"

#include <stdlib.h>

/* Leaves room to add offsets and spans, and to round sizes up, without further checks. */
static const int64_t MAX_SPAN = INT64_MAX / 4;

bool tl_same_shape(int ndim, const int64_t *shape, int other_ndim, const int64_t *other) {
    if (ndim != other_ndim) return false;
    for (int axis = 0; axis < ndim; axis++)
        if (shape[axis] != other[axis]) return false;
    return true;
}

static bool is_packed(const tl_array *array, int fastest_axis, int step) {
    int64_t expected = tl_itemsize(array->dtype);
    bool packed = true;
    for (int i = 0, axis = fastest_axis; i < array->ndim; i++, axis += step) {
        packed &= array->shape[axis] == 1 || array->strides[axis] == expected;
        expected *= array->shape[axis];
    }
    return packed || expected == 0;
}

bool tl_array_is_contiguous(const tl_array *array) { return is_packed(array, array->ndim - 1, -1); }

bool tl_array_is_fortran(const tl_array *array) { return is_packed(array, 0, 1); }

bool tl_array_is_aligned(const tl_array *array) {
    uintptr_t bits = (uintptr_t)array->data;
    for (int axis = 0; axis < array->ndim; axis++) {
        if (array->shape[axis] == 0) return true;
        if (array->shape[axis] > 1) bits |= (uintptr_t)array->strides[axis];
    }
    return (bits & (tl_dtypes[array->dtype].alignment - 1u)) == 0;
}

bool tl_array_is_same_view(const tl_array *a, const tl_array *b) {
    if (a->data != b->data || a->dtype != b->dtype) return false;
    if (!tl_same_shape(a->ndim, a->shape, b->ndim, b->shape)) return false;
    for (int axis = 0; axis < a->ndim; axis++)
        if (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis]) return false;
    return true;
}

tl_span tl_array_span(const tl_array *array) {
    tl_span span = {0, tl_itemsize(array->dtype)};
    for (int axis = 0; axis < array->ndim; axis++) {
        if (array->shape[axis] == 0) return (tl_span){0, 0};
        int64_t reach = (array->shape[axis] - 1) * array->strides[axis];
        *(reach < 0 ? &span.low : &span.high) += reach;
    }
    return span;
}

bool tl_arrays_may_overlap(const tl_array *a, const tl_array *b) {
    tl_span in_a = tl_array_span(a), in_b = tl_array_span(b);
    return (uintptr_t)(a->data + in_a.low) < (uintptr_t)(b->data + in_b.high) &&
           (uintptr_t)(b->data + in_b.low) < (uintptr_t)(a->data + in_a.high);
}

bool tl_array_may_overlap_itself(const tl_array *array) {
    for (int axis = 0; axis < array->ndim; axis++) {
        if (array->shape[axis] < 2) continue;
        int64_t step = llabs(array->strides[axis]), reach = tl_itemsize(array->dtype);
        for (int other = 0; other < array->ndim; other++)
            if (other != axis && array->shape[other] > 1 && llabs(array->strides[other]) <= step)
                reach += (array->shape[other] - 1) * llabs(array->strides[other]);
        if (step < reach) return true;
    }
    return false;
}

int tl_merge_operand_axes(int ndim, tl_axis *axes, int operands) {
    int kept = 0;
    for (int axis = 0; axis < ndim; axis++) {
        tl_axis inner = axes[axis];
        if (kept && tl_axes_are_adjacent(&axes[kept - 1], &inner, operands))
            inner.extent *= axes[--kept].extent;
        axes[kept++] = inner;
    }
    return kept;
}

int tl_merge_axes(int ndim, int64_t *shape, int64_t *strides) {
    tl_axis axes[TL_MAX_DIMS];
    int count = 0;
    for (int axis = 0; axis < ndim; axis++)
        if (shape[axis] > 1) axes[count++] = (tl_axis){shape[axis], {strides[axis]}};
    count = tl_merge_operand_axes(count, axes, 1);
    for (int axis = 0; axis < count; axis++) {
        shape[axis] = axes[axis].extent;
        strides[axis] = axes[axis].strides[0];
    }
    return count;
}

bool tl_shape_broadcast(tl_shape *shape, int ndim, const int64_t *other) {
    const int had = shape->ndim, wider = had > ndim ? had : ndim;
    shape->ndim = wider;
    for (int back = 1; back <= ndim; back++) {
        const int64_t own = back <= had ? shape->extents[had - back] : 1,
                      given = other[ndim - back];
        if (own != given && own != 1 && given != 1) return false;
        shape->extents[wider - back] = own == 1 ? given : own;
    }
    return true;
}

tl_status tl_shape_nbytes(tl_dtype dtype, int ndim, const int64_t *shape, int64_t *result,
                          tl_error *error) {
    if (ndim < 0 || ndim > TL_MAX_DIMS)
        return tl_fail(error, TL_ERROR_VALUE, "a tensor has at most %d dimensions, not %d",
                       TL_MAX_DIMS, ndim);
    int64_t nbytes = tl_itemsize(dtype);
    bool is_empty = false;
    for (int axis = 0; axis < ndim; axis++) {
        is_empty |= shape[axis] == 0;
        if (shape[axis] < 0)
            return tl_fail(error, TL_ERROR_VALUE, "negative dimensions are not allowed: shape %s",
                           tl_tuple(ndim, shape).text);
        if (shape[axis] && __builtin_mul_overflow(nbytes, shape[axis], &nbytes))
            return tl_fail(error, TL_ERROR_VALUE,
                           "shape %s of %s is too big: its size in bytes overflows 64 bits",
                           tl_tuple(ndim, shape).text, tl_dtypes[dtype].name);
    }
    *result = is_empty ? 0 : nbytes;
    return TL_OK;
}

tl_status tl_layout_contiguous(tl_layout *layout, tl_dtype dtype, int ndim, const int64_t *shape,
                               tl_error *error) {
    int64_t nbytes;
    if (tl_shape_nbytes(dtype, ndim, shape, &nbytes, error)) return error->status;
    int64_t stride = tl_itemsize(dtype);
    for (int axis = ndim - 1; axis >= 0; axis--) {
        layout->shape[axis] = shape[axis];
        layout->strides[axis] = stride;
        stride *= tl_max(shape[axis], 1);
    }
    layout->dtype = dtype;
    layout->ndim = ndim;
    layout->offset = 0;
    return TL_OK;
}

tl_status tl_layout_strided(tl_layout *layout, tl_dtype dtype, int ndim, const int64_t *shape,
                            const int64_t *strides, int64_t unit, tl_error *error) {
    if (!strides) return tl_layout_contiguous(layout, dtype, ndim, shape, error);
    int64_t nbytes;
    if (tl_shape_nbytes(dtype, ndim, shape, &nbytes, error)) return error->status;
    int64_t span = 0;
    for (int axis = 0; axis < ndim; axis++) {
        int64_t stride, reach;
        if (__builtin_mul_overflow(strides[axis], unit, &stride) ||
            __builtin_mul_overflow(stride, tl_max(shape[axis] - 1, 0), &reach) ||
            reach < -MAX_SPAN || reach > MAX_SPAN || (span += llabs(reach)) > MAX_SPAN)
            return tl_fail(error, TL_ERROR_VALUE, "shape %s with strides %s is too big to address",
                           tl_tuple(ndim, shape).text, tl_tuple(ndim, strides).text);
    }
    for (int axis = 0; axis < ndim; axis++) {
        layout->shape[axis] = shape[axis];
        layout->strides[axis] = strides[axis] * unit;
    }
    layout->dtype = dtype;
    layout->ndim = ndim;
    layout->offset = 0;
    return TL_OK;
}
