/* What copying does to one tile or line of the loop. Gathers and math stage their data with it.
 * Operand 0 is the target and operand 1 the source; they never overlap. */
#ifndef TL_CORE_COPY_TILES_H
#define TL_CORE_COPY_TILES_H

#include "core/loop.h"

enum {
    TL_TILE_BYTES = 16 << 10, /* a staged tile stays in the first-level cache */
    /* A result this large would only push other data out of the cache, so it is written with
     * streaming stores. */
    TL_STREAM_BYTES = 8 << 20
};

typedef struct {
    tl_dtype to, from;
    int to_size, from_size;
    bool stream; /* needs tl_kernels.fence(), which the loop calls */
} tl_copy_plan;

static inline tl_copy_plan tl_plan_copy(tl_dtype to, tl_dtype from, int64_t target_nbytes) {
    return (tl_copy_plan){to, from, tl_itemsize(to), tl_itemsize(from),
                          target_nbytes >= TL_STREAM_BYTES};
}

void tl_cast_item(char *to, tl_dtype to_dtype, const char *from, tl_dtype from_dtype);

/* This and the tile functions use scratch space, so they are only for use within a task. */
void tl_copy_line(const tl_copy_plan *plan, char *to, int64_t to_stride, const char *from,
                  int64_t from_stride, int64_t count);

/* The context of these is a tl_copy_plan. The second is for at most TL_TILE_BYTES of a source that
 * is contiguous down the tile's columns. */
tl_tile_function tl_copy_tile, tl_transpose_tile;

/* Cuts a loop into the tiles that suit its source, and returns the function for them. */
tl_tile_function *tl_copy_tiling(tl_loop *loop, const tl_copy_plan *plan);

/* Reading stalls while a staged block streams out, unless a later one has been asked for. `left`
 * is the number of bytes from `block` to the end of its line. */
void tl_prefetch_later_block(const char *block, int64_t nbytes, int64_t left);

#endif
