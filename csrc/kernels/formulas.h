/* The elementwise operations that have kernels of their own. Operands are contiguous, the result
 * comes last, and it may be one of the inputs. Those that compare floats may raise FE_INVALID. */
#ifndef TL_KERNELS_FORMULAS_H
#define TL_KERNELS_FORMULAS_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/elements.h"

typedef enum {
    /* Of float16 or bfloat16, computed in float32. One input may be a scalar, which beside bfloat16
     * is a float32. */
    TL_OP_ADD,
    TL_OP_SUBTRACT,
    TL_OP_MULTIPLY,
    TL_OP_DIVIDE,
    /* Of float16 or bfloat16. A NaN wins. Of two zeros, float16 takes the first and bfloat16 the
     * second, as NumPy does for float16 and float32. */
    TL_OP_MAXIMUM,
    TL_OP_MINIMUM,
    TL_OP_NEGATIVE, /* of the same two */
    TL_OP_ABSOLUTE,
    TL_OP_CHOOSE,     /* where(bools, x, y), of any dtype */
    TL_OP_CLIP,       /* of integers or floats, between two scalars */
    TL_OP_NAN_TO_NUM, /* of floats. The parameters replace NaN, infinity and minus infinity */
    /* The rest are of float32 or float64. */
    TL_OP_SIGN,
    TL_OP_ROUND,         /* rint(x * p) / p, for the parameter p */
    TL_OP_ROUND_TO_TENS, /* rint(x / p) * p */
    TL_OP_IS_CLOSE       /* gives bools. The parameters are rtol, atol, and 1 if NaN equals NaN */
} tl_operation;

enum { TL_MOST_PARAMETERS = 3 };

typedef struct {
    tl_operation operation;
    tl_dtype dtype;
    unsigned scalars; /* a bit for each input that is one value for all elements */
    _Alignas(double) char parameters[TL_MOST_PARAMETERS][sizeof(double)]; /* each of `dtype` */
} tl_formula;

typedef void tl_formula_kernel(const tl_formula *formula, char *const *data, int64_t count);

/* Computes leading elements for as long as they are ordinary, and returns how many. */
typedef int64_t tl_partial_kernel(char *to, const char *from, int64_t count);

#endif
