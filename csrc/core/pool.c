#include "core/pool.h"

#include <fenv.h>
#include <stdatomic.h>

#include "core/layout.h"
#include "core/list.h"
#include "core/platform.h"

/* Waking a sleeping thread takes tens of microseconds, so both sides first spin for about as long.
 */
static const int64_t SPIN_NS = 50000;
static const int64_t POLL_NS = 20000000;

/* Tasks stage their data on the stack. */
static const int64_t TASK_STACK_BYTES = 256 << 10;

typedef struct {
    const tl_job *job;
    _Atomic int64_t next_index;
    _Atomic int helpers;
    fenv_t environment;

    /* Guarded by the pool's lock. */
    tl_link link;
    bool listed;
    int seats_taken, raised_flags;
    int64_t failed_index;
    tl_error *error;
} running_job;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t job_posted, helper_left;
    tl_list open_jobs; /* those with a seat to offer */
    _Atomic int jobs_posted;
    _Atomic int threads; /* 0 until first needed */
    int started;
    pthread_t workers[TL_MAX_THREADS];
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .job_posted = PTHREAD_COND_INITIALIZER,
          .helper_left = PTHREAD_COND_INITIALIZER};

/* Lets workers leave in the middle of a job without taking the lock. */
static _Atomic bool stop_requested;
/* Held from stopping the workers until they may start again. */
static pthread_mutex_t stop_lock = PTHREAD_MUTEX_INITIALIZER;

static void close_job_locked(running_job *run) {
    if (run->listed) tl_list_remove(&pool.open_jobs, &run->link);
    run->listed = false;
}

static void record_failure(running_job *run, int64_t index, const tl_error *error) {
    run->next_index = run->job->count;
    pthread_mutex_lock(&pool.lock);
    if (index < run->failed_index) {
        run->failed_index = index;
        *run->error = *error;
    }
    pthread_mutex_unlock(&pool.lock);
}

/* Returns false when no task is left. */
static bool run_one_task(running_job *run, int seat) {
    int64_t index = run->next_index++;
    if (index >= run->job->count) return false;
    tl_error error;
    if (run->job->task(run->job->context, index, seat, &error)) record_failure(run, index, &error);
    return true;
}

static void spin_while_equal(const _Atomic int *value, int seen) {
    int64_t deadline = tl_monotonic_ns() + SPIN_NS;
    while (*value == seen && tl_monotonic_ns() < deadline) tl_spin_pause();
}

static void help_locked(running_job *run) {
    int seat = run->seats_taken++;
    if (run->seats_taken == run->job->threads) close_job_locked(run);
    run->helpers++;
    pthread_mutex_unlock(&pool.lock);

    fesetenv(&run->environment);
    while (!stop_requested && run_one_task(run, seat)) {}
    int raised = fetestexcept(FE_ALL_EXCEPT);

    pthread_mutex_lock(&pool.lock);
    close_job_locked(run);
    run->raised_flags |= raised;
    if (--run->helpers == 0) pthread_cond_broadcast(&pool.helper_left);
}

static void *work(void *unused) {
    pthread_mutex_lock(&pool.lock);
    while (!stop_requested) {
        if (pool.open_jobs.last) {
            help_locked(TL_LINKED(pool.open_jobs.last, running_job, link));
            continue;
        }
        int seen = pool.jobs_posted;
        pthread_mutex_unlock(&pool.lock);
        spin_while_equal(&pool.jobs_posted, seen);
        pthread_mutex_lock(&pool.lock);
        if (pool.jobs_posted == seen && !stop_requested)
            pthread_cond_wait(&pool.job_posted, &pool.lock);
    }
    pthread_mutex_unlock(&pool.lock);
    return unused;
}

/* A worker that cannot be started is no error: the caller does its share. */
static void post(running_job *run, int helpers) {
    fegetenv(&run->environment);
    pthread_mutex_lock(&pool.lock);
    while (!stop_requested && pool.started < helpers &&
           tl_thread_start(&pool.workers[pool.started], work, NULL))
        pool.started++;
    tl_list_push(&pool.open_jobs, &run->link);
    run->listed = true;
    pool.jobs_posted++;
    pthread_mutex_unlock(&pool.lock);
    for (int i = 0; i < helpers; i++) pthread_cond_signal(&pool.job_posted);
}

