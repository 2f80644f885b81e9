#include "io/index.h"

#include "io/tree.h"
#include "kernels/kernels.h"

enum { NEWEST_VERSION = 2, PAYLOAD_ALIGNMENT = 64, OBJECT_ALIGNMENT = 8 };
enum { LAST_DTYPE_OF_VERSION_1 = TL_FLOAT8_E5M2 };

/* A reader must know every section with an odd number, and skips unknown even ones. */
enum {
    SECTION_TENSORS = 1,
    SECTION_METADATA = 2,
    SECTION_TREE = 3,
    SECTION_PADDING = 4,
    SECTIONS_KNOWN
};

static const int64_t MAX_LENGTH = INT64_C(1) << 60;

typedef struct __attribute__((packed)) {
    char magic[8];
    uint32_t version;
    uint64_t length, index_offset;
    uint32_t checksum;
} header_fields;

_Static_assert(sizeof(header_fields) == TL_HEADER_SIZE, "the header has no padding");

#define malformed(error, ...)                                                                      \
    tl_fail(error, TL_ERROR_FORMAT, "the index is malformed: " __VA_ARGS__)

static int64_t end_of_payloads(const tl_index *index) {
    return TL_HEADER_SIZE + index->payload_bytes;
}

int tl_index_padding(const tl_index *index, tl_dtype dtype, int64_t nbytes) {
    int64_t alignment = nbytes < PAYLOAD_ALIGNMENT ? tl_itemsize(dtype) : PAYLOAD_ALIGNMENT;
    return nbytes ? (int)(-end_of_payloads(index) & (alignment - 1)) : 0;
}

/* What the index says of a tensor; the rest follows from where it comes. */
typedef struct {
    int dtype, codec, block_shift, ndim;
    const int64_t *shape;
    int64_t nbytes, size; /* once it is measured */
} entry;

static tl_status measure(entry *tensor, tl_error *error) {
    if (tl_shape_nbytes(tensor->dtype, tensor->ndim, tensor->shape, &tensor->nbytes, error))
        return error->status;
    if (tensor->codec == TL_CODEC_RAW) tensor->size = tensor->nbytes;
    if (tensor->size < tl_block_count(tensor->nbytes, tensor->block_shift) ||
        tensor->size > tensor->nbytes)
        return malformed(error, "a tensor has an impossible compressed size");
    return TL_OK;
}

/* Puts a tensor after those before it. Its checksums' position counts from the first of all. */
static tl_status place(tl_index *index, const entry *tensor, tl_error *error) {
    if (tensor->nbytes > MAX_LENGTH - index->element_bytes)
        return tl_fail(error, TL_ERROR_VALUE,
                       "the tensors take more than the limit of 2**60 bytes");
    const int padding = tl_index_padding(index, tensor->dtype, tensor->nbytes);
    tl_table *table = &index->table;
    const int64_t number = tl_table_count(table),
                  dims = table->dims.size / (int64_t)sizeof(int64_t);
    if (!tl_bytes_reserve(&table->payloads, sizeof(tl_payload)) ||
        !tl_bytes_reserve(&table->rows, sizeof(tl_row)) ||
        !tl_bytes_append(&table->dims, tensor->shape, tensor->ndim * (int64_t)sizeof(int64_t)))
        return tl_fail_memory(error, 2 * table->payloads.size);
    /* They are built where they belong. A copy would stall on the bytes that were just stored. */
    tl_payload *payload = tl_table_payload(table, number);
    tl_row *row = tl_table_row(table, number);
    table->payloads.size += sizeof *payload;
    table->rows.size += sizeof *row;
    *payload = (tl_payload){.position = end_of_payloads(index) + padding,
                            .size = tensor->size,
                            .nbytes = tensor->nbytes,
                            .checksum = index->checksum_bytes,
                            .codec = (uint8_t)tensor->codec,
                            .checksum_kind = TL_CHECKSUM_BLOCKS,
                            .block_shift = (uint8_t)tensor->block_shift,
                            .padding = (uint8_t)padding};
    *row = (tl_row){.payload = number,
                    .nbytes = tensor->nbytes,
                    .dims = dims,
                    .dtype = (uint8_t)tensor->dtype,
                    .ndim = (uint8_t)tensor->ndim};
    index->element_bytes += tensor->nbytes;
    index->payload_bytes += padding + tensor->size;
    index->checksum_bytes += tl_checksums_size(payload);
    return TL_OK;
}

