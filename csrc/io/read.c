#include "io/read.h"

#include <stdlib.h>
#include <unistd.h>

#include "core/allocator.h"
#include "core/platform.h"
#include "core/pool.h"
#include "core/scratch.h"
#include "kernels/kernels.h"

enum { MAX_READERS = 16 };

/* A large read of a file that is not in the page cache bypasses that, which saves much of the
 * processor's work and evicts nothing. Asking whether it is cached brings a page in. So if the file
 * is loaded again it counts as cached, is read the usual way, and stays. A disk gains from long
 * requests and from many in flight, whatever the cores. */
enum { DIRECT_BYTES = 32 << 20, BYTES_IN_FLIGHT = 21 << 20, SPANS_PER_DIRECT_READ = 4 };

/* A result this large would not stay in the cache, so its longer parts bypass that. */
enum { STREAM_BYTES = 8 << 20, STREAM_PIECE = 1024 };

/* A shorter request is quicker to copy out of a buffer than to read straight into its target. */
enum { WORTH_READING_IN_PLACE = 4096 };

enum { LONG_SPAN = 128 << 10 }; /* on average, for the kernel to be told to read ahead */

/* Scattered reads of a cold file each wait for the disk, so many are made at once. A few of them
 * are tried first, to see if it is cold. */
enum { COLD_PROBES = 4, FEW_SPANS = 8, MOST_PREFETCHED_BYTES = 128 << 20 };

enum { FETCH_BYTES = 64 << 20, MOST_FETCHED_SPANS = 1024 }; /* from a remote file at one time */

/* Checksums that lie this close together are read in one call, instead of one for each span. */
enum { CHECKSUM_BYTES_PER_SPAN = 1024, MOST_CHECKSUM_BYTES = 4 << 20 };

/* A span's bytes are in `ranges`, which follow each other. Those that are not in a target are also
 * at their place in `bytes`. */
typedef struct {
    const tl_plan *plan;
    const tl_read_span *span;
    const char *bytes, *checksums;
    const tl_range *ranges;
    int range_count;  /* 0 if all are in `bytes` */
    int64_t verified; /* the position of the first checksum that has not been compared */
} loaded_span;

static bool is_in_place(const loaded_span *loaded, const tl_request *request) {
    return loaded->range_count && request->to &&
           request->end - request->begin >= WORTH_READING_IN_PLACE;
}

/* The part of a request that lies in a span, by its position in the source. */
static tl_range part_in(const tl_read_span *span, const tl_request *request) {
    const int64_t start = request->payload->position + request->begin;
    const int64_t from = tl_max(start, span->start);
    const int64_t size = tl_min(start + (request->end - request->begin), span->end) - from;
    const bool is_copied = request->to && !request->unpacker && size > 0;
    return (tl_range){from, size, is_copied ? request->to + (from - start) : NULL};
}

static bool streams(const loaded_span *loaded, int64_t size) {
    return loaded->plan->nbytes >= STREAM_BYTES && size >= STREAM_PIECE;
}

static void copy_out(const loaded_span *loaded, tl_range part) {
    const char *from = loaded->bytes + (part.position - loaded->span->start);
    if (part.to && streams(loaded, part.size))
        tl_kernels.stream(part.to, from, part.size);
    else if (part.to)
        memcpy(part.to, from, (size_t)part.size);
}

static tl_status fail_block(const tl_payload *payload, int64_t block, tl_error *error) {
    const int64_t begin = block << payload->block_shift;
    const int64_t end = tl_min((block + 1) << payload->block_shift, payload->nbytes);
    return tl_fail(error, TL_ERROR_FORMAT, "checksum mismatch in {tensor}, bytes %lld-%lld",
                   (long long)begin, (long long)end - 1);
}

static tl_status check_padding(const tl_payload *payload, const char *padding, tl_error *error) {
    for (int i = 0; i < payload->padding; i++)
        if (padding[i]) return tl_fail(error, TL_ERROR_FORMAT, "damaged padding before {tensor}");
    return TL_OK;
}

