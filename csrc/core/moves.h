/* Copies that put elements in new places: tile, repeat, roll and pad.
 *
 * In all of them the target is new, contiguous and not empty, and has the source's dtype and number
 * of dimensions. They fail only if interrupted, or as the pool does. */
#ifndef TL_CORE_MOVES_H
#define TL_CORE_MOVES_H

#include "core/layout.h"

typedef struct {
    tl_array target, source;
    tl_interrupt *interrupt;
    tl_error *error;
} tl_move;

/* Each extent of the target is a multiple of the source's. Along each axis this repeats either the
 * whole or each element. */
tl_status tl_move_repeated(const tl_move *move, bool each_element);

/* There is a shift for each axis, within [0, extent). */
tl_status tl_move_rolled(const tl_move *move, const int64_t *shifts);

/* NumPy's modes. Only the first two take an empty source. */
typedef enum {
    TL_PAD_EMPTY,
    TL_PAD_CONSTANT,
    TL_PAD_EDGE,
    TL_PAD_REFLECT,
    TL_PAD_SYMMETRIC,
    TL_PAD_WRAP
} tl_pad_mode;

/* `widths` and `values` have two items for each axis: what goes before it, and after. */
tl_status tl_move_padded(const tl_move *move, const int64_t *widths, tl_pad_mode mode,
                         const char *values);

#endif
