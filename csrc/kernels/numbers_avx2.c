#include "kernels/numbers_loop.h"
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>

enum { LANES = 16 };

/* By a number's length and the place of its mark: the shuffle that drops the mark and aligns the
 * digits to the right, and what to divide them by for either sign. */
static struct {
    _Alignas(2 * LANES) int8_t shuffle[LANES];
    double divisors[2];
} plans[LANES][LANES];

static void make_plans(void) {
    for (int length = 1; length < LANES; length++) {
        for (int whole = 1; whole <= length; whole++) {
            int8_t *lane = plans[length][whole].shuffle + LANES;
            memset(lane - LANES, -1, LANES);
            double divisor = 1;
            for (int from = length - 1; from >= 0; from--) {
                if (from != whole) *--lane = (int8_t)from;
                if (from > whole) divisor *= 10;
            }
            plans[length][whole].divisors[0] = divisor;
            plans[length][whole].divisors[1] = -divisor;
        }
    }
}

TL_AVX2 static inline uint32_t find_in_half(const char *half, char delimiter) {
    const __m256i bytes = _mm256_loadu_si256((const __m256i *)half);
    const __m256i line_ends = _mm256_or_si256(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8('\n')),
                                              _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8('\r')));
    return (uint32_t)_mm256_movemask_epi8(
        _mm256_or_si256(line_ends, _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(delimiter))));
}

TL_AVX2 static inline uint64_t find_cell_ends(const char *block, char delimiter) {
    return find_in_half(block, delimiter) | (uint64_t)find_in_half(block + 32, delimiter) << 32;
}

/* Up to 15 digits without an exponent. A double holds them exactly, so one division rounds right. */
TL_AVX2 static inline bool read_short_cell(const char *start, const char *end, int mark,
                                           bool is_real, tl_number *to) {
    const uint64_t negative = *start == '-';
    start += negative;
    const uint64_t length = (uint64_t)(end - start);
    if (length >= LANES) return false;
    const __m128i text = _mm_loadu_si128((const __m128i *)start);
    const __m128i digits = _mm_xor_si128(text, _mm_set1_epi8('0'));
    const unsigned others =
        (unsigned)_mm_movemask_epi8(_mm_adds_epu8(digits, _mm_set1_epi8(0x80 - 10)));
    /* With no mark, a digit stands in for it: that is never among the others. */
    const unsigned marks = (unsigned)_mm_movemask_epi8(
        _mm_cmpeq_epi8(text, _mm_set1_epi8((char)(mark == TL_NO_MARK ? '0' : mark))));
    const unsigned strays = is_real ? others & (~marks | (others - 1)) : others;
    if (others & 1 || (unsigned)__builtin_ctz(strays) != length) return false;

    const __auto_type plan = &plans[length][(unsigned)__builtin_ctz(others)];
    __m128i sums = _mm_shuffle_epi8(digits, _mm_load_si128((const __m128i *)plan->shuffle));
    sums = _mm_maddubs_epi16(sums, _mm_set1_epi16(10 + (1 << 8)));
    sums = _mm_madd_epi16(sums, _mm_set1_epi32(100 + (1 << 16)));
    sums = _mm_madd_epi16(_mm_packus_epi32(sums, sums), _mm_set1_epi32(10000 + (1 << 16)));
    if (is_real) {
        const __m128d halves = _mm_cvtepi32_pd(sums);
        to->real = (halves[0] * 1e8 + halves[1]) / plan->divisors[negative];
    } else {
        const uint64_t halves = (uint64_t)_mm_cvtsi128_si64(sums);
        const uint64_t size = (halves & UINT32_MAX) * 100000000 + (halves >> 32);
        to->integer = (int64_t)((size ^ -negative) + negative);
    }
    return true;
}

TL_AVX2 static void read_numbers(tl_number_scan *scan, const tl_number_format *format) {
    if (format->is_real)
        tl_numbers_loop(scan, format, find_cell_ends, read_short_cell, true);
    else
        tl_numbers_loop(scan, format, find_cell_ends, read_short_cell, false);
}

void tl_install_numbers_avx2(tl_kernel_table *table) {
    make_plans();
    table->read_numbers = read_numbers;
}
#endif
