"""The ``tensorlib`` command."""

import argparse
import json
import math
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tqdm import tqdm

from ._config import __version__
from ._core import FormatError, Index
from .formats import tl
from .io import engine, objects
from .io.engine import Entry
from .io.threads import batched

_VERIFY_STEP = 64 << 20
_LONGEST_VALUE = 80


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tensorlib", description="Inspect and check .tl files.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    info = commands.add_parser("info", help="show what a file holds, without reading its tensors")
    info.add_argument("file")
    info.add_argument("--json", action="store_true", help="print JSON instead of a tree")
    verify = commands.add_parser("verify", help="check every byte, and name each damaged tensor")
    verify.add_argument("files", nargs="+", metavar="file")
    arguments = parser.parse_args(argv)
    try:
        if arguments.command == "verify":
            return max(_verify(path) for path in arguments.files)
        _info(arguments.file, arguments.json)
        sys.stdout.flush()
    except BrokenPipeError:  # as from `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return int(arguments.command == "verify")  # which did not get to its verdict
    except (OSError, ValueError, MemoryError) as error:
        return _complain(error)
    except KeyboardInterrupt:
        return 130
    return 0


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


def _entries(index: Index) -> list[Entry]:
    return [engine.describe(index.entries, number) for number in range(len(index.entries))]


def _info(path: str, as_json: bool) -> None:
    def report(index: Index) -> None:
        entries = _entries(index)
        root, nbytes = index.tree(entries), sum(entry.nbytes for entry in entries)
        if as_json:
            facts = {"format": "tl", "file_nbytes": index.length, "tensors": len(entries)}
            facts |= {"nbytes": nbytes, "metadata": index.metadata, "root": _as_json(root)}
            print(json.dumps(facts))
            return
        _say(f"{path}: tl, {_size(index.length)}; {len(entries):,} tensors, {_size(nbytes)}")
        for key, value in index.metadata.items():
            _say(f"metadata {key}: {value}")
        for line in _lines(root, "", "", set()):
            _say(line)

    objects.apply(report, path, "info", every_object=True)


def _lines(node: Any, label: str, indent: str, seen: set[int]) -> Iterator[str]:
    if isinstance(node, Entry):
        notes = f"  zstd {_size(node.stored_nbytes)}" if node.is_compressed else ""
        notes += "  tied" if node.number in seen else ""
        seen.add(node.number)
        yield f"{indent}{label}{node.dtype} {node.shape}  {_size(node.nbytes)}{notes}"
    elif isinstance(node, dict | list | tuple) and node:
        yield f"{indent}{label}{type(node).__name__} of {len(node):,}"
        for key, member in node.items() if isinstance(node, dict) else enumerate(node):
            name = key if isinstance(key, str) and key else tl.shown(key)
            yield from _lines(member, f"{name}: ", indent + "  ", seen)
    else:
        text = tl.shown(node)
        yield f"{indent}{label}{text[:_LONGEST_VALUE]}{'...' if text[_LONGEST_VALUE:] else ''}"


def _as_json(node: Any) -> dict[str, Any]:
    if isinstance(node, Entry):
        facts = {"type": "tensor", "number": node.number, "dtype": node.dtype.name}
        facts |= {"shape": node.shape, "nbytes": node.nbytes, "stored_nbytes": node.stored_nbytes}
        return facts | {"compression": "zstd" if node.is_compressed else None}
    kind = {"type": type(node).__name__}
    if isinstance(node, dict):
        return kind | {"items": [{"key": _plain(k), **_as_json(v)} for k, v in node.items()]}
    if isinstance(node, list | tuple):
        return kind | {"items": [_as_json(member) for member in node]}
    return kind | ({"nbytes": len(node)} if isinstance(node, bytes) else {"value": _plain(node)})


def _plain(value: Any) -> Any:
    """What JSON cannot hold exactly becomes text."""
    if isinstance(value, int) and value.bit_length() > 64:
        return hex(value)
    is_exotic = isinstance(value, complex) or (
        isinstance(value, float) and not math.isfinite(value)
    )
    return repr(value) if is_exotic else value


def _verify(path: str) -> int:
    problems: list[str] = []
    try:
        objects.apply(
            lambda index: problems.extend(_damage(index)), path, "verify", every_object=True
        )
    except (OSError, ValueError, MemoryError) as error:
        fatal: list[object] = [error]
    else:
        fatal = []
    for problem in [*(f"{path}: {problem}" for problem in problems), *fatal]:
        _complain(problem)
    if problems or fatal:
        return 1
    _say(f"{path}: ok")
    return 0


def _damage(index: Index) -> list[str]:
    """One message for each damaged tensor."""
    entries = _entries(index)
    index.tree(entries)
    errors: list[FormatError] = []
    total = sum(entry.stored_nbytes for entry in entries)
    with tqdm(total=total, unit="B", unit_scale=True, leave=False, disable=None) as progress:
        for batch in batched(((entry, entry.stored_nbytes) for entry in entries), _VERIFY_STEP):
            if len(batch) == 1 or _error_in(index, batch):
                errors += filter(None, (_error_in(index, [entry]) for entry in batch))
            progress.update(sum(entry.stored_nbytes for entry in batch))
    return tl.explain_all(errors, index)


def _error_in(index: Index, batch: list[Entry]) -> FormatError | None:
    try:
        engine.verify(index.entries, [entry.number for entry in batch])
    except FormatError as error:
        return error.with_traceback(None)
    return None
