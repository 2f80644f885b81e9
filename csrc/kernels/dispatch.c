#include <string.h>

#include "kernels/variants.h"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

tl_kernel_table tl_kernels;

#ifdef __x86_64__
static bool has_avx2(void) {
    const unsigned companions = bit_F16C | bit_SSE4_2 | bit_PCLMUL;
    unsigned eax, ebx, ecx, edx;
    /* The builtin also checks that the operating system saves the wide registers. */
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
           (ecx & companions) == companions;
}
#elif defined(__aarch64__)
/* The CRC instructions are optional before ARMv8.1. */
static bool has_crc(void) {
#if defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_CRC32;
#elif defined(__ARM_FEATURE_CRC32)
    return true;
#else
    return false;
#endif
}
#endif

bool tl_kernels_select(tl_kernel_table *table, const char *name) {
    table->name = "portable";
    tl_install_numbers_portable(table);
    tl_install_copy_portable(table);
    tl_install_gather_portable(table);
    tl_install_cast_portable(table);
    tl_install_fold_portable(table);
    tl_install_crc32c_portable(table);
#ifdef __x86_64__
    if ((!name || strcmp(name, "avx2") == 0) && has_avx2()) {
        table->name = "avx2";
        tl_install_numbers_avx2(table);
        tl_install_copy_avx2(table);
        tl_install_transpose_avx2(table);
        tl_install_cast_avx2(table);
        tl_install_fold_avx2(table);
        tl_install_crc32c_avx2(table);
        tl_install_crc32_avx2(table);
    }
#elif defined(__aarch64__)
    if (!name || strcmp(name, "neon") == 0) {
        table->name = "neon";
        tl_install_transpose_neon(table);
        tl_install_cast_neon(table);
        tl_install_fold_neon(table);
        if (has_crc()) tl_install_crc_neon(table);
    }
#endif
    return !name || strcmp(name, table->name) == 0;
}
