"""Saving to a path: a new file takes the place of the old one atomically, with its permissions."""

import errno
import io
import os
import stat
from contextlib import suppress

from .. import _core
from .files import absolute
from .sinks import Durable, Sink
from .syncing import sync
from .temporaries import Temporary

_WORTH_PREALLOCATING = 256 << 10
_MAX_LINKS = 40

_POSIX_LIST, _NFS_LIST = "system.posix_acl_access", "system.nfs4_acl"
# These vouch for the old contents, and the system drops or renews them on any write.
_OF_THE_CONTENTS = ("security.capability", "security.ima", "security.evm")
_NOT_ALLOWED = (errno.EPERM, errno.EACCES, errno.ENOTSUP, errno.ENODATA, errno.ENOENT)


class PathSink(Sink):
    """A temporary file that takes the place of ``path`` on commit, or leaves no trace.

    A path that cannot be replaced, such as a FIFO or a device, is written directly.
    """

    _file: Temporary | io.FileIO | None = None
    _inherited: tuple[int, ...] | None = None  # which file's permissions it has, and as of when

    def __init__(self, path: str, durable: Durable = None) -> None:
        super().__init__()
        self.name, self._durable, self._owner = path, durable, os.getpid()
        self._path, self._syncs = absolute(path), bool(durable)

    def _open(self, least_size: int) -> Temporary | io.FileIO:
        old = self._follow_links()
        is_special = not stat.S_ISREG(old.st_mode) if old else self._path[-1] == "/"
        # On macOS /dev/stdout leads to /dev/fd/1, which is no link, and passes for the open file.
        if is_special or self._path.rpartition("/")[0] == "/dev/fd":
            self._file = io.FileIO(self._path, "w")
            return self._file
        if old:
            self._check_replaceable()
        self.folder = self._path[: self._path.rindex("/") + 1]
        try:
            # A private file's new contents are never readable by others, not even for a moment.
            self._file = file = Temporary.create(self.folder, 0o600 if old else 0o666)
        except PermissionError as error:
            reason = f"{error.strerror}. A save needs to create a file in the folder"
            raise PermissionError(error.errno, reason) from None
        if old:
            self._inherit(old, file)
        # It turns off the flush by which ext4 protects a replacement that has not been synced.
        if least_size >= _WORTH_PREALLOCATING and (self._syncs or not old):
            _core.preallocate(file.fileno(), least_size)
        return file

    def _commit(self) -> None:
        if os.getpid() != self._owner:
            raise RuntimeError("a forked child cannot finish its parent's save")
        file = self._file
        if file is None:
            raise ValueError("the file is closed")
        if not isinstance(file, Temporary):
            if self._syncs:
                sync(file.fileno())
            file.close()
            return
        if self._inherited or file.is_named or not self._link(file):
            self._replace(file)
        if self._durable:
            sync_folder(file.folder)

    def _link(self, file: Temporary) -> bool:
        """False if a file has appeared at the path since it was opened."""
        if self._syncs:
            sync(file.fileno())
        try:
            file.publish(self._path)
        except FileExistsError:
            return False
        return True

    def _replace(self, file: Temporary) -> None:
        with suppress(FileNotFoundError):
            old = os.stat(self._path)
            if _stamp(old) != self._inherited:  # a Writer may be open for long
                with suppress(OSError):
                    os.fchmod(file.fileno(), 0o600)
                self._inherit(old, file)
        if self._syncs:
            sync(file.fileno())
        file.replace(self._path)

    def _discard(self, error: BaseException) -> None:
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
        if isinstance(error, OSError) and error.errno and self._is_at_fault(error.filename):
            error.filename = self.name
            del error.filename2

    def _is_at_fault(self, name: object) -> bool:
        """False for another file, such as the one that is being converted."""
        is_temporary = str(name).startswith(f"{self.folder}.tl-")
        return not isinstance(name, str) or is_temporary or name in (self._path, self.folder)

    def _inherit(self, old: os.stat_result, file: Temporary) -> None:
        self._inherited = _stamp(old)
        self._syncs = self._durable is None or self._syncs
        copy_permissions(self._path, old, file.fileno())

    def _check_replaceable(self) -> None:
        if not os.access(self._path, os.W_OK, effective_ids=True):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        if _core.is_mount_point(self._path):
            raise OSError(
                errno.EBUSY,
                "It is a mount point, so it cannot be replaced atomically. Mount its folder "
                "instead, or save to open(path, 'wb') to overwrite it in place",
            )

    def _follow_links(self) -> os.stat_result | None:
        """Returns what is at their end. ``os.path.realpath`` would pass through /proc unseen."""
        for _ in range(_MAX_LINKS):
            try:
                found = os.lstat(self._path)
            except FileNotFoundError:
                return None
            # A link such as /dev/stdout stands for an open file, which a rename would not reach.
            if not stat.S_ISLNK(found.st_mode) or _is_in_proc(self._path):
                return found
            self._path = os.path.join(os.path.dirname(self._path), os.readlink(self._path))
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_mode, status.st_ctime_ns


