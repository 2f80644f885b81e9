/* Runs at random places wait for memory, not for instructions: what helps is to ask early. */
#include <string.h>

#include "kernels/variants.h"

enum { LINE = 64, BYTES_AHEAD = 2048, MOST_RUNS_AHEAD = BYTES_AHEAD / LINE };

TL_ALWAYS_INLINE void prefetch_run(const char *run, int64_t nbytes) {
    for (int64_t at = 0; at < nbytes; at += LINE) __builtin_prefetch(run + at);
    if (nbytes > TL_MAX_ITEMSIZE) __builtin_prefetch(run + nbytes - 1);
}

/* Two overlapping moves of a fixed size cover a short run, with no call. */
TL_ALWAYS_INLINE void copy_run(char *restrict to, const char *restrict from, int64_t nbytes) {
    if (__builtin_constant_p(nbytes) || nbytes > 2 * LINE) {
        memcpy(to, from, (size_t)nbytes);
        return;
    }
#pragma GCC unroll 8
    for (int64_t size = LINE; size >= 1; size /= 2) {
        if (nbytes < size) continue;
        memcpy(to, from, (size_t)size);
        memcpy(to + nbytes - size, from + nbytes - size, (size_t)size);
        return;
    }
}

TL_ALWAYS_INLINE void move_runs(const tl_indexed_runs r, bool scatters, int64_t nbytes) {
    const int64_t ahead = nbytes <= LINE ? MOST_RUNS_AHEAD : BYTES_AHEAD / nbytes + 1;
    const char *indexed = scatters ? r.to : r.from;
    const int64_t indexed_stride = scatters ? r.to_stride : r.from_stride;
    for (int64_t i = 0; i < r.count; i++) {
        if (i + ahead < r.known) {
            const int64_t later = r.offsets[(i + ahead) * r.offsets_step];
            if (!scatters || later != TL_SUPERSEDED)
                prefetch_run(indexed + (i + ahead) * indexed_stride + later, nbytes);
        }
        const int64_t offset = r.offsets[i * r.offsets_step];
        if (!scatters)
            copy_run(r.to + i * r.to_stride, r.from + i * r.from_stride + offset, nbytes);
        else if (offset != TL_SUPERSEDED)
            copy_run(r.to + i * r.to_stride + offset, r.from + i * r.from_stride, nbytes);
    }
}

TL_ALWAYS_INLINE void move_any_runs(const tl_indexed_runs *runs, bool scatters) {
    const int64_t nbytes = runs->nbytes;
    if (nbytes <= TL_MAX_ITEMSIZE && (nbytes & (nbytes - 1)) == 0) {
        TL_FOR_ITEMSIZE(nbytes, move_runs, *runs, scatters)
    } else {
        move_runs(*runs, scatters, nbytes);
    }
}

static void gather_portable(const tl_indexed_runs *runs) { move_any_runs(runs, false); }

static void scatter_portable(const tl_indexed_runs *runs) { move_any_runs(runs, true); }

void tl_install_gather_portable(tl_kernel_table *table) {
    table->gather = gather_portable;
    table->scatter = scatter_portable;
}
