/* The layout algebra: each function turns a layout into that of a view. See layout.h for the terms
 * that all of them keep. */
#ifndef TL_CORE_VIEWS_H
#define TL_CORE_VIEWS_H

#include "core/layout.h"

/* Keeps `length` elements of an axis, all of which exist, from `start` on and `step` apart. */
static inline void tl_layout_slice(tl_layout *layout, int axis, int64_t start, int64_t step,
                                   int64_t length) {
    if (length > 0) layout->offset += start * layout->strides[axis];
    if (length > 1) layout->strides[axis] *= step;
    layout->shape[axis] = length;
}

/* Removes an axis, keeping its first position. */
void tl_layout_drop_axis(tl_layout *layout, int axis);

/* Inserts an axis of extent 1; `axis` may equal ndim. */
tl_status tl_layout_insert_axis(tl_layout *layout, int axis, tl_error *error);

void tl_layout_swap_axes(tl_layout *layout, int a, int b);
void tl_layout_reverse_axes(tl_layout *layout);
void tl_layout_permute(tl_layout *layout, const int *axes);

/* Orders the axes from the longest stride to the shortest. Those that do not move go first. */
void tl_layout_sort_axes(tl_layout *layout);

void tl_layout_diagonal(tl_layout *layout, int64_t offset, int a, int b);
tl_status tl_layout_unfold(tl_layout *layout, int axis, int64_t size, int64_t step,
                           tl_error *error);
tl_status tl_layout_broadcast(tl_layout *layout, int ndim, const int64_t *shape, tl_error *error);

/* Reads the same bytes as another dtype, rescaling the last axis if the item size differs. */
tl_status tl_layout_reinterpret(tl_layout *layout, tl_dtype dtype, tl_error *error);

/* Makes the contiguous layout `to` for `from`'s elements in `shape`, inferring one negative extent.
 */
tl_status tl_layout_reshaped(const tl_layout *from, tl_shape *shape, tl_layout *to,
                             tl_error *error);

/* Gives `to`, as made by tl_layout_reshaped(), the offset and strides that show `from`'s elements.
 * Returns false if only a copy can; `blockers` then holds two axes that cannot be merged. */
bool tl_layout_view(const tl_layout *from, tl_layout *to, int blockers[2]);

#endif
