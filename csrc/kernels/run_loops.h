/* Every fold of contiguous runs, as plain C that each instruction set inlines.
 *
 * A compiler may reorder integers as it likes. Floats are given a cache line of lanes, folded in
 * one fixed order, so all sets give the same bits. */
#ifndef TL_KERNELS_RUN_LOOPS_H
#define TL_KERNELS_RUN_LOOPS_H

#include "kernels/fold_loops.h"

#define TL_LANES(In) _Generic((In)0, float: 16, double: 8, default: 1)

/* A loop that does much with each line has too few reads under way to keep memory busy. So it asks
 * for the lines two pages on, past the end of its run too, where the next task goes on. */
TL_ALWAYS_INLINE void tl_prefetch_ahead(const void *now, int64_t nbytes) {
    enum { AHEAD = 8 << 10 };
    for (int64_t at = 0; at < nbytes; at += TL_CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)now + (uintptr_t)(AHEAD + at)));
}

/* Unrolled, the lanes would be scalars that the compiler does not put together again. */
#define TL_EACH_LANE(count) _Pragma("GCC unroll 1") for (int l = 0; l < (count); l++)

#define TL_INTO_LANE(combine, term) lanes[l] = combine(term, lanes[l])
#define TL_INTO_LANE_EXACTLY(combine, term) tl_add_exactly(&lanes[l], &lost[l], term)

#define TL_HALVE_LANES(half, combine, update)                                                      \
    TL_EACH_LANE(half) {                                                                           \
        update(combine, lanes[l + (half)]);                                                        \
        lost[l] += lost[l + (half)];                                                               \
    }

/* Sets `result` from `count` elements at `x`. An exact sum leaves its rounding errors in `lost[0]`.
 */
#define TL_FOLD_RUN(Total, In, start, term, combine, update)                                       \
    enum { L = TL_LANES(In) };                                                                     \
    Total lanes[L];                                                                                \
    double lost[L] __attribute__((unused)) = {0};                                                  \
    TL_EACH_LANE(L) lanes[l] = (start);                                                            \
    const tl_rounds rounds = tl_rounds_of(count, L, sizeof *x);                                    \
    const int64_t apart = rounds.apart;                                                            \
    int64_t i;                                                                                     \
    for (i = 0; i < rounds.count * rounds.step; i += rounds.step) {                                \
        if (rounds.are_neighbours) tl_prefetch_ahead(x + i, 4 * L * sizeof *x);                    \
        TL_EACH_LANE(L) {                                                                          \
            const Total a = term((Total)x[i + l]), b = term((Total)x[i + l + apart]);              \
            const Total c = term((Total)x[i + l + 2 * apart]);                                     \
            const Total d = term((Total)x[i + l + 3 * apart]);                                     \
            const Total ab = combine(a, b), cd = combine(c, d), all = combine(ab, cd);             \
            update(combine, all);                                                                  \
        }                                                                                          \
    }                                                                                              \
    for (i = rounds.count * 4 * L; i + L <= count; i += L) {                                       \
        TL_EACH_LANE(L) {                                                                          \
            const Total a = term((Total)x[i + l]);                                                 \
            update(combine, a);                                                                    \
        }                                                                                          \
    }                                                                                              \
    TL_HALVE_LANES(L >> 1, combine, update)                                                        \
    TL_HALVE_LANES(L >> 2, combine, update)                                                        \
    TL_HALVE_LANES(L >> 3, combine, update)                                                        \
    TL_HALVE_LANES(L >> 4, combine, update)                                                        \
    for (const int l = 0; i < count; i++) {                                                        \
        const Total a = term((Total)x[i]);                                                         \
        update(combine, a);                                                                        \
    }                                                                                              \
    const Total result = lanes[0];

#define TL_EACH_RUN(In, ...)                                                                       \
    for (int64_t j = 0, count = fold->rows; j < fold->width; j++) {                                \
        const In *x = (const In *)(fold->data + j * fold->run_stride);                             \
        __VA_ARGS__;                                                                               \
    }                                                                                              \
    return

#define TL_RUNS(Total, In, start, term, combine, update)                                           \
    TL_EACH_RUN(In, {                                                                              \
        TL_FOLD_RUN(Total, In, start, term, combine, TL_INTO_LANE)                                 \
        update(Total, combine, result);                                                            \
    })

#define TL_EXACT_RUNS(term)                                                                        \
    TL_EACH_RUN(double, {                                                                          \
        TL_FOLD_RUN(double, double, 0, term, TL_PLUS, TL_INTO_LANE_EXACTLY)                        \
        TL_ADD_EXACTLY(double, TL_PLUS, result);                                                   \
        ((double *)extras)[j] += lost[0];                                                          \
    })

#define TL_EXTREME_RUNS(In, combine) TL_RUNS(In, In, x[0], TL_AS_IS, combine, TL_COMBINE_INTO)

