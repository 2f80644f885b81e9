#include "core/functions.h"

#include <string.h>

enum { HALF = 2, HALF_BLOCK = 512 };

/* Choosing an address takes no branch, which a random condition would defeat. */
TL_ALWAYS_INLINE void choose_items(char *const *data, int64_t count, const int64_t *strides,
                                   int itemsize) {
    const char *condition = data[0], *x = data[1], *y = data[2];
    char *to = data[3];
    const int64_t condition_step = strides[0], x_step = strides[1], y_step = strides[2];
    const int64_t to_step = strides[3];
    for (int64_t i = 0; i < count; i++) {
        const char *options[] = {y + i * y_step, x + i * x_step};
        memmove(to + i * to_step, options[condition[i * condition_step] != 0], (size_t)itemsize);
    }
}

static void choose_line(char **data, const int64_t *count, const int64_t *strides, void *info) {
    TL_FOR_ITEMSIZE(((const tl_dtype_info *)info)->itemsize, choose_items, data, *count, strides)
}

tl_function tl_choice_function(tl_dtype dtype) {
    return (tl_function){
        choose_line, (void *)&tl_dtypes[dtype], 3, 1, {TL_BOOL, dtype, dtype, dtype}};
}

/* The kernel is contiguous: other operands pass through small blocks. */
static void half_line(char **data, const int64_t *count, const int64_t *strides, void *operation) {
    const bool is_contiguous = strides[0] == HALF && strides[1] == HALF && strides[2] == HALF;
    const int64_t step = is_contiguous ? *count : HALF_BLOCK;
    uint16_t staged[3][HALF_BLOCK];
    for (int64_t done = 0; done < *count; done += step) {
        const int64_t block = tl_min(step, *count - done);
        char *at[3];
        for (int i = 0; i < 3; i++) {
            char *own = data[i] + done * strides[i];
            at[i] = strides[i] == HALF ? own : (char *)staged[i];
            if (i < 2 && strides[i] != HALF && (strides[i] || !done))
                tl_kernels.copy_strided(at[i], HALF, own, strides[i], block, HALF);
        }
        tl_kernels.half_arithmetic(*(const tl_arithmetic *)operation, at[2], at[0], at[1], block);
        if (strides[2] != HALF)
            tl_kernels.copy_strided(data[2] + done * strides[2], strides[2], at[2], HALF, block,
                                    HALF);
    }
}

tl_function tl_half_function(tl_arithmetic operation) {
    static const tl_arithmetic operations[] = {TL_ADD, TL_SUBTRACT, TL_MULTIPLY, TL_DIVIDE};
    return (tl_function){
        half_line, (void *)&operations[operation], 2, 1, {TL_FLOAT16, TL_FLOAT16, TL_FLOAT16}};
}
