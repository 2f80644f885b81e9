/* A whole uncompressed .tl object, planned before a byte of it is written. Since its size and
 * header are known in advance, it can go to a file on several threads, or to a pipe in one pass. */
#ifndef TL_IO_IMAGE_H
#define TL_IO_IMAGE_H

#include "io/index.h"
#include "io/write.h"

/* A zeroed tl_image is empty. It points into itself, so it must not be moved. */
typedef struct {
    tl_index index;
    char header[TL_HEADER_SIZE];
    _Atomic uint32_t *checksums;
    tl_piece *pieces;
    int64_t piece_count;
} tl_image;

/* What `tensors` point to must outlive the image. Free the image even after a failure. */
tl_status tl_image_plan(tl_image *image, const tl_array *tensors, int64_t count,
                        const tl_bytes *tree, const tl_bytes *metadata, tl_error *error);

/* Writes bytes [start, end). Ranges must follow each other from 0, and meet at multiples of
 * TL_WRITE_CHUNK. */
tl_status tl_image_write(tl_image *image, const tl_medium *medium, int64_t start, int64_t end,
                         tl_interrupt *interrupt, tl_error *error);

void tl_image_free(tl_image *image);

#endif
