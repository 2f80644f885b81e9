"""Where saved bytes go: a file that replaces another atomically, or a stream."""

import errno
import io
import os
import stat
from contextlib import suppress

from .. import _core
from .files import Writable

_WORTH_PREALLOCATING = 1 << 20


class Replacement:
    """A temporary file that takes the place of ``path`` on commit(), or leaves no trace.

    Creating one has no effect until open(), so that an interruption at any point can be followed by
    discard(). A path that cannot be replaced, such as a FIFO or a device, is written directly.
    """

    def __init__(self, path: str) -> None:
        self._target = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        self._temporary: str | None = None
        self._file: io.FileIO | None = None
        self._owner = os.getpid()

    def open(self, size: int) -> io.FileIO:
        old, replaceable = self._resolve_target()
        if not replaceable:
            self._file = io.FileIO(self._target, "w")
            return self._file
        if old and not os.access(self._target, os.W_OK, effective_ids=True):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

        folder = self._target[: self._target.rindex("/")]
        self._temporary = f"{folder}/.tl-{os.urandom(8).hex()}.tmp"
        # A private file's new contents are never readable by others, not even for a moment.
        mode = 0o600 if old else 0o666
        self._file = io.FileIO(self._temporary, "x", opener=lambda p, how: os.open(p, how, mode))
        if old:
            _copy_permissions(old, self._file.fileno())
        elif size >= _WORTH_PREALLOCATING:
            # Not when replacing: it turns off the flush by which ext4 protects a renamed file.
            _core.preallocate(self._file.fileno(), size)
        return self._file

    def commit(self) -> None:
        if os.getpid() != self._owner:
            raise RuntimeError("a forked child cannot finish its parent's save")
        if self._file:
            self._file.close()  # network file systems report a failed write only now
        if self._temporary:
            os.replace(self._temporary, self._target)
            self._temporary = None

    def discard(self) -> None:
        if self._temporary and os.getpid() == self._owner:
            with suppress(OSError):
                os.unlink(self._temporary)
        if self._file:
            with suppress(OSError):
                self._file.close()

    def _resolve_target(self) -> tuple[os.stat_result | None, bool]:
        """Follows links. Returns what is there now, and whether a rename can take its place."""
        try:
            old = os.lstat(self._target)
        except FileNotFoundError:
            return None, not self._target.endswith("/")
        if not stat.S_ISLNK(old.st_mode):
            return old, stat.S_ISREG(old.st_mode)
        resolved = os.path.realpath(self._target)
        try:
            old = os.stat(self._target)
        except FileNotFoundError:
            old = None
        # A link such as /dev/fd/3 may lead to a file that has no name.
        if old and not (stat.S_ISREG(old.st_mode) and os.path.exists(resolved)):
            return old, False
        self._target = resolved
        return old, True


def _copy_permissions(old: os.stat_result, descriptor: int) -> None:
    """As far as this user may and this file system can."""
    with suppress(OSError):
        os.fchown(descriptor, -1, old.st_gid)
    with suppress(OSError):
        os.fchown(descriptor, old.st_uid, -1)
    with suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def write_all(file: Writable, data: bytes) -> None:
    """Unbuffered files may take only a part. Other objects may not say how much they took."""
    while data:
        written = file.write(data)
        if written == 0 or (written is None and isinstance(file, io.RawIOBase)):
            raise BlockingIOError(errno.EAGAIN, "the stream takes no more: it must be blocking")
        data = data[written:] if type(written) is int else b""
