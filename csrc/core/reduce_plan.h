/* How a reduction is cut up. Its results are made in groups that lie along one kept axis. The
 * elements of one result are numbered through the reduced axes, and may be shared out in parts. */
#ifndef TL_CORE_REDUCE_PLAN_H
#define TL_CORE_REDUCE_PLAN_H

#include "core/layout.h"

enum { TL_MOST_GROUP_WIDTH = 2048 };

typedef enum {
    TL_BY_ROWS, /* a group's results advance together */
    TL_BY_RUNS, /* each takes a whole run at a time */
    TL_PACKED   /* the group is one result, whose short runs are put end to end */
} tl_reduce_strategy;

/* The strides of a kept axis. The second counts results, not bytes. */
enum { TL_IN_SOURCE, TL_IN_RESULT };

typedef struct {
    /* Both lists have at least one axis. The last of the reduced ones makes the runs. */
    int kept_count, reduced_count, group_axis;
    tl_axis kept[TL_MAX_DIMS];
    int64_t reduced_shape[TL_MAX_DIMS], reduced_strides[TL_MAX_DIMS];
    int64_t elements; /* of one result */

    tl_reduce_strategy strategy;
    bool staged;              /* the elements pass through a buffer */
    int64_t staging_capacity; /* in elements */
    int64_t width, groups, parts, part_size, groups_per_task;
    bool is_small; /* not worth waking a thread for */
} tl_reduce_plan;

/* `folded` is the dtype that the kernel reads. With `keep_order` elements are numbered in C order.
 */
void tl_plan_reduction(tl_reduce_plan *plan, const tl_array *source, uint64_t axes, tl_dtype folded,
                       bool keep_order);

#endif
