"""tensorlib convert."""

import argparse
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .. import _core
from ..io import formats, objects, trees
from ..io.contents import Contents, Node
from ..io.csv.reading import read_csv
from ..io.formats.base import TEXT_SUFFIXES, Format, Options, is_tensor
from ..io.formats.pt_objects import set_as_record
from ..io.records import Record, metadata_of
from ..io.saving import sink_for
from .terminal import progress_bar, say

# No format that is written can share a container, so each use becomes a copy.
_FREE_REPETITION = 1 << 20
_MAX_REPETITION = 16


def convert(arguments: argparse.Namespace) -> None:
    needs_tl = arguments.compression is not None
    format = formats.for_writing(str(arguments.target), arguments.format, needs_tl=needs_tl)

    def save(contents: Contents) -> None:
        contents.refuse_manifest()
        tree = contents.build(_node_at(contents, arguments.key), list(contents.table))
        contents.require_unchanged()
        check_repetition(tree)
        if format.name != "pt":
            tree = _core.normalize(tree, set_as_record)  # every pickled module has a set
        losses = list(_losses(contents, tree, format))
        if losses:
            _refuse_in_place(arguments, losses[0])
        _write(arguments, format, tree, contents.metadata if format.holds_metadata else {})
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
    if contents.simplified:
        yield contents.simplified
    if not format.holds_trees:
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


def _node_at(contents: Contents, keys: list[str]) -> Node:
    node = contents.root
    for depth, key in enumerate(keys):
        members = contents.children(node) if contents.peek(node)[0] else {}
        named = {k if isinstance(k, str) else trees.brief(k): at for k, at in members.items()}
        if key not in named:
            advice = "'tensorlib info' lists the keys"
            if depth:
                advice = "A repeated --key goes deeper; tensorlib.load(keys=[...]) picks several"
            raise ValueError(f"--key: {trees.place_text(keys[:depth])} has no {key!r}. {advice}")
        node = named[key]
    return node


def _write(
    arguments: argparse.Namespace, format: Format, tree: Any, metadata: dict[str, str]
) -> None:
    """Saves a tree as convert's arguments say, with a progress bar."""
    tree = tree if arguments.name is None else {arguments.name: tree}
    sizes = {id(node): node.nbytes for _, node, _ in trees.walk(tree) if is_tensor(node)}
    sink = sink_for(arguments.target, None, "save")
    with progress_bar(sum(sizes.values())) as progress, sink:
        sink.on_progress = progress.update
        options = Options(arguments.compression, metadata, frozenset(arguments.classes))
        format.save(tree, sink, options)
    suffix = os.path.splitext(str(arguments.target))[1]
    if format.name == "tl" and arguments.format is None and suffix.lower() not in ("", ".tl"):
        _note(f"{suffix} names no format, so it is a .tl file. --format picks another")


def check_repetition(root: Any) -> None:
    """Refuses a cycle, and sharing that would make a huge file of a small one."""
    sizes: dict[int, int] = {}  # of each finished container, with all that is shared written out
    open_: list[list[int]] = [[0, 0]]  # the id and the size so far of each that is not
    distinct, seen = 0, set()

    def close(depth: int) -> None:
        while len(open_) > depth + 1:
            identity, size = open_.pop()
            sizes[identity] = size
            open_[-1][1] += size

    for path, node, is_repeat in trees.walk(root):
        close(len(path))
        if is_repeat and id(node) not in sizes:
            raise ValueError(f"cannot save {trees.path_text(path)}: it contains itself")
        for value in (node, *path[-1:]):
            weight = 1 + trees.bulk(value) // 64
            distinct += 1 if weight == 1 or id(value) in seen else weight
            open_[-1][1] += weight
            if weight > 1:
                seen.add(id(value))
        if is_repeat:
            open_[-1][1] += min(sizes[id(node)], 2**62)
        elif isinstance(node, trees.CONTAINERS):
            open_.append([id(node), 0])
    close(0)
    if open_[0][1] > _FREE_REPETITION + _MAX_REPETITION * distinct:
        raise ValueError(
            f"cannot save it: its shared values, written out, make it over {_MAX_REPETITION} times "
            "as large"
        )
