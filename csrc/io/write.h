/* The write engine: lays arrays of any layout out as bytes, summing each block on the way.
 *
 * Bytes are packed into a private buffer first, and it is those that are summed and written. So a
 * tensor that another thread changes meanwhile may be saved with mixed values, but always loads. */
#ifndef TL_IO_WRITE_H
#define TL_IO_WRITE_H

#include <stdatomic.h>

#include "core/layout.h"
#include "io/medium.h"

/* The engine works in chunks that start at multiples of this, which suits the page cache. */
enum { TL_WRITE_CHUNK = 256 << 10 };

/* An array's elements in C order, at an offset that is a multiple of their size. */
typedef struct {
    tl_array source;
    int64_t offset, nbytes;
    _Atomic uint32_t *checksums; /* one per block, zero to begin with; or NULL */
    int block_shift;
} tl_piece;

/* Writes bytes [start, end) of the sequence that the pieces, sorted by offset, make up, with zeros
 * between them. `start` and `end` split no element. Every byte is to be written exactly once.
 * With `in_order`, a piece is read only after all bytes before it are summed. */
tl_status tl_write(const tl_medium *medium, const tl_piece *pieces, int64_t count, int64_t start,
                   int64_t end, bool in_order, tl_interrupt *interrupt, tl_error *error);

#endif
