#include "core/copy.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>

#include "core/allocator.h"
#include "core/loop.h"
#include "core/platform.h"
#include "kernels/kernels.h"

enum {
    TILE_BYTES = 16 << 10,  /* a transposed tile stays in the first-level cache */
    CAST_BLOCK = 256,       /* elements staged at a time */
    STREAM_BYTES = 8 << 20, /* a target this large would only push other data out of the cache */
    STREAM_ROW_BYTES = 128,
    BAND_ROWS = 2,
    SMALL_BYTES = 64 << 10 /* less is not worth planning */
};

typedef struct {
    tl_dtype to, from;
    int to_size, from_size;
    bool stream;
} copy_plan;

static void copy_line(char **data, const int64_t *count, const int64_t *strides, void *context) {
    const copy_plan *plan = context;
    const int size = plan->to_size;
    const bool stream = plan->stream && *count * size >= STREAM_ROW_BYTES;
    if (strides[0] == size && strides[1] == size && stream)
        tl_kernels.stream(data[0], data[1], *count * size);
    else if (strides[0] == size && strides[1] == size)
        memcpy(data[0], data[1], (size_t)(*count * size));
    else if (strides[0] == size && strides[1] == 0)
        tl_kernels.fill(data[0], data[1], *count, size, stream);
    else
        tl_kernels.copy_strided(data[0], strides[0], data[1], strides[1], *count, size);
}

/* At most CAST_BLOCK contiguous elements. */
static void cast_block(const copy_plan *plan, char *to, const char *from, int64_t count) {
    if (plan->to == TL_FLOAT32 || plan->from == TL_FLOAT32 ||
        !(tl_is_minifloat(plan->to) || tl_is_minifloat(plan->from))) {
        tl_kernels.cast(to, plan->to, from, plan->from, count);
        return;
    }
    _Alignas(TL_CACHE_LINE) char floats[CAST_BLOCK * sizeof(float)];
    tl_kernels.round_to_odd(floats, from, plan->from, count);
    tl_kernels.cast(to, plan->to, floats, TL_FLOAT32, count);
}

/* The cast kernels are contiguous: other elements pass through small blocks on the stack. */
static void cast_line(char **data, const int64_t *count, const int64_t *strides, void *context) {
    const copy_plan *plan = context;
    _Alignas(TL_CACHE_LINE) char gathered[CAST_BLOCK * TL_MAX_ITEMSIZE];
    _Alignas(TL_CACHE_LINE) char converted[CAST_BLOCK * TL_MAX_ITEMSIZE];
    for (int64_t done = 0; done < *count; done += CAST_BLOCK) {
        int64_t block = tl_min(*count - done, CAST_BLOCK);
        char *to = data[0] + done * strides[0], *from = data[1] + done * strides[1];
        if (strides[1] != plan->from_size) {
            tl_kernels.copy_strided(gathered, plan->from_size, from, strides[1], block,
                                    plan->from_size);
            from = gathered;
        }
        bool in_place = strides[0] == plan->to_size && !plan->stream;
        cast_block(plan, in_place ? to : converted, from, block);
        if (!in_place)
            copy_line((char *[]){to, converted}, &block, (int64_t[]){strides[0], plan->to_size},
                      context);
    }
}

static void copy_tile(const tl_tile *tile, void *context) {
    const copy_plan *plan = context;
    tl_tile_run(tile, plan->to == plan->from ? copy_line : cast_line, context);
}

/* Writes out a transposed tile a few rows at a time. In between it asks for the source of the tile
 * below, whose lines lie too far apart for the processor to foresee. */
