"""tensorlib convert."""

import argparse
from collections.abc import Iterator
from typing import Any

from .._core import Tensor
from .._engine import trees
from .._engine.contents import Contents, is_manifest
from .._engine.plans import Parts
from .._streams.sinks import sink_for
from ..formats.csv.reading import read_csv
from ..formats.table import TEXT_SUFFIXES, for_writing
from ..io import objects
from ..io.converting import Conversion
from ..io.encoding import Supply, in_memory, save_encoded
from .terminal import progress_bar, say


def convert(arguments: argparse.Namespace) -> None:
    def save(contents: Contents) -> None:
        source = contents.sources[0]
        if contents.format == "tl" and source.start + contents.length < source.end:
            raise ValueError(f"{arguments.source} holds several objects, and convert takes one")
        if is_manifest(contents):
            raise ValueError(f"{arguments.source} is a sharded dataset. Use tensorlib.dask.load")
        conversion = Conversion(contents, _position_of(contents, arguments.key))
        _write(arguments, conversion.tree, contents.metadata, conversion.supply)

    if not str(arguments.source).lower().removesuffix(".gz").endswith(TEXT_SUFFIXES):
        objects.apply(save, arguments.source, "convert")
    elif arguments.key:
        raise ValueError("--key: a CSV file has no members")
    else:
        _write(arguments, read_csv(arguments.source), {})


def _position_of(contents: Contents, keys: list[str]) -> int:
    position = 0
    for key in keys:
        members = contents.members(position) if contents.peek(position)[0] else {}
        named = {k if isinstance(k, str) else trees.brief(k): at for k, at in members.items()}
        if key not in named:
            raise ValueError(f"--key: there is no {key!r} there. 'tensorlib info' lists the keys")
        position = named[key]
    return position


def _write(
    arguments: argparse.Namespace, tree: Any, metadata: dict[str, str], supply: Supply = in_memory
) -> None:
    """Saves a tree as convert's arguments say, with a progress bar."""

    def counted(parts: Parts) -> Parts:
        for part in parts:
            yield part
            progress.update(part.nbytes)

    def supply_counted(tensors: list[Tensor]) -> Iterator[Parts]:
        progress.reset(sum(t.nbytes for t in tensors))
        return map(counted, supply(tensors))

    format = for_writing(str(arguments.target), arguments.format)
    kept = metadata if format.holds_metadata else {}
    tree = tree if arguments.name is None else {arguments.name: tree}
    with progress_bar(0) as progress:
        sink = sink_for(arguments.target, False, "save")
        save_encoded(tree, sink, format, arguments.compression, kept, supply_counted)
    if kept != metadata:
        say(f"tensorlib: left out the metadata, which .{format.name} files do not hold", error=True)
