#include "core/places.h"

#include <stdlib.h>
#include <string.h>

#include "core/allocator.h"
#include "core/loop.h"
#include "core/pool.h"
#include "kernels/kernels.h"

/* The loop's operands. DENSE is the target of a take, and the source of a write. A write has one
 * more in front of these, which only sets the order. */
enum { DENSE, BASE, INDEX, SECOND_INDEX };

enum {
    CONFLICTING_STRIDE = 1024,
    CACHED_BYTES = 256 << 10,
    LEAST_PASS = 16,       /* elements */
    LEAST_COUNTED = 16384, /* elements for each thread */
    LEAST_SLICE_BYTES = 256,
    LEAST_BYTES_PER_THREAD = 64 << 10
};

typedef struct {
    uint64_t size, wrap;
    int64_t stride;
} bounds;

typedef struct {
    bounds axes[2];
    int itemsize;
    tl_inner_loop *line;
    bool has_failed;
} walk;

static walk walk_of(const tl_places *places, tl_inner_loop *line) {
    walk w = {.itemsize = tl_itemsize(places->base.dtype), .line = line};
    for (int i = 0; i < places->count; i++) {
        const uint64_t size = (uint64_t)places->indices[i].size;
        w.axes[i] = (bounds){size, places->from_end ? size : 0, places->indices[i].stride};
    }
    return w;
}

static void give_up(walk *w) { __atomic_store_n(&w->has_failed, true, __ATOMIC_RELAXED); }

static tl_status verdict(const walk *w, tl_error *error) {
    return w->has_failed ? tl_fail(error, TL_ERROR_INDEX, "an index is out of bounds") : TL_OK;
}

TL_ALWAYS_INLINE bool read_position(const char *index, bounds axis, int64_t *position) {
    uint64_t value = *(const volatile uint64_t *)index;
    if (__builtin_expect(value >= axis.size, false) && (value += axis.wrap) >= axis.size)
        return false;
    *position = (int64_t)value;
    return true;
}

static void run_tile(const tl_tile *tile, void *context) {
    tl_tile_run(tile, ((walk *)context)->line, context);
}

/* Neighbours in rows that lie a power of two apart all want the same set of the cache, and their
 * misses would wait for each other. So a line is then walked in passes, which each take one element
 * from every cache line. Such a line does not run along the indexed axis, so its order is free. */
static void run_tile_in_passes(const tl_tile *tile, walk *w, int base) {
    const int64_t step = llabs(tile->columns.strides[base]);
    const int64_t passes = step ? TL_CACHE_LINE / step : 0;
    const int64_t apart = llabs(w->axes[0].stride);
    const bool conflicts =
        apart % CONFLICTING_STRIDE == 0 && (int64_t)w->axes[0].size * apart > CACHED_BYTES;
    if (!conflicts || passes < 2 || !tile->columns.strides[base + 1] ||
        tile->columns.extent < passes * LEAST_PASS) {
        run_tile(tile, w);
        return;
    }
    int64_t strides[TL_MAX_OPERANDS];
    for (int i = 0; i < tile->operands; i++) strides[i] = passes * tile->columns.strides[i];
    for (int64_t row = 0; row < tile->rows.extent; row++) {
        for (int64_t pass = 0; pass < passes; pass++) {
            char *data[TL_MAX_OPERANDS];
            for (int i = 0; i < tile->operands; i++)
                data[i] =
                    tile->data[i] + row * tile->rows.strides[i] + pass * tile->columns.strides[i];
            const int64_t count = tl_ceil_div(tile->columns.extent - pass, passes);
            w->line(data, &count, strides, w);
        }
    }
}

static void take_tile(const tl_tile *tile, void *w) { run_tile_in_passes(tile, w, BASE); }

static void write_tile(const tl_tile *tile, void *w) { run_tile_in_passes(tile, w, 1 + BASE); }

/* True if everything is contiguous, and the line stays within one row of the tensor. */
static bool is_plain_line(const int64_t *strides, const walk *w) {
    return strides[DENSE] == w->itemsize && !strides[BASE] && strides[INDEX] == 8 &&
           w->axes[0].stride == w->itemsize;
}

