#include "core/reduce.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "core/copy.h"
#include "core/copy_tiles.h"
#include "core/pool.h"
#include "core/reduce_plan.h"
#include "core/scratch.h"
#include "core/totals.h"
#include "kernels/kernels.h"

enum { SLOT = 8, LONG_HALF_RUN = 1024, FEW = 128, GLANCE = 1024, POLL_ELEMENTS = TL_MOST_RUN };

/* One pass over the source. var and std take two. */
typedef struct {
    const tl_array *source;
    tl_fold_operation operation;
    tl_dtype folded; /* what the source is cast to on its way to the kernel */
    const double *centers;
    double divisor;
    bool takes_root;
    char *result;
    tl_dtype result_dtype;

    tl_reduce_plan plan;
    char *parts;
    tl_interrupt *interrupt;
    _Atomic bool stopped;
    bool may_settle; /* one element can decide a lone any() or all() */
    _Atomic bool is_settled;
} pass;

/* Results that are made together, and the buffers for making them. */
typedef struct {
    tl_fold fold;
    const char *data;
    int64_t first_result;
    _Alignas(TL_CACHE_LINE) double totals[TL_MOST_GROUP_WIDTH];
    double extras[TL_MOST_GROUP_WIDTH], centers[TL_MOST_GROUP_WIDTH];
    char staging[TL_TILE_BYTES], packed[TL_TILE_BYTES];
} group;

/* The group is in the thread's scratch space, so it lasts until the next is opened. */
static group *open_group(const pass *p, int64_t number) {
    group *g = TL_SCRATCH(reduce, group, 1);
    const tl_reduce_plan *plan = &p->plan;
    g->fold = (tl_fold){.operation = p->operation,
                        .dtype = p->folded == TL_BOOL ? TL_UINT8 : p->folded,
                        .totals = g->totals,
                        .extras = g->extras,
                        .centers = g->centers,
                        .width = plan->width,
                        .in_runs = plan->strategy != TL_BY_ROWS};
    g->data = p->source->data;
    g->first_result = 0;
    for (int i = plan->kept_count - 1; i >= 0 && number; i--) {
        const tl_axis *axis = &plan->kept[i];
        const int64_t step = i == plan->group_axis ? plan->width : 1;
        const int64_t steps = tl_ceil_div(axis->extent, step), position = number % steps * step;
        number /= steps;
        if (i == plan->group_axis) g->fold.width = tl_min(step, axis->extent - position);
        g->data += position * axis->strides[TL_IN_SOURCE];
        g->first_result += position * axis->strides[TL_IN_RESULT];
    }
    const int64_t step = plan->kept[plan->group_axis].strides[TL_IN_RESULT];
    for (int64_t i = 0; p->operation == TL_FOLD_SQUARES && i < g->fold.width; i++)
        g->centers[i] = p->centers ? p->centers[g->first_result + i * step] : 0;
    return g;
}

/* The rest of the run that an element is in. */
typedef struct {
    int64_t offset, count, stride;
} run;

static run run_from(const tl_reduce_plan *plan, int64_t element) {
    const int last = plan->reduced_count - 1;
    run r = {0, plan->reduced_shape[last], plan->reduced_strides[last]};
    for (int axis = last; axis >= 0 && element; axis--) {
        const int64_t position = element % plan->reduced_shape[axis];
        element /= plan->reduced_shape[axis];
        r.offset += position * plan->reduced_strides[axis];
        if (axis == last) r.count -= position;
    }
    return r;
}

/* These two point `fold` at rows from number `fold->first` on, at most `fold->rows` of them. */
static void fetch_rows(const pass *p, group *g, tl_fold *fold) {
    const run r = run_from(&p->plan, fold->first);
    fold->rows = tl_min(fold->rows, r.count);
    fold->data = g->data + r.offset;
    fold->stride = r.stride;
    fold->run_stride = p->plan.kept[p->plan.group_axis].strides[TL_IN_SOURCE];
    if (!p->plan.staged) return;
    tl_copy_plan copy = tl_plan_copy(p->folded, p->source->dtype, 0);
    fold->rows = tl_min(fold->rows, p->plan.staging_capacity / fold->width);
    fold->stride = copy.to_size * (fold->in_runs ? 1 : fold->width);
    const int64_t run_stride = copy.to_size * (fold->in_runs ? fold->rows : 1);
    const tl_axis down = {fold->rows, {fold->stride, r.stride}};
    const tl_axis across = {fold->width, {run_stride, fold->run_stride}};
    const tl_tile tile = tl_tile_merged((tl_tile){2,
                                                  {g->staging, (char *)fold->data},
                                                  fold->in_runs ? across : down,
                                                  fold->in_runs ? down : across});
    (!fold->in_runs && r.stride == copy.from_size ? tl_transpose_tile : tl_copy_tile)(&tile, &copy);
    fold->data = g->staging;
    fold->run_stride = run_stride;
}

