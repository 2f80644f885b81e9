"""Saving and loading whole files, each a new file, with a warm page cache."""

import os
from functools import partial
from pathlib import Path

import numpy as np
from harness import OURS, Call, Speed, race
from libraries import FOR_MANY, FOR_ONE, LIBRARIES, Arrays, many_tensors, one_tensor

import tensorlib as tl


def _clear(folder: Path) -> None:
    for path in folder.iterdir():
        path.unlink()


def _race_saves(
    arrays: Arrays, names: list[str], folder: Path, rounds: int, **extra: Call
) -> dict[str, float]:
    calls: dict[str, Call] = {}
    for name in names:
        library = LIBRARIES[name]
        calls[name] = partial(library.save, library.wrapped(arrays), folder / f"a{library.suffix}")
    return race(calls | extra, rounds, prepare=partial(_clear, folder))


def _race_loads(arrays: Arrays, names: list[str], folder: Path, rounds: int) -> dict[str, float]:
    paths = {name: LIBRARIES[name].write(arrays, folder) for name in names}
    os.sync()  # or write-back would run during the timing
    for name, loaded in tl.load(paths[OURS]).items():
        assert np.array_equal(loaded, arrays[name])
    return race({name: partial(LIBRARIES[name].load, paths[name]) for name in names}, rounds)


def save(folder: Path) -> Speed:
    arrays = one_tensor()
    plain = {"plain write": lambda: (folder / "plain").write_bytes(arrays["x"])}
    seconds = _race_saves(arrays, FOR_ONE, folder, 9, **plain)
    return Speed("one 256 MB tensor", seconds, ["NumPy .npy"], 0.95)


def load(folder: Path) -> Speed:
    seconds = _race_loads(one_tensor(), FOR_ONE, folder, 9)
    return Speed("one 256 MB tensor", seconds, ["NumPy .npy"], 1.1)


def save_many(folder: Path) -> Speed:
    seconds = _race_saves(many_tensors(), FOR_MANY, folder, 9)
    return Speed("15,000 float32 tensors of 2 x 300 x 20", seconds, ["safetensors"], 1.5)


def load_many(folder: Path) -> Speed:
    seconds = _race_loads(many_tensors(), FOR_MANY, folder, 5)
    return Speed("15,000 float32 tensors of 2 x 300 x 20", seconds, ["safetensors"], 2.5)


def slices(folder: Path) -> Speed:
    data = np.random.default_rng(0).random((250, 100, 2, 150), np.float32) * 100

    def as_tensors(name: str) -> None:
        library = LIBRARIES[name]
        s = library.wrap(data)
        for i in range(150):
            path = folder / f"{i}{library.suffix}"
            library.save((s[:, :, 0, i].unsqueeze(2), s[:, :, 1, i].long()), path)
            library.load(path)

    def as_npz() -> None:
        for i in range(150):
            path = folder / f"{i}.npz"
            np.savez(path, data[:, :, 0, i, None], data[:, :, 1, i].astype(np.int64))
            LIBRARIES["NumPy .npz"].load(path)

    clear = partial(_clear, folder)
    seconds = race({OURS: partial(as_tensors, OURS), "NumPy .npz": as_npz}, 9, clear)
    seconds |= race({"PyTorch": partial(as_tensors, "PyTorch")}, 1, clear)  # it writes 4.5 GB
    work = "save and load 150 pairs of slices of a 30 MB tensor, a file each"
    return Speed(work, seconds, ["NumPy .npz"], 2.5)


ROWS = {
    "save": save,
    "load": load,
    "save-many": save_many,
    "load-many": load_many,
    "slices": slices,
}
