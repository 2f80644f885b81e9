"""Saving and loading a Dask array, on Dask's threads."""

import shutil
from pathlib import Path

import dask.array as da
import numpy as np
from harness import OURS, Speed, Speeds, race

import tensorlib.dask


def dask_arrays(folder: Path) -> Speeds:
    data = np.random.default_rng(0).random((16_384, 8192), np.float32)
    x = da.from_array(data, (1024, 8192), name=False).persist()

    def save_both_to(place: Path) -> dict[str, object]:
        return {
            OURS: lambda: tensorlib.dask.save(x, place / "x.tl"),
            "Zarr": lambda: da.to_zarr(x, place / "x.zarr", compressors=None),
        }

    def clear() -> None:
        shutil.rmtree(folder / "new", ignore_errors=True)
        (folder / "new").mkdir()

    saving = race(save_both_to(folder / "new"), rounds=5, prepare=clear)
    clear()
    for save in save_both_to(folder).values():
        save()
    loads = {
        OURS: lambda: tensorlib.dask.load(folder / "x.tl"),
        "Zarr": lambda: da.from_zarr(folder / "x.zarr"),
    }
    for load in loads.values():
        np.testing.assert_array_equal(load().compute(), data)
    loading = race({name: lambda f=load: f().persist() for name, load in loads.items()}, rounds=5)
    parts = [Speed("save", saving, ["Zarr"], 1.2), Speed("load", loading, ["Zarr"], 1.2)]
    return Speeds("a Dask array of 512 MiB in 16 chunks, uncompressed", parts, 1.2)


ROWS = {"dask": dask_arrays}
