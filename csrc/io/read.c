#include "io/read.h"

#include "core/allocator.h"
#include "core/platform.h"
#include "core/pool.h"
#include "io/spans.h"
#include "kernels/kernels.h"

enum { MAX_READERS = 16, STREAM_BYTES = 8 << 20, STREAM_PIECE = 1024, LONG_SPAN = 128 << 10 };

enum { FETCH_BYTES = 64 << 20, MOST_FETCHED_SPANS = 1024 }; /* from a remote file at one time */

/* Checksums that lie this close together are read in one call, instead of one for each span. */
enum { TABLE_BYTES_PER_SPAN = 1024, MOST_TABLE_BYTES = 4 << 20 };

typedef struct {
    const tl_medium *medium;
    const tl_read_request *requests;
    tl_spans spans;
    int64_t delivered;
    char *scratch;
    char *table; /* the checksums of all spans, or NULL */

    /* Of a remote file: two ranges, already filled, for each span from `first_fetched` on. */
    tl_range *fetched;
    int64_t first_fetched;
} read_job;

/* A span's bytes and checksums, and how far into the latter it has been verified. */
typedef struct {
    const tl_read_span *span;
    const char *bytes, *table;
    int64_t verified;
    bool has_landings; /* what has landed in a target is missing from `bytes` */
} loaded_span;

static bool has_landed(const loaded_span *loaded, const tl_read_request *request) {
    return loaded->has_landings && tl_is_worth_landing(request);
}

static bool streams(const read_job *job, int64_t size) {
    return job->delivered >= STREAM_BYTES && size >= STREAM_PIECE;
}

static tl_status check_block(const loaded_span *loaded, const tl_entry *entry, int64_t block,
                             uint32_t found, tl_error *error) {
    const int64_t padding = entry->offset - entry->padding - loaded->span->start;
    if (block == 0 && tl_check_padding(entry, loaded->bytes + padding, error)) return error->status;
    uint32_t expected;
    int64_t position = entry->table_offset + block * TL_CHECKSUM_SIZE;
    memcpy(&expected, loaded->table + (position - loaded->span->table_start), sizeof expected);
    return found == expected ? TL_OK : tl_fail_block(entry, block, error);
}

static void deliver(const read_job *job, char *to, const char *from, int64_t size) {
    if (to && streams(job, size))
        tl_kernels.stream(to, from, size);
    else if (to)
        memcpy(to, from, (size_t)size);
}

static tl_status serve_block(const read_job *job, loaded_span *loaded,
                             const tl_read_request *request, int64_t block, tl_error *error) {
    const tl_entry *entry = request->entry;
    const int64_t block_begin = block << entry->block_shift;
    const int64_t block_end = tl_min((block + 1) << entry->block_shift, entry->nbytes);
    const int64_t begin = tl_max(block_begin, request->begin);
    const int64_t size = tl_min(block_end, request->end) - begin;
    char *to = request->to ? request->to + (begin - request->begin) : NULL;
    const char *bytes = loaded->bytes + (entry->offset + block_begin - loaded->span->start);

    const bool takes_all = to && size == block_end - block_begin;
    uint32_t found;
    if (takes_all && has_landed(loaded, request)) { /* only whole blocks land */
        found = tl_kernels.crc32c(0, to, size);
    } else if (block < tl_block_at(entry, loaded->verified)) { /* a span grows without gaps */
        deliver(job, to, bytes + (begin - block_begin), size);
        return TL_OK;
    } else if (takes_all) {
        found = tl_kernels.copy_crc32c(to, bytes, size, streams(job, size));
    } else {
        found = tl_kernels.crc32c(0, bytes, block_end - block_begin);
        deliver(job, to, bytes + (begin - block_begin), size);
    }
    loaded->verified = entry->table_offset + (block + 1) * TL_CHECKSUM_SIZE;
    return check_block(loaded, entry, block, found, error);
}

static void serve_plain(const read_job *job, const loaded_span *loaded,
                        const tl_read_request *request) {
    const int64_t begin = tl_max(request->begin, loaded->span->start);
    const int64_t end = tl_min(request->end, loaded->span->end);
    if (begin >= end) return;
    char *to = request->to ? request->to + (begin - request->begin) : NULL;
    const char *from =
        has_landed(loaded, request) ? to : loaded->bytes + (begin - loaded->span->start);
    if (request->sum) {
        const uint32_t crc = tl_kernels.crc32(0, from, end - begin);
        atomic_fetch_xor_explicit(&request->sum->value,
                                  tl_crc32_shift(crc, request->sum->end - end),
                                  memory_order_relaxed);
    }
    if (from != to) deliver(job, to, from, end - begin);
}

static tl_status serve(const read_job *job, loaded_span *loaded, const tl_read_request *request,
                       tl_error *error) {
    const tl_entry *entry = request->entry;
    if (!tl_entry_has_checksums(entry)) {
        serve_plain(job, loaded, request);
        return TL_OK;
    }
    int64_t block = tl_max(tl_first_block(request), tl_block_at(entry, loaded->span->table_start));
    int64_t end = tl_min(tl_end_block(request), tl_block_at(entry, loaded->span->table_end));
    for (; block < end; block++)
        if (serve_block(job, loaded, request, block, error)) return error->status;
    return TL_OK;
}

