/* Copying between an array and chosen places of another. Both directions run on the one loop, with
 * the offsets as one more operand. */
#ifndef TL_CORE_GATHER_H
#define TL_CORE_GATHER_H

#include "core/offsets.h"

/* The elements of a tensor that an index chooses. Each is at its place in `base`, plus its offset.
 * The index's own axes stand still in `base`, and all the others do in `offsets`. */
typedef struct {
    tl_array base;
    tl_array offsets; /* contiguous int64, which broadcast to base's shape */
    tl_array whole;   /* the tensor */
} tl_selection;

/* `target` has the selection's shape and lies apart from its tensor. Casts as tl_copy() does, and
 * fails only if interrupted. */
tl_status tl_gather(const tl_array *target, const tl_selection *source, tl_interrupt *interrupt,
                    tl_error *error);

enum { TL_MOST_RUN_BYTES = 4096 }; /* a longer row is foreseen by the processor itself */

/* The commonest gather in one pass: contiguous rows of 1 to TL_MOST_RUN_BYTES, into new memory. It
 * checks the positions as it goes, so after a failure the target is partly written. */
tl_status tl_gather_rows(char *target, const tl_array *source, int64_t row_bytes,
                         const tl_positions *positions, tl_interrupt *interrupt, tl_error *error);

/* `source` has the selection's dtype and broadcasts to its shape. It may overlap the tensor. Of
 * several writes to one place the last in C order counts. The offsets are spoilt. Fails if
 * interrupted, or with nothing written. */
tl_status tl_scatter(const tl_selection *target, tl_array source, tl_interrupt *interrupt,
                     tl_error *error);

/* The commonest small scatter, with no plan: at most TL_OFFSETS_BLOCK contiguous rows, from
 * `source` on, `source_stride` apart. They lie apart from the target. Fails with nothing written.
 */
tl_status tl_scatter_rows(char *target, const char *source, int64_t source_stride,
                          int64_t row_bytes, const tl_positions *positions, tl_error *error);

#endif
