#include "io/temporary.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#include <copyfile.h>
#include <sys/acl.h>
#include <sys/sysctl.h>
#endif

struct tl_temporary_name {
    tl_temporary_name *next;
    pid_t owner;
    char path[];
};

static tl_temporary_name *live_names;

tl_temporary_name *tl_temporary_name_new(const char *path) {
    const size_t size = strlen(path) + 1;
    tl_temporary_name *name = malloc(sizeof *name + size);
    if (!name) return NULL;
    *name = (tl_temporary_name){live_names, getpid()};
    memcpy(name->path, path, size);
    return live_names = name;
}

const char *tl_temporary_path(const tl_temporary_name *name) { return name->path; }

static void remove_file(const tl_temporary_name *name) {
    if (name->owner == getpid()) unlink(name->path);
}

void tl_temporary_name_drop(tl_temporary_name *name, bool removes_file) {
    tl_temporary_name **link = &live_names;
    while (*link != name) link = &(*link)->next;
    *link = name->next;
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
#ifdef __linux__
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
#if defined(__linux__) && defined(STATX_ATTR_MOUNT_ROOT)
    struct statx status;
    return statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
#else
    (void)path;
    return false;
#endif
}

#ifdef __APPLE__
static bool has_access_list(int descriptor) {
    acl_t list = acl_get_fd_np(descriptor, ACL_TYPE_EXTENDED);
    if (list) acl_free(list);
    return list != NULL;
}

static int copy_access_list(const char *path, int descriptor) {
    acl_t list = acl_get_file(path, ACL_TYPE_EXTENDED);
    if (!list && errno == ENOMEM) return ENOMEM;
    if (!list && !has_access_list(descriptor)) return 0;
    if (!list && !(list = acl_init(0))) return ENOMEM; /* in place of the folder's default list */
    int failure = 0;
    /* A list that forbids deleting would leave a new file that cannot be renamed or removed. */
    if (access(path, _DELETE_OK) != 0 && errno == EACCES)
        failure = EACCES;
    else if (acl_set_fd_np(descriptor, list, ACL_TYPE_EXTENDED) != 0)
        /* A server may show a list for each file, and yet take none. */
        failure = errno == ENOTSUP || errno == EPERM || errno == EACCES ? 0 : errno;
    acl_free(list);
    return failure;
}
#endif

int tl_copy_macos_metadata(const char *path, int descriptor) {
#ifdef __APPLE__
    const int failure = copy_access_list(path, descriptor);
    if (failure) return failure;
    const int old = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (old >= 0) {
        (void)fcopyfile(old, descriptor, NULL, COPYFILE_XATTR);
        close(old);
    }
#else
    (void)path, (void)descriptor;
#endif
    return 0;
}

bool tl_boot_id(char id[TL_BOOT_ID_SIZE]) {
#ifdef __APPLE__
    size_t size = TL_BOOT_ID_SIZE;
    const bool found =
        sysctlbyname("kern.bootsessionuuid", id, &size, NULL, 0) == 0 && size == TL_BOOT_ID_SIZE;
#else
    const int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    const bool found = file >= 0 && read(file, id, TL_BOOT_ID_SIZE) == TL_BOOT_ID_SIZE;
    if (file >= 0) close(file);
#endif
    id[TL_BOOT_ID_SIZE - 1] = '\0';
    return found;
}
