#include "io/pieces.h"

#include <errno.h>
#include <unistd.h>

#include "core/allocator.h"
#include "core/copy.h"
#include "core/platform.h"
#include "core/pool.h"
#include "kernels/kernels.h"

/* File systems admit one writer at a time; the others only keep it supplied. */
enum { MAX_WRITERS = 4 };

/* A task writes a chunk that starts at a multiple of this in the file, which suits the page cache.
 */
enum { LEAST_CHUNK = 256 << 10 };

typedef struct {
    tl_array array; /* of a contiguous piece only `data` counts, which is NULL for the checksums */
    bool is_contiguous, is_literal;
    int64_t offset, nbytes;
    int64_t first_checksum; /* or -1 */
} piece;

static tl_status add(tl_pieces *pieces, piece next, tl_error *error) {
    if (!next.nbytes) return TL_OK;
    if (next.nbytes > INT64_MAX / 2 - pieces->nbytes)
        return tl_fail(error, TL_ERROR_VALUE, "the tensors take more than 2**62 bytes");
    next.offset = pieces->nbytes;
    if (!tl_bytes_append(&pieces->list, &next, sizeof next))
        return tl_fail_memory(error, 2 * pieces->list.size);
    pieces->nbytes += next.nbytes;
    return TL_OK;
}

tl_status tl_pieces_add_bytes(tl_pieces *pieces, const char *bytes, int64_t nbytes,
                              tl_error *error) {
    return add(pieces, (piece){{.data = (char *)bytes}, true, bytes != NULL, 0, nbytes, -1}, error);
}

tl_status tl_pieces_add_array(tl_pieces *pieces, const tl_array *array, tl_error *error) {
    piece next = {*array, tl_array_is_contiguous(array), false, 0, tl_array_nbytes(array), -1};
    if (pieces->checksum_kind && next.nbytes) {
        tl_bytes *checksums = &pieces->checksums;
        const int64_t size = tl_block_count(next.nbytes, pieces->block_shift) * TL_CHECKSUM_SIZE;
        if (!tl_bytes_reserve(checksums, size)) return tl_fail_memory(error, size);
        memset(checksums->data + checksums->size, 0, (size_t)size);
        next.first_checksum = checksums->size / TL_CHECKSUM_SIZE;
        checksums->size += size;
    }
    return add(pieces, next, error);
}

tl_status tl_pieces_add_checksums(tl_pieces *pieces, tl_error *error) {
    if (!pieces->first_dependent && pieces->checksums.size)
        pieces->first_dependent = pieces->nbytes;
    return tl_pieces_add_bytes(pieces, NULL, pieces->checksums.size, error);
}

/* Bytes [begin, end) of an array's elements. Either end may split one. */
static void gather(char *to, const tl_array *array, int64_t begin, int64_t end) {
    const int itemsize = tl_itemsize(array->dtype);
    for (int64_t size; begin < end; begin += size, to += size) {
        const int64_t skipped = begin % itemsize;
        size = skipped ? 0 : (end - begin) / itemsize * itemsize;
        if (size) {
            tl_copy_range(to, array, begin / itemsize, size / itemsize);
            continue;
        }
        char element[TL_MAX_ITEMSIZE];
        tl_copy_range(element, array, begin / itemsize, 1);
        size = tl_min(itemsize - skipped, end - begin);
        memcpy(to, element + skipped, (size_t)size);
    }
}

/* Packs bytes [begin, end) of a piece. A block that two chunks share gets a part of its checksum
 * from each, in either order. */
static void pack(const tl_pieces *pieces, char *to, const piece *from, int64_t begin, int64_t end) {
    const char *data = from->array.data ? from->array.data : pieces->checksums.data;
    const bool is_summed = from->first_checksum >= 0;
    const bool is_zip = pieces->checksum_kind == TL_CHECKSUM_CRC32;
    const bool in_one_pass = is_summed && from->is_contiguous && !is_zip;
    if (!from->is_contiguous)
        gather(to, &from->array, begin, end);
    else if (!in_one_pass)
        memcpy(to, data + begin, (size_t)(end - begin));
    for (int64_t at = begin, size; is_summed && at < end; at += size, to += size) {
        const int64_t block = at >> pieces->block_shift;
        const int64_t block_end = tl_min((block + 1) << pieces->block_shift, from->nbytes);
        size = tl_min(block_end, end) - at;
        uint32_t sum = in_one_pass ? tl_kernels.copy_crc32c(to, data + at, size, false)
                                   : (is_zip ? tl_kernels.crc32 : tl_kernels.crc32c)(0, to, size);
        if (at + size < block_end)
            sum = (is_zip ? tl_crc32_shift : tl_crc32c_shift)(sum, block_end - (at + size));
        atomic_fetch_xor_explicit((_Atomic uint32_t *)pieces->checksums.data +
                                      from->first_checksum + block,
                                  sum, memory_order_relaxed);
    }
}

