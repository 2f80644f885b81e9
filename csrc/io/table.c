#include "io/table.h"

#include <stdlib.h>

/* No deflate stream does better. */
enum { MAX_DEFLATE_RATIO = 1032 };

/* Views can repeat what is stored, and come back as copies. */
enum { FREE_EXPANSION = 1 << 30, MAX_EXPANSION = 100 };

/* Sums of a few such numbers cannot overflow. */
static const int64_t MAX_PAYLOAD = INT64_C(1) << 61;

#define refuse(error, ...) tl_fail(error, TL_ERROR_FORMAT, __VA_ARGS__)

static tl_status check_range(int64_t position, int64_t size, int64_t source_size, tl_error *error) {
    if (position < 0 || size < 0)
        return refuse(error, "the file is damaged: a position or length is negative or too big");
    if (position <= tl_min(source_size, MAX_PAYLOAD) - size) return TL_OK;
    return refuse(error, "the file is cut short: it has %lld of %llu or more bytes",
                  (long long)source_size, (unsigned long long)position + (uint64_t)size);
}

static bool has_possible_size(const tl_payload *payload) {
    const bool has_blocks = payload->checksum_kind == TL_CHECKSUM_BLOCKS;
    switch (payload->codec) {
    case TL_CODEC_RAW: return payload->size == payload->nbytes;
    case TL_CODEC_ZSTD:
        return has_blocks && payload->size <= payload->nbytes &&
               payload->size >= tl_block_count(payload->nbytes, payload->block_shift);
    case TL_CODEC_DEFLATE:
        return !has_blocks && tl_ceil_div(payload->nbytes, MAX_DEFLATE_RATIO) <= payload->size;
    default: return false;
    }
}

tl_status tl_payload_check(const tl_payload *payload, int64_t source_size, tl_error *error) {
    const bool has_blocks = payload->checksum_kind == TL_CHECKSUM_BLOCKS;
    if (has_blocks &&
        (payload->block_shift < TL_MIN_BLOCK_SHIFT || payload->block_shift > TL_MAX_BLOCK_SHIFT))
        return refuse(error, "a tensor has blocks of 2**%d bytes", payload->block_shift);
    if (check_range(payload->position, payload->size, source_size, error)) return error->status;
    if (payload->nbytes < 0 || payload->nbytes > MAX_PAYLOAD || !has_possible_size(payload))
        return refuse(error, "the file is damaged: a tensor has an impossible size");
    if (payload->padding > (has_blocks ? payload->position : 0))
        return refuse(error, "the file is damaged: a tensor has impossible padding");
    if (!has_blocks) return TL_OK;
    return check_range(payload->checksum, tl_checksums_size(payload), source_size, error);
}

tl_status tl_check_stored_shape(tl_dtype dtype, int ndim, const int64_t *shape, int64_t *nbytes,
                                tl_error *error) {
    if (ndim > TL_MAX_DIMS)
        return refuse(error, "a tensor has %d dimensions, and the limit is %d", ndim, TL_MAX_DIMS);
    if (!tl_shape_nbytes(dtype, ndim, shape, nbytes, error)) return TL_OK;
    for (int axis = 0; axis < ndim; axis++)
        if (shape[axis] < 0)
            return refuse(error,
                          "a tensor's shape has a size that is negative, too big or no integer");
    return refuse(error, "a tensor of shape %s is too big", tl_tuple(ndim, shape).text);
}

/* Turns strides into bytes, and sets how far they reach: INT64_MAX if that overflows. */
static tl_status check_strides(tl_row *row, int64_t *dims, int64_t *extent, tl_error *error) {
    const int itemsize = tl_itemsize(row->dtype);
    int64_t *strides = dims + row->ndim;
    bool is_contiguous = true;
    *extent = itemsize;
    for (int axis = row->ndim - 1; axis >= 0; axis--) {
        int64_t reach;
        if (dims[axis] == 1) strides[axis] = 0;
        if (strides[axis] < 0)
            return refuse(error, "a tensor of shape %s has an impossible stride",
                          tl_tuple(row->ndim, dims).text);
        const bool overflows = __builtin_mul_overflow(strides[axis], itemsize, &strides[axis]) ||
                               __builtin_mul_overflow(strides[axis], dims[axis] - 1, &reach);
        is_contiguous &= dims[axis] == 1 || strides[axis] == *extent;
        if (overflows || __builtin_add_overflow(*extent, reach, extent)) *extent = INT64_MAX;
    }
    row->has_strides = !is_contiguous;
    return TL_OK;
}

