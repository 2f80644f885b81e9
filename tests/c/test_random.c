/* The random kernels against published values and libm, and the bits that every processor must
 * give.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "core/pool.h"
#include "core/random.h"
#include "kernels/random.h"

enum { PAIRS = TL_RANDOM_CHUNK / 2 - 3 };

static void run_for_each_set(void (*test)(void)) {
    static const char *const SETS[] = {"portable", "avx2", "avx512", "neon"};
    const tl_kernel_table usual = tl_kernels;
    for (size_t i = 0; i < sizeof SETS / sizeof *SETS; i++)
        if (tl_kernels_select(&tl_kernels, SETS[i])) test();
    tl_kernels = usual;
}

/* NumPy's sfc64-testset-1.csv begins so. The state is what its seed, 0xdeadbeaf, expands to. */
static void check_known_answers(void) {
    static const uint64_t SFC64[] = {0xa475f55fbb6bc638, 0xb2d594b6c29d971c, 0x275bc4ece4484fb1};
    for (int lane = 0; lane < TL_RANDOM_LANES; lane++) {
        tl_sfc64 state = {.counter = 1};
        state.a[lane] = 0x50312a63d516e24a;
        state.b[lane] = 0x4063bc8bca44dc77;
        state.c[lane] = 0xb780f022ab4ec9e2;
        tl_random_words words;
        tl_kernels.random->words(&words, &state, 12);
        tl_kernels.random->words(&words, &state, 3);
        for (int i = 0; i < 3; i++) CHECK(words.whole[i * TL_RANDOM_LANES + lane] == SFC64[i]);
    }
}

TEST(the_generators_give_their_published_values) {
    run_for_each_set(check_known_answers);
    CHECK(tl_splitmix64(1234567, 0) == UINT64_C(6457827717110365317));
    CHECK(tl_splitmix64(1234567, 4) == UINT64_C(16408922859458223821));
}

static void check_pair(double x, double y, double u, double turn, uint64_t bits, double tolerance) {
    const double radius = sqrt(-2 * log(u)), angle = turn * M_PI_2;
    const double along = radius * cos(angle) * (bits & 1 ? -1 : 1), across = radius * sin(angle);
    CHECK(fabs(x - (bits & 2 ? across : along)) <= tolerance * radius);
    CHECK(fabs(y - (bits & 2 ? along : across)) <= tolerance * radius);
}

/* The radius's word is shifted, to reach every part of the tails. */
static void check_normals(void) {
    for (int shift = 0; shift < 64; shift++) {
        tl_random_words words;
        random_bytes((char *)&words, sizeof words);
        double doubles[2 * PAIRS];
        for (int i = 0; i < PAIRS; i++) words.whole[i] >>= shift;
        tl_kernels.random->normal_doubles(doubles, &words, PAIRS, 1);
        for (int i = 0; i < PAIRS; i++) {
            const uint64_t bits = words.whole[PAIRS + i];
            const double u = ((double)(words.whole[i] >> 12) + 0.5) * 0x1p-52;
            const double turn = ((double)(bits >> 12) + 0.5) * 0x1p-52 - 0.5;
            check_pair(doubles[i], doubles[PAIRS + i], u, turn, bits, 1e-15);
        }

        random_bytes((char *)&words, sizeof words);
        float floats[2 * PAIRS];
        for (int i = 0; i < PAIRS; i++) words.halves[i] = (uint64_t)words.halves[i] >> shift;
        tl_kernels.random->normal_floats(floats, &words, PAIRS, 1);
        for (int i = 0; i < PAIRS; i++) {
            const uint32_t bits = words.halves[PAIRS + i];
            const float u = (float)((words.halves[i] * 256.0 + (bits >> 2 & 0xff) + 0.5) * 0x1p-40);
            const double turn = (((int32_t)bits >> 10) + 0.5) * 0x1p-22;
            check_pair(floats[i], floats[PAIRS + i], u, turn, bits, 4e-7);
        }
    }
}

TEST(normal_values_agree_with_libm_far_into_the_tails) { run_for_each_set(check_normals); }

