#include "io/coded.h"

#include <stdlib.h>

#include "kernels/kernels.h"

static tl_range range_of_rows(tl_coded_request *request) {
    const int64_t count = request->block ? 2 : 1, first = request->block + 1 - count;
    request->rows[0].end = 0;
    return (tl_range){request->entry->table_offset + first * TL_CODED_ROW_SIZE,
                      count * TL_CODED_ROW_SIZE, (char *)&request->rows[2 - count]};
}

/* Sets the ranges of the padding, which only a first block has, and of the block. */
static tl_status locate(tl_coded_request *request, tl_range *pair, tl_error *error) {
    const tl_entry *entry = request->entry;
    const uint64_t start = request->rows[0].end, end = request->rows[1].end;
    const uint64_t stored = (uint64_t)entry->stored;
    const bool is_last = request->block == tl_entry_blocks(entry) - 1;
    if (start >= end || end > stored || (is_last && end != stored) ||
        end - start > (uint64_t)tl_entry_block_size(entry, request->block))
        return tl_fail_block(entry, request->block, error);
    request->size = (int64_t)(end - start);
    pair[0] = (tl_range){entry->offset - entry->padding, request->block ? 0 : entry->padding,
                         request->padding};
    pair[1] = (tl_range){entry->offset + (int64_t)start, request->size, request->to};
    return TL_OK;
}

static tl_status verify(const tl_coded_request *request, tl_error *error) {
    if (request->block == 0 && tl_check_padding(request->entry, request->padding, error))
        return error->status;
    return tl_kernels.crc32c(0, request->to, request->size) == request->rows[1].checksum
               ? TL_OK
               : tl_fail_block(request->entry, request->block, error);
}

/* All the table rows are read first and then all the blocks, so a remote file is asked twice. */
tl_status tl_read_coded(const tl_medium *medium, tl_coded_request *requests, int64_t count,
                        tl_error *error) {
    if (count <= 0) return TL_OK;
    tl_range *ranges = malloc(2 * (size_t)count * sizeof *ranges);
    if (!ranges) return tl_fail_memory(error, 2 * count * (int64_t)sizeof *ranges);
    for (int64_t i = 0; i < count; i++) ranges[i] = range_of_rows(&requests[i]);
    tl_status status = tl_medium_read_each(medium, ranges, count, error);
    for (int64_t i = 0; !status && i < count; i++)
        if ((status = locate(&requests[i], &ranges[2 * i], error))) error->item = i;
    if (!status) status = tl_medium_read_each(medium, ranges, 2 * count, error);
    for (int64_t i = 0; !status && i < count; i++)
        if ((status = verify(&requests[i], error))) error->item = i;
    free(ranges);
    return status;
}
