"""How far apart the elements of two tensors are."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from .._core import Tensor
from .scanning import for_math

Array = np.ndarray[Any, Any]


class Difference(NamedTuple):
    largest: float  # an int between integers
    at: int  # the number of the first element that differs by that much
    beyond: int  # how many differ by more than the tolerance
    nans: int  # how many are NaN in one tensor alone


def difference(steps: Iterable[tuple[Tensor, Tensor]], atol: float) -> Difference:
    """NaN equals NaN, and an infinity equals itself."""
    largest = at = beyond = nans = done = 0
    for a, b in steps:
        if a.dtype != b.dtype or a.tobytes() != b.tobytes():
            gaps = distances(for_math(a).numpy(), for_math(b).numpy())
            is_nan = np.isnan(gaps)
            gaps[is_nan] = 0
            nans += int(np.count_nonzero(is_nan))
            limit = math.floor(atol) if gaps.dtype.kind == "u" else atol
            beyond += int(np.count_nonzero(gaps > limit))
            if (gap := gaps.max().item()) > largest:
                largest, at = gap, done + int(gaps.argmax())
        done += a.size
    return Difference(largest, at, beyond, nans)


@np.errstate(all="ignore")
def distances(a: Array, b: Array) -> Array:
    """They are NaN where just one of the two is."""
    common = np.result_type(a, b)
    if common.kind in "iu":  # the subtraction wraps around to the exact answer
        return np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)
    if common.kind == "c":
        real, imaginary = distances(a.real, b.real), distances(a.imag, b.imag)
        return np.where(np.isnan(real + imaginary), np.nan, np.hypot(real, imaginary))
    (a, a_rest), (b, b_rest) = _as_floats(a), _as_floats(b)
    gaps: Array = np.abs(a - b + (a_rest - b_rest))
    if (unsure := np.isnan(gaps)).any():
        gaps[unsure & ((a == b) | (np.isnan(a) & np.isnan(b)))] = 0
    return gaps


def _as_floats(values: Array) -> tuple[Array, Any]:
    """Two that add up to each value exactly. One float64 has too few bits for an int64."""
    if values.dtype.kind in "iu" and values.itemsize == 8:
        rest = np.fmod(values, 1 << 11)
        return (values - rest).astype(np.float64), rest.astype(np.float64)
    return values.astype(np.float64), 0.0