static void check_extreme_words(void) {
    tl_random_words words;
    float floats[16];
    double doubles[16];
    memset(&words, 0xff, sizeof words);
    tl_kernels.random->uniform_floats(floats, &words, 16, 24);
    tl_kernels.random->uniform_doubles(doubles, &words, 16);
    CHECK(floats[0] == 1 - 0x1p-24f && doubles[0] == 1 - 0x1p-53);
    tl_kernels.random->normal_floats(floats, &words, 8, 1);
    tl_kernels.random->normal_doubles(doubles, &words, 8, 1);
    CHECK(floats[0] != 0 && fabsf(floats[0]) < 1e-3 && doubles[0] != 0 && fabs(doubles[0]) < 1e-7);
    memset(&words, 0, sizeof words);
    tl_kernels.random->normal_floats(floats, &words, 8, 1);
    tl_kernels.random->normal_doubles(doubles, &words, 8, 1);
    CHECK(fabsf(floats[0] - 7.54f) < 0.01 && fabs(hypot(doubles[0], doubles[8]) - 8.57) < 0.01);
}

TEST(extreme_words_give_values_in_range) { run_for_each_set(check_extreme_words); }

/* 2**32 is 4 more than a multiple of 7, so 4 halves must be refused, and each for another value. */
static void check_refusals(void) {
    int refused = 0;
    for (uint64_t value = 0; value < 7; value++) {
        const uint64_t first = ((value << 32) + 6) / 7, end = (((value + 1) << 32) + 6) / 7;
        tl_random_words words;
        uint64_t drawn[16];
        memset(&words, 0xff, sizeof words);
        words.halves[5] = (uint32_t)first;
        const bool is_kept = tl_kernels.random->integers(drawn, &words, 16, 100, 7);
        CHECK(drawn[5] == 100 + value && end - first - !is_kept == (UINT64_C(1) << 32) / 7);
        CHECK(tl_kernels.random->positions(drawn, &words, 16, 2) == is_kept);
        CHECK(drawn[5] == value && drawn[15] == 16);
        refused += !is_kept;
    }
    CHECK(refused == 4);
}

TEST(each_integer_comes_from_as_many_words) { run_for_each_set(check_refusals); }

static void check_checksums(void) {
    static const struct {
        tl_random_request request;
        uint32_t checksum;
    } CASES[] = {
        {{TL_RANDOM_UNIFORM, TL_FLOAT16, NULL, 70001, 0, 0}, 0x7a4ef4a5},
        {{TL_RANDOM_UNIFORM, TL_FLOAT32, NULL, 70001, 0, 0}, 0x42036d91},
        {{TL_RANDOM_UNIFORM, TL_FLOAT64, NULL, 70001, 0, 0}, 0xfa25d39a},
        {{TL_RANDOM_NORMAL, TL_BFLOAT16, NULL, 70001, 0, 0}, 0x4678ec20},
        {{TL_RANDOM_NORMAL, TL_FLOAT32, NULL, 70013, 0, 0}, 0x1418eb2d},
        {{TL_RANDOM_NORMAL, TL_FLOAT64, NULL, 70013, 0, 0}, 0x4d212782},
        {{TL_RANDOM_NORMAL, TL_COMPLEX64, NULL, 70001, 0, 0}, 0xd747110b},
        {{TL_RANDOM_INTEGERS, TL_UINT8, NULL, 70001, 0, 64}, 0xbda3a281},
        {{TL_RANDOM_INTEGERS, TL_INT32, NULL, 70001, -5, 3000000}, 0x1aeb055f},
        {{TL_RANDOM_INTEGERS, TL_UINT64, NULL, 70001, 1, UINT64_C(3) << 62}, 0x46327952},
        {{TL_RANDOM_PERMUTATION, TL_INT64, NULL, 70001, 0, 0}, 0x4f2e1180},
        {{TL_RANDOM_PERMUTATION, TL_INT32, NULL, 100001, 0, 0}, 0x75dcbaad},
    };
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
        tl_random_request request = CASES[i].request;
        const int64_t nbytes = request.count * tl_itemsize(request.dtype);
        request.data = random_block(nbytes);
        tl_error error;
        CHECK(!tl_random_fill(&request, (tl_random_key){{1, 2, 3}}, NULL, &error));
        CHECK(tl_kernels.crc32c(0, request.data, nbytes) == CASES[i].checksum);
        free(request.data);
    }
}

/* The checksums were recorded, so a change to them is a change to what users' seeds give. */
TEST(a_key_gives_the_same_bits_on_every_processor_and_thread_count) {
    run_for_each_set(check_checksums);
    tl_pool_set_threads(1);
    check_checksums();
}
