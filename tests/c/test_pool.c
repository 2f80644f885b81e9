#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "core/pool.h"

enum { TASKS = 500, THREADS = 4 };

typedef struct {
    int runs[TASKS];
    int by_thread[THREADS]; /* plain, so that TSan sees two threads with one index */
} tally;

static tl_status count_run(void *context, int64_t index, int thread, tl_error *error) {
    (void)error;
    ((tally *)context)->runs[index]++;
    ((tally *)context)->by_thread[thread]++;
    return TL_OK;
}

static void run_and_check_tally(void) {
    tally counts = {0};
    tl_error error;
    CHECK(!tl_pool_run(&(tl_job){count_run, &counts, TASKS, THREADS, NULL}, &error));
    for (int i = 0; i < TASKS; i++) CHECK(counts.runs[i] == 1);
}

static void *run_many_jobs(void *unused) {
    for (int round = 0; round < 200; round++) run_and_check_tally();
    return unused;
}

TEST(each_task_runs_once_while_threads_call_at_once_and_the_pool_is_resized) {
    pthread_t callers[3];
    for (int i = 0; i < 3; i++) CHECK(!pthread_create(&callers[i], NULL, run_many_jobs, NULL));
    for (int round = 0; round < 30; round++) tl_pool_set_threads(1 + round % THREADS);
    for (int i = 0; i < 3; i++) pthread_join(callers[i], NULL);
}

static tl_status run_nested(void *context, int64_t index, int thread, tl_error *error) {
    (void)context, (void)index, (void)thread, (void)error;
    run_and_check_tally();
    return TL_OK;
}

TEST(tasks_can_start_jobs) {
    tl_error error;
    CHECK(!tl_pool_run(&(tl_job){run_nested, NULL, 50, THREADS, NULL}, &error));
}

static tl_status fail_from_100(void *context, int64_t index, int thread, tl_error *error) {
    (void)context, (void)thread;
    if (index == 100) usleep(2000);
    return index < 100 ? TL_OK : tl_fail_os(error, (int)index);
}

TEST(the_lowest_failing_task_gives_the_error_even_if_it_is_slowest) {
    tl_error error;
    const tl_job job = {fail_from_100, NULL, TASKS, THREADS, NULL};
    CHECK(tl_pool_run(&job, &error) == TL_ERROR_OS && error.os_errno == 100);
    CHECK(tl_pool_run_in_order(&job, &error) == TL_ERROR_OS && error.os_errno == 100);
}

/* Holds the caller back until a worker has checked the mode and raised a flag. */
static tl_status overflow_on_a_worker(void *context, int64_t index, int thread, tl_error *error) {
    (void)index, (void)error;
    _Atomic bool *done = context;
    CHECK(fegetround() == FE_UPWARD);
    if (thread > 0) {
        feraiseexcept(FE_OVERFLOW);
        *done = true;
    }
    while (!*done) sched_yield();
    return TL_OK;
}

TEST(a_job_runs_in_the_callers_floating_point_mode_and_returns_its_flags) {
    run_and_check_tally(); /* so that the workers start under the default mode */
    _Atomic bool done = false;
    tl_error error;
    feclearexcept(FE_ALL_EXCEPT);
    fesetround(FE_UPWARD);
    CHECK(!tl_pool_run(&(tl_job){overflow_on_a_worker, &done, 8, THREADS, NULL}, &error));
    fesetround(FE_TONEAREST);
    CHECK(fetestexcept(FE_OVERFLOW));
}

static tl_status sleep_briefly(void *context, int64_t index, int thread, tl_error *error) {
    (void)context, (void)index, (void)thread, (void)error;
    usleep(100);
    return TL_OK;
}

static bool always_stop(tl_interrupt *self) { return self; }

TEST(an_interrupt_ends_an_endless_job) {
    tl_interrupt interrupt = {always_stop};
    tl_error error;
    tl_job job = {sleep_briefly, NULL, INT64_MAX / 2, THREADS, &interrupt};
    CHECK(tl_pool_run(&job, &error) == TL_ERROR_INTERRUPTED);
}

static void *run_jobs_until(void *done) {
    while (!*(_Atomic bool *)done) run_and_check_tally();
    return NULL;
}

TEST(the_pool_works_on_both_sides_of_a_fork_made_during_a_job) {
    pthread_t busy;
    _Atomic bool done = false;
    CHECK(!pthread_create(&busy, NULL, run_jobs_until, (void *)&done));
    for (int round = 0; round < 5; round++) {
        pid_t child = fork();
        CHECK(child >= 0);
/* Neither TSan nor qemu-user can follow new threads in such a child. */
#if !defined(__SANITIZE_THREAD__) && !defined(EMULATED)
        run_and_check_tally();
#endif
        if (child == 0) _exit(0);
        int status;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    done = true;
    pthread_join(busy, NULL);
}
