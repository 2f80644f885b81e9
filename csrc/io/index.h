/* The header and the index of a .tl object. docs/format.md is the specification.
 *
 * No offsets are stored. Writer and reader both place each payload after the one before, by the
 * same code, so a file cannot describe a gap or an overlap. */
#ifndef TL_IO_INDEX_H
#define TL_IO_INDEX_H

#include "io/source.h"
#include "io/table.h"

enum { TL_HEADER_SIZE = 32, TL_MAX_INDEX_SIZE = 1 << 30 };

/* Small raw blocks suit reading random rows; compression needs larger ones. */
enum { TL_RAW_BLOCK_SHIFT = 14, TL_ZSTD_BLOCK_SHIFT = 18 };

#define TL_MAGIC "\x89TLB\r\n\x1a\n"

/* A zeroed tl_index is empty. */
typedef struct {
    tl_table table; /* each row has the payload of the same number */
    int64_t element_bytes, payload_bytes, checksum_bytes; /* payloads count with their padding */

    /* Set by tl_index_encode() and tl_index_read(). The cursors point into `encoded`. */
    int64_t length; /* of the whole object */
    tl_bytes encoded;
    tl_cursor tree, metadata; /* the metadata may be empty */
} tl_index;

/* The zero bytes that go before the next payload, whose elements take `nbytes`. */
int tl_index_padding(const tl_index *index, tl_dtype dtype, int64_t nbytes);

/* Places the next payload. `stored` is its size if it is compressed. */
tl_status tl_index_add(tl_index *index, tl_dtype dtype, int ndim, const int64_t *shape,
                       tl_codec codec, int64_t stored, tl_error *error);

/* Ends the adding: fills `header` and `index->encoded`, and makes the table final. */
tl_status tl_index_encode(tl_index *index, const tl_bytes *tree, const tl_bytes *metadata,
                          char header[TL_HEADER_SIZE], tl_error *error);

/* Checks a header, of which `available` bytes exist, and gives the object's length. */
tl_status tl_header_length(const char *header, int64_t available, int64_t *length, tl_error *error);

/* Reads and checks the index of the object that starts a source of `available` bytes. After success
 * every row lies within the source, and both trees are well-formed. Free `index` either way. */
tl_status tl_index_read(tl_index *index, const tl_source *source, int64_t available,
                        tl_error *error);

void tl_index_free(tl_index *index);

#endif
