"""info --stats."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from .._core import Tensor
from ..io.contents import Contents
from .scanning import STEP, for_math, scan
from .terminal import number_text, progress_bar

Array = np.ndarray[Any, Any]


class Statistics(NamedTuple):
    """The first three are of the finite elements. Complex ones are ordered by magnitude."""

    min: float | None
    max: float | None
    mean: complex | None
    nan: int
    inf: int

    def __str__(self) -> str:
        known = (item for item in self._asdict().items() if item[1] is not None)
        return "  ".join(f"{name} {number_text(number)}" for name, number in known)


def statistics_of(contents: Contents) -> list[Statistics]:
    """For each row of its table."""
    infos = list(contents.table)
    with progress_bar(sum(info.nbytes for info in infos)) as progress, np.errstate(all="ignore"):
        result = [_statistics(steps) for steps in scan(infos, progress.update)]
    contents.verify_rest()
    return result


def _statistics(steps: Iterable[Tensor]) -> Statistics:
    extremes: list[Any] = []
    real = imaginary = Fraction()  # sums, which can then neither overflow nor lose small steps
    count = nans = infinities = 0
    for step in steps:
        values = for_math(step).numpy()
        if not (is_finite := np.isfinite(values)).all():
            new_nans = int(np.count_nonzero(np.isnan(values)))
            values = values[is_finite]
            nans += new_nans
            infinities += step.size - values.size - new_nans
        if not values.size:
            continue
        count += values.size
        real += _sum(values.real)
        if is_complex := values.dtype.kind == "c":
            imaginary += _sum(values.imag)
            values = np.abs(values.astype(np.complex128))
        extremes += values.min().item(), values.max().item()
    if not count:
        return Statistics(None, None, None, nans, infinities)
    mean = complex(real / count, imaginary / count) if is_complex else float(real / count)
    return Statistics(min(extremes), max(extremes), mean, nans, infinities)


def _sum(values: Array) -> Fraction:
    if values.dtype.kind in "iu":
        if values.itemsize < 8:
            return Fraction(int(values.sum(dtype=np.int64)))
        return Fraction((int((values >> 32).sum()) << 32) + int((values & 0xFFFFFFFF).sum()))
    total = float(values.sum(dtype=np.float64))
    if math.isfinite(total):
        return Fraction(total)
    return Fraction(float((values / (2 * STEP)).sum())) * 2 * STEP
