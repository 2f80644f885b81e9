#include "core/reduce_plan.h"

#include <stdlib.h>

#include "core/copy_tiles.h"
#include "core/pool.h"

enum {
    MOST_PARTS = 256,
    LEAST_PART = 256, /* elements of each result; fewer would be outweighed by their totals */
    NARROW = 8,       /* results; fewer do not fill a vector */
    SHORT_RUN = 64,
    LEAST_RUN_BYTES = 128, /* enough to pay for folding the lanes of one result */
    STAGED_WIDTH = 512,
    TRANSPOSED_WIDTH = 64
};

/* An axis that stands still is no reason to go along it. */
static int64_t distance(int64_t stride) { return stride ? llabs(stride) : INT64_MAX; }

static void add_kept(tl_reduce_plan *plan, tl_axis axis) {
    int place = plan->kept_count++;
    const int64_t own = distance(axis.strides[TL_IN_SOURCE]);
    for (; place > 0 && distance(plan->kept[place - 1].strides[TL_IN_SOURCE]) < own; place--)
        plan->kept[place] = plan->kept[place - 1];
    plan->kept[place] = axis;
}

static void add_reduced(tl_reduce_plan *plan, int64_t extent, int64_t stride, bool keep_order) {
    int64_t *shape = plan->reduced_shape, *strides = plan->reduced_strides;
    int place = plan->reduced_count++;
    for (; !keep_order && place > 0 && distance(strides[place - 1]) < distance(stride); place--) {
        shape[place] = shape[place - 1];
        strides[place] = strides[place - 1];
    }
    shape[place] = extent;
    strides[place] = stride;
}

/* Returns the number of results. */
static int64_t sort_axes(tl_reduce_plan *plan, const tl_array *source, uint64_t axes,
                         bool keep_order) {
    int64_t results = 1;
    plan->kept_count = plan->reduced_count = 0;
    plan->elements = 1;
    for (int axis = 0; axis < source->ndim; axis++) {
        const int back = source->ndim - 1 - axis;
        if (source->shape[axis] > 1 && axes >> axis & 1) {
            add_reduced(plan, source->shape[axis], source->strides[axis], keep_order);
            plan->elements *= source->shape[axis];
        }
        if (source->shape[back] > 1 && !(axes >> back & 1)) {
            add_kept(plan, (tl_axis){source->shape[back], {source->strides[back], results}});
            results *= source->shape[back];
        }
    }
    if (!plan->kept_count) add_kept(plan, (tl_axis){1, {0, 1}});
    plan->kept_count = tl_merge_operand_axes(plan->kept_count, plan->kept, 2);
    plan->reduced_count =
        tl_merge_axes(plan->reduced_count, plan->reduced_shape, plan->reduced_strides);
    if (!plan->reduced_count) add_reduced(plan, 1, tl_itemsize(source->dtype), true);
    return results;
}

static void choose_groups(tl_reduce_plan *plan, tl_dtype dtype, tl_dtype folded, bool keep_order) {
    const int64_t run = plan->reduced_shape[plan->reduced_count - 1];
    const int64_t run_stride = plan->reduced_strides[plan->reduced_count - 1];
    const int size = tl_itemsize(dtype);
    if (size < 1) __builtin_unreachable(); /* no dtype is empty */
    plan->group_axis = plan->kept_count - 1;
    if (plan->kept[plan->group_axis].extent < NARROW && run < SHORT_RUN)
        for (int i = 0; i < plan->kept_count; i++)
            if (plan->kept[i].extent > plan->kept[plan->group_axis].extent) plan->group_axis = i;

    const tl_axis *axis = &plan->kept[plan->group_axis];
    const bool is_closer = distance(axis->strides[TL_IN_SOURCE]) < distance(run_stride);
    const bool is_short = run * tl_itemsize(folded) < LEAST_RUN_BYTES;
    int64_t width = TL_MOST_GROUP_WIDTH;
    plan->staging_capacity = TL_TILE_BYTES / tl_max(size, tl_itemsize(folded));
    if (axis->extent >= NARROW ? is_closer || is_short
                               : is_closer && axis->extent > 1 && !keep_order) {
        plan->strategy = TL_BY_ROWS;
        plan->staged = folded != dtype || axis->strides[TL_IN_SOURCE] != size ||
                       (axis->extent < NARROW && run_stride != axis->extent * size);
        if (plan->staged) width = STAGED_WIDTH;
        if (!is_closer)
            width = tl_min(width, tl_max(TL_TILE_BYTES / (run * size), TRANSPOSED_WIDTH));
    } else if (plan->reduced_count > 1 && run < SHORT_RUN && axis->extent < NARROW) {
        plan->strategy = TL_PACKED;
        width = 1;
    } else {
        plan->strategy = TL_BY_RUNS;
        plan->staged = folded != dtype || run_stride != size;
        if (axis->extent > 1)
            width = tl_min(width, plan->staged ? tl_max(plan->staging_capacity / run, 1)
                                               : tl_ceil_div(TL_TASK_BYTES, plan->elements * size));
    }
    plan->width = tl_min(width, axis->extent);
}

/* Makes two tasks of a small reduction, for a thread that is already awake. No bit changes. */
static void share_out(tl_reduce_plan *plan) {
    if (plan->groups == 1 && plan->strategy == TL_BY_RUNS && plan->width > 1) {
        plan->width = tl_ceil_div(plan->width, 2);
        plan->groups = 2;
    }
    plan->groups_per_task = tl_ceil_div(plan->groups, 2);
}

void tl_plan_reduction(tl_reduce_plan *plan, const tl_array *source, uint64_t axes, tl_dtype folded,
                       bool keep_order) {
    const int64_t results = sort_axes(plan, source, axes, keep_order);
    choose_groups(plan, source->dtype, folded, keep_order);
    const int64_t extent = plan->kept[plan->group_axis].extent;
    plan->groups = results == plan->width ? 1 : results / extent * tl_ceil_div(extent, plan->width);
    plan->groups_per_task = plan->groups;
    plan->parts = 1;
    plan->part_size = plan->elements;

    const int64_t row_bytes = plan->width * tl_max(tl_itemsize(source->dtype), tl_itemsize(folded));
    plan->is_small = plan->elements < TL_TASK_BYTES && plan->groups < TL_TASK_BYTES &&
                     plan->groups * plan->elements * row_bytes <= 2 * TL_TASK_BYTES;
    if (plan->is_small) {
        if (plan->groups * plan->elements * row_bytes >= TL_TASK_BYTES) share_out(plan);
        return;
    }
    const int64_t task_elements = tl_ceil_div(TL_TASK_BYTES, row_bytes);
    plan->groups_per_task = tl_ceil_div(task_elements, plan->elements);
    plan->part_size = tl_round_up(
        tl_max(task_elements, tl_ceil_div(plan->elements, tl_ceil_div(MOST_PARTS, plan->groups))),
        LEAST_PART);
    plan->parts = tl_ceil_div(plan->elements, plan->part_size);
}
