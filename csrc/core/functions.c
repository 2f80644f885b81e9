#include "core/functions.h"

#include <string.h>

enum {
    BLOCK_BYTES = 2 << 10, /* on the stack, since a small call has no scratch space */
    UNUSUAL_RUN = 128      /* elements; an unusual one seldom comes alone */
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
    const bool is_arithmetic = formula->operation <= TL_OP_DIVIDE;
    (is_arithmetic ? tl_kernels.half_arithmetic : tl_kernels.formula)(formula, data, *count);
}

static int inputs_of(tl_operation operation) {
    if (operation == TL_OP_CHOOSE || operation == TL_OP_CLIP) return 3;
    return operation <= TL_OP_MINIMUM || operation == TL_OP_IS_CLOSE ? 2 : 1;
}

tl_function tl_formula_function(tl_loop_context *context, tl_formula formula) {
    tl_function inner = {formula_line, &context->formula, inputs_of(formula.operation), 1, {0}};
    const bool has_wide_scalar = formula.operation <= TL_OP_DIVIDE && formula.dtype == TL_BFLOAT16;
    for (int i = 0; i <= inner.inputs; i++)
        inner.dtypes[i] = has_wide_scalar && formula.scalars >> i & 1 ? TL_FLOAT32 : formula.dtype;
    if (formula.operation == TL_OP_CHOOSE) inner.dtypes[0] = TL_BOOL;
    if (formula.operation == TL_OP_IS_CLOSE) inner.dtypes[inner.inputs] = TL_BOOL;
    *context = (tl_loop_context){formula, inner, NULL};
    return around(context, contiguous_line);
}

static void partial_line(char **data, const int64_t *count, const int64_t *strides, void *untyped) {
    const tl_loop_context *context = untyped;
    const tl_function *inner = &context->inner;
    const int size = tl_itemsize(inner->dtypes[0]);
    if (strides[0] != size || strides[1] != size) {
        inner->loop(data, count, strides, inner->context);
        return;
    }
    for (int64_t done = 0, run; done < *count; done += run) {
        done += context->kernel(data[1] + done * size, data[0] + done * size, *count - done);
        run = tl_min(UNUSUAL_RUN, *count - done);
        char *rest[] = {data[0] + done * size, data[1] + done * size};
        if (run) inner->loop(rest, &run, strides, inner->context);
    }
}

tl_function tl_partial_function(tl_loop_context *context, tl_function inner,
                                tl_partial_kernel *kernel) {
    *context = (tl_loop_context){.inner = inner, .kernel = kernel};
    return around(context, partial_line);
}

bool tl_functions_agree(const tl_function *a, const tl_function *b) {
    enum { ROUNDS = 32, SAMPLE = 64 };
    const tl_dtype dtype = a->dtypes[0];
    const int64_t size = tl_itemsize(dtype), count = SAMPLE;
    double values[SAMPLE], inputs[SAMPLE], results[2][SAMPLE], zero = 0;
    for (int round = 0; round < ROUNDS; round++) {
        const double step = (round % 2 ? -0.013 : 0.037) * (round + 1); /* -0.0 is among them */
        for (int i = 0; i < SAMPLE; i++) values[i] = step * (round < 2 ? i : i + 1);
        tl_kernels.cast((char *)inputs, dtype, (char *)values, TL_FLOAT64, count);
        for (int which = 0; which < 2; which++) {
            const tl_function *function = which ? b : a;
            char *data[TL_MAX_OPERANDS] = {(char *)inputs, (char *)&zero, (char *)&zero};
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
