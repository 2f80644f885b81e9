/* Hints about which CPU a thread runs on, for when the system has none to spare. Each narrows the
 * thread's affinity only for a while, and never widens it. They do nothing outside Linux. */
#ifndef TL_CORE_AFFINITY_H
#define TL_CORE_AFFINITY_H

#include <pthread.h>
#include <stdbool.h>

/* -1 if it is not known. */
int tl_current_cpu(void);

/* Calls `wait` with the calling thread barred from `cpu`, so that it wakes on another. */
void tl_wait_away_from(int cpu, void (*wait)(void *), void *argument);

/* Moves `thread` to the caller's CPU, unless it is running. Returns whether it did. */
bool tl_offer_cpu(pthread_t thread);

#endif
