/* The partial kernels that float32 and float64 share. The file that includes this defines `real`,
 * its AVX2 `vector`, and V(name) for that vector's intrinsics. */
#ifndef TL_KERNELS_MATH_LOOPS_H
#define TL_KERNELS_MATH_LOOPS_H

#include <math.h>

#include "kernels/variants.h"

/* Or clang would compare in ways that make a NaN raise a flag. */
#ifdef __clang__
#pragma clang fp exceptions(maytrap)
#endif

enum { WIDTH = sizeof(vector) / sizeof(real), IS_DOUBLE = WIDTH == 4 };

#define ALL(value) V(set1)((real)(value))

/* The coefficients start with the highest power. */
#define POLYNOMIAL(x, ...)                                                                         \
    polynomial(x, (const real[]){__VA_ARGS__}, sizeof((real[]){__VA_ARGS__}) / sizeof(real))

TL_FMA TL_ALWAYS_INLINE vector polynomial(vector x, const real *coefficients, int count) {
    vector sum = ALL(coefficients[0]);
    for (int i = 1; i < count; i++) sum = V(fmadd)(sum, x, ALL(coefficients[i]));
    return sum;
}

TL_FMA TL_ALWAYS_INLINE vector load(const char *data, int64_t i) {
    return V(loadu)((const real *)data + i);
}

TL_FMA TL_ALWAYS_INLINE vector magnitude(vector x) { return V(andnot)(ALL(-0.0), x); }
TL_FMA TL_ALWAYS_INLINE vector sign_of(vector x) { return V (and)(ALL(-0.0), x); }
TL_FMA TL_ALWAYS_INLINE vector is_zero(vector x) { return V(cmp)(x, ALL(0), _CMP_EQ_OQ); }
TL_FMA TL_ALWAYS_INLINE bool all(vector mask) { return V(movemask)(mask) == (1 << WIDTH) - 1; }

TL_FMA TL_ALWAYS_INLINE vector is_within(vector x, vector least, vector most) {
    return V (and)(V(cmp)(x, least, _CMP_GE_OQ), V(cmp)(x, most, _CMP_LE_OQ));
}

TL_FMA static int64_t square_roots(tl_operands o) {
    int64_t i = 0;
    for (; i + WIDTH <= o.count; i += WIDTH) V(storeu)((real *)o.to + i, V(sqrt)(load(o.x, i)));
    return i;
}

/* The rounded quotient may be one too high, which shows in the sign of what is left. */
TL_FMA TL_ALWAYS_INLINE int64_t divide(tl_operands o, bool wants_rest) {
    const vector least = ALL(0x1p-40), most = ALL(0x1p40),
                 most_times = ALL(IS_DOUBLE ? 0x1p50 : 0x1p21);
    int64_t i = 0;
    for (; i + WIDTH <= o.count; i += WIDTH) {
        const vector x = load(o.x, i), y = o.is_y_single ? ALL(*(const real *)o.y) : load(o.y, i);
        if (!all(is_within(magnitude(y), least, most)) ||
            !all(V(or)(is_within(magnitude(x), least, magnitude(y) * most_times), is_zero(x))))
            break;
        vector times = V(floor)(x / y);
        const vector left = V(xor)(V(fnmadd)(times, y, x), sign_of(y));
        times -= V (and)(V(cmp)(left, ALL(0), _CMP_LT_OQ), ALL(1));
        const vector rest = V(or)(magnitude(V(fnmadd)(times, y, x)), sign_of(y));
        V(storeu)((real *)o.to + i, wants_rest ? rest : times);
    }
    return i;
}

TL_FMA static int64_t remainders(tl_operands o) { return divide(o, true); }
TL_FMA static int64_t floor_quotients(tl_operands o) { return divide(o, false); }

/* NumPy leaves some functions to the C library, one element at a time. Those of glibc and musl err
 * by little more than half of the last place, so they give the nearest float unless the true value
 * lies very near the middle of two. We compute more bits than fit, and ask the library only then.
 */
static bool can_stand_in_for_libm(void) {
#ifdef __linux__
    return !__builtin_cpu_supports("avx512f"); /* there NumPy has loops of its own */
#else
    return false; /* another C library may err by more */
#endif
}

/* What the library gives is one of these two. */
typedef struct {
    vector above, below;
} bounds;

/* Of `high + low`. `margin` is the library's relative error before it rounds, and our own. */
TL_FMA TL_ALWAYS_INLINE bounds rounded_both_ways(vector high, vector low, vector margin) {
    return (bounds){high + V(fmadd)(high, margin, low), high + V(fnmadd)(high, margin, low)};
}

