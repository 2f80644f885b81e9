/* Writes a raw .tl object, as the binding does. */
#ifndef TESTS_WRITE_OBJECT_H
#define TESTS_WRITE_OBJECT_H

#include "io/index.h"
#include "io/pieces.h"

static inline tl_status write_object(const tl_sink *sink, const tl_array *tensors, int count,
                                     const tl_bytes *tree, int64_t *length, tl_error *error) {
    static const char zeros[UINT8_MAX];
    char header[TL_HEADER_SIZE];
    tl_index index = {0};
    tl_pieces pieces = {.checksum_kind = TL_CHECKSUM_BLOCKS, .block_shift = TL_RAW_BLOCK_SHIFT};
    bool failed = tl_pieces_add_bytes(&pieces, header, sizeof header, error);
    for (const tl_array *t = tensors; !failed && t < tensors + count; t++) {
        const int padding = tl_index_padding(&index, t->dtype, tl_array_nbytes(t));
        failed = tl_index_add(&index, t->dtype, t->ndim, t->shape, TL_CODEC_RAW, 0, error) ||
                 tl_pieces_add_bytes(&pieces, zeros, padding, error) ||
                 tl_pieces_add_array(&pieces, t, error);
    }
    failed = failed || tl_index_encode(&index, tree, &(tl_bytes){0}, header, error) ||
             tl_pieces_add_checksums(&pieces, error) ||
             tl_pieces_add_bytes(&pieces, index.encoded.data, index.encoded.size, error) ||
             tl_pieces_write(&pieces, 0, pieces.nbytes, sink, NULL, error);
    *length = pieces.nbytes;
    tl_pieces_free(&pieces);
    tl_index_free(&index);
    return failed ? error->status : TL_OK;
}

#endif
