#include "io/csv_values.h"

#include <math.h>

#include "core/layout.h"
#include "kernels/digits.h"

/* An exponent beyond this overflows or underflows however many digits a row holds. */
static const int64_t EXPONENT_CAP = INT64_C(1) << 40;

/* In UTF-8, and for the last in Windows-1252. */
static const char *const HARD_SPACES[] = {"\u00a0", "\u202f", "\u2009", "\xa0", NULL};
static const char *const APOSTROPHES[] = {"'", "\u2019", "\x92", NULL};
static const char *const MINUSES[] = {"-", "\u2212", NULL};

typedef struct {
    const char *at, *end;
} text;

static bool take_char(text *rest, int c) {
    const bool found = rest->at < rest->end && *rest->at == c;
    rest->at += found;
    return found;
}

static bool take_any(text *rest, const char *const *choices) {
    for (; *choices; choices++) {
        text ahead = *rest;
        const char *letter = *choices;
        while (*letter && take_char(&ahead, *letter)) letter++;
        if (*letter) continue;
        *rest = ahead;
        return true;
    }
    return false;
}

/* Returns true for a minus. */
static bool take_sign(text *rest) { return !take_char(rest, '+') && take_any(rest, MINUSES); }

static int64_t take_digits(text *rest, tl_decimal *number) {
    const char *start = rest->at;
    while (rest->at < rest->end && tl_is_digit(*rest->at)) tl_decimal_push(number, *rest->at++);
    return rest->at - start;
}

/* `word` is in lower case; the text may be in any. */
static bool is_word(text rest, const char *word) {
    for (; *word; word++)
        if (!take_char(&rest, *word) && !(*word >= 'a' && take_char(&rest, *word - 'a' + 'A')))
            return false;
    return rest.at == rest.end;
}

static bool is_only_hard_spaces(text rest) {
    while (take_any(&rest, HARD_SPACES)) {}
    return rest.at == rest.end;
}

static bool take_separator(text *rest, int mark) {
    if (mark != TL_NO_MARK && take_char(rest, mark == '.' ? ',' : '.')) return true;
    return take_any(rest, HARD_SPACES) || take_any(rest, APOSTROPHES);
}

static bool take_exponent(text *rest, tl_decimal *number) {
    if (!take_char(rest, 'e') && !take_char(rest, 'E')) return true;
    const bool negative = take_sign(rest);
    const char *start = rest->at;
    int64_t size = 0;
    while (rest->at < rest->end && tl_is_digit(*rest->at))
        size = tl_min(10 * size + *rest->at++ - '0', EXPONENT_CAP);
    number->exponent += negative ? -size : size;
    return rest->at > start;
}

/* True if all of the text is a finite number without a sign. */
static bool read_magnitude(text rest, int mark, tl_decimal *number) {
    number->count = 0;
    number->exponent = 0;
    const int64_t leading = take_digits(&rest, number);
    const bool may_group = leading >= 1 && leading <= 3 && number->count == leading;
    bool grouped = false;
    while (may_group && !is_only_hard_spaces(rest) && take_separator(&rest, mark)) {
        if (take_digits(&rest, number) != 3) return false;
        grouped = true;
    }
    const int64_t places = take_char(&rest, mark) ? take_digits(&rest, number) : 0;
    number->exponent -= places;
    return leading + places > 0 && (grouped || take_exponent(&rest, number)) &&
           is_only_hard_spaces(rest);
}

static text text_of(const tl_csv_cell *cell) {
    text whole = {cell->start, cell->end};
    while (take_any(&whole, HARD_SPACES)) {}
    return whole;
}

static bool is_missing(text whole) {
    if (whole.at == whole.end || (whole.end - whole.at == 2 && memcmp(whole.at, "NA", 2) == 0))
        return true;
    if (is_word(whole, "n/a") || is_word(whole, "#n/a")) return true;
    take_sign(&whole);
    return is_word(whole, "nan");
}

static bool is_infinity(text rest) { return is_word(rest, "inf") || is_word(rest, "infinity"); }

static bool is_truth(text whole) { return is_word(whole, "true") || is_word(whole, "false"); }

