/* Each thread's buffers for the tasks that it runs.
 *
 * They would not fit on a small stack: musl gives a thread 128 KiB, and Python allows 32. So a task
 * keeps its larger buffers here. The pool reserves them before a thread's first task, and
 * they go when the thread ends. A page that is never used costs no memory. */
#ifndef TL_CORE_SCRATCH_H
#define TL_CORE_SCRATCH_H

#include "core/error.h"

/* Functions share a member only if neither calls the other, not even through a nested job. */
typedef struct {
    char cast[8 << 10], transpose[32 << 10]; /* copy_tiles.c, gather.c */
    char runs[4 << 10], offsets[8 << 10];    /* gather.c */
    char positions[8 << 10], mask[1 << 10];  /* offsets.c, masks.c */
    char lanes[24 << 10];                    /* totals.c */
    char map[66 << 10];                      /* map.c */
    char ranges[4 << 10];                    /* io/read.c */
    char reduce[81 << 10];                   /* reduce.c */
} tl_scratch;

tl_status tl_scratch_init(tl_error *error);

/* Makes sure that the calling thread has its buffers. False if memory is short. */
bool tl_scratch_reserve(void);

/* The calling thread's, once they are reserved. */
tl_scratch *tl_thread_scratch(void);

/* A member as `count` elements of `type`, starting on a cache line. Compiles only if they fit. */
#define TL_SCRATCH(member, type, count)                                                            \
    ({                                                                                             \
        _Static_assert(sizeof(type) * (count) <= sizeof(((tl_scratch *)0)->member), "no room");    \
        (void *)tl_thread_scratch()->member;                                                       \
    })

/* Polls an interrupt while the buffers are in use. A signal handler may run tasks of its own, and
 * those get other buffers. */
bool tl_scratch_should_stop(tl_interrupt *interrupt);

#endif
