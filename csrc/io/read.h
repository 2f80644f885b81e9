/* The read engine: moves stored bytes into memory on all cores, verifying each block.
 *
 * Requests that lie side by side in the file are merged into one read, and long ones are split, so
 * a million small tensors and one huge one both go at the speed of the page cache. */
#ifndef TL_IO_READ_H
#define TL_IO_READ_H

#include <stdatomic.h>

#include "io/entries.h"
#include "io/medium.h"

/* What some bytes contribute to the CRC-32 of a stretch that goes on to `end`. The contributions of
 * all its parts, combined by XOR, are its checksum. */
typedef struct {
    int64_t end;
    _Atomic uint32_t value; /* zero to begin with */
} tl_partial_crc32;

/* Bytes [begin, end) of a raw entry's elements. */
typedef struct {
    const tl_entry *entry;
    int64_t begin, end;
    char *to;              /* NULL to verify only */
    tl_partial_crc32 *sum; /* may be NULL. Only for an entry without checksums of its own */
} tl_read_request;

/* An entry without checksums must be the only one, and cover its file.
 *
 * Requests merge only if they come in file order. On damage `error->item` is the position of the
 * first request that it touches. Bytes may be verified in their targets, so nobody else may write
 * there meanwhile, and after any failure they hold no useful bytes. */
tl_status tl_read(const tl_medium *medium, const tl_read_request *requests, int64_t count,
                  tl_interrupt *interrupt, tl_error *error);

#endif
