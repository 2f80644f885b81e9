"""Looks for cliffs: seven operations from 1 KB to 1 GB, over dtypes and awkward shapes.

Prints the ratio to the fastest peer at each point, and fails if one is below the floor.
"""

import argparse
import itertools
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import OURS, Call, Speed, clear, race_repeatedly, warm
from libraries import FOR_ONE, LIBRARIES

import tensorlib as tl

FLOOR = 0.9
# The nearer a ratio is to the floor, the more rounds it takes to tell. The longest race counts.
CLOSER_LOOKS = [(1.25, 9), (1.0, 50)]
SIZES = [1 << power for power in range(10, 31, 2)]
DTYPES = ["uint8", "float16", "float32", "float64"]
SHAPES = ["square", "odd", "narrow"]
Calls = dict[str, Call]


def shape_of(kind: str, count: int) -> tuple[int, int]:
    """Sides that are powers of two, odd sides, or three columns."""
    if kind == "narrow":
        return count // 3, 3
    columns = 1 << (count.bit_length() // 2) if kind == "square" else math.isqrt(count * 2) | 1
    return (count // columns) | (kind == "odd"), columns


def _each(
    a: np.ndarray, ours: str, numpy: list[str], pytorch: list[str], **more: np.ndarray
) -> Calls:
    """Expressions of ``x``, and of the other arrays, each as its library's own type."""
    calls = {}
    for name, wrap, codes in [
        (OURS, tl.from_numpy, [ours]),
        ("NumPy", np.asarray, numpy),
        ("PyTorch", torch.from_numpy, pytorch),
    ]:
        names = {key: wrap(array) for key, array in {"x": a, **more}.items()}
        for code in codes:
            calls[name if name == OURS else f"{name} {code}"] = eval(f"lambda: {code}", names)
    return calls


def copy(a: np.ndarray, folder: Path) -> Calls:
    return _each(a, "x.clone()", ["x.copy()"], ["x.clone()"])


def transpose(a: np.ndarray, folder: Path) -> Calls:
    return _each(a, "x.T.contiguous()", ["x.T.copy()"], ["x.T.contiguous()"])


def gather(a: np.ndarray, folder: Path) -> Calls:
    rows = np.random.default_rng(0).integers(len(a), size=min(len(a), 1 << 24))
    return _each(a, "x[i]", ["x[i]", "x.take(i, 0)"], ["x[i]", "x.index_select(0, i)"], i=rows)


def add(a: np.ndarray, folder: Path) -> Calls:
    return _each(a, "x + y", ["x + y"], ["x + y"], y=a.copy())


def total(a: np.ndarray, folder: Path) -> Calls:
    return _each(a, "x.sum()", ["x.sum()"], ["x.sum()"])


def save(a: np.ndarray, folder: Path) -> Calls:
    numbers = itertools.count()

    def to_new_file(name: str) -> Call:
        library = LIBRARIES[name]
        tree = library.wrapped({"x": a})
        return lambda: library.save(tree, f"{folder}/{next(numbers)}{library.suffix}")

    return {name: to_new_file(name) for name in FOR_ONE}


def load(a: np.ndarray, folder: Path) -> Calls:
    paths = {name: str(LIBRARIES[name].write({"x": a}, folder)) for name in FOR_ONE}
    os.sync()  # or write-back would run during the timing
    return {name: partial(LIBRARIES[name].load, path) for name, path in paths.items()}


OPERATIONS: dict[str, Callable[[np.ndarray, Path], Calls]] = {
    "copy": copy,
    "transpose": transpose,
    "gather": gather,
    "add": add,
    "sum": total,
    "save": save,
    "load": load,
}
IGNORE_LAYOUT = {"copy", "add", "sum", "save", "load"}  # to these all contiguous shapes are alike
IGNORE_DTYPE = {"copy", "save", "load"}


def cases(operation: str) -> Iterator[tuple[str, str]]:
    dtypes = ["float32"] if operation in IGNORE_DTYPE else DTYPES
    return itertools.product(dtypes, SHAPES[:2] if operation in IGNORE_LAYOUT else SHAPES)


def measure(operation: str, dtype: str, kind: str, nbytes: int, parent: str | None) -> Speed:
    shape = shape_of(kind, nbytes // np.dtype(dtype).itemsize)
    # Small values, so that sums stay finite. A prime period keeps the rows distinct.
    period = np.random.default_rng(0).uniform(-1, 1, 4099)
    period = (period - period.mean() if dtype != "uint8" else abs(period) * 100).astype(dtype)
    a = np.tile(period, math.prod(shape) // len(period) + 1)[: math.prod(shape)].reshape(shape)
    with tempfile.TemporaryDirectory(dir=parent) as name:
        calls = OPERATIONS[operation](a, Path(name))
        prepare = partial(clear if operation == "save" else warm, Path(name))
        race = partial(race_repeatedly, calls, prepare=prepare)
        speed = Speed(f"{operation} {dtype} {shape}", race(2), [*calls][1:], FLOOR)
        for doubtful_below, rounds in CLOSER_LOOKS:
            if speed.ratio < doubtful_below:
                speed.seconds = race(rounds)
    return speed


def label(nbytes: int) -> str:
    power = (nbytes.bit_length() - 1) // 10
    return f"{nbytes >> 10 * power}{' KMG'[power]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", help=f"any of: {', '.join(OPERATIONS)}")
    parser.add_argument("--sizes", nargs="+", choices=[*map(label, SIZES)])
    parser.add_argument("--dir", help="where files are written (default: the temporary folder)")
    arguments = parser.parse_args()
    if unknown := set(arguments.operations) - set(OPERATIONS):
        parser.error(f"unknown operations: {', '.join(sorted(unknown))}")
    sizes = [size for size in SIZES if not arguments.sizes or label(size) in arguments.sizes]

    print(" " * 25, *(f"{label(size):>6}" for size in sizes))
    missed = []
    for operation in arguments.operations or OPERATIONS:
        for dtype, kind in cases(operation):
            print(f"{operation:<10}{dtype:<8}{kind:<7}", end="")
            for size in sizes:
                speed = measure(operation, dtype, kind, size, arguments.dir)
                print(f"{speed.ratio:6.2f}", end=" " if speed.passed else "!", flush=True)
                if not speed.passed:
                    missed.append(speed)
            print()
    for speed in missed:
        print(f"\nMISS {speed.work}: {speed.summary()}\n     {speed.details()}", end="")
    print(
        f"\n{len(missed)} points are below {FLOOR}x" if missed else f"\nevery point holds {FLOOR}x"
    )
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
