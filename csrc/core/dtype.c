#include "core/dtype.h"

#include <stddef.h>

_Static_assert(sizeof(long) == 8 && sizeof(void *) == 8, "tensorlib needs a 64-bit platform");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensorlib needs a little-endian CPU");

const tl_dtype_info tl_dtypes[TL_DTYPE_COUNT] = {
    [TL_BOOL] = {"bool", 'b', 1, 1, 6, "?"},
    [TL_INT8] = {"int8", 'i', 1, 1, 0, "b"},
    [TL_INT16] = {"int16", 'i', 2, 2, 0, "h"},
    [TL_INT32] = {"int32", 'i', 4, 4, 0, "i"},
    [TL_INT64] = {"int64", 'i', 8, 8, 0, "l"},
    [TL_UINT8] = {"uint8", 'u', 1, 1, 1, "B"},
    [TL_UINT16] = {"uint16", 'u', 2, 2, 1, "H"},
    [TL_UINT32] = {"uint32", 'u', 4, 4, 1, "I"},
    [TL_UINT64] = {"uint64", 'u', 8, 8, 1, "L"},
    [TL_FLOAT16] = {"float16", 'f', 2, 2, 2, "e"},
    [TL_FLOAT32] = {"float32", 'f', 4, 4, 2, "f"},
    [TL_FLOAT64] = {"float64", 'f', 8, 8, 2, "d"},
    [TL_COMPLEX64] = {"complex64", 'c', 8, 4, 5, "Zf"},
    [TL_COMPLEX128] = {"complex128", 'c', 16, 8, 5, "Zd"},
    [TL_BFLOAT16] = {"bfloat16", 'f', 2, 2, 4, NULL},
    [TL_FLOAT8_E4M3FN] = {"float8_e4m3fn", 'f', 1, 1, 10, NULL},
    [TL_FLOAT8_E5M2] = {"float8_e5m2", 'f', 1, 1, 12, NULL},
};
