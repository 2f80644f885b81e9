/* Blocks of memory for tensor data, 64-byte aligned. Thread-safe.
 *
 * Small blocks come from malloc, mid-sized ones share a slab, and the rest get a region each. */
#ifndef TL_CORE_ALLOCATOR_H
#define TL_CORE_ALLOCATOR_H

#include "core/error.h"

typedef enum { TL_BLOCK_NONE, TL_BLOCK_MALLOC, TL_BLOCK_SLAB, TL_BLOCK_REGION } tl_block_kind;

/* A zeroed tl_block holds nothing, and may be freed. */
typedef struct {
    char *data;
    int64_t nbytes;
    void *origin;
    tl_block_kind kind;
    bool traced, retired;
} tl_block;

tl_status tl_block_allocate(tl_block *block, int64_t nbytes, bool zeroed, tl_error *error);
void tl_block_free(tl_block *block);

/* Gives the pages back, but keeps the addresses harmless to touch until the block is freed. */
void tl_block_retire(tl_block *block);

/* Bytes in live blocks, now and at most. Without the GIL the second may be off by 64 KiB a thread.
 */
int64_t tl_allocated_nbytes(void);
int64_t tl_peak_nbytes(void);

/* Reports blocks to a memory profiler, with no lock held. `untrack` is called only for blocks for
 * which `track` returned true. */
typedef struct {
    bool (*track)(const void *data, int64_t nbytes);
    void (*untrack)(const void *data);
} tl_tracer;

void tl_allocator_set_tracer(tl_tracer tracer);

/* Reports a block until it is freed. Scratch blocks are not: they are allocated without the GIL,
 * and tracemalloc crashes if it is stopped while such a report waits for it. */
void tl_block_trace(tl_block *block);

#endif
