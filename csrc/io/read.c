#include "io/read.h"

#include "core/allocator.h"
#include "core/platform.h"
#include "core/pool.h"
#include "kernels/kernels.h"

/* A span is read, summed and copied out while it stays in the second-level cache. A short read is
 * cut finer, so that threads can share it. */
enum { MOST_SPAN_BYTES = 256 << 10, LEAST_SPAN_BYTES = 128 << 10 };

enum { MAX_READERS = 16, STREAM_BYTES = 8 << 20, STREAM_PIECE = 1024 };

enum { FETCH_BYTES = 64 << 20, MOST_FETCHED_SPANS = 1024 }; /* from a remote file at one time */

/* One read: whole blocks that follow each other in the file, with the padding between them. */
typedef struct {
    int64_t start, end;
    int64_t table_start, table_end;
    int64_t first_request, last_request;
} span;

typedef struct {
    const tl_medium *medium;
    const tl_read_request *requests;
    tl_bytes spans;
    int64_t span_size, scratch_size, delivered;
    char *scratch;

    /* Of a remote file: two ranges, already filled, for each span from `first_fetched` on. */
    tl_range *fetched;
    int64_t first_fetched;
} read_job;

/* The first block of an entry starts with its padding, and the last ends with the entry. */
static int64_t block_start(const tl_entry *entry, int64_t block) {
    if (block == 0) return entry->offset - entry->padding;
    return entry->offset + tl_min(block << entry->block_shift, entry->nbytes);
}

static int64_t first_block(const tl_read_request *request) {
    return request->begin >> request->entry->block_shift;
}

static int64_t end_block(const tl_read_request *request) {
    return ((request->end - 1) >> request->entry->block_shift) + 1;
}

/* The block of `entry` whose checksum is at `table_position`; it may be outside the entry. */
static int64_t block_at(const tl_entry *entry, int64_t table_position) {
    return (table_position - entry->table_offset) / TL_CHECKSUM_SIZE;
}

static void finish_span(read_job *job, const span *current) {
    int64_t size = current->end - current->start + current->table_end - current->table_start;
    job->scratch_size = tl_max(job->scratch_size, tl_round_up(size, TL_CACHE_LINE));
    if (size) tl_bytes_append(&job->spans, current, sizeof *current);
}

static void plan_request(read_job *job, span *current, int64_t number) {
    const tl_read_request *request = &job->requests[number];
    const tl_entry *entry = request->entry;
    int64_t block = first_block(request), start = block_start(entry, block);
    bool touches = current->end > 0 && start >= current->start && start <= current->end;
    if (touches) {
        current->last_request = number;
        block = block_at(entry, current->table_end);
    }
    while (block < end_block(request)) {
        if (!touches || current->end - current->start >= job->span_size) {
            finish_span(job, current);
            start = block_start(entry, block);
            int64_t table = entry->table_offset + block * TL_CHECKSUM_SIZE;
            *current = (span){start, start, table, table, number, number};
            touches = true;
        }
        int64_t room = job->span_size - (current->end - current->start);
        block = tl_min(block + ((room - 1) >> entry->block_shift) + 1, end_block(request));
        current->end = block_start(entry, block);
        current->table_end = entry->table_offset + block * TL_CHECKSUM_SIZE;
    }
}

/* A span's bytes and checksums, and how far into the latter it has been verified. */
typedef struct {
    const span *span;
    const char *bytes, *table;
    int64_t verified;
} loaded_span;

static bool streams(const read_job *job, int64_t size) {
    return job->delivered >= STREAM_BYTES && size >= STREAM_PIECE;
}

/* Copies the block to `to` on the way, unless that is NULL. */
static tl_status verify_block(const read_job *job, const loaded_span *loaded, const tl_entry *entry,
                              int64_t block, char *to, tl_error *error) {
    const int64_t size = tl_entry_block_size(entry, block);
    const char *bytes =
        loaded->bytes + (entry->offset + (block << entry->block_shift) - loaded->span->start);
    if (block == 0 && tl_check_padding(entry, bytes - entry->padding, error)) return error->status;
    uint32_t expected;
    int64_t position = entry->table_offset + block * TL_CHECKSUM_SIZE;
    memcpy(&expected, loaded->table + (position - loaded->span->table_start), sizeof expected);
    uint32_t found = to ? tl_kernels.copy_crc32c(to, bytes, size, streams(job, size))
                        : tl_kernels.crc32c(0, bytes, size);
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

    /* A span grows without gaps, so whatever lies before the mark has been verified. */
    if (block >= block_at(entry, loaded->verified)) {
        const bool in_one_pass = size == block_end - block_begin;
        if (verify_block(job, loaded, entry, block, in_one_pass ? to : NULL, error))
            return error->status;
        loaded->verified = entry->table_offset + (block + 1) * TL_CHECKSUM_SIZE;
        if (in_one_pass) return TL_OK;
    }
    deliver(job, to, loaded->bytes + (entry->offset + begin - loaded->span->start), size);
    return TL_OK;
}

