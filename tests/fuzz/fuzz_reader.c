/* libFuzzer target: the index parser and both block readers. Each input is tried as it is, and
 * again with its lengths and checksums repaired, so that mutations reach the code behind them. */
#include <stdlib.h>

#include "core/runtime.h"
#include "io/coded.h"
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

static void repair_table(char *file, const tl_entry *entry) {
    char *row = file + entry->table_offset;
    for (int64_t block = 0, start = 0; block < tl_entry_blocks(entry); block++) {
        int64_t end = tl_min((block + 1) << entry->block_shift, entry->nbytes);
        if (entry->codec != TL_CODEC_RAW) {
            memcpy(&end, row, sizeof end);
            row += sizeof end;
        }
        if (end < start || end > entry->stored) return;
        put_checksum(row, file + entry->offset + start, end - start);
        row += TL_CHECKSUM_SIZE;
        start = end;
    }
}

static void read_coded(const tl_medium *medium, const tl_entry *entry) {
    char *block = malloc((size_t)tl_min(entry->nbytes, INT64_C(1) << entry->block_shift));
    tl_error error;
    for (int64_t i = 0; i < tl_entry_blocks(entry); i++)
        tl_read_coded(medium, &(tl_coded_request){.entry = entry, .block = i, .to = block}, 1,
                      &error);
    free(block);
}

/* Reads each raw entry whole and in part, all in one call. What is delivered must be the file's. */
static void read_raw(const tl_medium *medium, const tl_entries *table) {
    tl_read_request *requests = calloc(2 * (size_t)tl_entries_count(table) + 1, sizeof *requests);
    int64_t count = 0;
    for (int64_t number = 0; requests && number < tl_entries_count(table); number++) {
        const tl_entry *entry = tl_entry_at(table, number);
        if (entry->codec != TL_CODEC_RAW || !entry->nbytes) continue;
        for (int64_t part = 0; part < 2; part++) {
            int64_t begin = part * entry->nbytes / 3, end = entry->nbytes - begin;
            requests[count++] =
                (tl_read_request){entry, begin, end, malloc((size_t)(end - begin)), NULL};
        }
    }
    tl_error error;
    bool ok = !tl_read(medium, requests, count, NULL, &error);
    for (int64_t i = 0; i < count; i++) {
        const tl_read_request *request = &requests[i];
        const char *expected = medium->memory + request->entry->offset + request->begin;
        if (ok && memcmp(request->to, expected, (size_t)(request->end - request->begin)) != 0)
            abort();
        free(request->to);
    }
    free(requests);
}

static void try_file(char *file, int64_t size, bool repair) {
    const tl_medium medium = {.memory = file};
    tl_index index = {0};
    tl_error error;
    if (repair) repair_frame(file, size);
    if (!tl_index_read(&index, &medium, size, &error)) {
        tl_tree_skip(&index.tree, false);
        if (index.tree.failed || index.tree.at != index.tree.end) abort();
        for (int64_t number = 0; number < tl_entries_count(&index.entries); number++) {
            const tl_entry *entry = tl_entry_at(&index.entries, number);
            if (repair) repair_table(file, entry);
            if (entry->codec != TL_CODEC_RAW && entry->nbytes) read_coded(&medium, entry);
        }
        read_raw(&medium, &index.entries);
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
