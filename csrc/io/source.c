#include "io/source.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "core/layout.h"
#include "core/platform.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

static tl_status fail_changed(const char *how, tl_error *error) {
    return tl_fail(error, TL_ERROR_FORMAT, "the file has %s since it was opened. Open it again",
                   how);
}

const tl_source *tl_source_open(const tl_source *source, tl_source *room, tl_error *error) {
    if (!source->path) return source;
    *room = *source;
    do /* a FIFO in its place must not make this wait */
        room->descriptor = open(source->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    while (room->descriptor < 0 && errno == EINTR);
    if (room->descriptor >= 0) return room;
    if (errno == ENOENT || errno == ENOTDIR)
        fail_changed("been moved or removed", error);
    else
        tl_fail_os(error, errno);
    return NULL;
}

static int64_t nanoseconds(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

tl_status tl_source_close(const tl_source *opened, tl_status status, tl_error *error) {
    if (!opened->path) return status;
    struct stat now;
    const int failure = fstat(opened->descriptor, &now) ? errno : 0;
    close(opened->descriptor);
    if (status == TL_ERROR_INTERRUPTED) return status;
    if (failure) return tl_fail_os(error, failure);
    const tl_file_stamp *then = &opened->stamp;
    const bool is_same = now.st_ino == then->inode && now.st_size == then->size &&
                         nanoseconds(now.st_mtim) == then->modified_ns &&
                         nanoseconds(now.st_ctim) == then->changed_ns;
    return is_same ? status : fail_changed("changed", error);
}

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