/* `estimate` returns false for a vector that has an unusual element. */
TL_FMA TL_ALWAYS_INLINE int64_t as_libm(tl_operands o,
                                        bool (*estimate)(vector x, const void *plan, bounds *found),
                                        real (*ask)(real x, const void *plan), const void *plan) {
    enum { BLOCK = 512 };
    int64_t done = 0;
    for (int64_t i = BLOCK; i == BLOCK; done += i) {
        real inputs[BLOCK], *results = (real *)o.to + done; /* which may overwrite the source */
        uint64_t unsure[BLOCK / WIDTH / 8] = {0};           /* a byte for each vector */
        const int64_t end = o.count - done < BLOCK ? o.count - done : BLOCK;
        for (i = 0; i + WIDTH <= end; i += WIDTH) {
            const vector x = load(o.x, done + i);
            bounds found;
            if (!estimate(x, plan, &found)) break;
            V(storeu)(inputs + i, x);
            V(storeu)(results + i, found.above);
            ((uint8_t *)unsure)[(uint64_t)i / WIDTH] =
                (uint8_t)V(movemask)(V(cmp)(found.above, found.below, _CMP_NEQ_OQ));
        }
        for (int64_t first = 0; first < i; first += 8 * WIDTH) {
            for (uint64_t bits = unsure[first / WIDTH / 8]; bits; bits &= bits - 1) {
                const int bit = __builtin_ctzll(bits);
                const int64_t at = first + bit / 8 * WIDTH + bit % 8;
                results[at] = ask(inputs[at], plan);
            }
        }
    }
    return done;
}

/* A power whose exponent is a multiple of a half. */
typedef struct {
    real exponent, least, most, margin;
    int multiplications;
    bool takes_root;
} power_plan;

TL_FMA static inline bool estimate_power(vector x, const void *untyped, bounds *found) {
    const power_plan *plan = untyped;
    vector is_ordinary =
        is_within(plan->takes_root ? x : magnitude(x), ALL(plan->least), ALL(plan->most));
    if (!plan->takes_root && plan->exponent > 0) is_ordinary = V(or)(is_ordinary, is_zero(x));
    if (!all(is_ordinary)) return false;
    vector high = x, low = ALL(0);
    if (plan->takes_root) {
        high = V(sqrt)(x);
        low = V(fnmadd)(high, high, x) / (high + high);
    }
    for (int i = 0; i < plan->multiplications; i++) {
        const vector product = high * x;
        low = V(fmadd)(low, x, V(fmsub)(high, x, product));
        high = product;
    }
    if (plan->exponent < 0) {
        const vector inverse = ALL(1) / high;
        low = inverse * V(fnmadd)(inverse, low, V(fnmadd)(inverse, high, ALL(1)));
        high = inverse;
    }
    *found = rounded_both_ways(high, low, ALL(plan->margin));
    found->above = V(or)(found->above, sign_of(high)); /* which a zero has lost */
    return true;
}

static real ask_pow(real x, const void *plan) {
    return _Generic(x, float: powf, double: pow)(x, ((const power_plan *)plan)->exponent);
}

TL_FMA static int64_t powers(tl_operands o) {
    const real y = *(const real *)o.y, size = signbit(y) ? -y : y;
    /* NumPy has short cuts for -1, 0, 0.5, 1 and 2. */
    if (!o.is_y_single || !islessequal(size, 16) || y == -1 || y == 0 || y == 0.5 || y == 1 ||
        y == 2)
        return 0;
    const int halves = (int)(2 * size);
    if ((real)halves != 2 * size) return 0;
    /* Results stay within 2**64 of 1, so nothing underflows. pow errs by 0.511 of the last place,
     * and by up to 0.003 more there. powf's error before it rounds is its exp2's and y times its
     * log2's. */
    const real most = (real)((uint64_t)1 << (128 / (halves < 3 ? 3 : halves)));
    const real margin = (real)(IS_DOUBLE ? 0.015 * 0x1p-52 : (1 + 0.7 * size) * 0x1p-33);
    const power_plan plan = {y, 1 / most, most, margin, (halves - 1) / 2, halves % 2};
    return as_libm(o, estimate_power, ask_pow, &plan);
}

static void install_shared(tl_partial_kernel **kernels) {
    kernels[TL_PARTIAL_SQRT] = square_roots;
    kernels[TL_PARTIAL_REMAINDER] = remainders;
    kernels[TL_PARTIAL_FLOOR_DIVIDE] = floor_quotients;
    if (can_stand_in_for_libm()) kernels[TL_PARTIAL_POWER] = powers;
}

#endif
