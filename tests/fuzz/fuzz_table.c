/* libFuzzer target: the table. The input gives every number of some payloads, rows and slices, over
 * a fixed source. What the table accepts must read as a plain loop over the elements reads it. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/copy.h"
#include "core/runtime.h"
#include "io/read.h"
#include "kernels/kernels.h"

enum { DATA_BYTES = 800 << 10, CHECKSUM_BYTES = 16 << 10, MOST_ROWS = 6, MOST_AXES = 4 };
enum { SOURCE_BYTES = DATA_BYTES + MOST_ROWS * CHECKSUM_BYTES, MOST_ELEMENTS = 1 << 15 };

static char bytes[SOURCE_BYTES];
static FILE *file;
static tl_cursor input;
static tl_error error;

static void require(bool holds) {
    if (!holds) abort();
}

/* Mostly small, but any value can come. */
static int64_t number(void) {
    const uint8_t first = tl_cursor_byte(&input);
    if (first < 192) return first % 24;
    if (first < 248) return (int64_t)tl_cursor_byte(&input) << (first % 14) | (first / 14 & 1);
    const uint64_t high = (uint64_t)tl_cursor_byte(&input) << 56;
    return (int64_t)(first & 1 ? high : ~high);
}

/* Returns false if they cannot be right. */
static bool put_right_checksums(tl_payload *payload, int slot) {
    if (payload->codec || payload->padding || payload->position > DATA_BYTES - payload->size)
        return false;
    const char *data = bytes + payload->position;
    if (payload->checksum_kind != TL_CHECKSUM_BLOCKS) {
        payload->checksum = tl_kernels.crc32(0, data, payload->nbytes);
        return true;
    }
    payload->checksum = DATA_BYTES + slot * CHECKSUM_BYTES;
    char *sums = bytes + payload->checksum;
    for (int64_t at = 0, size = INT64_C(1) << payload->block_shift; at < payload->nbytes;
         at += size) {
        const uint32_t sum = tl_kernels.crc32c(0, data + at, tl_min(size, payload->nbytes - at));
        memcpy(sums + at / size * TL_CHECKSUM_SIZE, &sum, sizeof sum);
    }
    require(pwrite(fileno(file), sums, CHECKSUM_BYTES, payload->checksum) == CHECKSUM_BYTES);
    return true;
}

/* Returns whether all payloads have the right checksums. */
static bool fill_table(tl_table *table) {
    bool is_sound = true;
    tl_payload payload;
    int64_t payloads = 0;
    for (int i = 0; i < MOST_ROWS && !input.failed; i++) {
        const uint8_t choices = tl_cursor_byte(&input);
        if (!payloads || choices & 1) {
            tl_payload next = {.position = number(), .size = number(), .checksum = number()};
            next.checksum_kind = (uint8_t)(choices / 2 % 3);
            next.block_shift = (uint8_t)number();
            next.padding = choices >= 224 ? (uint8_t)number() : 0;
            next.codec = choices >= 240 ? (uint8_t)number() : TL_CODEC_RAW;
            next.nbytes = choices >= 240 ? number() : next.size;
            if (tl_payload_check(&next, DATA_BYTES, &error)) continue;
            is_sound &= put_right_checksums(&next, i);
            payload = next;
            require(!tl_table_add_payload(table, &payload, &error));
            payloads++;
        }
        tl_row row = {.payload = payloads - 1, .offset = number(), .has_strides = choices & 8};
        row.dtype = tl_cursor_byte(&input) % TL_DTYPE_COUNT;
        row.ndim = tl_cursor_byte(&input) % (MOST_AXES + 1);
        row.conversions = choices & 16 ? TL_SWAP_BYTES : 0;
        int64_t dims[2 * MOST_AXES];
        for (int axis = 0; axis < tl_row_dim_count(&row); axis++) dims[axis] = number();
        if (!tl_row_check(&row, dims, &payload, &error) &&
            (row.nbytes <= (row.has_strides || row.conversions ? MOST_ELEMENTS : DATA_BYTES)))
            require(!tl_table_add_row(table, row, dims, &error));
    }
    return is_sound;
}

typedef struct {
    tl_layout layout;
    char *memory, *expected; /* which has the stored dtype, in C order */
    tl_dtype stored_dtype;
} target;