/* The checksums follow the last payload. Returns where they end, and the index starts. */
static int64_t place_checksums(tl_index *index) {
    for (int64_t number = 0; number < tl_table_count(&index->table); number++)
        tl_table_payload(&index->table, number)->checksum += end_of_payloads(index);
    return end_of_payloads(index) + index->checksum_bytes;
}

tl_status tl_index_add(tl_index *index, tl_dtype dtype, int ndim, const int64_t *shape,
                       tl_codec codec, int64_t stored, tl_error *error) {
    const int shift = codec == TL_CODEC_RAW ? TL_RAW_BLOCK_SHIFT : TL_ZSTD_BLOCK_SHIFT;
    entry tensor = {dtype, codec, shift, ndim, shape, .size = stored};
    return measure(&tensor, error) ? error->status : place(index, &tensor, error);
}

static void encode_entries(tl_bytes *section, const tl_table *table) {
    tl_bytes_append_varint(section, (uint64_t)tl_table_count(table));
    for (int64_t number = 0; number < tl_table_count(table); number++) {
        const tl_row *row = tl_table_row(table, number);
        const tl_payload *payload = tl_table_payload(table, number);
        tl_bytes_append(
            section, (uint8_t[]){row->dtype, payload->codec, payload->block_shift, row->ndim}, 4);
        for (int axis = 0; axis < row->ndim; axis++)
            tl_bytes_append_varint(section, (uint64_t)tl_row_dims(table, row)[axis]);
        if (payload->codec) tl_bytes_append_varint(section, (uint64_t)payload->size);
    }
}

static void append_section(tl_bytes *encoded, int number, const tl_bytes *section) {
    encoded->out_of_memory |= section->out_of_memory;
    if (!section->size) return;
    tl_bytes_append_varint(encoded, (uint64_t)number);
    tl_bytes_append_varint(encoded, (uint64_t)section->size);
    tl_bytes_append(encoded, section->data, section->size);
}

/* Rounds the object's length up, so that the next one in a stream is aligned and can be mapped. */
static void append_padding(tl_bytes *encoded, int64_t length) {
    static const char zeros[OBJECT_ALIGNMENT];
    if (length % OBJECT_ALIGNMENT == 0) return;
    const uint8_t start[] = {SECTION_PADDING, (uint8_t)(-(length + 2) & (OBJECT_ALIGNMENT - 1))};
    tl_bytes_append(encoded, start, sizeof start);
    tl_bytes_append(encoded, zeros, start[1]);
}

/* The lowest version that has the dtypes of all of a table's tensors. */
static uint32_t version_of_dtypes(const tl_table *table) {
    for (int64_t number = 0; number < tl_table_count(table); number++)
        if (tl_table_row(table, number)->dtype > LAST_DTYPE_OF_VERSION_1) return 2;
    return 1;
}

tl_status tl_index_encode(tl_index *index, const tl_bytes *tree, const tl_bytes *metadata,
                          char header[TL_HEADER_SIZE], tl_error *error) {
    tl_bytes tensors = {0}, *encoded = &index->encoded;
    encode_entries(&tensors, &index->table);
    append_section(encoded, SECTION_TENSORS, &tensors);
    append_section(encoded, SECTION_METADATA, metadata);
    append_section(encoded, SECTION_TREE, tree);
    tl_bytes_free(&tensors);
    const int64_t index_offset = place_checksums(index);
    append_padding(encoded, index_offset + encoded->size + TL_CHECKSUM_SIZE);
    uint32_t checksum = tl_kernels.crc32c(0, encoded->data, encoded->size);
    tl_bytes_append(encoded, &checksum, sizeof checksum);
    if (encoded->out_of_memory) return tl_fail_memory(error, tree->size + metadata->size);
    if (encoded->size > TL_MAX_INDEX_SIZE)
        return tl_fail(error, TL_ERROR_VALUE, "the index takes more than its limit of 1 GiB");

    index->length = index_offset + encoded->size;
    /* So that older releases still read every file that needs nothing newer. */
    const uint32_t version =
        (uint32_t)tl_max(tl_tree_version((tl_cursor){tree->data, tree->data + tree->size, false}),
                         version_of_dtypes(&index->table));
    header_fields fields = {"", version, (uint64_t)index->length, (uint64_t)index_offset, 0};
    memcpy(fields.magic, TL_MAGIC, sizeof fields.magic);
    fields.checksum = tl_kernels.crc32c(0, fields.magic, offsetof(header_fields, checksum));
    memcpy(header, &fields, sizeof fields);
    return TL_OK;
}

