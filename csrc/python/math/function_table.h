/* The one table of elementwise functions: X(name, NumPy's ufunc, inputs, traits, what it gives). */
#ifndef TL_PYTHON_FUNCTION_TABLE_H
#define TL_PYTHON_FUNCTION_TABLE_H

enum {
    TL_SLOW = 1,            /* takes several times as long as moving its operands */
    TL_WIDENS = 2,          /* float16 gives the same bits by way of float32, which is faster */
    TL_COMPARES = 4,        /* a Python number is first rounded as an element would be */
    TL_KEEPS_INTEGERS = 8,  /* as the standard says; NumPy 2.0 gives floats */
    TL_NEEDS_BFLOAT16 = 16, /* it cannot go by way of float32 */
    TL_MAY_RAISE = 32,      /* its integer loops refuse a negative second input */
    TL_CHOOSES = 64         /* where(): the ufunc only promotes the last two inputs */
};

/* clang-format off */
#define TL_EACH_FUNCTION(X) \
    X(abs, absolute, 1, 0, "The absolute value, or magnitude.") \
    X(acos, arccos, 1, TL_SLOW, "The inverse cosine.") \
    X(acosh, arccosh, 1, TL_SLOW, "The inverse hyperbolic cosine.") \
    X(add, add, 2, TL_WIDENS, "x1 + x2.") \
    X(asin, arcsin, 1, TL_SLOW, "The inverse sine.") \
    X(asinh, arcsinh, 1, TL_SLOW, "The inverse hyperbolic sine.") \
    X(atan, arctan, 1, TL_SLOW, "The inverse tangent.") \
    X(atan2, arctan2, 2, TL_SLOW, "The angle of the point whose y is x1 and whose x is x2.") \
    X(atanh, arctanh, 1, TL_SLOW, "The inverse hyperbolic tangent.") \
    X(bitwise_and, bitwise_and, 2, 0, "x1 & x2.") \
    X(bitwise_invert, invert, 1, 0, "~x.") \
    X(bitwise_left_shift, left_shift, 2, 0, "x1 << x2.") \
    X(bitwise_or, bitwise_or, 2, 0, "x1 | x2.") \
    X(bitwise_right_shift, right_shift, 2, 0, "x1 >> x2.") \
    X(bitwise_xor, bitwise_xor, 2, 0, "x1 ^ x2.") \
    X(ceil, ceil, 1, TL_KEEPS_INTEGERS | TL_WIDENS, "The least whole number that is not below x.") \
    X(conj, conjugate, 1, 0, "The complex conjugate.") \
    X(copysign, copysign, 2, 0, "The magnitude of x1 with the sign of x2.") \
    X(cos, cos, 1, TL_SLOW, "The cosine.") \
    X(cosh, cosh, 1, TL_SLOW, "The hyperbolic cosine.") \
    X(divide, divide, 2, TL_WIDENS, "x1 / x2.") \
    X(equal, equal, 2, TL_COMPARES | TL_WIDENS, "x1 == x2.") \
    X(exp, exp, 1, TL_SLOW, "e to the power of x.") \
    X(expm1, expm1, 1, TL_SLOW, "exp(x) - 1, accurate near 0.") \
    X(floor, floor, 1, TL_KEEPS_INTEGERS | TL_WIDENS, "The greatest whole number not above x.") \
    X(floor_divide, floor_divide, 2, TL_SLOW | TL_WIDENS, "x1 // x2.") \
    X(greater, greater, 2, TL_COMPARES | TL_WIDENS, "x1 > x2.") \
    X(greater_equal, greater_equal, 2, TL_COMPARES | TL_WIDENS, "x1 >= x2.") \
    X(hypot, hypot, 2, TL_SLOW, "sqrt(x1**2 + x2**2), without needless overflow.") \
    X(isfinite, isfinite, 1, 0, "True where x is neither infinite nor NaN.") \
    X(isinf, isinf, 1, 0, "True where x is infinite.") \
    X(isnan, isnan, 1, 0, "True where x is NaN.") \
    X(less, less, 2, TL_COMPARES | TL_WIDENS, "x1 < x2.") \
    X(less_equal, less_equal, 2, TL_COMPARES | TL_WIDENS, "x1 <= x2.") \
    X(log, log, 1, TL_SLOW, "The natural logarithm.") \
    X(log10, log10, 1, TL_SLOW, "The logarithm to base 10.") \
    X(log1p, log1p, 1, TL_SLOW, "log(1 + x), accurate near 0.") \
    X(log2, log2, 1, TL_SLOW, "The logarithm to base 2.") \
    X(logaddexp, logaddexp, 2, TL_SLOW, "log(exp(x1) + exp(x2)), without needless overflow.") \
    X(logical_and, logical_and, 2, 0, "True where neither is zero.") \
    X(logical_not, logical_not, 1, 0, "True where x is zero.") \
    X(logical_or, logical_or, 2, 0, "True where either is not zero.") \
    X(logical_xor, logical_xor, 2, 0, "True where exactly one is not zero.") \
    X(maximum, maximum, 2, 0, "The greater of the two, or NaN if either is.") \
    X(minimum, minimum, 2, 0, "The lesser of the two, or NaN if either is.") \
    X(multiply, multiply, 2, TL_WIDENS, "x1 * x2.") \
    X(negative, negative, 1, 0, "-x.") \
    X(nextafter, nextafter, 2, TL_SLOW | TL_NEEDS_BFLOAT16, "The float after x1, towards x2.") \
    X(not_equal, not_equal, 2, TL_COMPARES | TL_WIDENS, "x1 != x2.") \
    X(positive, positive, 1, 0, "+x.") \
    X(pow, power, 2, TL_SLOW | TL_MAY_RAISE, "x1 to the power of x2.") \
    X(reciprocal, reciprocal, 1, TL_WIDENS, "1 / x.") \
    X(remainder, remainder, 2, TL_SLOW | TL_WIDENS, "x1 % x2, which has the sign of x2.") \
    X(sign, sign, 1, 0, "x / abs(x), or 0.") \
    X(signbit, signbit, 1, 0, "True where the sign bit is set.") \
    X(sin, sin, 1, TL_SLOW, "The sine.") \
    X(sinh, sinh, 1, TL_SLOW, "The hyperbolic sine.") \
    X(sqrt, sqrt, 1, TL_WIDENS, "The square root.") \
    X(square, square, 1, TL_WIDENS, "x * x.") \
    X(subtract, subtract, 2, TL_WIDENS, "x1 - x2.") \
    X(tan, tan, 1, TL_SLOW, "The tangent.") \
    X(tanh, tanh, 1, TL_SLOW, "The hyperbolic tangent.") \
    X(trunc, trunc, 1, TL_KEEPS_INTEGERS | TL_WIDENS, "The whole part of x.") \
    /* The package's clip(), round() and where() are built on these. */ \
    X(clip, clip, 3, 0, "x1, brought within x2 and x3.") \
    X(rint, rint, 1, TL_WIDENS, "The nearest whole number, with ties to even.") \
    X(where, maximum, 3, TL_CHOOSES, "x2 where x1 is true, else x3.")
/* clang-format on */

#define TL_FUNCTION_NUMBER(name, ...) TL_FN_##name,
typedef enum { TL_EACH_FUNCTION(TL_FUNCTION_NUMBER) TL_FUNCTION_COUNT } tl_py_function;

#endif
