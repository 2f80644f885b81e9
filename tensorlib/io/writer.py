"""Writer: a .tl file that is written piece by piece."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any, NamedTuple, Self

from .. import _core
from .._ragged.building import ragged
from .._ragged.container import Ragged
from .._ragged.packing import Packed
from . import formats
from .compression import Zstd
from .files import Path, Writable
from .formats import tl
from .formats.base import Compression
from .formats.tl import Encoder, Payload
from .lazy_ragged import LazyRagged
from .reducing import Classes, Reducer, is_ragged, names_of, ragged_record
from .remote.urls import StorageOptions, located
from .saving import sink_for
from .sinks import Durable, Sink


class _RaggedPayloads(NamedTuple):
    values: Payload
    offsets: Payload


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
        classes: Classes = None,
        durable: Durable = None,
        storage_options: StorageOptions = None,
    ) -> None:
        self._classes = names_of(classes)
        sink = sink_for(located(file, storage_options), durable, "Writer")
        if (chosen := formats.for_writing(sink.name, format, needs_tl=True)) is not tl.FORMAT:
            raise ValueError(
                f"Writer writes only .tl. 'tensorlib convert' makes .{chosen.name} of that"
            )
        encoder = Encoder(sink, metadata, Zstd.named(compression))
        self._encoder: Encoder | None = encoder
        self._failed = self._busy = False
        self._keys: dict[str | int, Payload | _RaggedPayloads | None] = {}  # None if assigned
        self._lock, self._owner = RLock(), os.getpid()
        self._file = _encoding(encoder, sink)
        self._file.__enter__()

    def __setitem__(self, key: str | int, value: Any) -> None:
        """Write anything that ``save`` takes. Later changes to ``value`` do not reach the file."""
        self._change(self._assign, _plain(key), value)

    def append(self, key: str | int, batch: Any) -> None:
        """Add rows to the tensor or Ragged at ``key``. The first batch sets which it is, and its
        dtype and trailing shape."""
        if is_ragged(batch) or isinstance(batch, LazyRagged):
            self._change(self._extend_ragged, _plain(key), ragged(batch))
            return
        if isinstance(batch, Packed):  # as a tuple, its three fields would become three rows
            raise TypeError(f"cannot append a Packed to {key!r}. Append each field to its own key")
        try:
            rows = _core.source(batch)[...]
        except (TypeError, ValueError) as error:
            error.add_note("For rows of different lengths, append ragged() of them.")
            raise
        if rows.ndim == 0:
            raise ValueError(f"cannot append to {key!r}: a batch needs an axis of rows")
        self._change(self._extend, _plain(key), rows)

    def close(self) -> None:
        """Finish the file. Closing again does nothing."""
        if not (self._encoder or self._failed):
            return
        with self._own_lock():
            if self._encoder or self._failed:
                self._usable()
                self._encoder, self._failed, self._keys = None, True, {}
                self._file.__exit__(None, None, None)
                self._failed = False

    def __enter__(self) -> Self:
        with self._own_lock():
            self._usable()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        elif os.getpid() == self._owner:
            self._abandon()

    def _own_lock(self) -> RLock:
        """In a forked child the lock may be held for ever, by a thread that is not there."""
        if os.getpid() != self._owner:
            raise RuntimeError("a forked child cannot use its parent's writer")
        return self._lock

    def _usable(self) -> Encoder:
        encoder = self._encoder
        if self._failed:
            raise ValueError("the writer was abandoned after an error, and its file discarded")
        if encoder is None:
            raise ValueError("the writer is closed")
        if self._busy:
            raise RuntimeError("the writer was interrupted in mid-write, as by a signal handler")
        return encoder

    def _assign(self, encoder: Encoder, key: str | int, value: Any) -> None:
        if key in self._keys:
            raise ValueError(f"the key {key!r} has already been written")
        with (reducer := Reducer(self._classes)):
            encoder.write(encoder.add({key: value}, reducer, as_member=True))
        self._keys[key] = None

    def _extend(self, encoder: Encoder, key: str | int, rows: _core.Tensor) -> None:
        keys = self._keys  # a signal handler that abandons the writer replaces them
        if key not in keys:
            encoder.add({key: rows}, Reducer(), as_member=True)
            keys[key] = encoder.open(rows)
        if not isinstance(payload := keys[key], Payload):
            raise _other_kind(key, payload)
        _check_batch(key, payload, rows)
        encoder.append(payload, rows)

    def _extend_ragged(self, encoder: Encoder, key: str | int, rows: Ragged) -> None:
        keys, values = self._keys, rows.values
        if key not in keys:
            zero = _core.zeros(1, "int64")
            encoder.add({key: ragged_record(values, zero)}, Reducer(), as_member=True)
            keys[key] = opened = _RaggedPayloads(encoder.open(values), encoder.open(zero))
            encoder.append(opened.offsets, zero)
        if not isinstance(payloads := keys[key], _RaggedPayloads):
            raise _other_kind(key, payloads)
        total = payloads.values.shape[0]
        ends = rows.offsets[1:] + total
        # Rows that are all empty, as ragged([[], []]), say nothing of a dtype or a shape.
        if len(values):
            if not total:
                payloads.values.dtype, payloads.values.shape = values.dtype, values[:0].shape
            _check_batch(key, payloads.values, values)
            encoder.append(payloads.values, values)
        encoder.append(payloads.offsets, ends)

    def _change(
        self, step: Callable[[Encoder, Any, Any], None], key: str | int, value: Any
    ) -> None:
        """A step that is refused leaves the writer usable. One that stops half way cannot."""
        with self._own_lock():
            encoder = self._usable()
            before = encoder.changes
            try:
                self._busy = True
                if not self._encoder:  # a signal handler has just closed it
                    raise ValueError("the writer is closed")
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
                self._encoder, self._failed, self._keys = None, True, {}
                self._file.__exit__(GeneratorExit, GeneratorExit(), None)


@contextmanager
def _encoding(encoder: Encoder, sink: Sink) -> Iterator[None]:
    """As a generator, it also discards the file of a writer that is dropped."""
    with sink:
        encoder.start()
        yield
        encoder.finish()


def _check_batch(key: str | int, payload: Payload, rows: _core.Tensor) -> None:
    if rows.dtype != payload.dtype:
        raise TypeError(f"cannot append {rows.dtype} to {key!r}, which is {payload.dtype}")
    if rows.shape[1:] != payload.shape[1:]:
        raise ValueError(
            f"cannot append shape {rows.shape} to {key!r}, "
            f"whose rows have shape {payload.shape[1:]}"
        )


def _other_kind(key: str | int, written: Payload | _RaggedPayloads | None) -> Exception:
    if written is None:
        return ValueError(f"cannot append to {key!r}: it was written by assignment")
    if isinstance(written, Payload):
        return TypeError(f"cannot append ragged rows to {key!r}, which is a tensor")
    return TypeError(f"cannot append a tensor to {key!r}, which is ragged. Pass ragged() of it")


def _plain(key: object) -> str | int:
    """The key as it will be loaded."""
    if isinstance(key, str | int):
        return str.__str__(key) if isinstance(key, str) else int.__index__(key)
    raise TypeError(f"a key is a str or an int, not {type(key).__name__}")
