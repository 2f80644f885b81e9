/* Transposes with NEON. */
#include "kernels/variants.h"

#ifdef __aarch64__
#include <arm_neon.h>

enum { VECTOR = 16, MAX_CHANNELS = 4 };

TL_ALWAYS_INLINE uint8x16_t load(const char *from) { return vld1q_u8((const uint8_t *)from); }

TL_ALWAYS_INLINE void store(char *to, uint8x16_t value) { vst1q_u8((uint8_t *)to, value); }

#define ZIP(Vector, suffix)                                                                        \
    pair[0] = (uint8x16_t)vzip1q_##suffix((Vector)a, (Vector)b);                                   \
    pair[1] = (uint8x16_t)vzip2q_##suffix((Vector)a, (Vector)b);                                   \
    break

TL_ALWAYS_INLINE void zip(uint8x16_t a, uint8x16_t b, uint8x16_t *pair, int itemsize) {
    switch (itemsize) {
    case 1: ZIP(uint8x16_t, u8);
    case 2: ZIP(uint16x8_t, u16);
    case 4: ZIP(uint32x4_t, u32);
    default: ZIP(uint64x2_t, u64);
    }
}

/* Zipping the two halves of a square of vectors log2(side) times transposes it. */
TL_ALWAYS_INLINE void transpose_square(char *to, int64_t to_stride, const char *from,
                                       int64_t from_stride, int itemsize) {
    const int side = VECTOR / itemsize;
    uint8x16_t squares[2][VECTOR];
    int now = 0;
#pragma GCC unroll 16
    for (int i = 0; i < side; i++) squares[now][i] = load(from + i * from_stride);
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctz((unsigned)side); round++, now = !now) {
#pragma GCC unroll 8
        for (int i = 0; i < side / 2; i++)
            zip(squares[now][i], squares[now][i + side / 2], &squares[!now][2 * i], itemsize);
    }
#pragma GCC unroll 16
    for (int i = 0; i < side; i++) store(to + i * to_stride, squares[now][i]);
}

TL_ALWAYS_INLINE void transpose_squares(char *to, int64_t to_stride, const char *from,
                                        int64_t from_stride, int64_t rows, int64_t columns,
                                        int itemsize) {
    const int side = VECTOR / itemsize;
    for (int64_t c = 0; c < columns; c += side) {
        for (int64_t r = 0; r < rows; r += side) {
            int64_t row = tl_block_start(r, side, rows), column = tl_block_start(c, side, columns);
            transpose_square(to + row * to_stride + column * itemsize, to_stride,
                             from + column * from_stride + row * itemsize, from_stride, itemsize);
        }
    }
}

/* The structure loads and stores move a few channels between packed pixels and planes. */
#define MOVE_CHANNELS(n, bits, lanes)                                                              \
    case n * 100 + bits:                                                                           \
        for (int64_t position = 0; position < plane_bytes; position += VECTOR) {                   \
            const int64_t start = tl_block_start(position, VECTOR, plane_bytes);                   \
            uint##bits##_t *packed = (uint##bits##_t *)(pixels + start * n);                       \
            uint##bits##x##lanes##x##n##_t channels;                                               \
            if (to_planes) channels = vld##n##q_u##bits(packed);                                   \
            for (int i = 0; i < n; i++) {                                                          \
                char *plane = planes + i * plane_stride + start;                                   \
                if (to_planes)                                                                     \
                    store(plane, (uint8x16_t)channels.val[i]);                                     \
                else                                                                               \
                    channels.val[i] = (uint##bits##x##lanes##_t)load(plane);                       \
            }                                                                                      \
            if (!to_planes) vst##n##q_u##bits(packed, channels);                                   \
        }                                                                                          \
        return true;

/* Returns false if there is no instruction for such pixels. */
TL_ALWAYS_INLINE bool move_channels(char *planes, int64_t plane_stride, char *pixels,
                                    int64_t pixel_stride, int64_t count, int64_t pixel_count,
                                    int itemsize, bool to_planes) {
    const int64_t plane_bytes = pixel_count * itemsize;
    if (count > MAX_CHANNELS || pixel_stride != count * itemsize || plane_bytes < VECTOR ||
        (uintptr_t)pixels % (unsigned)itemsize)
        return false;
    switch (count * 100 + itemsize * 8) {
        /* clang-format off */
        MOVE_CHANNELS(2, 8, 16) MOVE_CHANNELS(3, 8, 16) MOVE_CHANNELS(4, 8, 16)
        MOVE_CHANNELS(2, 16, 8) MOVE_CHANNELS(3, 16, 8) MOVE_CHANNELS(4, 16, 8)
        MOVE_CHANNELS(2, 32, 4) MOVE_CHANNELS(3, 32, 4)
            /* clang-format on */
            default : return false;
    }
}

static void transpose_neon(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                           int64_t rows, int64_t columns, int itemsize) {
    if (rows * itemsize >= VECTOR && columns * itemsize >= VECTOR) {
        TL_FOR_ITEMSIZE(itemsize, transpose_squares, to, to_stride, from, from_stride, rows,
                        columns)
    } else if (!move_channels(to, to_stride, (char *)from, from_stride, rows, columns, itemsize,
                              true) &&
               !move_channels((char *)from, from_stride, to, to_stride, columns, rows, itemsize,
                              false)) {
        tl_transpose_portable(to, to_stride, from, from_stride, rows, columns, itemsize);
    }
}

void tl_install_transpose_neon(tl_kernel_table *table) { table->transpose = transpose_neon; }
#endif
