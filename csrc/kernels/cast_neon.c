/* NEON is part of aarch64, so the compiler has already vectorised the portable casts for it. What
 * it cannot find is the instruction for float16. */
#include "kernels/variants.h"

#ifdef __aarch64__
#include <arm_neon.h>

static void cast_neon(char *to, tl_dtype to_dtype, const char *from, tl_dtype from_dtype,
                      int64_t count) {
    int64_t i = 0;
    if (to_dtype == TL_FLOAT16 && from_dtype == TL_FLOAT32) {
        for (; i + 8 <= count; i += 8, from += 32, to += 16) {
            const float16x4_t low = vcvt_f16_f32(vld1q_f32((const float *)from));
            const float16x8_t both = vcvt_high_f16_f32(low, vld1q_f32((const float *)from + 4));
            vst1q_u16((uint16_t *)to, vreinterpretq_u16_f16(both));
        }
    } else if (to_dtype == TL_FLOAT32 && from_dtype == TL_FLOAT16) {
        for (; i + 8 <= count; i += 8, from += 16, to += 32) {
            const float16x8_t both = vreinterpretq_f16_u16(vld1q_u16((const uint16_t *)from));
            vst1q_f32((float *)to, vcvt_f32_f16(vget_low_f16(both)));
            vst1q_f32((float *)to + 4, vcvt_high_f32_f16(both));
        }
    }
    if (i < count) tl_cast_portable(to, to_dtype, from, from_dtype, count - i);
}

void tl_install_cast_neon(tl_kernel_table *table) { table->cast = cast_neon; }
#endif
