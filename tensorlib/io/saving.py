"""save and dumps."""

from collections.abc import Iterable
from typing import Any

from . import formats
from .files import Path, Writable, as_path, index_name, require_binary
from .formats.base import Compression, Options
from .remote.urls import StorageOptions, Url, located
from .replacing import PathSink
from .sinks import BytesSink, Durable, Sink, StreamSink, UrlSink

Classes = Iterable[type | str] | None


def save(
    obj: Any,
    file: Path | Writable,
    *,
    format: str | None = None,
    compression: Compression = None,
    metadata: dict[str, str] | None = None,
    classes: Classes = None,
    durable: Durable = None,
    max_shard_size: int | str | None = None,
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

    A name such as model.safetensors.index.json gives shards of at most ``max_shard_size`` (bytes,
    or text such as the default, "5GB") and their index.
    """
    is_file = isinstance(file, str) or hasattr(file, "write") or as_path(file) is not None
    if not is_file and (as_path(obj) or hasattr(obj, "write")):
        raise TypeError(
            "save takes the object first and the file second, as torch.save does. "
            "np.save has the opposite order"
        )
    sink = sink_for(located(file, storage_options), durable, "save")
    if max_shard_size is not None or index_name(sink.name or ""):
        from . import sharding

        options = Options(compression, metadata, _names_of(classes))
        sharding.save(obj, located(file, storage_options), max_shard_size, format, options, durable)
        return
    chosen = formats.for_writing(sink.name, format, needs_tl=bool(compression or metadata))
    with sink:
        chosen.save(obj, sink, Options(compression, metadata, _names_of(classes)))


def dumps(
    obj: Any,
    *,
    format: str | None = None,
    compression: Compression = None,
    metadata: dict[str, str] | None = None,
    classes: Classes = None,
) -> bytes:
    """The bytes that ``save`` would write."""
    sink, options = BytesSink(), Options(compression, metadata, _names_of(classes))
    formats.for_writing(None, format).save(obj, sink, options)
    return sink.value()


def sink_for(file: Any, durable: Durable, operation: str) -> Sink:
    if (path := as_path(file)) is not None:
        return PathSink(path, durable)
    if isinstance(file, Url):
        return UrlSink(file, durable)
    require_binary(file, "write", operation)
    return StreamSink(file, durable)


def _names_of(classes: Classes) -> frozenset[str]:
    """As a Record's ``type_name`` spells them."""
    if classes is None:
        return frozenset()
    listed: list[Any] = [None] if isinstance(classes, str | type) else list(classes)
    if not all(isinstance(c, str | type) for c in listed):
        raise TypeError(f"classes takes a list of classes or dotted names, not {classes!r}")
    return frozenset(
        c if isinstance(c, str) else f"{c.__module__}.{c.__qualname__}" for c in listed
    )
