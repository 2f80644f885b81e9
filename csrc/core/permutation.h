/* A random permutation that needs no table: any entry follows from a key alone. Saved loaders rely
 * on its values, so they must never change. */
#ifndef TL_CORE_PERMUTATION_H
#define TL_CORE_PERMUTATION_H

#include <stddef.h>
#include <stdint.h>

enum { TL_PERMUTATION_ROUNDS = 6 };

typedef struct {
    uint64_t size;
    uint32_t side; /* side * side >= size */
    uint64_t keys[TL_PERMUTATION_ROUNDS];
} tl_permutation;

/* A permutation of 0 to `size` - 1. Keys that differ in any way give unrelated ones. */
tl_permutation tl_permutation_for(int64_t size, const char *key, size_t key_length);

/* Writes the entries at `first`, `first + step` and so on, which must all lie below the size. */
void tl_permutation_entries(const tl_permutation *p, int64_t first, int64_t step, int64_t count,
                            int64_t *entries);

#endif
