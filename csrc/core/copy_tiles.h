/* What copying does to one tile or line of the loop. Gathers and math stage their data with it.
 * Operand 0 is the target and operand 1 the source; they never overlap. */
#ifndef TL_CORE_COPY_TILES_H
#define TL_CORE_COPY_TILES_H

#include "core/loop.h"

enum {
    TL_TILE_BYTES = 16 << 10, /* a staged tile stays in the first-level cache */
    /* Writes that jump from row to row wait for each line to be read, so for them streaming stores
     * pay from this size on, even if the result would fit in the cache. */
    TL_STREAM_ACROSS_BYTES = 8 << 20
};

/* A result this large would be gone from the cache before it is used, so it is written with
 * streaming stores. Set once, at start-up. */
extern int64_t tl_stream_bytes;
void tl_streaming_init(void);

typedef struct {
    tl_dtype to, from;
    int to_size, from_size;
    bool stream;        /* needs tl_kernels.fence(), which the loop calls */
    bool stream_across; /* what `stream` should be for a transpose */
    int run; /* each element of a tile is this many adjacent items, such as a pixel's colours */
} tl_copy_plan;

static inline tl_copy_plan tl_plan_copy(tl_dtype to, tl_dtype from, int64_t target_nbytes) {
    return (tl_copy_plan){.to = to,
                          .from = from,
                          .to_size = tl_itemsize(to),
                          .from_size = tl_itemsize(from),
                          .stream = target_nbytes >= tl_stream_bytes,
                          .stream_across = target_nbytes >= TL_STREAM_ACROSS_BYTES,
                          .run = 1};
}

void tl_cast_item(char *to, tl_dtype to_dtype, const char *from, tl_dtype from_dtype);

/* This and the tile functions use scratch space, so they are only for use within a task. */
void tl_copy_line(const tl_copy_plan *plan, char *to, int64_t to_stride, const char *from,
                  int64_t from_stride, int64_t count);

/* The context of these is a tl_copy_plan. The second is for at most TL_TILE_BYTES of a source that
 * is contiguous down the tile's columns. */
tl_tile_function tl_copy_tile, tl_transpose_tile;

/* Makes contiguous vectors, of which there are at most TL_MOST_INTERLEAVED, the columns of `to`. */
enum { TL_MOST_INTERLEAVED = 128 };
void tl_interleave(char *to, int64_t to_stride, const char *const *vectors, int64_t rows,
                   int64_t columns, int size);

/* After tl_loop_tile_across(). In the cache, writing long rows counts for more than reading long
 * columns. So a tile is cut down to as few lines of each column as will fill it. */
void tl_widen_tiles(tl_loop *loop, int size);

/* Cuts a loop into the tiles that suit its source, and returns the function for them. */
tl_tile_function *tl_copy_tiling(tl_loop *loop, tl_copy_plan *plan);

/* For a loop of only a target and a source. It first rearranges the axes to suit the kernels. */
tl_tile_function *tl_copy_arranging(tl_loop *loop, tl_copy_plan *plan);

/* True if math on an operand of `size` bytes an element is quicker after tl_copy_tile() has packed
 * it: inner loops are slow on short rows, and use vectors only on contiguous ones. */
bool tl_gains_from_packing(const tl_loop *loop, int operand, int size);

/* Reading stalls while a staged block streams out, unless a later one has been asked for. `left`
 * is the number of bytes from `block` to the end of its line. */
void tl_prefetch_later_block(const char *block, int64_t nbytes, int64_t left);

#endif
