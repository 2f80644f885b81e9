"""save, dumps and Writer."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import RLock
from typing import Any, Self

import numpy as np

from .. import _core
from ..formats import choice
from ..formats.tl_stream import Encoder, Payload
from .compression import Codec, Compression
from .files import Path, Writable, as_path, require_binary
from .output import Output, StreamOutput
from .plans import Parts, Plan
from .sinks import Replacement, sync, write_all
from .urls import StorageOptions, Url, located

_STREAM_CHUNK = 1 << 20

# Gives the elements of the tensors to be saved, in the order asked for.
Supply = Callable[[list[_core.Tensor]], Iterator[Parts]]


def save(
    obj: Any,
    file: Path | Writable,
    *,
    format: str | None = None,
    compression: Compression = None,
    metadata: dict[str, str] | None = None,
    durable: bool = False,
    storage_options: StorageOptions = None,
) -> None:
    """Save a tensor, or a tree of dicts, lists and tuples, to a path, URL or binary file object.

    Only visible elements are written, and tensors that are the same view are stored once. A save to
    a path or URL is atomic: after any failure the old file is still there, whole. ``durable``
    extends that to a power cut. ``compression`` is ``"zstd"`` or ``("zstd", level)``.

    ``format`` is "tl", "npy", "npz", "safetensors" or "pt". By default the suffix decides, and any
    other means "tl". What a format cannot hold is refused before anything is written.
    """
    path = as_path(file)
    if path is None and not hasattr(file, "write") and (as_path(obj) or hasattr(obj, "write")):
        raise TypeError(
            "save takes the object first and the file second, as torch.save does. "
            "np.save has the opposite order"
        )
    file = located(file, storage_options)
    save_from(None, obj, file, format, compression, metadata, durable)


def save_from(
    supply: Supply | None,
    obj: Any,
    file: Any,
    format: str | None,
    compression: Compression,
    metadata: dict[str, str] | None,
    durable: bool = False,
) -> None:
    """``save``. With a supply, the tensors in ``obj`` give only their dtypes and shapes."""
    format = _check_target(file, format, durable, "save")
    if format != "tl":
        plan = _plan(obj, format, compression, metadata)
        with _output(file, durable, plan.least_size, goes_back=plan.goes_back) as (output, _):
            plan.write(output, (supply or in_memory)(plan.tensors))
        return
    codec = Codec.named(compression)
    if codec or supply:
        encoder = Encoder(metadata, codec)
        tensors = encoder.describe(obj, as_member=False)
        with _encoding(encoder, file, durable):
            if supply:
                encoder.write_in_parts(tensors, supply(tensors))
            else:
                encoder.write(tensors)
        return
    image = _core.Image(obj, metadata)
    try:
        with _destination(file, durable, image.length) as (opened, folder):
            if folder:
                image.write_to(opened.fileno())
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
) -> bytes:
    """The bytes that ``save`` would write."""
    format = choice.for_writing(None, format)
    if format != "tl":
        plan, output = _plan(obj, format, compression, metadata), Output(None)
        plan.write(output, in_memory(plan.tensors))
        return bytes(output.buffer)
    codec = Codec.named(compression)
    if codec is None:
        return _core.Image(obj, metadata).read(-1)
    encoder, output = Encoder(metadata, codec), Output(None)
    encoder.start(output)
    encoder.write(encoder.describe(obj, as_member=False))
    encoder.finish()
    return bytes(output.buffer)


class Writer:
    """Writes a dict to a .tl file piece by piece, in bounded memory. It takes ``save``'s options.

    The file appears, atomically, on ``close`` or at the clean end of a ``with`` block. After an
    exception in that block, or if the writer is dropped unclosed, it does not appear at all.
    """

    def __init__(
        self,
        file: Path | Writable,
        *,
        format: str | None = None,
        compression: Compression = None,
        metadata: dict[str, str] | None = None,
        durable: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        file = located(file, storage_options)
        format = _check_target(file, format, durable, "Writer")
        if format != "tl":
            raise ValueError(f"Writer writes only .tl. 'tensorlib convert' makes .{format} of that")
        encoder = Encoder(metadata, Codec.named(compression))
        self._encoder: Encoder | None = encoder
        self._failed = self._busy = False
        self._keys: dict[str | int, Payload | None] = {}  # None for a key that was assigned
        self._lock, self._owner = RLock(), os.getpid()
        self._file = _encoding(encoder, file, durable)
        self._file.__enter__()

    def __setitem__(self, key: str | int, value: Any) -> None:
        """Write anything that ``save`` takes. Later changes to ``value`` do not reach the file."""
        self._change(self._assign, _plain(key), value)

    def append(self, key: str | int, batch: Any) -> None:
        """Add rows to the tensor at ``key``. The first batch sets its dtype and trailing shape."""
        if isinstance(batch, np.ndarray) and hasattr(batch, "mask"):
            raise TypeError(f"cannot append to {key!r}: a masked array would lose its mask")
        rows = _core.operand(batch.cpu() if hasattr(batch, "is_cpu") else batch)[...]
        if rows.ndim == 0:
            raise ValueError(f"cannot append to {key!r}: a batch needs an axis of rows")
        self._change(self._extend, _plain(key), rows)

    def close(self) -> None:
        """Finish the file. Closing again does nothing."""
        with self._lock:
            if self._encoder or self._failed:
                self._usable()
                self._encoder, self._failed = None, True
                self._file.__exit__(None, None, None)
                self._failed = False

    def __enter__(self) -> Self:
        self._usable()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        else:
            self._abandon()

    def _usable(self) -> Encoder:
        if self._failed:
            raise ValueError("the writer was abandoned after an error, and its file discarded")
        if self._encoder is None:
            raise ValueError("the writer is closed")
        if os.getpid() != self._owner:
            raise RuntimeError("a forked child cannot use its parent's writer")
        if self._busy:
            raise RuntimeError("the writer was interrupted in mid-write, as by a signal handler")
        return self._encoder

    def _assign(self, encoder: Encoder, key: str | int, value: Any) -> None:
        if key in self._keys:
            raise ValueError(f"the key {key!r} has already been written")
        encoder.write(encoder.describe({key: value}, as_member=True))
        self._keys[key] = None

    def _extend(self, encoder: Encoder, key: str | int, rows: _core.Tensor) -> None:
        if key not in self._keys:
            encoder.describe({key: rows}, as_member=True)
            self._keys[key] = encoder.open(rows)
        payload = self._keys[key]
        if payload is None:
            raise ValueError(f"cannot append to {key!r}: it was written by assignment")
        if rows.dtype != payload.dtype:
            raise TypeError(f"cannot append {rows.dtype} to {key!r}, which is {payload.dtype}")
        if rows.shape[1:] != payload.shape[1:]:
            raise ValueError(
                f"cannot append shape {rows.shape} to {key!r}, "
                f"whose rows have shape {payload.shape[1:]}"
            )
        encoder.append(payload, rows)

    def _change(
        self, step: Callable[[Encoder, Any, Any], None], key: str | int, value: Any
    ) -> None:
        """A step that is refused leaves the writer usable. One that stops half way cannot."""
        with self._lock:
            encoder = self._usable()
            before = encoder.changes
            try:
                self._busy = True
                step(encoder, key, value)
            except BaseException:
                if encoder.changes != before:
                    self._abandon()
                raise
            finally:
                self._busy = False

    def _abandon(self) -> None:
        with self._lock:
            if self._encoder:
                self._encoder, self._failed = None, True
                self._file.__exit__(GeneratorExit, GeneratorExit(), None)


def _plain(key: object) -> str | int:
    """The key as it will be loaded."""
    if isinstance(key, str | int):
        return str.__str__(key) if isinstance(key, str) else int.__index__(key)
    raise TypeError(f"a key is a str or an int, not {type(key).__name__}")


def _check_target(file: object, format: str | None, durable: bool, operation: str) -> str:
    """Returns the format to write."""
    path = file.name if isinstance(file, Url) else as_path(file)
    if path is None:
        require_binary(file, "write", operation)
        if durable:
            _descriptor_of(file)
    return choice.for_writing(path, format)


def _plan(obj: Any, format: str, compression: Compression, metadata: dict[str, str] | None) -> Plan:
    _core.Builder(metadata, False)  # which checks the metadata
    return choice.plan(format, _core.normalize(obj), compression, metadata)


def in_memory(tensors: list[_core.Tensor]) -> Iterator[Parts]:
    return ([t] for t in tensors)


def _descriptor_of(file: Any) -> int:
    try:
        return int(file.fileno())
    except (AttributeError, OSError):
        raise ValueError("durable=True needs a path, or a file with a descriptor") from None


@contextmanager
def _destination(file: Any, durable: bool, size: int) -> Iterator[tuple[Any, str | None]]:
    """A new file and its folder; or a stream, to be written in order, and None."""
    path = as_path(file)
    if path is not None:
        with Replacement(path, durable) as replacement:
            opened = replacement.open(size)
            yield opened, None if replacement.is_direct else replacement.folder
        return
    if isinstance(file, Url):
        from .uploads import uploading

        with uploading(file) as upload:
            yield upload, None
        return
    yield file, None
    if hasattr(file, "flush"):
        file.flush()  # whoever reads the other end of a pipe waits for the last bytes
    if durable:
        sync(_descriptor_of(file))


@contextmanager
def _output(
    file: Any, durable: bool, size: int, *, goes_back: bool
) -> Iterator[tuple[Output, Callable[[], Output]]]:
    """Where to write, and a maker of spools beside it."""
    with _destination(file, durable, size) as (opened, folder), ExitStack() as cleanup:

        def new_spool() -> Output:
            import tempfile  # slow to import, and seldom needed

            spool = cleanup.enter_context(tempfile.TemporaryFile(dir=folder, buffering=0))
            return Output(spool)

        # If what comes first is known last, a stream gets a copy of a finished spool.
        is_spooled = goes_back and not folder
        output = new_spool() if is_spooled else Output(opened) if folder else StreamOutput(opened)
        yield output, new_spool
        output.flush()
        if is_spooled:
            output.copy_to(partial(write_all, opened), 0, output.size)


@contextmanager
def _encoding(encoder: Encoder, file: Any, durable: bool) -> Iterator[None]:
    """Starts an encoder, and finishes it unless there is an exception."""
    with _output(file, durable, 0, goes_back=True) as (output, new_spool):
        encoder.start(output, new_spool)
        yield
        encoder.finish()
