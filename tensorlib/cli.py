"""The ``tensorlib`` command."""

import argparse
import json
import math
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from tqdm import tqdm

from ._config import __version__
from ._core import FormatError, Tensor
from .formats import choice
from .formats.csv.reading import read_csv
from .io import objects, trees
from .io.contents import Contents, Unheld, explain_all, is_manifest
from .io.converting import Conversion
from .io.dataset import damage_to_shards
from .io.engine import Entry
from .io.plans import Parts
from .io.records import Record
from .io.saving import Supply, in_memory, save_from
from .io.threads import batched
from .io.urls import located

_VERIFY_STEP = 64 << 20
_LONGEST_VALUE = 80
_LONGEST_TEXT = 1000


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        if arguments.command == "verify":
            return max(_verify(path) for path in arguments.files)
        if arguments.command == "convert":
            _convert(arguments)
        else:
            _info(arguments.file, arguments.json)
        sys.stdout.flush()
    except BrokenPipeError:  # as from `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return int(arguments.command != "info")  # the others did not get to their end
    except (OSError, ValueError, TypeError, MemoryError, ImportError) as error:
        return _complain(error)
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tensorlib", description="Inspect, check and convert files of tensors."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    info = commands.add_parser("info", help="show what a file holds, without reading its tensors")
    info.add_argument("file", type=_place)
    info.add_argument("--json", action="store_true", help="print JSON instead of a tree")
    verify = commands.add_parser("verify", help="check every byte, and name each damaged tensor")
    verify.add_argument("files", nargs="+", metavar="file", type=_place)
    convert = commands.add_parser("convert", help="save what a file holds in another format")
    convert.add_argument("source", metavar="IN", type=_place)
    convert.add_argument("target", metavar="OUT", type=_place)
    convert.add_argument("--format", help="that of OUT, if not the one that its suffix names")
    convert.add_argument("--compression", help="zstd for .tl, or deflate for .npz")
    convert.add_argument(
        "--key", action="append", default=[], help="take only this member. Repeat it to go deeper"
    )
    convert.add_argument("--name", help="save it as a dict with this one key")
    return parser


def _place(text: str) -> Any:
    return located(text, None)


def _say(text: str, *, error: bool = False) -> None:
    """One line, with nothing in it that a terminal would act on or cannot encode."""
    stream = sys.stderr if error else sys.stdout
    if not text.isprintable():
        text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def _complain(problem: object) -> int:
    if isinstance(problem, OSError) and problem.filename:
        problem = f"{problem.filename}: {problem.strerror}"
    _say(f"tensorlib: {problem}", error=True)
    return 1


