/* Plans a read from a table: which bytes are wanted, and in which reads they are fetched.
 *
 * Requests that lie side by side are merged into one span, and long ones are cut into several. So a
 * million small tensors and one huge one both go at the speed of the page cache, and views that
 * interleave, as the columns of a matrix do, share one pass. read.h carries a plan out. */
#ifndef TL_IO_PLAN_H
#define TL_IO_PLAN_H

#include "io/table.h"
#include "io/unpack.h"

/* Bytes [begin, end) of a payload, once decompressed. */
typedef struct {
    tl_payload *payload;
    int64_t begin, end;
    int64_t row;                 /* to blame for damage */
    char *to;                    /* NULL to verify only */
    const tl_unpacker *unpacker; /* NULL if the bytes go to `to` as they are */
    _Atomic uint32_t *sum;       /* gets what they add to the payload's CRC-32; or NULL */
} tl_request;

/* One read. In a compressed payload, its positions count as if the payload were stored raw. */
typedef struct {
    int64_t start, end;
    int64_t read_end; /* past `end` if an element may straddle that */
    int64_t checksums_start, checksums_end;
    int64_t first_request, last_request;
} tl_read_span;

/* Start with `table` set, and the rest zero. It must outlive the plan, as must all targets. */
typedef struct {
    const tl_table *table;
    bool is_partial; /* it has runs, which are verified only where blocks have checksums */
    bool is_refill; /* its targets were in use before, so they are not in the cache as new pages are
                     */
    int64_t nbytes; /* that go to targets */
    tl_bytes requests, spans, unpackers, crc_checks;
} tl_plan;

/* Asks for a row. `target` has its shape and any dtype and layout, or is NULL to verify only. */
tl_status tl_plan_row(tl_plan *plan, int64_t number, const tl_array *target, tl_error *error);

/* Asks for a slice of a row, as runs that each have the `ndim` last axes of a non-empty `target`.
 * There is one for each position along its other axes, in C order. `starts` and `strides` count
 * bytes, from the row's first element. Fails if a run leaves the row. */
tl_status tl_plan_runs(tl_plan *plan, int64_t number, const int64_t *starts, int64_t count,
                       int ndim, const int64_t *strides, const tl_array *target, tl_error *error);

/* Positions [start, stop) along a row's first axis, and where they go along a target's. */
typedef struct {
    int64_t row, start, stop, place;
} tl_slice;

/* Asks for slices of rows that are in C order. `target` is contiguous and not empty, and has their
 * other axes. A slice that continues the last one is merged with it. Fails if one does not fit. */
tl_status tl_plan_slice(tl_plan *plan, tl_slice slice, const tl_array *target, tl_error *error);

/* Ends the asking. The spans are then in order of their sources. */
tl_status tl_plan_finish(tl_plan *plan, tl_error *error);

/* Compares the CRC-32s, once all raw spans have been read. On damage `error->item` is the row. */
tl_status tl_plan_check_sums(tl_plan *plan, tl_error *error);

void tl_plan_free(tl_plan *plan);

static inline int64_t tl_plan_span_count(const tl_plan *plan) {
    return plan->spans.size / (int64_t)sizeof(tl_read_span);
}

static inline const tl_read_span *tl_plan_span(const tl_plan *plan, int64_t number) {
    return (const tl_read_span *)plan->spans.data + number;
}

static inline tl_request *tl_plan_request(const tl_plan *plan, int64_t number) {
    return (tl_request *)plan->requests.data + number;
}

/* All requests of a span have the source, codec and kind of checksum that this one has. */
static inline const tl_request *tl_span_request(const tl_plan *plan, int64_t span) {
    return tl_plan_request(plan, tl_plan_span(plan, span)->first_request);
}

#endif
