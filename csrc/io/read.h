/* Carries out a plan: moves stored bytes into their targets on all cores, verifying them on the
 * way.
 *
 * On damage `error->item` is the first row that it touches, and "{tensor}" in the message stands
 * for that row's name. Bytes may be verified in their targets, so nobody else may write there
 * meanwhile, and after any failure the targets hold nothing useful. */
#ifndef TL_IO_READ_H
#define TL_IO_READ_H

#include "io/plan.h"
#include "io/source.h"

/* Reads spans [first, end), which are all raw, and of this source. */
tl_status tl_read(const tl_plan *plan, int64_t first, int64_t end, const tl_source *source,
                  tl_interrupt *interrupt, tl_error *error);

/* Such spans of a source that has a path. */
typedef struct {
    int64_t first, end;
    tl_source source;
} tl_file_spans;

/* Reads a little from each of many files, with one thread to a file. After any failure that is
 * about a file, `error->item` is a row in it. */
tl_status tl_read_files(const tl_plan *plan, const tl_file_spans *files, int64_t count,
                        tl_interrupt *interrupt, tl_error *error);

/* The caller decompresses the other spans. This takes the bytes of one, up to its `read_end`. */
tl_status tl_read_decompressed(const tl_plan *plan, int64_t span, const char *bytes,
                               tl_error *error);

typedef struct {
    int64_t span;
    char *to;     /* has room for the span's bytes, which a stored block never exceeds */
    int64_t size; /* is set */

    struct __attribute__((packed)) {
        uint64_t end;
        uint32_t checksum;
    } checksums[2]; /* of the block before, and of this one */
    char padding[UINT8_MAX];
} tl_zstd_block;

/* Reads and verifies the stored blocks of zstd spans of this source. */
tl_status tl_read_zstd_blocks(const tl_plan *plan, tl_zstd_block *blocks, int64_t count,
                              const tl_source *source, tl_error *error);

#endif