def _size(nbytes: int) -> str:
    power = min(int(math.log10(max(nbytes, 1))) // 3, 4)
    return f"{nbytes / 1000**power:.1f} {' kMGT'[power]}B" if power else f"{nbytes} B"


def _progress(total: int) -> "tqdm[NoReturn]":
    return tqdm(total=total, unit="B", unit_scale=True, leave=False, disable=None)


def _entries(contents: Contents) -> list[Entry]:
    return [contents.describe(number) for number in range(len(contents))]


def _file_nbytes(contents: Contents) -> int:
    return contents.length + sum(shard.end for shard in contents.sources[1:])


def _info(path: str, as_json: bool) -> None:
    def report(contents: Contents) -> None:
        root, nbytes = contents.outline(), sum(entry.nbytes for entry in _entries(contents))
        format, size, count = contents.format, _file_nbytes(contents), len(contents)
        if as_json:
            facts = {"format": format, "file_nbytes": size, "tensors": count, "nbytes": nbytes}
            head = json.dumps(facts | {"metadata": contents.metadata})
            print(f'{head[:-1]}, "root": {"".join(_as_json(root, contents.codec))}}}')
            return
        _say(f"{path}: {format}, {_size(size)}; {count:,} tensors, {_size(nbytes)}")
        for key, value in contents.metadata.items():
            _say(f"metadata {key}: {value}")
        for line in _lines(root, contents.codec):
            _say(line)

    objects.apply(report, path, "info", every_object=True)


def _lines(root: Any, codec: str) -> Iterator[str]:
    seen = set()
    for path, node, is_repeat in trees.walk(root):
        if isinstance(node, Entry):
            text = f"{node.dtype} {node.shape}  {_size(node.nbytes)}"
            text += f"  {codec} {_size(node.stored_nbytes)}" if node.is_compressed else ""
            text += "  tied" if node.number in seen else ""
            seen.add(node.number)
        elif isinstance(node, Unheld):
            text = f"has {node.dtype}, which cannot be loaded"
        elif isinstance(node, trees.CONTAINERS):
            kind = node.type_name if isinstance(node, Record) else _type_name(node)
            text = f"{_cut(kind)} of {len(node):,}{'  as above' if is_repeat else ''}"
        else:
            text = _cut(trees.brief(node))
        for key in path[-1:]:
            label = key[:_LONGEST_TEXT] if isinstance(key, str) and key else trees.brief(key)
            text = f"{label}: {text}"
        yield "  " * len(path) + text


def _cut(text: str) -> str:
    return f"{text[:_LONGEST_VALUE]}..." if len(text) > _LONGEST_VALUE else text


def _type_name(node: Any) -> str:
    return next((kind for kind in trees.CONTAINERS if isinstance(node, kind)), type(node)).__name__


def _as_json(root: Any, codec: str) -> Iterator[str]:
    """In pieces, because a tree may nest deeper than the json module can."""
    parents: list[Any] = []
    is_first, long_values = True, set()

    def comes_again(value: Any) -> bool:
        if trees.bulk(value) <= _LONGEST_TEXT:
            return False
        is_known = id(value) in long_values
        long_values.add(id(value))
        return is_known

    for path, node, is_repeat in trees.walk(root):
        yield "]}" * (len(parents) - len(path)) + ("" if is_first else ", ")
        del parents[len(path) :]
        facts = {}
        if parents and isinstance(parents[-1], dict):
            facts["key"] = trees.brief(path[-1]) if comes_again(path[-1]) else _plain(path[-1])
        text = json.dumps(facts | _facts(node, codec, is_repeat or comes_again(node)))
        is_first = isinstance(node, trees.CONTAINERS) and len(node) > 0 and not is_repeat
        if is_first:
            parents.append(node)
        yield text.removesuffix("]}") if is_first else text
    yield "]}" * len(parents)


def _facts(node: Any, codec: str, is_repeat: bool) -> dict[str, Any]:
    if isinstance(node, Entry):
        facts = {"type": "tensor", "number": node.number, "dtype": node.dtype.name}
        facts |= {"shape": node.shape, "nbytes": node.nbytes, "stored_nbytes": node.stored_nbytes}
        return facts | {"compression": codec if node.is_compressed else None}
    if isinstance(node, Unheld):
        return {"type": "unsupported", "reason": node.dtype}
    kind: dict[str, Any] = {"type": _type_name(node)}
    if isinstance(node, Record):
        kind = {"type": "Record", "type_name": node.type_name}
    if is_repeat or isinstance(node, trees.CONTAINERS):
        return {**kind, "repeated": True} if is_repeat else {**kind, "items": []}
    return kind | ({"nbytes": len(node)} if isinstance(node, bytes) else {"value": _plain(node)})


def _plain(value: Any) -> Any:
    """What JSON cannot hold exactly becomes text."""
    if isinstance(value, int) and value.bit_length() > 64:
        return hex(value)
    is_exact = value is None or isinstance(value, str | int)
    is_exact |= isinstance(value, float) and math.isfinite(value)
    return value if is_exact else trees.brief(value)


def _verify(path: str) -> int:
    problems: list[str] = []
    fatal: list[object] = []

    def check(contents: Contents) -> bool:
        problems.extend(_damage(contents))
        return is_manifest(contents)

    try:
        if objects.apply(check, path, "verify", every_object=True):
            fatal.extend(damage_to_shards(path))
    except (OSError, ValueError, MemoryError) as error:
        fatal.append(error)
    for problem in [*(f"{path}: {problem}" for problem in problems), *fatal]:
        _complain(problem)
    if problems or fatal:
        return 1
    _say(f"{path}: ok")
    return 0


def _damage(contents: Contents) -> list[str]:
    """One message for each damaged tensor."""
    entries = _entries(contents)
    errors: list[FormatError] = []
    with _progress(sum(entry.stored_nbytes for entry in entries)) as progress:
        for batch in batched(((entry, entry.stored_nbytes) for entry in entries), _VERIFY_STEP):
            if len(batch) == 1 or _error_in(contents, batch):
                errors += filter(None, (_error_in(contents, [entry]) for entry in batch))
            progress.update(sum(entry.stored_nbytes for entry in batch))
    contents.tree(entries)
    return explain_all(errors, contents)


def _error_in(contents: Contents, batch: list[Entry]) -> FormatError | None:
    try:
        contents.verify([entry.number for entry in batch])
    except FormatError as error:
        return error.with_traceback(None)
    return None


def _convert(arguments: argparse.Namespace) -> None:
    def convert(contents: Contents) -> None:
        source = contents.sources[0]
        if contents.format == "tl" and source.start + contents.length < source.end:
            raise ValueError(f"{arguments.source} holds several objects, and convert takes one")
        if is_manifest(contents):
            raise ValueError(f"{arguments.source} is a sharded dataset. Use tensorlib.dask.load")
        conversion = Conversion(contents, _position_of(contents, arguments.key))
        _write(arguments, conversion.tree, contents.metadata, conversion.supply)

    if not str(arguments.source).lower().removesuffix(".gz").endswith(choice.TEXT_SUFFIXES):
        objects.apply(convert, arguments.source, "convert")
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

    format = choice.for_writing(str(arguments.target), arguments.format)
    kept = metadata if choice.holds_metadata(format) else {}
    tree = tree if arguments.name is None else {arguments.name: tree}
    with _progress(0) as progress:
        save_from(supply_counted, tree, arguments.target, format, arguments.compression, kept)
    if kept != metadata:
        _say(f"tensorlib: left out the metadata, which .{format} files do not hold", error=True)
