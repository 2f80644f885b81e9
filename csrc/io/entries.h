/* Entries: what a format says about each stored tensor, and all that the read engine needs. */
#ifndef TL_IO_ENTRIES_H
#define TL_IO_ENTRIES_H

#include "core/layout.h"
#include "io/bytes.h"

/* These numbers are stored in files. */
typedef enum { TL_CODEC_RAW = 0, TL_CODEC_ZSTD = 1, TL_CODEC_COUNT } tl_codec;

/* A raw block's row in the table is its checksum. A coded one's first says where the block ends. */
enum { TL_CHECKSUM_SIZE = 4, TL_CODED_ROW_SIZE = 12 };

typedef struct {
    int64_t nbytes;         /* of the elements */
    int64_t offset, stored; /* where they lie, and in how many bytes: `nbytes` if raw */
    int64_t table_offset;   /* of one row per block */
    int64_t shape_index;
    uint8_t dtype, ndim, codec;
    uint8_t block_shift; /* a block is 1 << block_shift bytes; the last may be shorter */
    uint8_t padding;     /* bytes before `offset` that must be zero */
} tl_entry;

/* A zeroed tl_entries is empty. */
typedef struct {
    tl_bytes entries, extents;
    bool any_coded;
} tl_entries;

static inline int64_t tl_entries_count(const tl_entries *table) {
    return table->entries.size / (int64_t)sizeof(tl_entry);
}

static inline tl_entry *tl_entry_at(const tl_entries *table, int64_t number) {
    return (tl_entry *)table->entries.data + number;
}

static inline const int64_t *tl_entry_shape(const tl_entries *table, const tl_entry *entry) {
    return entry->ndim ? (const int64_t *)table->extents.data + entry->shape_index : NULL;
}

static inline int64_t tl_entry_blocks(const tl_entry *entry) {
    return entry->nbytes ? ((entry->nbytes - 1) >> entry->block_shift) + 1 : 0;
}

static inline tl_status tl_entries_add(tl_entries *table, tl_entry entry, const int64_t *shape,
                                       tl_error *error) {
    table->any_coded |= entry.codec != TL_CODEC_RAW;
    entry.shape_index = table->extents.size / (int64_t)sizeof *shape;
    if (tl_bytes_append(&table->extents, shape, entry.ndim * (int64_t)sizeof *shape) &&
        tl_bytes_append(&table->entries, &entry, sizeof entry))
        return TL_OK;
    return tl_fail_memory(error, 2 * table->entries.size);
}

static inline void tl_entries_free(tl_entries *table) {
    tl_bytes_free(&table->entries);
    tl_bytes_free(&table->extents);
}

#endif
