/* Preloaded by test_faults.py: logs the file system calls of a save, and makes the nth one fail. */
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stddef.h>

_Atomic int calls_made, failing_call = -1;
const char *call_names[4096];

typedef long call(long, long, long, long);

static long intercept(const char *name, long a, long b, long c, long d) {
    call *real = (call *)dlsym(RTLD_NEXT, name);
    if (failing_call < 0) return real(a, b, c, d);
    int number = calls_made++;
    call_names[number] = name;
    if (number != failing_call) return real(a, b, c, d);
    if (name[0] == 'c') real(a, b, c, d); /* even a failed close frees the descriptor */
    errno = ENOSPC;
    return -1;
}

#define INTERCEPT(name)                                                                            \
    long name(long a, long b, long c, long d) { return intercept(#name, a, b, c, d); }

INTERCEPT(open64)
INTERCEPT(lstat64)
INTERCEPT(fstat64)
INTERCEPT(faccessat)
INTERCEPT(fchown)
INTERCEPT(fchmod)
INTERCEPT(fallocate)
INTERCEPT(pwrite)
INTERCEPT(pwrite64)
INTERCEPT(pread64)
INTERCEPT(fsync)
INTERCEPT(close)
INTERCEPT(rename)
