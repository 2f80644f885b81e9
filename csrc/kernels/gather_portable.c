/* Runs at random places wait for memory, not for instructions: what helps is to ask early. */
#include <string.h>

#include "kernels/variants.h"

enum { BYTES_AHEAD = 4096, MOST_RUNS_AHEAD = BYTES_AHEAD / TL_CACHE_LINE };

/* Short runs go to the second cache, which has room for more misses at a time. */
TL_ALWAYS_INLINE void prefetch_run(const char *run, int64_t nbytes) {
    if (nbytes <= TL_CACHE_LINE) {
        __builtin_prefetch(run, 0, 2);
        if (nbytes > TL_MAX_ITEMSIZE) __builtin_prefetch(run + nbytes - 1, 0, 2);
        return;
    }
    for (int64_t at = 0; at < nbytes; at += TL_CACHE_LINE) __builtin_prefetch(run + at);
    __builtin_prefetch(run + nbytes - 1);
}

/* `piece` is a constant. One move of that size, or two that overlap, cover a short run with no
 * call.
 */
TL_ALWAYS_INLINE void copy_run(char *restrict to, const char *restrict from, int64_t nbytes,
                               int64_t piece) {
    memcpy(to, from, (size_t)(piece ? piece : nbytes));
    if (piece && !__builtin_constant_p(nbytes))
        memcpy(to + nbytes - piece, from + nbytes - piece, (size_t)piece);
}

TL_ALWAYS_INLINE void move_run(const tl_indexed_runs *r, int64_t i, bool scatters, int64_t nbytes,
                               int64_t piece) {
    const int64_t offset = r->offsets[i * r->offsets_step];
    char *to = r->to + i * r->to_stride;
    const char *from = r->from + i * r->from_stride;
    if (!scatters)
        copy_run(to, from + offset, nbytes, piece);
    else if (offset != TL_SUPERSEDED)
        copy_run(to + offset, from, nbytes, piece);
}

TL_ALWAYS_INLINE void move_runs(const tl_indexed_runs r, bool scatters, int64_t piece,
                                int64_t nbytes) {
    const int64_t ahead = nbytes <= TL_CACHE_LINE ? MOST_RUNS_AHEAD : BYTES_AHEAD / nbytes + 1;
    const int64_t prefetching = r.known - ahead < r.count ? r.known - ahead : r.count;
    const char *indexed = scatters ? r.to : r.from;
    const int64_t indexed_stride = scatters ? r.to_stride : r.from_stride;
    int64_t i = 0;
    for (; i < prefetching; i++) {
        const int64_t later = r.offsets[(i + ahead) * r.offsets_step];
        if (!scatters || later != TL_SUPERSEDED)
            prefetch_run(indexed + (i + ahead) * indexed_stride + later, nbytes);
        move_run(&r, i, scatters, nbytes, piece);
    }
#pragma GCC unroll 2
    for (; i < r.count; i++) move_run(&r, i, scatters, nbytes, piece);
}

#define MOVE_IN_PIECES_OF(piece)                                                                   \
    if (nbytes == (piece))                                                                         \
        move_runs(*runs, scatters, piece, piece);                                                  \
    else                                                                                           \
        move_runs(*runs, scatters, piece, nbytes);                                                 \
    break

TL_ALWAYS_INLINE void move_any_runs(const tl_indexed_runs *runs, bool scatters) {
    const int64_t nbytes = runs->nbytes;
    switch (63 - __builtin_clzll((uint64_t)nbytes)) {
    case 0: move_runs(*runs, scatters, 1, 1); break;
    case 1: MOVE_IN_PIECES_OF(2);
    case 2: MOVE_IN_PIECES_OF(4);
    case 3: MOVE_IN_PIECES_OF(8);
    case 4: MOVE_IN_PIECES_OF(16);
    case 5: MOVE_IN_PIECES_OF(32);
    case 6: MOVE_IN_PIECES_OF(64);
    default: move_runs(*runs, scatters, 0, nbytes); break;
    }
}

static void gather_portable(const tl_indexed_runs *runs) { move_any_runs(runs, false); }

static void scatter_portable(const tl_indexed_runs *runs) { move_any_runs(runs, true); }

TL_ALWAYS_INLINE void gather_columns(char *restrict to, int64_t to_stride, const char *from,
                                     const int64_t *offsets, int64_t rows, int64_t columns,
                                     int itemsize) {
    for (int64_t column = 0; column < columns; column++)
        for (int64_t row = 0; row < rows; row++)
            memcpy(to + row * to_stride + column * itemsize,
                   from + offsets[column] + row * itemsize, (size_t)itemsize);
}

void tl_gather_columns_portable(char *to, int64_t to_stride, const char *from,
                                const int64_t *offsets, int64_t rows, int64_t columns,
                                int itemsize) {
    TL_FOR_ITEMSIZE(itemsize, gather_columns, to, to_stride, from, offsets, rows, columns)
}

void tl_install_gather_portable(tl_kernel_table *table) {
    table->gather = gather_portable;
    table->gather_columns = tl_gather_columns_portable;
    table->scatter = scatter_portable;
}
