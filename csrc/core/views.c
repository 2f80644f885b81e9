#include "core/views.h"

#include <stdlib.h>

static tl_status check_room_for_axis(const tl_layout *layout, tl_error *error) {
    if (layout->ndim < TL_MAX_DIMS) return TL_OK;
    return tl_fail(error, TL_ERROR_VALUE, "cannot add an axis: a tensor has at most %d dimensions",
                   TL_MAX_DIMS);
}

void tl_layout_drop_axis(tl_layout *layout, int axis) {
    layout->ndim--;
    for (; axis < layout->ndim; axis++) {
        layout->shape[axis] = layout->shape[axis + 1];
        layout->strides[axis] = layout->strides[axis + 1];
    }
}

tl_status tl_layout_insert_axis(tl_layout *layout, int axis, tl_error *error) {
    if (check_room_for_axis(layout, error)) return error->status;
    /* The stride is never used; this is the one that a contiguous tensor would have. */
    int64_t stride = tl_itemsize(layout->dtype);
    if (axis < layout->ndim &&
        __builtin_mul_overflow(layout->shape[axis], layout->strides[axis], &stride))
        stride = 0;
    for (int later = layout->ndim++; later > axis; later--) {
        layout->shape[later] = layout->shape[later - 1];
        layout->strides[later] = layout->strides[later - 1];
    }
    layout->shape[axis] = 1;
    layout->strides[axis] = stride;
    return TL_OK;
}

void tl_layout_swap_axes(tl_layout *layout, int a, int b) {
    int64_t extent = layout->shape[a], stride = layout->strides[a];
    layout->shape[a] = layout->shape[b];
    layout->strides[a] = layout->strides[b];
    layout->shape[b] = extent;
    layout->strides[b] = stride;
}

void tl_layout_reverse_axes(tl_layout *layout) {
    for (int a = 0, b = layout->ndim - 1; a < b; a++, b--) tl_layout_swap_axes(layout, a, b);
}

void tl_layout_permute(tl_layout *layout, const int *axes) {
    const tl_layout old = *layout;
    for (int axis = 0; axis < old.ndim; axis++) {
        layout->shape[axis] = old.shape[axes[axis]];
        layout->strides[axis] = old.strides[axes[axis]];
    }
}

static int64_t step_size(const tl_layout *layout, int axis) {
    return layout->shape[axis] > 1 && layout->strides[axis] ? llabs(layout->strides[axis])
                                                            : INT64_MAX;
}

void tl_layout_sort_axes(tl_layout *layout) {
    for (int next = 1; next < layout->ndim; next++)
        for (int axis = next; axis && step_size(layout, axis - 1) < step_size(layout, axis); axis--)
            tl_layout_swap_axes(layout, axis - 1, axis);
}

void tl_layout_diagonal(tl_layout *layout, int64_t offset, int a, int b) {
    int shifted = offset < 0 ? a : b, other = offset < 0 ? b : a;
    int64_t start = offset < 0 ? -tl_max(offset, -INT64_MAX) : offset;
    int64_t length = tl_max(tl_min(layout->shape[other], layout->shape[shifted] - start), 0);
    int64_t stride =
        length > 1 ? layout->strides[a] + layout->strides[b] : tl_itemsize(layout->dtype);
    tl_layout_slice(layout, shifted, start, 1, length);
    tl_layout_drop_axis(layout, a > b ? a : b);
    tl_layout_drop_axis(layout, a > b ? b : a);
    layout->shape[layout->ndim] = length;
    layout->strides[layout->ndim++] = stride;
}

/* Replaces `layout` by `changed` if the new extents, which repeat elements, do not overflow. */
static tl_status adopt_if_valid(tl_layout *layout, const tl_layout *changed, tl_error *error) {
    if (tl_layout_strided(layout, changed->dtype, changed->ndim, changed->shape, changed->strides,
                          1, error))
        return error->status;
    layout->offset = changed->offset;
    return TL_OK;
}

tl_status tl_layout_unfold(tl_layout *layout, int axis, int64_t size, int64_t step,
                           tl_error *error) {
    if (size < 0 || size > layout->shape[axis] || step < 1)
        return tl_fail(error, TL_ERROR_VALUE,
                       "cannot unfold axis %d of shape %s with size %lld and step %lld: the size "
                       "must be between 0 and the axis's extent, and the step at least 1",
                       axis, tl_tuple(layout->ndim, layout->shape).text, (long long)size,
                       (long long)step);
    if (check_room_for_axis(layout, error)) return error->status;
    tl_layout windows = *layout;
    windows.shape[windows.ndim] = size;
    windows.strides[windows.ndim++] = layout->strides[axis];
    if (size == 0) windows.strides[axis] = 0; /* the last empty window starts past the end */
    uint64_t count = (uint64_t)((layout->shape[axis] - size) / step) + 1;
    tl_layout_slice(&windows, axis, 0, step, (int64_t)count);
    return adopt_if_valid(layout, &windows, error);
}

