"""Local files that are open for reading."""

import os
import stat
from contextlib import suppress

from .._core import Descriptor


class LocalFile(Descriptor):
    """Closed with its last reference. Each read holds one, so it cannot be closed under a read."""

    # Set for a whole file, which should stay as it is. A stream of objects may grow.
    version: tuple[int, int] | None = None

    def regular_size(self) -> int | None:
        """None unless it is a regular file. Changes count from this call on."""
        status = os.fstat(self.fileno())
        if not stat.S_ISREG(status.st_mode):
            return None
        self.version = status.st_size, status.st_mtime_ns
        return status.st_size

    def has_changed(self, *, may_grow: bool = False) -> bool:
        if self.version is None:
            return False
        status = os.fstat(self.fileno())
        if may_grow and status.st_size > self.version[0]:
            return False
        return self.version != (status.st_size, status.st_mtime_ns)

    def real_path(self) -> str | None:
        """Where the file is now, if the system tells and the file still has a name."""
        with suppress(OSError):
            path = os.readlink(f"/proc/self/fd/{self.fileno()}")
            if os.path.samestat(os.stat(path), os.fstat(self.fileno())):
                return path
        return None