/* In C or Fortran order. Integers are cast, since those casts give the same on every path. */
static tl_array new_target(target *t, tl_dtype dtype, int ndim, const int64_t *shape,
                           bool any_order) {
    const uint8_t choices = tl_cursor_byte(&input);
    t->stored_dtype = dtype;
    if (choices & 1 && tl_is_integer(dtype)) dtype = choices & 2 ? TL_INT16 : TL_FLOAT64;
    require(!tl_layout_contiguous(&t->layout, dtype, ndim, shape, &error));
    for (int64_t axis = 0, stride = tl_itemsize(dtype); any_order && choices & 4 && axis < ndim;
         axis++) {
        t->layout.strides[axis] = stride;
        stride *= tl_max(shape[axis], 1);
    }
    t->memory = malloc((size_t)tl_layout_nbytes(&t->layout) + 1);
    t->expected = malloc((size_t)(tl_count(ndim, shape) * tl_itemsize(t->stored_dtype)) + 1);
    return tl_array_at(t->memory, &t->layout);
}

static char *read_plainly(char *to, const char *from, const tl_row *row, int ndim,
                          const int64_t *shape, const int64_t *strides) {
    const int size = tl_itemsize(row->dtype);
    const int mask = row->conversions ? size / (tl_dtypes[row->dtype].kind == 'c' ? 2 : 1) - 1 : 0;
    for (int i = 0; !ndim && i < size; i++) *to++ = from[i ^ mask];
    for (int64_t i = 0; ndim && i < *shape; i++)
        to = read_plainly(to, from + i * *strides, row, ndim - 1, shape + 1, strides + 1);
    return to;
}

static void compare_and_free(target *t, bool was_read) {
    const int64_t nbytes = tl_layout_nbytes(&t->layout);
    if (was_read && nbytes) {
        tl_layout stored;
        require(!tl_layout_contiguous(&stored, t->stored_dtype, t->layout.ndim, t->layout.shape,
                                      &error));
        char *cast = malloc((size_t)nbytes);
        const tl_array to = tl_array_at(cast, &t->layout), from = tl_array_at(t->expected, &stored);
        require(!tl_copy(&to, &from, NULL, &error) && !memcmp(cast, t->memory, (size_t)nbytes));
        free(cast);
    }
    free(t->memory);
    free(t->expected);
}

/* Deflate is stood in for by the source's own bytes. Returns false if anything is refused. */
static bool run(tl_plan *plan, const tl_source *source) {
    bool ok = !tl_plan_finish(plan, &error);
    for (int64_t i = 0; ok && i < tl_plan_span_count(plan); i++) {
        const tl_read_span *span = tl_plan_span(plan, i);
        const tl_codec codec = tl_span_request(plan, i)->payload->codec;
        if (codec == TL_CODEC_ZSTD) {
            char *to = malloc((size_t)(span->read_end - span->start));
            tl_read_zstd_blocks(plan, &(tl_zstd_block){.span = i, .to = to}, 1, source, &error);
            free(to);
        }
        ok = codec ? span->read_end <= DATA_BYTES &&
                         !tl_read_decompressed(plan, i, bytes + span->start, &error)
                   : !tl_read(plan, i, i + 1, source, NULL, &error);
    }
    ok = ok && !tl_plan_check_sums(plan, &error);
    tl_plan_free(plan);
    return ok;
}

static const char *first_element(const tl_table *table, const tl_row *row) {
    const tl_payload *payload = tl_table_payload(table, row->payload);
    const int64_t start = payload->position + row->offset;
    return start <= DATA_BYTES - tl_row_extent(table, row) ? bytes + start : NULL;
}

static void read_rows(const tl_table *table, const tl_source *source, bool is_sound) {
    target targets[MOST_ROWS];
    tl_plan plan = {.table = table};
    int count = 0;
    for (int64_t n = 0; n < tl_table_count(table); n++) {
        const tl_row *row = tl_table_row(table, n);
        if (!first_element(table, row) || tl_cursor_byte(&input) % 4 == 3) continue;
        tl_layout layout;
        tl_row_layout(table, row, &layout);
        target *t = &targets[count++];
        const tl_array array = new_target(t, row->dtype, row->ndim, layout.shape, true);
        if (row->nbytes)
            read_plainly(t->expected, first_element(table, row), row, row->ndim, layout.shape,
                         layout.strides);
        require(!tl_plan_row(&plan, n, &array, &error));
    }
    const bool ok = run(&plan, source);
    require(ok || !is_sound);
    for (int i = 0; i < count; i++) compare_and_free(&targets[i], ok);
}

