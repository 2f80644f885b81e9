/* What each instruction set offers to the others as a fallback. */
#ifndef TL_KERNELS_VARIANTS_H
#define TL_KERNELS_VARIANTS_H

#include "kernels/kernels.h"

void tl_copy_portable(char *to, const char *from, int64_t nbytes);
void tl_fill_portable(char *to, const char *item, int64_t count, int itemsize, bool stream);
void tl_copy_grid_portable(const tl_grid *grid);
void tl_transpose_portable(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                           int64_t rows, int64_t columns, int itemsize);

void tl_gather_columns_portable(char *to, int64_t to_stride, const char *from,
                                const int64_t *offsets, int64_t rows, int64_t columns,
                                int itemsize);

void tl_cast_portable(char *to, tl_dtype to_dtype, const char *from, tl_dtype from_dtype,
                      int64_t count);
void tl_fold_portable(const tl_fold *fold);

tl_formula_kernel tl_half_arithmetic_portable;

/* The input of that arithmetic that is a scalar, or 0 if there is none. */
float tl_half_scalar(const tl_formula *formula, char *const *data);

/* Before a loop whose target is its source or lies apart from it. It spares GCC the check. */
#ifdef __clang__
#define TL_INDEPENDENT
#else
#define TL_INDEPENDENT _Pragma("GCC ivdep")
#endif

/* The last block of an axis steps back and overlaps its neighbour, so no scalar edge is left. */
TL_ALWAYS_INLINE int64_t tl_block_start(int64_t position, int64_t block, int64_t extent) {
    return position + block <= extent ? position : extent - block;
}

/* x to the power of `exponent`, modulo the CRC32C polynomial, bit-reflected. */
uint32_t tl_crc32c_power(int64_t exponent);
uint32_t tl_crc32_power(int64_t exponent); /* the same for CRC-32 */
uint32_t tl_crc32_portable(uint32_t crc, const char *bytes, int64_t nbytes);

#ifdef __x86_64__
#define TL_AVX2 __attribute__((target("avx2,f16c,sse4.2,pclmul")))
#define TL_FMA __attribute__((target("avx2,fma,f16c")))
#define TL_AVX512 __attribute__((target("avx2,f16c,avx512f,avx512bw,avx512dq,avx512vl")))
TL_AVX2 void tl_cast_avx2(char *to, tl_dtype to_dtype, const char *from, tl_dtype from_dtype,
                          int64_t count);
TL_FMA void tl_sum_runs_avx2(const tl_fold *fold); /* TL_FOLD_SUM or SQUARES of float32 */
TL_AVX2 bool
tl_locate_in_runs_avx2(const tl_fold *fold); /* false for a fold that it leaves alone */
TL_AVX2 uint32_t tl_crc32c_avx2(uint32_t crc, const char *bytes, int64_t nbytes);
TL_AVX2 void tl_stream_avx2(char *to, const char *from, int64_t nbytes);
#endif

#ifdef __aarch64__
#ifdef __clang__
#define TL_ARM_CRC __attribute__((target("crc")))
#else
#define TL_ARM_CRC __attribute__((target("+crc")))
#endif
#endif

#endif
