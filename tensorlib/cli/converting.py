"""tensorlib convert."""

import argparse
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .. import _core
from .._core import Tensor
from ..io import objects, trees
from ..io.contents import Contents, refuse_manifest
from ..io.converting import Conversion
from ..io.csv.reading import read_csv
from ..io.encoding import Supply, in_memory, save_encoded
from ..io.formats.pt_objects import set_as_record
from ..io.formats.table import TEXT_SUFFIXES, TL, Format, for_writing
from ..io.plans import Parts
from ..io.records import Record, metadata_of
from ..io.sinks import sink_for
from .terminal import progress_bar, say


def convert(arguments: argparse.Namespace) -> None:
    needs_tl = arguments.compression is not None
    format = for_writing(str(arguments.target), arguments.format, needs_tl=needs_tl)

    def save(contents: Contents) -> None:
        refuse_manifest(contents)
        conversion = Conversion(contents, _position_of(contents, arguments.key))
        tree = conversion.tree
        if not format.converter:
            tree = _core.normalize(tree, set_as_record)  # every pickled module has a set
        losses = list(_losses(contents, tree, format))
        if losses:
            _refuse_in_place(arguments, losses[0])
        metadata = contents.metadata if format.holds_metadata else {}
        _write(arguments, format, tree, metadata, conversion.supply)
        for loss in losses:
            _note(f"left out {loss}")

    if not str(arguments.source).lower().removesuffix(".gz").endswith(TEXT_SUFFIXES):
        objects.apply(save, arguments.source, "convert", which="only")
    elif arguments.key:
        raise ValueError("--key: a CSV file has no members")
    else:
        _refuse_in_place(arguments, "its text")
        _write(arguments, format, read_csv(arguments.source, header=arguments.header), {})


def _losses(contents: Contents, tree: Any, format: Format) -> Iterator[str]:
    """What the source has, and the target will not."""
    if contents.metadata and not format.holds_metadata:
        yield f"the metadata, which .{format.name} files do not hold"
    if simplified := getattr(contents, "simplified", None):
        yield simplified
    if format is not TL and not format.converter:  # it is a flat dict of tensors
        if metadata_of(tree) is not None:
            yield f"the state dict's _metadata, which .{format.name} files do not hold"
        if isinstance(tree, Record):
            yield f"the class {trees.brief(tree.type_name)}"


def _refuse_in_place(arguments: argparse.Namespace, loss: str) -> None:
    if _is_same_file(arguments.source, arguments.target):
        raise ValueError(
            f"{arguments.source} would lose {loss}. Give OUT another name, to keep the original"
        )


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
    arguments: argparse.Namespace,
    format: Format,
    tree: Any,
    metadata: dict[str, str],
    supply: Supply = in_memory,
) -> None:
    """Saves a tree as convert's arguments say, with a progress bar."""

    def counted(parts: Parts) -> Parts:
        for part in parts:
            yield part
            progress.update(part.nbytes)

    def supply_counted(tensors: list[Tensor]) -> Iterator[Parts]:
        progress.reset(sum(t.nbytes for t in tensors))
        return map(counted, supply(tensors))

    tree = tree if arguments.name is None else {arguments.name: tree}
    with progress_bar(0) as progress:
        sink, classes = sink_for(arguments.target, None, "save"), frozenset(arguments.classes)
        save_encoded(tree, sink, format, arguments.compression, metadata, supply_counted, classes)
    suffix = os.path.splitext(str(arguments.target))[1]
    if format is TL and arguments.format is None and suffix.lower() not in ("", ".tl"):
        _note(f"{suffix} names no format, so it is a .tl file. --format picks another")
