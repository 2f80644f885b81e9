/* Fits rows of different lengths into few bins of one length. */
#ifndef TL_CORE_PACKING_H
#define TL_CORE_PACKING_H

#include "core/ragged.h"

/* Best fit, decreasing: from the longest run on, each goes to the fullest bin that has room for it.
 * A run that is longer than a bin is first split into full bins and a rest.
 *
 * Replaces the runs by their pieces that are not empty, in the order of `to`, which counts through
 * all the bins. The pieces of a run keep their order. `length` is positive. */
tl_status tl_pack(tl_runs *runs, int64_t length, int64_t *bins, tl_error *error);

/* Writes, for each place in the bins, its position within its run and that run's row; 0 and -1 in a
 * gap. Both arrays are contiguous, and both int32 or both int64. */
tl_status tl_pack_label(const tl_array *positions, const tl_array *rows, const tl_runs *runs,
                        tl_interrupt *interrupt, tl_error *error);

#endif