TL_ALWAYS_INLINE void take_items(char *const *data, int64_t count, const int64_t *strides, walk *w,
                                 bool is_plain, bool has_second, int size) {
    const bounds first = w->axes[0], second = w->axes[1];
    char *to = data[DENSE];
    const char *base = data[BASE], *index = data[INDEX];
    const char *second_index = has_second ? data[SECOND_INDEX] : NULL;
    const int64_t to_stride = is_plain ? size : strides[DENSE];
    const int64_t base_stride = is_plain ? 0 : strides[BASE];
    const int64_t index_stride = is_plain ? 8 : strides[INDEX];
    const int64_t second_stride = has_second ? strides[SECOND_INDEX] : 0;
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) {
        int64_t position, other = 0;
        if (!read_position(index + i * index_stride, first, &position) ||
            (has_second && !read_position(second_index + i * second_stride, second, &other))) {
            give_up(w);
            return;
        }
        const int64_t offset = position * (is_plain ? size : first.stride) + other * second.stride;
        memcpy(to + i * to_stride, base + i * base_stride + offset, (size_t)size);
    }
}

static void take_line(char **data, const int64_t *count, const int64_t *strides, void *context) {
    walk *w = context;
    const int size = w->itemsize;
    int64_t position;
    if (!strides[INDEX] && read_position(data[INDEX], w->axes[0], &position))
        tl_kernels.copy_strided(data[DENSE], strides[DENSE],
                                data[BASE] + position * w->axes[0].stride, strides[BASE], *count,
                                size);
    else if (is_plain_line(strides, w))
        TL_FOR_ITEMSIZE(size, take_items, data, *count, strides, w, true, false)
    else
        TL_FOR_ITEMSIZE(size, take_items, data, *count, strides, w, false, false)
}

static void take_line_by_two(char **data, const int64_t *count, const int64_t *strides,
                             void *context) {
    walk *w = context;
    TL_FOR_ITEMSIZE(w->itemsize, take_items, data, *count, strides, w, false, true)
}

tl_status tl_take_places(const tl_array *target, const tl_places *source, tl_interrupt *interrupt,
                         tl_error *error) {
    walk w = walk_of(source, source->count == 1 ? take_line : take_line_by_two);
    tl_array operands[TL_MAX_OPERANDS] = {*target, source->base};
    for (int i = 0; i < source->count; i++) operands[INDEX + i] = source->indices[i].positions;
    tl_loop loop;
    tl_loop_init(&loop, operands, INDEX + source->count);
    tl_loop_weigh(&loop, 2);
    const tl_status status = tl_loop_run(&loop, take_tile, &w, interrupt, error);
    return status ? status : verdict(&w, error);
}

/* It makes no comparisons, which not every vector unit has for 64 bits. */
TL_ALWAYS_INLINE bool are_in_bounds(const char *index, int64_t count, int64_t stride, bounds axis) {
    uint64_t signs = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t shifted = *(const uint64_t *)(index + i * stride) + axis.wrap;
        signs |= shifted | (axis.size + axis.wrap - 1 - shifted);
    }
    return !(signs >> 63);
}

static void check_line(char **data, const int64_t *count, const int64_t *strides, void *context) {
    walk *w = context;
    if (!(strides[0] == 8 ? are_in_bounds(data[0], *count, 8, w->axes[0])
                          : are_in_bounds(data[0], *count, strides[0], w->axes[0])))
        give_up(w);
}

static tl_status check_positions(const tl_places *places, tl_error *error) {
    walk w = walk_of(places, check_line);
    tl_loop loop;
    tl_loop_init(&loop, &places->indices[0].positions, 1);
    const tl_status status = tl_loop_run(&loop, run_tile, &w, NULL, error);
    return status ? status : verdict(&w, error);
}

/* Writes or adds one element. */
typedef void combine_function(char *to, const char *from, int size);

