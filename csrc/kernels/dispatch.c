#include <string.h>

#include "kernels/variants.h"

#ifdef __x86_64__
#include <cpuid.h>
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
#endif
    return !name || strcmp(name, table->name) == 0;
}
