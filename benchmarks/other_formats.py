"""Loading other libraries' files, beside those libraries, with a warm page cache."""

from functools import partial
from pathlib import Path

import limits
import numpy as np
from harness import OURS, Speed, Speeds, race_reads
from libraries import LIBRARIES, Arrays, many_tensors, one_tensor

import tensorlib as tl


def _race(arrays: Arrays, names: list[str], folder: Path, work: str, floor: float) -> Speeds:
    speeds = []
    for name in names:
        path = LIBRARIES[name].write(arrays, folder)
        loaded = tl.load(path)
        for key, array in arrays.items():
            assert np.array_equal(loaded[key] if isinstance(loaded, dict) else loaded, array)
        del loaded
        calls = {OURS: partial(tl.load, path), name: partial(LIBRARIES[name].load, path)}
        seconds = race_reads(calls | limits.read(path), 7 if len(arrays) == 1 else 1, folder)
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
    work = "15,000 float32 tensors of 2 x 300 x 20 from .safetensors, .pt and .npz"
    return _race(many_tensors(), ["safetensors", "PyTorch", "NumPy .npz"], folder, work, 0)


ROWS = {"foreign-load": foreign_load, "numpy-load": numpy_load, "foreign-many": foreign_many}