tl_status tl_row_check(tl_row *row, int64_t *dims, const tl_payload *payload, tl_error *error) {
    if (tl_check_stored_shape(row->dtype, row->ndim, dims, &row->nbytes, error))
        return error->status;
    const int itemsize = tl_itemsize(row->dtype);
    const char kind = tl_dtypes[row->dtype].kind;
    row->conversions &= (itemsize > 1 ? TL_SWAP_BYTES : 0) | (kind == 'c' ? TL_CONJUGATE : 0) |
                        (kind != 'b' ? TL_NEGATE : 0);
    if (!row->nbytes) {
        row->offset = 0;
        row->has_strides = false;
    }
    int64_t extent = row->nbytes;
    if (row->has_strides && check_strides(row, dims, &extent, error)) return error->status;
    if (row->offset < 0 || row->offset > payload->nbytes - extent)
        return refuse(error,
                      "the file is cut short or damaged: a %s tensor of shape %s reaches outside "
                      "the %lld bytes that should hold it",
                      tl_dtypes[row->dtype].name, tl_tuple(row->ndim, dims).text,
                      (long long)payload->nbytes);
    if (payload->checksum_kind == TL_CHECKSUM_BLOCKS && row->offset % itemsize)
        return refuse(error, "the file is damaged: a tensor's elements straddle its blocks");
    return TL_OK;
}

tl_status tl_table_reserve(tl_table *table, int64_t count, tl_error *error) {
    if (tl_bytes_reserve(&table->payloads, count * (int64_t)sizeof(tl_payload)) &&
        tl_bytes_reserve(&table->rows, count * (int64_t)sizeof(tl_row)))
        return TL_OK;
    return tl_fail_memory(error, count * (int64_t)sizeof(tl_payload));
}

static int64_t payload_count(const tl_table *table) {
    return table->payloads.size / (int64_t)sizeof(tl_payload);
}

tl_status tl_table_check_expansion(const tl_table *table, tl_error *error) {
    double needed = 0, held = 0, stored = 0; /* which cannot overflow */
    for (int64_t number = 0; number < tl_table_count(table); number++)
        needed += (double)tl_table_row(table, number)->nbytes;
    for (int64_t number = 0; number < payload_count(table); number++) {
        held += (double)tl_table_payload(table, number)->nbytes;
        stored += (double)tl_table_payload(table, number)->size;
    }
    if (needed - held <= FREE_EXPANSION + MAX_EXPANSION * stored) return TL_OK;
    return refuse(error,
                  "its views repeat %.0f bytes to make %.0f. They may add at most 1 GiB plus %d "
                  "times what is in the file",
                  held, needed, MAX_EXPANSION);
}

void tl_table_free(tl_table *table) {
    for (int64_t number = 0; number < payload_count(table); number++) {
        uint32_t *sums = tl_table_payload(table, number)->partial_sums;
        if (sums) free(sums);
    }
    tl_bytes_free(&table->payloads);
    tl_bytes_free(&table->rows);
    tl_bytes_free(&table->dims);
}

void tl_row_layout(const tl_table *table, const tl_row *row, tl_layout *layout) {
    const int64_t *dims = tl_row_dims(table, row);
    tl_error cannot_fail;
    tl_layout_contiguous(layout, row->dtype, row->ndim, dims, &cannot_fail);
    layout->offset = row->offset;
    for (int axis = 0; row->has_strides && axis < row->ndim; axis++)
        layout->strides[axis] = dims[row->ndim + axis];
}

int64_t tl_row_extent(const tl_table *table, const tl_row *row) {
    if (!row->has_strides) return row->nbytes;
    const int64_t *dims = tl_row_dims(table, row);
    return tl_array_span(&(tl_array){NULL, row->dtype, row->ndim, dims, dims + row->ndim}).high;
}
