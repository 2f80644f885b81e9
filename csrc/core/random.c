#include "core/random.h"

#include <stdlib.h>
#include <string.h>

#include "core/layout.h"
#include "core/pool.h"
#include "kernels/random.h"

/* A change to any of these changes the values that a seed gives. */
enum {
    CHUNK = TL_RANDOM_CHUNK,
    BLOCK = 1 << 14,          /* values from one stream: seeding it takes as long as 300 */
    WARM_UP_STEPS = 12,       /* as in SFC64's own seeding */
    MOST_SHUFFLED = 96 << 10, /* a longer permutation is dealt into buckets first */
    BUCKETS = 256,            /* one random byte picks one */
    LEAST_DEALT = 32 << 10,   /* numbers in a part, which one task deals */
    MOST_PARTS = 64,
    /* An integer takes half a word, unless so many of those are biased that most chunks have one.
     */
    MOST_DROPPED = (1 << 30) / CHUNK
};

/* Where words come from: the caller's generator if there is one, or else the lanes. */
typedef struct {
    tl_generator generator;
    tl_sfc64 lanes;
} source;

/* It may write more than `count` words. */
static void draw_words(source *from, tl_random_words *to, int count) {
    if (from->generator.next)
        for (int i = 0; i < count; i++) to->whole[i] = from->generator.next(from->generator.state);
    else
        tl_kernels.random->words(to, &from->lanes, (int)tl_ceil_div(count, TL_RANDOM_LANES));
}

/* SplitMix64 gives each index another word, so no two lanes of any streams start alike. */
static source open_stream(const tl_random_key *key, int64_t number) {
    source stream = {.lanes.counter = 1};
    for (int lane = 0; lane < TL_RANDOM_LANES; lane++) {
        const uint64_t index = (uint64_t)number * TL_RANDOM_LANES + (uint64_t)lane;
        stream.lanes.a[lane] = tl_splitmix64(key->words[0], index);
        stream.lanes.b[lane] = tl_splitmix64(key->words[1], index);
        stream.lanes.c[lane] = tl_splitmix64(key->words[2], index);
    }
    tl_random_words dropped;
    tl_kernels.random->words(&dropped, &stream.lanes, WARM_UP_STEPS);
    return stream;
}

tl_random_key tl_random_key_from(tl_generator generator) {
    tl_random_key key;
    for (int i = 0; i < 3; i++) key.words[i] = generator.next(generator.state);
    return key;
}

/* Values that are independent of each other */

/* Lemire's method, as in the kernel. Where that gives up, each value takes a whole word. */
static void draw_integers(uint64_t *to, int count, uint64_t low, uint64_t range, source *from) {
    tl_random_words words;
    if (range <= UINT32_MAX && -(uint32_t)range % (uint32_t)range < MOST_DROPPED) {
        draw_words(from, &words, (count + 1) / 2);
        if (tl_kernels.random->integers(to, &words, count, low, (uint32_t)range)) return;
    }
    const uint64_t least = -range % range;
    for (int kept = 0, left = count; left; left = count - kept) {
        draw_words(from, &words, left);
        for (int i = 0; i < left; i++) {
            const __uint128_t product = (__uint128_t)words.whole[i] * range;
            if ((uint64_t)product >= least) to[kept++] = low + (uint64_t)(product >> 64);
        }
    }
}

/* True for integers that are just random bits: those below a power of two, or all of a dtype's. */
static bool is_bits(const tl_random_request *r) {
    if (r->distribution != TL_RANDOM_INTEGERS) return false;
    const uint64_t all = UINT64_MAX >> (64 - 8 * tl_itemsize(r->dtype)), most = r->range - 1;
    return most == all || (!r->low && !(r->range & most));
}

static void draw_bits(const tl_random_request *r, int64_t start, int64_t end, source *from) {
    const int itemsize = tl_itemsize(r->dtype);
    uint64_t mask = r->range - 1;
    for (int shift = 8 * itemsize; shift < 64; shift *= 2) mask |= mask << shift;
    tl_random_words words;
    for (int64_t at = start * itemsize; at < end * itemsize; at += sizeof words) {
        const int nbytes = (int)tl_min(sizeof words, end * itemsize - at), count = (nbytes + 7) / 8;
        draw_words(from, &words, count);
        for (int i = 0; i < count; i++) words.whole[i] &= mask;
        memcpy(r->data + at, &words, (size_t)nbytes);
    }
}

static int64_t value_count(const tl_random_request *r) {
    return tl_dtypes[r->dtype].kind == 'c' ? 2 * r->count : r->count;
}

/* What the kernels make, to be cast to `dtype`. */
static tl_dtype drawn_dtype(tl_dtype dtype) {
    if (tl_itemsize(dtype) == 8) return dtype;
    return tl_dtypes[dtype].kind == 'f' ? TL_FLOAT32 : TL_INT64;
}

