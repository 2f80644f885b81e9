#include "core/ranges.h"

#include "core/pool.h"

typedef struct {
    const tl_range *range;
    char *to;
    int64_t per_task;
} filling;

#define FILL_INTEGERS(type)                                                                        \
    do {                                                                                           \
        type value = (type)(start + (uint64_t)first * step);                                       \
        _Pragma("GCC unroll 4") for (int64_t i = first; i < end;                                   \
                                     i++, value += (type)step)((type *)to)[i] = value;             \
    } while (0)

static void fill_integers(const tl_range *range, char *to, int64_t first, int64_t end) {
    const uint64_t start = (uint64_t)(int64_t)range->start, step = (uint64_t)(int64_t)range->step;
    switch (tl_itemsize(range->dtype)) {
    case 1: FILL_INTEGERS(uint8_t); break;
    case 2: FILL_INTEGERS(uint16_t); break;
    case 4: FILL_INTEGERS(uint32_t); break;
    default: FILL_INTEGERS(uint64_t); break;
    }
}

/* Vector instructions convert only 32-bit integers to floats, so those positions go first. */
#define FILL_FLOATS(type, wide)                                                                    \
    do {                                                                                           \
        const wide start = (wide)range->start, step = (wide)range->step;                           \
        const int32_t low = (int32_t)tl_min(first, INT32_MAX);                                     \
        const int32_t high = (int32_t)tl_min(end, INT32_MAX);                                      \
        for (int32_t i = low; i < high; i++) ((type *)to)[i] = (type)(start + (wide)i * step);     \
        for (int64_t i = tl_max(first, high); i < end; i++)                                        \
            ((type *)to)[i] = (type)(start + (wide)i * step);                                      \
    } while (0)

static void fill(const tl_range *range, char *to, int64_t first, int64_t end) {
    if (tl_is_integer(range->dtype))
        fill_integers(range, to, first, end);
    else if (range->dtype == TL_FLOAT64)
        FILL_FLOATS(double, double);
    else if (range->in_float32)
        FILL_FLOATS(float, float);
    else
        FILL_FLOATS(float, double);
}

static tl_status fill_part(void *context, int64_t index, int thread, tl_error *error) {
    (void)thread, (void)error;
    const filling *f = context;
    const int64_t first = index * f->per_task;
    fill(f->range, f->to, first, tl_min(first + f->per_task, f->range->count));
    return TL_OK;
}

tl_status tl_range_fill(const tl_range *range, char *to, tl_interrupt *interrupt, tl_error *error) {
    filling f = {range, to, TL_TASK_BYTES / tl_itemsize(range->dtype)};
    if (range->count <= f.per_task) {
        fill(range, to, 0, range->count);
        return TL_OK;
    }
    const int64_t tasks = tl_ceil_div(range->count, f.per_task);
    return tl_pool_run(&(tl_job){fill_part, &f, tasks, tl_threads_for(tasks), interrupt}, error);
}
