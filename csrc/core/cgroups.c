#include "core/cgroups.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/layout.h"

enum { MAX_PATH = 2048 };
static const int64_t NO_LIMIT = INT64_MAX;

/* The number that follows `key` on a line of a file. "max" and -1 both mean that there is none. */
static int64_t read_limit(const char *directory, const char *name, const char *key) {
    char path[MAX_PATH], line[128];
    if (snprintf(path, sizeof path, "%s/%s", directory, name) >= MAX_PATH) return NO_LIMIT;
    FILE *file = fopen(path, "re");
    if (!file) return NO_LIMIT;
    const char *found = NULL;
    while (!found && fgets(line, sizeof line, file)) found = strstr(line, key);
    fclose(file);
    const int64_t limit = found ? strtoll(found + strlen(key), NULL, 10) : 0;
    return limit > 0 ? limit : NO_LIMIT;
}

static int64_t cpu_limit_in(const char *directory) {
    int64_t quota = read_limit(directory, "cpu.max", "");
    int64_t period = read_limit(directory, "cpu.max", " ");
    if (period == NO_LIMIT) {
        quota = read_limit(directory, "cpu.cfs_quota_us", "");
        period = read_limit(directory, "cpu.cfs_period_us", "");
    }
    return quota == NO_LIMIT || period == NO_LIMIT ? NO_LIMIT : tl_ceil_div(quota, period);
}

/* Past memory.high the kernel throttles. memory.stat tells of ancestors that a container hides. */
static int64_t memory_limit_in(const char *directory) {
    return tl_min(
        tl_min(read_limit(directory, "memory.max", ""), read_limit(directory, "memory.high", "")),
        tl_min(read_limit(directory, "memory.limit_in_bytes", ""),
               read_limit(directory, "memory.stat", "hierarchical_memory_limit ")));
}

static int64_t read_amount(const char *directory, const char *name, const char *key) {
    const int64_t amount = read_limit(directory, name, key);
    return amount == NO_LIMIT ? 0 : amount;
}

/* Cached files do not count, since the kernel drops them before it kills. */
static int64_t memory_left_in(const char *directory) {
    const int64_t limit = memory_limit_in(directory);
    if (limit == NO_LIMIT) return limit;
    const int64_t in_version_1 = read_amount(directory, "memory.stat", "total_rss ");
    return limit - (in_version_1
                        ? in_version_1 + read_amount(directory, "memory.stat", "total_shmem ")
                        : read_amount(directory, "memory.stat", "anon ") +
                              read_amount(directory, "memory.stat", "shmem "));
}

typedef int64_t limit_reader(const char *directory);

static int64_t tightest_on_path(const char *root, const char *hierarchy, const char *path,
                                limit_reader *limit_in) {
    int64_t tightest = NO_LIMIT;
    char directory[MAX_PATH];
    if (snprintf(directory, MAX_PATH, "%s/%s%s", root, hierarchy, path) >= MAX_PATH)
        return tightest;
    char *within = directory + strlen(directory) - strlen(path);
    for (char *end = within + strcspn(within, "\n"); end; end = strrchr(within, '/')) {
        *end = '\0';
        tightest = tl_min(tightest, limit_in(directory));
    }
    return tightest;
}

static bool is_listed(const char *name, const char *comma_separated) {
    const size_t length = strlen(name);
    for (const char *at = comma_separated; (at = strstr(at, name)); at += length)
        if ((at == comma_separated || at[-1] == ',') && (!at[length] || at[length] == ','))
            return true;
    return false;
}

/* A hierarchy of version 1 is mounted in a folder that lists its controllers, in any order. */
static int64_t tightest_in_version_1(const char *root, const char *controller, const char *path,
                                     limit_reader *limit_in) {
    int64_t tightest = NO_LIMIT;
    DIR *folders = opendir(root);
    if (!folders) return tightest;
    for (const struct dirent *folder; (folder = readdir(folders));)
        if (is_listed(controller, folder->d_name))
            tightest = tl_min(tightest, tightest_on_path(root, folder->d_name, path, limit_in));
    closedir(folders);
    return tightest;
}

/* Lines read "id:controllers:/path". Version 2 names no controller and is mounted at the root. */
static int64_t tightest_limit(const char *membership, const char *root, const char *controller,
                              limit_reader *limit_in) {
    int64_t tightest = NO_LIMIT;
    FILE *file = fopen(membership, "re");
    if (!file) return tightest;
    char line[MAX_PATH];
    while (fgets(line, sizeof line, file)) {
        char *controllers = strchr(line, ':');
        char *path = controllers ? strchr(++controllers, ':') : NULL;
        if (!path) continue;
        *path++ = '\0';
        if (!*controllers)
            tightest = tl_min(tightest, tightest_on_path(root, "", path, limit_in));
        else if (is_listed(controller, controllers))
            tightest = tl_min(tightest, tightest_in_version_1(root, controller, path, limit_in));
    }
    fclose(file);
    return tightest;
}

int64_t tl_cgroup_cpus(const char *membership, const char *root) {
    return tightest_limit(membership, root, "cpu", cpu_limit_in);
}

int64_t tl_cgroup_memory(const char *membership, const char *root) {
    return tightest_limit(membership, root, "memory", memory_limit_in);
}

int64_t tl_cgroup_memory_left(const char *membership, const char *root) {
    return tightest_limit(membership, root, "memory", memory_left_in);
}

int64_t tl_system_memory_left(void) {
    const int64_t kibibytes = read_limit("/proc", "meminfo", "MemAvailable:");
    return kibibytes == NO_LIMIT ? NO_LIMIT : kibibytes << 10;
}
