/* Each branch tests for a system, not for a call, so that -U__linux__ builds the portable ones. */
#include "core/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#ifdef __linux__
#include <sys/syscall.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#include "core/cgroups.h"
#include "core/layout.h"

#if defined(__linux__) && !defined(MADV_POPULATE_WRITE)
#define MADV_POPULATE_WRITE 23 /* Linux 5.14; older kernels refuse it, which is harmless */
#endif

#ifdef __linux__
#define CONDITION_CLOCK CLOCK_MONOTONIC
#else
#define CONDITION_CLOCK CLOCK_REALTIME
#endif

enum { NS_PER_SECOND = 1000000000 };
static const char MEMBERSHIP[] = "/proc/self/cgroup", CGROUP_ROOT[] = "/sys/fs/cgroup";

int64_t tl_page_size(void) { return sysconf(_SC_PAGESIZE); }

int tl_usable_cpus(void) {
    int64_t cpus = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cpus = CPU_COUNT(&allowed);
#endif
    return (int)tl_max(tl_min(cpus, tl_cgroup_cpus(MEMBERSHIP, CGROUP_ROOT)), 1);
}

int64_t tl_usable_memory(void) {
    return tl_min(sysconf(_SC_PHYS_PAGES) * tl_page_size(),
                  tl_cgroup_memory(MEMBERSHIP, CGROUP_ROOT));
}

int64_t tl_available_memory(void) {
#ifdef __linux__
    return tl_min(tl_system_memory_left(), tl_cgroup_memory_left(MEMBERSHIP, CGROUP_ROOT));
#else
    int percent = 100;
#ifdef __APPLE__
    (void)sysctlbyname("kern.memorystatus_level", &percent, &(size_t){sizeof percent}, NULL, 0);
#endif
    return tl_usable_memory() / 100 * percent;
#endif
}

/* sysconf() adds up caches that belong to different groups of cores. */
int64_t tl_processor_cache_nbytes(void) {
    char kibibytes[32] = "";
#ifdef __linux__
    FILE *file = fopen("/sys/devices/system/cpu/cpu0/cache/index3/size", "re");
    if (!file) return 0;
    if (!fgets(kibibytes, sizeof kibibytes, file)) kibibytes[0] = 0;
    fclose(file);
#endif
    return strtoll(kibibytes, NULL, 10) * 1024;
}

static void advise_whole_pages(char *start, int64_t size, int advice) {
    int64_t page = tl_page_size(), skipped = (int64_t)(-(uintptr_t)start % (uintptr_t)page);
    int64_t whole = (size - skipped) / page * page;
    if (whole > 0) madvise(start + skipped, (size_t)whole, advice);
}

void tl_pages_prefer_huge(char *start, int64_t size) {
#ifdef __linux__
    if (size >= TL_HUGE_PAGE) advise_whole_pages(start, size, MADV_HUGEPAGE);
#else
    (void)start, (void)size;
#endif
}

char *tl_pages_map(int64_t size) {
    int64_t slack = size >= TL_HUGE_PAGE ? TL_HUGE_PAGE : 0;
    char *start = mmap(NULL, (size_t)(size + slack), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    if (!slack) return start;
    int64_t skipped = (int64_t)(-(uintptr_t)start % TL_HUGE_PAGE);
    if (skipped) munmap(start, (size_t)skipped);
    start += skipped;
    munmap(start + size, (size_t)(slack - skipped));
    tl_pages_prefer_huge(start, size);
    return start;
}

void tl_pages_unmap(char *start, int64_t size) {
    tl_unpoison(start, size);
    munmap(start, (size_t)size);
}

void tl_pages_populate(char *start, int64_t size) {
#ifdef __linux__
    if (size) madvise(start, (size_t)size, MADV_POPULATE_WRITE);
#else
    (void)start, (void)size;
#endif
}

void tl_pages_discard(char *start, int64_t size) {
#ifdef __linux__
    advise_whole_pages(start, size, MADV_DONTNEED);
#else
    advise_whole_pages(start, size, MADV_FREE); /* MADV_DONTNEED would keep the contents */
#endif
}

char *tl_file_map(int descriptor, int64_t offset, int64_t size) {
    /* Without MAP_NORESERVE a file larger than memory is refused, since all of it may be written.
     */
    char *start = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                       descriptor, offset);
    return start == MAP_FAILED ? NULL : start;
}

void tl_file_unmap(char *start, int64_t size) { munmap(start, (size_t)size); }

bool tl_file_is_cold(int descriptor, int64_t offset) {
#if defined(__linux__) && defined(RWF_NOWAIT)
    char byte;
    return preadv2(descriptor, &(struct iovec){&byte, 1}, 1, offset, RWF_NOWAIT) < 0 &&
           errno == EAGAIN;
#else
    (void)descriptor, (void)offset;
    return false;
#endif
}