static void fetch_packed(const pass *p, group *g, tl_fold *fold) {
    const tl_reduce_plan *plan = &p->plan;
    const tl_copy_plan copy = tl_plan_copy(p->folded, p->source->dtype, 0);
    const tl_array elements = {(char *)g->data, copy.from, plan->reduced_count, plan->reduced_shape,
                               plan->reduced_strides};
    fold->rows = tl_min(fold->rows, plan->staging_capacity);
    fold->stride = copy.to_size;
    fold->data = g->staging;
    tl_copy_range(copy.to == copy.from ? g->staging : g->packed, &elements, fold->first,
                  fold->rows);
    if (copy.to != copy.from)
        tl_copy_line(&copy, g->staging, copy.to_size, g->packed, copy.from_size, fold->rows);
}

/* A part has no bound on its size, so one that is very long looks for Ctrl-C itself. */
static bool should_stop(pass *p, int thread, int64_t *since_poll) {
    if (*since_poll < POLL_ELEMENTS) return false;
    *since_poll = 0;
    if (thread == 0 && !p->stopped && p->interrupt && tl_scratch_should_stop(p->interrupt))
        p->stopped = true;
    return p->stopped;
}

static void fold_part(pass *p, group *g, int64_t part, int thread) {
    const int64_t first = part * p->plan.part_size;
    const int64_t end = tl_min(first + p->plan.part_size, p->plan.elements);
    tl_fold fold = g->fold;
    int64_t since_poll = 0;
    for (fold.first = first; fold.first < end; fold.first += fold.rows) {
        if (should_stop(p, thread, &since_poll)) return;
        if (p->is_settled) {
            *(bool *)fold.totals = p->operation == TL_FOLD_MAX;
            return;
        }
        fold.rows = tl_min(end - fold.first, POLL_ELEMENTS);
        (p->plan.strategy == TL_PACKED ? fetch_packed : fetch_rows)(p, g, &fold);
        if (fold.first == first) tl_totals_start(&fold);
        tl_totals_add(&fold);
        since_poll += fold.rows * fold.width;
        if (p->may_settle && (*(char *)fold.totals != 0) == (p->operation == TL_FOLD_MAX))
            p->is_settled = true;
    }
}

static void write_results(const pass *p, group *g) {
    const int64_t width = g->fold.width;
    const bool has_positions = tl_fold_finds_position(p->operation);
    const tl_dtype dtype = has_positions ? TL_INT64 : tl_totals_dtype(&g->fold);
    if (p->operation <= TL_FOLD_SQUARES && dtype == TL_FLOAT64)
        tl_kernels.finish_sums(g->totals, g->extras, width, p->divisor);
    for (int64_t i = 0; p->takes_root && i < width; i++) g->totals[i] = sqrt(g->totals[i]);
    const tl_copy_plan copy = tl_plan_copy(p->result_dtype, dtype, 0);
    tl_copy_line(&copy, p->result + g->first_result * copy.to_size,
                 p->plan.kept[p->plan.group_axis].strides[TL_IN_RESULT] * copy.to_size,
                 (char *)(has_positions ? g->extras : g->totals), copy.from_size, width);
}

static tl_status status_of(const pass *p, tl_error *error) {
    return p->stopped ? tl_fail(error, TL_ERROR_INTERRUPTED, "interrupted") : TL_OK;
}

static tl_status reduce_groups(void *context, int64_t task, int thread, tl_error *error) {
    pass *p = context;
    const int64_t first = task * p->plan.groups_per_task;
    for (int64_t i = first; i < tl_min(first + p->plan.groups_per_task, p->plan.groups); i++) {
        group *g = open_group(p, i);
        fold_part(p, g, 0, thread);
        if (!p->stopped) write_results(p, g);
    }
    return status_of(p, error);
}

static char *parts_of(const pass *p, int64_t group_number) {
    return p->parts + group_number * p->plan.parts * p->plan.width * 2 * SLOT;
}

