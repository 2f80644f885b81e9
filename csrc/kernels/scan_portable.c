/* Running sums and products. Memory or the wait for the last result bounds them, so wider vectors
 * would gain little. */
#include "kernels/variants.h"

#include <string.h>

#include "kernels/minifloat.h"

#define PLUS(a, b) ((a) + (b))
#define TIMES(a, b) ((a) * (b))

#define FOR_DTYPE_AND_OPERATION(lines, loop)                                                       \
    switch ((lines)->dtype) {                                                                      \
    case TL_FLOAT32: FOR_OPERATION(lines, loop, float);                                            \
    case TL_FLOAT64: FOR_OPERATION(lines, loop, double);                                           \
    default: FOR_OPERATION(lines, loop, uint64_t);                                                 \
    }

#define FOR_OPERATION(lines, loop, Type)                                                           \
    if ((lines)->multiplies) {                                                                     \
        loop(Type, TIMES)                                                                          \
    } else {                                                                                       \
        loop(Type, PLUS)                                                                           \
    }                                                                                              \
    break

#define BAND_LOOP(Type, combine)                                                                   \
    memmove(to, from, (size_t)count * sizeof(Type));                                               \
    for (int64_t at = step; at < end; at += step) {                                                \
        const Type *above = (const Type *)(to + at - step), *x = (const Type *)(from + at);        \
        __typeof__(Type) *row = (Type *)(to + at);                                                 \
        TL_INDEPENDENT for (int64_t i = 0; i < count; i++) row[i] = combine(above[i], x[i]);       \
    }

static void scan_half_band(const tl_scan_lines *lines) {
    const tl_formula step = {lines->multiplies ? TL_OP_MULTIPLY : TL_OP_ADD, TL_FLOAT16, 0, {{0}}};
    char *to = lines->to[0], *from = (char *)lines->from[0];
    memmove(to, from, (size_t)lines->count * sizeof(uint16_t));
    for (int64_t at = lines->step; at < lines->length * lines->step; at += lines->step)
        tl_kernels.half_arithmetic(&step, (char *[]){to + at - lines->step, from + at, to + at},
                                   lines->count);
}

static void scan_band(const tl_scan_lines *lines) {
    if (lines->dtype == TL_FLOAT16) {
        scan_half_band(lines);
        return;
    }
    char *to = lines->to[0];
    const char *from = lines->from[0];
    const int64_t count = lines->count, step = lines->step, end = lines->length * step;
    FOR_DTYPE_AND_OPERATION(lines, BAND_LOOP)
}

/* A line may be there twice, and in place. So each step reads all lines before it writes any. */
#define LINES_LOOP(Type, combine)                                                                  \
    Type totals[TL_SCAN_LINES];                                                                    \
    for (int l = 0; l < count; l++) totals[l] = *(const Type *)from[l];                            \
    for (int l = 0; l < count; l++) *(Type *)to[l] = totals[l];                                    \
    _Pragma("GCC unroll 2") for (int64_t at = step; at < end; at += step) {                        \
        for (int l = 0; l < count; l++)                                                            \
            totals[l] = combine(totals[l], *(const Type *)(from[l] + at));                         \
        for (int l = 0; l < count; l++) *(Type *)(to[l] + at) = totals[l];                         \
    }

/* The last line stands in for any that are missing. */
TL_ALWAYS_INLINE void scan_together(const tl_scan_lines *lines, int count) {
    char *to[TL_SCAN_LINES];
    const char *from[TL_SCAN_LINES];
    for (int l = 0; l < count; l++) {
        const int64_t line = l < lines->count ? l : lines->count - 1;
        to[l] = lines->to[line];
        from[l] = lines->from[line];
    }
    const int64_t step = lines->step, end = lines->length * step;
    FOR_DTYPE_AND_OPERATION(lines, LINES_LOOP)
}

static void scan_lines(const tl_scan_lines *lines) {
    if (lines->count == 1)
        scan_together(lines, 1);
    else
        scan_together(lines, TL_SCAN_LINES);
}

static void scan_half_lines(const tl_scan_lines *lines) {
    for (int64_t l = 0; l < lines->count; l++) {
        uint16_t total = *(uint16_t *)lines->to[l] = *(const uint16_t *)lines->from[l];
        for (int64_t at = lines->step; at < lines->length * lines->step; at += lines->step) {
            const float a = tl_minifloat_widen(total, TL_FLOAT16_FORMAT);
            const float b =
                tl_minifloat_widen(*(const uint16_t *)(lines->from[l] + at), TL_FLOAT16_FORMAT);
            total =
                (uint16_t)tl_minifloat_narrow(lines->multiplies ? a * b : a + b, TL_FLOAT16_FORMAT);
            *(uint16_t *)(lines->to[l] + at) = total;
        }
    }
}

void tl_install_scan_portable(tl_kernel_table *table) {
    table->scan_half_lines = scan_half_lines;
    table->scan_band = scan_band;
    table->scan_lines = scan_lines;
}
