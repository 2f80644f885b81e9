"""Looks for cliffs: seven operations from 1 KB to 1 GB, over dtypes and awkward shapes."""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import operands
import results
from libraries import FOR_ONE, LIBRARIES, OTHER_LOADERS, clear, savers, using, write
from operands import NUMPY, PYTORCH, for_all
from race import OURS, Contestant
from results import Point, timed

FLOOR, ROUNDS = 0.9, 3
SIZES = [1 << power for power in range(10, 31, 2)]
DTYPES = ["uint8", "float16", "float32", "float64"]
SHAPES = ["square", "odd", "narrow"]

IN_MEMORY = {
    "copy": for_all("x.clone()") | {NUMPY: "x.copy()"},
    "transpose": for_all("x.T.contiguous()") | {NUMPY: "x.T.copy()"},
    "gather": {
        OURS: "x[i]",
        NUMPY: ["x[i]", "x.take(i, 0)"],
        PYTORCH: ["x[i]", "x.index_select(0, i)"],
    },
    "add": for_all("x + y"),
    "sum": for_all("x.sum()"),
}
OPERATIONS = [*IN_MEMORY, "save", "load"]
IGNORE_LAYOUT = {"copy", "add", "sum", "save", "load"}  # to these all contiguous shapes are alike
IGNORE_DTYPE = {"copy", "save", "load"}


def shape_of(kind: str, count: int) -> tuple[int, int]:
    """Sides that are powers of two, odd sides, or three columns."""
    if kind == "narrow":
        return count // 3, 3
    columns = 1 << (count.bit_length() // 2) if kind == "square" else math.isqrt(count * 2) | 1
    return (count // columns) | (kind == "odd"), columns


def label(nbytes: int) -> str:
    power = (nbytes.bit_length() - 1) // 10
    return f"{nbytes >> 10 * power} {' KMG'[power]}B"


def contestants(
    operation: str, shape: tuple[int, int], dtype: str, folder: Path
) -> dict[str, Contestant]:
    array = f"filled({shape}, {dtype!r})"
    if operation == "save":
        return savers(FOR_ONE, f"{{'x': {array}}}", folder)
    if operation == "load":
        path_for = cache(partial(write, f"{{'x': {array}}}", parent=folder))
        libraries = {name: LIBRARIES[name] for name in [*FOR_ONE, *OTHER_LOADERS]}
        return {
            name: using(name, path_for(library.suffix), library.load, prepare="warm(path)")
            for name, library in libraries.items()
        }
    inputs = dict.fromkeys("xy", f"wrap({array})")
    inputs["i"] = f"wrap(rng.integers({shape[0]}, size={min(shape[0], 1 << 24)}))"
    return operands.contestants(IN_MEMORY[operation], inputs)


def sweep(folder: Path, operation: str, sizes: Sequence[int]) -> Iterator[Point]:
    dtypes = ["float32"] if operation in IGNORE_DTYPE else DTYPES
    kinds = SHAPES[:2] if operation in IGNORE_LAYOUT else SHAPES
    for nbytes, dtype, kind in itertools.product(sizes, dtypes, kinds):
        shape = shape_of(kind, nbytes // np.dtype(dtype).itemsize)
        found = contestants(operation, shape, dtype, folder)
        point = timed(f"{operation}: {dtype}, {kind}", found, FLOOR, ROUNDS)
        yield replace(point, size=label(nbytes))
        clear(str(folder))


def rows(operations: Sequence[str], sizes: Sequence[int] = SIZES) -> dict[str, results.Row]:
    return {f"sweep-{name}": partial(sweep, operation=name, sizes=sizes) for name in operations}


if __name__ == "__main__":
    by_name = {label(size).replace(" ", "").removesuffix("B"): size for size in SIZES}
    parser = results.argument_parser(__doc__)
    parser.add_argument("operations", nargs="*", help=f"any of: {', '.join(OPERATIONS)}")
    parser.add_argument("--sizes", nargs="+", choices=by_name, default=[*by_name])
    arguments = parser.parse_args()
    if unknown := set(arguments.operations) - set(OPERATIONS):
        parser.error(f"unknown operations: {', '.join(sorted(unknown))}")
    sizes = [by_name[name] for name in arguments.sizes]
    chosen = rows(arguments.operations or OPERATIONS, sizes)
    sys.exit(results.run(chosen, arguments, whole=sizes == SIZES))
