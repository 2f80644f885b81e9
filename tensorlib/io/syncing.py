"""Waits until what has been written would survive a power cut."""

import errno
import fcntl
import os
import stat

# What macOS answers for a network share, a device or a pipe.
_NO_FULL_SYNC = (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY, errno.ENODEV, errno.EBADF)


def sync(descriptor: int) -> None:
    if _sync_fully(descriptor):
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        # A pipe or a terminal has nothing to sync. macOS says so with ENOTSUP.
        is_unsupported = error.errno == errno.ENOTSUP
        if is_unsupported and not stat.S_ISREG(os.fstat(descriptor).st_mode):
            return
        if error.errno != errno.EINVAL:
            raise


def _sync_fully(descriptor: int) -> bool:
    """On macOS, fsync leaves the bytes in the drive's own cache. False if nothing does better."""
    command = getattr(fcntl, "F_FULLFSYNC", None)
    while command is not None:
        try:
            fcntl.fcntl(descriptor, command)
        except InterruptedError:
            continue  # Python retries by itself only from 3.14
        except OSError as error:
            if error.errno in _NO_FULL_SYNC:
                break
            raise
        return True
    return False
