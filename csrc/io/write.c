#include "io/write.h"

#include <string.h>

#include "core/allocator.h"
#include "core/copy.h"
#include "core/platform.h"
#include "core/pool.h"
#include "kernels/kernels.h"

/* File systems admit one writer at a time; the others only keep it supplied. */
enum { MAX_WRITERS = 4 };

typedef struct {
    const tl_medium *medium;
    const tl_piece *pieces;
    int64_t count, start, end, chunk;
    char *scratch;
    int64_t scratch_size;
} write_job;

/* Packs bytes [begin, end) of a piece. A block that two chunks share gets a part of its checksum
 * from each, in either order. */
static void pack(char *to, const tl_piece *piece, int64_t begin, int64_t end) {
    const int itemsize = tl_itemsize(piece->source.dtype);
    const bool in_one_pass = piece->checksums && tl_array_is_contiguous(&piece->source);
    if (!in_one_pass) tl_copy_range(to, &piece->source, begin / itemsize, (end - begin) / itemsize);
    for (int64_t at = begin; piece->checksums && at < end;) {
        int64_t block = at >> piece->block_shift;
        int64_t block_end = tl_min((block + 1) << piece->block_shift, piece->nbytes);
        int64_t part_end = tl_min(block_end, end);
        char *part = to + (at - begin);
        uint32_t checksum = in_one_pass ? tl_kernels.copy_crc32c(part, piece->source.data + at,
                                                                 part_end - at, false)
                                        : tl_kernels.crc32c(0, part, part_end - at);
        if (part_end < block_end) checksum = tl_crc32c_shift(checksum, block_end - part_end);
        atomic_fetch_xor_explicit(&piece->checksums[block], checksum, memory_order_relaxed);
        at = part_end;
    }
}

static const tl_piece *first_piece_past(const write_job *job, int64_t position) {
    int64_t low = 0, high = job->count;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (job->pieces[middle].offset + job->pieces[middle].nbytes <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return job->pieces + low;
}

static tl_status write_chunk(void *context, int64_t number, int seat, tl_error *error) {
    const write_job *job = context;
    const tl_medium *medium = job->medium;
    const int64_t aligned = (job->start / job->chunk + number) * job->chunk;
    const int64_t start = tl_max(aligned, job->start), end = tl_min(aligned + job->chunk, job->end);
    char *buffer = medium->memory ? medium->memory + (medium->start + start)
                                  : job->scratch + seat * job->scratch_size;
    int64_t done = start;
    for (const tl_piece *piece = first_piece_past(job, start);
         piece < job->pieces + job->count && piece->offset < end; piece++) {
        if (piece->nbytes == 0) continue;
        int64_t from = tl_max(piece->offset, start),
                to = tl_min(piece->offset + piece->nbytes, end);
        memset(buffer + (done - start), 0, (size_t)(from - done));
        pack(buffer + (from - start), piece, from - piece->offset, to - piece->offset);
        done = to;
    }
    memset(buffer + (done - start), 0, (size_t)(end - done));
    return medium->memory ? TL_OK : tl_medium_write(medium, start, end - start, buffer, error);
}

/* The page cache keeps an aligned write in one piece, and larger pieces cost it less. If that is a
 * huge page, the file is also several times quicker to map. But a free huge page can be slow to
 * come by, so only large files of large tensors, which are what gets mapped, are written that way.
 */
static int64_t chunk_for_file(int64_t nbytes, int64_t pieces) {
    enum { LEAST_CHUNKS = 16 }; /* nothing is written while the first is packed */
    const int64_t most = nbytes >= pieces * TL_WRITE_CHUNK ? TL_HUGE_PAGE : 2 * TL_WRITE_CHUNK;
    int64_t chunk = TL_WRITE_CHUNK;
    while (chunk < most && nbytes >= 2 * chunk * LEAST_CHUNKS) chunk *= 2;
    return chunk;
}

tl_status tl_write(const tl_medium *medium, const tl_piece *pieces, int64_t count, int64_t start,
                   int64_t end, bool in_order, tl_interrupt *interrupt, tl_error *error) {
    if (start >= end) return TL_OK;
    const int64_t chunk = medium->memory ? TL_WRITE_CHUNK : chunk_for_file(end - start, count);
    write_job job = {medium, pieces, count, start, end, chunk, NULL, tl_min(end - start, chunk)};
    int64_t chunks = tl_ceil_div(end, chunk) - start / chunk;
    tl_job tasks = {write_chunk, &job, chunks, 1, interrupt};
    if (!in_order)
        tasks.threads = (int)tl_min(tl_threads_for(chunks), medium->memory ? chunks : MAX_WRITERS);
    tl_block scratch = {0};
    if (!medium->memory &&
        tl_block_allocate(&scratch, tasks.threads * job.scratch_size, false, error))
        return error->status;
    job.scratch = scratch.data;
    tl_status status = tl_pool_run_in_order(&tasks, error);
    tl_block_free(&scratch);
    return status;
}
