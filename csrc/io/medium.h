/* Where bytes come from or go to: part of a file, or memory. Access is by position, so any number
 * of threads and forked processes can share one. */
#ifndef TL_IO_MEDIUM_H
#define TL_IO_MEDIUM_H

#include "core/error.h"

typedef struct {
    char *memory;   /* NULL for a file */
    int descriptor; /* borrowed */
    int64_t start;  /* where position 0 lies */
} tl_medium;

/* Sets `*bytes` to `size` bytes at `position`: in place for memory, else read into `scratch`.
 * A file that ends sooner is a TL_ERROR_FORMAT. Memory is not checked. */
tl_status tl_medium_view(const tl_medium *medium, int64_t position, int64_t size, char *scratch,
                         const char **bytes, tl_error *error);

/* The same, but always into `to`. */
tl_status tl_medium_read(const tl_medium *medium, int64_t position, int64_t size, char *to,
                         tl_error *error);

/* For files only. */
tl_status tl_medium_write(const tl_medium *medium, int64_t position, int64_t size, const char *from,
                          tl_error *error);

#endif
