/* Reads and verifies blocks of coded entries, as they are stored. */
#ifndef TL_IO_CODED_H
#define TL_IO_CODED_H

#include "io/entries.h"
#include "io/medium.h"

typedef struct {
    const tl_entry *entry;
    int64_t block;
    char *to;     /* has room for the block's elements, which a stored block never exceeds */
    int64_t size; /* is set */

    struct __attribute__((packed)) {
        uint64_t end;
        uint32_t checksum;
    } rows[2]; /* of the block before, and of this one */
    char padding[UINT8_MAX];
} tl_coded_request;

/* On damage `error->item` is the position of the request. */
tl_status tl_read_coded(const tl_medium *medium, tl_coded_request *requests, int64_t count,
                        tl_error *error);

#endif
