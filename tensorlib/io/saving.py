"""save and dumps. Only plain .tl is written without importing more."""

from typing import Any

from .. import _core
from .files import Path, Writable, as_path
from .formats.table import TL, Classes, Compression, for_writing, names_of
from .remote.urls import StorageOptions, located
from .sinks import Durable, Sink, sink_for, write_all

_STREAM_CHUNK = 1 << 20


def save(
    obj: Any,
    file: Path | Writable,
    *,
    format: str | None = None,
    compression: Compression = None,
    metadata: dict[str, str] | None = None,
    classes: Classes = None,
    durable: Durable = None,
    storage_options: StorageOptions = None,
) -> None:
    """Save a tensor, or a tree of dicts, lists and tuples, to a path, URL or binary file object.

    Only visible elements are written, and tensors that are the same view are stored once. A save to
    a path or URL is atomic: after any failure the old file is still there, whole. It is given up
    only once the new bytes are on disk, unless ``durable`` is False. ``durable=True`` also makes
    the new file survive a power cut. ``compression`` is ``"zstd"`` or ``("zstd", level)``.

    ``format`` is "tl", "npy", "npz", "safetensors" or "pt". By default the suffix decides: .ckpt
    and .bin mean "pt", and any other "tl". What a format cannot hold is refused before anything is
    written. ``classes`` names those whose Records may go into a PyTorch file.
    """
    is_file = isinstance(file, str) or hasattr(file, "write") or as_path(file) is not None
    if not is_file and (as_path(obj) or hasattr(obj, "write")):
        raise TypeError(
            "save takes the object first and the file second, as torch.save does. "
            "np.save has the opposite order"
        )
    sink = sink_for(located(file, storage_options), durable, "save")
    chosen = for_writing(sink.name, format, needs_tl=bool(compression or metadata))
    names = names_of(classes)
    if chosen is TL and compression is None:
        _save_plain(obj, sink, metadata)
        return
    from .encoding import save_encoded

    save_encoded(obj, sink, chosen, compression, metadata, classes=names)


def _save_plain(obj: Any, sink: Sink, metadata: dict[str, str] | None) -> None:
    image = _core.Image(obj, metadata)
    try:
        with sink:
            opened = sink.open(image.length)
            if sink.folder:
                image.write_to(opened, sink.syncs)
            else:
                while chunk := image.read(_STREAM_CHUNK):
                    write_all(opened, chunk)
    finally:
        del image  # a traceback would keep it, and so keep the tensors pinned


def dumps(
    obj: Any,
    *,
    format: str | None = None,
    compression: Compression = None,
    metadata: dict[str, str] | None = None,
    classes: Classes = None,
) -> bytes:
    """The bytes that ``save`` would write."""
    chosen, names = for_writing(None, format), names_of(classes)
    if chosen is TL and compression is None:
        return _core.Image(obj, metadata).read(-1)
    from .encoding import save_encoded

    buffer = bytearray()
    save_encoded(obj, buffer, chosen, compression, metadata, classes=names)
    return bytes(buffer)
