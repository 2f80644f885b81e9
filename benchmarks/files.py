"""Saving and loading whole files."""

import os
from collections.abc import Iterator
from pathlib import Path

import limits
import numpy as np
from libraries import (
    FOR_MANY,
    FOR_ONE,
    GPT2,
    LIBRARIES,
    MANY,
    MANY_BYTES,
    MAPPED,
    NPY,
    NPZ,
    ONE,
    ONE_BYTES,
    OTHER_LOADERS,
    PREAD,
    forget,
    loaders,
    savers,
    stored,
    using,
)
from limits import limit
from operands import PYTORCH
from race import OURS
from results import Point, timed

ONE_WORK, MANY_WORK = "One 256 MB tensor", "15,000 float32 tensors of 2 x 300 x 20"


def _save(work: str, names: list[str], data: str, nbytes: int, folder: Path, floor: float) -> Point:
    plain = limit(limits.write, str(folder), nbytes, prepare=f"clear({str(folder)!r})")
    return timed(work, savers(names, data, folder) | plain, floor)


def save(folder: Path) -> Iterator[Point]:
    yield _save(ONE_WORK, FOR_ONE, ONE, ONE_BYTES, folder, 0.95)


def save_many(folder: Path) -> Iterator[Point]:
    yield _save(MANY_WORK, FOR_MANY, MANY, MANY_BYTES, folder, 1.5)


def replace_with_numpy(array: np.ndarray, path: str) -> None:
    with open(path + ".new", "wb") as file:
        np.save(file, array)
        file.flush()
        os.fsync(file.fileno())
    os.replace(path + ".new", path)


def replace(folder: Path) -> Iterator[Point]:
    found = {}
    for name, library, function in [
        (OURS, OURS, "save"),
        ("`np.save`, `fsync` and `rename`", NPY, "replace_with_numpy"),
    ]:
        call = f"{function}(x, path)"
        setup = f"from files import replace_with_numpy\nx = filled(1 << 26)\n{call}"
        found[name] = using(library, folder / function, call, setup, prepare="os.sync()")
    yield timed("Save 256 MB over an existing file, safely", found, 0.95, rounds=11)


def load_once(work: str, names: list[str], data: str, floor: float, suffix: str = "") -> Point:
    path = stored(data, suffix or ".tl")
    plain = limit(limits.read, path, prepare=f"warm({path!r})")
    return timed(work, loaders(names, data, suffix) | plain, floor, rounds=5, fresh=True)


def load(folder: Path) -> Iterator[Point]:
    yield load_once(ONE_WORK, [*FOR_ONE, *OTHER_LOADERS], ONE, 1.1)


def load_many(folder: Path) -> Iterator[Point]:
    yield load_once(MANY_WORK, [*FOR_MANY, *OTHER_LOADERS], MANY, 2.5)


def load_cold(folder: Path) -> Iterator[Point]:
    for work, data, numpy in [("256 MB", ONE, NPY), ("GPT-2", GPT2, NPZ)]:
        found = loaders([OURS, numpy, PYTORCH, PREAD, MAPPED, "Run:ai"], data, before=forget)
        yield timed(f"{work} that is not in the page cache", found, 1.0, rounds=5, fresh=True)


SLICING = """
for i in range(150):
    path = f"{{folder}}/{{i}}{library.suffix}"
    data = {{"a": x[:, :, 0, i, None], "b": x[:, :, 1, i]{to_int64}}}
    {library.save}
    {library.load}
"""


def slices(folder: Path) -> Iterator[Point]:
    setup = "folder, x = path, wrap(filled((250, 100, 2, 150)) * 100)"
    prepare, found = f"clear({str(folder)!r})", {}
    for name, to_int64 in [(OURS, ".long()"), (NPZ, ".astype(np.int64)"), (PYTORCH, ".long()")]:
        statement = SLICING.format(library=LIBRARIES[name], to_int64=to_int64)
        found[name] = using(name, folder, statement, setup, prepare=prepare)
    found |= limit(limits.write, str(folder), 250 * 100 * (4 + 8), 150, True, prepare=prepare)
    yield timed("Save and load 150 pairs of slices of a 30 MB tensor, a file each", found, 2.5)


ROWS = {
    "save": save,
    "save-many": save_many,
    "replace": replace,
    "load": load,
    "load-many": load_many,
    "load-cold": load_cold,
    "slices": slices,
}
