#include "core/functions.h"

#include <fenv.h>
#include <float.h>
#include <stdatomic.h>
#include <string.h>

#include "core/copy_tiles.h"

enum {
    BLOCK_BYTES = 2 << 10, /* on the stack, since a small call has no scratch space */
    UNUSUAL_RUN = 128,     /* elements; an unusual one seldom comes alone */
    TABLE_COST = 4
};

static void contiguous_line(char **data, const int64_t *count, const int64_t *strides,
                            void *untyped) {
    const tl_loop_context *context = untyped;
    const tl_function *inner = &context->inner;
    const int last = inner->inputs;
    int64_t steps[TL_MAX_OPERANDS] = {0}, most = *count;
    for (int i = 0; i <= last; i++) {
        if (context->formula.scalars >> i & 1) continue;
        steps[i] = tl_itemsize(inner->dtypes[i]);
        if (strides[i] != steps[i]) most = tl_min(most, BLOCK_BYTES >> __builtin_ctzll(steps[i]));
    }
    _Alignas(TL_CACHE_LINE) char staged[TL_MAX_OPERANDS][BLOCK_BYTES];
    char *at[TL_MAX_OPERANDS];
    for (int64_t done = 0; done < *count; done += most) {
        const int64_t block = tl_min(most, *count - done);
        for (int i = 0; i <= last; i++) {
            char *own = data[i] + done * strides[i];
            at[i] = strides[i] == steps[i] || !steps[i] ? own : staged[i];
            if (at[i] == own || i == last) continue;
            if (strides[i])
                tl_kernels.copy_strided(at[i], steps[i], own, strides[i], block, (int)steps[i]);
            else if (!done)
                tl_kernels.fill(at[i], own, block, (int)steps[i], false);
        }
        inner->loop(at, &block, steps, inner->context);
        if (at[last] == staged[last])
            tl_kernels.copy_strided(data[last] + done * strides[last], strides[last], at[last],
                                    steps[last], block, (int)steps[last]);
    }
}

static tl_function around(tl_loop_context *context, tl_inner_loop *loop) {
    tl_function function = context->inner;
    function.loop = loop;
    function.context = context;
    return function;
}

tl_function tl_contiguous_function(tl_loop_context *context, tl_function inner) {
    *context = (tl_loop_context){.inner = inner};
    return around(context, contiguous_line);
}

static void formula_line(char **data, const int64_t *count, const int64_t *strides, void *context) {
    (void)strides;
    const tl_formula *formula = context;
    const bool is_arithmetic = tl_is_half_arithmetic(formula->operation);
    (is_arithmetic ? tl_kernels.half_arithmetic : tl_kernels.formula)(formula, data, *count);
}

tl_function tl_formula_function(tl_loop_context *context, tl_formula formula) {
    tl_function inner = {formula_line, &context->formula, tl_inputs_of(formula.operation),
                         .cost = 1};
    const bool has_wide_scalar = formula.operation <= TL_OP_DIVIDE && formula.dtype == TL_BFLOAT16;
    for (int i = 0; i <= inner.inputs; i++)
        inner.dtypes[i] = has_wide_scalar && formula.scalars >> i & 1 ? TL_FLOAT32 : formula.dtype;
    if (formula.operation == TL_OP_CHOOSE) inner.dtypes[0] = TL_BOOL;
    if (formula.operation == TL_OP_IS_CLOSE) inner.dtypes[inner.inputs] = TL_BOOL;
    *context = (tl_loop_context){.formula = formula, .inner = inner};
    return around(context, contiguous_line);
}

static void partial_line(char **data, const int64_t *count, const int64_t *strides, void *untyped) {
    const tl_loop_context *context = untyped;
    const tl_function *inner = &context->inner;
    const int last = inner->inputs, size = tl_itemsize(inner->dtypes[0]);
    const int64_t y_stride = strides[last - 1];
    if (strides[0] != size || strides[last] != size || (y_stride && y_stride != size)) {
        inner->loop(data, count, strides, inner->context);
        return;
    }
    for (int64_t done = 0, run = UNUSUAL_RUN; done < *count; done += run) {
        const int64_t ordinary = context->kernel(
            (tl_operands){data[last] + done * size, data[0] + done * size,
                          data[last - 1] + done * y_stride, !y_stride, *count - done});
        done += ordinary;
        run = tl_min(ordinary ? UNUSUAL_RUN : 2 * run, *count - done);
        char *rest[TL_MAX_OPERANDS];
        for (int i = 0; i <= last; i++) rest[i] = data[i] + done * strides[i];
        if (run) inner->loop(rest, &run, strides, inner->context);
    }
}

