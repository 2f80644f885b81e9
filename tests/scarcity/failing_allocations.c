/* Preloaded by test_allocations.py: counts allocations, and makes the nth one fail. */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Nothing is counted while `failing` is negative. */
_Atomic long failing = -1, made, live_blocks;
/* What is counted. In the two narrow scopes, all that follow the nth fail too. */
enum { THREADS, CALLS_BY_EXTENSION, EVERYTHING };
_Atomic long scope;
/* Whether the one that failed was made for bytecode, not for a call by the extension. */
_Atomic long failed_in_python_code;

static _Thread_local __attribute__((tls_model("initial-exec"))) bool is_deciding;

static bool lies_in(void *address, const char *path_part) {
    Dl_info place;
    return dladdr(address, &place) && strstr(place.dli_fname, path_part);
}

static bool is_extension(void *address) { return lies_in(address, "/tensorlib/_core"); }

static bool is_function(void *address, const char *name) {
    Dl_info place;
    return dladdr(address, &place) && place.dli_sname && strcmp(place.dli_sname, name) == 0;
}

typedef enum { EXTENSION, PYTHON_CODE, FRAGILE_CODE } asker;

/* zstd's constructors and Python 3.11's dict iterators crash if their own requests fail. NumPy's
 * requests are spared too, since its faults are not ours to find. */
static asker who_asks(void) {
    void *callers[32];
    const int count = backtrace(callers, 32);
    bool is_in_zstd = false, is_fragile = false;
    for (int i = 0; i < count && !is_function(callers[i], "_PyEval_EvalFrameDefault"); i++) {
        if (is_extension(callers[i])) return EXTENSION;
        if (lies_in(callers[i], "/numpy/")) return FRAGILE_CODE;
        is_in_zstd |= lies_in(callers[i], "/_zstd");
        is_fragile |= is_function(callers[i], "PyObject_GetIter") ||
                      (is_in_zstd && is_function(callers[i], "_PyObject_MakeTpCall"));
    }
    return is_fragile ? FRAGILE_CODE : PYTHON_CODE;
}

static bool decide(void *caller, bool is_thread) {
    if (!is_thread && scope != EVERYTHING && (scope == THREADS || !is_extension(caller)))
        return false;
    long number = made++;
    if (number < failing || (number > failing && scope == EVERYTHING)) return false;
    asker asking = scope == EVERYTHING ? who_asks() : EXTENSION;
    failed_in_python_code = asking == PYTHON_CODE;
    return asking != FRAGILE_CODE;
}

static bool must_fail(void *caller, bool is_thread) {
    if (failing < 0 || is_deciding) return false;
    is_deciding = true;
    bool fails = decide(caller, is_thread);
    is_deciding = false;
    if (fails) errno = ENOMEM;
    return fails;
}

#define MUST_FAIL() must_fail(__builtin_return_address(0), false)
#define FIND_REAL(name)                                                                            \
    static __typeof__(name) *real;                                                                 \
    if (!real) real = (__typeof__(name) *)dlsym(RTLD_NEXT, #name)

static void *counted(void *block) {
    if (block) live_blocks++;
    return block;
}

void *malloc(size_t size) {
    FIND_REAL(malloc);
    return MUST_FAIL() ? NULL : counted(real(size));
}

void *calloc(size_t count, size_t size) {
    FIND_REAL(calloc);
    return MUST_FAIL() ? NULL : counted(real(count, size));
}

void *realloc(void *block, size_t size) {
    FIND_REAL(realloc);
    if (MUST_FAIL()) return NULL;
    return block ? real(block, size) : counted(real(block, size));
}

int posix_memalign(void **block, size_t alignment, size_t size) {
    FIND_REAL(posix_memalign);
    int failure = MUST_FAIL() ? ENOMEM : real(block, alignment, size);
    if (!failure) live_blocks++;
    return failure;
}

void free(void *block) {
    FIND_REAL(free);
    if (block) live_blocks--;
    real(block);
}

/* Python.h turns the first name into the second. */
#define INTERCEPT_MMAP(name)                                                                       \
    void *name(void *start, size_t size, int protection, int flags, int file, off_t offset) {      \
        FIND_REAL(name);                                                                           \
        return MUST_FAIL() ? MAP_FAILED : real(start, size, protection, flags, file, offset);      \
    }

INTERCEPT_MMAP(mmap)
INTERCEPT_MMAP(mmap64)

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *argument) {
    FIND_REAL(pthread_create);
    if (must_fail(__builtin_return_address(0), true)) return EAGAIN;
    return real(thread, attributes, run, argument);
}
