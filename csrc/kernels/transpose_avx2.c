/* AVX2 shuffles work within 16-byte lanes, so every kernel here handles two lanes side by side. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

enum { LANE = 16, MAX_CHANNELS = 8, ITEMSIZES = 3, CONFLICTING_STRIDE = 512 };

TL_AVX2 TL_ALWAYS_INLINE __m256i load_lanes(const char *low, const char *high) {
    return _mm256_loadu2_m128i((const __m128i *)high, (const __m128i *)low);
}

TL_AVX2 TL_ALWAYS_INLINE void zip(__m256i a, __m256i b, __m256i *pair, int itemsize) {
    switch (itemsize) {
    case 1: pair[0] = _mm256_unpacklo_epi8(a, b), pair[1] = _mm256_unpackhi_epi8(a, b); break;
    case 2: pair[0] = _mm256_unpacklo_epi16(a, b), pair[1] = _mm256_unpackhi_epi16(a, b); break;
    case 4: pair[0] = _mm256_unpacklo_epi32(a, b), pair[1] = _mm256_unpackhi_epi32(a, b); break;
    default: pair[0] = _mm256_unpacklo_epi64(a, b), pair[1] = _mm256_unpackhi_epi64(a, b); break;
    }
}

/* Transposes `side` rows by 2 * `side` columns: zipping the two halves of a square of vectors
 * log2(side) times transposes it. The columns are at `offsets`, or else evenly apart. */
TL_AVX2 TL_ALWAYS_INLINE void transpose_block(char *to, int64_t to_stride, const char *from,
                                              int64_t from_stride, const int64_t *offsets,
                                              int itemsize) {
    const int side = LANE / itemsize;
    __m256i square[LANE], zipped[LANE];
#pragma GCC unroll 16
    for (int i = 0; i < side; i++)
        square[i] = offsets ? load_lanes(from + offsets[i], from + offsets[i + side])
                            : load_lanes(from + i * from_stride, from + (i + side) * from_stride);
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctz((unsigned)side); round++) {
#pragma GCC unroll 8
        for (int i = 0; i < side / 2; i++)
            zip(square[i], square[i + side / 2], &zipped[2 * i], itemsize);
#pragma GCC unroll 16
        for (int i = 0; i < side; i++) square[i] = zipped[i];
    }
#pragma GCC unroll 16
    for (int i = 0; i < side; i++) _mm256_storeu_si256((__m256i *)(to + i * to_stride), square[i]);
}

TL_AVX2 TL_ALWAYS_INLINE void transpose_blocks(char *restrict to, int64_t to_stride,
                                               const char *from, int64_t from_stride,
                                               const int64_t *offsets, int64_t rows,
                                               int64_t columns, int itemsize) {
    const int side = LANE / itemsize;
    for (int64_t c = 0; c < columns; c += 2 * side) {
        int64_t column = tl_block_start(c, 2 * side, columns);
        for (int64_t r = 0; r < rows; r += side) {
            int64_t row = tl_block_start(r, side, rows);
            transpose_block(to + row * to_stride + column * itemsize, to_stride,
                            from + column * from_stride + row * itemsize, from_stride,
                            offsets ? offsets + column : NULL, itemsize);
        }
    }
}

TL_AVX2 __attribute__((nonnull)) static void
gather_columns_avx2(char *to, int64_t to_stride, const char *from, const int64_t *offsets,
                    int64_t rows, int64_t columns, int itemsize) {
    if (rows * itemsize >= LANE && columns * itemsize >= 2 * LANE)
        TL_FOR_ITEMSIZE(itemsize, transpose_blocks, to, to_stride, from, 0, offsets, rows, columns)
    else
        tl_gather_columns_portable(to, to_stride, from, offsets, rows, columns, itemsize);
}

/* Moving a few channels between packed pixels and planes permutes the bytes of `channels` lanes.
 * mask[out][in] selects what output lane `out` takes from input lane `in`. */
typedef struct {
    char mask[MAX_CHANNELS][MAX_CHANNELS][LANE];
} lane_shuffle;

static lane_shuffle to_planes[ITEMSIZES][MAX_CHANNELS + 1], to_pixels[ITEMSIZES][MAX_CHANNELS + 1];

static void prepare_shuffles(int size_class, int channels) {
    const int itemsize = 1 << size_class, select_nothing = 0x80;
    lane_shuffle *planes = &to_planes[size_class][channels];
    lane_shuffle *pixels = &to_pixels[size_class][channels];
    memset(planes, select_nothing, sizeof *planes);
    memset(pixels, select_nothing, sizeof *pixels);
    for (int channel = 0; channel < channels; channel++) {
        for (int planar = 0; planar < LANE; planar++) {
            int packed = (planar / itemsize * channels + channel) * itemsize + planar % itemsize;
            planes->mask[channel][packed / LANE][planar] = (char)(packed % LANE);
            pixels->mask[packed / LANE][channel][packed % LANE] = (char)planar;
        }
    }
}

