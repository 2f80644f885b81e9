#include "core/scan.h"

#include "core/copy.h"
#include "core/pool.h"
#include "kernels/kernels.h"

enum {
    LEAST_ROW_BYTES = 64,     /* narrower rows are not worth a vector loop */
    LEAST_BAND_BYTES = 512,   /* a narrower band defeats the processor's prefetching */
    MOST_BAND_BYTES = 8 << 10 /* so that the row above is still in the first-level cache */
};

/* Source and result are `slices` matrices of `length` rows, whose columns are scanned. The work is
 * cut into units: a band of neighbouring columns if rows are wide, or else a few single columns. */
typedef struct {
    tl_scan_lines lines;
    char *to;
    const char *from;
    int64_t to_stride, from_stride; /* between slices */
    int64_t slices, columns;
    int size;
    int64_t band, bands; /* both 0 if rows are narrow */
    int64_t units, units_per_task;
} scan_plan;

static void place_line(const scan_plan *plan, tl_scan_lines *lines, int line, int64_t slice,
                       int64_t column) {
    lines->to[line] = plan->to + slice * plan->to_stride + column * plan->size;
    lines->from[line] = plan->from + slice * plan->from_stride + column * plan->size;
}

static void scan_bands(const scan_plan *plan, int64_t first, int64_t end) {
    tl_scan_lines lines = plan->lines;
    for (int64_t unit = first; unit < end; unit++) {
        const int64_t column = unit % plan->bands * plan->band;
        place_line(plan, &lines, 0, unit / plan->bands, column);
        lines.count = tl_min(plan->band, plan->columns - column);
        tl_kernels.scan_band(&lines);
    }
}

static void scan_columns(const scan_plan *plan, int64_t first, int64_t end) {
    tl_scan_lines lines = plan->lines;
    int64_t slice = first * TL_SCAN_LINES / plan->columns;
    int64_t column = first * TL_SCAN_LINES % plan->columns;
    for (int64_t unit = first; unit < end; unit++) {
        for (lines.count = 0; lines.count < TL_SCAN_LINES && slice < plan->slices; lines.count++) {
            place_line(plan, &lines, (int)lines.count, slice, column);
            if (++column < plan->columns) continue;
            column = 0;
            slice++;
        }
        (lines.dtype == TL_FLOAT16 ? tl_kernels.scan_half_lines : tl_kernels.scan_lines)(&lines);
    }
}

static tl_status scan_units(void *context, int64_t task, int thread, tl_error *error) {
    (void)thread, (void)error;
    const scan_plan *plan = context;
    const int64_t first = task * plan->units_per_task;
    const int64_t end = tl_min(first + plan->units_per_task, plan->units);
    (plan->band ? scan_bands : scan_columns)(plan, first, end);
    return TL_OK;
}

static tl_status run_plan(scan_plan *plan, tl_interrupt *interrupt, tl_error *error) {
    const int64_t row_bytes = plan->lines.step = plan->columns * plan->size;
    int64_t unit_columns = TL_SCAN_LINES;
    plan->units = tl_ceil_div(plan->slices * plan->columns, TL_SCAN_LINES);
    if (row_bytes >= LEAST_ROW_BYTES) {
        const int64_t for_threads = tl_ceil_div(tl_pool_threads(), plan->slices);
        const int64_t wanted = tl_max(tl_min(for_threads, row_bytes / LEAST_BAND_BYTES),
                                      tl_ceil_div(row_bytes, MOST_BAND_BYTES));
        unit_columns = plan->band =
            tl_round_up(tl_ceil_div(row_bytes, wanted), TL_CACHE_LINE) / plan->size;
        plan->bands = tl_ceil_div(plan->columns, plan->band);
        plan->units = plan->slices * plan->bands;
    }
    plan->units_per_task =
        tl_ceil_div(TL_TASK_BYTES / 2 / plan->size / unit_columns, plan->lines.length);
    const int64_t tasks = tl_ceil_div(plan->units, plan->units_per_task);
    const bool is_large = plan->slices * plan->lines.length * row_bytes > 4 * TL_TASK_BYTES;
    const int threads = is_large ? tl_pool_threads() : tl_threads_for(tasks);
    return tl_pool_run(&(tl_job){scan_units, plan, tasks, threads, interrupt}, error);
}

/* Casts the source into the result's place, in C order, so that it can be scanned there. */
static tl_status copy_in(scan_plan *plan, tl_dtype dtype, const tl_array *source, int axis,
                         bool include_initial, tl_interrupt *interrupt, tl_error *error) {
    int64_t strides[TL_MAX_DIMS], stride = tl_itemsize(dtype);
    for (int i = source->ndim - 1; i >= 0; i--) {
        strides[i] = stride;
        stride *= source->shape[i] + (i == axis && include_initial);
    }
    plan->from = plan->to;
    plan->from_stride = plan->to_stride;
    return tl_copy(&(tl_array){plan->to, dtype, source->ndim, source->shape, strides}, source,
                   interrupt, error);
}

static tl_status fill_initial(const scan_plan *plan, tl_dtype dtype, tl_interrupt *interrupt,
                              tl_error *error) {
    const tl_array first_rows = {plan->to, dtype, 2, (int64_t[]){plan->slices, plan->columns},
                                 (int64_t[]){plan->to_stride, tl_itemsize(dtype)}};
    char identity = plan->lines.multiplies ? 1 : 0;
    return tl_copy(&first_rows, &(tl_array){.data = &identity, .dtype = TL_UINT8}, interrupt,
                   error);
}

bool tl_can_scan(tl_dtype dtype, bool multiplies) {
    if (tl_dtypes[dtype].kind == 'c') return !multiplies;
    return dtype == TL_FLOAT16 || dtype == TL_FLOAT32 || tl_itemsize(dtype) == 8;
}

tl_status tl_scan(char *result, tl_dtype dtype, const tl_array *source, tl_scan_request request,
                  tl_interrupt *interrupt, tl_error *error) {
    const int axis = request.axis;
    scan_plan plan = {.to = result, .from = source->data, .slices = 1, .columns = 1};
    plan.lines.multiplies = request.multiplies;
    plan.lines.length = tl_count(source->ndim, source->shape);
    if (axis != TL_SCAN_FLAT) {
        plan.slices = tl_count(axis, source->shape);
        plan.lines.length = source->shape[axis];
        plan.columns = tl_count(source->ndim - axis - 1, source->shape + axis + 1);
    }
    const int64_t row_bytes = plan.columns * tl_itemsize(dtype);
    plan.from_stride = plan.to_stride = plan.lines.length * row_bytes;
    if (request.include_initial) {
        plan.to_stride += row_bytes;
        if (fill_initial(&plan, dtype, interrupt, error)) return error->status;
        plan.to += row_bytes;
    }
    if ((source->dtype != dtype || !tl_array_is_contiguous(source)) &&
        copy_in(&plan, dtype, source, axis, request.include_initial, interrupt, error))
        return error->status;

    /* The real and imaginary parts of complex numbers are columns of their own. */
    plan.size = tl_dtypes[dtype].alignment;
    plan.columns = row_bytes / plan.size;
    plan.lines.dtype = tl_is_integer(dtype) ? TL_UINT64 : tl_real_dtype(dtype);
    return run_plan(&plan, interrupt, error);
}