static tl_status parse_header(const char *header, int64_t available, header_fields *fields,
                              tl_error *error) {
    if (available < TL_HEADER_SIZE)
        return tl_fail(error, TL_ERROR_FORMAT,
                       "the file is cut short: it ends after %lld bytes, "
                       "within its header",
                       (long long)available);
    memcpy(fields, header, sizeof *fields);
    if (memcmp(fields->magic, TL_MAGIC, sizeof fields->magic) != 0 ||
        fields->checksum != tl_kernels.crc32c(0, header, offsetof(header_fields, checksum)))
        return tl_fail(error, TL_ERROR_FORMAT,
                       "the file is damaged: checksum mismatch in its header");
    if (fields->version < 1 || fields->version > NEWEST_VERSION)
        return tl_fail(
            error, TL_ERROR_FORMAT,
            "the file has format version %u, and this tensorlib reads 1 to %d. Upgrade tensorlib",
            fields->version, NEWEST_VERSION);
    if (fields->length > 2 * (uint64_t)MAX_LENGTH || fields->index_offset < TL_HEADER_SIZE ||
        fields->index_offset > fields->length ||
        fields->length - fields->index_offset < TL_CHECKSUM_SIZE)
        return tl_fail(error, TL_ERROR_FORMAT,
                       "the header is malformed: its lengths are impossible");
    if (fields->length - fields->index_offset > TL_MAX_INDEX_SIZE)
        return tl_fail(error, TL_ERROR_FORMAT, "the index is larger than its limit of 1 GiB");
    return TL_OK;
}

tl_status tl_header_length(const char *header, int64_t available, int64_t *length,
                           tl_error *error) {
    header_fields fields;
    if (parse_header(header, available, &fields, error)) return error->status;
    *length = (int64_t)fields.length;
    return TL_OK;
}

static tl_status parse_entry(tl_cursor *section, entry *tensor, int64_t *shape, tl_error *error) {
    *tensor = (entry){.shape = shape};
    tensor->dtype = tl_cursor_byte(section);
    tensor->codec = tl_cursor_byte(section);
    tensor->block_shift = tl_cursor_byte(section);
    tensor->ndim = tl_cursor_byte(section);
    if (tensor->dtype >= TL_DTYPE_COUNT || tensor->codec > TL_CODEC_ZSTD)
        return tl_fail(error, TL_ERROR_FORMAT,
                       "a tensor has the unknown %s number %d. A newer tensorlib may know it",
                       tensor->dtype >= TL_DTYPE_COUNT ? "dtype" : "codec",
                       tensor->dtype >= TL_DTYPE_COUNT ? tensor->dtype : tensor->codec);
    if (tensor->ndim > TL_MAX_DIMS)
        return malformed(error, "a tensor has %d dimensions", tensor->ndim);
    for (int axis = 0; axis < tensor->ndim; axis++)
        shape[axis] = tl_cursor_size(section, INT64_MAX);
    if (tensor->codec != TL_CODEC_RAW) tensor->size = tl_cursor_size(section, INT64_MAX);
    if (section->failed) return malformed(error, "its list of tensors ends too soon");
    if (tensor->block_shift < TL_MIN_BLOCK_SHIFT || tensor->block_shift > TL_MAX_BLOCK_SHIFT)
        return malformed(error, "a tensor has blocks of 2**%d bytes", tensor->block_shift);
    const tl_status status = measure(tensor, error);
    if (status != TL_ERROR_VALUE) return status;
    return malformed(error, "a tensor of shape %s is too big", tl_tuple(tensor->ndim, shape).text);
}

static tl_status parse_entries(tl_index *index, tl_cursor section, tl_error *error) {
    const int64_t count = tl_cursor_size(&section, (section.end - section.at) / 4);
    if (tl_table_reserve(&index->table, count, error)) return error->status;
    int64_t shape[TL_MAX_DIMS];
    entry tensor;
    const char *last = NULL;
    for (int64_t number = 0, size = 0; number < count; number++) {
        /* Files of very many tensors tend to repeat one entry, which needs no second check. */
        if (last && section.end - section.at >= size && !memcmp(last, section.at, (size_t)size)) {
            section.at += size;
        } else {
            last = section.at;
            if (parse_entry(&section, &tensor, shape, error)) return error->status;
            size = section.at - last;
        }
        const tl_status status = place(index, &tensor, error);
        if (status == TL_ERROR_VALUE) return malformed(error, "its tensors are too big");
        if (status) return status;
    }
    if (section.failed || section.at != section.end)
        return malformed(error, "its list of tensors has the wrong length");
    return TL_OK;
}

