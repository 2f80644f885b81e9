"""Writes a file at a URL, so that it holds the old contents or the new ones, whole."""

import errno
import os
import re
import shutil
import weakref
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..syncing import sync
from .client import fresh_info, version_of
from .errors import is_a
from .urls import Url

ABANDONED_SECONDS = 24 * 3600  # what a save has not touched for so long, it has left behind

_MOST_PARTS = 9000  # S3 takes 10,000
_PART_UNIT = 1 << 20
_CANNOT_REPLACE = (
    "this file system cannot replace a file in one step, so a failure would lose the old one. "
    "Save under a new name, or remove the old file first"
)


def make_folder(system: Any, path: str) -> None:
    if not is_object_store(system):  # where it would create a bucket
        system.makedirs(path, exist_ok=True)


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
    if url.request(_plan).is_temporary:
        Upload(url, 0, durable).discard()


class Upload:
    """``size`` is the least number of bytes that will be written.

    One that is dropped, or still open when the interpreter exits, is discarded.
    """

    def __init__(self, url: Url, size: int, durable: bool | None) -> None:
        check_options(url, durable)
        self._url, self._owner, self._size = url, os.getpid(), 0
        self._syncs = durable is not False
        self._new = new = url.request(_plan)
        self._discard = weakref.finalize(self, _discard, url, new, self._owner)
        try:
            with url.access() as (system, path):
                if new.old:
                    _remove_abandoned(system, path)
                new.open(system)
                if not is_a(system, "WebHDFS"):  # which creates the file only with its first bytes
                    _copy_permissions(system, new.old, new.path)
            _fit_parts(new.file, size)
        except BaseException:
            self.discard()
            raise

    def write(self, data: bytes, /) -> None:
        with self._url.access():
            self._new.file.write(data)
            self._size += len(data)

    def commit(self) -> None:
        if os.getpid() != self._owner:
            raise RuntimeError("a forked child cannot finish its parent's save")
        with self._url.access() as (system, path):
            self._new.finish(system, self._size, self._syncs)
            if self._new.is_temporary:
                _move_into_place(system, self._new, path, self._size)
            self._discard.detach()
            system.invalidate_cache(path)

    def discard(self) -> None:
        self._discard()


@dataclass
class _NewFile:
    """Where an upload's bytes go."""

    path: str
    is_deferred: bool = False  # the file system shows nothing before the file's own commit()
    is_temporary: bool = False  # it is renamed when it is complete
    old: dict[str, Any] | None = None  # the info of the file that the rename will replace
    is_only_copy: bool = False
    file: Any = None

    def open(self, system: Any) -> None:
        if self.is_deferred:
            # ``open`` would list the file in a transaction, which keeps it for ever. The hub
            # declines to defer a file in a repository, though it can.
            self.file = system._open(self.path, "wb", autocommit=is_a(system, "HfFileSystem"))
            self.file.autocommit = False
        else:
            self.file = system.open(self.path, "wb", autocommit=True)

    def finish(self, system: Any, size: int, syncs: bool) -> None:
        if syncs and not self.is_deferred:
            _sync(system, self.file)
        self.file.close()
        if self.is_deferred:
            self.file.commit()
        elif (stored := fresh_info(system, self.path).get("size")) not in (None, size):
            raise OSError(f"the server kept {stored} of the {size} bytes that were sent")

    def discard(self, system: Any) -> None:
        if self.is_deferred:
            if self.file is not None:
                self.file.closed = True  # or its finaliser would upload the rest
                self.file.discard()
        elif not self.is_only_copy:
            try:
                with suppress(Exception):
                    self.file.close()
            finally:
                system.rm_file(self.path)


def _plan(system: Any, path: str) -> _NewFile:
    """The safest way to write ``path`` that this file system has."""
    if is_object_store(system):
        return _NewFile(path, is_deferred=True)
    old = _info_at(system, path)
    if is_a(system, "MemoryFileSystem") or _own_mv(system):
        return _NewFile(_temporary_name(path), is_temporary=True, old=old)
    if _can_defer(system, path):
        return _NewFile(path, is_deferred=True)
    if old:
        raise OSError(errno.ENOTSUP, _CANNOT_REPLACE)
    return _NewFile(path)


def _can_defer(system: Any, path: str) -> bool:
    """Whether its files have a ``commit`` of their own. Asking must not truncate ``path``."""
    from fsspec.spec import AbstractBufferedFile

    trial = _NewFile(_temporary_name(path))
    try:
        with suppress(NotImplementedError):
            trial.file = system._open(trial.path, "wb", autocommit=False)
        commit = getattr(type(trial.file), "commit", None)
        has_commit = commit not in (None, AbstractBufferedFile.commit)
        trial.is_deferred = has_commit and getattr(trial.file, "autocommit", None) is False
    finally:
        with suppress(Exception):
            trial.discard(system)
    return trial.is_deferred


