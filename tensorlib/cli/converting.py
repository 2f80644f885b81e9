"""tensorlib convert."""

import argparse
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .._core import Tensor
from .._engine import trees
from .._engine.contents import Contents, refuse_manifest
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
        refuse_manifest(contents)
        conversion = Conversion(contents, _position_of(contents, arguments.key))
        if conversion.loss and _is_same_file(arguments.source, arguments.target):
            raise ValueError(
                f"{arguments.source} would lose {conversion.loss}, which can be saved only as a "
                "plain dict or list. Give OUT another name, to keep the original"
            )
        _write(arguments, conversion.tree, contents.metadata, conversion.supply)
        if conversion.loss:
            _note(f"objects became plain dicts and lists, starting with {conversion.loss}")

    if not str(arguments.source).lower().removesuffix(".gz").endswith(TEXT_SUFFIXES):
        objects.apply(save, arguments.source, "convert")
    elif arguments.key:
        raise ValueError("--key: a CSV file has no members")
    else:
        _write(arguments, read_csv(arguments.source), {})


def _is_same_file(source: Any, target: Any) -> bool:
    with suppress(OSError, TypeError):
        return os.path.samefile(source, target)
    return str(source) == str(target)


def _note(text: str) -> None:
    say(f"tensorlib: {text}", error=True)


def _position_of(contents: Contents, keys: list[str]) -> int:
    position = 0
    for depth, key in enumerate(keys):
        members = contents.members(position) if contents.peek(position)[0] else {}
        named = {k if isinstance(k, str) else trees.brief(k): at for k, at in members.items()}
        if key not in named:
            advice = "'tensorlib info' lists the keys"
            if depth:
                advice = "A repeated --key goes deeper; tensorlib.load(keys=[...]) picks several"
            raise ValueError(f"--key: {trees.place_text(keys[:depth])} has no {key!r}. {advice}")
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
        _note(f"left out the metadata, which .{format.name} files do not hold")
    suffix = os.path.splitext(str(arguments.target))[1]
    if arguments.format is None and suffix and suffix[1:].lower() not in format.suffixes:
        _note(f"{suffix} names no format, so it is a .{format.name} file. --format picks another")