/* A position that another thread has spoilt since the check is skipped. */
TL_ALWAYS_INLINE void write_items(char *const *data, int64_t count, const int64_t *strides,
                                  bounds axis, combine_function *combine, bool is_plain, int size) {
    const char *from = data[DENSE], *index = data[INDEX];
    char *base = data[BASE];
    const int64_t from_stride = is_plain ? size : strides[DENSE];
    const int64_t base_stride = is_plain ? 0 : strides[BASE];
    const int64_t index_stride = is_plain ? 8 : strides[INDEX];
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) {
        int64_t position;
        if (read_position(index + i * index_stride, axis, &position))
            combine(base + i * base_stride + position * (is_plain ? size : axis.stride),
                    from + i * from_stride, size);
    }
}

TL_ALWAYS_INLINE void write_line(char *const *data, int64_t count, const int64_t *strides,
                                 const walk *w, combine_function *combine, int size) {
    if (is_plain_line(strides + 1, w))
        write_items(data + 1, count, strides + 1, w->axes[0], combine, true, size);
    else
        write_items(data + 1, count, strides + 1, w->axes[0], combine, false, size);
}

static inline void put_item(char *to, const char *from, int size) {
    memcpy(to, from, (size_t)size);
}

static void put_line(char **data, const int64_t *count, const int64_t *strides, void *context) {
    const walk *w = context;
    TL_FOR_ITEMSIZE(w->itemsize, write_line, data, *count, strides, w, put_item)
}

/* Returns where a line starts in the tensor, if it is contiguous there and in the source. */
static char *whole_row(char *const *data, const int64_t *strides, const walk *w) {
    int64_t position;
    const bool is_row = !strides[1 + INDEX] && strides[1 + BASE] == w->itemsize &&
                        strides[1 + DENSE] == w->itemsize &&
                        read_position(data[1 + INDEX], w->axes[0], &position);
    return is_row ? data[1 + BASE] + position * w->axes[0].stride : NULL;
}

#define DEFINE_ADD(type)                                                                           \
    static inline void add_one_##type(char *to, const char *from, int size) {                      \
        (void)size;                                                                                \
        *(type *)to += *(const type *)from;                                                        \
    }                                                                                              \
                                                                                                   \
    static void add_##type(char **data, const int64_t *count, const int64_t *strides, void *w) {   \
        const int size = sizeof(type);                                                             \
        char *restrict row = whole_row(data, strides, w);                                          \
        const char *addends = data[1 + DENSE];                                                     \
        if (!row) write_line(data, *count, strides, w, add_one_##type, size);                      \
        for (int64_t i = 0, end = row ? *count : 0; i < end; i++)                                  \
            add_one_##type(row + i * size, addends + i * size, size);                              \
    }
DEFINE_ADD(uint8_t)
DEFINE_ADD(uint16_t)
DEFINE_ADD(uint32_t)
DEFINE_ADD(uint64_t)
DEFINE_ADD(float)
DEFINE_ADD(double)

/* Threads share a write by slices across the indexed axis, so no two of them meet at a place. */
typedef struct {
    walk walk;
    tl_array operands[TL_MAX_OPERANDS];
    int axis;
    int64_t slice;
} sliced_write;

static tl_status write_slice(void *context, int64_t task, int thread, tl_error *error) {
    (void)thread;
    sliced_write *s = context;
    const tl_array *whole = &s->operands[0];
    const int64_t first = task * s->slice;
    int64_t shape[TL_MAX_DIMS];
    memcpy(shape, whole->shape, (size_t)whole->ndim * sizeof *shape);
    shape[s->axis] = tl_min(s->slice, shape[s->axis] - first);
    tl_array operands[TL_MAX_OPERANDS];
    for (int i = 0; i < TL_MAX_OPERANDS; i++) {
        operands[i] = s->operands[i];
        const int own = s->axis - (whole->ndim - operands[i].ndim);
        if (i && own >= 0 && operands[i].shape[own] > 1)
            operands[i].data += first * operands[i].strides[own];
    }
    operands[0].shape = shape;
    tl_loop loop;
    tl_loop_init(&loop, operands, TL_MAX_OPERANDS);
    loop.in_order = true;
    return tl_loop_run(&loop, write_tile, &s->walk, NULL, error);
}

