/* The limits that Linux's control groups, of either version, put on a process. */
#ifndef TL_CORE_CGROUPS_H
#define TL_CORE_CGROUPS_H

#include <stdint.h>

/* The tightest limits on the cgroups listed in the file `membership`, and on their ancestors, with
 * the hierarchies mounted under `root`. INT64_MAX if there is none. */
int64_t tl_cgroup_cpus(const char *membership, const char *root);
int64_t tl_cgroup_memory(const char *membership, const char *root);

/* The same for the bytes that may still be taken, and those of the whole system. */
int64_t tl_cgroup_memory_left(const char *membership, const char *root);
int64_t tl_system_memory_left(void);

#endif
