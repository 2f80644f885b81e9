#include "io/plan.h"

#include <stdlib.h>

/* A span is read and summed while it stays in the second-level cache. A short read is cut finer, so
 * that threads can share it. One that is transposed needs many rows at once. */
enum { SPAN_BYTES = 256 << 10, SHORT_READ_BYTES = 8 * SPAN_BYTES, TRANSPOSED_SPAN_BYTES = 2 << 20 };

/* The kernel reads whole pages, so a shorter gap is not worth another call. */
enum { WORTH_SKIPPING = 4096 };

/* A CRC-32 is summed in parts of this size. */
enum { SUM_BYTES = 256 << 10 };

/* Parts [first, end) of a payload's CRC-32. */
typedef struct {
    tl_payload *payload;
    int64_t row, first, end;
    _Atomic uint32_t *sums; /* one for each part of the whole payload */
} crc_check;

static int64_t request_count(const tl_plan *plan) {
    return plan->requests.size / (int64_t)sizeof(tl_request);
}

static tl_status add_request(tl_plan *plan, tl_request request, tl_error *error) {
    if (request.to)
        plan->nbytes = tl_min(plan->nbytes + request.end - request.begin, INT64_MAX / 2);
    if (tl_bytes_append(&plan->requests, &request, sizeof request)) return TL_OK;
    return tl_fail_memory(error, 2 * plan->requests.size);
}

/* Sets what takes `stored` to `target`: NULL if that is a plain copy of bytes. */
static tl_status find_unpacker(tl_plan *plan, const tl_array *stored, int conversions,
                               const tl_array *target, const tl_unpacker **result,
                               tl_error *error) {
    *result = NULL;
    if (!conversions && stored->dtype == target->dtype && tl_array_is_contiguous(stored) &&
        tl_array_is_contiguous(target))
        return TL_OK;
    if (!tl_bytes_reserve(&plan->unpackers, sizeof(void *)) ||
        !(*result = tl_unpacker_new(stored, conversions, target)))
        return tl_fail_memory(error, sizeof(tl_unpacker));
    tl_bytes_append(&plan->unpackers, (const void *)result, sizeof(void *));
    return TL_OK;
}

tl_status tl_plan_row(tl_plan *plan, int64_t number, const tl_array *target, tl_error *error) {
    const tl_row *row = tl_table_row(plan->table, number);
    tl_payload *payload = tl_table_payload(plan->table, row->payload);
    tl_request request = {payload, row->offset, row->offset + tl_row_extent(plan->table, row),
                          .row = number};
    if (!row->nbytes) request.end = payload->nbytes; /* which may hold a header */
    if (!target || !row->nbytes) {
        const bool can_fail = payload->checksum_kind || payload->codec;
        return can_fail && request.end ? add_request(plan, request, error) : TL_OK;
    }
    tl_layout layout;
    tl_row_layout(plan->table, row, &layout);
    const tl_array stored = {NULL, layout.dtype, layout.ndim, layout.shape, layout.strides};
    request.to = target->data;
    if (find_unpacker(plan, &stored, row->conversions, target, &request.unpacker, error))
        return error->status;
    return add_request(plan, request, error);
}

static tl_status refuse_runs(tl_error *error) {
    return tl_fail(error, TL_ERROR_VALUE, "a run does not fit its tensor or its target");
}

/* Where a position along the first `ndim` axes lies, counted in C order. */
static char *place_in(const tl_array *target, int ndim, int64_t position) {
    char *place = target->data;
    for (int axis = ndim - 1; axis > 0; position /= target->shape[axis--])
        place += position % target->shape[axis] * target->strides[axis];
    return ndim ? place + position * target->strides[0] : place;
}

