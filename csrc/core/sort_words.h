/* Sorts signed integers of 32 or 64 bits: pieces with a borrowed sort, and then merges. */
#ifndef TL_CORE_SORT_WORDS_H
#define TL_CORE_SORT_WORDS_H

#include <stdint.h>

/* NumPy's signature. It need not be stable, must not fail, and gets NULL for the last argument. */
typedef int tl_word_sort(void *words, intptr_t count, void *unused);

typedef struct {
    tl_word_sort *of_int32, *of_int64;
} tl_word_sorts;

enum { TL_LEAST_SORTED_PIECE = 8192 }; /* fewer words are not worth a thread */

/* For use within a task. With more than one thread, `spare` has room for as many words. */
void tl_sort_words(const tl_word_sorts *sorts, char *words, int64_t count, int word_size,
                   int threads, char *spare);

#endif