static const piece *piece_at(const tl_pieces *pieces, int64_t offset) {
    const piece *list = (const piece *)pieces->list.data;
    int64_t low = 0, high = pieces->list.size / (int64_t)sizeof *list;
    while (high - low > 1) {
        const int64_t middle = low + (high - low) / 2;
        *(list[middle].offset <= offset ? &low : &high) = middle;
    }
    return list + low;
}

static tl_status write_all(const tl_sink *sink, int64_t position, int64_t size, const char *bytes,
                           tl_error *error) {
    for (int64_t done = 0; done < size;) {
        const size_t asked = (size_t)tl_min(size - done, TL_MOST_IO_BYTES);
        ssize_t put = pwrite(sink->descriptor, bytes + done, asked, position + done);
        if (put == 0) return tl_fail_os(error, EIO);
        if (put < 0 && errno != EINTR) return tl_fail_os(error, errno);
        if (put > 0) done += put;
    }
    if (sink->will_sync) tl_file_start_writeback(sink->descriptor, position, size);
    return TL_OK;
}

/* Positions are the sink's. The pieces start at `origin`. */
typedef struct {
    const tl_pieces *pieces;
    const tl_sink *sink;
    int64_t origin, start, end, chunk;
    char *scratch;
} write_job;

static tl_status write_chunk(void *context, int64_t task, int thread, tl_error *error) {
    const write_job *job = context;
    const tl_sink *sink = job->sink;
    const int64_t aligned = (job->start / job->chunk + task) * job->chunk;
    const int64_t start = tl_max(aligned, job->start), end = tl_min(aligned + job->chunk, job->end);
    char *buffer =
        sink->memory ? sink->memory + (start - sink->position) : job->scratch + thread * job->chunk;
    const piece *next = piece_at(job->pieces, start - job->origin);
    if (!sink->memory && next->is_literal && end - job->origin <= next->offset + next->nbytes)
        return write_all(sink, start, end - start,
                         next->array.data + (start - job->origin - next->offset), error);
    for (int64_t at = start; at < end; next++) {
        const int64_t begin = at - job->origin - next->offset;
        const int64_t size = tl_min(next->nbytes - begin, end - at);
        pack(job->pieces, buffer + (at - start), next, begin, begin + size);
        at += size;
    }
    return sink->memory ? TL_OK : write_all(sink, start, end - start, buffer, error);
}

/* The page cache keeps an aligned write in one piece, and larger pieces cost it less. If that is a
 * huge page, the file is also several times quicker to map. But a free huge page can be slow to
 * come by, so only large files of large tensors, which are what gets mapped, are written that way.
 */
static int64_t chunk_for_file(int64_t nbytes, int64_t pieces) {
    enum { LEAST_CHUNKS = 16 }; /* nothing is written while the first is packed */
    const int64_t most = nbytes >= pieces * LEAST_CHUNK ? TL_HUGE_PAGE : 2 * LEAST_CHUNK;
    int64_t chunk = LEAST_CHUNK;
    while (chunk < most && nbytes >= 2 * chunk * LEAST_CHUNKS) chunk *= 2;
    return chunk;
}

static tl_status write_range(write_job job, int most_threads, tl_interrupt *interrupt,
                             tl_error *error) {
    if (job.start >= job.end) return TL_OK;
    const int64_t nbytes = job.end - job.start;
    const int64_t count = job.pieces->list.size / (int64_t)sizeof(piece);
    job.chunk = job.sink->memory ? LEAST_CHUNK : chunk_for_file(nbytes, count);
    const int64_t chunks = tl_ceil_div(job.end, job.chunk) - job.start / job.chunk;
    const int threads = (int)tl_min(tl_min(tl_threads_for(chunks), most_threads), chunks);
    const int64_t room = (threads - 1) * job.chunk + tl_min(nbytes, job.chunk);
    tl_block scratch = {0};
    if (!job.sink->memory && tl_block_allocate(&scratch, room, false, error)) return error->status;
    job.scratch = scratch.data;
    const tl_status status =
        tl_pool_run_in_order(&(tl_job){write_chunk, &job, chunks, threads, interrupt}, error);
    tl_block_free(&scratch);
    return status;
}

tl_status tl_pieces_write(const tl_pieces *pieces, int64_t offset, int64_t size,
                          const tl_sink *sink, tl_interrupt *interrupt, tl_error *error) {
    const int64_t start = sink->position, end = start + size, origin = start - offset;
    /* The checksums are complete only once every array is, so their chunks go last, in order. */
    const int64_t dependent = origin + pieces->first_dependent;
    const int64_t tail = pieces->first_dependent && dependent < end
                             ? tl_max(dependent / LEAST_CHUNK * LEAST_CHUNK, start)
                             : end;
    if (write_range((write_job){pieces, sink, origin, start, .end = tail},
                    sink->memory ? TL_MAX_THREADS : MAX_WRITERS, interrupt, error))
        return error->status;
    return write_range((write_job){pieces, sink, origin, tail, .end = end}, 1, interrupt, error);
}

void tl_pieces_free(tl_pieces *pieces) {
    tl_bytes_free(&pieces->list);
    tl_bytes_free(&pieces->checksums);
}
