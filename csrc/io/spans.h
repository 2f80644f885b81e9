/* Cuts read requests into spans, each of which is one read, and says where its bytes can land. */
#ifndef TL_IO_SPANS_H
#define TL_IO_SPANS_H

#include "io/read.h"

/* Whole blocks that follow each other in the file, with the padding between them. */
typedef struct {
    int64_t start, end;
    int64_t table_start, table_end;
    int64_t first_request, last_request;
} tl_read_span;

typedef struct {
    tl_bytes list;                  /* of tl_read_span; may be out of memory */
    int64_t largest;                /* bytes of a span and its checksums, in whole cache lines */
    int64_t table_start, table_end; /* around the checksums of all */
} tl_spans;

/* `nbytes` is the sum of the requests' sizes. */
tl_spans tl_plan_spans(const tl_read_request *requests, int64_t count, int64_t nbytes);

static inline int64_t tl_first_block(const tl_read_request *request) {
    return request->begin >> request->entry->block_shift;
}

static inline int64_t tl_end_block(const tl_read_request *request) {
    return ((request->end - 1) >> request->entry->block_shift) + 1;
}

/* The block of `entry` whose checksum is at `table_position`; it may be outside the entry. */
static inline int64_t tl_block_at(const tl_entry *entry, int64_t table_position) {
    return (table_position - entry->table_offset) / TL_CHECKSUM_SIZE;
}

/* A short request is quicker to copy out than to give a range of its own. */
static inline bool tl_is_worth_landing(const tl_read_request *request) {
    return request->to && request->end - request->begin >= 4096;
}

/* Divides a span into ranges, so that each request that is worth it has its bytes land in its
 * target, less any block of which a checksum needs more. The rest go to their place in `scratch`.
 * Returns how many there are, or 0 if that cannot be done, as when requests overlap. */
int tl_span_landings(const tl_read_span *span, const tl_read_request *requests, char *scratch,
                     tl_range ranges[TL_MOST_JOINED_RANGES]);

#endif
