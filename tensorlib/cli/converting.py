"""tensorlib convert."""

import argparse
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..io import formats, objects, sharding, trees
from ..io.contents import Contents
from ..io.csv.reading import read_csv
from ..io.files import index_name
from ..io.formats.base import TEXT_SUFFIXES, Options, is_tensor, named_tensors
from ..io.records import Record, metadata_of
from ..io.saving import sink_for
from ..io.sinks import Sink
from . import surgery
from .casts import Casts
from .flattening import FREE_REPETITION, MAX_REPETITION, flatten
from .names import is_module
from .terminal import progress_bar, say


def convert(arguments: argparse.Namespace) -> None:
    conversion = _Conversion(arguments)
    if not str(arguments.source).lower().removesuffix(".gz").endswith(TEXT_SUFFIXES):
        objects.apply(conversion.run, arguments.source, "convert", which="only")
    elif arguments.key:
        raise ValueError("--key: a CSV file has no members")
    else:
        conversion.run_on_table()


class _Conversion:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.casts = arguments, Casts(arguments.dtype)
        self.index, target = None, str(arguments.target)
        if arguments.max_shard_size is not None or index_name(target):
            sharding.parse_size(arguments.max_shard_size)
            self.index = sharding.Index.at(arguments.target)
            self.format = self.index.format(arguments.format)
        else:
            needs_tl = arguments.compression is not None
            self.format = formats.for_writing(target, arguments.format, needs_tl=needs_tl)
        self.holds_metadata = self.format.holds_metadata or self.index is not None

    def run(self, contents: Contents) -> None:
        contents.refuse_manifest()
        whole = _member_at(contents.tree(), self.arguments.key)
        tree, losses = self._edit(whole)
        contents.check_ragged(tree)
        contents.require_unchanged()
        losses += self._losses(contents, tree)
        if self._replaces(contents):
            if self.arguments.flatten and any(is_module(n) for _, n, _ in trees.walk(whole)):
                raise self._would_lose("all of a model that is not a parameter or a buffer")
            for loss in (*losses, contents.simplified, *_losses_in_shards(contents)):
                if loss:
                    raise self._would_lose(loss)
        # A state dict is expected to have nothing else of its model, nor any Parameter.
        if contents.simplified and not (self.arguments.flatten and is_module(whole)):
            losses.append(contents.simplified)

        tree = self.casts.apply(contents, tree, whole)
        with self.casts.reading():
            self._write(tree, self._metadata(contents))
        for loss in losses:
            _note(f"left out {loss}")
        if self.casts.spared:
            _note(f"did not cast {self.casts.spared} tensors: quantised weights and their scales")

    def run_on_table(self) -> None:
        arguments = self.arguments
        if _is_same_file(arguments.source, arguments.target):
            raise self._would_lose("its text")
        table = read_csv(arguments.source, header=arguments.header, dtype=self.casts.dtype)
        self._write(self._edit(table)[0], {})

    def _edit(self, tree: Any) -> tuple[Any, list[str]]:
        """The tree as the options want it, and what it has lost though they did not ask that."""
        arguments, globs = self.arguments, surgery.Globs(self.arguments.drop)
        try:
            is_kept = self.format.holds_trees and not self.index
            tree, losses = flatten(tree, keeps_ragged=is_kept) if arguments.flatten else (tree, [])
            check_repetition(tree)
            unasked = [loss for name, loss in losses if not globs.match(name)]
            tree = surgery.drop(tree, globs) if arguments.drop else tree
            tree = surgery.rename(tree, arguments.rename) if arguments.rename else tree
        except RecursionError:
            raise ValueError("cannot save it: its values are nested too deep") from None
        return tree if arguments.name is None else {arguments.name: tree}, _briefly(unasked)

    def _metadata(self, contents: Contents) -> dict[str, str]:
        metadata = dict(contents.metadata) if self.holds_metadata else {}
        if len(contents.sources) > 1:  # the totals of an index must not outlive their truth
            if self.arguments.dtype or self.arguments.drop or self.arguments.key:
                metadata.pop("total_size", None)
            if self.arguments.drop or self.arguments.key:
                metadata.pop("total_parameters", None)
        return metadata

    def _losses(self, contents: Contents, tree: Any) -> Iterator[str]:
        """What the source has, and the target's format does not hold."""
        name = self.format.name
        if contents.metadata and not self.holds_metadata:
            yield f"the metadata, which .{name} files do not hold"
        if metadata_of(tree) is not None and not self.format.holds_trees:
            yield f"the state dict's _metadata, which .{name} files do not hold"
        if isinstance(tree, Record) and (self.index or not self.format.holds_trees):
            yield f"the class {trees.brief(tree.type_name)}"

    def _replaces(self, contents: Contents) -> bool:
        """Whether writing OUT does away with IN."""
        source, target = self.arguments.source, self.arguments.target
        first, *shards = (source.place or source.name for source in contents.sources)
        if any(_is_same_file(shard, target) for shard in shards):
            raise ValueError(f"{target} is a shard of {source}. Give OUT another name")
        replaced = [target]
        if self.index:
            replaced += map(self.index.beside, self.index.shards())
        return any(_is_same_file(old, read) for old in replaced for read in (source, first))

    def _would_lose(self, loss: str) -> ValueError:
        advice = "Give OUT another name, to keep the original"
        return ValueError(f"{self.arguments.source} would lose {loss}. {advice}")

    def _write(self, tree: Any, metadata: dict[str, str]) -> None:
        arguments, format = self.arguments, self.format
        if isinstance(tree, dict) and (self.index or format.name in ("safetensors", "npz")):
            _require_flat(tree, "a sharded checkpoint" if self.index else f"a .{format.name} file")
        tensors = [node for _, node, _ in trees.walk(tree) if is_tensor(node)]
        stored = {id(t): t for t in tensors}.values() if format.holds_trees else tensors
        options = Options(arguments.compression, metadata, frozenset(arguments.classes))
        with progress_bar(sum(t.nbytes for t in stored)) as progress:

            def watch(sink: Sink) -> None:
                sink.on_progress, sink.on_read = progress.update, self.casts.check

            if self.index:
                size = arguments.max_shard_size
                sharding.save(tree, arguments.target, size, format.name, options, None, watch)
                return
            with (sink := sink_for(arguments.target, None, "save")):
                watch(sink)
                format.save(tree, sink, options)
        suffix = os.path.splitext(str(arguments.target))[1]
        if format.name == "tl" and arguments.format is None and suffix.lower() not in ("", ".tl"):
            _note(f"{suffix} names no format, so it is a .tl file. --format picks another")