tl_csv_range tl_csv_range_of(tl_dtype dtype) {
    const uint64_t ones = UINT64_MAX >> (64 - 8 * tl_itemsize(dtype));
    if (tl_dtypes[dtype].kind == 'i') return (tl_csv_range){-(int64_t)(ones / 2) - 1, ones / 2};
    return (tl_csv_range){0, dtype == TL_BOOL ? 1 : ones};
}

static tl_csv_problem to_integer(const tl_decimal *number, bool negative, tl_dtype dtype,
                                 int64_t *result) {
    if (!tl_decimal_is_whole(number)) return TL_CSV_NOT_WHOLE;
    const tl_csv_range range = tl_csv_range_of(dtype);
    uint64_t size;
    if (!tl_decimal_to_integer(number, &size) ||
        size > (negative ? -(uint64_t)range.lowest : range.highest))
        return TL_CSV_OUT_OF_RANGE;
    *result = (int64_t)(negative ? -size : size);
    return TL_CSV_FINE;
}

tl_csv_problem tl_csv_read_value(const tl_csv_cell *cell, int mark, tl_dtype dtype,
                                 tl_number *value) {
    const text whole = text_of(cell);
    text rest = whole;
    const bool negative = take_sign(&rest);
    const double sign = negative ? -1 : 1;
    if (is_missing(whole)) {
        value->real = copysign(NAN, sign);
        return TL_CSV_MISSING;
    }
    tl_decimal number;
    if (read_magnitude(rest, mark, &number)) {
        if (!tl_csv_is_real(dtype)) return to_integer(&number, negative, dtype, &value->integer);
        value->real = copysign(tl_decimal_to_double(&number), sign);
        return TL_CSV_FINE;
    }
    if (is_infinity(rest)) {
        value->real = copysign(INFINITY, sign);
        return tl_csv_is_real(dtype) ? TL_CSV_FINE : TL_CSV_OUT_OF_RANGE;
    }
    if (tl_csv_is_real(dtype))
        value->real = is_word(whole, "true");
    else
        value->integer = is_word(whole, "true");
    return is_truth(whole) ? TL_CSV_FINE : TL_CSV_NOT_A_NUMBER;
}

static bool stands_for_no_value(text whole) {
    if (is_missing(whole)) return true;
    const bool is_spreadsheet_error = *whole.at == '#' && whole.end - whole.at <= 10 &&
                                      (whole.end[-1] == '!' || whole.end[-1] == '?');
    return is_spreadsheet_error || is_word(whole, "null") || is_word(whole, "none");
}

tl_csv_kind tl_csv_kind_of(const tl_csv_cell *cell) {
    const int64_t size = cell->end - cell->start;
    if (size == 0) return TL_CELL_EMPTY;
    if (cell->runaway) return TL_CELL_RUNAWAY;
    const bool may_be_thousands = size >= 5 && cell->start[size - 4] == '.';
    double unused;
    const char *end = tl_read_real(cell->start, '.', &unused);
    if (end && end == cell->end && !may_be_thousands)
        return memchr(cell->start, '.', (size_t)size) ? TL_CELL_POINT : TL_CELL_UNMARKED;

    const text whole = text_of(cell);
    text rest = whole;
    take_sign(&rest);
    tl_decimal number;
    if (read_magnitude(rest, TL_NO_MARK, &number) || is_infinity(rest)) return TL_CELL_UNMARKED;
    /* A comma at either end is a delimiter that was not taken for one. */
    const bool with_point = read_magnitude(rest, '.', &number),
               with_comma = *cell->start != ',' && cell->end[-1] != ',' &&
                            read_magnitude(rest, ',', &number);
    if (with_point && with_comma)
        return memchr(cell->start, '.', (size_t)size) ? TL_CELL_POINT_OR_THOUSANDS
                                                      : TL_CELL_COMMA_OR_THOUSANDS;
    if (with_point || with_comma) return with_point ? TL_CELL_POINT : TL_CELL_COMMA;
    if (stands_for_no_value(whole)) return TL_CELL_NO_VALUE;
    return is_truth(whole) ? TL_CELL_TRUTH : TL_CELL_TEXT;
}