/* Cuts the longest of the other axes, and returns the number of slices. */
static int64_t cut_across(sliced_write *s, int indexed) {
    const tl_array *whole = &s->operands[0];
    s->axis = indexed;
    for (int axis = 0; axis < whole->ndim; axis++)
        if (axis != indexed && (s->axis == indexed || whole->shape[axis] > whole->shape[s->axis]))
            s->axis = axis;
    const int64_t extent = whole->shape[s->axis];
    int64_t wanted = tl_max(tl_array_nbytes(whole) / LEAST_BYTES_PER_THREAD, 1);
    /* Slices within rows are as few as can be, since each makes the runs shorter. */
    if (s->axis >= indexed)
        wanted = s->axis == indexed ? 1 : tl_min(wanted, tl_threads_for(wanted));
    const int64_t unit = tl_ceil_div(LEAST_SLICE_BYTES, whole->strides[s->axis]);
    s->slice = tl_round_up(tl_ceil_div(extent, wanted), unit);
    return tl_ceil_div(extent, s->slice);
}

static tl_status write_places(const tl_places *target, int axis, const tl_array *source,
                              tl_inner_loop *line, tl_error *error) {
    const tl_array *base = &target->base;
    tl_layout c_order;
    if (tl_layout_contiguous(&c_order, base->dtype, base->ndim, base->shape, error) ||
        check_positions(target, error))
        return error->status;
    sliced_write s = {.walk = walk_of(target, line),
                      .operands = {tl_array_at(base->data, &c_order), *source, *base,
                                   target->indices[0].positions}};
    const int64_t slices = cut_across(&s, axis);
    const int threads = s.axis > axis ? (int)slices : tl_threads_for(slices);
    return tl_pool_run(&(tl_job){write_slice, &s, slices, threads, NULL}, error);
}

tl_status tl_put_places(const tl_places *target, int axis, const tl_array *source,
                        tl_error *error) {
    return write_places(target, axis, source, put_line, error);
}

tl_status tl_add_to_places(const tl_places *target, int axis, const tl_array *source,
                           tl_error *error) {
    static tl_inner_loop *const OF_INTEGERS[] = {
        [1] = add_uint8_t, [2] = add_uint16_t, [4] = add_uint32_t, [8] = add_uint64_t};
    const tl_dtype dtype = source->dtype;
    tl_inner_loop *line = dtype == TL_FLOAT32   ? add_float
                          : dtype == TL_FLOAT64 ? add_double
                                                : OF_INTEGERS[tl_itemsize(dtype)];
    return write_places(target, axis, source, line, error);
}

typedef struct {
    int64_t *counts, *spare;
    const int64_t *positions;
    int64_t length, count, share;
} counting;

static tl_status count_share(void *context, int64_t task, int thread, tl_error *error) {
    (void)thread;
    const counting c = *(const counting *)context;
    const volatile int64_t *positions = c.positions;
    int64_t *counts = task ? c.spare + (task - 1) * c.length : c.counts;
    const int64_t end = tl_min((task + 1) * c.share, c.count);
#pragma GCC unroll 4
    for (int64_t i = task * c.share; i < end; i++) {
        const uint64_t position = (uint64_t)positions[i];
        if (position >= (uint64_t)c.length)
            return tl_fail(error, TL_ERROR_INDEX, "an index is out of bounds");
        counts[position]++;
    }
    return TL_OK;
}

/* Each thread takes a share. All but the first count into spare rows, which are added up later. */
tl_status tl_count_places(int64_t *counts, int64_t length, const tl_array *index, tl_error *error) {
    const int64_t count = tl_count(index->ndim, index->shape);
    const int64_t wanted = count / tl_max(length, LEAST_COUNTED / 4) / 4;
    const int shares = (int)tl_max(tl_min(wanted, tl_pool_threads()), 1);
    tl_block spare = {0};
    if (shares > 1 && tl_block_allocate(&spare, (shares - 1) * length * 8, true, error))
        return error->status;
    counting c = {counts, (int64_t *)spare.data,     (const int64_t *)index->data, length,
                  count,  tl_ceil_div(count, shares)};
    const tl_status status = tl_pool_run(&(tl_job){count_share, &c, shares, shares, NULL}, error);
    for (int64_t row = 0; row < shares - 1; row++)
        for (int64_t i = 0; i < length; i++) counts[i] += c.spare[row * length + i];
    tl_block_free(&spare);
    return status;
}