static void copy_while_prefetching(tl_tile staged, const tl_tile *tile, copy_plan *plan) {
    const int64_t rows = tile->rows.extent, columns = tile->columns.extent;
    const int64_t run = rows * plan->from_size;
    const int64_t columns_per_band = tl_ceil_div(columns * BAND_ROWS, rows);
    for (int64_t row = 0, column = 0; row < rows; row += BAND_ROWS) {
        for (int64_t end = tl_min(column + columns_per_band, columns); column < end; column++) {
            const char *below = tile->data[1] + column * tile->columns.strides[1] + run;
            for (int64_t at = 0; at < run; at += TL_CACHE_LINE)
                __builtin_prefetch(below + at, 0, 2);
        }
        tl_tile band = staged;
        band.rows.extent = tl_min(BAND_ROWS, rows - row);
        for (int i = 0; i < 2; i++) band.data[i] += row * staged.rows.strides[i];
        copy_tile(&band, plan);
    }
}

/* For a source that is contiguous down the tile's columns. */
static void transpose_tile(const tl_tile *tile, void *context) {
    const copy_plan *plan = context;
    const int64_t rows = tile->rows.extent, columns = tile->columns.extent;
    if (plan->to == plan->from && !plan->stream && tile->columns.strides[0] == plan->to_size) {
        tl_kernels.transpose(tile->data[0], tile->rows.strides[0], tile->data[1],
                             tile->columns.strides[1], rows, columns, plan->to_size);
        return;
    }
    _Alignas(TL_CACHE_LINE) char transposed[TILE_BYTES];
    tl_tile staged = *tile;
    staged.data[1] = transposed;
    staged.rows.strides[1] = columns * plan->from_size;
    staged.columns.strides[1] = plan->from_size;
    tl_kernels.transpose(transposed, staged.rows.strides[1], tile->data[1],
                         tile->columns.strides[1], rows, columns, plan->from_size);
    if (staged.rows.strides[0] == columns * staged.columns.strides[0]) {
        staged.columns.extent *= rows;
        staged.rows.extent = 1;
    } else if (plan->stream && rows * plan->from_size < llabs(tile->columns.strides[1])) {
        copy_while_prefetching(staged, tile, context);
        return;
    }
    copy_tile(&staged, context);
}

static tl_status copy_separate(const tl_array *target, const tl_array *source,
                               tl_interrupt *interrupt, tl_error *error) {
    const int64_t nbytes = tl_array_nbytes(target);
    copy_plan plan = {target->dtype, source->dtype, tl_itemsize(target->dtype),
                      tl_itemsize(source->dtype), nbytes >= STREAM_BYTES};
    tl_loop loop;
    tl_loop_init(&loop, (tl_array[]){*target, *source}, 2);
    bool transposes = tl_loop_tile_across(&loop, 1, TILE_BYTES / plan.from_size) &&
                      loop.axes[loop.ndim - 2].strides[1] == plan.from_size;
    return tl_loop_run(&loop, transposes ? transpose_tile : copy_tile, &plan, interrupt, error);
}

static bool may_overlap(const tl_array *a, const tl_array *b) {
    tl_span in_a = tl_array_span(a), in_b = tl_array_span(b);
    return (uintptr_t)(a->data + in_a.low) < (uintptr_t)(b->data + in_b.high) &&
           (uintptr_t)(b->data + in_b.low) < (uintptr_t)(a->data + in_a.high);
}

static tl_status copy_through_buffer(const tl_array *target, const tl_array *source,
                                     tl_interrupt *interrupt, tl_error *error) {
    /* Axes that the source only repeats need no room. */
    int64_t shape[TL_MAX_DIMS];
    tl_array distinct = *source;
    distinct.shape = shape;
    for (int axis = 0; axis < source->ndim; axis++)
        shape[axis] = source->strides[axis] ? source->shape[axis] : 1;

    tl_layout layout;
    tl_block block;
    if (tl_layout_contiguous(&layout, source->dtype, source->ndim, shape, error) ||
        tl_block_allocate(&block, tl_layout_nbytes(&layout), false, error))
        return error->status;
    tl_array buffer = tl_array_at(block.data, &layout);
    tl_status status = copy_separate(&buffer, &distinct, interrupt, error);
    if (!status) status = copy_separate(target, &buffer, interrupt, error);
    tl_block_free(&block);
    return status;
}

