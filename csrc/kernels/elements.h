/* The one table of element types. It lives below the core because the kernels switch on them. */
#ifndef TL_KERNELS_ELEMENTS_H
#define TL_KERNELS_ELEMENTS_H

/* Each row is a constant, its number, and the fields of tl_dtype_info. The numbers are stored in
 * files and pickles: append, never renumber. */
/* clang-format off */
#define TL_EACH_DTYPE(X) \
    X(TL_BOOL, 0, "bool", 'b', 1, 1, 6, "?") \
    X(TL_INT8, 1, "int8", 'i', 1, 1, 0, "b") \
    X(TL_INT16, 2, "int16", 'i', 2, 2, 0, "h") \
    X(TL_INT32, 3, "int32", 'i', 4, 4, 0, "i") \
    X(TL_INT64, 4, "int64", 'i', 8, 8, 0, "l") \
    X(TL_UINT8, 5, "uint8", 'u', 1, 1, 1, "B") \
    X(TL_UINT16, 6, "uint16", 'u', 2, 2, 1, "H") \
    X(TL_UINT32, 7, "uint32", 'u', 4, 4, 1, "I") \
    X(TL_UINT64, 8, "uint64", 'u', 8, 8, 1, "L") \
    X(TL_FLOAT16, 9, "float16", 'f', 2, 2, 2, "e") \
    X(TL_FLOAT32, 10, "float32", 'f', 4, 4, 2, "f") \
    X(TL_FLOAT64, 11, "float64", 'f', 8, 8, 2, "d") \
    X(TL_COMPLEX64, 12, "complex64", 'c', 8, 4, 5, "Zf") \
    X(TL_COMPLEX128, 13, "complex128", 'c', 16, 8, 5, "Zd") \
    X(TL_BFLOAT16, 14, "bfloat16", 'f', 2, 2, 4, NULL) \
    X(TL_FLOAT8_E4M3FN, 15, "float8_e4m3fn", 'f', 1, 1, 10, NULL) \
    X(TL_FLOAT8_E5M2, 16, "float8_e5m2", 'f', 1, 1, 12, NULL) \
    X(TL_FLOAT8_E4M3FNUZ, 17, "float8_e4m3fnuz", 'f', 1, 1, 11, NULL) \
    X(TL_FLOAT8_E5M2FNUZ, 18, "float8_e5m2fnuz", 'f', 1, 1, 13, NULL) \
    X(TL_FLOAT8_E8M0FNU, 19, "float8_e8m0fnu", 'f', 1, 1, 14, NULL)

/* The bits of the one-byte floats that have a sign, as the fields of tl_minifloat. */
#define TL_EACH_FLOAT8(X) \
    X(TL_FLOAT8_E4M3FN, 4, 3, 0x7e, 0x7f) \
    X(TL_FLOAT8_E5M2, 5, 2, 0x7b, 0x7e) \
    X(TL_FLOAT8_E4M3FNUZ, 4, 3, 0x7f, 0x80) \
    X(TL_FLOAT8_E5M2FNUZ, 5, 2, 0x7f, 0x80)
/* clang-format on */

#define TL_DTYPE_NUMBER(constant, number, ...) constant = (number),
typedef enum { TL_EACH_DTYPE(TL_DTYPE_NUMBER) TL_DTYPE_COUNT } tl_dtype;

enum { TL_MAX_ITEMSIZE = 16 };

#endif
