/* Everything that depends on the operating system. Where a call is missing, its hint is skipped. */
#ifndef TL_CORE_PLATFORM_H
#define TL_CORE_PLATFORM_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum { TL_HUGE_PAGE = 2 << 20 };

int64_t tl_page_size(void);

/* What this process may use, after CPU affinity and cgroup limits. */
int tl_usable_cpus(void);
int64_t tl_usable_memory(void);

/* How much of that memory is not in use now. */
int64_t tl_available_memory(void);

/* The size of the third-level cache that one core can use, or 0 if that is not known. */
int64_t tl_processor_cache_nbytes(void);

/* Maps zeroed pages; huge and aligned to TL_HUGE_PAGE if `size` allows. NULL if there are none. */
char *tl_pages_map(int64_t size);
void tl_pages_unmap(char *start, int64_t size);

/* Asks for huge pages within a range that someone else allocated and has not touched yet. */
void tl_pages_prefer_huge(char *start, int64_t size);

/* Faults pages in with one call. `start` is page-aligned. */
void tl_pages_populate(char *start, int64_t size);

/* Returns the whole pages within a range to the system. The addresses stay readable and writable.
 */
void tl_pages_discard(char *start, int64_t size);

/* The most to ask of one read() or write(). macOS refuses 2 GiB, where Linux does a part. */
enum { TL_MOST_IO_BYTES = 1 << 30 };

/* Maps part of a file copy-on-write, from a page boundary. NULL, with errno set, on failure. */
char *tl_file_map(int descriptor, int64_t offset, int64_t size);
void tl_file_unmap(char *start, int64_t size);

/* True if the byte at `offset` is known not to be in the page cache. */
bool tl_file_is_cold(int descriptor, int64_t offset);

enum { TL_DIRECT_ALIGNMENT = 4096 };

/* Another descriptor of the file, for reads that bypass the page cache; or -1. */
int tl_file_reopen_direct(int descriptor);

/* Reads through such a descriptor, and returns where in `buffer` the bytes start. That needs `room`
 * for up to three alignments more. Any failure gives NULL, for an ordinary read to report. */
const char *tl_file_read_direct(int descriptor, int64_t offset, int64_t size, char *buffer,
                                int64_t room);

/* Has the system read further ahead, from now on. */
void tl_file_expect_long_reads(int descriptor);

/* Starts to bring bytes into the page cache, without waiting for them. */
void tl_file_prefetch(int descriptor, int64_t offset, int64_t size);

/* Starts to put written bytes on disk, without waiting for them. */
void tl_file_start_writeback(int descriptor, int64_t offset, int64_t size);

/* Reserves disk blocks ahead of writing. Returns 0, or the errno if they cannot be had. */
int tl_file_preallocate(int descriptor, int64_t size);

int64_t tl_monotonic_ns(void);

/* True on the thread that the process started with. */
bool tl_is_main_thread(void);

/* True if less than `nbytes` are left of the calling thread's stack, as far as can be known. */
bool tl_stack_has_less_than(int64_t nbytes);

/* Starts a thread that never receives signals. */
bool tl_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

void tl_condition_init(pthread_cond_t *condition);
void tl_condition_wait_for(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t ns);

static inline void tl_spin_pause(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Shows AddressSanitizer which parts of our own mappings are in use. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define tl_poison(start, size) ASAN_POISON_MEMORY_REGION(start, size)
#define tl_unpoison(start, size) ASAN_UNPOISON_MEMORY_REGION(start, size)
#else
#define tl_poison(start, size) ((void)(start), (void)(size))
#define tl_unpoison(start, size) ((void)(start), (void)(size))
#endif

#endif