tl_status tl_plan_runs(tl_plan *plan, int64_t number, const int64_t *starts, int64_t count,
                       int ndim, const int64_t *strides, const tl_array *target, tl_error *error) {
    const tl_row *row = tl_table_row(plan->table, number);
    const int outer = target->ndim - ndim, itemsize = tl_itemsize(row->dtype);
    if (outer < 0 || !tl_array_nbytes(target) || count != tl_count(outer, target->shape))
        return refuse_runs(error);
    const int64_t *shape = target->shape + outer;
    tl_layout layout;
    if (tl_layout_strided(&layout, row->dtype, ndim, shape, strides, 1, error))
        return refuse_runs(error);
    for (int axis = 0; axis < ndim; axis++)
        if (strides[axis] % itemsize) return refuse_runs(error);
    const tl_array stored = {NULL, row->dtype, ndim, shape, strides};
    const tl_array run = {NULL, target->dtype, ndim, shape, target->strides + outer};
    const tl_span reach = tl_array_span(&stored);
    const int64_t last_start = tl_row_extent(plan->table, row) - reach.high;

    tl_request request = {tl_table_payload(plan->table, row->payload), .row = number};
    if (find_unpacker(plan, &stored, row->conversions, &run, &request.unpacker, error))
        return error->status;
    plan->is_partial = true;
    for (int64_t i = 0; i < count; i++) {
        const int64_t start = starts[i];
        if (start < -reach.low || start > last_start || (start & (itemsize - 1)))
            return refuse_runs(error);
        request.begin = row->offset + start + reach.low;
        request.end = row->offset + start + reach.high;
        request.to = place_in(target, outer, i);
        if (request.unpacker) request.to += request.unpacker->target_shift;
        if (add_request(plan, request, error)) return error->status;
    }
    return TL_OK;
}

/* Both sides of a slice are contiguous. So one unpacker, as long as the target, serves slices of
 * any length: each request ends it early. */
static tl_status find_flat_unpacker(tl_plan *plan, const tl_row *row, const tl_array *target,
                                    const tl_unpacker **result, tl_error *error) {
    *result = NULL;
    if (!row->conversions && row->dtype == target->dtype) return TL_OK;
    if (request_count(plan)) *result = tl_plan_request(plan, request_count(plan) - 1)->unpacker;
    if (*result && (*result)->stored_dtype == row->dtype &&
        (*result)->conversions == row->conversions)
        return TL_OK;
    const int64_t count = tl_count(target->ndim, target->shape);
    const int64_t stored_stride = tl_itemsize(row->dtype), stride = tl_itemsize(target->dtype);
    return find_unpacker(plan, &(tl_array){NULL, row->dtype, 1, &count, &stored_stride},
                         row->conversions, &(tl_array){NULL, target->dtype, 1, &count, &stride},
                         result, error);
}

static bool fits(const tl_table *table, tl_slice slice, const tl_array *target) {
    if (slice.row < 0 || slice.row >= tl_table_count(table)) return false;
    const tl_row *row = tl_table_row(table, slice.row);
    const int64_t *shape = tl_row_dims(table, row);
    return row->ndim && target->ndim && !row->has_strides &&
           tl_same_shape(row->ndim - 1, shape + 1, target->ndim - 1, target->shape + 1) &&
           slice.start >= 0 && slice.start <= slice.stop && slice.stop <= shape[0] &&
           slice.place >= 0 && slice.place <= target->shape[0] - (slice.stop - slice.start);
}

tl_status tl_plan_slice(tl_plan *plan, tl_slice slice, const tl_array *target, tl_error *error) {
    if (!fits(plan->table, slice, target)) return refuse_runs(error);
    if (slice.start == slice.stop) return TL_OK;
    const tl_row *row = tl_table_row(plan->table, slice.row);
    const int64_t elements = tl_count(target->ndim - 1, target->shape + 1);
    const int stored_size = tl_itemsize(row->dtype), size = tl_itemsize(target->dtype);
    tl_request request = {tl_table_payload(plan->table, row->payload),
                          row->offset + slice.start * elements * stored_size,
                          row->offset + slice.stop * elements * stored_size, slice.row,
                          .to = target->data + slice.place * elements * size};
    plan->is_partial = true;
    if (request_count(plan)) {
        tl_request *last = tl_plan_request(plan, request_count(plan) - 1);
        if (last->row == request.row && last->end == request.begin &&
            last->to + (last->end - last->begin) / stored_size * size == request.to) {
            last->end = request.end;
            plan->nbytes += request.end - request.begin;
            return TL_OK;
        }
    }
    if (find_flat_unpacker(plan, row, target, &request.unpacker, error)) return error->status;
    return add_request(plan, request, error);
}

static int compare(int64_t a, int64_t b) { return (a > b) - (a < b); }

