"""save and dumps."""

import fcntl
import os
from typing import Any

from .. import _core
from ..formats import choice
from .files import Path, Writable, as_path, regular_file_size, require_binary
from .sinks import Replacement, write_all

_STREAM_CHUNK = 1 << 20


def save(
    obj: Any,
    file: Path | Writable,
    *,
    format: str | None = None,
    metadata: dict[str, str] | None = None,
) -> None:
    """Save a tensor, or a tree of dicts, lists and tuples, to a path or a binary file object.

    Only visible elements are written, and tensors that are the same view are stored once. A save to
    a path is atomic: after any failure the old file is still there, whole.
    """
    path = as_path(file)
    if path is None:
        _check_destination(obj, file)
    choice.check_can_write(path, format)
    image = _core.Image(obj, metadata)
    if path is None:
        _write(image, file)
        return
    replacement = Replacement(path)
    try:
        _write(image, replacement.open(image.length))
        replacement.commit()
    except BaseException as error:
        replacement.discard()
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, path) from None  # not the temporary's name
        raise


def dumps(obj: Any, *, format: str | None = None, metadata: dict[str, str] | None = None) -> bytes:
    """The bytes that ``save`` would write."""
    choice.check_can_write(None, format)
    return _core.Image(obj, metadata).read(-1)


def _check_destination(obj: object, file: object) -> None:
    if not hasattr(file, "write") and (as_path(obj) is not None or hasattr(obj, "write")):
        raise TypeError(
            "save takes the object first and the file second, as torch.save does. "
            "np.save has the opposite order"
        )
    require_binary(file, "write", "save")


def _is_positioned(file: Any) -> bool:
    """True if writing at the file's position, through its descriptor, is what write() would do."""
    if regular_file_size(file) is None or not file.writable():
        return False
    return not fcntl.fcntl(file.fileno(), fcntl.F_GETFL) & os.O_APPEND


def _write(image: _core.Image, file: Any) -> None:
    if _is_positioned(file):
        start = file.tell()
        image.write_to(file.fileno(), start)
        file.seek(start + image.length)
        return
    while chunk := image.read(_STREAM_CHUNK):
        write_all(file, chunk)
    if hasattr(file, "flush"):
        file.flush()  # whoever reads the other end of a pipe waits for the last bytes
