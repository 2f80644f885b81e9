#include "core/pool.h"

#include <fenv.h>
#include <sched.h>
#include <stdatomic.h>

#include "core/affinity.h"
#include "core/layout.h"
#include "core/list.h"
#include "core/platform.h"
#include "core/scratch.h"
#include "kernels/kernels.h"

/* Waking a sleeping thread takes about this long, so a caller first spins for as long. */
static const int64_t WAKE_NS = 50000;
/* After a job a worker spins for 0.2 ms before it sleeps, to outlast the Python and the system
 * calls between a loop's jobs. */
static const int64_t LINGER_NS = 200000;
/* A worker that loses its core as it lingers misses all jobs for a time slice, since only a sleeper
 * can be woken. After two such losses within a few jobs it sleeps after each, for as many jobs as
 * can be woken for that time. Jobs are counted, not seconds, as a training step may be long. */
enum { FEW_JOBS = 4, CROWDED_JOBS = 256 };
/* Looking for Ctrl-C takes the GIL, so it is done only this often. */
static const int64_t POLL_NS = 20000000;

/* A job of two or three tasks is over before a sleeping worker wakes. So it is shared only if it
 * follows another within WAKE_NS. */
enum { FEW_TASKS = 3 };

enum { MOST_SHARES = 16, LOCK_ATTEMPTS = 100 };

/* Consecutive tasks, which one thread starts on. */
typedef struct {
    _Alignas(TL_CACHE_LINE) _Atomic int64_t next;
    int64_t end;
} share;

typedef struct {
    const tl_job *job;
    share *shares;
    int share_count;
    _Atomic int64_t failed_index; /* written under the pool's lock */
    _Atomic int helpers;
    fenv_t environment;

    /* Guarded by the pool's lock. */
    tl_link link;
    bool listed;
    int threads_joined, raised_flags;
    tl_error *error;
} running_job;

typedef struct {
    pthread_t thread;
    const running_job *helping; /* guarded by the pool's lock */
} worker;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t job_posted, helper_left;
    tl_list open_jobs; /* those that can take another thread */
    _Atomic int jobs_posted, lingering;
    _Atomic int threads;    /* 0 until first needed */
    _Atomic int caller_cpu; /* of the last job */
    int started;
    worker workers[TL_MAX_THREADS];
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .job_posted = PTHREAD_COND_INITIALIZER,
          .helper_left = PTHREAD_COND_INITIALIZER};

static _Atomic int64_t last_job_ended;

/* Lets workers leave in the middle of a job without taking the lock. */
static _Atomic bool stop_requested;
/* Held from stopping the workers until they may start again. */
static pthread_mutex_t stop_lock = PTHREAD_MUTEX_INITIALIZER;

/* The lock is held for moments, and sleeping on it would take longer than a small job. */
static void lock_pool(void) {
    for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
        if (pthread_mutex_trylock(&pool.lock) == 0) return;
        tl_spin_pause();
    }
    pthread_mutex_lock(&pool.lock);
}

static void close_job_locked(running_job *run) {
    if (run->listed) tl_list_remove(&pool.open_jobs, &run->link);
    run->listed = false;
}

static void record_failure(running_job *run, int64_t index, const tl_error *error) {
    lock_pool();
    if (index < run->failed_index) {
        run->failed_index = index;
        *run->error = *error;
    }
    pthread_mutex_unlock(&pool.lock);
}

/* Returns false when no task is left. `*emptied` counts the shares that this thread has emptied. */
static bool run_one_task(running_job *run, int thread, int *emptied) {
    for (; *emptied < run->share_count; ++*emptied) {
        share *from = &run->shares[(thread + *emptied) % run->share_count];
        const int64_t index = from->next++;
        if (index >= from->end || index > run->failed_index) continue;
        tl_error error;
        if (run->job->task(run->job->context, index, thread, &error))
            record_failure(run, index, &error);
        return true;
    }
    return false;
}

