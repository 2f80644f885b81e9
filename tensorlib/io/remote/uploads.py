"""Writes a file at a URL, so that it holds the old contents or the new ones, whole."""

import errno
import os
import re
import shutil
import weakref
from contextlib import suppress
from typing import Any

from . import renames, versions
from .failures import is_a
from .fsspec_files import fresh_info
from .urls import Url

ABANDONED_SECONDS = 24 * 3600  # what a save has not touched for so long, it has left behind

_MOST_PARTS = 9000  # S3 takes 10,000
_PART_UNIT = 1 << 20


def is_object_store(system: Any) -> bool:
    """These have no folders. An upload shows all at once, and is on disk when it does."""
    return is_a(system, "S3FileSystem", "GCSFileSystem", "AzureBlobFileSystem", "HfFileSystem")


def check_options(url: Url, durable: bool | None) -> None:
    """Refuses what this kind of file system can never do."""
    system = url.request(lambda system, _: system)
    if is_a(system, "HTTPFileSystem", "AbstractArchiveFileSystem"):
        raise OSError(errno.EROFS, "this kind of URL can only be read", url.name)
    if durable and not is_object_store(system):
        raise ValueError(
            f"cannot save {url.name} with durable=True: its file system does not tell when a file "
            "is on disk. Leave durable out, or save to a local path or an object store"
        )


def check(url: Url, durable: bool | None) -> None:
    """Refuses now what an Upload would refuse later, as in a folder that cannot be written."""
    check_options(url, durable)
    if isinstance(url.request(_choose_transfer), _Renamed):
        Upload(url, 0, durable).discard()


class Upload:
    """``size`` is the least number of bytes that will be written.

    One that is dropped, or still open when the interpreter exits, is discarded.
    """

    def __init__(self, url: Url, size: int, durable: bool | None) -> None:
        check_options(url, durable)
        self._url, self._owner = url, os.getpid()
        self._transfer = url.request(_choose_transfer)
        self._syncs = durable is not False
        self._discard = weakref.finalize(self, _discard, url, self._transfer, self._owner)
        try:
            with url.access() as (system, _):
                self._transfer.open(system)
            _fit_parts(self._transfer.file, size)
        except BaseException:
            self.discard()
            raise

    def write(self, data: bytes, /) -> None:
        with self._url.access():
            self._transfer.file.write(data)
            self._transfer.size += len(data)

    def commit(self) -> None:
        if os.getpid() != self._owner:
            raise RuntimeError("a forked child cannot finish its parent's save")
        with self._url.access() as (system, path):
            self._transfer.commit(system, self._syncs)
            self._discard.detach()
            system.invalidate_cache(path)

    def discard(self) -> None:
        self._discard()


class _Transfer:
    file: Any = None
    size = 0

    def __init__(self, path: str) -> None:
        self.path = path

    def open(self, system: Any) -> None:
        raise NotImplementedError

    def commit(self, system: Any, syncs: bool) -> None:
        raise NotImplementedError

    def discard(self, system: Any) -> None:
        raise NotImplementedError


class _Deferred(_Transfer):
    """The file system shows nothing before the file's ``commit``."""

    def open(self, system: Any) -> None:
        # ``open`` would list the file in a transaction, which keeps it for ever. The hub declines
        # to defer a file in a repository, though it can.
        self.file = system._open(self.path, "wb", autocommit=is_a(system, "HfFileSystem"))
        self.file.autocommit = False

    def commit(self, system: Any, syncs: bool) -> None:
        self.file.close()
        self.file.commit()

    def discard(self, system: Any) -> None:
        if self.file is not None:
            self.file.closed = True  # or its finaliser would upload the rest
            self.file.discard()


class _Direct(_Transfer):
    """A new file, which is removed again after a failure."""

    def open(self, system: Any) -> None:
        self.file = system.open(self.path, "wb", autocommit=True)

    def commit(self, system: Any, syncs: bool) -> None:
        if syncs:
            _sync(system, self.file)
        self.file.close()
        if (stored := fresh_info(system, self.path).get("size")) not in (None, self.size):
            raise OSError(f"the server kept {stored} of the {self.size} bytes that were sent")

    def discard(self, system: Any) -> None:
        try:
            with suppress(Exception):
                self.file.close()
        finally:
            system.rm_file(self.path)


