"""File sizes, extra memory, import time, and growth with the number of tensors."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import csv_files
from libraries import (
    FOR_MANY,
    FOR_ONE,
    LIBRARIES,
    MANY,
    MANY_BYTES,
    NPY,
    NPZ,
    ONE,
    ONE_BYTES,
    saver,
    stored,
    using,
)
from operands import PYTORCH
from race import OURS, evaluate, in_new_interpreter, race
from results import Point, speed, timed

FILE_SIZE = "os.path.getsize(path)"


def slice_size(folder: Path) -> Iterator[Point]:
    amounts = {}
    for name in FOR_ONE:
        sliced = "wrap(np.zeros(100_000))[:1]"
        setup = f"data = {sliced}" if name in (OURS, PYTORCH) else f"data = {{'x': {sliced}}}"
        path, save = folder / f"a{LIBRARIES[name].suffix}", LIBRARIES[name].save
        amounts[name] = evaluate(using(name, path, save, setup, figure=FILE_SIZE))
    yield Point("File for 1 float64 sliced out of 100,000", amounts, "B", ceiling=100)


def overhead(folder: Path) -> Iterator[Point]:
    paths = {name: stored(MANY, LIBRARIES[name].suffix) for name in [*FOR_MANY, NPZ]}
    amounts = {name: (os.path.getsize(path) - MANY_BYTES) / 15_000 for name, path in paths.items()}
    yield Point("For each named tensor in save-many", amounts, "B", ceiling=40)


def save_memory(folder: Path) -> Iterator[Point]:
    amounts = dict.fromkeys([OURS, NPY, PYTORCH], 0.0)  # safetensors takes only contiguous tensors
    for view in ["", ".T", "[:, ::2]"]:
        data, setup = "{'x': filled((8192, 8192))}", f"data['x'] = data['x']{view}"
        found = {n: saver(n, data, folder / f"a{LIBRARIES[n].suffix}", setup) for n in amounts}
        for name, turns in race(found, 1, fresh=True).items():
            amounts[name] = max(amounts[name], turns.peak)
    yield Point("Extra peak memory to save 256 MB, contiguous or not", amounts, "MiB", ceiling=32)


def load_memory(folder: Path) -> Iterator[Point]:
    amounts = dict.fromkeys(FOR_MANY, 0.0)
    for data, nbytes in [(ONE, ONE_BYTES), (MANY, MANY_BYTES)]:
        found = {n: using(n, stored(data, LIBRARIES[n].suffix), LIBRARIES[n].load) for n in amounts}
        for name, turns in race(found, 1, fresh=True).items():
            amounts[name] = max(amounts[name], turns.peak - nbytes / 2**20)
    work = "Peak beyond the tensors; the more of load and load-many"
    yield Point(work, amounts, "MiB", ceiling=32 + 256 / 10)


IMPORTING = """
import time, numpy
start = time.perf_counter()
import {}
print(time.perf_counter() - start)
"""


def import_time(folder: Path) -> Iterator[Point]:
    modules = {OURS: "tensorlib", PYTORCH: "torch"}
    found = {name: in_new_interpreter(IMPORTING.format(m)) for name, m in modules.items()}
    amounts = {name: 1000 * turns.figure for name, turns in race(found, 5, fresh=True).items()}
    yield Point("`import tensorlib` after NumPy", amounts, "ms", ceiling=15)


WRITING = """
with tl.Writer(path) as writer:
    for i in range(count):
        writer[f"t{i}"] = t
with tl.open(path) as f:
    f[f"t{count - 1}"].read()
save(load(path), path + ".copy")
"""
PICKLING = """
save(data, path)
load(path)
with tl.open(path) as f:
    for lazy in f.values():
        pickle.loads(pickle.dumps(lazy)).read()
"""


def _growth(work: str, path: Path, statement: str, setup: str, count: int) -> Point:
    """Each takes seconds, so it is timed once."""
    prepare = "clear(os.path.dirname(path))"
    found = {
        f"{OURS}, {n}": using(OURS, path, statement, f"count = {n}\n{setup}", prepare=prepare)
        for n in (count // 10, count)
    }
    few, many = race(found, 1, fresh=True).values()
    growth = max(many.seconds / few.seconds, many.peak / few.peak)
    work += f", {count:,} tensors ({many.seconds:.1f} s, {many.peak:,.0f} MiB) over {count // 10:,}"
    return Point(work, {OURS: growth}, "times", ceiling=13)


def scaling(folder: Path) -> Iterator[Point]:
    work = "Time or memory to write, open, load and save"
    yield _growth(work, folder / "a.tl", WRITING, "t = tl.ones(4)", 1_000_000)


def foreign_scaling(folder: Path) -> Iterator[Point]:
    setup = "import pickle\ndata = {f't{i}': np.full(4, i) for i in range(count)}"
    for suffix in (".tl", ".safetensors", ".npz", ".pt"):
        work = f"The same to save `{suffix}`, load it, and pickle and read each lazy tensor"
        yield _growth(work, folder / f"a{suffix}", PICKLING, setup, 150_000)


def _compression(folder: Path, dtype: str, ceiling: float) -> Iterator[Point]:
    """Real weights, whose low bits are as random as training leaves them."""
    setup = f"""
import tensorlib as tl
data = {{key: tl.asarray(a, {dtype!r}) for key, a in weights("distilbert/distilgpt2").items()}}
bits = {{key: t.view(f"u{{t.itemsize}}").numpy() for key, t in data.items()}}
"""
    paths = {name: folder / f"a{LIBRARIES[name].suffix}" for name in (OURS, NPZ)}
    saves = {OURS: "save(data, path, compression='zstd')", NPZ: "np.savez_compressed(path, **bits)"}
    share = f"100 * {FILE_SIZE} / sum(t.nbytes for t in data.values())"
    found = {
        name: using(name, path, saves[name], setup, figure=share) for name, path in paths.items()
    }
    turns = race(found, 1, fresh=True)
    amounts = {name: each.figure for name, each in turns.items()}
    yield Point(f"distilgpt2's weights as {dtype}, compressed", amounts, "%", ceiling=ceiling)
    yield speed("Saving them, timed once", turns)
    found = {name: using(name, path, LIBRARIES[name].load) for name, path in paths.items()}
    yield timed("Loading them", found, 0, rounds=3, fresh=True)


ROWS = {
    "slice-size": slice_size,
    "overhead": overhead,
    "zstd-float32": partial(_compression, dtype="float32", ceiling=86),
    "zstd-bfloat16": partial(_compression, dtype="bfloat16", ceiling=70),
    "save-memory": save_memory,
    "load-memory": load_memory,
    "csv-memory": csv_files.memory,
    "import": import_time,
    "scaling": scaling,
    "foreign-scaling": foreign_scaling,
}
