"""Where saved bytes go: a file that replaces another atomically, an upload, or a stream."""

import errno
import io
import os
import stat
from contextlib import suppress
from typing import Any

from .. import _core
from .files import Writable, absolute, as_path, require_binary
from .permissions import copy_permissions
from .remote.urls import Url
from .temporaries import Temporary

_WORTH_PREALLOCATING = 256 << 10
_MAX_LINKS = 40

# True survives a power cut, and False syncs nothing. None syncs what is to replace a file.
Durable = bool | None


class Sink:
    """Leaving a ``with`` block commits, or after an exception discards.

    Nothing happens before open(), so no interruption can come between creating a file and being
    ready to remove it.
    """

    name: str | None = None  # whose suffix picks the format
    folder: str | None = None  # once open() has made a new file; anything else is written in order
    syncs = False  # once it is open: commit() will wait for the disk
    is_remote = False

    def check(self) -> None:
        """Refuses now what open() would refuse later."""

    def open(self, size: int) -> Any:
        """For at least ``size`` bytes: a Descriptor if ``folder`` is set, else a file object."""
        raise NotImplementedError

    def commit(self) -> None:
        raise NotImplementedError

    def discard(self, error: BaseException) -> None:
        """Undoes what it can."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self.discard(error)
            return
        try:
            self.commit()
        except BaseException as failure:
            self.discard(failure)
            raise


def sink_for(file: Any, durable: Durable, operation: str) -> Sink:
    if (path := as_path(file)) is not None:
        return Replacement(path, durable)
    if isinstance(file, Url):
        return _AtUrl(file, durable)
    require_binary(file, "write", operation)
    return _Stream(file, durable)


class _Stream(Sink):
    def __init__(self, file: Any, durable: Durable) -> None:
        self._file = file
        try:
            self._to_sync = int(file.fileno()) if durable else None
        except (AttributeError, OSError):
            raise ValueError("durable=True needs a path, or a file with a descriptor") from None

    def open(self, size: int) -> Any:
        return self._file

    def commit(self) -> None:
        if hasattr(self._file, "flush"):
            self._file.flush()  # whoever reads the other end of a pipe waits for the last bytes
        if self._to_sync is not None:
            sync(self._to_sync)


class _AtUrl(Sink):
    is_remote = True

    def __init__(self, url: Url, durable: Durable) -> None:
        self.name, self._url, self._durable = url.name, url, durable
        self._upload: Any = None

    def check(self) -> None:
        from .remote.uploads import check

        check(self._url, self._durable)

    def open(self, size: int) -> Any:
        from .remote.uploads import Upload

        self._upload = Upload(self._url, size, self._durable)
        return self._upload

    def commit(self) -> None:
        self._upload.commit()

    def discard(self, error: BaseException) -> None:
        if self._upload:
            self._upload.discard()


class Replacement(Sink):
    """A temporary file that takes the place of ``path`` on commit(), or leaves no trace.

    A path that cannot be replaced, such as a FIFO or a device, is written directly.
    """

    _file: Temporary | io.FileIO | None = None
    _inherited: tuple[int, ...] | None = None  # which file's permissions it has, and as of when

    def __init__(self, path: str, durable: Durable = None) -> None:
        self.name, self._durable, self._owner = path, durable, os.getpid()
        self._target, self.syncs = absolute(path), bool(durable)

    def open(self, size: int) -> Temporary | io.FileIO:
        old = self._resolve_target()
        if not stat.S_ISREG(old.st_mode) if old else self._target[-1] == "/":
            self._file = io.FileIO(self._target, "w")
            return self._file
        if old:
            self._check_replaceable()
        self.folder = self._target[: self._target.rindex("/") + 1]
        try:
            # A private file's new contents are never readable by others, not even for a moment.
            self._file = file = Temporary.create(self.folder, 0o600 if old else 0o666)
        except PermissionError as error:
            reason = f"{error.strerror}. A save needs to create a file in the folder"
            raise PermissionError(error.errno, reason) from None
        if old:
            self._inherit(old, file)
        # It turns off the flush by which ext4 protects a replacement that has not been synced.
        if size >= _WORTH_PREALLOCATING and (self.syncs or not old):
            _core.preallocate(file.fileno(), size)
        return file

    def commit(self) -> None:
        if os.getpid() != self._owner:
            raise RuntimeError("a forked child cannot finish its parent's save")
        file = self._file
        if file is None:
            raise ValueError("the file is closed")
        if not isinstance(file, Temporary):
            if self.syncs:
                sync(file.fileno())
            file.close()
            return
        if self._inherited or file.is_named or not self._link(file):
            self._replace(file)
        if self._durable:
            sync_folder(file.folder)

    def _link(self, file: Temporary) -> bool:
        """False if a file has appeared at the path since open()."""
        if self.syncs:
            sync(file.fileno())
        try:
            file.publish(self._target)
        except FileExistsError:
            return False
        return True

    def _replace(self, file: Temporary) -> None:
        with suppress(FileNotFoundError):
            old = os.stat(self._target)
            if _stamp(old) != self._inherited:  # a Writer may be open for long
                with suppress(OSError):
                    os.fchmod(file.fileno(), 0o600)
                self._inherit(old, file)
        if self.syncs:
            sync(file.fileno())
        file.replace(self._target)

    def discard(self, error: BaseException) -> None:
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
        if isinstance(error, OSError) and error.errno and self._is_at_fault(error.filename):
            error.filename = self.name
            del error.filename2

    def _is_at_fault(self, name: object) -> bool:
        """False for another file, such as the one that is being converted."""
        is_temporary = str(name).startswith(f"{self.folder}.tl-")
        return not isinstance(name, str) or is_temporary or name in (self._target, self.folder)

    def _inherit(self, old: os.stat_result, file: Temporary) -> None:
        self._inherited = _stamp(old)
        self.syncs = self._durable is None or self.syncs
        copy_permissions(self._target, old, file.fileno())

    def _check_replaceable(self) -> None:
        if not os.access(self._target, os.W_OK, effective_ids=True):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        if _core.is_mount_point(self._target):
            raise OSError(
                errno.EBUSY,
                "It is a mount point, so it cannot be replaced atomically. Mount its folder "
                "instead, or save to open(path, 'wb') to overwrite it in place",
            )

    def _resolve_target(self) -> os.stat_result | None:
        """Follows links, and returns what is at their end."""
        for _ in range(_MAX_LINKS):
            try:
                found = os.lstat(self._target)
            except FileNotFoundError:
                return None
            # A link such as /dev/stdout stands for an open file, which a rename would not reach.
            if not stat.S_ISLNK(found.st_mode) or _is_in_proc(self._target):
                return found
            self._target = os.path.join(os.path.dirname(self._target), os.readlink(self._target))
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_mode, status.st_ctime_ns


def sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # a pipe or a terminal has nothing to sync
            raise


def sync_folder(folder: str) -> None:
    descriptor = _core.Descriptor(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        sync(descriptor.fileno())
    finally:
        descriptor.close()


def _is_in_proc(link: str) -> bool:
    return os.path.realpath(os.path.dirname(link)).startswith("/proc/")


def write_all(file: Writable, data: bytes) -> None:
    """Unbuffered files may take only a part. Other objects may not say how much they took."""
    while data:
        written = file.write(data)
        if written == 0 or (written is None and isinstance(file, io.RawIOBase)):
            raise BlockingIOError(errno.EAGAIN, "the stream takes no more: it must be blocking")
        data = data[written:] if type(written) is int else b""
