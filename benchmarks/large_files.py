"""Reading parts of files, cold files, compression, and files of very many tensors."""

import os
from functools import partial
from pathlib import Path

import h5py
import limits
import numpy as np
import once
import safetensors
import safetensors.numpy
import safetensors.torch
import ztensor.numpy
from harness import OURS, Size, Speed, Speeds, clear, duration, race, race_reads, run_script, warm
from huggingface_hub import hf_hub_download
from libraries import LIBRARIES, many_tensors, one_tensor

import tensorlib as tl

# Real float32 weights, whose low bits are as random as training leaves them.
MODEL = "distilbert/distilgpt2"
COLD_MODEL = "openai-community/gpt2"

SCALING = """
import sys, time, tensorlib as tl

count, path, t = int(sys.argv[1]), sys.argv[2], tl.ones(4)
before, start = resident("VmHWM:"), time.perf_counter()
with tl.Writer(path) as writer:
    for i in range(count):
        writer[f"t{i}"] = t
with tl.open(path) as f:
    f[f"t{count - 1}"].read()
tl.save(tl.load(path), path + ".copy")
print(time.perf_counter() - start, resident("VmHWM:") - before)
"""


def load_mapped(folder: Path) -> Speed:
    loaders = {
        OURS: partial(tl.load, mmap=True),
        "safetensors": safetensors.torch.load_file,
        "ztensor": ztensor.numpy.load_file,
    }
    paths = {name: LIBRARIES[name].write(one_tensor(), folder) for name in loaders}

    def touch_every_page(name: str) -> float:
        return np.asarray(loaders[name](paths[name])["x"])[::1024].sum()

    calls = {name: partial(touch_every_page, name) for name in loaders}
    seconds = race_reads(calls | limits.mapping(paths[OURS]), 15, folder)
    return Speed("map one 256 MB tensor, one read per page", seconds, ["safetensors"], 0.9)


def open_one(folder: Path) -> Speed:
    arrays, last = many_tensors(), "t14999"  # the last key is the slowest to find

    def ours(path: str) -> tl.Tensor:
        with tl.open(path) as f:
            return f[last].read()

    def with_safetensors(path: str) -> np.ndarray:
        with safetensors.safe_open(path, "numpy") as f:
            return f.get_tensor(last)

    def with_ztensor(path: str) -> np.ndarray:
        with ztensor.open(path) as f:
            return np.from_dlpack(f[last]).copy()

    readers = {OURS: ours, "safetensors": with_safetensors, "ztensor": with_ztensor}
    calls = {n: partial(f, str(LIBRARIES[n].write(arrays, folder))) for n, f in readers.items()}
    assert all(np.array_equal(call(), arrays[last]) for call in calls.values())
    seconds = race_reads(calls, 15, folder)
    return Speed("open a file of 15,000 tensors, read one", seconds, ["safetensors"], 10)


def random_rows(folder: Path) -> Speeds:
    rng = np.random.default_rng(0)
    data = rng.random((250_000, 1000), np.float32)
    tl.save({"x": data}, folder / "a.tl")
    np.save(folder / "a.npy", data)
    with h5py.File(folder / "a.h5", "w") as f:
        f["x"] = data
    os.sync()
    # Each round has new rows, and in a virtual machine a page's first touch can be slow.
    for path in folder.iterdir():
        path.read_bytes()
    rows = np.empty(1000, np.int64)

    def draw() -> None:
        rows[:] = np.sort(rng.choice(len(data), len(rows), replace=False))  # h5py needs them sorted
        warm(folder)

    with tl.open(folder / "a.tl") as ours, h5py.File(folder / "a.h5") as hdf5:
        lazy, dataset, mapped = ours["x"], hdf5["x"], np.load(folder / "a.npy", mmap_mode="r")
        draw()
        assert np.array_equal(lazy[rows], data[rows])
        calls = {
            OURS: lambda: lazy[rows],
            "h5py": lambda: dataset[rows],
            "h5py, row by row": lambda: np.stack([dataset[row] for row in rows.tolist()]),
            "NumPy mmap": lambda: mapped[rows],
        }
        seconds = race(calls, 15, prepare=draw)
    work = "1,000 random rows of 1,000 float32 out of a 1 GB file"
    with_h5py = Speed("against h5py", seconds, ["h5py", "h5py, row by row"], 2)
    with_mapping = Speed("against a mapping, which verifies nothing", seconds, ["NumPy mmap"], 0.6)
    return Speeds(work, [with_h5py, with_mapping])


def _forget(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def load_cold(folder: Path) -> Speeds:
    gpt2 = safetensors.numpy.load_file(hf_hub_download(COLD_MODEL, "model.safetensors"))
    speeds = []
    for work, arrays, numpy in [
        ("256 MB", one_tensor(), "NumPy .npy"),
        ("GPT-2", gpt2, "NumPy .npz"),
    ]:
        writers = [OURS, numpy, "PyTorch", "safetensors"]
        paths = {name: LIBRARIES[name].write(arrays, folder) for name in writers}
        paths |= dict.fromkeys(["safetensors, mapped", "Run:ai"], paths["safetensors"])
        speeds.append(Speed(work, once.race_loads(paths, _forget), list(paths)[1:], 1.0))
        clear(folder)
    return Speeds("load from a cold page cache, in a fresh process", speeds)


def _compression(folder: Path, dtype: str, ceiling: float) -> Size:
    arrays = safetensors.numpy.load_file(hf_hub_download(MODEL, "model.safetensors"))
    # Its attention masks are constants, not weights, and would flatter the result.
    weights = {k: tl.asarray(a, dtype) for k, a in arrays.items() if not k.endswith(".attn.bias")}
    nbytes = sum(t.nbytes for t in weights.values())
    ours, npz = folder / "a.tl", folder / "a.npz"
    as_bits = {name: t.view(f"u{t.itemsize}").numpy() for name, t in weights.items()}
    save = partial(tl.save, weights, ours, compression="zstd")
    seconds = race({"save": save}, 3, prepare=partial(ours.unlink, missing_ok=True))
    seconds |= race({"load": partial(tl.load, ours)}, 3)
    seconds |= race({"savez_compressed": partial(np.savez_compressed, npz, **as_bits)}, 1)
    seconds |= race({"its load": partial(LIBRARIES["NumPy .npz"].load, npz)}, 1)
    times = ", ".join(f"{name} {duration(s)}" for name, s in seconds.items())
    amounts = {OURS: ours.stat().st_size, "NumPy .npz": npz.stat().st_size}
    amounts = {name: 100 * size / nbytes for name, size in amounts.items()}
    return Size(f"{MODEL} as {dtype}, {nbytes / 1e6:.0f} MB: {times}", amounts, "%", ceiling)


def scaling(folder: Path) -> Size:
    few, many = (
        min(run_script(SCALING, count, folder / f"{count}-{turn}") for turn in range(2))
        for count in (10**5, 10**6)
    )
    work = (
        "Writer, open, load and save, from 100,000 tensors to 1,000,000: "
        f"{few[0]:.1f} to {many[0]:.1f} s, {few[1] / 1e6:.0f} to {many[1] / 1e6:.0f} MB"
    )
    return Size(work, {OURS: max(many[0] / few[0], many[1] / few[1])}, "times as much", 13)


ROWS = {
    "load-mapped": load_mapped,
    "open-one": open_one,
    "random-rows": random_rows,
    "load-cold": load_cold,
    "zstd-float32": partial(_compression, dtype="float32", ceiling=86),
    "zstd-bfloat16": partial(_compression, dtype="bfloat16", ceiling=70),
    "scaling": scaling,
}