tl_status tl_layout_broadcast(tl_layout *layout, int ndim, const int64_t *shape, tl_error *error) {
    tl_layout wide;
    wide.dtype = layout->dtype;
    wide.offset = layout->offset;
    wide.ndim = ndim;
    int added = ndim - layout->ndim;
    bool fits = added >= 0;
    for (int axis = 0; fits && axis < ndim; axis++) {
        bool kept = axis >= added && layout->shape[axis - added] == shape[axis];
        fits = kept || axis < added || layout->shape[axis - added] == 1;
        wide.shape[axis] = shape[axis];
        wide.strides[axis] = kept ? layout->strides[axis - added] : 0;
    }
    if (fits) return adopt_if_valid(layout, &wide, error);
    return tl_fail(error, TL_ERROR_VALUE,
                   "could not broadcast shape %s to shape %s: counted from the last axis, each "
                   "extent must match or be 1",
                   tl_tuple(layout->ndim, layout->shape).text, tl_tuple(ndim, shape).text);
}

tl_status tl_layout_reinterpret(tl_layout *layout, tl_dtype dtype, tl_error *error) {
    int old_size = tl_itemsize(layout->dtype), new_size = tl_itemsize(dtype);
    int last = layout->ndim - 1;
    if (old_size == new_size) {
        layout->dtype = dtype;
        return TL_OK;
    }
    const char *obstacle = NULL;
    if (last < 0)
        obstacle = "it has no axis to rescale. Use reshape(1) first";
    else if (layout->shape[last] != 1 && layout->strides[last] != old_size &&
             tl_layout_nbytes(layout) != 0)
        obstacle = "its last axis is not contiguous. Use contiguous() first";
    else if (layout->shape[last] * old_size % new_size != 0)
        obstacle = "its last axis does not hold a whole number of the new elements";
    if (obstacle)
        return tl_fail(error, TL_ERROR_VALUE, "cannot view shape %s of %s as %s: %s",
                       tl_tuple(layout->ndim, layout->shape).text, tl_dtypes[layout->dtype].name,
                       tl_dtypes[dtype].name, obstacle);
    tl_layout rescaled = *layout;
    rescaled.dtype = dtype;
    rescaled.shape[last] = layout->shape[last] * old_size / new_size;
    rescaled.strides[last] = new_size;
    return adopt_if_valid(layout, &rescaled, error);
}

tl_status tl_layout_reshaped(const tl_layout *from, tl_shape *shape, tl_layout *to,
                             tl_error *error) {
    int64_t count = tl_count(from->ndim, from->shape), known = 1;
    int unknown = -1;
    const char *obstacle = NULL;
    for (int axis = 0; axis < shape->ndim && !obstacle; axis++) {
        if (shape->extents[axis] >= 0) {
            if (__builtin_mul_overflow(known, shape->extents[axis], &known))
                obstacle = "that size overflows 64 bits";
        } else if (unknown >= 0) {
            obstacle = "only one extent can be unknown";
        } else {
            unknown = axis;
        }
    }
    if (!obstacle && unknown >= 0 && known == 0 && count == 0)
        obstacle = "any extent would do for the unknown one. Give it, or use flatten(start_dim)";
    else if (!obstacle && (unknown < 0 ? known != count : known == 0 || count % known != 0))
        obstacle = "the number of elements must stay the same";
    if (obstacle)
        return tl_fail(error, TL_ERROR_VALUE, "cannot reshape shape %s (size %lld) into %s: %s",
                       tl_tuple(from->ndim, from->shape).text, (long long)count,
                       tl_tuple(shape->ndim, shape->extents).text, obstacle);
    if (unknown >= 0) shape->extents[unknown] = count / known;
    return tl_layout_contiguous(to, from->dtype, shape->ndim, shape->extents, error);
}

/* Works from the last axis on. A run is a stretch of evenly spaced source elements; each target
 * axis is cut from the current run, which takes in the next source axis when it is too short. */
bool tl_layout_view(const tl_layout *from, tl_layout *to, int blockers[2]) {
    to->offset = from->offset;
    if (tl_count(from->ndim, from->shape) == 0) return true;
    int next = from->ndim - 1, joined = 0;
    int64_t run = 1, stride = tl_itemsize(from->dtype);
    for (int axis = to->ndim - 1; axis >= 0; axis--) {
        int64_t extent = to->shape[axis];
        for (; run != extent && (run < extent || run % extent != 0); next--) {
            if (from->shape[next] == 1) continue;
            if (run == 1) {
                stride = from->strides[next];
            } else if (from->strides[next] != run * stride) {
                blockers[0] = next;
                blockers[1] = joined;
                return false;
            }
            run *= from->shape[next];
            joined = next;
        }
        to->strides[axis] = stride;
        stride *= extent;
        run = run == extent ? 1 : run / extent;
    }
    return true;
}