int tl_file_reopen_direct(int descriptor) {
#ifdef __linux__
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return open(path, O_RDONLY | O_DIRECT | O_CLOEXEC);
#else
    (void)descriptor;
    return -1;
#endif
}

const char *tl_file_read_direct(int descriptor, int64_t offset, int64_t size, char *buffer,
                                int64_t room) {
    const int64_t skipped = offset % TL_DIRECT_ALIGNMENT;
    const int64_t whole = tl_round_up(skipped + size, TL_DIRECT_ALIGNMENT);
    if (whole + TL_DIRECT_ALIGNMENT > room) return NULL;
    buffer += -(uintptr_t)buffer % TL_DIRECT_ALIGNMENT;
    return pread(descriptor, buffer, (size_t)whole, offset - skipped) >= skipped + size
               ? buffer + skipped
               : NULL;
}

void tl_file_expect_long_reads(int descriptor) {
#ifdef __linux__
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_SEQUENTIAL);
#else
    (void)descriptor;
#endif
}

void tl_file_prefetch(int descriptor, int64_t offset, int64_t size) {
#ifdef POSIX_FADV_WILLNEED
    if (size) posix_fadvise(descriptor, offset, size, POSIX_FADV_WILLNEED);
#else
    (void)descriptor, (void)offset, (void)size;
#endif
}

void tl_file_start_writeback(int descriptor, int64_t offset, int64_t size) {
#ifdef __linux__
    sync_file_range(descriptor, offset, size, SYNC_FILE_RANGE_WRITE);
#else
    (void)descriptor, (void)offset, (void)size;
#endif
}

int tl_file_preallocate(int descriptor, int64_t size) {
#ifdef __linux__
    if (fallocate(descriptor, 0, 0, size) != 0 &&
        (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
        return errno;
#else
    (void)descriptor, (void)size;
#endif
    return 0;
}

static int64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

int64_t tl_monotonic_ns(void) { return clock_ns(CLOCK_MONOTONIC); }

bool tl_is_main_thread(void) {
#ifdef __linux__
    return syscall(SYS_gettid) == getpid();
#elif defined(__APPLE__)
    return pthread_main_np();
#else
    return false; /* so Ctrl-C waits for the end of a call */
#endif
}

/* Not _Thread_local, whose first use on a thread ends the process if memory is short. */
static pthread_key_t stack_end_key;
static bool has_stack_end_key;

__attribute__((constructor)) static void make_stack_end_key(void) {
    has_stack_end_key = pthread_key_create(&stack_end_key, NULL) == 0;
}

/* If it cannot be found, an address far from any stack: NULL, if it is worth asking again. */
static void *find_stack_end(void) {
    void *end = NULL;
#ifdef __linux__
    pthread_attr_t attributes;
    size_t size;
    const int failure = pthread_getattr_np(pthread_self(), &attributes);
    if (failure) return failure == ENOMEM ? NULL : &stack_end_key;
    pthread_attr_getstack(&attributes, &end, &size);
    pthread_attr_destroy(&attributes);
#elif defined(__APPLE__)
    const pthread_t self = pthread_self();
    end = (char *)pthread_get_stackaddr_np(self) - pthread_get_stacksize_np(self);
#endif
    return end;
}

bool tl_stack_has_less_than(int64_t nbytes) {
    if (!has_stack_end_key) return false;
    void *end = pthread_getspecific(stack_end_key);
    if (!end) pthread_setspecific(stack_end_key, end = find_stack_end());
    return (uintptr_t)__builtin_frame_address(0) - (uintptr_t)end < (uintptr_t)nbytes;
}

bool tl_thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t blocked, previous;
    sigfillset(&blocked);
    /* Faults stay deliverable, or a crash would bypass faulthandler and the sanitizers. */
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    pthread_attr_t attributes;
    bool started = pthread_attr_init(&attributes) == 0;
    if (started) {
        pthread_attr_setstacksize(&attributes, 1 << 20); /* whatever the system's default */
        started = pthread_create(thread, &attributes, run, argument) == 0;
        pthread_attr_destroy(&attributes);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return started;
}

void tl_condition_init(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
#ifdef __linux__
    pthread_condattr_setclock(&attributes, CONDITION_CLOCK);
#endif
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

void tl_condition_wait_for(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t ns) {
    int64_t deadline = clock_ns(CONDITION_CLOCK) + ns;
    struct timespec until = {deadline / NS_PER_SECOND, deadline % NS_PER_SECOND};
    pthread_cond_timedwait(condition, lock, &until);
}