static int compare_requests(const void *first, const void *second) {
    const tl_request *a = first, *b = second;
    if (a->payload == b->payload)
        return a->begin == b->begin ? compare(a->row, b->row) : compare(a->begin, b->begin);
    if (a->payload->source != b->payload->source)
        return compare(a->payload->source, b->payload->source);
    if (a->payload->position != b->payload->position)
        return compare(a->payload->position, b->payload->position);
    return a->payload < b->payload ? -1 : 1;
}

static void sort_requests(tl_plan *plan) {
    const tl_request *requests = (const tl_request *)plan->requests.data;
    for (int64_t i = 1; i < request_count(plan); i++)
        if (compare_requests(&requests[i - 1], &requests[i]) > 0) {
            qsort(plan->requests.data, (size_t)request_count(plan), sizeof *requests,
                  compare_requests);
            return;
        }
}

/* A file has one CRC-32 for a whole payload. So that reading its small views one by one does not
 * take a pass over all of it each, the first pass is remembered in parts. */
static tl_status request_sums(tl_plan *plan, tl_request wanted, tl_error *error) {
    tl_payload *payload = wanted.payload;
    const int64_t parts = tl_ceil_div(payload->nbytes, SUM_BYTES);
    crc_check check = {payload, wanted.row, 0, parts, NULL};
    if (payload->partial_sums && 2 * (wanted.end - wanted.begin) < payload->nbytes) {
        check.first = wanted.begin / SUM_BYTES;
        check.end = tl_ceil_div(wanted.end, SUM_BYTES);
    }
    check.sums = calloc((size_t)parts, sizeof *check.sums);
    if (!check.sums || !tl_bytes_append(&plan->crc_checks, &check, sizeof check)) {
        free((void *)check.sums);
        return tl_fail_memory(error, parts * TL_CHECKSUM_SIZE);
    }
    for (int64_t part = check.first; part < check.end; part++) {
        const int64_t begin = part * SUM_BYTES, end = tl_min(begin + SUM_BYTES, payload->nbytes);
        if (add_request(plan,
                        (tl_request){payload, begin, end, check.row, .sum = &check.sums[part]},
                        error))
            return error->status;
    }
    return TL_OK;
}

static tl_status request_all_sums(tl_plan *plan, tl_error *error) {
    for (int64_t i = 0, count = request_count(plan); i < count;) {
        tl_request wanted = *tl_plan_request(plan, i);
        for (; i < count && tl_plan_request(plan, i)->payload == wanted.payload; i++)
            wanted.end = tl_max(wanted.end, tl_plan_request(plan, i)->end);
        if (wanted.payload->checksum_kind == TL_CHECKSUM_CRC32 && !wanted.payload->codec &&
            request_sums(plan, wanted, error))
            return error->status;
    }
    return TL_OK;
}

static bool has_right_sum(const crc_check *check) {
    const uint32_t *known = check->payload->partial_sums;
    uint32_t difference = known ? 0 : (uint32_t)check->payload->checksum;
    for (int64_t part = check->first; part < check->end; part++)
        difference ^= check->sums[part] ^ (known ? known[part] : 0);
    return !difference;
}

tl_status tl_plan_check_sums(tl_plan *plan, tl_error *error) {
    for (int64_t at = 0; at < plan->crc_checks.size; at += sizeof(crc_check)) {
        crc_check *check = (crc_check *)(plan->crc_checks.data + at);
        if (!has_right_sum(check)) {
            tl_error_set(error, TL_ERROR_FORMAT, "checksum mismatch in {tensor}");
            error->item = check->row;
            return TL_ERROR_FORMAT;
        }
        uint32_t *none = NULL;
        if (check->end > 2 && atomic_compare_exchange_strong(&check->payload->partial_sums, &none,
                                                             (uint32_t *)check->sums))
            check->sums = NULL;
    }
    return TL_OK;
}

static bool has_blocks(const tl_payload *payload) {
    return payload->checksum_kind == TL_CHECKSUM_BLOCKS;
}

/* The first block starts with the padding, and the last ends with the payload. */
static int64_t block_start(const tl_payload *payload, int64_t block) {
    if (block == 0) return payload->position - (payload->codec ? 0 : payload->padding);
    return payload->position + tl_min(block << payload->block_shift, payload->nbytes);
}

/* Where the reading for a request starts and ends: at whole blocks, if those have checksums. */
static int64_t start_of(const tl_request *request) {
    const tl_payload *payload = request->payload;
    return has_blocks(payload) ? block_start(payload, request->begin >> payload->block_shift)
                               : payload->position + request->begin;
}