def _require_flat(tree: Any, target: str) -> None:
    try:
        named_tensors(tree, target, holds_packed=True)  # the format has the last word on those
    except TypeError as error:
        advice = "Or use --key, --flatten or --drop to make a flat dict of tensors"
        raise TypeError(f"{error}. {advice}") from None


def _losses_in_shards(contents: Contents) -> Iterator[str | None]:
    """What the shards of a checkpoint have besides the tensors that its index names."""

    def loss(shard: Contents) -> str | None:
        held = shard.tree()
        unnamed = (
            [key for key in held if key not in contents.root] if isinstance(held, dict) else []
        )
        if unnamed:
            return f"{trees.path_text(unnamed[:1])}, which a shard has but the index does not name"
        return shard.simplified

    if index_name(contents.sources[0].name):
        yield from (objects.apply(loss, shard.place, "convert") for shard in contents.sources[1:])


def _briefly(losses: list[str]) -> list[str]:
    return losses if len(losses) < 4 else [f"{losses[0]}, and {len(losses) - 1} more such things"]


def _is_same_file(source: Any, target: Any) -> bool:
    with suppress(OSError, TypeError):
        return os.path.samefile(source, target)
    return str(source) == str(target)


def _note(text: str) -> None:
    say(f"tensorlib: {text}", error=True)


def _member_at(node: Any, keys: list[str]) -> Any:
    for depth, key in enumerate(keys):
        members = trees.members(node) if isinstance(node, dict | list | tuple) else ()
        named = {k if isinstance(k, str) else trees.brief(k): member for k, member in members}
        if key not in named:
            advice = "'tensorlib info' lists the keys"
            if depth:
                advice = "A repeated --key goes deeper; --drop leaves some out"
            raise ValueError(f"--key: {trees.place_text(keys[:depth])} has no {key!r}. {advice}")
        node = named[key]
    return node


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
    if open_[0][1] > FREE_REPETITION + MAX_REPETITION * distinct:
        raise ValueError(
            f"cannot save it: its shared values, written out, make it over {MAX_REPETITION} times "
            "as large"
        )
