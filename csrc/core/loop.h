/* The one N-d loop. It broadcasts its operands, orders and merges their axes to suit the target,
 * cuts the last two axes into tiles, and shares the tiles out over the pool. */
#ifndef TL_CORE_LOOP_H
#define TL_CORE_LOOP_H

#include "core/layout.h"

/* Operand 0 is the target. There are at least two axes; the last two are the rows and columns. */
typedef struct {
    int operands, ndim;
    char *data[TL_MAX_OPERANDS];
    tl_axis axes[TL_MAX_DIMS];
    bool in_order; /* one thread does all the work, as a target that overlaps itself needs */
    int64_t tile_rows, tile_columns;
    bool down_first;           /* the next tile is the one below, not the one to the right */
    int64_t bytes_per_element; /* memory traffic, for sizing tasks */
} tl_loop;

typedef struct {
    int operands;
    char *data[TL_MAX_OPERANDS];
    tl_axis rows, columns;
} tl_tile;

typedef void tl_tile_function(const tl_tile *tile, void *context);

/* NumPy's signature for a one-dimensional strided loop. */
typedef void tl_inner_loop(char **data, const int64_t *count, const int64_t *strides,
                           void *context);

/* The target is not empty, and the other operands broadcast to its shape. */
void tl_loop_init(tl_loop *loop, const tl_array *operands, int count);

/* Makes tasks smaller, for work that takes `cost` times as long as moving its elements. */
void tl_loop_weigh(tl_loop *loop, int cost);

/* Takes the columns out of a loop of three axes or more. Each row is then one element. */
void tl_loop_drop_columns(tl_loop *loop);

/* Walks an axis from its other end. */
void tl_loop_reverse(tl_loop *loop, tl_axis *axis);

/* Makes tiles as large as tasks, for a function that needs no help with short rows. */
void tl_loop_lengthen_tiles(tl_loop *loop);

/* If an operand is closest in memory along another axis than the columns, makes that axis the rows,
 * sets tiles of about `tile_elements` that are near square, and returns true. */
bool tl_loop_tile_across(tl_loop *loop, int operand, int64_t tile_elements);

/* Fails only if interrupted. */
tl_status tl_loop_run(const tl_loop *loop, tl_tile_function *function, void *context,
                      tl_interrupt *interrupt, tl_error *error);

/* Both run an inner loop over a tile, along its rows. The second goes down the columns instead if
 * the rows are very short. */
void tl_tile_run_rows(const tl_tile *tile, tl_inner_loop *inner, void *context);
void tl_tile_run(const tl_tile *tile, tl_inner_loop *inner, void *context);

/* The same elements as one row, if every operand's rows follow each other. */
tl_tile tl_tile_merged(tl_tile tile);

#endif