static int64_t round_up_to_block(const tl_payload *payload, int64_t position) {
    if (!has_blocks(payload)) return position;
    return block_start(
        payload, tl_block_count(tl_max(position - payload->position, 1), payload->block_shift));
}

static int64_t end_of(const tl_request *request) {
    return round_up_to_block(request->payload, request->payload->position + request->end);
}

/* Where the checksum is of the block that starts at a position. */
static int64_t checksum_at(const tl_payload *payload, int64_t position) {
    if (!has_blocks(payload) || payload->codec) return 0;
    const int64_t before = tl_max(position - payload->position, 0);
    return payload->checksum + tl_block_count(before, payload->block_shift) * TL_CHECKSUM_SIZE;
}

/* Whether a request can be read together with those before it, which reach to `end`. */
static bool continues(const tl_request *request, int64_t end) {
    const tl_payload *before = request[-1].payload, *payload = request->payload;
    const int64_t start = start_of(request);
    if (start > end + (has_blocks(payload) ? 0 : WORTH_SKIPPING)) return false;
    return payload == before ||
           (start >= end && payload->source == before->source && !payload->codec &&
            !before->codec && has_blocks(payload) == has_blocks(before) &&
            checksum_at(payload, start) == checksum_at(before, end));
}

static bool transposes(const tl_unpacker *unpacker) {
    const int last = unpacker ? unpacker->ndim - 1 : 0;
    return last > 0 && llabs(unpacker->strides[last]) > llabs(unpacker->strides[0]);
}

/* Cuts the requests that can be read together from `first` on. Returns the one after them. */
static int64_t add_spans(tl_plan *plan, int64_t first) {
    const tl_request *requests = tl_plan_request(plan, 0);
    int64_t size = plan->nbytes > SHORT_READ_BYTES || !plan->nbytes ? SPAN_BYTES : SPAN_BYTES / 2;
    int64_t next = first, end = 0, overlap = 0;
    do {
        end = tl_max(end, end_of(&requests[next]));
        if (transposes(requests[next].unpacker)) size = TRANSPOSED_SPAN_BYTES;
        if (requests[next].unpacker && !has_blocks(requests[next].payload))
            overlap = TL_MAX_ITEMSIZE - 1;
        next++;
    } while (next < request_count(plan) && continues(&requests[next], end));
    if (requests[first].payload->codec == TL_CODEC_ZSTD) size = 1; /* so one block */

    tl_read_span span = {.end = start_of(&requests[first])};
    span.first_request = span.last_request = first;
    while (span.end < end) {
        span.start = span.end;
        span.end = tl_min(span.start + size, end);
        while (end_of(&requests[span.first_request]) <= span.start) span.first_request++;
        while (span.last_request + 1 < next &&
               start_of(&requests[span.last_request + 1]) < span.end)
            span.last_request++;
        span.end = round_up_to_block(requests[span.last_request].payload, span.end);
        span.read_end = tl_min(span.end + overlap, tl_max(end, span.end));
        span.checksums_start = checksum_at(requests[span.first_request].payload, span.start);
        span.checksums_end = checksum_at(requests[span.last_request].payload, span.end);
        if (!tl_bytes_append(&plan->spans, &span, sizeof span)) break;
    }
    return next;
}

tl_status tl_plan_finish(tl_plan *plan, tl_error *error) {
    sort_requests(plan);
    if (!plan->is_partial && request_all_sums(plan, error)) return error->status;
    if (plan->crc_checks.size) sort_requests(plan);
    for (int64_t i = 0; i < request_count(plan);) i = add_spans(plan, i);
    return plan->spans.out_of_memory ? tl_fail_memory(error, 2 * plan->spans.size) : TL_OK;
}

void tl_plan_free(tl_plan *plan) {
    for (int64_t at = 0; at < plan->unpackers.size; at += sizeof(void *))
        free(*(void **)(plan->unpackers.data + at));
    for (int64_t at = 0; at < plan->crc_checks.size; at += sizeof(crc_check))
        free((void *)((crc_check *)(plan->crc_checks.data + at))->sums);
    tl_bytes_free(&plan->requests);
    tl_bytes_free(&plan->spans);
    tl_bytes_free(&plan->unpackers);
    tl_bytes_free(&plan->crc_checks);
}
