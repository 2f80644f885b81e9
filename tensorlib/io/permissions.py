"""Gives a new file the owner, mode, access list and extended attributes of the one it replaces."""

import errno
import os
import stat
from contextlib import suppress

_POSIX_LIST, _NFS_LIST = "system.posix_acl_access", "system.nfs4_acl"
# These vouch for the old contents, and the system drops or renews them on any write.
_OF_THE_CONTENTS = ("security.capability", "security.ima", "security.evm")
_NOT_ALLOWED = (errno.EPERM, errno.EACCES, errno.ENOTSUP, errno.ENODATA, errno.ENOENT)


def copy_permissions(path: str, old: os.stat_result, descriptor: int) -> None:
    """As far as this user may. The new file starts private, and nobody gains access."""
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