static void serve_plain(const read_job *job, const loaded_span *loaded,
                        const tl_read_request *request) {
    const int64_t begin = tl_max(request->begin, loaded->span->start);
    const int64_t end = tl_min(request->end, loaded->span->end);
    if (begin >= end) return;
    const char *from = loaded->bytes + (begin - loaded->span->start);
    if (request->sum) {
        const uint32_t crc = tl_kernels.crc32(0, from, end - begin);
        atomic_fetch_xor_explicit(&request->sum->value,
                                  tl_crc32_shift(crc, request->sum->end - end),
                                  memory_order_relaxed);
    }
    deliver(job, request->to ? request->to + (begin - request->begin) : NULL, from, end - begin);
}

static tl_status serve(const read_job *job, loaded_span *loaded, const tl_read_request *request,
                       tl_error *error) {
    const tl_entry *entry = request->entry;
    if (!tl_entry_has_checksums(entry)) {
        serve_plain(job, loaded, request);
        return TL_OK;
    }
    int64_t block = tl_max(first_block(request), block_at(entry, loaded->span->table_start));
    int64_t end = tl_min(end_block(request), block_at(entry, loaded->span->table_end));
    for (; block < end; block++)
        if (serve_block(job, loaded, request, block, error)) return error->status;
    return TL_OK;
}

static tl_status load_span(const read_job *job, int64_t number, int seat, loaded_span *loaded,
                           tl_error *error) {
    const span *here = (const span *)job->spans.data + job->first_fetched + number;
    *loaded = (loaded_span){.span = here, .verified = here->table_start};
    if (job->fetched) {
        loaded->bytes = job->fetched[2 * number].to;
        loaded->table = job->fetched[2 * number + 1].to;
        return TL_OK;
    }
    const int64_t size = here->end - here->start;
    char *scratch = job->medium->memory ? NULL : job->scratch + seat * job->scratch_size;
    if (tl_medium_view(job->medium, here->start, size, scratch, &loaded->bytes, error))
        return error->status;
    if (!tl_entry_has_checksums(job->requests[here->first_request].entry)) return TL_OK;
    return tl_medium_view(job->medium, here->table_start, here->table_end - here->table_start,
                          scratch ? scratch + size : NULL, &loaded->table, error);
}

static tl_status read_span(void *context, int64_t number, int seat, tl_error *error) {
    const read_job *job = context;
    loaded_span loaded;
    if (load_span(job, number, seat, &loaded, error)) return error->status;
    const span *here = loaded.span;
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
    const span *next = (const span *)job->spans.data + job->first_fetched;
    int64_t count = 0, used = 0;
    for (; count < tl_min(left, MOST_FETCHED_SPANS) && used + job->scratch_size <= room; next++) {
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
    const int64_t room = tl_min(most * job->scratch_size, FETCH_BYTES + job->scratch_size);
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

static tl_status read_locally(read_job *job, tl_job tasks, tl_error *error) {
    tl_block scratch = {0};
    if (!job->medium->memory &&
        tl_block_allocate(&scratch, tasks.threads * job->scratch_size, false, error))
        return error->status;
    job->scratch = scratch.data;
    if (!job->medium->memory && job->delivered >= STREAM_BYTES)
        tl_file_expect_long_reads(job->medium->descriptor);
    const tl_status status = tl_pool_run(&tasks, error);
    tl_block_free(&scratch);
    return status;
}

tl_status tl_read(const tl_medium *medium, const tl_read_request *requests, int64_t count,
                  tl_interrupt *interrupt, tl_error *error) {
    read_job job = {.medium = medium, .requests = requests};
    for (int64_t number = 0; number < count; number++)
        job.delivered += requests[number].end - requests[number].begin;
    job.span_size = job.delivered > 8 * MOST_SPAN_BYTES ? MOST_SPAN_BYTES : LEAST_SPAN_BYTES;
    span current = {0};
    for (int64_t number = 0; number < count; number++)
        if (requests[number].begin < requests[number].end) plan_request(&job, &current, number);
    finish_span(&job, &current);

    tl_job tasks = {read_span, &job, job.spans.size / (int64_t)sizeof(span), 1, interrupt};
    tasks.threads =
        (int)tl_min(tl_min(tl_threads_for(tasks.count), MAX_READERS), tl_max(tasks.count, 1));
    const tl_status status =
        job.spans.out_of_memory
            ? tl_fail_memory(error, job.spans.size)
            : (medium->fetch ? read_remotely : read_locally)(&job, tasks, error);
    tl_bytes_free(&job.spans);
    return status;
}
