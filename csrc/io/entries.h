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
    int64_t table_offset;   /* of one row per block; 0 in a format that has no such table */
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

static inline bool tl_entry_has_checksums(const tl_entry *entry) { return entry->table_offset > 0; }

static inline int64_t tl_block_count(int64_t nbytes, int block_shift) {
    return nbytes ? ((nbytes - 1) >> block_shift) + 1 : 0;
}

static inline int64_t tl_entry_blocks(const tl_entry *entry) {
    return tl_block_count(entry->nbytes, entry->block_shift);
}

/* Adds an entry with only its shape and codec set, for the caller to fill in place. */
static inline tl_entry *tl_entries_add(tl_entries *table, int ndim, const int64_t *shape,
                                       tl_codec codec, tl_error *error) {
    const int64_t shape_size = ndim * (int64_t)sizeof *shape;
    if (!tl_bytes_reserve(&table->extents, shape_size) ||
        !tl_bytes_reserve(&table->entries, sizeof(tl_entry))) {
        tl_fail_memory(error, 2 * table->entries.size);
        return NULL;
    }
    tl_entry *entry = tl_entry_at(table, tl_entries_count(table));
    entry->shape_index = table->extents.size / (int64_t)sizeof *shape;
    entry->ndim = (uint8_t)ndim;
    entry->codec = codec;
    for (int axis = 0; axis < ndim; axis++)
        ((int64_t *)table->extents.data)[entry->shape_index + axis] = shape[axis];
    table->extents.size += shape_size;
    table->entries.size += sizeof *entry;
    table->any_coded |= codec != TL_CODEC_RAW;
    return entry;
}

static inline void tl_entries_free(tl_entries *table) {
    tl_bytes_free(&table->entries);
    tl_bytes_free(&table->extents);
}

static inline int64_t tl_entry_block_size(const tl_entry *entry, int64_t block) {
    return tl_min(INT64_C(1) << entry->block_shift, entry->nbytes - (block << entry->block_shift));
}

/* In these two messages, "{tensor}" stands for the entry's name. */
static inline tl_status tl_fail_block(const tl_entry *entry, int64_t block, tl_error *error) {
    const int64_t begin = block << entry->block_shift;
    return tl_fail(error, TL_ERROR_FORMAT, "checksum mismatch in {tensor}, bytes %lld-%lld",
                   (long long)begin, (long long)(begin + tl_entry_block_size(entry, block) - 1));
}

static inline tl_status tl_check_padding(const tl_entry *entry, const char *padding,
                                         tl_error *error) {
    for (int i = 0; i < entry->padding; i++)
        if (padding[i]) return tl_fail(error, TL_ERROR_FORMAT, "damaged padding before {tensor}");
    return TL_OK;
}

#endif
