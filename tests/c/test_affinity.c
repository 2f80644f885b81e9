#include <sched.h>
#include <unistd.h>

#include "check.h"
#include "core/affinity.h"

#ifdef __linux__
static cpu_set_t cpus_of(pthread_t thread) {
    cpu_set_t cpus;
    CHECK(!pthread_getaffinity_np(thread, sizeof cpus, &cpus));
    return cpus;
}

static bool has_cpus(pthread_t thread, const cpu_set_t *expected) {
    const cpu_set_t cpus = cpus_of(thread);
    return CPU_EQUAL(&cpus, expected);
}

static void note_cpu(void *cpu) { *(int *)cpu = sched_getcpu(); }

static void set_cpus(void *cpus) { CHECK(!sched_setaffinity(0, sizeof(cpu_set_t), cpus)); }

TEST(a_thread_waits_away_from_a_cpu_and_then_has_its_affinity_back) {
    const cpu_set_t before = cpus_of(pthread_self());
    const int avoided = tl_current_cpu();
    int used = -1;
    tl_wait_away_from(avoided, note_cpu, &used);
    CHECK(used >= 0 && (used != avoided) == (CPU_COUNT(&before) > 1));
    CHECK(has_cpus(pthread_self(), &before));
}

TEST(an_affinity_that_is_set_during_the_wait_stays) {
    cpu_set_t before = cpus_of(pthread_self()), one;
    const int cpu = tl_current_cpu();
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    tl_wait_away_from(cpu, set_cpus, &one);
    CHECK(has_cpus(pthread_self(), &one));
    set_cpus(&before);
}

static void *read_a_byte(void *descriptor) {
    char byte;
    CHECK(read(*(int *)descriptor, &byte, 1) == 1);
    return NULL;
}

TEST(only_a_thread_that_is_not_running_is_offered_a_cpu_and_it_keeps_its_affinity) {
    const cpu_set_t before = cpus_of(pthread_self());
    int ends[2];
    pthread_t sleeper;
    CHECK(!pipe(ends) && !pthread_create(&sleeper, NULL, read_a_byte, &ends[0]));
    int attempts = 10000;
    while (!tl_offer_cpu(sleeper) && --attempts) usleep(1000);
    CHECK(attempts > 0 && has_cpus(sleeper, &before));
    CHECK(!tl_offer_cpu(pthread_self()));
    CHECK(write(ends[1], "", 1) == 1);
    pthread_join(sleeper, NULL);
    close(ends[0]);
    close(ends[1]);
}
#endif
