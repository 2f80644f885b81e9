"""What may be given as a file."""

import io
import os
import re
from collections.abc import Iterator, Set
from typing import Any, Protocol

from .remote.urls import Url

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes] | Url


class Readable(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


def as_path(file: Any) -> str | None:
    if type(file) is str:
        return file
    try:
        return os.fsdecode(file)
    except TypeError:
        return None


def is_many(file: Any) -> bool:
    """True of a list of files. Also of a set or what ``glob`` gives, which are refused later."""
    if type(file) is str or hasattr(file, "read"):
        return False
    return isinstance(file, (list, tuple, Set, Iterator))


def absolute(path: str) -> str:
    """Unlike ``os.path.abspath`` it keeps ``..``, which may follow a link."""
    return path if path[:1] == "/" else f"{os.getcwd().rstrip('/')}/{path}"


def name_of(file: object) -> str:
    """How messages refer to a path or file object."""
    return as_path(file) or as_path(getattr(file, "name", None)) or f"<{type(file).__name__}>"


def index_name(name: str) -> re.Match[str] | None:
    """Matches that of a shard index. Hugging Face puts a variant, such as .fp16, before .json."""
    if not name.endswith(".json"):
        return None
    return re.fullmatch(r"(?P<single>.+)\.index(?P<variant>\.\w+)?\.json", name, re.DOTALL)


def remove(place: str | Url) -> None:
    if isinstance(place, Url):
        place.request(lambda system, path: system.rm_file(path))
    else:
        os.unlink(place)


def blame(error: OSError, file: object) -> None:
    """Makes the error name the file, unless it names one. A failed read() names none."""
    if error.errno and error.filename is None:
        error.filename = name_of(file)


def require_binary(file: object, method: str, operation: str) -> None:
    if isinstance(file, io.TextIOBase):
        raise TypeError(f"{operation}: {name_of(file)} is open as text. Open it in binary mode")
    if not hasattr(file, method):
        raise TypeError(
            f"{operation} takes a path or a binary file object, not {type(file).__name__}"
        )
