/* Bytes that are read by position: part of a file, memory, or a remote file. Any number of threads
 * and forked processes can share one. */
#ifndef TL_IO_SOURCE_H
#define TL_IO_SOURCE_H

#include "core/error.h"

typedef struct {
    int64_t position, size;
    char *to;
} tl_range;

/* What tells a file from any other that has had its name, and from its own earlier contents. */
typedef struct {
    uint64_t inode;
    int64_t size, modified_ns, changed_ns;
} tl_file_stamp;

typedef struct tl_source {
    const char *memory; /* NULL for a file */
    int descriptor;     /* borrowed */
    int64_t start;      /* where position 0 lies */

    /* For a remote file, else NULL. A call takes long, however many ranges it has, and only the
     * thread that set this may make one. */
    tl_status (*fetch)(const struct tl_source *self, const tl_range *ranges, int64_t count,
                       tl_error *error);

    /* For a file that is open only while it is read, else NULL. Borrowed. */
    const char *path;
    tl_file_stamp stamp;
} tl_source;

/* These go around the reading of any source. Opening gives what to read from, or NULL: the source
 * itself, or if it has a path `room` with a descriptor. Closing passes on the reading's `status`,
 * unless the file is no longer the one that was stamped. That is a TL_ERROR_FORMAT, and what was
 * read must not be used. */
const tl_source *tl_source_open(const tl_source *source, tl_source *room, tl_error *error);
tl_status tl_source_close(const tl_source *opened, tl_status status, tl_error *error);

/* A file that ends too soon is a TL_ERROR_FORMAT. Memory is not checked. */
tl_status tl_source_read(const tl_source *source, int64_t position, int64_t size, char *to,
                         tl_error *error);

tl_status tl_source_read_each(const tl_source *source, const tl_range *ranges, int64_t count,
                              tl_error *error);

enum { TL_MOST_JOINED_RANGES = 160 };

/* The same in one call, for ranges of a local file that each start where the last ends. */
tl_status tl_source_read_joined(const tl_source *source, const tl_range *ranges, int count,
                                tl_error *error);

#endif
