#include "core/affinity.h"

#ifdef __linux__
#include <sched.h>
#include <time.h>

int tl_current_cpu(void) { return sched_getcpu(); }

static bool may_use(pthread_t thread, int cpu, cpu_set_t *allowed) {
    return cpu >= 0 && pthread_getaffinity_np(thread, sizeof *allowed, allowed) == 0 &&
           CPU_ISSET(cpu, allowed);
}

static bool confine(pthread_t thread, const cpu_set_t *cpus) {
    return pthread_setaffinity_np(thread, sizeof *cpus, cpus) == 0;
}

void tl_wait_away_from(int cpu, void (*wait)(void *), void *argument) {
    cpu_set_t allowed, others, now;
    bool is_barred = may_use(pthread_self(), cpu, &allowed);
    if (is_barred) {
        others = allowed;
        CPU_CLR(cpu, &others);
        is_barred = confine(pthread_self(), &others);
    }
    wait(argument);
    /* An affinity that someone else has set meanwhile stays. */
    if (is_barred && sched_getaffinity(0, sizeof now, &now) == 0 && CPU_EQUAL(&now, &others))
        confine(pthread_self(), &allowed);
}

static bool is_running(pthread_t thread) {
    clockid_t cpu_time;
    struct timespec first, second;
    return pthread_getcpuclockid(thread, &cpu_time) || clock_gettime(cpu_time, &first) ||
           clock_gettime(cpu_time, &second) || first.tv_nsec != second.tv_nsec;
}

bool tl_offer_cpu(pthread_t thread) {
    const int cpu = sched_getcpu();
    cpu_set_t allowed, here;
    if (is_running(thread) || !may_use(thread, cpu, &allowed)) return false;
    CPU_ZERO(&here);
    CPU_SET(cpu, &here);
    return confine(thread, &here) && confine(thread, &allowed);
}
#else
int tl_current_cpu(void) { return -1; }

void tl_wait_away_from(int cpu, void (*wait)(void *), void *argument) {
    (void)cpu;
    wait(argument);
}

bool tl_offer_cpu(pthread_t thread) {
    (void)thread;
    return false;
}
#endif
