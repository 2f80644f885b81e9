/* libFuzzer target: the index parser and both block readers. Each input is tried as it is, and
 * again with its lengths and checksums repaired, so that mutations reach the code behind them. */
#include <stdlib.h>

#include "core/runtime.h"
#include "io/index.h"
#include "io/read.h"
#include "io/tree.h"
#include "kernels/kernels.h"

enum { LENGTH_AT = 12, INDEX_OFFSET_AT = 20, HEADER_CHECKSUM_AT = 28 };

static void put_checksum(char *to, const char *bytes, int64_t size) {
    uint32_t checksum = tl_kernels.crc32c(0, bytes, size);
    memcpy(to, &checksum, sizeof checksum);
}

static void repair_frame(char *file, int64_t size) {
    uint64_t offset;
    if (size < TL_HEADER_SIZE + TL_CHECKSUM_SIZE) return;
    memcpy(file + LENGTH_AT, &size, sizeof size);
    put_checksum(file + HEADER_CHECKSUM_AT, file, HEADER_CHECKSUM_AT);
    memcpy(&offset, file + INDEX_OFFSET_AT, sizeof offset);
    const int64_t end = size - TL_CHECKSUM_SIZE;
    if (offset <= (uint64_t)end) put_checksum(file + end, file + offset, end - (int64_t)offset);
}

static void repair_checksums(char *file, const tl_payload *payload) {
    char *at = file + payload->checksum;
    const int64_t blocks = tl_block_count(payload->nbytes, payload->block_shift);
    for (int64_t block = 0, start = 0; block < blocks; block++) {
        int64_t end = tl_min((block + 1) << payload->block_shift, payload->nbytes);
        if (payload->codec) {
            memcpy(&end, at, sizeof end);
            at += sizeof end;
        }
        if (end < start || end > payload->size) return;
        put_checksum(at, file + payload->position + start, end - start);
        at += TL_CHECKSUM_SIZE;
        start = end;
    }
}

/* What is delivered of a raw tensor must be the file's. */
static void read_row(const tl_source *source, const tl_table *table, int64_t number) {
    const tl_payload *payload = tl_table_payload(table, number);
    char *to = malloc((size_t)tl_min(payload->nbytes, INT64_C(1) << TL_MAX_BLOCK_SHIFT) + 1);
    tl_layout layout;
    tl_row_layout(table, tl_table_row(table, number), &layout);
    const tl_array target = tl_array_at(to, &layout);
    tl_plan plan = {.table = table};
    tl_error error;
    if (tl_plan_row(&plan, number, payload->codec ? NULL : &target, &error) ||
        tl_plan_finish(&plan, &error))
        abort();
    for (int64_t span = 0; payload->codec && span < tl_plan_span_count(&plan); span++)
        tl_read_zstd_blocks(&plan, &(tl_zstd_block){.span = span, .to = to}, 1, source, &error);
    if (!payload->codec && !tl_read(&plan, 0, tl_plan_span_count(&plan), source, NULL, &error) &&
        memcmp(to, source->memory + payload->position, (size_t)payload->nbytes) != 0)
        abort();
    tl_plan_free(&plan);
    free(to);
}

static void try_file(char *file, int64_t size, bool repair) {
    const tl_source source = {.memory = file};
    tl_index index = {0};
    tl_error error;
    if (repair) repair_frame(file, size);
    if (!tl_index_read(&index, &source, size, &error)) {
        tl_tree_skip(&index.tree, false);
        if (index.tree.failed || index.tree.at != index.tree.end) abort();
        for (int64_t number = 0; number < tl_table_count(&index.table); number++) {
            const tl_payload *payload = tl_table_payload(&index.table, number);
            if (repair) repair_checksums(file, payload);
            read_row(&source, &index.table, number);
        }
    }
    tl_index_free(&index);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tl_error error;
    char *file = malloc(size ? size : 1);
    if (!file || tl_runtime_init(&error)) abort();
    memcpy(file, data, size);
    try_file(file, (int64_t)size, false);
    try_file(file, (int64_t)size, true);
    free(file);
    return 0;
}
