/* Parses rows of plain numbers with AVX2. */
#include "kernels/numbers_loop.h"
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>

enum { LANES = 16 };

/* What to do with a run of digits that may have a mark in it. */
typedef struct {
    _Alignas(2 *
             LANES) int8_t shuffle[LANES]; /* drops the mark, and aligns the rest to the right */
    double divisors[2];                    /* for either sign */
} digit_plan;

/* By the run's length, and by how many digits come before any mark. */
static digit_plan plans[LANES][LANES];

static digit_plan make_plan(int length, int whole) {
    digit_plan plan = {.divisors = {1}};
    memset(plan.shuffle, -1, LANES);
    for (int from = length - 1, lane = LANES; from >= 0; from--) {
        if (from != whole) plan.shuffle[--lane] = (int8_t)from;
        if (from > whole) plan.divisors[0] *= 10;
    }
    plan.divisors[1] = -plan.divisors[0];
    return plan;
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

typedef struct {
    __m128i halves; /* two 32-bit numbers: the leading digits, and the last eight */
    unsigned whole;
} digit_run;

/* True if the first `length` characters, fewer than LANES, are digits with at most one mark after
 * the first. Unless `is_cut`, what follows them is neither. */
TL_AVX2 TL_ALWAYS_INLINE bool read_run(const char *start, uint64_t length, int mark, bool is_cut,
                                       digit_run *run) {
    const __m128i text = _mm_loadu_si128((const __m128i *)start);
    const __m128i digits = _mm_xor_si128(text, _mm_set1_epi8('0'));
    unsigned others = (unsigned)_mm_movemask_epi8(_mm_adds_epu8(digits, _mm_set1_epi8(0x80 - 10)));
    /* With no mark, a digit stands in for it: that is never among the others. */
    unsigned marks = (unsigned)_mm_movemask_epi8(
        _mm_cmpeq_epi8(text, _mm_set1_epi8((char)(mark == TL_NO_MARK ? '0' : mark))));
    if (is_cut) {
        others |= 1U << length;
        marks &= ~(1U << length);
    }
    const unsigned strays = others & (~marks | (others - 1));
    if (others & 1 || (unsigned)__builtin_ctz(strays) != length) return false;

    run->whole = (unsigned)__builtin_ctz(others);
    const __m128i shuffle = _mm_load_si128((const __m128i *)plans[length][run->whole].shuffle);
    __m128i sums = _mm_maddubs_epi16(_mm_shuffle_epi8(digits, shuffle), _mm_set1_epi16(10 + 256));
    sums = _mm_madd_epi16(sums, _mm_set1_epi32(100 + 65536));
    run->halves = _mm_madd_epi16(_mm_packus_epi32(sums, sums), _mm_set1_epi32(10000 + 65536));
    return true;
}

TL_AVX2 static inline uint64_t join_halves(const digit_run *run) {
    const uint64_t halves = (uint64_t)_mm_cvtsi128_si64(run->halves);
    return (halves & UINT32_MAX) * 100000000 + (halves >> 32);
}

/* As repr() and "%.18e" write them: a run, eight more digits, and perhaps an exponent like e-05. */
TL_AVX2 TL_ALWAYS_INLINE bool read_long_real(const char *start, const char *end, int mark,
                                             double *size) {
    int64_t exponent = 0;
    if ((end[-4] | 0x20) == 'e') {
        if (tl_add_exponent(end - 4, &exponent) != end) return false;
        end -= 4;
    }
    const uint64_t length = (uint64_t)(end - 8 - start), tail = tl_load_digits(end - 8);
    digit_run run;
    if (length >= LANES || tl_non_digits(tail) || !read_run(start, length, mark, true, &run))
        return false;
    const uint64_t head = join_halves(&run);
    if (run.whole < length) exponent -= end - start - run.whole - 1;
    return head < tl_tens.whole[TL_WORD_DIGITS - 8] &&
           tl_decimal_estimate(head * 100000000 + tl_join_digits(tail), exponent, size);
}

TL_AVX2 TL_ALWAYS_INLINE bool read_usual_cell(const char *start, const char *end, int mark,
                                              bool is_real, tl_number *to) {
    const uint64_t negative = *start == '-';
    start += negative;
    const uint64_t length = (uint64_t)(end - start);
    if (length >= LANES) {
        double size;
        if (!is_real || !read_long_real(start, end, mark, &size)) return false;
        to->real = tl_with_sign(size, negative);
        return true;
    }
    digit_run run;
    if (!read_run(start, length, mark, false, &run)) return false;
    if (is_real) {
        /* A double holds so few digits exactly, so one division rounds them rightly. */
        const __m128d halves = _mm_cvtepi32_pd(run.halves);
        to->real = (halves[0] * 1e8 + halves[1]) / plans[length][run.whole].divisors[negative];
    } else {
        to->integer = (int64_t)((join_halves(&run) ^ -negative) + negative);
    }
    return true;
}

TL_AVX2 static void read_numbers(tl_number_scan *scan, const tl_number_format *format) {
    tl_numbers_loop(scan, format, find_cell_ends, read_usual_cell);
}

void tl_install_numbers_avx2(tl_kernel_table *table) {
    for (int length = 1; length < LANES; length++)
        for (int whole = 1; whole <= length; whole++)
            plans[length][whole] = make_plan(length, whole);
    table->read_numbers = read_numbers;
}
#endif
