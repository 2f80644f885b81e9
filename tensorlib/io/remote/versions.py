"""What a server says about a file, by which one version of it can be told from another."""

import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from .failures import is_a

# Keys of fsspec's ``info``, in lower case and without - and _.
_IDENTIFIERS = ("etag", "generation", "versionid", "blobid", "xethash", "sha", "hex", "md5")
_TIMES = ("mtime", "lastmodified", "modificationtime", "modified", "modify", "updated")
_HINTS = ("created", "fileid", "ino")  # these stay the same when a file is overwritten in place


class Version(NamedTuple):
    size: int | None
    validators: tuple[str, ...]
    is_exact: bool  # every change shows, even two within one second
    age: float | None  # seconds since the last change
    has_ranges: bool = True

    def differs_from(self, other: "Version") -> bool:
        sizes = {self.size, other.size} - {None}
        return self.validators != other.validators or len(sizes) > 1


def of_info(system: Any, info: Mapping[str, Any]) -> Version:
    fields = {
        key.lower().replace("-", "").replace("_", ""): value for key, value in info.items() if value
    }
    if is_a(system, "AbstractArchiveFileSystem"):  # its listing is never read again
        fields = {}
    if is_a(system, "MemoryFileSystem"):  # where each write creates a file
        fields.setdefault("mtime", fields.get("created"))
    modified = next((_seconds(fields[key]) for key in _TIMES if key in fields), None)
    return Version(
        None if info.get("size") is None else int(info["size"]),
        tuple(str(fields[key]) for key in (*_IDENTIFIERS, *_TIMES, *_HINTS) if key in fields),
        is_exact=any(key in fields for key in _IDENTIFIERS) or bool(modified and modified % 1),
        age=None if modified is None else time.time() - modified,
    )


def of_reply(status: int, headers: Mapping[str, str]) -> Version:
    """From the reply to an HTTP request for the file, or for a range of it."""
    is_plain = headers.get("Content-Encoding", "") in ("", "identity")
    size = headers.get("Content-Length", "")
    if status == 206:
        size = headers.get("Content-Range", "").rpartition("/")[2]
    tag, date = headers.get("ETag", ""), headers.get("Last-Modified", "")
    modified, now = _http_seconds(date), _http_seconds(headers.get("Date", "")) or time.time()
    # nginx makes its ETag of the size and the second, so that says no more than they do.
    is_exact = tag[:2] not in ("", "W/") and not (modified and tag.startswith(f'"{modified:x}-'))
    return Version(
        int(size) if is_plain and size.isdecimal() else None,
        (tag,) if is_exact else tuple(filter(None, (tag, date))),
        is_exact,
        age=now - modified if modified else None,
        has_ranges=status == 206 and is_plain,
    )


def _seconds(value: Any) -> float | None:
    """Since 1970."""
    if isinstance(value, int | float):
        return value / 1000 if value > 1e11 else value  # Hadoop counts milliseconds
    if isinstance(value, str):
        with suppress(ValueError):  # FTP leaves out the T
            value = datetime.fromisoformat(
                f"{value[:8]}T{value[8:]}" if value[:14].isdecimal() else value
            )
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    return None


def _http_seconds(date: str) -> int | None:
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        return int(_seconds(parsedate_to_datetime(date)) or 0)
    return None
