#include "core/map.h"

#include <fenv.h>
#include <string.h>

#include "core/copy.h"
#include "core/copy_tiles.h"
#include "core/scratch.h"
#include "kernels/kernels.h"

enum {
    BLOCK_BYTES = 8 << 10,
    STREAMED_BLOCK_BYTES = 2 << 10, /* so little that reading one overlaps with writing the last */
    SMALL_BYTES = 32 << 10,         /* less is not worth planning */
    MOST_SHORT_ROW = 512,           /* elements; a longer one repays a call of the inner loop */
    LEAST_TRANSPOSED = 1024         /* elements */
};

/* The extra lines keep the operands' buffers from competing for the same sets of the cache. */
typedef char line_buffer[BLOCK_BYTES + 5 * TL_CACHE_LINE];
typedef char tile_buffer[TL_TILE_BYTES + 5 * TL_CACHE_LINE];

/* An operand is staged, a block at a time, if it needs a cast, a transpose or a way past the cache.
 * The arrays here are in the loop's order, with the target first. */
typedef struct {
    const tl_function *function;
    tl_tile_function *stage[TL_MAX_OPERANDS];
    tl_copy_plan copy[TL_MAX_OPERANDS];
    int64_t block_elements;
    int cast_flags; /* of the cast to the target */
} map_plan;

static void call_line(char **data, const int64_t *count, const int64_t *strides, void *context) {
    const tl_function *function = context;
    const int inputs = function->inputs;
    char *ordered[TL_MAX_OPERANDS];
    int64_t steps[TL_MAX_OPERANDS];
    for (int i = 0; i <= inputs; i++) {
        ordered[i ? i - 1 : inputs] = data[i];
        steps[i ? i - 1 : inputs] = strides[i];
    }
    function->loop(ordered, count, steps, function->context);
}

static bool suits_row_kernel(const tl_function *function, const tl_axis *along) {
    const int64_t size = tl_itemsize(function->dtypes[0]), *strides = along->strides;
    return function->has_row_kernel && along->extent * size >= TL_LEAST_ROW_BYTES &&
           along->extent <= MOST_SHORT_ROW && strides[0] == size &&
           ((strides[1] == size && (strides[2] == size || !strides[2])) ||
            (strides[2] == size && !strides[1]));
}

static void map_tile(const tl_tile *tile, void *plan) {
    const tl_function *function = ((const map_plan *)plan)->function;
    const int64_t *down = tile->rows.strides, *along = tile->columns.strides;
    if (suits_row_kernel(function, &tile->columns))
        tl_kernels.row_arithmetic(&(tl_rows){function->operation, function->dtypes[0],
                                             tile->rows.extent, tile->columns.extent * along[0],
                                             tile->data[0], tile->data[1], tile->data[2], down[0],
                                             down[1], down[2], !along[1], !along[2]});
    else
        tl_tile_run(tile, call_line, (void *)function);
}

static void copy_operand(const tl_tile *to, const tl_tile *from, int i, map_plan *plan) {
    const tl_tile pair = tl_tile_merged(
        (tl_tile){2,
                  {to->data[i], from->data[i]},
                  {to->rows.extent, {to->rows.strides[i], from->rows.strides[i]}},
                  {to->columns.extent, {to->columns.strides[i], from->columns.strides[i]}}});
    plan->stage[i](&pair, &plan->copy[i]);
}

/* Some of NumPy's loops clear the flags, and with them what the last block's cast has raised. */
static int cast_flags_so_far(const map_plan *plan) {
    return plan->cast_flags ? fetestexcept(plan->cast_flags) : 0;
}

static void restore_flags(int flags) {
    if (flags && !fetestexcept(flags)) feraiseexcept(flags);
}

