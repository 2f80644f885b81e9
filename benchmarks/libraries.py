"""How each library saves and loads, and the data that the file rows share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
import ztensor.numpy
from harness import OURS

import tensorlib as tl

Arrays = dict[str, np.ndarray]


@dataclass
class Library:
    suffix: str
    wrap: Callable[[np.ndarray], Any]
    save: Callable[[dict[str, Any], Path], object]
    load: Callable[[Path], object]

    def wrapped(self, arrays: Arrays) -> dict[str, Any]:
        return {name: self.wrap(array) for name, array in arrays.items()}

    def write(self, arrays: Arrays, folder: Path) -> Path:
        path = folder / f"data{self.suffix}"
        self.save(self.wrapped(arrays), path)
        return path


def _load_npz(path: Path) -> Arrays:
    with np.load(path) as archive:
        return dict(archive)


LIBRARIES = {
    OURS: Library(".tl", tl.from_numpy, tl.save, tl.load),
    "NumPy .npy": Library(".npy", np.asarray, lambda d, path: np.save(path, *d.values()), np.load),
    "NumPy .npz": Library(".npz", np.asarray, lambda d, path: np.savez(path, **d), _load_npz),
    "safetensors": Library(
        ".safetensors", np.asarray, safetensors.numpy.save_file, safetensors.numpy.load_file
    ),
    "PyTorch": Library(".pt", torch.from_numpy, torch.save, torch.load),
    "ztensor": Library(
        ".zt", np.asarray, ztensor.numpy.save_file, partial(ztensor.numpy.load_file, copy=True)
    ),
}
FOR_ONE = [OURS, "NumPy .npy", "safetensors", "PyTorch", "ztensor"]
FOR_MANY = [OURS, "safetensors", "PyTorch", "ztensor"]


def one_tensor() -> Arrays:
    return {"x": np.random.default_rng(0).random(64 << 20, np.float32)}


def many_tensors() -> Arrays:
    rng = np.random.default_rng(0)
    return {f"t{i}": rng.random((2, 300, 20), np.float32) for i in range(15_000)}