static tl_status reduce_part(void *context, int64_t task, int thread, tl_error *error) {
    pass *p = context;
    const int64_t number = task % p->plan.groups, part = task / p->plan.groups;
    group *g = open_group(p, number);
    fold_part(p, g, part, thread);
    const size_t half = (size_t)g->fold.width * SLOT;
    char *kept = parts_of(p, number) + (size_t)part * 2 * half;
    memcpy(kept, g->totals, half);
    memcpy(kept + half, g->extras, half);
    return status_of(p, error);
}

static void merge_parts(const pass *p) {
    for (int64_t i = 0; i < p->plan.groups; i++) {
        group *g = open_group(p, i);
        tl_totals_merge(&g->fold, parts_of(p, i), p->plan.parts);
        write_results(p, g);
    }
}

static tl_status run_in_parts(pass *p, tl_error *error) {
    const tl_reduce_plan *plan = &p->plan;
    tl_block block;
    if (tl_block_allocate(&block, plan->groups * plan->parts * plan->width * 2 * SLOT, false,
                          error))
        return error->status;
    p->parts = block.data;
    const tl_job job = {reduce_part, p, plan->groups * plan->parts, tl_pool_threads(),
                        p->interrupt};
    const tl_status status = tl_pool_run(&job, error);
    if (!status) merge_parts(p); /* the job has reserved this thread's scratch space */
    tl_block_free(&block);
    return status;
}

/* Most calls that one element settles are settled by one of the first. */
static tl_status glance(pass *p, tl_error *error) {
    const int64_t part_size = p->plan.part_size;
    p->plan.part_size = GLANCE;
    const tl_status status = tl_pool_run_one(reduce_groups, p, error);
    p->plan.part_size = part_size;
    return status;
}

static tl_status run_pass(pass *p, tl_error *error) {
    if (p->may_settle && p->plan.elements > 16 * GLANCE) {
        const tl_status status = glance(p, error);
        if (status || p->is_settled) return status;
    }
    if (p->plan.parts > 1) return run_in_parts(p, error);
    if (p->plan.groups <= p->plan.groups_per_task) return tl_pool_run_one(reduce_groups, p, error);
    const int64_t tasks = tl_ceil_div(p->plan.groups, p->plan.groups_per_task);
    const int threads = p->plan.is_small ? tl_threads_for(tasks) : tl_pool_threads();
    const tl_job job = {reduce_groups, p, tasks, threads, p->interrupt};
    return tl_pool_run(&job, error);
}

/* The means come first, since a sum of squares less a square of sums loses its digits. */
static tl_status run_both_passes(pass *p, tl_reduce_request request, tl_error *error) {
    char *result = p->result;
    const tl_dtype dtype = p->result_dtype;
    const int64_t results = tl_count(p->source->ndim, p->source->shape) / p->plan.elements;
    tl_block means;
    if (tl_block_allocate(&means, tl_min(results, INT64_MAX / 32) * SLOT, false, error))
        return error->status;
    p->result = means.data;
    p->result_dtype = TL_FLOAT64;
    tl_status status = run_pass(p, error);
    p->result = result;
    p->result_dtype = dtype;
    p->operation = TL_FOLD_SQUARES;
    p->centers = (const double *)means.data;
    p->divisor -= request.correction;
    p->takes_root = request.reduction == TL_STD;
    if (!status) status = run_pass(p, error);
    tl_block_free(&means);
    return status;
}

/* The narrowest dtype that the kernel has and that loses nothing. */
static tl_dtype folded_dtype(tl_reduction reduction, tl_dtype source, tl_dtype result) {
    if (reduction == TL_ANY || reduction == TL_ALL) return TL_BOOL;
    if (reduction > TL_STD)
        return tl_is_minifloat(source) ? TL_FLOAT32 : source == TL_BOOL ? TL_UINT8 : source;
    if (tl_is_integer(result))
        return reduction == TL_SUM && (source == TL_BOOL || source == TL_UINT8) ? TL_UINT8
                                                                                : TL_INT64;
    if (reduction >= TL_VAR && result == TL_FLOAT64) return TL_FLOAT64; /* squares are rounded */
    return tl_itemsize(source) < 4 || source == TL_FLOAT32 ? TL_FLOAT32 : TL_FLOAT64;
}

static bool has_long_half_runs(const pass *p) {
    const run r = run_from(&p->plan, 0);
    return p->source->dtype == TL_FLOAT16 && p->plan.strategy == TL_BY_RUNS &&
           r.stride == tl_itemsize(TL_FLOAT16) && r.count >= LONG_HALF_RUN;
}