static void help_locked(worker *self, running_job *run) {
    int thread = run->threads_joined++;
    if (run->threads_joined == run->job->threads) close_job_locked(run);
    run->helpers++;
    self->helping = run;
    pthread_mutex_unlock(&pool.lock);

    fesetenv(&run->environment);
    for (int emptied = 0; !stop_requested && run_one_task(run, thread, &emptied);) {}
    int raised = fetestexcept(FE_ALL_EXCEPT);

    lock_pool();
    self->helping = NULL;
    close_job_locked(run);
    run->raised_flags |= raised;
    if (--run->helpers == 0) pthread_cond_broadcast(&pool.helper_left);
}

typedef struct {
    int wary_jobs;    /* left, in which a loss of the core would be the second */
    int crowded_jobs; /* left, after which the worker sleeps at once */
} crowding;

/* Spins for the next job, but gives way to any thread that wants the core. Returns whether one has
 * wanted it of late. */
static bool linger(int seen, crowding *crowded) {
    if (crowded->crowded_jobs) {
        crowded->crowded_jobs--;
        return true;
    }
    const int64_t start = tl_monotonic_ns();
    for (int64_t now = start; pool.jobs_posted == seen && now < start + LINGER_NS;) {
        const int64_t before = now;
        sched_yield();
        now = tl_monotonic_ns();
        if (now - before > LINGER_NS) {
            *crowded = (crowding){FEW_JOBS, crowded->wary_jobs ? CROWDED_JOBS : 0};
            return true;
        }
    }
    if (crowded->wary_jobs) crowded->wary_jobs--;
    return false;
}

