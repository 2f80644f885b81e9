/* The innermost loops, and the table that picks them for this processor.
 *
 * Kernels own nothing and cannot fail. Source and target never overlap. Item sizes are 1, 2, 4, 8
 * or 16; only casts and folds need aligned pointers. Every variant gives the portable one's bytes.
 */
#ifndef TL_KERNELS_KERNELS_H
#define TL_KERNELS_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/elements.h"
#include "kernels/formulas.h"
#include "kernels/numbers.h"

enum { TL_CACHE_LINE = 64 };

#define TL_ALWAYS_INLINE static inline __attribute__((always_inline))

/* Calls an always-inline loop with its last argument, the item size, as a constant. */
#define TL_FOR_ITEMSIZE(itemsize, loop, ...)                                                       \
    switch (itemsize) {                                                                            \
    case 1: loop(__VA_ARGS__, 1); break;                                                           \
    case 2: loop(__VA_ARGS__, 2); break;                                                           \
    case 4: loop(__VA_ARGS__, 4); break;                                                           \
    case 8: loop(__VA_ARGS__, 8); break;                                                           \
    default: loop(__VA_ARGS__, 16); break;                                                         \
    }

/* Rows and columns of items, which may have any size. The strides are in bytes. */
typedef struct {
    char *to;
    const char *from;
    int64_t rows, to_row, from_row;
    int64_t columns, to_column, from_column;
    int64_t size;
} tl_grid;

/* `scatter` skips a run that has this offset. */
#define TL_SUPERSEDED INT64_MIN

typedef struct {
    char *to;
    const char *from;
    const int64_t *offsets;
    int64_t to_stride, from_stride, offsets_step; /* the last counts offsets, not bytes */
    int64_t count, nbytes;
    int64_t known; /* how many offsets may be read to prefetch their runs; 0 for runs in cache */
} tl_indexed_runs;

typedef enum {
    /* Of float32 or float64, into float64 totals. A sum or product may also be of int64, and a sum
     * of uint8, into int64 totals. */
    TL_FOLD_SUM,     /* of float64, also adds the rounding errors to the extras */
    TL_FOLD_SQUARES, /* the same, of the squared distances from the centers */
    TL_FOLD_PRODUCT,
    /* Of any integer, float32 or float64, into totals of that dtype. A NaN wins. */
    TL_FOLD_MIN,
    TL_FOLD_MAX,
    TL_FOLD_ARGMIN, /* these also keep the number of the first winning row in int64 extras */
    TL_FOLD_ARGMAX
} tl_fold_operation;

enum { TL_MOST_RUN = 1 << 22 };

/* Folds each column of some rows into its own total. */
typedef struct {
    tl_fold_operation operation;
    tl_dtype dtype;
    void *totals, *extras;
    const double *centers;
    int64_t width;
    const char *data;
    int64_t rows, stride;
    int64_t first; /* the number of the first row */
    bool in_runs;
    int64_t run_stride; /* between columns, if `in_runs` */
} tl_fold;

enum { TL_SCAN_LINES = 4 };

/* `count` running sums or products of float16, float32, float64 or uint64. A target may be its
 * source. */
typedef struct {
    tl_dtype dtype;
    bool multiplies;
    char *to[TL_SCAN_LINES];
    const char *from[TL_SCAN_LINES];
    int64_t count, length, step;
} tl_scan_lines;

enum { TL_SUM_LANES = 16, TL_SUM_ROUND = 4 * TL_SUM_LANES };

/* A run is folded in rounds of four lines. Memory serves four streams faster than one, so they come
 * one from each quarter. But in a run too short for the processor to foresee those reads they are
 * neighbours, unless a line is one element. Both distances count elements. */
enum { TL_LEAST_QUARTERED_BYTES = 64 << 10 };
typedef struct {
    int64_t count, step, apart;
    bool are_neighbours;
} tl_rounds;

TL_ALWAYS_INLINE tl_rounds tl_rounds_of(int64_t elements, int64_t lanes, int64_t itemsize) {
    const int64_t count = elements / (4 * lanes);
    if (lanes > 1 && elements * itemsize < TL_LEAST_QUARTERED_BYTES)
        return (tl_rounds){count, 4 * lanes, lanes, true};
    return (tl_rounds){count, lanes, count * lanes, false};
}