/* Blocks of one long row need none of the bookkeeping of tiles. */
static void map_staged_line(char **data, const int64_t *count, const int64_t *strides,
                            void *context) {
    const map_plan *plan = context;
    line_buffer *buffers = TL_SCRATCH(map, line_buffer, TL_MAX_OPERANDS);
    char *at[TL_MAX_OPERANDS] = {0};
    int64_t steps[TL_MAX_OPERANDS] = {0};
    for (int64_t done = 0; done < *count; done += plan->block_elements) {
        const int64_t block = tl_min(plan->block_elements, *count - done);
        for (int i = 0; i <= plan->function->inputs; i++) {
            const tl_copy_plan *copy = &plan->copy[i];
            char *own = data[i] + done * strides[i];
            if (i && plan->copy[0].stream && strides[i] == copy->from_size)
                tl_prefetch_later_block(own, block * strides[i], (*count - done) * strides[i]);
            at[i] = plan->stage[i] ? buffers[i] : own;
            steps[i] = !plan->stage[i] ? strides[i] : i ? copy->to_size : copy->from_size;
            if (i && plan->stage[i]) tl_copy_line(copy, at[i], steps[i], own, strides[i], block);
        }
        const int earlier = cast_flags_so_far(plan);
        call_line(at, &block, steps, (void *)plan->function);
        restore_flags(earlier);
        if (plan->stage[0])
            tl_copy_line(plan->copy, data[0] + done * strides[0], strides[0], at[0], steps[0],
                         block);
    }
}

static void map_long_rows(const tl_tile *tile, void *plan) {
    tl_tile_run_rows(tile, map_staged_line, plan);
}

/* With `is_below_last`, a row that all rows share is still in its buffer. */
static void map_block(const tl_tile *block, map_plan *plan, bool is_below_last) {
    tile_buffer *buffers = TL_SCRATCH(map, tile_buffer, TL_MAX_OPERANDS);
    tl_tile staged = *block;
    for (int i = 0; i < block->operands; i++) {
        if (!plan->stage[i]) continue;
        staged.data[i] = buffers[i];
        staged.columns.strides[i] = i ? plan->copy[i].to_size : plan->copy[i].from_size;
        staged.rows.strides[i] = staged.columns.strides[i] * block->columns.extent;
        if (i && (block->rows.strides[i] || !is_below_last)) copy_operand(&staged, block, i, plan);
    }
    const tl_tile merged = tl_tile_merged(staged);
    const int earlier = cast_flags_so_far(plan);
    map_tile(&merged, plan);
    restore_flags(earlier);
    if (plan->stage[0]) copy_operand(block, &staged, 0, plan);
}

static void map_staged_tile(const tl_tile *tile, void *context) {
    map_plan *plan = context;
    const int64_t columns = tl_min(tile->columns.extent, plan->block_elements);
    const int64_t rows = plan->block_elements / columns;
    tl_tile block = *tile;
    for (int64_t row = 0; row < tile->rows.extent; row += rows) {
        for (int64_t column = 0; column < tile->columns.extent; column += columns) {
            block.rows.extent = tl_min(rows, tile->rows.extent - row);
            block.columns.extent = tl_min(columns, tile->columns.extent - column);
            for (int i = 0; i < tile->operands; i++)
                block.data[i] =
                    tile->data[i] + row * tile->rows.strides[i] + column * tile->columns.strides[i];
            map_block(&block, plan, row > 0 && columns == tile->columns.extent);
        }
    }
}

