/* Fills the table of kernels with the best that this processor can run. */
#include <string.h>

#include "kernels/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

tl_kernel_table tl_kernels;

/* Calls tl_install_NAME(), which kernels/NAME.c defines. */
#define INSTALL(name)                                                                              \
    void tl_install_##name(tl_kernel_table *table);                                                \
    tl_install_##name(table)

/* Each of these adds an instruction set over those before it, if the processor has it. */
static bool add_portable(tl_kernel_table *table) {
    INSTALL(numbers_portable);
    INSTALL(copy_portable);
    INSTALL(gather_portable);
    INSTALL(masks_portable);
    INSTALL(cast_portable);
    INSTALL(fold_portable);
    INSTALL(half_portable);
    INSTALL(formula_portable);
    INSTALL(scan_portable);
    INSTALL(shuffle_portable);
    INSTALL(random_portable);
    INSTALL(crc32c_portable);
    return true;
}

#ifdef __x86_64__
/* The builtin also checks that the operating system saves the wide registers. */
static bool add_avx2(tl_kernel_table *table) {
    const unsigned companions = bit_F16C | bit_FMA | bit_SSE4_2 | bit_PCLMUL;
    unsigned eax, ebx, ecx, edx;
    if (!__builtin_cpu_supports("avx2") || !__get_cpuid(1, &eax, &ebx, &ecx, &edx) ||
        (ecx & companions) != companions)
        return false;
    INSTALL(numbers_avx2);
    INSTALL(copy_avx2);
    INSTALL(transpose_avx2);
    INSTALL(masks_avx2);
    INSTALL(cast_avx2);
    INSTALL(fold_avx2);
    INSTALL(runs_avx2);
    INSTALL(half_avx2);
    INSTALL(formula_avx2);
    INSTALL(math_floats_avx2);
    INSTALL(math_doubles_avx2);
    INSTALL(shuffle_avx2);
    INSTALL(random_avx2);
    INSTALL(crc32c_avx2);
    INSTALL(crc32_avx2);
    return true;
}

static bool add_avx512(tl_kernel_table *table) {
    if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq") ||
        !__builtin_cpu_supports("avx512vl"))
        return false;
    INSTALL(half_avx512);
    INSTALL(fold_avx512);
    INSTALL(crc32c_avx512);
    return true;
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

static bool add_neon(tl_kernel_table *table) {
    INSTALL(transpose_neon);
    INSTALL(cast_neon);
    INSTALL(fold_neon);
    if (has_crc()) {
        INSTALL(crc_neon);
    }
    return true;
}
#endif

static const struct {
    const char *name;
    bool (*add)(tl_kernel_table *table);
} SETS[] = {
    {"portable", add_portable},
#ifdef __x86_64__
    {"avx2", add_avx2},
    {"avx512", add_avx512},
#elif defined(__aarch64__)
    {"neon", add_neon},
#endif
};

bool tl_kernels_select(tl_kernel_table *table, const char *name) {
    for (size_t i = 0; i < sizeof SETS / sizeof *SETS && SETS[i].add(table); i++) {
        table->name = SETS[i].name;
        if (name && strcmp(name, table->name) == 0) return true;
    }
    return !name;
}
