/* Writes pieces one after another, on several threads. A piece is literal bytes, or the elements of
 * an array of any layout, whose checksums are taken on the way.
 *
 * Bytes are packed into a private buffer first, and it is those that are summed and written. So a
 * tensor that another thread changes meanwhile may be saved with mixed values, but always loads. */
#ifndef TL_IO_PIECES_H
#define TL_IO_PIECES_H

#include "io/table.h"

/* Where the bytes go: to memory, or else to a file. */
typedef struct {
    char *memory;
    int descriptor;   /* borrowed */
    int64_t position; /* of the first byte, in the file */
    bool will_sync;   /* so the disk may as well start on each write at once */
} tl_sink;

/* Start with the first two members set, and the rest zero. Either kind of checksum is taken of each
 * block of each array. */
typedef struct {
    tl_checksum_kind checksum_kind;
    int block_shift;

    tl_bytes list;
    tl_bytes checksums; /* complete once all is written */
    int64_t nbytes;
    int64_t first_dependent; /* where the piece of checksums lies, or 0 */
} tl_pieces;

/* What a piece points to must outlive the writing. */
tl_status tl_pieces_add_bytes(tl_pieces *pieces, const char *bytes, int64_t nbytes,
                              tl_error *error);
tl_status tl_pieces_add_array(tl_pieces *pieces, const tl_array *array, tl_error *error);

/* Adds the checksums of all arrays so far. There may be one such piece. */
tl_status tl_pieces_add_checksums(tl_pieces *pieces, tl_error *error);

/* Writes `size` bytes from `offset` on. Each byte is to be written once, and in order. */
tl_status tl_pieces_write(const tl_pieces *pieces, int64_t offset, int64_t size,
                          const tl_sink *sink, tl_interrupt *interrupt, tl_error *error);

void tl_pieces_free(tl_pieces *pieces);

#endif
