/* tril and triu. */
#ifndef TL_CORE_DIAGONALS_H
#define TL_CORE_DIAGONALS_H

#include "core/moves.h"

/* Keeps the elements whose column minus row is within [lowest, highest], and zeroes the others. */
tl_status tl_move_diagonals(const tl_move *move, int64_t lowest, int64_t highest);

#endif
