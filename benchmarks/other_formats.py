"""Loading and saving other libraries' files, beside those libraries, with a warm page cache."""

from functools import partial
from pathlib import Path

import limits
import numpy as np
import once
from harness import OURS, Size, Speed, Speeds, race_reads, run_script, warm
from libraries import LIBRARIES, Arrays, many_tensors, one_tensor

import tensorlib as tl

SCALING = """
import pickle, sys, time, numpy as np, tensorlib as tl

count, path = int(sys.argv[1]), sys.argv[2]
data = {f"t{i}": np.full(4, i) for i in range(count)}
before, start = resident("VmHWM:"), time.perf_counter()
tl.save(data, path)
tl.load(path)
with tl.open(path) as f:
    for lazy in f.values():
        pickle.loads(pickle.dumps(lazy)).read()
print(time.perf_counter() - start, resident("VmHWM:") - before)
"""


def _race(arrays: Arrays, names: list[str], folder: Path, work: str, floor: float) -> Speeds:
    speeds = []
    for name in names:
        path = LIBRARIES[name].write(arrays, folder)
        loaded = tl.load(path)
        for key, array in arrays.items():
            assert np.array_equal(loaded[key] if isinstance(loaded, dict) else loaded, array)
        del loaded
        calls = {OURS: partial(tl.load, path), name: partial(LIBRARIES[name].load, path)}
        seconds = race_reads(calls | limits.read(path), 7, folder)
        speeds.append(Speed(path.suffix, seconds, [name], floor))
        path.unlink()
    return Speeds(work, speeds)


def foreign_load(folder: Path) -> Speeds:
    work = "one 256 MB tensor from .safetensors and from .pt"
    return _race(one_tensor(), ["safetensors", "PyTorch"], folder, work, 3)


def numpy_load(folder: Path) -> Speeds:
    work = "one 256 MB tensor from .npy and from .npz"
    return _race(one_tensor(), ["NumPy .npy", "NumPy .npz"], folder, work, 0)


def foreign_many(folder: Path) -> Speeds:
    speeds, arrays = [], many_tensors()
    for name, floor in [("safetensors", 2.2), ("NumPy .npz", 5), ("PyTorch", 3)]:
        path = LIBRARIES[name].write(arrays, folder)
        assert all(np.array_equal(t, arrays[key]) for key, t in tl.load(path).items())
        seconds = once.race_loads({OURS: path, name: path}, lambda _: warm(folder))
        speeds.append(Speed(path.suffix, seconds, [name], floor))
        path.unlink()
    return Speeds("load 15,000 float32 tensors of 2 x 300 x 20, in a fresh process", speeds)


def foreign_save(folder: Path) -> Speeds:
    speeds, peers = [], ["safetensors", "NumPy .npz", "PyTorch"]
    for work, count, shape, floor, names in [
        ("15,000 tensors", 15_000, (2, 300, 20), 1.5, peers),
        ("256 MB", 1, (64 << 20,), 0.95, [*peers, "NumPy .npy"]),
    ]:
        for name in names:
            path = folder / f"a{LIBRARIES[name].suffix}"
            seconds = once.race_saves([OURS, name], path, count, shape)
            speeds.append(Speed(f"{work} to {path.suffix}", seconds, [name], floor))
    return Speeds("save in each format, in a fresh process", speeds)


def foreign_scaling(folder: Path) -> Size:
    growth = {}
    for suffix in (".tl", ".safetensors", ".npz", ".pt"):
        few, many = (
            min(run_script(SCALING, count, folder / f"{count}-{turn}{suffix}") for turn in range(2))
            for count in (15_000, 150_000)
        )
        growth[suffix] = max(many[0] / few[0], many[1] / few[1])
    work = "save, load, and pickle and read each lazy tensor, from 15,000 tensors to 150,000"
    return Size(work, {OURS: max(growth.values()), **growth}, "times as much", 13)


ROWS = {
    "foreign-load": foreign_load,
    "numpy-load": numpy_load,
    "foreign-many": foreign_many,
    "foreign-save": foreign_save,
    "foreign-scaling": foreign_scaling,
}
