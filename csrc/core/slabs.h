/* Slabs: single huge pages shared out among mid-sized blocks. Thread-safe.
 *
 * A block costs no page fault of its own, and keeping it holds on to one slab at most. A slab goes
 * back to the region cache with its last block. */
#ifndef TL_CORE_SLABS_H
#define TL_CORE_SLABS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct tl_slab tl_slab;

/* True if blocks of this size would fill slabs with little waste. */
bool tl_slab_suits(int64_t nbytes);

/* Returns the block and sets `*slab`, or returns NULL. Without the GIL there are several groups of
 * slabs, each with its own lock, and the number of the calling `thread` picks one. */
char *tl_slab_allocate(int64_t nbytes, int thread, tl_slab **slab);
void tl_slab_free(tl_slab *slab, const char *block, int64_t nbytes);

void tl_slabs_before_fork(void);
void tl_slabs_after_fork(void);

#endif