static tl_status load_span(const read_job *job, int64_t number, int seat, loaded_span *loaded,
                           tl_error *error) {
    const tl_read_span *here =
        (const tl_read_span *)job->spans.list.data + job->first_fetched + number;
    *loaded = (loaded_span){.span = here, .verified = here->table_start};
    if (job->fetched) {
        loaded->bytes = job->fetched[2 * number].to;
        loaded->table = job->fetched[2 * number + 1].to;
        return TL_OK;
    }
    const int64_t size = here->end - here->start;
    char *scratch = job->medium->memory ? NULL : job->scratch + seat * job->spans.largest;
    tl_range ranges[TL_MOST_JOINED_RANGES];
    const int count = scratch ? tl_span_landings(here, job->requests, scratch, ranges) : 0;
    loaded->has_landings = count > 0;
    loaded->bytes = scratch;
    if (count ? tl_medium_read_joined(job->medium, ranges, count, error)
              : tl_medium_view(job->medium, here->start, size, scratch, &loaded->bytes, error))
        return error->status;
    if (job->table) loaded->table = job->table + (here->table_start - job->spans.table_start);
    if (job->table || !tl_entry_has_checksums(job->requests[here->first_request].entry))
        return TL_OK;
    return tl_medium_view(job->medium, here->table_start, here->table_end - here->table_start,
                          scratch ? scratch + size : NULL, &loaded->table, error);
}

static tl_status read_span(void *context, int64_t number, int seat, tl_error *error) {
    const read_job *job = context;
    loaded_span loaded;
    if (load_span(job, number, seat, &loaded, error)) return error->status;
    const tl_read_span *here = loaded.span;
    tl_status status = TL_OK;
    for (int64_t i = here->first_request; i <= here->last_request && !status; i++) {
        if (job->requests[i].begin == job->requests[i].end) continue;
        status = serve(job, &loaded, &job->requests[i], error);
        if (status) error->item = i;
    }
    tl_kernels.fence();
    return status;
}

/* Fills the scratch space with as many of the spans that are left as fit. Returns how many, or -1.
 */
static int64_t fetch_spans(read_job *job, int64_t left, int64_t room, tl_error *error) {
    const tl_read_span *next = (const tl_read_span *)job->spans.list.data + job->first_fetched;
    int64_t count = 0, used = 0;
    for (; count < tl_min(left, MOST_FETCHED_SPANS) && used + job->spans.largest <= room; next++) {
        const bool has_table = tl_entry_has_checksums(job->requests[next->first_request].entry);
        tl_range *pair = &job->fetched[2 * count++];
        pair[0] = (tl_range){next->start, next->end - next->start, job->scratch + used};
        pair[1] = (tl_range){next->table_start, has_table ? next->table_end - next->table_start : 0,
                             pair[0].to + pair[0].size};
        used += pair[0].size + pair[1].size;
    }
    return tl_medium_read_each(job->medium, job->fetched, 2 * count, error) ? -1 : count;
}

/* The calling thread fetches many spans at once, and then all threads verify and deliver them. */
static tl_status read_remotely(read_job *job, tl_job tasks, tl_error *error) {
    const int64_t total = tasks.count, most = tl_min(total, MOST_FETCHED_SPANS);
    const int64_t room = tl_min(most * job->spans.largest, FETCH_BYTES + job->spans.largest);
    const int64_t ranges_size = 2 * most * (int64_t)sizeof(tl_range);
    tl_block block;
    if (tl_block_allocate(&block, ranges_size + room, false, error)) return error->status;
    job->fetched = (tl_range *)block.data;
    job->scratch = block.data + ranges_size;
    tl_status status = TL_OK;
    for (; !status && job->first_fetched < total; job->first_fetched += tasks.count) {
        tasks.count = fetch_spans(job, total - job->first_fetched, room, error);
        status = tasks.count < 0 ? error->status : tl_pool_run(&tasks, error);
    }
    tl_block_free(&block);
    return status;
}

static int64_t shared_table_size(const read_job *job, int64_t span_count) {
    if (!tl_entry_has_checksums(job->requests->entry)) return 0;
    const int64_t size = job->spans.table_end - job->spans.table_start;
    return size <= tl_min(span_count * TABLE_BYTES_PER_SPAN, MOST_TABLE_BYTES) ? size : 0;
}

static tl_status read_locally(read_job *job, tl_job tasks, tl_error *error) {
    if (job->medium->memory || !tasks.count) return tl_pool_run(&tasks, error);
    const int64_t room = tasks.threads * job->spans.largest;
    const int64_t table_size = shared_table_size(job, tasks.count);
    tl_block scratch;
    if (tl_block_allocate(&scratch, room + table_size, false, error)) return error->status;
    job->scratch = scratch.data;
    tl_status status = TL_OK;
    if (table_size) {
        job->table = scratch.data + room;
        status = tl_medium_read(job->medium, job->spans.table_start, table_size, job->table, error);
    }
    if (job->delivered >= tl_max(STREAM_BYTES, tasks.count * LONG_SPAN))
        tl_file_expect_long_reads(job->medium->descriptor);
    if (!status) status = tl_pool_run(&tasks, error);
    tl_block_free(&scratch);
    return status;
}

tl_status tl_read(const tl_medium *medium, const tl_read_request *requests, int64_t count,
                  tl_interrupt *interrupt, tl_error *error) {
    read_job job = {.medium = medium, .requests = requests};
    for (int64_t number = 0; number < count; number++)
        job.delivered += requests[number].end - requests[number].begin;
    job.spans = tl_plan_spans(requests, count, job.delivered);
    tl_bytes *list = &job.spans.list;

    tl_job tasks = {read_span, &job, list->size / (int64_t)sizeof(tl_read_span), 1, interrupt};
    tasks.threads =
        (int)tl_min(tl_min(tl_threads_for(tasks.count), MAX_READERS), tl_max(tasks.count, 1));
    const tl_status status =
        list->out_of_memory ? tl_fail_memory(error, list->size)
                            : (medium->fetch ? read_remotely : read_locally)(&job, tasks, error);
    tl_bytes_free(list);
    return status;
}
