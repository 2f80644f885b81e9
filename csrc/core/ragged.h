/* Rows of different lengths, as values and the offsets at which the rows start.
 *
 * Offsets may lie in memory that others can change. So each is read once, and checked, on its way
 * into a private list of runs. All later work follows that list. */
#ifndef TL_CORE_RAGGED_H
#define TL_CORE_RAGGED_H

#include "core/allocator.h"
#include "core/layout.h"

/* `length` elements of one row, which start at `from` in the values and at `to` in a result. An
 * element is one step along the first axis of the values. */
typedef struct {
    int64_t row, from, to, length;
} tl_run;

/* Zeroed, it is empty. The caller frees `block`, even after a failure. */
typedef struct {
    tl_block block;
    tl_run *items;
    int64_t count;
} tl_runs;

/* What becomes of a row that is longer than the room for it. */
typedef enum {
    TL_OVERFLOW_RAISE,
    TL_OVERFLOW_TRUNCATE,      /* it loses its end */
    TL_OVERFLOW_TRUNCATE_LEFT, /* it loses its start */
    TL_OVERFLOW_SPLIT          /* for packing only */
} tl_overflow;

tl_status tl_runs_allocate(tl_runs *runs, int64_t count, tl_error *error);

/* `offsets` is an aligned vector of int64 that is not empty. Fails with TL_ERROR_VALUE at the first
 * row that ends before it starts, or does not lie within `total` values. The message counts rows
 * from `first_row`. */
tl_status tl_ragged_check(const tl_array *offsets, int64_t total, int64_t first_row,
                          tl_interrupt *interrupt, tl_error *error);

/* Makes a run for each of `rows`, a vector of integers, or for every row if that is NULL. It checks
 * those rows in the same way. `to` is left for one of the functions below to set. */
tl_status tl_ragged_locate(tl_runs *runs, const tl_array *offsets, int64_t total,
                           const tl_array *rows, tl_interrupt *interrupt, tl_error *error);

/* Puts the runs end to end, and writes their `count + 1` offsets. */
tl_status tl_runs_join(tl_runs *runs, int64_t *offsets, tl_error *error);

int64_t tl_runs_longest(const tl_runs *runs);

/* Truncates the runs to `length`. Returns the first that is too long still, or NULL. */
const tl_run *tl_runs_truncate(tl_runs *runs, int64_t length, tl_overflow overflow);

/* Gives each run `length` places, and puts it at their start, or with `at_end` at their end. */
void tl_runs_align(tl_runs *runs, int64_t length, bool at_end);

/* The number of the first run that ends after `position`. The runs are in the order of `to`. */
int64_t tl_runs_find(const tl_runs *runs, int64_t position);

/* Copies and casts the runs of `values` to `count` contiguous elements at `target`, which lie apart
 * from them. The runs are in the order of `to`. The gaps get `fill`, one item of `dtype`. */
tl_status tl_runs_copy(char *target, tl_dtype dtype, int64_t count, const tl_array *values,
                       const tl_runs *runs, const char *fill, tl_interrupt *interrupt,
                       tl_error *error);

#endif
