"""Renaming on a remote file system, where ``mv`` may copy, or fail and not say so."""

import errno
from typing import Any

from .failures import is_a


def cannot_replace() -> OSError:
    return OSError(
        errno.ENOTSUP,
        "this file system cannot replace a file in one step, so a failure would lose the old one. "
        "Save under a new name, or remove the old file first",
    )


def is_possible(system: Any) -> bool:
    return is_a(system, "MemoryFileSystem") or _own_method(system) is not None


def may_copy(system: Any) -> bool:
    """False if ``rename`` is known to take one step."""
    return not is_a(system, "SSHFileSystem", "WebHDFS")


def rename(system: Any, old: str, new: str, *, replaces: bool) -> None:
    if is_a(system, "SSHFileSystem"):
        from fsspec.asyn import sync

        is_done = sync(system.loop, _over_sftp, system, old, new, replaces)
    elif is_a(system, "WebHDFS"):
        # A plain rename spares an existing file. Only a refusal has a body, and fsspec drops it.
        reply = system._call("RENAME", "put", old, destination=new, renameoptions="OVERWRITE")
        is_done = not reply.content or reply.json().get("boolean", True)
    elif method := _own_method(system):
        is_done = method(old, new) is not False
    else:  # in memory, where a copy takes one step. mv would take a name with * for a pattern
        is_done = system.cp_file(old, new) is not False
        system.rm_file(old)
    if not is_done:
        raise not_renamed(replaces)


def not_renamed(replaces: bool) -> OSError:
    return cannot_replace() if replaces else OSError("the server did not rename the uploaded file")


def _own_method(system: Any) -> Any:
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


async def _over_sftp(system: Any, old: str, new: str, replaces: bool) -> bool:
    """On a server without OpenSSH's extension, sshfs would run ``cp`` onto the old file."""
    async with system._pool.get() as channel:
        try:
            await channel.posix_rename(old, new)
        except Exception as error:
            if not is_a(error, "SFTPOpUnsupported"):
                raise
            if replaces:
                return False
            await channel.rename(old, new)
    return True
