"""save and dumps."""

from typing import Any

from .. import _core
from ..formats import choice
from .files import Path, Writable, as_path, require_binary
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
    try:
        if path is None:
            _stream(image, file)
            return
        with Replacement(path) as replacement:
            opened = replacement.open(image.length)
            if replacement.is_direct:
                _stream(image, opened)
            else:
                image.write_to(opened.fileno())
    finally:
        del image  # a traceback would keep it, and so keep the tensors pinned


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


def _stream(image: _core.Image, file: Any) -> None:
    try:
        while chunk := image.read(_STREAM_CHUNK):
            write_all(file, chunk)
    finally:
        del image
    if hasattr(file, "flush"):
        file.flush()  # whoever reads the other end of a pipe waits for the last bytes
