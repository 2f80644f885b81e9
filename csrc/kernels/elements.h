/* The element types. They live below the core because the cast kernels switch on them. */
#ifndef TL_KERNELS_ELEMENTS_H
#define TL_KERNELS_ELEMENTS_H

/* These numbers are stored in files and pickles: append, never renumber. */
typedef enum {
    TL_BOOL = 0,
    TL_INT8 = 1,
    TL_INT16 = 2,
    TL_INT32 = 3,
    TL_INT64 = 4,
    TL_UINT8 = 5,
    TL_UINT16 = 6,
    TL_UINT32 = 7,
    TL_UINT64 = 8,
    TL_FLOAT16 = 9,
    TL_FLOAT32 = 10,
    TL_FLOAT64 = 11,
    TL_COMPLEX64 = 12,
    TL_COMPLEX128 = 13,
    TL_BFLOAT16 = 14,
    TL_FLOAT8_E4M3FN = 15,
    TL_FLOAT8_E5M2 = 16,
    TL_DTYPE_COUNT = 17
} tl_dtype;

enum { TL_MAX_ITEMSIZE = 16 };

#endif
