"""Files that are open, with less work for each call than a file object takes."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn


class Descriptor(int):
    """Whoever opened it closes it."""

    __slots__ = ()

    def fileno(self) -> int:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a descriptor cannot be copied or pickled")


class ClosableDescriptor(Descriptor):
    """Once closed it names no file, since its number may by then be another's."""

    _is_closed = False

    def fileno(self) -> int:
        if self._is_closed:
            raise ValueError("the file is closed")
        return self

    def close(self) -> None:
        self._is_closed = True
        os.close(self)


class OwnedDescriptor(Descriptor):
    """Closed with its last reference. Each read holds one, so it cannot be closed under a read."""

    # Set for a whole file, which should stay as it is. A stream of objects may grow.
    version: tuple[int, int] | None = None

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self)

    def has_changed(self) -> bool:
        return self.version is not None and self.version != version_of(os.fstat(self))

    def real_path(self) -> str | None:
        """Where the file is now, if the system tells and the file still has a name."""
        with suppress(OSError):
            path = os.readlink(f"/proc/self/fd/{self:d}")
            if os.path.samestat(os.stat(path), os.fstat(self)):
                return path
        return None


def version_of(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
