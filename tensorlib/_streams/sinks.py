"""Where saved bytes go: a file that replaces another atomically, an upload, or a stream."""

import errno
import io
import os
import stat
from contextlib import suppress
from typing import Any

from .. import _core
from .descriptors import ClosableDescriptor, Descriptor
from .files import Writable, absolute, as_path, require_binary
from .urls import Url

_WORTH_PREALLOCATING = 256 << 10
_MAX_LINKS = 40
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Sink:
    """Leaving a ``with`` block commits, or after an exception discards.

    Nothing happens before open(), so no interruption can come between creating a file and being
    ready to remove it.
    """

    name: str | None = None  # whose suffix picks the format
    folder: str | None = None  # once open() has made a new file; anything else is written in order

    def open(self, size: int) -> Any:
        """For at least ``size`` bytes: a descriptor if ``folder`` is set, else a file object."""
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


def sink_for(file: Any, durable: bool, operation: str) -> Sink:
    if (path := as_path(file)) is not None:
        return Replacement(path, durable)
    if isinstance(file, Url):
        return _AtUrl(file)
    require_binary(file, "write", operation)
    return _Stream(file, durable)


class _Stream(Sink):
    def __init__(self, file: Any, durable: bool) -> None:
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
    def __init__(self, url: Url) -> None:
        self.name, self._url = url.name, url
        self._upload: Any = None

    def open(self, size: int) -> Any:
        from .uploads import Upload

        self._upload = Upload(self._url)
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

    _temporary: str | None = None
    _descriptor: ClosableDescriptor | None = None
    _device: io.FileIO | None = None

    def __init__(self, path: str, durable: bool = False) -> None:
        self.name, self._durable, self._owner = path, durable, os.getpid()
        self._target = absolute(path)

    def open(self, size: int) -> Descriptor | io.FileIO:
        old = self._resolve_target()
        if not stat.S_ISREG(old.st_mode) if old else self._target[-1] == "/":
            self._device = io.FileIO(self._target, "w")
            return self._device
        if old and not os.access(self._target, os.W_OK, effective_ids=True):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

        self.folder = self._target[: self._target.rindex("/") + 1]
        self._temporary = f"{self.folder}.tl-{os.urandom(8).hex()}.tmp"
        # A private file's new contents are never readable by others, not even for a moment.
        mode = 0o666 if not old else 0o644 if old.st_mode & 0o044 == 0o044 else 0o600
        self._descriptor = descriptor = ClosableDescriptor(os.open(self._temporary, _CREATE, mode))
        if old:
            _copy_permissions(old, descriptor)
        elif size >= _WORTH_PREALLOCATING:
            # Not when replacing: it turns off the flush by which ext4 protects a renamed file.
            _core.preallocate(descriptor, size)
        return descriptor

    def commit(self) -> None:
        if os.getpid() != self._owner:
            raise RuntimeError("a forked child cannot finish its parent's save")
        if self._durable and (file := self._device or self._descriptor) is not None:
            sync(file.fileno())
        self._close()  # network file systems report a failed write only now
        if self._temporary:
            os.replace(self._temporary, self._target)
            self._temporary = None
            if self._durable and self.folder:
                sync_folder(self.folder)

    def discard(self, error: BaseException) -> None:
        if isinstance(error, OSError) and error.errno:
            error.filename = self.name  # not the temporary's name
            del error.filename2
        if self._temporary and os.getpid() == self._owner:
            with suppress(OSError):
                os.unlink(self._temporary)
        with suppress(OSError):
            self._close()

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None  # even a failed close frees it
        if descriptor is not None:
            descriptor.close()
        elif self._device:
            self._device.close()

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


def sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # a pipe or a terminal has nothing to sync
            raise


def sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def _is_in_proc(link: str) -> bool:
    return os.path.realpath(os.path.dirname(link)).startswith("/proc/")


def _copy_permissions(old: os.stat_result, descriptor: int) -> None:
    """As far as this user may and this file system can. Each change costs a journal entry."""
    new = os.fstat(descriptor)
    if new.st_gid != old.st_gid:
        with suppress(OSError):
            os.fchown(descriptor, -1, old.st_gid)
    if new.st_uid != old.st_uid:
        with suppress(OSError):
            os.fchown(descriptor, old.st_uid, -1)
    if new.st_mode != old.st_mode:
        with suppress(OSError):
            os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def write_all(file: Writable, data: bytes) -> None:
    """Unbuffered files may take only a part. Other objects may not say how much they took."""
    while data:
        written = file.write(data)
        if written == 0 or (written is None and isinstance(file, io.RawIOBase)):
            raise BlockingIOError(errno.EAGAIN, "the stream takes no more: it must be blocking")
        data = data[written:] if type(written) is int else b""