/* Sets `i` to the first element that is `result` or NaN. No branch depends on a single element. */
#define TL_FIND(In, result)                                                                        \
    typedef __typeof__(_Generic(result, float: 0, double: INT64_C(0), default: (In)0)) Place;      \
    const Place group = (Place)(sizeof(Place) == 1 ? 64 : 1024);                                   \
    int64_t i;                                                                                     \
    Place place = group;                                                                           \
    for (i = 0; i < count && place == group; i += place) {                                         \
        const Place size = count - i < (int64_t)group ? (Place)(count - i) : group;                \
        for (Place l = 0; l < size; l++) {                                                         \
            const Place here = ((x[i + l] == (result)) | !TL_IS_NUMBER(x[i + l])) ? l : group;     \
            place = here < place ? here : place;                                                   \
        }                                                                                          \
    }                                                                                              \
    if (i >= count) i = count - 1 /* another thread has changed the element */

enum { TL_SEARCH_BYTES = 8 << 10 };

/* Finds each block's extreme at full speed, and then its position in the best block alone. */
#define TL_POSITION_RUNS(In, combine, replaces)                                                    \
    TL_EACH_RUN(In, {                                                                              \
        const int64_t block =                                                                      \
            (TL_LANES(In) > 1 ? TL_SEARCH_BYTES : TL_LEAST_QUARTERED_BYTES) / sizeof(In);          \
        const In *const run = x;                                                                   \
        In best = ((In *)totals)[j];                                                               \
        int64_t best_start = -1;                                                                   \
        for (int64_t done = 0; done < fold->rows; done += count, x += count) {                     \
            count = fold->rows - done < block ? fold->rows - done : block;                         \
            TL_FOLD_RUN(In, In, x[0], TL_AS_IS, combine, TL_INTO_LANE)                             \
            if (!replaces(result, best)) continue;                                                 \
            best = result;                                                                         \
            best_start = done;                                                                     \
        }                                                                                          \
        if (best_start < 0) continue;                                                              \
        x = run + best_start;                                                                      \
        count = fold->rows - best_start < block ? fold->rows - best_start : block;                 \
        TL_FIND(In, best);                                                                         \
        ((In *)totals)[j] = x[i];                                                                  \
        ((int64_t *)extras)[j] = fold->first + best_start + i;                                     \
    })

enum { TL_LEAST_SEARCHED = 16 }; /* fewer elements are compared one by one */

#define TL_SHORT_POSITION_RUNS(In, replaces)                                                       \
    TL_EACH_RUN(In, {                                                                              \
        In best = ((In *)totals)[j];                                                               \
        int64_t where = ((int64_t *)extras)[j];                                                    \
        for (int64_t i = 0; i < count; i++) {                                                      \
            const In value = x[i];                                                                 \
            where ^= (where ^ (fold->first + i)) & -(int64_t)replaces(value, best);                \
            best = replaces(value, best) ? value : best;                                           \
        }                                                                                          \
        ((In *)totals)[j] = best;                                                                  \
        ((int64_t *)extras)[j] = where;                                                            \
    })

TL_ALWAYS_INLINE void tl_run_loops(const tl_fold *restrict fold, void *restrict totals,
                                   void *restrict extras, const double *restrict centers) {
    const tl_dtype dtype = fold->dtype;
    const bool is_short = fold->rows < TL_LEAST_SEARCHED;
    switch (fold->operation) {
    case TL_FOLD_SUM:
        switch (dtype) {
        case TL_FLOAT32: TL_RUNS(double, float, 0, TL_AS_IS, TL_PLUS, TL_COMBINE_INTO);
        case TL_FLOAT64: TL_EXACT_RUNS(TL_AS_IS);
        case TL_UINT8: TL_RUNS(uint32_t, uint8_t, 0, TL_AS_IS, TL_PLUS, TL_ADD_WIDELY);
        default: TL_RUNS(uint64_t, uint64_t, 0, TL_AS_IS, TL_PLUS, TL_COMBINE_INTO);
        }
    case TL_FOLD_SQUARES:
        switch (dtype) {
        case TL_FLOAT32: TL_RUNS(double, float, 0, TL_DEVIATION, TL_PLUS, TL_COMBINE_INTO);
        default: TL_EXACT_RUNS(TL_DEVIATION);
        }
    case TL_FOLD_PRODUCT:
        switch (dtype) {
        case TL_FLOAT32: TL_RUNS(double, float, 1, TL_AS_IS, TL_TIMES, TL_COMBINE_INTO);
        case TL_FLOAT64: TL_RUNS(double, double, 1, TL_AS_IS, TL_TIMES, TL_COMBINE_INTO);
        default: TL_RUNS(uint64_t, uint64_t, 1, TL_AS_IS, TL_TIMES, TL_COMBINE_INTO);
        }
    case TL_FOLD_MIN: TL_FOR_ORDERED_DTYPE(dtype, TL_EXTREME_RUNS, TL_LEAST)
    case TL_FOLD_MAX: TL_FOR_ORDERED_DTYPE(dtype, TL_EXTREME_RUNS, TL_MOST)
    case TL_FOLD_ARGMIN:
        if (is_short) TL_FOR_ORDERED_DTYPE(dtype, TL_SHORT_POSITION_RUNS, TL_IS_LESS)
        TL_FOR_ORDERED_DTYPE(dtype, TL_POSITION_RUNS, TL_LEAST, TL_IS_LESS)
    case TL_FOLD_ARGMAX:
        if (is_short) TL_FOR_ORDERED_DTYPE(dtype, TL_SHORT_POSITION_RUNS, TL_IS_MORE)
        TL_FOR_ORDERED_DTYPE(dtype, TL_POSITION_RUNS, TL_MOST, TL_IS_MORE)
    }
}

#endif
