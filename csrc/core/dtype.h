/* The properties of each dtype. kernels/elements.h has the table. */
#ifndef TL_CORE_DTYPE_H
#define TL_CORE_DTYPE_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/elements.h"

typedef struct {
    const char *name;          /* as NumPy or ml_dtypes spells it */
    char kind;                 /* 'b'ool, 'i'nt, 'u'nsigned, 'f'loat or 'c'omplex */
    uint8_t itemsize;          /* a power of two */
    uint8_t alignment;         /* of every tensor that users get, or that is computed with */
    uint8_t dlpack_code;       /* DLDataTypeCode */
    const char *buffer_format; /* NULL for the types that NumPy lacks and ml_dtypes supplies */
} tl_dtype_info;

extern const tl_dtype_info tl_dtypes[TL_DTYPE_COUNT];

static inline int tl_itemsize(tl_dtype dtype) { return tl_dtypes[dtype].itemsize; }

static inline bool tl_is_from_ml_dtypes(tl_dtype dtype) { return !tl_dtypes[dtype].buffer_format; }

/* A float narrower than float32. */
static inline bool tl_is_minifloat(tl_dtype dtype) {
    return tl_dtypes[dtype].kind == 'f' && tl_dtypes[dtype].itemsize < 4;
}

/* What NumPy gives for a sum or product. */
static inline tl_dtype tl_total_dtype(tl_dtype dtype) {
    const char kind = tl_dtypes[dtype].kind;
    return kind == 'f' || kind == 'c' ? dtype : kind == 'u' ? TL_UINT64 : TL_INT64;
}

/* That of a complex number's parts. Any other is its own. */
static inline tl_dtype tl_real_dtype(tl_dtype dtype) {
    return dtype == TL_COMPLEX64 ? TL_FLOAT32 : dtype == TL_COMPLEX128 ? TL_FLOAT64 : dtype;
}

static inline bool tl_is_float8(tl_dtype dtype) {
    return tl_dtypes[dtype].kind == 'f' && tl_dtypes[dtype].itemsize == 1;
}

static inline bool tl_is_integer(tl_dtype dtype) {
    return tl_dtypes[dtype].kind == 'i' || tl_dtypes[dtype].kind == 'u';
}

#endif