/* Makes an even number of normal values, which may be one more than `count`. */
static void draw_chunk(const tl_random_request *r, void *to, int count, source *from) {
    if (r->distribution == TL_RANDOM_INTEGERS) {
        draw_integers(to, count, r->low, r->range, from);
        return;
    }
    const tl_random_kernels *kernels = tl_kernels.random;
    const bool is_double = tl_real_dtype(r->dtype) == TL_FLOAT64;
    const int pairs = (count + 1) / 2;
    tl_random_words words;
    if (r->distribution == TL_RANDOM_NORMAL) {
        const float variance = tl_dtypes[r->dtype].kind == 'c' ? 0.5f : 1;
        draw_words(from, &words, is_double ? 2 * pairs : pairs);
        if (is_double)
            kernels->normal_doubles(to, &words, pairs, variance);
        else
            kernels->normal_floats(to, &words, pairs, variance);
    } else if (is_double) {
        draw_words(from, &words, count);
        kernels->uniform_doubles(to, &words, count);
    } else {
        /* No more bits than the dtype has, or rounding could give 1. */
        const int bits = r->dtype == TL_BFLOAT16 ? 8 : r->dtype == TL_FLOAT16 ? 11 : 24;
        draw_words(from, &words, pairs);
        kernels->uniform_floats(to, &words, count, bits);
    }
}

static void draw_values(const tl_random_request *r, int64_t start, int64_t end, source *from) {
    if (is_bits(r)) {
        draw_bits(r, start, end, from);
        return;
    }
    const tl_dtype dtype = tl_real_dtype(r->dtype), drawn = drawn_dtype(dtype);
    for (; start < end; start += CHUNK) {
        const int count = (int)tl_min(CHUNK, end - start);
        char *to = r->data + start * tl_itemsize(dtype);
        _Alignas(TL_CACHE_LINE) char staged[CHUNK * sizeof(double)];
        const bool is_direct = drawn == dtype && count % 2 == 0;
        draw_chunk(r, is_direct ? to : staged, count, from);
        if (!is_direct) tl_kernels.cast(to, dtype, staged, drawn, count);
    }
}

typedef struct {
    const tl_random_request *request;
    tl_random_key key;

    /* Of a permutation. A part has a count for each bucket, and later its place in that bucket. */
    int64_t parts, part_size;
    int64_t (*places)[BUCKETS];
} draw_job;

static tl_status draw_block(void *context, int64_t block, int thread, tl_error *error) {
    (void)thread, (void)error;
    const draw_job *job = context;
    source stream = open_stream(&job->key, block);
    const int64_t start = block * BLOCK;
    draw_values(job->request, start, tl_min(start + BLOCK, value_count(job->request)), &stream);
    return TL_OK;
}

/* Permutations. Dealing each number to a random bucket and then shuffling each bucket makes every
 * order equally likely (Rao and Sandelius). Both steps run in parallel, and stay in the cache. */

TL_ALWAYS_INLINE int64_t entry(const char *data, bool is_wide, int64_t i) {
    return is_wide ? ((const int64_t *)data)[i] : ((const uint32_t *)data)[i];
}

TL_ALWAYS_INLINE void set_entry(char *data, bool is_wide, int64_t i, int64_t value) {
    if (is_wide)
        ((int64_t *)data)[i] = value;
    else
        ((uint32_t *)data)[i] = (uint32_t)value;
}

/* The first is below `range`, and each later range is one more. */
static void draw_positions(uint64_t *to, int count, uint64_t range, source *from) {
    tl_random_words words;
    if (range < MOST_DROPPED) {
        draw_words(from, &words, (count + 1) / 2);
        if (tl_kernels.random->positions(to, &words, count, (uint32_t)range)) return;
    }
    for (int kept = 0, left = count; left; left = count - kept) {
        draw_words(from, &words, left);
        for (int i = 0; i < left; i++) {
            const uint64_t own = range + (uint64_t)kept;
            const __uint128_t product = (__uint128_t)words.whole[i] * own;
            if ((uint64_t)product >= own || (uint64_t)product >= -own % own)
                to[kept++] = (uint64_t)(product >> 64);
        }
    }
}

/* Fisher and Yates' shuffle. Here and in dealing, finding all places before any store is made takes
 * half the time of doing both in one loop. */
static void shuffle(const tl_random_request *r, int64_t start, int64_t end, source *from) {
    const bool is_wide = tl_itemsize(r->dtype) == 8;
    char *data = r->data + start * tl_itemsize(r->dtype);
    uint64_t others[CHUNK];
    for (int64_t i = 1; i < end - start;) {
        const int count = (int)tl_min(CHUNK, end - start - i);
        draw_positions(others, count, (uint64_t)i + 1, from);
        for (int k = 0; k < count; k++, i++) {
            const int64_t other = (int64_t)others[k];
            const int64_t moved = entry(data, is_wide, i);
            set_entry(data, is_wide, i, entry(data, is_wide, other));
            set_entry(data, is_wide, other, moved);
        }
    }
}