/* Verifies a block, and copies out the `part` of it that a request wants. */
static tl_status serve_block(loaded_span *loaded, const tl_request *request, int64_t block,
                             tl_range part, tl_error *error) {
    const tl_payload *payload = request->payload;
    const int64_t begin = block << payload->block_shift;
    const int64_t size = tl_min(INT64_C(1) << payload->block_shift, payload->nbytes - begin);
    const int64_t checksum_at = payload->checksum + block * TL_CHECKSUM_SIZE;
    const char *bytes = loaded->bytes + (payload->position + begin - loaded->span->start);
    const bool takes_all = part.to && part.size == size;
    uint32_t found, expected;
    if (takes_all && is_in_place(loaded, request)) { /* only whole blocks are read in place */
        found = tl_kernels.crc32c(0, part.to, size);
    } else if (checksum_at < loaded->verified) {
        copy_out(loaded, part);
        return TL_OK;
    } else if (takes_all) {
        found = tl_kernels.copy_crc32c(part.to, bytes, size, streams(loaded, size));
    } else {
        found = tl_kernels.crc32c(0, bytes, size);
        copy_out(loaded, part);
    }
    loaded->verified = checksum_at + TL_CHECKSUM_SIZE;
    if (block == 0 && check_padding(payload, bytes - payload->padding, error)) return error->status;
    memcpy(&expected, loaded->checksums + (checksum_at - loaded->span->checksums_start),
           sizeof expected);
    return found == expected ? TL_OK : fail_block(payload, block, error);
}

static tl_status serve_blocks(loaded_span *loaded, const tl_request *request, tl_range rest,
                              tl_error *error) {
    const tl_payload *payload = request->payload;
    for (int64_t block = (rest.position - payload->position) >> payload->block_shift; rest.size;) {
        const int64_t block_end = payload->position + ((block + 1) << payload->block_shift);
        const int64_t size = tl_min(rest.size, block_end - rest.position);
        if (serve_block(loaded, request, block++, (tl_range){rest.position, size, rest.to}, error))
            return error->status;
        rest = (tl_range){block_end, rest.size - size, rest.to ? rest.to + size : NULL};
    }
    return TL_OK;
}

static void add_to_sum(const loaded_span *loaded, const tl_request *request, tl_range part) {
    const tl_read_span *span = loaded->span;
    const tl_range whole = {span->start, span->end - span->start, (char *)loaded->bytes};
    const int64_t end = part.position + part.size;
    uint32_t crc = 0;
    const tl_range *ranges = loaded->range_count ? loaded->ranges : &whole;
    const int count = ranges == &whole ? 1 : loaded->range_count;
    for (int i = 0; i < count && part.position < end; i++) {
        const tl_range *range = &ranges[i];
        const int64_t size = tl_min(range->position + range->size, end) - part.position;
        if (size <= 0) continue;
        crc = tl_kernels.crc32(crc, range->to + (part.position - range->position), size);
        part.position += size;
    }
    crc = tl_crc32_shift(crc, request->payload->position + request->payload->nbytes - end);
    atomic_fetch_xor_explicit(request->sum, crc, memory_order_relaxed);
}

static tl_status serve(loaded_span *loaded, const tl_request *request, tl_error *error) {
    const tl_payload *payload = request->payload;
    const tl_range part = part_in(loaded->span, request);
    if (part.size <= 0) return TL_OK;
    if (request->sum) add_to_sum(loaded, request, part);
    if (payload->checksum_kind == TL_CHECKSUM_BLOCKS && !payload->codec) {
        if (serve_blocks(loaded, request, part, error)) return error->status;
    } else if (!is_in_place(loaded, request)) {
        copy_out(loaded, part);
    }
    if (!request->unpacker) return TL_OK;
    const int64_t begin = part.position - (payload->position + request->begin);
    return tl_unpack(request->unpacker, request->to,
                     loaded->bytes + (part.position - loaded->span->start), begin,
                     begin + part.size, error);
}

static tl_status serve_all(loaded_span *loaded, tl_error *error) {
    const tl_read_span *span = loaded->span;
    tl_status status = TL_OK;
    for (int64_t i = span->first_request; i <= span->last_request && !status; i++) {
        const tl_request *request = tl_plan_request(loaded->plan, i);
        status = serve(loaded, request, error);
        if (status == TL_ERROR_FORMAT) error->item = request->row;
    }
    tl_kernels.fence();
    return status;
}

