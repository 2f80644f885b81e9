/* A Feistel cipher over the cells of a square. A result that lies past the size is enciphered
 * again until it does not, which keeps the mapping one to one. */
#include "core/permutation.h"

#include <math.h>

#include "kernels/kernels.h"

enum {
    LEAST_SIDE = 32, /* on a smaller square, so few rounds would favour some orders */
    GROUP = 256      /* cells that go through each round together, so that it is vectorised */
};

tl_permutation tl_permutation_for(int64_t size, const char *key, size_t key_length) {
    tl_permutation p = {(uint64_t)size, (uint32_t)sqrt((double)size), {0}};
    while (p.side < LEAST_SIDE || (uint64_t)p.side * p.side < p.size) p.side++;
    for (int round = 0; round < TL_PERMUTATION_ROUNDS; round++) {
        uint64_t hash = p.size * TL_PERMUTATION_ROUNDS + (uint64_t)round;
        for (size_t i = 0; i < key_length + 2; i++) {
            hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
            hash += i < key_length ? (unsigned char)key[i] + 1U : 0;
        }
        p.keys[round] = hash ^ hash >> 32;
    }
    return p;
}

static void encipher(const tl_permutation *p, uint32_t *rows, uint32_t *columns, int count) {
    for (int round = 0; round < TL_PERMUTATION_ROUNDS; round += 2) {
        tl_kernels.feistel_round(rows, columns, count, p->keys[round], p->side);
        tl_kernels.feistel_round(columns, rows, count, p->keys[round + 1], p->side);
    }
}

void tl_permutation_entries(const tl_permutation *p, int64_t first, int64_t step, int64_t count,
                            int64_t *entries) {
    const uint64_t side = p->side;
    for (int64_t done = 0; done < count; done += GROUP) {
        const int length = count - done < GROUP ? (int)(count - done) : GROUP;
        uint32_t rows[GROUP], columns[GROUP];
        for (int i = 0; i < length;) { /* one division for each row of the square */
            const uint64_t cell = (uint64_t)(first + (done + i) * step), row = cell / side;
            for (uint64_t column = cell % side; column < side && i < length; i++) {
                rows[i] = (uint32_t)row;
                columns[i] = (uint32_t)column;
                column += (uint64_t)step;
            }
        }
        encipher(p, rows, columns, length);
        for (int i = 0; i < length; i++) {
            while (rows[i] * side + columns[i] >= p->size) encipher(p, &rows[i], &columns[i], 1);
            entries[done + i] = (int64_t)(rows[i] * side + columns[i]);
        }
    }
}
