/* The table: where every tensor of a file lies. Each number that comes from a file is checked here,
 * once, and the code that reads and maps trusts what it finds.
 *
 * A payload is a stretch of a source, with its compression and checksums. A row is a tensor within
 * a payload. A .tl file has a payload for each row; PyTorch's views share one. */
#ifndef TL_IO_TABLE_H
#define TL_IO_TABLE_H

#include <stdatomic.h>

#include "core/layout.h"
#include "io/bytes.h"

/* The first two numbers are stored in .tl files. zstd compresses each block apart. */
typedef enum { TL_CODEC_RAW = 0, TL_CODEC_ZSTD = 1, TL_CODEC_DEFLATE, TL_CODEC_COUNT } tl_codec;

typedef enum {
    TL_CHECKSUM_NONE,
    TL_CHECKSUM_BLOCKS, /* a CRC32C of each stored block, as in .tl */
    TL_CHECKSUM_CRC32   /* one of the whole payload, as in zip */
} tl_checksum_kind;

/* A compressed block's checksum comes after 8 bytes that say where the block ends. */
enum { TL_CHECKSUM_SIZE = 4, TL_ZSTD_CHECKSUM_SIZE = 12 };

enum { TL_MIN_BLOCK_SHIFT = 8, TL_MAX_BLOCK_SHIFT = 22 };

typedef struct {
    int64_t position, size; /* in the source */
    int64_t nbytes;         /* once decompressed */
    int64_t checksum;       /* the CRC-32; or the position of the blocks' checksums */
    int32_t source;
    uint8_t codec, checksum_kind;
    uint8_t block_shift; /* a block is 1 << block_shift bytes; the last may be shorter */
    uint8_t padding;     /* bytes before `position` that must be zero */

    _Atomic(uint32_t *) partial_sums; /* what plan.c remembers of a CRC-32, or NULL */
} tl_payload;

/* What must be done to stored elements to get their values. */
enum { TL_SWAP_BYTES = 1, TL_CONJUGATE = 2, TL_NEGATE = 4 };

typedef struct {
    int64_t payload;
    int64_t offset; /* of the first element, within the payload */
    int64_t nbytes;
    int64_t dims; /* where the table keeps its shape, and then its strides if it has any */
    uint8_t dtype, ndim, conversions;
    bool has_strides; /* false for C order. They count bytes, and none is negative */
} tl_row;

static inline int tl_row_dim_count(const tl_row *row) { return row->ndim << row->has_strides; }

/* A zeroed tl_table is empty. */
typedef struct {
    tl_bytes payloads, rows, dims;
} tl_table;

/* Checks that a payload and its checksums lie within a source of that size. */
tl_status tl_payload_check(const tl_payload *payload, int64_t source_size, tl_error *error);

/* Checks a shape, and gives the size of its elements. */
tl_status tl_check_stored_shape(tl_dtype dtype, int ndim, const int64_t *shape, int64_t *nbytes,
                                tl_error *error);

/* Checks that a tensor lies within a checked payload, and sets the row's `nbytes`. `dims` is the
 * shape, and then strides that count elements if the row has any. They become the table's. */
tl_status tl_row_check(tl_row *row, int64_t *dims, const tl_payload *payload, tl_error *error);

/* Makes room for so many rows and payloads, which saves moving them as the table grows. */
tl_status tl_table_reserve(tl_table *table, int64_t count, tl_error *error);

/* These two add what has been checked. */
static inline tl_status tl_table_add_payload(tl_table *table, const tl_payload *payload,
                                             tl_error *error) {
    if (tl_bytes_append(&table->payloads, payload, sizeof *payload)) return TL_OK;
    return tl_fail_memory(error, 2 * table->payloads.size);
}

static inline tl_status tl_table_add_row(tl_table *table, tl_row row, const int64_t *dims,
                                         tl_error *error) {
    row.dims = table->dims.size / (int64_t)sizeof *dims;
    if (tl_bytes_append(&table->dims, dims, tl_row_dim_count(&row) * (int64_t)sizeof *dims) &&
        tl_bytes_append(&table->rows, &row, sizeof row))
        return TL_OK;
    return tl_fail_memory(error, 2 * table->rows.size);
}

/* Refuses rows that repeat their payloads' elements into a huge result. */
tl_status tl_table_check_expansion(const tl_table *table, tl_error *error);

void tl_table_free(tl_table *table);

static inline int64_t tl_table_count(const tl_table *table) {
    return table->rows.size / (int64_t)sizeof(tl_row);
}

static inline tl_row *tl_table_row(const tl_table *table, int64_t number) {
    return (tl_row *)table->rows.data + number;
}

static inline tl_payload *tl_table_payload(const tl_table *table, int64_t number) {
    return (tl_payload *)table->payloads.data + number;
}

static inline const int64_t *tl_row_dims(const tl_table *table, const tl_row *row) {
    return row->ndim ? (const int64_t *)table->dims.data + row->dims : NULL;
}

/* The row's shape and strides, at its offset in the payload. */
void tl_row_layout(const tl_table *table, const tl_row *row, tl_layout *layout);

/* The bytes from the row's first element to the end of its last. */
int64_t tl_row_extent(const tl_table *table, const tl_row *row);

static inline int64_t tl_block_count(int64_t nbytes, int block_shift) {
    return nbytes ? ((nbytes - 1) >> block_shift) + 1 : 0;
}

/* The bytes of a payload's block checksums. */
static inline int64_t tl_checksums_size(const tl_payload *payload) {
    return tl_block_count(payload->nbytes, payload->block_shift) *
           (payload->codec == TL_CODEC_RAW ? TL_CHECKSUM_SIZE : TL_ZSTD_CHECKSUM_SIZE);
}

#endif