static bool is_small_and_plain(const tl_array *target, const tl_array *source, int64_t nbytes) {
    return nbytes < SMALL_BYTES && target->dtype == source->dtype &&
           tl_array_nbytes(source) == nbytes && tl_array_is_contiguous(target) &&
           tl_array_is_contiguous(source);
}

tl_status tl_copy(const tl_array *target, const tl_array *source, tl_interrupt *interrupt,
                  tl_error *error) {
    const int64_t nbytes = tl_array_nbytes(target);
    if (nbytes == 0 || tl_array_is_same_view(target, source)) return TL_OK;
    if (is_small_and_plain(target, source, nbytes)) {
        memmove(target->data, source->data, (size_t)nbytes);
        return TL_OK;
    }
    /* A lone value is cast once, not once for each element. */
    _Alignas(TL_MAX_ITEMSIZE) char item[TL_MAX_ITEMSIZE];
    if (source->ndim == 0 && source->dtype != target->dtype) {
        copy_plan plan = {.to = target->dtype, .from = source->dtype};
        cast_block(&plan, item, source->data, 1);
        tl_array value = {.data = item, .dtype = target->dtype};
        return copy_separate(target, &value, interrupt, error);
    }
    if (may_overlap(target, source)) return copy_through_buffer(target, source, interrupt, error);
    return copy_separate(target, source, interrupt, error);
}

/* A range in C order is a few boxes. This copies the largest that starts at `first`, and returns
 * its number of elements. */
static int64_t copy_box(char *to, const tl_array *source, int64_t first, int64_t count) {
    int64_t shape[TL_MAX_DIMS], strides[TL_MAX_DIMS], elements = 1;
    tl_array box = {source->data, source->dtype, source->ndim, shape, source->strides};
    bool may_grow = true;
    for (int axis = source->ndim - 1; axis >= 0; axis--) {
        int64_t position = first % source->shape[axis];
        first /= source->shape[axis];
        box.data += position * source->strides[axis];
        shape[axis] = may_grow ? tl_min(source->shape[axis] - position, count / elements) : 1;
        may_grow &= shape[axis] == source->shape[axis];
        strides[axis] = elements * tl_itemsize(source->dtype);
        elements *= shape[axis];
    }
    tl_error unused;
    copy_separate(&(tl_array){to, box.dtype, box.ndim, shape, strides}, &box, NULL, &unused);
    return elements;
}

void tl_copy_range(char *to, const tl_array *source, int64_t first, int64_t count) {
    const int itemsize = tl_itemsize(source->dtype);
    if (tl_array_is_contiguous(source)) {
        memcpy(to, source->data + first * itemsize, (size_t)(count * itemsize));
        return;
    }
    for (int64_t done = 0; done < count;)
        done += copy_box(to + done * itemsize, source, first + done, count - done);
}

void tl_copy_bytes(char *to, const char *from, int64_t nbytes) {
    const int64_t stride = 1;
    tl_error unused;
    if (nbytes)
        copy_separate(&(tl_array){to, TL_UINT8, 1, &nbytes, &stride},
                      &(tl_array){(char *)from, TL_UINT8, 1, &nbytes, &stride}, NULL, &unused);
}

int tl_cast_flags(tl_dtype to, tl_dtype from) {
    const char to_kind = tl_dtypes[to].kind, from_kind = tl_dtypes[from].kind;
    if (to == from || to_kind == 'b') return 0;
    if (to_kind == 'i' || to_kind == 'u')
        return from_kind == 'f' || from_kind == 'c' ? FE_INVALID : 0;
    bool narrows_double =
        (from == TL_FLOAT64 || from == TL_COMPLEX128) && tl_dtypes[to].alignment < 8;
    return narrows_double || to == TL_FLOAT16 ? FE_OVERFLOW : 0;
}
