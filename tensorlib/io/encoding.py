"""Saving that passes through Python in pieces: compressed, converted, or in another format."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .. import _core
from .._core import Tensor
from .compression import Codec
from .formats.table import TL, Compression, Format
from .formats.tl_stream import Encoder
from .output import output_to
from .plans import Parts, Plan
from .sinks import Sink

# Gives the elements of the tensors to be saved, in the order asked for.
Supply = Callable[[list[Tensor]], Iterator[Parts]]


def in_memory(tensors: list[Tensor]) -> Iterator[Parts]:
    return ([t] for t in tensors)


def save_encoded(
    obj: Any,
    sink: Sink | bytearray,
    format: Format,
    compression: Compression,
    metadata: dict[str, str] | None,
    supply: Supply | None = None,
    classes: frozenset[str] = frozenset(),
) -> None:
    """With a supply, the tensors in ``obj`` give only their dtypes and shapes."""
    if format is not TL:
        _core.Builder(metadata, False)  # which checks the metadata
        plan: Plan = format.plan(obj, compression, metadata, classes)
        with output_to(sink, plan.least_size, goes_back=plan.goes_back) as (output, _):
            plan.write(output, (supply or in_memory)(plan.tensors))
        return
    encoder = Encoder(metadata, Codec.named(compression))
    tensors = encoder.describe(obj, as_member=False)
    with encoding(encoder, sink):
        if supply:
            encoder.write_in_parts(tensors, supply(tensors))
        else:
            encoder.write(tensors)


@contextmanager
def encoding(encoder: Encoder, sink: Sink | bytearray) -> Iterator[None]:
    """Starts an encoder, and finishes it unless there is an exception."""
    with output_to(sink, 0, goes_back=True) as (output, new_spool):
        encoder.start(output, new_spool)
        yield
        encoder.finish()