static void permute_whole(const tl_random_request *r, source *from) {
    const bool is_wide = tl_itemsize(r->dtype) == 8;
    char *data = r->data;
    for (int64_t i = 0, count = r->count; i < count; i++) set_entry(data, is_wide, i, i);
    shuffle(r, 0, r->count, from);
}

/* A part is dealt twice from the same stream: first only to count what each bucket will get. */
TL_ALWAYS_INLINE void deal(const draw_job *job, int64_t part, bool only_counts) {
    const bool is_wide = tl_itemsize(job->request->dtype) == 8;
    char *data = job->request->data;
    int64_t *places = job->places[part];
    const int64_t end = tl_min((part + 1) * job->part_size, job->request->count);
    source stream = open_stream(&job->key, BUCKETS + part);
    tl_random_words words;
    const uint8_t *buckets = (const uint8_t *)&words;
    for (int64_t start = part * job->part_size; start < end; start += CHUNK) {
        const int count = (int)tl_min(CHUNK, end - start);
        int64_t chosen[CHUNK];
        draw_words(&stream, &words, CHUNK / 8);
        for (int i = 0; i < count; i++) chosen[i] = places[buckets[i]]++;
        for (int i = 0; !only_counts && i < count; i++) {
            __builtin_prefetch(data + chosen[i] * (is_wide ? 8 : 4) + TL_CACHE_LINE, 1);
            set_entry(data, is_wide, chosen[i], start + i);
        }
    }
}

static tl_status count_part(void *job, int64_t part, int thread, tl_error *error) {
    (void)thread, (void)error;
    deal(job, part, true);
    return TL_OK;
}

static tl_status deal_part(void *job, int64_t part, int thread, tl_error *error) {
    (void)thread, (void)error;
    deal(job, part, false);
    return TL_OK;
}

static void counts_to_places(draw_job *job) {
    int64_t total = 0;
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        for (int64_t part = 0; part < job->parts; part++) {
            const int64_t count = job->places[part][bucket];
            job->places[part][bucket] = total;
            total += count;
        }
}

static tl_status shuffle_bucket(void *context, int64_t bucket, int thread, tl_error *error) {
    (void)thread, (void)error;
    const draw_job *job = context;
    const int64_t *ends = job->places[job->parts - 1];
    source stream = open_stream(&job->key, bucket);
    shuffle(job->request, bucket ? ends[bucket - 1] : 0, ends[bucket], &stream);
    return TL_OK;
}

static tl_status permute(draw_job *job, tl_interrupt *interrupt, tl_error *error) {
    const int64_t count = job->request->count;
    if (count <= MOST_SHUFFLED) {
        source stream = open_stream(&job->key, 0);
        permute_whole(job->request, &stream);
        return TL_OK;
    }
    job->parts = tl_min(count / LEAST_DEALT, MOST_PARTS);
    job->part_size = tl_ceil_div(count, job->parts);
    job->places = calloc((size_t)job->parts, sizeof *job->places);
    if (!job->places) return tl_fail_memory(error, job->parts * (int64_t)sizeof *job->places);

    const int threads = tl_pool_threads();
    tl_status status =
        tl_pool_run(&(tl_job){count_part, job, job->parts, threads, interrupt}, error);
    if (!status) {
        counts_to_places(job);
        status = tl_pool_run(&(tl_job){deal_part, job, job->parts, threads, interrupt}, error);
    }
    if (!status)
        status = tl_pool_run(&(tl_job){shuffle_bucket, job, BUCKETS, threads, interrupt}, error);
    free(job->places);
    return status;
}

void tl_random_fill_few(const tl_random_request *request, tl_generator generator) {
    source from;
    from.generator = generator;
    if (request->distribution == TL_RANDOM_PERMUTATION)
        permute_whole(request, &from);
    else
        draw_values(request, 0, value_count(request), &from);
}

tl_status tl_random_fill(const tl_random_request *request, tl_random_key key,
                         tl_interrupt *interrupt, tl_error *error) {
    draw_job job = {.request = request, .key = key};
    if (request->distribution == TL_RANDOM_PERMUTATION) return permute(&job, interrupt, error);
    const int64_t blocks = tl_ceil_div(value_count(request), BLOCK);
    /* A block of normal values takes as long as a task of copying, and any other half as long. */
    const int threads =
        tl_threads_for(request->distribution == TL_RANDOM_NORMAL ? blocks : blocks / 2);
    return blocks ? tl_pool_run(&(tl_job){draw_block, &job, blocks, threads, interrupt}, error)
                  : TL_OK;
}
