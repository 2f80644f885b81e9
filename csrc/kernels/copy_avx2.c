/* Streaming copies and fills with AVX2. */
#include "kernels/variants.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

static int64_t bytes_to_line_start(const char *address) {
    return (int64_t)(-(uintptr_t)address % TL_CACHE_LINE);
}

TL_AVX2 TL_ALWAYS_INLINE __m256i load(const char *from) {
    return _mm256_loadu_si256((const __m256i *)from);
}

/* Only whole lines are streamed: a partly written one costs a read from memory. */
TL_AVX2 void tl_stream_avx2(char *to, const char *from, int64_t nbytes) {
    int64_t done = bytes_to_line_start(to);
    if (done > nbytes) done = nbytes;
    if (done) memcpy(to, from, (size_t)done);
    for (; done + TL_CACHE_LINE <= nbytes; done += TL_CACHE_LINE) {
        __m256i low = load(from + done), high = load(from + done + 32);
        _mm256_stream_si256((__m256i *)(to + done), low);
        _mm256_stream_si256((__m256i *)(to + done + 32), high);
    }
    if (done < nbytes) memcpy(to + done, from + done, (size_t)(nbytes - done));
}

static void fence_avx2(void) { _mm_sfence(); }

TL_AVX2 static void fill_avx2(char *to, const char *item, int64_t count, int itemsize,
                              bool stream) {
    int64_t nbytes = count * itemsize;
    if (nbytes < 4 * TL_CACHE_LINE) {
        tl_fill_portable(to, item, count, itemsize, false);
        return;
    }
    char pattern[2 * TL_CACHE_LINE];
    tl_fill_portable(pattern, item, 2 * TL_CACHE_LINE / itemsize, itemsize, false);
    int64_t done = bytes_to_line_start(to);
    __m256i lane = load(pattern + done);
    memcpy(to, pattern, TL_CACHE_LINE);
    if (stream) {
        for (; done + TL_CACHE_LINE <= nbytes; done += TL_CACHE_LINE) {
            _mm256_stream_si256((__m256i *)(to + done), lane);
            _mm256_stream_si256((__m256i *)(to + done + 32), lane);
        }
    } else {
        for (; done + TL_CACHE_LINE <= nbytes; done += TL_CACHE_LINE) {
            _mm256_store_si256((__m256i *)(to + done), lane);
            _mm256_store_si256((__m256i *)(to + done + 32), lane);
        }
    }
    if (done < nbytes) memcpy(to + nbytes - TL_CACHE_LINE, pattern, TL_CACHE_LINE);
}

void tl_install_copy_avx2(tl_kernel_table *table) {
    table->stream = tl_stream_avx2;
    table->fence = fence_avx2;
    table->fill = fill_avx2;
}
#endif