static tl_status split_sections(tl_cursor rest, tl_cursor *sections, tl_error *error) {
    for (int64_t previous = 0; rest.at < rest.end;) {
        int64_t number = tl_cursor_size(&rest, INT64_MAX);
        tl_cursor section = tl_cursor_take(&rest, tl_cursor_size(&rest, INT64_MAX));
        if (rest.failed || number <= previous)
            return malformed(error, "its sections are cut short or out of order");
        if (number < SECTIONS_KNOWN)
            sections[number] = section;
        else if (number % 2)
            return tl_fail(
                error, TL_ERROR_FORMAT,
                "the index needs the unknown section %lld. A newer tensorlib may know it",
                (long long)number);
        previous = number;
    }
    if (sections[SECTION_TENSORS].at && sections[SECTION_TREE].at) return TL_OK;
    return malformed(error, "a required section is missing");
}

static tl_status check_metadata(tl_cursor metadata, tl_error *error) {
    if (!metadata.at) return TL_OK;
    if (tl_tree_check(metadata, 1, 0, error)) return error->status;
    bool is_text = tl_node_read(&metadata).tag == TL_NODE_DICT;
    while (is_text && metadata.at < metadata.end)
        is_text = tl_node_read(&metadata).tag == TL_NODE_STR;
    return is_text ? TL_OK : malformed(error, "its metadata is not a dict of strings");
}

static tl_status parse_index(tl_index *index, uint32_t version, int64_t index_offset,
                             tl_error *error) {
    const tl_bytes *encoded = &index->encoded;
    const int64_t size = encoded->size - TL_CHECKSUM_SIZE;
    uint32_t checksum;
    memcpy(&checksum, encoded->data + size, sizeof checksum);
    if (checksum != tl_kernels.crc32c(0, encoded->data, size))
        return tl_fail(error, TL_ERROR_FORMAT,
                       "the file is damaged: checksum mismatch in its index");

    tl_cursor sections[SECTIONS_KNOWN] = {0};
    if (split_sections((tl_cursor){encoded->data, encoded->data + size, false}, sections, error) ||
        parse_entries(index, sections[SECTION_TENSORS], error))
        return error->status;
    if (version < version_of_dtypes(&index->table))
        return malformed(error, "a tensor has a dtype that version %u lacks", version);
    if (place_checksums(index) != index_offset)
        return malformed(error, "its tensors do not add up to the size of the file");
    for (int64_t number = 0; number < tl_table_count(&index->table); number++)
        if (tl_payload_check(tl_table_payload(&index->table, number), index_offset, error))
            return error->status;
    index->tree = sections[SECTION_TREE];
    index->metadata = sections[SECTION_METADATA];
    if (check_metadata(index->metadata, error)) return error->status;
    return tl_tree_check(index->tree, version, tl_table_count(&index->table), error);
}

tl_status tl_index_read(tl_index *index, const tl_source *source, int64_t available,
                        tl_error *error) {
    char header[TL_HEADER_SIZE];
    header_fields fields;
    if (tl_source_read(source, 0, tl_min(available, TL_HEADER_SIZE), header, error) ||
        parse_header(header, available, &fields, error))
        return error->status;
    index->length = (int64_t)fields.length;
    if (index->length > available)
        return tl_fail(error, TL_ERROR_FORMAT, "the file is cut short: it has %lld of %lld bytes",
                       (long long)available, (long long)index->length);

    const int64_t index_offset = (int64_t)fields.index_offset, size = index->length - index_offset;
    if (!tl_bytes_reserve(&index->encoded, size)) return tl_fail_memory(error, size);
    index->encoded.size = size;
    if (tl_source_read(source, index_offset, size, index->encoded.data, error))
        return error->status;
    return parse_index(index, fields.version, index_offset, error);
}

void tl_index_free(tl_index *index) {
    tl_table_free(&index->table);
    tl_bytes_free(&index->encoded);
}
