"""Reading parts of files."""

from collections.abc import Iterator
from pathlib import Path

import limits
from libraries import LIBRARIES, MANY, MAPPED, NPY, ONE, SAFETENSORS, stored, using, write
from limits import limit
from operands import filled
from race import OURS, race
from results import Point, speed, timed


def load_mapped(folder: Path) -> Iterator[Point]:
    found = {}
    for name, statement in [
        (OURS, "touched(load(path, mmap=True))"),
        (MAPPED, "touched(load_file(path))"),
        ("ztensor", "touched(load_file(path))"),
    ]:
        path = stored(ONE, LIBRARIES[name].suffix)
        found[name] = using(name, path, statement, prepare="warm(path)")
    path = stored(ONE, ".tl")
    found |= limit(limits.mapping, path, prepare=f"warm({path!r})")
    yield timed("Map one 256 MB tensor, and read a byte of each page", found, 0.9, rounds=15)


OPENING = """
import {module}
def read(key="t14999"):  # the last key is the slowest to find
    with {module}.{opened} as f:
        return {tensor}
"""


def open_one(folder: Path) -> Iterator[Point]:
    found = {}
    for name, opened, tensor in [
        (OURS, "open(path)", "f[key].read()"),
        (SAFETENSORS, "safe_open(path, 'numpy')", "f.get_tensor(key)"),
        ("ztensor", "open(path)", "np.from_dlpack(f[key]).copy()"),
    ]:
        path = stored(MANY, LIBRARIES[name].suffix)
        setup = OPENING.format(module=name, opened=opened, tensor=tensor) + "warm(path)"
        found[name] = using(name, path, "read()", setup, result="as_array(read())")
    yield timed("Open a file of 15,000 tensors, and read the last", found, 10)


DRAWING = """
rng = np.random.default_rng({seed})
draw = lambda: np.sort(rng.choice(250_000, 1000, replace=False))  # h5py needs them sorted
# In a virtual machine a page's first touch can be slow.
with open(path, "rb", buffering=0) as file:
    while file.read(1 << 20):
        pass
"""


def random_rows(folder: Path) -> Iterator[Point]:
    import h5py

    data, hdf5 = "{'x': filled((250_000, 1000))}", folder / "a.h5"
    with h5py.File(hdf5, "w") as f:
        f["x"] = filled((250_000, 1000))
    ours, npy = write(data, ".tl", folder), write(data, ".npy", folder)
    from_hdf5 = "import h5py; x = h5py.File(path)['x']"
    ways = {
        OURS: (ours, "x = tl.open(path)['x']", "x[rows]"),
        "h5py": (hdf5, from_hdf5, "x[rows]"),
        "h5py, row by row": (hdf5, from_hdf5, "np.stack([x[row] for row in rows.tolist()])"),
        # All its pages are mapped beforehand, as they are after a first epoch.
        "NumPy's mapping": (npy, "x = np.load(path, 'r'); touched({'x': x})", "x[rows]"),
    }
    found = {
        name: using(
            OURS if name == OURS else NPY,
            path,
            statement,
            f"{DRAWING.format(seed=seed)}{opening}\nrows = np.arange(0, 250_000, 250)",
            prepare="rows = draw(); warm(path)",
            result=f"checksum({statement})",
        )
        for seed, (name, (path, opening, statement)) in enumerate(ways.items())
    }
    turns = race(found, rounds=15)
    mapping = {OURS: turns[OURS], "NumPy's mapping": turns.pop("NumPy's mapping")}
    yield speed("1,000 random rows of 1,000 float32 out of a 1 GB file", turns, 2)
    yield speed("The same, against a mapping that verifies nothing", mapping, 0.6)


ROWS = {"load-mapped": load_mapped, "open-one": open_one, "random-rows": random_rows}