tl_function tl_partial_function(tl_loop_context *context, tl_function inner,
                                tl_partial_kernel *kernel) {
    *context = (tl_loop_context){.inner = inner, .kernel = kernel};
    return around(context, partial_line);
}

/* An entry of a table holds the result in its low half, and above that the flags that it raises. */
enum { FLAGS_SHIFT = 16, KNOWN = 1 << 30 };
_Static_assert(FE_ALL_EXCEPT << FLAGS_SHIFT < KNOWN, "the flags fit in an entry");

bool tl_has_default_arithmetic(void) {
    volatile float tiny = FLT_MIN;
    tiny /= 2;
    return tiny * 2 == FLT_MIN && fegetround() == FE_TONEAREST;
}

static uint32_t compute_entry(const tl_loop_context *context, uint16_t x) {
    const tl_function *inner = &context->inner;
    const tl_dtype dtype = context->formula.dtype;
    const int64_t count = 1, size = tl_itemsize(inner->dtypes[0]);
    _Alignas(TL_CACHE_LINE) char input[TL_CACHE_LINE], output[TL_CACHE_LINE];
    uint16_t result;
    const int earlier = fetestexcept(FE_ALL_EXCEPT & ~FE_INEXACT);
    if (earlier) feclearexcept(earlier);
    tl_cast_item(input, inner->dtypes[0], (const char *)&x, dtype);
    inner->loop((char *[]){input, output}, &count, (int64_t[]){size, size}, inner->context);
    tl_cast_item((char *)&result, dtype, output, inner->dtypes[1]);
    const int flags = fetestexcept(FE_ALL_EXCEPT & ~FE_INEXACT);
    const uint32_t entry = KNOWN | (uint32_t)flags << FLAGS_SHIFT | result;
    atomic_store_explicit(&context->table[x], entry, memory_order_relaxed);
    return entry | (uint32_t)earlier << FLAGS_SHIFT;
}

static void table_line(char **data, const int64_t *count, const int64_t *strides, void *untyped) {
    const tl_loop_context *context = untyped;
    _Atomic uint32_t *table = context->table;
    const char *from = data[0];
    char *to = data[1];
    const int64_t from_stride = strides[0], to_stride = strides[1];
    uint32_t seen = 0;
    for (int64_t left = *count; left > 0; left--, from += from_stride, to += to_stride) {
        const uint16_t x = *(const uint16_t *)from;
        uint32_t entry = atomic_load_explicit(&table[x], memory_order_relaxed);
        if (__builtin_expect(!entry, false)) entry = compute_entry(context, x);
        seen |= entry;
        *(uint16_t *)to = (uint16_t)entry;
    }
    const int flags = (int)(seen >> FLAGS_SHIFT) & FE_ALL_EXCEPT;
    if (flags && fetestexcept(flags) != flags) feraiseexcept(flags);
}

tl_function tl_tabulated_function(tl_loop_context *context, tl_function inner, tl_dtype dtype,
                                  _Atomic uint32_t *table) {
    *context = (tl_loop_context){.formula.dtype = dtype, .inner = inner, .table = table};
    return (tl_function){table_line, context, 1, TABLE_COST, .dtypes = {dtype, dtype}};
}

bool tl_functions_agree(const tl_function *a, const tl_function *b, double other) {
    enum { ROUNDS = 32, SAMPLE = 64 };
    const tl_dtype dtype = a->dtypes[0];
    const int64_t size = tl_itemsize(dtype), count = SAMPLE;
    double values[SAMPLE], inputs[SAMPLE], results[2][SAMPLE], single;
    tl_kernels.cast((char *)&single, dtype, (char *)&other, TL_FLOAT64, 1);
    for (int round = 0; round < ROUNDS; round++) {
        const double step = (round % 2 ? -0.013 : 0.037) * (round + 1); /* -0.0 is among them */
        for (int i = 0; i < SAMPLE; i++) values[i] = step * (round < 2 ? i : i + 1);
        tl_kernels.cast((char *)inputs, dtype, (char *)values, TL_FLOAT64, count);
        for (int which = 0; which < 2; which++) {
            const tl_function *function = which ? b : a;
            char *data[TL_MAX_OPERANDS] = {(char *)inputs, (char *)&single, (char *)&single};
            int64_t steps[TL_MAX_OPERANDS] = {size};
            data[function->inputs] = (char *)results[which];
            steps[function->inputs] = size;
            function->loop(data, &count, steps, function->context);
        }
        if (memcmp((char *)results[0], (char *)results[1], (size_t)(count * size)) != 0)
            return false;
    }
    return true;
}
