#include "io/spans.h"

#include "kernels/kernels.h"

/* A span is read and summed while it stays in the second-level cache. A short read is cut finer, so
 * that threads can share it. */
enum { SPAN_BYTES = 256 << 10, SHORT_READ_BYTES = 8 * SPAN_BYTES };

/* The first block of an entry starts with its padding, and the last ends with the entry. */
static int64_t block_start(const tl_entry *entry, int64_t block) {
    if (block == 0) return entry->offset - entry->padding;
    return entry->offset + tl_min(block << entry->block_shift, entry->nbytes);
}

static void finish_span(tl_spans *spans, const tl_read_span *current) {
    int64_t size = current->end - current->start + current->table_end - current->table_start;
    spans->largest = tl_max(spans->largest, tl_round_up(size, TL_CACHE_LINE));
    if (!size) return;
    spans->table_start = tl_min(spans->table_start, current->table_start);
    spans->table_end = tl_max(spans->table_end, current->table_end);
    tl_bytes_append(&spans->list, current, sizeof *current);
}

static void plan_request(tl_spans *spans, tl_read_span *current, int64_t span_size,
                         const tl_read_request *request, int64_t number) {
    const tl_entry *entry = request->entry;
    int64_t block = tl_first_block(request), start = block_start(entry, block);
    bool touches = current->end > 0 && start >= current->start && start <= current->end;
    if (touches) {
        current->last_request = number;
        block = tl_block_at(entry, current->table_end);
    }
    while (block < tl_end_block(request)) {
        if (!touches || current->end - current->start >= span_size) {
            finish_span(spans, current);
            start = block_start(entry, block);
            int64_t table = entry->table_offset + block * TL_CHECKSUM_SIZE;
            *current = (tl_read_span){start, start, table, table, number, number};
            touches = true;
        }
        int64_t room = span_size - (current->end - current->start);
        block = tl_min(block + ((room - 1) >> entry->block_shift) + 1, tl_end_block(request));
        current->end = block_start(entry, block);
        current->table_end = entry->table_offset + block * TL_CHECKSUM_SIZE;
    }
}

tl_spans tl_plan_spans(const tl_read_request *requests, int64_t count, int64_t nbytes) {
    const int64_t span_size = nbytes > SHORT_READ_BYTES ? SPAN_BYTES : SPAN_BYTES / 2;
    tl_spans spans = {.table_start = INT64_MAX};
    tl_read_span current = {0};
    for (int64_t number = 0; number < count; number++)
        if (requests[number].begin < requests[number].end)
            plan_request(&spans, &current, span_size, &requests[number], number);
    finish_span(&spans, &current);
    return spans;
}

static tl_range landing_of(const tl_read_request *request, const tl_read_span *span) {
    const tl_entry *entry = request->entry;
    const int shift = tl_entry_has_checksums(entry) ? entry->block_shift : 0;
    int64_t begin = tl_round_up(request->begin, INT64_C(1) << shift);
    int64_t end = request->end == entry->nbytes ? request->end : request->end >> shift << shift;
    begin = tl_max(begin, span->start - entry->offset);
    end = tl_min(end, span->end - entry->offset);
    if (begin >= end || !tl_is_worth_landing(request)) return (tl_range){0};
    return (tl_range){entry->offset + begin, end - begin, request->to + (begin - request->begin)};
}

int tl_span_landings(const tl_read_span *span, const tl_read_request *requests, char *scratch,
                     tl_range ranges[TL_MOST_JOINED_RANGES]) {
    int count = 0;
    int64_t placed = span->start, requested = 0;
    for (int64_t i = span->first_request; i <= span->last_request; i++) {
        const tl_read_request *request = &requests[i];
        if (request->begin == request->end) continue;
        if (request->entry->offset + request->begin < requested)
            return 0; /* bytes land only once */
        requested = request->entry->offset + request->end;
        const tl_range own = landing_of(request, span);
        if (!own.size) continue;
        if (count + 3 > TL_MOST_JOINED_RANGES) return 0; /* a gap, this, and the tail */
        if (placed < own.position)
            ranges[count++] =
                (tl_range){placed, own.position - placed, scratch + (placed - span->start)};
        ranges[count++] = own;
        placed = own.position + own.size;
    }
    if (placed < span->end)
        ranges[count++] = (tl_range){placed, span->end - placed, scratch + (placed - span->start)};
    return count;
}