def _discard(url: Url, new: _NewFile, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            url.request(lambda system, _: new.discard(system))
    else:  # a forked child's copy of the file must send nothing
        with suppress(AttributeError):
            new.file.closed = True


def _temporary_name(path: str) -> str:
    return f"{path}.{os.urandom(8).hex()}.tmp"


def _remove_abandoned(system: Any, path: str) -> None:
    """Removes the temporary files that killed saves to this path left."""
    pattern = re.escape(path.rpartition("/")[2]) + r"\.[0-9a-f]{16}\.tmp"
    with suppress(Exception):
        for info in system.ls(system._parent(path), detail=True):
            is_temporary = re.fullmatch(pattern, info["name"].rpartition("/")[2])
            if is_temporary and (version_of(system, info).age or 0) > ABANDONED_SECONDS:
                system.rm_file(info["name"])


def _move_into_place(system: Any, new: _NewFile, target: str, size: int) -> None:
    """The outcome is checked, because ``mv`` may copy, or fail and not say so."""
    if is_a(system, "WebHDFS"):
        _copy_permissions(system, new.old, new.path)
    before = _version_at(system, target)
    try:
        is_renamed = _rename(system, new.path, target, replaces=before is not None)
        after = _version_at(system, target) if is_renamed else None
        if not after or (after == before and after[0] != size) or _info_at(system, new.path):
            if before:
                raise OSError(errno.ENOTSUP, _CANNOT_REPLACE)
            raise OSError("the server did not rename the uploaded file")
    except BaseException:
        if not is_a(system, "SSHFileSystem", "WebHDFS"):  # whose renames take one step
            _finish_failed_move(system, new, target, before)
        raise


def _finish_failed_move(system: Any, new: _NewFile, target: str, before: object) -> None:
    """For an ``mv`` that turns out to have copied a part, or removed the old file."""
    new.is_only_copy = True
    try:
        if _version_at(system, target) != before and _info_at(system, new.path):
            with system.open(new.path, "rb") as source, system.open(target, "wb") as file:
                shutil.copyfileobj(source, file, _PART_UNIT)
    except Exception as error:
        raise OSError(
            f"moving the new file into place failed ({error}), and may have damaged the old "
            f"one. The new one is kept beside it as {new.path.rpartition('/')[2]}"
        ) from None
    new.is_only_copy = False


def _rename(system: Any, old: str, new: str, *, replaces: bool) -> bool:
    """False if the server declines."""
    if is_a(system, "SSHFileSystem"):
        # On a server without OpenSSH's extension, sshfs would run cp onto the old file.
        is_renamed = _sftp(system, "posix_rename", old, new)
        return is_renamed or (not replaces and _sftp(system, "rename", old, new))
    if is_a(system, "WebHDFS"):
        # A plain rename spares an existing file. Only a refusal has a body, and fsspec drops it.
        reply = system._call("RENAME", "put", old, destination=new, renameoptions="OVERWRITE")
        return bool(not reply.content or reply.json().get("boolean", True))
    if mv := _own_mv(system):
        return mv(old, new) is not False
    # In memory a copy takes one step. mv would take a name with * for a pattern.
    is_copied = system.cp_file(old, new) is not False
    system.rm_file(old)
    return is_copied


def _own_mv(system: Any) -> Any:
    """None if it has only those that it inherits from fsspec, which copy and then remove."""
    for name in ("mv", "_mv", "_mv_file"):
        method = getattr(type(system), name, None)
        if method is None or method.__module__ in ("fsspec.spec", "fsspec.asyn"):
            continue
        if name == "mv":
            return system.mv
        if system.async_impl:
            from fsspec.asyn import sync_wrapper

            return sync_wrapper(getattr(system, name), obj=system)
    return None


def _sftp(system: Any, operation: str, *arguments: object) -> bool:
    """Calls asyncssh, below sshfs. False if the server does not have the operation."""
    from fsspec import asyn

    async def call() -> None:
        async with system._pool.get() as channel:
            await getattr(channel, operation)(*arguments)

    try:
        asyn.sync(system.loop, call)
    except Exception as error:
        if not is_a(error, "SFTPOpUnsupported"):
            raise
        return False
    return True


def _fit_parts(file: Any, size: int) -> None:
    """fsspec's files send a part whenever they hold ``blocksize`` bytes."""
    if is_a(file, "AbstractBufferedFile") and size > _MOST_PARTS * file.blocksize:
        file.blocksize = -(-size // (_MOST_PARTS * _PART_UNIT)) * _PART_UNIT


def _sync(system: Any, file: Any) -> None:
    """Where the file system has a way."""
    if is_a(system, "LocalFileSystem"):
        file.flush()
        sync(file.fileno())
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
            _sftp(system, "chmod", path, old["permissions"] & 0o777)


def _info_at(system: Any, path: str) -> dict[str, Any] | None:
    """fsspec's ``exists`` takes any error for a no."""
    try:
        return fresh_info(system, path)
    except FileNotFoundError:
        return None


def _version_at(system: Any, path: str) -> tuple[int | None, tuple[str, ...]] | None:
    info = _info_at(system, path)
    return None if info is None else version_of(system, info)[:2]
