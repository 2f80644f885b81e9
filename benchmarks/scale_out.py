"""Saving and loading a Dask array, on Dask's threads."""

from collections.abc import Iterator
from pathlib import Path

from race import OURS, Contestant
from results import Point, timed

IMPORTS = "import dask.array as da\nfrom libraries import *\nfrom operands import *"
SETUP = "x = da.from_array(filled((16_384, 8192)), (1024, 8192), name=False).persist()"
# The imports, the save and the load.
WAYS = {
    OURS: ("from tensorlib.dask import load, save", "save(x, path)", "load(path)"),
    "Zarr": ("import zarr", "da.to_zarr(x, path, compressors=None)", "da.from_zarr(path)"),
}


def dask_arrays(folder: Path) -> Iterator[Point]:
    saves, loads = {}, {}
    for name, (imports, save, load) in WAYS.items():
        setup = f"{imports}\n{SETUP}\npath = {str(folder / name)!r}\n"
        clearing = f"clear({str(folder)!r})"
        saves[name] = Contestant(IMPORTS, save, setup, clearing)
        setup += f"path += '.to-load'\n{save}\nos.sync()"
        result = f"checksum({load}.compute())"
        loads[name] = Contestant(IMPORTS, f"{load}.persist()", setup, "warm(path)", result)
    yield timed("Save a Dask array of 512 MiB in 16 chunks, uncompressed", saves, 1.2, rounds=5)
    yield timed("Load it", loads, 1.2, rounds=5)


ROWS = {"dask": dask_arrays}