static void read_slice(const tl_table *table, const tl_source *source, bool is_sound) {
    const int64_t n = tl_cursor_byte(&input) % tl_table_count(table);
    const tl_row *row = tl_table_row(table, n);
    int64_t starts[4], shape[3] = {1 + tl_cursor_byte(&input) % 4}, strides[2];
    for (int i = 0; i < 4; i++) starts[i] = number();
    for (int axis = 0; axis < 2; axis++) {
        shape[axis + 1] = 1 + tl_cursor_byte(&input) % 32;
        strides[axis] = number() ^ -(int64_t)(tl_cursor_byte(&input) & 1);
    }
    target t;
    tl_plan plan = {.table = table};
    const tl_array array = new_target(&t, row->dtype, 3, shape, true);
    const char *first = first_element(table, row);
    bool ok = first && !tl_plan_runs(&plan, n, starts, shape[0], 2, strides, &array, &error);
    if (!ok) tl_plan_free(&plan);
    char *to = t.expected;
    for (int i = 0; ok && i < shape[0]; i++)
        to = read_plainly(to, first + starts[i], row, 2, shape + 1, strides);
    if (ok) {
        ok = run(&plan, source);
        require(ok || !is_sound);
    }
    compare_and_free(&t, ok);
}

/* Slices of any rows, end to end. Each may continue the one before, or not fit at all. */
static void read_ranges(const tl_table *table, const tl_source *source, bool is_sound) {
    const int64_t n = tl_cursor_byte(&input) % tl_table_count(table);
    const tl_row *model = tl_table_row(table, n);
    if (!model->ndim || !model->nbytes) return;
    tl_layout layout;
    tl_row_layout(table, model, &layout);
    const int64_t row_bytes = model->nbytes / layout.shape[0];
    layout.shape[0] = 1 + tl_cursor_byte(&input) % 64;
    if (row_bytes * layout.shape[0] > DATA_BYTES) return;

    target t;
    tl_plan plan = {.table = table};
    const tl_array array = new_target(&t, model->dtype, model->ndim, layout.shape, false);
    tl_slice slice = {.row = n};
    bool ok = true;
    while (slice.place < array.shape[0]) {
        const uint8_t choices = tl_cursor_byte(&input);
        if (choices & 1) slice.row = number();
        slice.start = choices & 2 ? number() : slice.stop;
        slice.stop = choices & 4 ? number() : tl_min(slice.start, INT64_MAX - 1) + 1;
        if (choices >= 248) { /* a place that cannot be right */
            slice.place = choices & 1 ? -1 : array.shape[0] + 1;
            require(tl_plan_slice(&plan, slice, &array, &error));
            ok = false;
            break;
        }
        ok = !tl_plan_slice(&plan, slice, &array, &error);
        const tl_row *row = ok ? tl_table_row(table, slice.row) : NULL;
        ok = ok && row->dtype == model->dtype && first_element(table, row);
        if (!ok) break;
        const int64_t count = slice.stop - slice.start, stride = tl_itemsize(row->dtype);
        read_plainly(t.expected + slice.place * row_bytes,
                     first_element(table, row) + slice.start * row_bytes, row, 1,
                     &(int64_t){count * row_bytes / stride}, &stride);
        slice.place += count;
    }
    if (ok) {
        ok = run(&plan, source);
        require(ok || !is_sound);
    } else {
        tl_plan_free(&plan);
    }
    compare_and_free(&t, ok);
}

static void start(void) {
    uint32_t state = 1;
    for (int i = 0; i < DATA_BYTES; i++) bytes[i] = (char)((state = state * 69069 + 1) >> 24);
    file = tmpfile();
    require(file && !tl_runtime_init(&error) &&
            pwrite(fileno(file), bytes, SOURCE_BYTES, 0) == SOURCE_BYTES);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!file) start();
    input = (tl_cursor){(const char *)data, (const char *)data + size, false};
    const tl_source source = {.memory = tl_cursor_byte(&input) & 1 ? bytes : NULL,
                              .descriptor = fileno(file)};
    tl_table table = {0};
    const bool is_sound = fill_table(&table);
    /* The second time, a CRC-32 may be known in parts. */
    for (int round = 0; round < 2 && tl_table_count(&table); round++) {
        read_rows(&table, &source, is_sound);
        read_slice(&table, &source, is_sound);
        read_ranges(&table, &source, is_sound);
    }
    tl_table_free(&table);
    return 0;
}