static void sleep_until_posted(void *seen) {
    lock_pool();
    if (pool.jobs_posted == *(int *)seen && !stop_requested)
        pthread_cond_wait(&pool.job_posted, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
}

static void *work(void *self) {
    crowding crowded = {0};
    while (!stop_requested) {
        const bool can_help = tl_scratch_reserve();
        lock_pool();
        while (can_help && pool.open_jobs.last && !stop_requested)
            help_locked(self, TL_LINKED(pool.open_jobs.last, running_job, link));
        int seen = pool.jobs_posted;
        pthread_mutex_unlock(&pool.lock);
        /* With no core idle, as when PyTorch's workers spin, the system tends to wake a thread on
         * the core of its waker. There it could only take turns with the caller. */
        pool.lingering++;
        const bool is_crowded = linger(seen, &crowded);
        pool.lingering--;
        if (is_crowded)
            tl_wait_away_from(pool.caller_cpu, sleep_until_posted, &seen);
        else if (pool.jobs_posted == seen)
            sleep_until_posted(&seen);
    }
    return NULL;
}

/* A worker that cannot be started, or has no scratch space, is no error: the caller does its share.
 */
static void post(running_job *run, int helpers) {
    fegetenv(&run->environment);
    atomic_store_explicit(&pool.caller_cpu, tl_current_cpu(), memory_order_relaxed);
    lock_pool();
    while (!stop_requested && pool.started < helpers &&
           tl_thread_start(&pool.workers[pool.started].thread, work, &pool.workers[pool.started]))
        pool.started++;
    tl_list_push(&pool.open_jobs, &run->link);
    run->listed = true;
    pool.jobs_posted++;
    pthread_mutex_unlock(&pool.lock);
    for (int i = pool.lingering; i < helpers; i++) pthread_cond_signal(&pool.job_posted);
}

/* The caller is about to sleep, so a helper that has lost its core in mid-task can have this one.
 */
static void offer_core_locked(const running_job *run) {
    for (int i = 0; i < pool.started; i++)
        if (pool.workers[i].helping == run && tl_offer_cpu(pool.workers[i].thread)) return;
}

static void wait_for_helpers(running_job *run) {
    const int64_t deadline = tl_monotonic_ns() + WAKE_NS;
    while (run->helpers && tl_monotonic_ns() < deadline) tl_spin_pause();
    lock_pool();
    close_job_locked(run);
    if (run->helpers) offer_core_locked(run);
    while (run->helpers) pthread_cond_wait(&pool.helper_left, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
    const int missing = run->raised_flags & ~fetestexcept(FE_ALL_EXCEPT);
    if (missing) feraiseexcept(missing);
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

static tl_status run_job(const tl_job *job, int most_shares, tl_error *error) {
    const int helpers = (int)tl_min(job->threads, job->count) - 1;
    share shares[MOST_SHARES];
    running_job run = {.job = job,
                       .shares = shares,
                       .share_count = (int)tl_min(helpers + 1, most_shares),
                       .threads_joined = 1,
                       .failed_index = INT64_MAX,
                       .error = error};
    for (int64_t i = 0, start = 0; i < run.share_count; start = shares[i++].end) {
        atomic_init(&shares[i].next, start);
        shares[i].end = start + tl_ceil_div(job->count - start, run.share_count - i);
    }
    if (helpers > 0) post(&run, helpers);
    int64_t next_poll = 0;
    for (int emptied = 0; run_one_task(&run, 0, &emptied);)
        if (job->interrupt) poll_interrupt(&run, &next_poll);
    if (helpers > 0) wait_for_helpers(&run);
    atomic_store_explicit(&last_job_ended, tl_monotonic_ns(), memory_order_relaxed);
    return run.failed_index == INT64_MAX ? TL_OK : error->status;
}

static tl_status run(const tl_job *job, int most_shares, tl_error *error) {
    if (!tl_scratch_reserve()) return tl_fail_memory(error, sizeof(tl_scratch));
    if (job->count == 1) return job->task(job->context, 0, 0, error);
    return run_job(job, most_shares, error);
}

tl_status tl_pool_run(const tl_job *job, tl_error *error) { return run(job, MOST_SHARES, error); }

tl_status tl_pool_run_in_order(const tl_job *job, tl_error *error) { return run(job, 1, error); }

static _Atomic uintptr_t background_thread;

void tl_pool_set_background(bool is_background) {
    uintptr_t self = (uintptr_t)pthread_self();
    if (is_background)
        background_thread = self;
    else
        atomic_compare_exchange_strong(&background_thread, &self, 0); /* unless another has begun */
}

int tl_pool_threads(void) {
    if (!pool.threads) /* unless another thread sets it meanwhile */
        atomic_compare_exchange_strong(&pool.threads, &(int){0},
                                       (int)tl_min(tl_usable_cpus(), TL_MAX_THREADS));
    const uintptr_t background = background_thread;
    const bool is_background = background && background == (uintptr_t)pthread_self();
    return is_background ? (pool.threads + 1) / 2 : pool.threads;
}

int tl_threads_for(int64_t tasks) {
    if (tasks < 2) return 1;
    const bool is_worth_it = tasks > FEW_TASKS || tl_monotonic_ns() - last_job_ended < WAKE_NS;
    return is_worth_it ? tl_pool_threads() : 1;
}

/* Returns with both locks held and no worker alive. */
static void stop_workers(void) {
    pthread_mutex_lock(&stop_lock);
    lock_pool();
    stop_requested = true;
    pthread_cond_broadcast(&pool.job_posted);
    int started = pool.started;
    pthread_mutex_unlock(&pool.lock);
    for (int i = 0; i < started; i++) pthread_join(pool.workers[i].thread, NULL);
    lock_pool();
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
        background_thread = 0;
        /* The jobs and waiters belong to threads that the child does not have. */
        while (pool.open_jobs.first)
            close_job_locked(TL_LINKED(pool.open_jobs.first, running_job, link));
        pthread_cond_init(&pool.job_posted, NULL);
        pthread_cond_init(&pool.helper_left, NULL);
    }
    allow_workers();
}