typedef struct {
    const char *name;

    void (*copy)(char *to, const char *from, int64_t nbytes);

    /* memcpy that bypasses the cache. Other threads see the bytes only after `fence`. */
    void (*stream)(char *to, const char *from, int64_t nbytes);
    void (*fence)(void);

    /* Repeats one item. With `stream` it bypasses the cache and needs a `fence`. */
    void (*fill)(char *to, const char *item, int64_t count, int itemsize, bool stream);

    void (*copy_strided)(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                         int64_t count, int itemsize);

    /* May read, but does not use, bytes that lie between the source's items. */
    void (*copy_grid)(const tl_grid *grid);

    /* Copy runs of any length, from and to places that lie `offsets` further on. */
    void (*gather)(const tl_indexed_runs *runs);
    void (*scatter)(const tl_indexed_runs *runs);

    /* to[row * to_stride + column * itemsize] = from[column * from_stride + row * itemsize] */
    void (*transpose)(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                      int64_t rows, int64_t columns, int itemsize);

    /* to[row * to_stride + column * itemsize] = from[offsets[column] + row * itemsize] */
    void (*gather_columns)(char *to, int64_t to_stride, const char *from, const int64_t *offsets,
                           int64_t rows, int64_t columns, int itemsize);

    /* Lists the numbers of those of at most 256 bytes that are not zero, and returns how many.
     * `steps` has room for them all, and the rest of it is spoilt. */
    int (*find_true)(uint8_t *steps, const char *flags, int count);

    /* Counts aligned items of up to 8 bytes that are not zero, or with `has_sign` not +0 or -0. */
    int64_t (*count_true)(const char *data, int64_t count, int itemsize, bool has_sign);

    /* Converts contiguous elements. If one dtype is a minifloat, the other must be float32. But
     * bfloat16 also becomes any type of C's, and float8_e8m0fnu is also made from float64 and
     * complex128. */
    void (*cast)(char *to, tl_dtype to_dtype, const char *from, tl_dtype from_dtype, int64_t count);

    /* Converts to float32 in such a way that a further cast to a minifloat rounds only once. */
    void (*round_to_odd)(char *to, const char *from, tl_dtype from_dtype, int64_t count);

    /* The first needs contiguous rows. The second needs contiguous columns, or runs, of at most
     * TL_MOST_RUN elements. */
    void (*fold)(const tl_fold *fold);
    void (*fold_runs)(const tl_fold *fold);

    /* totals = (totals + errors) / divisor */
    void (*finish_sums)(double *totals, const double *errors, int64_t count, double divisor);

    /* The first two take up to TL_SCAN_LINES lines anywhere, of float16 or of the other dtypes. The
     * last takes any number that lie side by side, from the first address on. */
    void (*scan_half_lines)(const tl_scan_lines *lines);
    void (*scan_lines)(const tl_scan_lines *lines);
    void (*scan_band)(const tl_scan_lines *lines);

    tl_formula_kernel *half_arithmetic, *formula; /* before TL_OP_MAXIMUM, and the rest */
    void (*row_arithmetic)(const tl_rows *rows);
    tl_partial_kernel *of_floats[TL_PARTIAL_COUNT], *of_doubles[TL_PARTIAL_COUNT]; /* or NULL */

    /* Add whole rounds of a run into TL_SUM_LANES lanes. A round has four elements for each lane,
     * which are summed first: float16 in float32, which spares most conversions. */
    void (*sum_halves)(double *lanes, const char *data, int64_t count);
    void (*sum_floats)(double *lanes, const char *data, int64_t count);

    /* Subtracts from each of `moved`, modulo `side`, a hash of the key and its partner in `fixed`.
     */
    void (*feistel_round)(uint32_t *moved, const uint32_t *fixed, int count, uint64_t key,
                          uint32_t side);

    const struct tl_random_kernels *random; /* see random.h */

    /* Reads delimited text for as long as its cells are plain numbers. */
    void (*read_numbers)(tl_number_scan *scan, const tl_number_format *format);

    /* Continues the CRC32C `crc` over more bytes. The checksum of no bytes is 0. */
    uint32_t (*crc32c)(uint32_t crc, const char *bytes, int64_t nbytes);

    /* Copies bytes, past the cache if `stream`, and returns their CRC32C. Unless it streams, that
     * is the checksum of what it stored, even if another thread is writing to the source. */
    uint32_t (*copy_crc32c)(char *to, const char *from, int64_t nbytes, bool stream);

    /* As `crc32c`, for the CRC-32 of zip archives. */
    uint32_t (*crc32)(uint32_t crc, const char *bytes, int64_t nbytes);
} tl_kernel_table;

/* The kernels in use: set once at start-up, read-only afterwards. */
extern tl_kernel_table tl_kernels;

/* Fills `table` with the instruction set called `name`, or with the best one if `name` is NULL.
 * Returns false if this processor or build has no such set. Not thread-safe. */
bool tl_kernels_select(tl_kernel_table *table, const char *name);

/* What a CRC contributes to the CRC of the same bytes followed by `nbytes` more:
 * crc(a + b) == tl_crc32c_shift(crc(a), len(b)) ^ crc(b). */
uint32_t tl_crc32c_shift(uint32_t crc, int64_t nbytes);
uint32_t tl_crc32_shift(uint32_t crc, int64_t nbytes);

#endif
