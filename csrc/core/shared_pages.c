#include "core/shared_pages.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>

#include "core/layout.h"
#include "core/memfd.h"
#include "core/platform.h"
#include "core/pool.h"

/* Asking how much memory is left takes as long as filling some hundred kilobytes. */
enum { MOST_UNCHECKED = 4 << 20, MEMORY_MARGIN = 16 << 20 };
enum { TASK_BYTES = 2 << 20, STEP_BYTES = 64 << 20 };

tl_status tl_check_room_to_share(int64_t nbytes, tl_error *error) {
    static _Atomic int64_t unchecked;
    unchecked += nbytes;
    if (unchecked < MOST_UNCHECKED) return TL_OK;
    const int64_t page_tables = nbytes / 256, left = tl_available_memory();
    if (nbytes + page_tables + MEMORY_MARGIN > left) {
        unchecked = MOST_UNCHECKED;
        return tl_fail(error, TL_ERROR_MEMORY,
                       "cannot allocate %lld bytes (%.1f GiB) of shared memory: only %.1f GiB are "
                       "left under the memory limit",
                       (long long)nbytes, (double)nbytes / (1 << 30), (double)left / (1 << 30));
    }
    unchecked = 0;
    return TL_OK;
}

static tl_status prepare_part(void *context, int64_t index, int thread, tl_error *error) {
    (void)thread;
    const tl_shared_pages *step = context;
    const int64_t start = step->start + index * TASK_BYTES;
    const int64_t end = tl_min(start + TASK_BYTES, step->end);
    const int64_t old_end = tl_min(end, step->old), new_start = tl_max(start, step->old);
    if (old_end > start && step->should_map_old)
        tl_memfd_populate(step->block + start, old_end - start, false);
    if (old_end > start && step->zeroed) memset(step->block + start, 0, (size_t)(old_end - start));
    if (new_start >= end) return TL_OK;
    const int failure = tl_memfd_populate(step->block + new_start, end - new_start, true);
    if (!failure || (failure == EINVAL &&
                     tl_memfd_allocate(step->file, step->offset + new_start, end - new_start)))
        return TL_OK;
    return tl_fail(error, TL_ERROR_MEMORY, "there is no memory left to share");
}

/* It goes in steps, because other processes may be taking memory too. */
tl_status tl_shared_pages_prepare(const tl_shared_pages *pages, tl_error *error) {
    for (tl_shared_pages step = *pages; step.start < pages->end; step.start = step.end) {
        step.end = tl_min(step.start + STEP_BYTES, pages->end);
        const int64_t needed = pages->end - tl_max(step.start, pages->old);
        const int64_t tasks = tl_ceil_div(step.end - step.start, TASK_BYTES);
        const tl_job job = {prepare_part, &step, tasks, tl_threads_for(tasks), NULL};
        if ((needed > 0 && tl_check_room_to_share(needed, error)) || tl_pool_run(&job, error))
            return error->status;
    }
    return TL_OK;
}
