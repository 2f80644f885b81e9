#include "io/image.h"

#include <stdlib.h>

static void add_bytes(tl_image *image, void *bytes, int64_t offset, int64_t nbytes) {
    static const int64_t stride = 1;
    tl_piece *piece = &image->pieces[image->piece_count++];
    *piece = (tl_piece){{bytes, TL_UINT8, 1, &piece->nbytes, &stride}, offset, nbytes, NULL, 0};
}

tl_status tl_image_plan(tl_image *image, const tl_array *tensors, int64_t count,
                        const tl_bytes *tree, const tl_bytes *metadata, tl_error *error) {
    tl_index *index = &image->index;
    for (const tl_array *tensor = tensors; tensor < tensors + count; tensor++)
        if (tl_index_add(index, tensor->dtype, tensor->ndim, tensor->shape, TL_CODEC_RAW, 0, error))
            return error->status;
    if (tl_index_encode(index, tree, metadata, image->header, error)) return error->status;

    image->pieces = malloc((size_t)(count + 3) * sizeof *image->pieces);
    image->checksums =
        calloc((size_t)(index->table_bytes / TL_CHECKSUM_SIZE + 1), TL_CHECKSUM_SIZE);
    if (!image->pieces || !image->checksums) return tl_fail_memory(error, index->table_bytes);

    const int64_t tables = tl_index_tables_offset(index);
    add_bytes(image, image->header, 0, TL_HEADER_SIZE);
    for (int64_t number = 0; number < count; number++) {
        const tl_entry *entry = tl_entry_at(&index->entries, number);
        image->pieces[image->piece_count++] =
            (tl_piece){tensors[number], entry->offset, entry->nbytes,
                       image->checksums + (entry->table_offset - tables) / TL_CHECKSUM_SIZE,
                       entry->block_shift};
    }
    add_bytes(image, (void *)image->checksums, tables, index->table_bytes);
    add_bytes(image, index->encoded.data, tables + index->table_bytes, index->encoded.size);
    return TL_OK;
}

tl_status tl_image_write(tl_image *image, const tl_medium *medium, int64_t start, int64_t end,
                         tl_interrupt *interrupt, tl_error *error) {
    /* The tables are complete only once every payload is, so the chunks that hold them go last. */
    int64_t tail = tl_index_tables_offset(&image->index) / TL_WRITE_CHUNK * TL_WRITE_CHUNK;
    if (tl_write(medium, image->pieces, image->piece_count, start, tl_min(tail, end), false,
                 interrupt, error))
        return error->status;
    return tl_write(medium, image->pieces, image->piece_count, tl_max(tail, start), end, true,
                    interrupt, error);
}

void tl_image_free(tl_image *image) {
    tl_index_free(&image->index);
    free(image->pieces);
    free((void *)image->checksums);
}
