/* A Feistel cipher over the cells of a square. A result that lies past the size is enciphered
 * again until it does not, which keeps the mapping one to one. */
#include "core/permutation.h"

#include <math.h>

enum {
    LEAST_SIDE = 32, /* on a smaller square, so few rounds would favour some orders */
    GROUP = 16       /* cells that go through each round together, to keep the multiplier busy */
};

static const uint64_t ODD[] = {0x9e3779b97f4a7c15, 0xd6e8feb86659fd93};

static inline uint64_t scramble(uint64_t x) {
    x *= ODD[0];
    return (x ^ x >> 32) * ODD[1];
}

tl_permutation tl_permutation_for(int64_t size, const char *key, size_t key_length) {
    tl_permutation p = {(uint64_t)size, (uint64_t)sqrt((double)size), {0}};
    while (p.side < LEAST_SIDE || p.side * p.side < p.size) p.side++;
    for (int round = 0; round < TL_PERMUTATION_ROUNDS; round++) {
        uint64_t hash = scramble(p.size) + (uint64_t)round;
        for (size_t i = 0; i < key_length; i++) {
            hash = scramble(hash + (unsigned char)key[i] + 1);
            hash ^= hash >> 29;
        }
        p.keys[round] = hash;
    }
    return p;
}

/* Moves `moved` along its side of the square, by an amount that `fixed` and the key decide. */
static inline uint64_t shift(uint64_t moved, uint64_t fixed, uint64_t key, uint64_t side) {
    moved += (scramble(fixed + key) >> 32) * side >> 32;
    return moved < side ? moved : moved - side;
}

static inline void encipher(const tl_permutation *p, uint64_t *cells, int count) {
    const uint64_t side = p->side;
    uint64_t rows[GROUP], columns[GROUP];
    for (int i = 0; i < count; i++) {
        rows[i] = cells[i] / side;
        columns[i] = cells[i] % side;
    }
    for (int round = 0; round < TL_PERMUTATION_ROUNDS; round += 2) {
        for (int i = 0; i < count; i++) rows[i] = shift(rows[i], columns[i], p->keys[round], side);
        for (int i = 0; i < count; i++)
            columns[i] = shift(columns[i], rows[i], p->keys[round + 1], side);
    }
    for (int i = 0; i < count; i++) cells[i] = rows[i] * side + columns[i];
}

void tl_permutation_entries(const tl_permutation *p, int64_t first, int64_t step, int64_t count,
                            int64_t *entries) {
    for (int64_t done = 0; done < count; done += GROUP) {
        const int length = count - done < GROUP ? (int)(count - done) : GROUP;
        uint64_t cells[GROUP];
        for (int i = 0; i < length; i++) cells[i] = (uint64_t)(first + (done + i) * step);
        encipher(p, cells, length);
        for (int i = 0; i < length; i++) {
            while (cells[i] >= p->size) encipher(p, &cells[i], 1);
            entries[done + i] = (int64_t)cells[i];
        }
    }
}
