#include "io/temporary.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/lock.h"

struct tl_temporary_name {
    tl_temporary_name *next;
    pid_t owner;
    char path[];
};

static tl_temporary_name *live_names;
static tl_lock lock;

tl_temporary_name *tl_temporary_name_new(const char *path) {
    const size_t size = strlen(path) + 1;
    tl_temporary_name *name = malloc(sizeof *name + size);
    if (!name) return NULL;
    name->owner = getpid();
    memcpy(name->path, path, size);
    tl_lock_acquire(&lock);
    name->next = live_names;
    live_names = name;
    tl_lock_release(&lock);
    return name;
}

const char *tl_temporary_path(const tl_temporary_name *name) { return name->path; }

static void remove_file(const tl_temporary_name *name) {
    if (name->owner == getpid()) unlink(name->path);
}

void tl_temporary_name_drop(tl_temporary_name *name, bool removes_file) {
    tl_lock_acquire(&lock);
    tl_temporary_name **link = &live_names;
    while (*link != name) link = &(*link)->next;
    *link = name->next;
    tl_lock_release(&lock);
    if (removes_file) remove_file(name);
    free(name);
}

void tl_temporaries_remove_all(void) {
    for (const tl_temporary_name *name = live_names; name; name = name->next) remove_file(name);
}

int tl_temporary_flush(int descriptor) {
    const int twin = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    return twin < 0 || close(twin) ? errno : 0;
}

int tl_temporary_link(int descriptor, const char *target) {
#ifdef AT_EMPTY_PATH
    /* This is quicker, but before Linux 6.10 only root may. */
    if (linkat(descriptor, "", AT_FDCWD, target, AT_EMPTY_PATH) == 0) return 0;
    if (errno != ENOENT && errno != EPERM) return errno;
#endif
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return linkat(AT_FDCWD, link, AT_FDCWD, target, AT_SYMLINK_FOLLOW) ? errno : 0;
}

int tl_temporary_replace(int descriptor, const char *spare, const char *target) {
    int failure = tl_temporary_link(descriptor, spare);
    if (failure || rename(spare, target) == 0) return failure;
    failure = errno;
    unlink(spare);
    return failure;
}

bool tl_is_mount_point(const char *path) {
#ifdef STATX_ATTR_MOUNT_ROOT
    struct statx status;
    return statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
#else
    (void)path;
    return false;
#endif
}
