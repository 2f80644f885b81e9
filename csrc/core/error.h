/* How the core fails: a function returns a status and fills the caller's error record. */
#ifndef TL_CORE_ERROR_H
#define TL_CORE_ERROR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    TL_OK = 0,
    TL_ERROR_VALUE,
    TL_ERROR_INDEX,
    TL_ERROR_MEMORY,
    TL_ERROR_BUFFER, /* the storage cannot move */
    TL_ERROR_FORMAT,
    TL_ERROR_OS,
    TL_ERROR_INTERRUPTED /* a tl_interrupt said stop, and knows why */
} tl_status;

typedef struct {
    tl_status status;
    int os_errno; /* with TL_ERROR_OS */
    int64_t item; /* which of the caller's items is at fault, or -1 */
    char message[640];
} tl_error;

void tl_error_set(tl_error *error, tl_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold));

/* Fills `error` and evaluates to `status`. */
#define tl_fail(error, status, ...) (tl_error_set(error, status, __VA_ARGS__), status)

static inline tl_status tl_fail_memory(tl_error *error, int64_t nbytes) {
    return tl_fail(error, TL_ERROR_MEMORY, "cannot allocate %lld bytes (%.1f GiB)",
                   (long long)nbytes, (double)nbytes / (1 << 30));
}

static inline tl_status tl_fail_os(tl_error *error, int os_errno) {
    tl_error_set(error, TL_ERROR_OS, "errno %d", os_errno);
    error->os_errno = os_errno;
    return TL_ERROR_OS;
}

/* Lets a long call be stopped. It is polled on the calling thread only, with no lock held. */
typedef struct tl_interrupt {
    bool (*should_stop)(struct tl_interrupt *self);
} tl_interrupt;

/* Numbers written as a Python tuple, for messages: tl_tuple(ndim, shape).text. */
typedef struct {
    char text[160];
} tl_tuple_text;

tl_tuple_text tl_tuple(int count, const int64_t *numbers);

#endif
