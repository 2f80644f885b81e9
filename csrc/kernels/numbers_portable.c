/* Parses rows of plain numbers in plain C. */
#include "kernels/numbers_loop.h"
#include "kernels/variants.h"

static inline uint64_t find_cell_ends(const char *block, char delimiter) {
    uint64_t ends = 0;
    for (int at = 0; at < TL_MASK_BYTES; at += (int)sizeof(tl_byte_vector)) {
        const tl_word_vector hits = tl_find_in_vector(block + at, delimiter);
        /* The product has each byte's lowest bit side by side in its top byte. */
        for (int half = 0; half < 2; half++)
            ends |= ((hits[half] & TL_EACH_BYTE(1)) * UINT64_C(0x0102040810204080) >> 56)
                    << (at + 8 * half);
    }
    return ends;
}

static inline bool no_short_cut(const char *start, const char *end, int mark, bool is_real,
                                tl_number *to) {
    (void)start, (void)end, (void)mark, (void)is_real, (void)to;
    return false;
}

static void read_numbers(tl_number_scan *scan, const tl_number_format *format) {
    tl_numbers_loop(scan, format, find_cell_ends, no_short_cut);
}

void tl_install_numbers_portable(tl_kernel_table *table) { table->read_numbers = read_numbers; }