static const tl_fold_operation OPERATIONS[TL_REDUCTION_COUNT] = {
    [TL_PROD] = TL_FOLD_PRODUCT,  [TL_MIN] = TL_FOLD_MIN,       [TL_MAX] = TL_FOLD_MAX,
    [TL_ARGMIN] = TL_FOLD_ARGMIN, [TL_ARGMAX] = TL_FOLD_ARGMAX, [TL_ANY] = TL_FOLD_MAX,
    [TL_ALL] = TL_FOLD_MIN,       [TL_NORM] = TL_FOLD_SQUARES}; /* and the rest are sums */

/* The extremes of a few contiguous rows take one call of a kernel, with no plan. */
static bool search_at_once(char *result, const tl_array *source, tl_reduce_request request) {
    const int64_t count = tl_count(source->ndim, source->shape), size = tl_itemsize(source->dtype);
    if (request.reduction < TL_MIN || request.reduction > TL_ARGMAX || count > FEW ||
        !request.axes || source->dtype == TL_BOOL || tl_is_minifloat(source->dtype) ||
        !tl_array_is_contiguous(source))
        return false;
    const int kept = __builtin_ctzll(request.axes);
    if (request.axes >> kept != UINT64_MAX >> (64 - source->ndim + kept)) return false;
    const int64_t run = tl_count(source->ndim - kept, source->shape + kept);
    double extremes[FEW];
    const tl_fold_operation operation = OPERATIONS[request.reduction];
    const tl_fold fold = {operation,
                          source->dtype,
                          tl_fold_finds_position(operation) ? (void *)extremes : result,
                          result,
                          .width = tl_count(kept, source->shape),
                          .data = source->data,
                          .rows = run,
                          .stride = size,
                          .in_runs = true,
                          .run_stride = run * size};
    tl_totals_start(&fold);
    tl_kernels.fold_runs(&fold);
    return true;
}

static tl_status reduce_real(char *result, tl_dtype dtype, const tl_array *source,
                             tl_reduce_request request, tl_interrupt *interrupt, tl_error *error) {
    const bool is_spread = request.reduction == TL_VAR || request.reduction == TL_STD;
    pass p;
    p.source = source;
    p.operation = OPERATIONS[request.reduction];
    p.folded = folded_dtype(request.reduction, source->dtype, dtype);
    p.centers = NULL;
    p.takes_root = request.reduction == TL_NORM;
    p.result = result;
    p.result_dtype = dtype;
    p.interrupt = interrupt;
    atomic_init(&p.stopped, false);
    tl_plan_reduction(&p.plan, source, request.axes, p.folded, tl_fold_finds_position(p.operation));
    if (p.operation == TL_FOLD_SUM && !is_spread && dtype == TL_FLOAT16 && has_long_half_runs(&p)) {
        p.folded = TL_FLOAT16;
        tl_plan_reduction(&p.plan, source, request.axes, p.folded, false);
    }
    p.may_settle = p.folded == TL_BOOL && p.plan.groups == 1 && p.plan.width == 1;
    atomic_init(&p.is_settled, false);
    p.divisor = is_spread || request.reduction == TL_MEAN ? (double)p.plan.elements : 1;
    return is_spread ? run_both_passes(&p, request, error) : run_pass(&p, error);
}

tl_status tl_reduce(char *result, tl_dtype dtype, const tl_array *source, tl_reduce_request request,
                    tl_interrupt *interrupt, tl_error *error) {
    if (search_at_once(result, source, request)) return TL_OK;
    if (tl_dtypes[dtype].kind != 'c')
        return reduce_real(result, dtype, source, request, interrupt, error);
    /* The real and imaginary parts are one more kept axis. */
    int64_t shape[TL_MAX_DIMS], strides[TL_MAX_DIMS];
    const int ndim = source->ndim;
    memcpy(shape, source->shape, (size_t)ndim * sizeof *shape);
    memcpy(strides, source->strides, (size_t)ndim * sizeof *strides);
    shape[ndim] = 2;
    strides[ndim] = tl_itemsize(source->dtype) / 2;
    const tl_array parts = {source->data, tl_real_dtype(source->dtype), ndim + 1, shape, strides};
    return reduce_real(result, tl_real_dtype(dtype), &parts, request, interrupt, error);
}
