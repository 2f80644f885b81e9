#include "core/dtype.h"

#include <stddef.h>

_Static_assert(sizeof(long) == 8 && sizeof(void *) == 8, "tensorlib needs a 64-bit platform");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensorlib needs a little-endian CPU");

#define DESCRIBE(constant, number, ...) [constant] = {__VA_ARGS__},
const tl_dtype_info tl_dtypes[TL_DTYPE_COUNT] = {TL_EACH_DTYPE(DESCRIBE)};
