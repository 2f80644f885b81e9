"""save and dumps."""

from typing import Any

from .._core import normalize
from . import formats, pending
from .files import Path, Writable, as_path, index_name, require_binary
from .formats.base import Compression, Options
from .reducing import Classes, Reducer, names_of
from .remote.urls import StorageOptions, Url, located
from .replacing import PathSink
from .sinks import BytesSink, Durable, Sink, StreamSink, UrlSink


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
    """Save a tensor, or a tree of containers and objects, to a path, URL or binary file object.

    Only visible elements are written, and tensors that are the same view are stored once. A save to
    a path or URL is atomic: after any failure the old file is still there, whole. It is given up
    only once the new bytes are on disk, unless ``durable`` is False. ``durable=True`` also makes
    the new file survive a power cut. ``compression`` is ``"zstd"`` or ``("zstd", level)``.

    ``format`` is "tl", "npy", "npz", "safetensors" or "pt". By default the suffix decides: .ckpt
    and .bin mean "pt", and any other "tl". What a format cannot hold is refused before anything is
    written. ``classes`` names those whose instances may be stored as pickle would take them apart,
    and whose Records may go into a PyTorch file.

    A name such as model.safetensors.index.json gives shards of at most ``max_shard_size`` (bytes,
    or text such as the default, "5GB") and their index.
    """
    check_order(obj, file, "save")
    file, options = (
        located(file, storage_options),
        Options(compression, metadata, names_of(classes)),
    )
    sink = sink_for(file, durable, "save")
    if max_shard_size is not None or index_name(sink.name or ""):
        from . import sharding

        with (reducer := Reducer(options.classes, "shards")):
            sharding.save(normalize(obj, reducer), file, max_shard_size, format, options, durable)
        return
    chosen = formats.for_writing(sink.name, format, needs_tl=bool(compression or metadata))
    with (reducer := Reducer(options.classes, chosen.name)), sink:
        chosen.save(obj, sink, options, reducer)


def check_order(obj: Any, file: Any, operation: str) -> None:
    is_file = isinstance(file, str) or hasattr(file, "write") or as_path(file) is not None
    if not is_file and (as_path(obj) or hasattr(obj, "write")):
        raise TypeError(
            f"{operation} takes the object first and the file second, as torch.save does. "
            "np.save has the opposite order"
        )


def dumps(
    obj: Any,
    *,
    format: str | None = None,
    compression: Compression = None,
    metadata: dict[str, str] | None = None,
    classes: Classes = None,
) -> bytes:
    """The bytes that ``save`` would write."""
    sink, chosen = BytesSink(), formats.for_writing(None, format)
    with (reducer := Reducer(names_of(classes), chosen.name)):
        chosen.save(obj, sink, Options(compression, metadata, reducer.classes), reducer)
    return sink.value()


def sink_for(file: Any, durable: Durable, operation: str) -> Sink:
    pending.after(file)  # or the older values could land last
    if (path := as_path(file)) is not None:
        return PathSink(path, durable)
    if isinstance(file, Url):
        return UrlSink(file, durable)
    require_binary(file, "write", operation)
    return StreamSink(file, durable)
