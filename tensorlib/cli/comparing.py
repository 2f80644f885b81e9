"""tensorlib diff."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._core import FormatError, Tensor, TensorInfo
from ..io import objects, trees
from ..io.casting import is_floating
from ..io.contents import Contents
from ..io.files import name_of
from ..io.known_types import take_apart
from ..io.reducing import is_ragged_record
from .differences import Difference, difference, distances
from .listing import kind_of, summary
from .scanning import scan
from .terminal import number_text, progress_bar, say

_ABSENT = object()

Rows = tuple[int, int]  # a tensor's number in each file


def diff(first: Any, second: Any, atol: float | None) -> int:
    """1 if they differ, or else 0."""

    def compare(a: Contents, b: Contents) -> int:
        return _Comparison(_Side(first, a), _Side(second, b), atol).report()

    return _with_contents(first, lambda a: _with_contents(second, lambda b: compare(a, b)))


def _with_contents(file: Any, action: Callable[[Contents], int]) -> int:
    try:
        return int(objects.apply(action, file, "diff", which="only"))
    except FormatError as error:
        raise ValueError(str(error)) from None  # or it would get the other file's name as well


class _Side:
    """One of the two files."""

    def __init__(self, file: Any, contents: Contents) -> None:
        self.name, self.contents = name_of(file), contents
        with self._blamed():
            contents.refuse_manifest()
            contents.verify_rest()
            self.tree = contents.tree()

    def steps(self, infos: list[TensorInfo], on_progress: Callable[[int], object]) -> Iterator[Any]:
        return map(self._blamed_steps, scan(infos, on_progress))

    def _blamed_steps(self, steps: Iterator[Tensor]) -> Iterator[Tensor]:
        with self._blamed():
            yield from steps

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except FormatError as error:
            raise ValueError(f"{self.name}: {self.contents.explain(error)}") from None


class _Comparison:
    def __init__(self, first: _Side, second: _Side, atol: float | None) -> None:
        self.first, self.second = first, second
        self.atol, self.has_tolerance = atol or 0.0, atol is not None
        self._exact: set[Rows] = set()  # offsets, since a tolerance is for values

    def report(self) -> int:
        pairs = list(_pairs(self.first.tree, self.second.tree))
        offsets = [(a.get("offsets"), b.get("offsets")) for _, a, b in pairs if _are_ragged(a, b)]
        self._exact = {self._rows(a, b) for a, b in offsets if _line_up(a, b)}
        differences = self._measure([self._rows(a, b) for _, a, b in pairs if _line_up(a, b)])
        status = 0
        for path, a, b in pairs:
            if _line_up(a, b):
                text, differs = self._of_tensors(a, b, differences[self._rows(a, b)])
            else:
                text = self._of_values(a, b)
                differs = bool(text)
            if text:
                say(f"{trees.place_text(list(path))}: {text}")
            status |= differs
        for path, a, b in pairs:
            if isinstance(a, trees.Unsupported) and isinstance(b, trees.Unsupported):
                raise ValueError(
                    f"cannot compare {trees.path_text(list(path))}: it has {a.reason}, which "
                    "tensorlib does not hold"
                )
        return status

    def _rows(self, a: TensorInfo, b: TensorInfo) -> Rows:
        return self.first.contents.number_of(a), self.second.contents.number_of(b)

    def _atol_of(self, rows: Rows) -> float:
        return 0.0 if rows in self._exact else self.atol

    def _measure(self, rows: list[Rows]) -> dict[Rows, Difference]:
        rows = list(dict.fromkeys(rows))
        ours = [self.first.contents.table[number] for number, _ in rows]
        theirs = [self.second.contents.table[number] for _, number in rows]
        with progress_bar(sum(info.nbytes for info in ours + theirs)) as bar:
            scans = self.first.steps(ours, bar.update), self.second.steps(theirs, bar.update)
            return {
                pair: difference(zip(a, b, strict=True), self._atol_of(pair))
                for pair, a, b in zip(rows, *scans, strict=True)
            }

    def _of_tensors(self, a: TensorInfo, b: TensorInfo, found: Difference) -> tuple[str, bool]:
        """What there is to say, and whether it counts."""
        facts, differs = [], bool(found.beyond or found.nans)
        if a.dtype != b.dtype:
            facts.append(f"dtype {a.dtype} != {b.dtype}")
            # A tolerance is how one asks whether a cast has kept the values.
            differs |= not (self.has_tolerance and is_floating(a.dtype) and is_floating(b.dtype))
        if found.largest and (differs or facts):
            at = f" at {list(map(int, np.unravel_index(found.at, a.shape)))}" if a.shape else ""
            facts.append(f"largest difference {number_text(found.largest)}{at}")
        if found.beyond:
            size = a.nbytes // a.dtype.itemsize
            by = f" by over {self.atol:g}" if self._atol_of(self._rows(a, b)) else ""
            facts.append(f"{found.beyond:,} of {size:,} elements differ{by}")
        if found.nans:
            facts.append(f"NaN in only one file at {found.nans:,} of its elements")
        return "; ".join(facts), differs

    def _of_values(self, a: Any, b: Any) -> str:
        """Empty if they are the same, as far as can be told without their members."""
        if a is _ABSENT or b is _ABSENT:
            side, value = (self.second, b) if a is _ABSENT else (self.first, a)
            return f"only in {side.name}: {summary(value)}"
        if kind_of(a) != kind_of(b) or isinstance(a, TensorInfo):
            is_same = False
        elif isinstance(a, float | complex):
            is_same = distances(np.array([a]), np.array([b]))[0] <= self.atol
        else:
            is_same = isinstance(a, (*trees.CONTAINERS, trees.Unsupported)) or a == b
        return "" if is_same else f"{summary(a)} != {summary(b)}"


def _are_ragged(a: Any, b: Any) -> bool:
    return is_ragged_record(a) and is_ragged_record(b)


def _line_up(a: Any, b: Any) -> bool:
    return isinstance(a, TensorInfo) and isinstance(b, TensorInfo) and a.shape == b.shape


def _pairs(first: Any, second: Any) -> Iterator[tuple[tuple[Any, ...], Any, Any]]:
    """Each path with its value in either tree. Two containers that meet again are passed over."""
    waiting: list[tuple[tuple[Any, ...], Any, Any]] = [((), first, second)]
    seen = {}  # by their ids, which holding them keeps unique
    while waiting:
        path, a, b = waiting.pop()
        if len(path) > trees.MAX_NESTING:
            raise ValueError(f"cannot compare values that are nested over {trees.MAX_NESTING} deep")
        if isinstance(a, trees.CONTAINERS) and isinstance(b, trees.CONTAINERS):
            if (id(a), id(b)) in seen and (a or b):
                continue
            seen[id(a), id(b)] = a, b
            a, b = (take_apart(n) if type(n) in (set, frozenset) else n for n in (a, b))
            if isinstance(a, dict) == isinstance(b, dict):
                ours, theirs = _members(a), _members(b)
                for key in reversed(ours | theirs):
                    step = (ours.get(key) or theirs[key])[0]
                    x, y = (side[key][1] if key in side else _ABSENT for side in (ours, theirs))
                    waiting.append(((*path, step), x, y))
        yield path, a, b


def _members(container: Any) -> dict[Any, tuple[Any, Any]]:
    """Each with its step in a path, under what it is matched by."""
    members, objects = {}, 0
    for key, member in trees.members(container):
        if _goes_by_value(key):
            members[key] = key, member
        else:  # an object, which is matched by its turn and then compared
            members[trees.IN_KEY, objects] = trees.IN_KEY, key
            members[_ABSENT, objects] = key, member
            objects += 1
    return members


def _goes_by_value(key: Any) -> bool:
    if isinstance(key, tuple | frozenset):
        return all(map(_goes_by_value, key))
    return not isinstance(key, (dict, list, *trees.LEAVES)) and key == key
