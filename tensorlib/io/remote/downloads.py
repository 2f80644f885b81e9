"""A local copy of a remote file, for when it cannot be read safely by ranges."""

import hashlib
import io
import os
import weakref
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from typing import IO

from ..._core import FormatError
from ..temporaries import scratch_file
from .failures import retrying
from .fsspec_files import FsspecFile
from .http_files import HttpFile
from .versions import Version

Origin = HttpFile | FsspecFile


class Download:
    """One version of the file, whole. ``identity`` is the same in every process that gets it."""

    def __init__(self, file: IO[bytes], identity: object) -> None:
        weakref.finalize(self, file.close).atexit = False  # an exit handler may yet read it
        self._descriptor, self.identity = file.fileno(), identity
        self.size = os.fstat(self._descriptor).st_size

    def read(self, start: int, end: int) -> bytes:
        data = os.pread(self._descriptor, end - start, start)
        if len(data) != end - start:
            raise FormatError("the file was cut short while being read")
        return data

    def is_same_as(self, origin: Origin) -> bool:
        """For a file whose version has changed. A cached copy goes by that alone."""
        return isinstance(self.identity, str) and self.identity == _digest_of(origin)


def temporary(origin: Origin, version: Version) -> Download:
    with ExitStack() as on_failure:
        file = on_failure.enter_context(io.BufferedRandom(scratch_file()))
        digest, is_whole = retrying(lambda: _transfer(origin, file))
        if not is_whole or _matches(origin, version, file) is False:
            _require_again(origin, digest)
        download = Download(file, digest)
        on_failure.pop_all()
    return download


def cached(origin: Origin, version: Version, folder: str, name: str) -> Download:
    """The copy in ``folder`` is named after its version, so an old one is never taken for it."""
    identity = version.size, version.validators
    prefix = f"tensorlib-{_short_hash(name)}-"
    path = os.path.join(folder, prefix + _short_hash(identity))
    with suppress(FileNotFoundError):
        return Download(open(path, "rb"), identity)
    partial = f"{path}.{os.urandom(8).hex()}"
    with ExitStack() as on_failure:
        on_failure.callback(_remove, [partial])
        file = on_failure.enter_context(open(partial, "x+b", opener=_private))
        digest, is_whole = retrying(lambda: _transfer(origin, file))
        if (is_whole or version.size is not None) and _matches(origin, version, file):
            os.fsync(file.fileno())
            with suppress(FileNotFoundError):  # another process finished first, and removed it
                os.replace(partial, path)
            download = Download(file, identity)
        else:  # it may be of another version, so it is not kept
            _require_again(origin, digest)
            download = Download(file, digest)
        on_failure.pop_all()
    others = (os.path.join(folder, n) for n in os.listdir(folder) if n.startswith(prefix))
    _remove(other for other in others if other != path)
    return download


def _matches(origin: Origin, version: Version, file: IO[bytes]) -> bool | None:
    """Whether the server still has the version, now that it was copied. None if it does not say."""
    if version.size not in (None, file.tell()):
        return False
    if version.validators:
        with suppress(OSError):
            return not version.differs_from(origin.version(by_range=version.has_ranges))
    return None


def _require_again(origin: Origin, digest: str) -> None:
    """Bytes that the server does not vouch for must come twice alike."""
    if _digest_of(origin) != digest:
        raise FormatError("the file has changed while it was being read")


def _digest_of(origin: Origin) -> str:
    return retrying(lambda: _transfer(origin, None))[0]


def _transfer(origin: Origin, file: IO[bytes] | None) -> tuple[str, bool]:
    digest, is_whole = hashlib.sha256(), True
    if file:
        file.seek(0)
        file.truncate()
    with closing(origin.download()) as chunks:
        for chunk in chunks:
            is_whole = chunk is not None
            digest.update(chunk or b"")
            if file and chunk:
                file.write(chunk)
    if file:
        file.flush()
    return digest.hexdigest(), is_whole


def _short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _remove(paths: Iterable[str]) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)
