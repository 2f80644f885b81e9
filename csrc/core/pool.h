/* The thread pool. It starts on first need and sleeps when idle. It is plain pthreads, because
 * OpenMP deadlocks after a fork and clashes with PyTorch's copy of it.
 *
 * The calling thread always works on its own job and could finish it alone. So any number of
 * threads may call at once, tasks may start jobs, and workers may be stopped at any time, as before
 * a fork. */
#ifndef TL_CORE_POOL_H
#define TL_CORE_POOL_H

#include <stddef.h>

#include "core/error.h"

enum { TL_MAX_THREADS = 1024 };

/* `thread` is the index of the running thread within the job: 0 for the caller, and below the job's
 * thread count. It can pick one of the job's own buffers. A task never enters Python. */
typedef tl_status tl_task(void *context, int64_t index, int thread, tl_error *error);

typedef struct {
    tl_task *task;
    void *context;
    int64_t count;
    int threads;             /* at most this many, the caller included */
    tl_interrupt *interrupt; /* may be NULL */
} tl_job;

/* Runs tasks 0 to count - 1 under the caller's floating-point mode, and raises their floating-point
 * flags in the caller. After a failure no later task starts, and the error is that of the lowest
 * failing index. A thread's first job fails before it starts if there is no memory for the
 * thread's scratch space (scratch.h). That cannot happen within a task.
 *
 * Each thread starts on a share of consecutive tasks, and then helps with the others. So it reads
 * in sequence, and meets in its cache what it made in the last job. A thread that has lost its core
 * holds up one task at most, and is then offered the caller's core. */
tl_status tl_pool_run(const tl_job *job, tl_error *error);

/* The same, but tasks start in order. */
tl_status tl_pool_run_in_order(const tl_job *job, tl_error *error);

static inline tl_status tl_pool_run_one(tl_task *task, void *context, tl_error *error) {
    return tl_pool_run(&(tl_job){task, context, 1, 1, NULL}, error);
}

int tl_pool_threads(void);

/* The jobs of a background thread take half of the threads, and leave the rest to the program. This
 * makes the calling thread the only such one, or ends that. */
void tl_pool_set_background(bool is_background);

/* Memory traffic of a task that is worth handing to another thread. */
enum { TL_TASK_BYTES = 256 << 10 };

/* A few such tasks are done before a sleeping worker would arrive, so they are shared only right
 * after another job, when the workers are awake or worth waking. */
int tl_threads_for(int64_t tasks);

/* 0 restores the default: the CPUs that this process may use. */
void tl_pool_set_threads(int threads);

void tl_pool_before_fork(void);
void tl_pool_after_fork(bool in_child);

#endif