/* Where one side of a shuffle keeps lane `i` of step `s`: at i * lane_stride + s * step_stride. */
typedef struct {
    int64_t lane_stride, step_stride;
} lane_layout;

TL_AVX2 TL_ALWAYS_INLINE void shuffle_steps(char *restrict to, lane_layout target,
                                            const char *restrict from, lane_layout source,
                                            int64_t plane_bytes, const lane_shuffle *shuffle,
                                            int channels) {
    for (int64_t position = 0; position < plane_bytes; position += 2 * LANE) {
        int64_t start = tl_block_start(position, 2 * LANE, plane_bytes);
        const char *in = from + start * (source.step_stride / LANE);
        char *out = to + start * (target.step_stride / LANE);
        __m256i lanes[MAX_CHANNELS];
        for (int i = 0; i < channels; i++, in += source.lane_stride)
            lanes[i] = load_lanes(in, in + source.step_stride);
        for (int o = 0; o < channels; o++, out += target.lane_stride) {
            __m256i merged = _mm256_setzero_si256();
            for (int i = 0; i < channels; i++) {
                __m128i mask = _mm_loadu_si128((const __m128i *)shuffle->mask[o][i]);
                merged |= _mm256_shuffle_epi8(lanes[i], _mm256_broadcastsi128_si256(mask));
            }
            _mm256_storeu2_m128i((__m128i *)(out + target.step_stride), (__m128i *)out, merged);
        }
    }
}

TL_AVX2 static void shuffle_channels(char *to, lane_layout target, const char *from,
                                     lane_layout source, int64_t plane_bytes,
                                     const lane_shuffle *shuffle, int channels) {
    switch (channels) {
    case 2: shuffle_steps(to, target, from, source, plane_bytes, shuffle, 2); break;
    case 3: shuffle_steps(to, target, from, source, plane_bytes, shuffle, 3); break;
    case 4: shuffle_steps(to, target, from, source, plane_bytes, shuffle, 4); break;
    default: shuffle_steps(to, target, from, source, plane_bytes, shuffle, channels); break;
    }
}

/* Wider items are as quick to move one by one. */
static bool is_packed_pixels(int64_t channels, int64_t pixels, int64_t stride, int itemsize) {
    return itemsize < 1 << ITEMSIZES && channels >= 2 && channels <= MAX_CHANNELS &&
           stride == channels * itemsize && pixels * itemsize >= 2 * LANE;
}

/* Items that fill a lane are quicker to copy row by row, unless their columns lie so that they
 * evict each other from the cache. */
static bool gains_from_blocks(int64_t from_stride, int itemsize) {
    return itemsize < LANE || from_stride % CONFLICTING_STRIDE == 0;
}

TL_AVX2 static void transpose_avx2(char *to, int64_t to_stride, const char *from,
                                   int64_t from_stride, int64_t rows, int64_t columns,
                                   int itemsize) {
    const int size_class = __builtin_ctz((unsigned)itemsize);
    if (gains_from_blocks(from_stride, itemsize) && rows * itemsize >= LANE &&
        columns * itemsize >= 2 * LANE) {
        TL_FOR_ITEMSIZE(itemsize, transpose_blocks, to, to_stride, from, from_stride, NULL, rows,
                        columns)
    } else if (is_packed_pixels(rows, columns, from_stride, itemsize)) {
        shuffle_channels(to, (lane_layout){to_stride, LANE}, from, (lane_layout){LANE, rows * LANE},
                         columns * itemsize, &to_planes[size_class][rows], (int)rows);
    } else if (is_packed_pixels(columns, rows, to_stride, itemsize)) {
        shuffle_channels(to, (lane_layout){LANE, columns * LANE}, from,
                         (lane_layout){from_stride, LANE}, rows * itemsize,
                         &to_pixels[size_class][columns], (int)columns);
    } else {
        tl_transpose_portable(to, to_stride, from, from_stride, rows, columns, itemsize);
    }
}

void tl_install_transpose_avx2(tl_kernel_table *table) {
    for (int size_class = 0; size_class < ITEMSIZES; size_class++)
        for (int channels = 2; channels <= MAX_CHANNELS; channels++)
            prepare_shuffles(size_class, channels);
    table->transpose = transpose_avx2;
    table->gather_columns = gather_columns_avx2;
}
#endif