class _Renamed(_Direct):
    """A new file under a temporary name, which then takes the place of ``target``."""

    _is_only_copy = False

    def __init__(self, target: str, old: dict[str, Any] | None) -> None:
        super().__init__(f"{target}.{os.urandom(8).hex()}.tmp")
        self._target, self._old = target, old

    def open(self, system: Any) -> None:
        if self._old:
            self._remove_abandoned(system)
        super().open(system)
        if not is_a(system, "WebHDFS"):  # which creates the file only with its first bytes
            _copy_permissions(system, self._old, self.path)

    def commit(self, system: Any, syncs: bool) -> None:
        super().commit(system, syncs)
        if is_a(system, "WebHDFS"):
            _copy_permissions(system, self._old, self.path)
        before = _version_at(system, self._target)
        try:
            renames.rename(system, self.path, self._target, replaces=before is not None)
            after = _version_at(system, self._target)
            is_old = after is not None and after == before and after[0] != self.size
            if after is None or is_old or _info_at(system, self.path):
                raise renames.not_renamed(before is not None)
        except BaseException:
            if renames.may_copy(system):
                self._mend(system, before)
            raise

    def discard(self, system: Any) -> None:
        if not self._is_only_copy:
            super().discard(system)

    def _mend(self, system: Any, before: object) -> None:
        """If ``mv`` turns out to have copied a part, or removed the old file, finishes its work."""
        self._is_only_copy = True
        try:
            if _version_at(system, self._target) != before and _info_at(system, self.path):
                with system.open(self.path, "rb") as new, system.open(self._target, "wb") as target:
                    shutil.copyfileobj(new, target, _PART_UNIT)
        except Exception as error:
            raise OSError(
                f"moving the new file into place failed ({error}), and may have damaged the old "
                f"one. The new one is kept beside it as {self.path.rpartition('/')[2]}"
            ) from None
        self._is_only_copy = False

    def _remove_abandoned(self, system: Any) -> None:
        """The temporaries of saves to this name that were killed."""
        pattern = re.escape(self._target.rpartition("/")[2]) + r"\.[0-9a-f]{16}\.tmp"
        with suppress(Exception):
            for info in system.ls(system._parent(self._target), detail=True):
                is_temporary = re.fullmatch(pattern, info["name"].rpartition("/")[2])
                if is_temporary and (versions.of_info(system, info).age or 0) > ABANDONED_SECONDS:
                    system.rm_file(info["name"])


def _choose_transfer(system: Any, path: str) -> _Transfer:
    if is_object_store(system):
        return _Deferred(path)
    old = _info_at(system, path)
    if renames.is_possible(system):
        return _Renamed(path, old)
    if _defers(system, path):
        return _Deferred(path)
    if old:
        raise renames.cannot_replace()
    return _Direct(path)


def _defers(system: Any, path: str) -> bool:
    """Whether its files have a ``commit`` of their own. Asking must not truncate ``path``."""
    from fsspec.spec import AbstractBufferedFile

    trial = f"{path}.{os.urandom(8).hex()}.tmp"
    file, defers = None, False
    try:
        with suppress(NotImplementedError):
            file = system._open(trial, "wb", autocommit=False)
        has_commit = getattr(type(file), "commit", None) not in (None, AbstractBufferedFile.commit)
        defers = has_commit and getattr(file, "autocommit", None) is False
    finally:
        transfer = _Deferred(trial) if defers else _Direct(trial)
        transfer.file = file
        with suppress(Exception):
            transfer.discard(system)
    return defers


def _discard(url: Url, transfer: _Transfer, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            url.request(lambda system, _: transfer.discard(system))
    else:  # a forked child's copy of the file must send nothing
        with suppress(AttributeError):
            transfer.file.closed = True


def _fit_parts(file: Any, size: int) -> None:
    """fsspec's files send a part whenever they hold ``blocksize`` bytes."""
    if is_a(file, "AbstractBufferedFile") and size > _MOST_PARTS * file.blocksize:
        file.blocksize = -(-size // (_MOST_PARTS * _PART_UNIT)) * _PART_UNIT


def _sync(system: Any, file: Any) -> None:
    """Where the file system has a way."""
    if is_a(system, "LocalFileSystem"):
        file.flush()
        os.fsync(file.fileno())
    elif hasattr(file, "fsync"):
        try:
            file.fsync()
        except Exception as error:
            if not is_a(error, "SFTPOpUnsupported"):
                raise


def _copy_permissions(system: Any, old: dict[str, Any] | None, path: str) -> None:
    """As far as the server lets us, so that a private file stays private."""
    if not old:
        return
    with suppress(Exception):
        if is_a(system, "WebHDFS"):
            system.chmod(path, old["permission"])
        elif is_a(system, "LocalFileSystem"):
            system.chmod(path, old["mode"] & 0o777)
        elif is_a(system, "SSHFileSystem"):
            from fsspec.asyn import sync

            sync(system.loop, _chmod_over_sftp, system, path, old["permissions"] & 0o777)


async def _chmod_over_sftp(system: Any, path: str, mode: int) -> None:
    async with system._pool.get() as channel:
        await channel.chmod(path, mode)


def _info_at(system: Any, path: str) -> dict[str, Any] | None:
    """fsspec's ``exists`` takes any error for a no."""
    try:
        return fresh_info(system, path)
    except FileNotFoundError:
        return None


def _version_at(system: Any, path: str) -> tuple[int | None, tuple[str, ...]] | None:
    info = _info_at(system, path)
    return None if info is None else versions.of_info(system, info)[:2]