static void raise_flags(int flags) {
    flags &= ~fetestexcept(FE_ALL_EXCEPT);
    if (flags) feraiseexcept(flags);
}

static void wait_for_helpers(running_job *run) {
    int helpers = run->helpers;
    if (helpers) spin_while_equal(&run->helpers, helpers);
    pthread_mutex_lock(&pool.lock);
    close_job_locked(run);
    while (run->helpers) pthread_cond_wait(&pool.helper_left, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
    raise_flags(run->raised_flags);
}

static void poll_interrupt(running_job *run, int64_t *next_poll) {
    int64_t now = tl_monotonic_ns();
    if (*next_poll && now < *next_poll) return;
    if (*next_poll && run->job->interrupt->should_stop(run->job->interrupt)) {
        tl_error error;
        tl_error_set(&error, TL_ERROR_INTERRUPTED, "interrupted");
        record_failure(run, -1, &error);
    }
    *next_poll = tl_monotonic_ns() + POLL_NS;
}

static tl_status run_job(const tl_job *job, tl_error *error) {
    running_job run = {.job = job, .seats_taken = 1, .failed_index = INT64_MAX, .error = error};
    int helpers = (int)tl_min(job->threads, job->count) - 1;
    if (helpers > 0) post(&run, helpers);
    int64_t next_poll = 0;
    while (run_one_task(&run, 0))
        if (job->interrupt) poll_interrupt(&run, &next_poll);
    if (helpers > 0) wait_for_helpers(&run);
    return run.failed_index == INT64_MAX ? TL_OK : error->status;
}

typedef struct {
    const tl_job *job;
    tl_error *error;
    tl_status status;
    int raised_flags;
} moved_job;

static void *run_moved_job(void *context) {
    moved_job *moved = context;
    moved->status = run_job(moved->job, moved->error);
    moved->raised_flags = fetestexcept(FE_ALL_EXCEPT);
    return NULL;
}

/* A new thread inherits the floating-point mode. */
static tl_status run_on_new_stack(const tl_job *job, tl_error *error) {
    moved_job moved = {job, error, TL_OK, 0};
    pthread_t thread;
    if (!tl_thread_start(&thread, run_moved_job, &moved)) return run_job(job, error);
    pthread_join(thread, NULL);
    raise_flags(moved.raised_flags);
    return moved.status;
}

tl_status tl_pool_run(const tl_job *job, tl_error *error) {
    if (tl_stack_has_less_than(TASK_STACK_BYTES)) return run_on_new_stack(job, error);
    return job->count == 1 ? job->task(job->context, 0, 0, error) : run_job(job, error);
}

int tl_pool_threads(void) {
    if (!pool.threads) pool.threads = (int)tl_min(tl_usable_cpus(), TL_MAX_THREADS);
    return pool.threads;
}

/* Returns with both locks held and no worker alive. */
static void stop_workers(void) {
    pthread_mutex_lock(&stop_lock);
    pthread_mutex_lock(&pool.lock);
    stop_requested = true;
    pthread_cond_broadcast(&pool.job_posted);
    int started = pool.started;
    pthread_mutex_unlock(&pool.lock);
    for (int i = 0; i < started; i++) pthread_join(pool.workers[i], NULL);
    pthread_mutex_lock(&pool.lock);
    pool.started = 0;
}

static void allow_workers(void) {
    stop_requested = false;
    pthread_mutex_unlock(&pool.lock);
    pthread_mutex_unlock(&stop_lock);
}

void tl_pool_set_threads(int threads) {
    stop_workers();
    pool.threads = threads;
    allow_workers();
}

void tl_pool_before_fork(void) { stop_workers(); }

void tl_pool_after_fork(bool in_child) {
    if (in_child) {
        /* The jobs and waiters belong to threads that the child does not have. */
        while (pool.open_jobs.first)
            close_job_locked(TL_LINKED(pool.open_jobs.first, running_job, link));
        pthread_cond_init(&pool.job_posted, NULL);
        pthread_cond_init(&pool.helper_left, NULL);
    }
    allow_workers();
}
