/* A new file that is to take another's place: how it gets its final name, or goes. Functions that
 * return an int give 0, or an errno. */
#ifndef TL_IO_TEMPORARY_H
#define TL_IO_TEMPORARY_H

#include <stdbool.h>

/* The name of a temporary, which only the process that made it removes. The caller lets one thread
 * at a time make and drop these. */
typedef struct tl_temporary_name tl_temporary_name;

/* NULL if there is no memory. */
tl_temporary_name *tl_temporary_name_new(const char *path);
const char *tl_temporary_path(const tl_temporary_name *name);
void tl_temporary_name_drop(tl_temporary_name *name, bool removes_file);

/* For the process's exit: removes the file of each name that has not been dropped. */
void tl_temporaries_remove_all(void);

/* A network file system reports a failed write only when a descriptor closes. This closes a twin,
 * so the file stays open and keeps its lock. */
int tl_temporary_flush(int descriptor);

/* Gives a file from O_TMPFILE the name `target`, unless that is taken. */
int tl_temporary_link(int descriptor, const char *target);

/* The same, whether it is taken or not. Only a rename can replace a file, so the new one has the
 * name `spare` for the instant between two calls. */
int tl_temporary_replace(int descriptor, const char *spare, const char *target);

/* True if it is known to be one, and so cannot be replaced. */
bool tl_is_mount_point(const char *path);

/* On macOS, gives the new file the access list of the one at `path`, and such of its extended
 * attributes as it can. Elsewhere it does nothing. */
int tl_copy_macos_metadata(const char *path, int descriptor);

/* Writes the text of a UUID that lasts until the system restarts. False if there is none. */
enum { TL_BOOT_ID_SIZE = 37 };
bool tl_boot_id(char id[TL_BOOT_ID_SIZE]);

#endif
