/* One round of the cipher that shuffles rows. The compiler vectorises it for each instruction set.
 */
#include "kernels/variants.h"

TL_ALWAYS_INLINE void feistel_round(uint32_t *restrict moved, const uint32_t *restrict fixed,
                                    int count, uint64_t key, uint32_t side) {
    const uint32_t mask = (uint32_t)key, factor = (uint32_t)(key >> 32) | 1;
    for (int i = 0; i < count; i++) {
        uint32_t hash = (fixed[i] ^ mask) * 0x9e3779b1;
        hash = (hash ^ hash >> 15) * factor;
        const uint32_t amount = (uint32_t)((uint64_t)hash * side >> 32);
        moved[i] = moved[i] - amount + (side & -(uint32_t)(moved[i] < amount));
    }
}

static void round_portable(uint32_t *moved, const uint32_t *fixed, int count, uint64_t key,
                           uint32_t side) {
    feistel_round(moved, fixed, count, key, side);
}

void tl_install_shuffle_portable(tl_kernel_table *table) { table->feistel_round = round_portable; }

#ifdef __x86_64__
TL_AVX2 static void round_avx2(uint32_t *moved, const uint32_t *fixed, int count, uint64_t key,
                               uint32_t side) {
    feistel_round(moved, fixed, count, key, side);
}

void tl_install_shuffle_avx2(tl_kernel_table *table) { table->feistel_round = round_avx2; }
#endif