def sync_folder(folder: str) -> None:
    descriptor = _core.Descriptor(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        sync(descriptor.fileno())
    finally:
        descriptor.close()


def _is_in_proc(link: str) -> bool:
    return os.path.realpath(os.path.dirname(link)).startswith("/proc/")


def copy_permissions(path: str, old: os.stat_result, descriptor: int) -> None:
    """Owner, mode, access list and attributes, as far as this user may. Nobody gains access."""
    attributes = _attributes_of(path)
    lists = {name: attributes.pop(name) for name in (_POSIX_LIST, _NFS_LIST) if name in attributes}
    for name, value in attributes.items():
        try:
            os.setxattr(descriptor, name, value)
        except OSError as error:
            if error.errno not in _NOT_ALLOWED:
                raise
    if _POSIX_LIST in _names_of_attributes(descriptor):  # from the folder's default list
        os.removexattr(descriptor, _POSIX_LIST)
    _core.copy_macos_metadata(path, descriptor)  # for which Python has no calls

    new, mode = os.fstat(descriptor), stat.S_IMODE(old.st_mode)
    if new.st_gid != old.st_gid and not _change_owner(descriptor, -1, old.st_gid):
        # Other people are now the group and the rest, so each gets only what everyone had.
        common = 0 if _POSIX_LIST in lists else mode >> 3 & mode & 0o7
        mode, lists = mode & ~(stat.S_ISGID | 0o77) | common << 3 | common, {}
    if new.st_uid != old.st_uid and not _change_owner(descriptor, old.st_uid, -1):
        mode &= ~stat.S_ISUID
    if _POSIX_LIST in lists:  # first, since the mode's group bits are its mask
        os.setxattr(descriptor, _POSIX_LIST, lists[_POSIX_LIST])
    with suppress(OSError):  # some file systems have one mode for all
        os.fchmod(descriptor, mode)
    if _NFS_LIST in lists:  # last, since a new mode rewrites it
        with suppress(OSError):  # a server may show one for each file, and yet take none
            os.setxattr(descriptor, _NFS_LIST, lists[_NFS_LIST])


def _change_owner(descriptor: int, user: int, group: int) -> bool:
    try:
        os.fchown(descriptor, user, group)
    except OSError:
        return False
    return True


def _names_of_attributes(file: str | int) -> list[str]:
    try:
        return os.listxattr(file) if hasattr(os, "listxattr") else []
    except OSError as error:
        if error.errno not in _NOT_ALLOWED:
            raise
        return []


def _attributes_of(path: str) -> dict[str, bytes]:
    attributes = {}
    for name in _names_of_attributes(path):
        try:
            if name not in _OF_THE_CONTENTS:
                attributes[name] = os.getxattr(path, name)
        except OSError as error:
            if error.errno not in _NOT_ALLOWED:
                raise
    return attributes
