/* Stable sorts of rows, on all cores. NaN counts as greater than any number. */
#ifndef TL_CORE_SORT_H
#define TL_CORE_SORT_H

#include "core/layout.h"
#include "core/sort_words.h"

/* All rows are contiguous and follow each other. */
typedef struct {
    tl_word_sorts sorts;
    const char *source;
    tl_dtype dtype; /* neither complex nor a float8 */
    int64_t rows, length;
    bool descending;
    /* The results, of which one may be NULL: the first `kept` of each sorted row, and where they
     * were. Without positions, all are kept. */
    int64_t kept;
    char *values;
    int64_t *positions;
} tl_sort_request;

/* Fails if memory is short, or if interrupted. */
tl_status tl_sort(const tl_sort_request *request, tl_interrupt *interrupt, tl_error *error);

/* Where each of `values` would go in the vector `sorted`. Both are contiguous, and of one dtype.
 * Fails only if interrupted. */
tl_status tl_search_sorted(int64_t *places, const tl_array *sorted, const tl_array *values,
                           bool after_equals, tl_interrupt *interrupt, tl_error *error);

#endif
