"""One stored tensor from each of many files, joined along axis 0."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._core import FormatError, Tensor, TensorInfo
from .._threads import map_ahead, ordered_map
from . import slices
from .joined import Derived, Part, is_checked_whole, table_of
from .slices import Numbers, Picks

REMOTE_FILES_AT_ONCE = 16


class Concatenated(Derived):
    """Its parts are rows of one table, and a binary search finds the part of a row.

    Local, uncompressed parts are read together in one call. Each of the others takes a call of its
    own, and those run on threads. ``counts`` says how many rows of each part are used.
    """

    def __init__(self, infos: Sequence[TensorInfo], counts: Sequence[int]) -> None:
        super().__init__(infos[0].dtype, (sum(counts), *infos[0].shape[1:]))
        self._ends = np.cumsum(counts, dtype=np.int64)
        self._starts = self._ends - counts
        self._table = table_of(infos)
        self._numbers = np.array([self._table.numbers[info] for info in infos], np.int64)
        self._table.numbers.clear()  # which would keep each file's own table alive
        self._is_remote = np.array([info.source.is_remote for info in infos])
        is_raw = [slices.is_in_c_order(info) and not info.codec for info in infos]
        self._is_plain = ~self._is_remote & is_raw
        self.is_checked_whole = any(map(is_checked_whole, infos))

    def read_slice(self, picks: list[Picks], target: Tensor) -> None:
        rows, *rest = picks
        if slices.takes_all(picks, self.shape):
            self._read_whole(target)
        elif slices.takes_all(rest, self.shape[1:]) and target.is_contiguous():
            self.read_ranges(*slices.as_ranges(rows), target)
        else:
            parts = np.unique(self._split(*slices.as_ranges(rows))[0])
            self._for_each(parts, lambda at: slices.read_part(self._part(at), picks, target))

    def read_ranges(self, starts: Numbers, lengths: Numbers | int, target: Tensor) -> None:
        self._read_split(*self._split(starts, lengths), target)

    def verify(self) -> None:
        with self._naming_files():
            self._table.verify(None)

    def _split(self, starts: Numbers, lengths: Numbers | int) -> tuple[Numbers, Numbers, Numbers]:
        """Cuts ranges at the ends of parts. Gives each piece's part, start in that, and length."""
        stops = starts + lengths
        parts = self._ends.searchsorted(starts, "right")
        if (stops > self._ends[parts]).any():
            pieces = self._ends.searchsorted(stops) - parts + 1
            parts = slices.rows_in(parts, pieces)
            starts = np.maximum(starts.repeat(pieces), self._starts[parts])
            stops = np.minimum(stops.repeat(pieces), self._ends[parts])
        return parts, starts - self._starts[parts], stops - starts

    def _read_split(
        self, parts: Numbers, starts: Numbers, lengths: Numbers, target: Tensor
    ) -> None:
        columns = [self._numbers[parts], starts, lengths, lengths.cumsum() - lengths]
        is_plain = self._is_plain[parts]
        if not is_plain.all():
            others = np.flatnonzero(~is_plain)
            others = others[parts[others].argsort()]
            touched, firsts = np.unique(parts[others], return_index=True)
            pieces = dict(zip(touched.tolist(), np.split(others, firsts[1:]), strict=True))

            def read(at: int) -> None:
                starts, lengths, places = (column[pieces[at]] for column in columns[1:])
                slices.read_ranges_to(self._part(at).info, starts, lengths, places, target)

            self._for_each(touched, read)
            columns = [column[is_plain] for column in columns]
        with self._naming_files():
            slices.read_columns(self._table, columns, target)

    def _read_whole(self, target: Tensor) -> None:
        """Unlike ranges, this verifies checksums that cover a whole part."""

        def read(parts: Any) -> None:
            bounds = zip(self._starts[parts].tolist(), self._ends[parts].tolist(), strict=True)
            self._table.read_into(self._numbers[parts].tolist(), [target[a:b] for a, b in bounds])

        with self._naming_files():
            read(self._is_plain)
        self._for_each(np.flatnonzero(~self._is_plain), lambda at: read([at]))

    def _part(self, at: int) -> Part:
        offsets = (int(self._starts[at]), *[0] * (len(self.shape) - 1))
        return Part(offsets, self._table[int(self._numbers[at])])

    def _for_each(self, parts: Numbers, read: Callable[[int], None]) -> None:
        def read_one(at: int) -> None:
            with self._naming_files(int(self._numbers[at])):
                read(at)

        done: Iterable[None]
        if self._is_remote[parts].sum() > 1:
            done = map_ahead(read_one, parts.tolist(), REMOTE_FILES_AT_ONCE, len(parts))
        else:
            done = ordered_map(read_one, parts.tolist())
        for _ in done:
            pass

    @contextmanager
    def _naming_files(self, number: int | None = None) -> Iterator[None]:
        """``number`` is the row that is being read, if there is only one."""
        try:
            yield
        except FormatError as error:
            row = getattr(error, "row", None) if number is None else number
            if row is None:
                raise
            raise about_part(self._table[row], str(error)) from None


def about_part(info: TensorInfo, problem: str) -> FormatError:
    """Names its file. Having a row makes the reader put the tensor's path in the text."""
    error = FormatError(info.source.label + problem)
    vars(error)["row"] = info.number
    return error


def concatenated(infos: Sequence[TensorInfo]) -> TensorInfo:
    """They have one dtype and one trailing shape, and their sources' labels name their files."""
    filled = [info for info in infos if info.shape[0]] or infos[:1]
    return Concatenated(filled, [info.shape[0] for info in filled]).info()
