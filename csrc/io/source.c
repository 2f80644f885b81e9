#include "io/source.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "core/layout.h"
#include "core/platform.h"

tl_status tl_source_read(const tl_source *source, int64_t position, int64_t size, char *to,
                         tl_error *error) {
    if (source->fetch) return source->fetch(source, &(tl_range){position, size, to}, 1, error);
    position += source->start;
    if (source->memory) {
        memcpy(to, source->memory + position, (size_t)size);
        return TL_OK;
    }
    for (int64_t done = 0; done < size;) {
        const size_t asked = (size_t)tl_min(size - done, TL_MOST_IO_BYTES);
        ssize_t got = pread(source->descriptor, to + done, asked, position + done);
        if (got == 0)
            return tl_fail(error, TL_ERROR_FORMAT, "the file was cut short while being read");
        if (got < 0 && errno != EINTR) return tl_fail_os(error, errno);
        if (got > 0) done += got;
    }
    return TL_OK;
}

tl_status tl_source_read_each(const tl_source *source, const tl_range *ranges, int64_t count,
                              tl_error *error) {
    if (source->fetch) return source->fetch(source, ranges, count, error);
    for (const tl_range *range = ranges; range < ranges + count; range++)
        if (tl_source_read(source, range->position, range->size, range->to, error))
            return error->status;
    return TL_OK;
}

tl_status tl_source_read_joined(const tl_source *source, const tl_range *ranges, int count,
                                tl_error *error) {
    struct iovec parts[TL_MOST_JOINED_RANGES];
    int64_t size = 0;
    for (int i = 0; i < count; size += ranges[i++].size)
        parts[i] = (struct iovec){ranges[i].to, (size_t)ranges[i].size};
    if (count > 1 &&
        preadv(source->descriptor, parts, count, source->start + ranges->position) == size)
        return TL_OK;
    return tl_source_read_each(source, ranges, count, error); /* which copes, or names the cause */
}