static tl_status map_apart(const tl_function *function, const tl_array *operands, bool in_place,
                           tl_interrupt *interrupt, tl_error *error) {
    const int count = function->inputs + 1;
    map_plan plan = {.function = function};
    plan.copy[0] = tl_plan_copy(operands[0].dtype, function->dtypes[function->inputs],
                                in_place ? 0 : tl_array_nbytes(&operands[0]));
    plan.cast_flags = tl_cast_flags(plan.copy[0].to, plan.copy[0].from);
    int64_t widest = 1;
    for (int i = 0; i < count; i++) {
        if (i) plan.copy[i] = tl_plan_copy(function->dtypes[i - 1], operands[i].dtype, 0);
        widest = tl_max(widest, tl_max(plan.copy[i].to_size, plan.copy[i].from_size));
    }
    tl_loop loop;
    tl_loop_init(&loop, operands, count);
    if (function->cost > 1) tl_loop_weigh(&loop, function->cost);
    bool is_across = false, is_staged = false;
    if (tl_count(operands[0].ndim, operands[0].shape) >= LEAST_TRANSPOSED)
        for (int i = 1; i < count && !is_across; i++)
            is_across = tl_loop_tile_across(&loop, i, TL_TILE_BYTES / widest);

    const tl_axis *rows = &loop.axes[loop.ndim - 2], *columns = rows + 1;
    if (is_across && tl_array_nbytes(&operands[0]) < TL_STREAM_ACROSS_BYTES)
        tl_widen_tiles(&loop, (int)widest);
    const bool may_pack = !is_across && !suits_row_kernel(function, columns);
    for (int i = 0; i < count; i++) {
        const tl_copy_plan *copy = &plan.copy[i];
        if (copy->to != copy->from || copy->stream) plan.stage[i] = tl_copy_tile;
        if (may_pack && tl_gains_from_packing(&loop, i, i ? copy->from_size : copy->to_size))
            plan.stage[i] = tl_copy_tile;
        if (i && is_across && rows->strides[i] == copy->from_size && columns->strides[i])
            plan.stage[i] = tl_transpose_tile;
        is_staged |= plan.stage[i] != NULL;
    }
    if (is_staged && !is_across) tl_loop_lengthen_tiles(&loop);
    const int64_t block_bytes = plan.copy[0].stream ? STREAMED_BLOCK_BYTES : BLOCK_BYTES;
    plan.block_elements = tl_max((is_across ? TL_TILE_BYTES : block_bytes) / widest, 256);
    const bool has_long_rows = !is_across && columns->extent >= plan.block_elements;
    tl_tile_function *run = !is_staged ? map_tile : has_long_rows ? map_long_rows : map_staged_tile;
    return tl_loop_run(&loop, run, &plan, interrupt, error);
}

/* Small operands that are contiguous or single values take one call, with no plan. */
static bool map_at_once(const tl_function *function, const tl_array *target, int64_t count,
                        const tl_array *inputs) {
    const int size = tl_itemsize(target->dtype);
    if (count * size >= SMALL_BYTES) return false;
    char *data[TL_MAX_OPERANDS];
    int64_t steps[TL_MAX_OPERANDS];
    for (int i = 0; i <= function->inputs; i++) {
        const tl_array *array = i < function->inputs ? &inputs[i] : target;
        const int64_t own_count = tl_count(array->ndim, array->shape);
        const int own_size = tl_itemsize(array->dtype);
        if (array->dtype != function->dtypes[i] || (own_count != count && own_count != 1) ||
            !tl_array_is_contiguous(array))
            return false;
        const bool is_target =
            array->data == target->data && own_count == count && own_size == size;
        if (!is_target && (uintptr_t)array->data < (uintptr_t)(target->data + count * size) &&
            (uintptr_t)target->data < (uintptr_t)(array->data + own_count * own_size))
            return false;
        data[i] = array->data;
        steps[i] = array != target && (own_count < count || !array->ndim) ? 0 : own_size;
    }
    function->loop(data, &count, steps, function->context);
    return true;
}

tl_status tl_map(const tl_function *function, const tl_array *target, const tl_array *inputs,
                 tl_interrupt *interrupt, tl_error *error) {
    const int64_t count = tl_count(target->ndim, target->shape);
    if (count == 0 || map_at_once(function, target, count, inputs)) return TL_OK;
    tl_array operands[TL_MAX_OPERANDS] = {*target};
    _Alignas(TL_MAX_ITEMSIZE) char values[TL_MAX_OPERANDS][TL_MAX_ITEMSIZE];
    tl_aside copies[TL_MAX_OPERANDS - 1];
    int copy_count = 0;
    bool in_place = false;
    tl_status status = TL_OK;
    for (int i = 0; i < function->inputs && !status; i++) {
        tl_array *input = &operands[i + 1];
        *input = inputs[i];
        if (tl_count(input->ndim, input->shape) == 1) { /* cast once, not for each element */
            tl_cast_item(values[i], function->dtypes[i], input->data, input->dtype);
            *input = (tl_array){.data = values[i], .dtype = function->dtypes[i]};
        } else if (tl_array_is_same_view(target, input) && !tl_array_may_overlap_itself(target)) {
            in_place = true;
        } else if (tl_arrays_may_overlap(target, input)) {
            status = tl_copy_aside(&copies[copy_count++], input, interrupt, error);
        }
    }
    if (!status) status = map_apart(function, operands, in_place, interrupt, error);
    while (copy_count) tl_block_free(&copies[--copy_count].block);
    return status;
}