static tl_status serve_decompressed(void *context, int64_t task, int thread, tl_error *error) {
    (void)task, (void)thread;
    return serve_all(context, error);
}

tl_status tl_read_decompressed(const tl_plan *plan, int64_t span, const char *bytes,
                               tl_error *error) {
    loaded_span loaded = {plan, tl_plan_span(plan, span), .bytes = bytes};
    return tl_pool_run_one(serve_decompressed, &loaded, error);
}

/* The part of a request that can be read in place: all but blocks whose checksums need more. */
static tl_range whole_blocks_in(const tl_read_span *span, tl_request request) {
    const tl_payload *payload = request.payload;
    const int shift = payload->checksum_kind == TL_CHECKSUM_BLOCKS ? payload->block_shift : 0;
    const int64_t skipped = -request.begin & ((INT64_C(1) << shift) - 1);
    if (request.end < payload->nbytes) request.end = request.end >> shift << shift;
    if (request.begin + skipped >= request.end) return (tl_range){0};
    request.begin += skipped;
    request.to += skipped;
    return part_in(span, &request);
}

/* Divides a span into ranges that go to targets, and gaps that go to their place in `scratch`.
 * Returns how many there are, or 0 if that cannot be done, as when requests overlap. */
static int divide(const tl_plan *plan, const tl_read_span *span, char *scratch,
                  tl_range ranges[TL_MOST_JOINED_RANGES]) {
    int count = 0;
    int64_t placed = span->start, requested = 0;
    for (int64_t i = span->first_request; i <= span->last_request; i++) {
        const tl_request *request = tl_plan_request(plan, i);
        const tl_range part = part_in(span, request);
        if (request->sum || part.size <= 0) continue;
        if (request->unpacker || part.position < requested) return 0;
        requested = part.position + part.size;
        if (!request->to || request->end - request->begin < WORTH_READING_IN_PLACE) continue;
        const tl_range own = whole_blocks_in(span, *request);
        if (own.size <= 0) continue;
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

typedef struct {
    const tl_plan *plan;
    const tl_source *source;
    int64_t first, end; /* spans */
    int64_t largest;    /* bytes of a span and its checksums, in whole cache lines */
    int64_t room;       /* for each thread: that many, and then any for a direct read */
    char *scratch;
    int direct;         /* a descriptor that bypasses the page cache, or -1 */
    tl_range checksums; /* around those of all spans. `to` is set if they have been read */
    tl_range *fetched;  /* of a remote file: the bytes and the checksums of each task */
} read_job;

static tl_range bytes_of(const tl_read_span *span, char *to) {
    return (tl_range){span->start, span->read_end - span->start, to};
}

static tl_range checksums_of(const tl_read_span *span, char *to) {
    return (tl_range){span->checksums_start, span->checksums_end - span->checksums_start, to};
}

static tl_status load_checksums(const read_job *job, char *scratch, loaded_span *loaded,
                                tl_error *error) {
    const tl_range checksums = checksums_of(loaded->span, scratch);
    if (job->checksums.to && checksums.size) {
        loaded->checksums = job->checksums.to + (checksums.position - job->checksums.position);
        return TL_OK;
    }
    loaded->checksums = checksums.to;
    return tl_source_read_each(job->source, &checksums, 1, error);
}

static tl_status load_from_file(const read_job *job, char *scratch, tl_range *ranges,
                                loaded_span *loaded, tl_error *error) {
    const tl_range all = bytes_of(loaded->span, scratch);
    loaded->bytes = scratch;
    loaded->ranges = ranges;
    /* Streaming stores fill such memory faster than the kernel does, even by way of a buffer. */
    const bool is_buffered = job->plan->is_refill && job->plan->nbytes >= STREAM_BYTES;
    loaded->range_count = is_buffered ? 0 : divide(job->plan, loaded->span, scratch, ranges);
    if (loaded->range_count ? tl_source_read_joined(job->source, ranges, loaded->range_count, error)
                            : tl_source_read_each(job->source, &all, 1, error))
        return error->status;
    return load_checksums(job, scratch + all.size, loaded, error);
}

static tl_status read_span(void *context, int64_t task, int thread, tl_error *error) {
    const read_job *job = context;
    const tl_source *source = job->source;
    loaded_span loaded = {job->plan, .span = tl_plan_span(job->plan, job->first + task)};
    tl_range *ranges = TL_SCRATCH(ranges, tl_range, TL_MOST_JOINED_RANGES);
    if (job->fetched) {
        loaded.bytes = job->fetched[2 * task].to;
        loaded.checksums = job->fetched[2 * task + 1].to;
    } else if (source->memory) {
        loaded.bytes = source->memory + source->start + loaded.span->start;
        loaded.checksums = source->memory + source->start + loaded.span->checksums_start;
    } else if (load_from_file(job, job->scratch + thread * job->room, ranges, &loaded, error)) {
        return error->status;
    }
    return serve_all(&loaded, error);
}

/* Reads several spans in one call. If they lie apart, or that fails, each is read the usual way. */
static tl_status read_direct(read_job *job, int64_t first, int64_t end, int thread,
                             tl_error *error) {
    int64_t low = INT64_MAX, high = 0;
    for (int64_t i = first; i < end; i++) {
        low = tl_min(low, tl_plan_span(job->plan, i)->start);
        high = tl_max(high, tl_plan_span(job->plan, i)->read_end);
    }
    char *scratch = job->scratch + thread * job->room;
    const char *bytes = tl_file_read_direct(job->direct, job->source->start + low, high - low,
                                            scratch + job->largest, job->room - job->largest);
    for (int64_t i = first; i < end; i++) {
        loaded_span loaded = {job->plan, .span = tl_plan_span(job->plan, i)};
        if (bytes) loaded.bytes = bytes + (loaded.span->start - low);
        if (bytes ? load_checksums(job, scratch, &loaded, error) || serve_all(&loaded, error)
                  : read_span(job, i - job->first, thread, error))
            return error->status;
    }
    return TL_OK;
}

static tl_status read_group_direct(void *context, int64_t task, int thread, tl_error *error) {
    read_job *job = context;
    const int64_t first = job->first + task * SPANS_PER_DIRECT_READ;
    return read_direct(job, first, tl_min(first + SPANS_PER_DIRECT_READ, job->end), thread, error);
}

/* Each span is asked about, so it bypasses the page cache only the first time that it is read. */
static tl_status read_one_direct(void *context, int64_t task, int thread, tl_error *error) {
    read_job *job = context;
    const tl_read_span *span = tl_plan_span(job->plan, job->first + task);
    if (tl_file_is_cold(job->source->descriptor, job->source->start + span->end - 1))
        return read_direct(job, job->first + task, job->first + task + 1, thread, error);
    tl_file_prefetch(job->source->descriptor, job->source->start + span->start,
                     span->end - span->start);
    return read_span(job, task, thread, error);
}

/* The calling thread fetches many spans at once, and then all threads verify and deliver them. */
static tl_status read_remote(read_job *job, tl_job tasks, tl_error *error) {
    const int64_t end = job->end, most = tl_min(tasks.count, MOST_FETCHED_SPANS);
    const int64_t room = tl_min(most * job->largest, FETCH_BYTES + job->largest);
    const int64_t ranges_size = 2 * most * (int64_t)sizeof(tl_range);
    tl_block block;
    if (tl_block_allocate(&block, ranges_size + room, false, error)) return error->status;
    job->fetched = (tl_range *)block.data;
    tl_status status = TL_OK;
    for (; !status && job->first < end; job->first += tasks.count) {
        int64_t used = 0;
        for (tasks.count = 0;
             tasks.count < tl_min(end - job->first, most) && used + job->largest <= room;) {
            const tl_read_span *span = tl_plan_span(job->plan, job->first + tasks.count);
            tl_range *pair = &job->fetched[2 * tasks.count++];
            pair[0] = bytes_of(span, block.data + ranges_size + used);
            pair[1] = checksums_of(span, pair[0].to + pair[0].size);
            used += pair[0].size + pair[1].size;
        }
        status = tl_source_read_each(job->source, job->fetched, 2 * tasks.count, error);
        if (!status) status = tl_pool_run(&tasks, error);
    }
    tl_block_free(&block);
    return status;
}

static tl_status read_file(read_job *job, const tl_job *tasks, tl_error *error) {
    const int64_t room = tasks->threads * job->room, spans = job->end - job->first;
    if (job->checksums.size > tl_min(spans * CHECKSUM_BYTES_PER_SPAN, MOST_CHECKSUM_BYTES))
        job->checksums.size = 0;
    tl_block scratch;
    if (tl_block_allocate(&scratch, room + job->checksums.size, false, error)) return error->status;
    job->scratch = scratch.data;
    job->checksums.to = job->checksums.size ? scratch.data + room : NULL;
    tl_status status = tl_source_read_each(job->source, &job->checksums, 1, error);
    if (!status) status = tl_pool_run(tasks, error);
    tl_block_free(&scratch);
    return status;
}

/* It asks about the middle, since read_one_direct() leaves a page at the ends. */
static bool is_cold(const tl_plan *plan, int64_t number, const tl_source *source) {
    const tl_read_span *span = tl_plan_span(plan, number);
    const int64_t middle = span->start + (span->end - span->start) / 2;
    return tl_file_is_cold(source->descriptor, source->start + middle);
}

static bool has_cold_spans(const read_job *job) {
    const int64_t count = job->end - job->first;
    for (int i = 1; count > FEW_SPANS && i <= COLD_PROBES; i++)
        if (is_cold(job->plan, job->first + i * count / (COLD_PROBES + 1), job->source))
            return true;
    return false;
}

static void prefetch(const read_job *job) {
    const tl_source *source = job->source;
    int64_t nbytes = 0;
    for (int64_t i = job->first; i < job->end && nbytes < MOST_PREFETCHED_BYTES; i++) {
        const tl_range bytes = bytes_of(tl_plan_span(job->plan, i), NULL);
        const tl_range checksums = checksums_of(tl_plan_span(job->plan, i), NULL);
        tl_file_prefetch(source->descriptor, source->start + bytes.position, bytes.size);
        tl_file_prefetch(source->descriptor, source->start + checksums.position, checksums.size);
        nbytes += tl_max(bytes.size, TL_DIRECT_ALIGNMENT);
    }
}

static bool has_long_spans(const tl_plan *plan) {
    return plan->nbytes >= tl_max(STREAM_BYTES, tl_plan_span_count(plan) * LONG_SPAN);
}

/* Takes over `job->direct`. Each task reads `spans` of them. */
static tl_status read_bypassing_cache(read_job *job, tl_job tasks, int spans, tl_error *error) {
    job->room += spans * job->largest + 3 * TL_DIRECT_ALIGNMENT;
    tasks.task = spans > 1 ? read_group_direct : read_one_direct;
    tasks.count = tl_ceil_div(tasks.count, spans);
    tasks.threads = (int)tl_max(tl_min(BYTES_IN_FLIGHT / job->room, MAX_READERS), 2);
    const tl_status status = read_file(job, &tasks, error);
    close(job->direct);
    return status;
}

static tl_status read_scattered(read_job *job, tl_job tasks, tl_error *error) {
    if (!has_cold_spans(job)) return read_file(job, &tasks, error);
    if (tasks.threads > 1 && has_long_spans(job->plan))
        job->direct = tl_file_reopen_direct(job->source->descriptor);
    if (job->direct >= 0) return read_bypassing_cache(job, tasks, 1, error);
    prefetch(job);
    return read_file(job, &tasks, error);
}

/* Copying from a mapping would be faster, but another program could then crash the load by
 * truncating the file. */
static tl_status read_local(read_job *job, tl_job tasks, tl_error *error) {
    const int descriptor = job->source->descriptor;
    const int64_t extent =
        tl_plan_span(job->plan, job->end - 1)->end - tl_plan_span(job->plan, job->first)->start;
    job->room = job->largest;
    if (job->plan->is_partial && extent / 2 > tasks.count * job->largest)
        return read_scattered(job, tasks, error);
    if (job->plan->nbytes < tl_max(STREAM_BYTES, tasks.count * LONG_SPAN))
        return read_file(job, &tasks, error);
    tl_file_expect_long_reads(descriptor);
    if (tasks.threads < 2 || job->plan->is_partial || job->plan->nbytes < DIRECT_BYTES ||
        !is_cold(job->plan, job->first + tasks.count / 2, job->source) ||
        (job->direct = tl_file_reopen_direct(descriptor)) < 0)
        return read_file(job, &tasks, error);
    return read_bypassing_cache(job, tasks, SPANS_PER_DIRECT_READ, error);
}

static tl_status read_opened(const tl_plan *plan, int64_t first, int64_t end,
                             const tl_source *source, int threads, tl_interrupt *interrupt,
                             tl_error *error) {
    read_job job = {plan, source, first, end, .direct = -1};
    int64_t lowest = INT64_MAX, highest = 0;
    for (const tl_read_span *span = tl_plan_span(plan, first); span < tl_plan_span(plan, end);
         span++) {
        const int64_t size = bytes_of(span, NULL).size + checksums_of(span, NULL).size;
        job.largest = tl_max(job.largest, tl_round_up(size, TL_CACHE_LINE));
        lowest = tl_min(lowest, span->checksums_start);
        highest = tl_max(highest, span->checksums_end);
    }
    job.checksums = (tl_range){lowest, highest - lowest, NULL};

    tl_job tasks = {read_span, &job, end - first, 1, interrupt};
    tasks.threads = (int)tl_min(tl_min(threads, MAX_READERS), tasks.count);
    if (source->memory) return tl_pool_run(&tasks, error);
    return (source->fetch ? read_remote : read_local)(&job, tasks, error);
}

/* Among many files, a failure must say which one it is about. */
static tl_status blame(const tl_plan *plan, int64_t span, const tl_source *source, tl_status status,
                       tl_error *error) {
    if (source->path && (status == TL_ERROR_FORMAT || status == TL_ERROR_OS) && error->item < 0)
        error->item = tl_span_request(plan, span)->row;
    return status;
}

static tl_status open_and_read(const tl_plan *plan, int64_t first, int64_t end,
                               const tl_source *source, int threads, tl_interrupt *interrupt,
                               tl_error *error) {
    tl_source room;
    const tl_source *opened = tl_source_open(source, &room, error);
    if (!opened) return blame(plan, first, source, error->status, error);
    const tl_status status = read_opened(plan, first, end, opened, threads, interrupt, error);
    return blame(plan, first, source, tl_source_close(opened, status, error), error);
}

tl_status tl_read(const tl_plan *plan, int64_t first, int64_t end, const tl_source *source,
                  tl_interrupt *interrupt, tl_error *error) {
    if (first == end) return TL_OK;
    return open_and_read(plan, first, end, source, tl_threads_for(end - first), interrupt, error);
}

typedef struct {
    const tl_plan *plan;
    const tl_file_spans *files;
} files_job;

static tl_status read_one_file(void *context, int64_t task, int thread, tl_error *error) {
    (void)thread;
    const files_job *job = context;
    const tl_file_spans *file = &job->files[task];
    return open_and_read(job->plan, file->first, file->end, &file->source, 1, NULL, error);
}

static bool has_cold_files(const tl_plan *plan, const tl_file_spans *files, int64_t count) {
    bool found = false;
    for (int i = 1; !found && count > FEW_SPANS && i <= COLD_PROBES; i++) {
        const tl_file_spans *file = &files[i * count / (COLD_PROBES + 1)];
        tl_source room;
        tl_error left_to_the_read;
        if (!tl_source_open(&file->source, &room, &left_to_the_read)) break;
        found = is_cold(plan, file->first, &room);
        close(room.descriptor);
    }
    return found;
}

tl_status tl_read_files(const tl_plan *plan, const tl_file_spans *files, int64_t count,
                        tl_interrupt *interrupt, tl_error *error) {
    if (count == 1 || files[count - 1].end - files->first >= count * 2 * FEW_SPANS) {
        for (const tl_file_spans *file = files; file < files + count; file++)
            if (tl_read(plan, file->first, file->end, &file->source, interrupt, error))
                return error->status;
        return TL_OK; /* each had enough for all the threads */
    }
    tl_job tasks = {read_one_file, &(files_job){plan, files}, count, 1, interrupt};
    tasks.threads = (int)tl_min(tl_threads_for(files[count - 1].end - files->first), MAX_READERS);
    if (tasks.threads > 1 && has_cold_files(plan, files, count)) tasks.threads = MAX_READERS;
    return tl_pool_run(&tasks, error);
}

static const tl_payload *payload_of(const tl_plan *plan, const tl_zstd_block *block,
                                    int64_t *number) {
    const tl_payload *payload = tl_span_request(plan, block->span)->payload;
    *number = (tl_plan_span(plan, block->span)->start - payload->position) >> payload->block_shift;
    return payload;
}

static tl_range range_of_checksums(const tl_plan *plan, tl_zstd_block *block) {
    int64_t number;
    const tl_payload *payload = payload_of(plan, block, &number);
    const int64_t count = number ? 2 : 1;
    block->checksums[0].end = 0;
    return (tl_range){payload->checksum + (number + 1 - count) * TL_ZSTD_CHECKSUM_SIZE,
                      count * TL_ZSTD_CHECKSUM_SIZE, (char *)&block->checksums[2 - count]};
}

/* Sets the ranges of the padding, which only a first block has, and of the block. */
static tl_status locate(const tl_plan *plan, tl_zstd_block *block, tl_range *pair,
                        tl_error *error) {
    int64_t number;
    const tl_payload *payload = payload_of(plan, block, &number);
    const tl_read_span *span = tl_plan_span(plan, block->span);
    const uint64_t start = block->checksums[0].end, end = block->checksums[1].end;
    const bool is_last = span->end == payload->position + payload->nbytes;
    if (start >= end || end > (uint64_t)payload->size ||
        (is_last && end != (uint64_t)payload->size) ||
        end - start > (uint64_t)(span->end - span->start))
        return fail_block(payload, number, error);
    block->size = (int64_t)(end - start);
    pair[0] = (tl_range){payload->position - payload->padding, number ? 0 : payload->padding,
                         block->padding};
    pair[1] = (tl_range){payload->position + (int64_t)start, block->size, block->to};
    return TL_OK;
}

static tl_status verify(const tl_plan *plan, const tl_zstd_block *block, tl_error *error) {
    int64_t number;
    const tl_payload *payload = payload_of(plan, block, &number);
    if (number == 0 && check_padding(payload, block->padding, error)) return error->status;
    return tl_kernels.crc32c(0, block->to, block->size) == block->checksums[1].checksum
               ? TL_OK
               : fail_block(payload, number, error);
}

/* All the checksums are read first and then all the blocks, so a remote file is asked twice. */
static tl_status read_blocks(const tl_plan *plan, tl_zstd_block *blocks, int64_t count,
                             const tl_source *source, tl_error *error) {
    tl_range *ranges = malloc(2 * (size_t)count * sizeof *ranges);
    if (!ranges) return tl_fail_memory(error, 2 * count * (int64_t)sizeof *ranges);
    for (int64_t i = 0; i < count; i++) ranges[i] = range_of_checksums(plan, &blocks[i]);
    tl_status status = tl_source_read_each(source, ranges, count, error);
    for (int64_t i = 0; !status && i < count; i++)
        if ((status = locate(plan, &blocks[i], &ranges[2 * i], error)))
            error->item = tl_span_request(plan, blocks[i].span)->row;
    if (!status) status = tl_source_read_each(source, ranges, 2 * count, error);
    for (int64_t i = 0; !status && i < count; i++)
        if ((status = verify(plan, &blocks[i], error)))
            error->item = tl_span_request(plan, blocks[i].span)->row;
    free(ranges);
    return status;
}

tl_status tl_read_zstd_blocks(const tl_plan *plan, tl_zstd_block *blocks, int64_t count,
                              const tl_source *source, tl_error *error) {
    if (count <= 0) return TL_OK;
    tl_source room;
    const tl_source *opened = tl_source_open(source, &room, error);
    if (!opened) return blame(plan, blocks->span, source, error->status, error);
    const tl_status status = read_blocks(plan, blocks, count, opened, error);
    return blame(plan, blocks->span, source, tl_source_close(opened, status, error), error);
}
