/* Fills memory with random numbers.
 *
 * A few values are made straight from the words of the caller's generator. For more, that generator
 * gives a key, and each block of a fixed size is drawn from a stream that follows from the key and
 * the block's number. So the values never depend on the number of threads. */
#ifndef TL_CORE_RANDOM_H
#define TL_CORE_RANDOM_H

#include "core/dtype.h"
#include "core/error.h"

typedef enum {
    TL_RANDOM_UNIFORM,    /* in [0, 1): any complex dtype, or float of 16 bits or more */
    TL_RANDOM_NORMAL,     /* of mean 0 and variance 1: the same */
    TL_RANDOM_INTEGERS,   /* any integer dtype, or bool */
    TL_RANDOM_PERMUTATION /* of 0 to count - 1: an integer dtype of 32 or 64 bits */
} tl_distribution;

typedef struct {
    tl_distribution distribution;
    tl_dtype dtype;
    char *data; /* contiguous and aligned */
    int64_t count;
    uint64_t low, range; /* of integers, both modulo 2**64 */
} tl_random_request;

typedef struct {
    uint64_t (*next)(void *state);
    void *state;
} tl_generator;

typedef struct {
    uint64_t words[3];
} tl_random_key;

enum { TL_RANDOM_FEW = 32 };

/* For at most TL_RANDOM_FEW values. */
void tl_random_fill_few(const tl_random_request *request, tl_generator generator);

tl_random_key tl_random_key_from(tl_generator generator);

/* Unless it is interrupted, it can fail only before it has written anything. */
tl_status tl_random_fill(const tl_random_request *request, tl_random_key key,
                         tl_interrupt *interrupt, tl_error *error);

#endif
