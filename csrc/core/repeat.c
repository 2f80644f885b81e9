#include "core/repeat.h"

#include <stdlib.h>
#include <string.h>

#include "core/pool.h"
#include "kernels/kernels.h"

enum { GROUP = 256 /* counts */, FEW = 8 };

tl_status tl_repeats_init(tl_repeats *repeats, const int64_t *counts, int64_t extent,
                          tl_error *error) {
    const int64_t nbytes = (extent / GROUP + 1) * (int64_t)sizeof(int64_t);
    *repeats = (tl_repeats){counts, extent, 0, malloc((size_t)nbytes)};
    if (!repeats->starts) return tl_fail_memory(error, nbytes);
    int64_t total = 0;
    for (int64_t first = 0; first <= extent; first += GROUP) {
        repeats->starts[first / GROUP] = total;
        for (int64_t i = first, end = tl_min(first + GROUP, extent); i < end; i++) {
            const int64_t count = counts[i];
            if (count < 0)
                return tl_fail(error, TL_ERROR_VALUE,
                               "repeat: a count cannot be negative, but it is %lld",
                               (long long)count);
            if (__builtin_add_overflow(total, count, &total))
                return tl_fail(error, TL_ERROR_VALUE, "repeat: the result is too big");
        }
    }
    repeats->total = total;
    return TL_OK;
}

/* The slices of all lines along the axis are numbered as one. */
typedef struct {
    char *to;
    const char *from;
    const tl_repeats *repeats;
    int64_t size, slices, slices_per_task;
} repeating;

/* The number of a slice's first copy in the target. */
static int64_t start_of(const tl_repeats *repeats, int64_t slice) {
    const int64_t position = slice % repeats->extent;
    uint64_t start = (uint64_t)repeats->starts[position / GROUP];
    for (int64_t i = position / GROUP * GROUP; i < position; i++)
        start += (uint64_t)repeats->counts[i];
    if (start > (uint64_t)repeats->total) start = (uint64_t)repeats->total;
    return slice / repeats->extent * repeats->total + (int64_t)start;
}

/* Writes one slice `wanted` times, or as often as there is room for, and returns how often. */
TL_ALWAYS_INLINE int64_t repeat_slice(char *restrict to, const char *restrict from, uint64_t wanted,
                                      int64_t room, bool is_item, int64_t size) {
    if (is_item && __builtin_expect(wanted <= FEW && room >= FEW, 1)) {
        /* Writing too many spares a branch that the processor could not foresee. The next slice
         * overwrites the excess. */
        char item[TL_MAX_ITEMSIZE];
        memcpy(item, from, (size_t)size);
        for (int i = 0; i < FEW; i++) memcpy(to + i * size, item, (size_t)size);
        return (int64_t)wanted;
    }
    const int64_t count = wanted < (uint64_t)room ? (int64_t)wanted : room;
    if (is_item)
        tl_kernels.fill(to, from, count, (int)size, false);
    else
        for (int64_t i = 0; i < count; i++) tl_kernels.copy(to + i * size, from, size);
    return count;
}

TL_ALWAYS_INLINE void repeat_slices(repeating r, int64_t first, int64_t end, bool is_item,
                                    int64_t size) {
    const int64_t extent = r.repeats->extent, stop = start_of(r.repeats, end);
    int64_t made = tl_min(start_of(r.repeats, first), stop);
    for (int64_t slice = first, position = first % extent; slice < end; position = 0) {
        const int64_t *count = r.repeats->counts + position;
        for (const int64_t line_end = tl_min(end, slice + extent - position); slice < line_end;
             slice++, count++) {
            const uint64_t wanted = (uint64_t)__atomic_load_n(count, __ATOMIC_RELAXED);
            made += repeat_slice(r.to + made * size, r.from + slice * size, wanted, stop - made,
                                 is_item, size);
        }
    }
}

static tl_status repeat_task(void *context, int64_t task, int thread, tl_error *error) {
    (void)thread, (void)error;
    const repeating *r = context;
    const int64_t first = task * r->slices_per_task;
    const int64_t end = tl_min(first + r->slices_per_task, r->slices);
    if (r->size <= TL_MAX_ITEMSIZE && !(r->size & (r->size - 1))) {
        TL_FOR_ITEMSIZE(r->size, repeat_slices, *r, first, end, true)
    } else {
        repeat_slices(*r, first, end, false, r->size);
    }
    return TL_OK;
}

tl_status tl_move_repeated_by(const tl_move *move, int axis, const tl_repeats *repeats) {
    repeating r = {.to = move->target.data,
                   .from = move->source.data,
                   .repeats = repeats,
                   .slices = tl_count(axis + 1, move->source.shape)};
    r.size = tl_array_nbytes(&move->source) / r.slices;
    /* Besides its bytes, a slice takes about as long as copying half a cache line. */
    const int64_t traffic = tl_array_nbytes(&move->target) / r.slices + r.size + TL_CACHE_LINE / 2;
    r.slices_per_task = tl_ceil_div(TL_TASK_BYTES, traffic);
    const int64_t tasks = tl_ceil_div(r.slices, r.slices_per_task);
    return tl_pool_run(&(tl_job){repeat_task, &r, tasks, tl_threads_for(tasks), move->interrupt},
                       move->error);
}
