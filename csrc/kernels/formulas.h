/* The elementwise operations that have kernels of their own. Operands are contiguous, the result
 * comes last, and it may be one of the inputs. Those that compare floats may raise FE_INVALID. */
#ifndef TL_KERNELS_FORMULAS_H
#define TL_KERNELS_FORMULAS_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/elements.h"

typedef enum {
    /* Of float16 or bfloat16, computed in float32. One of two inputs may be a scalar, which beside
     * bfloat16 is a float32. The first four also serve tl_rows. */
    TL_OP_ADD,
    TL_OP_SUBTRACT,
    TL_OP_MULTIPLY,
    TL_OP_DIVIDE,
    TL_OP_SQUARE,
    TL_OP_SQRT,
    TL_OP_FLOOR,
    TL_OP_CEIL,
    TL_OP_TRUNC,
    TL_OP_RINT,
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

static inline bool tl_is_half_arithmetic(tl_operation operation) {
    return operation < TL_OP_MAXIMUM;
}

static inline int tl_inputs_of(tl_operation operation) {
    if (operation == TL_OP_CHOOSE || operation == TL_OP_CLIP) return 3;
    const bool is_extreme = operation == TL_OP_MAXIMUM || operation == TL_OP_MINIMUM;
    return operation <= TL_OP_DIVIDE || is_extreme || operation == TL_OP_IS_CLOSE ? 2 : 1;
}

enum { TL_MOST_PARAMETERS = 3 };

typedef struct {
    tl_operation operation;
    tl_dtype dtype;
    unsigned scalars; /* a bit for each input that is one value for all elements */
    _Alignas(double) char parameters[TL_MOST_PARAMETERS][sizeof(double)]; /* each of `dtype` */
} tl_formula;

typedef void tl_formula_kernel(const tl_formula *formula, char *const *data, int64_t count);

enum { TL_LEAST_ROW_BYTES = 32 };

/* Up to TL_OP_DIVIDE of float32 or float64, or up to TL_OP_MULTIPLY of integers of those sizes.
 * Each row is contiguous, except that one input may have a single value for it. */
typedef struct {
    tl_operation operation;
    tl_dtype dtype;
    int64_t count, nbytes;
    char *to;
    const char *x, *y;
    int64_t to_stride, x_stride, y_stride;
    bool is_x_single, is_y_single;
} tl_rows;

/* Functions of floats for which NumPy's loop is the portable version. */
typedef enum {
    TL_PARTIAL_EXP,
    TL_PARTIAL_LOG,
    TL_PARTIAL_SQRT,
    TL_PARTIAL_POWER,
    TL_PARTIAL_REMAINDER,
    TL_PARTIAL_FLOOR_DIVIDE,
    TL_PARTIAL_COUNT
} tl_partial_operation;

typedef struct {
    char *to;
    const char *x, *y;
    bool is_y_single;
    int64_t count; /* at least 1 */
} tl_operands;

/* Computes leading elements for as long as they are ordinary, and returns how many. */
typedef int64_t tl_partial_kernel(tl_operands operands);

#endif
