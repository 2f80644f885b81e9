/* A minimal harness: TEST() registers a function, and a failed CHECK() ends the program. */
#ifndef TL_TESTS_CHECK_H
#define TL_TESTS_CHECK_H

#include <stdbool.h>
#include <stdint.h>

void register_test(const char *name, void (*run)(void));
_Noreturn void fail_check(const char *file, int line, const char *condition);

#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void) { register_test(#name, name); } \
    static void name(void)

#define CHECK(condition) ((condition) ? (void)0 : fail_check(__FILE__, __LINE__, #condition))

/* Every test starts from the same seed, and each thread has its own sequence. */
int64_t random_below(int64_t limit);
void random_bytes(char *to, int64_t nbytes);

/* malloc of exactly `nbytes` random bytes, so that ASan sees any overrun. */
char *random_block(int64_t nbytes);

#endif
