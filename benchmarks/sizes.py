"""File sizes, extra memory and import time."""

import compileall
from pathlib import Path

import numpy as np
import torch
from harness import OURS, Size, run_script
from libraries import FOR_MANY, FOR_ONE, LIBRARIES, many_tensors, one_tensor

import tensorlib as tl

MIB = 1 << 20

# Prints how far resident memory rose during one statement, in a process that does nothing else.
PEAK_MEMORY = """
import sys
from pathlib import Path
from libraries import *

library, path = LIBRARIES[sys.argv[1]], Path(sys.argv[2])
{setup}
Path("/proc/self/clear_refs").write_text("5")  # resets the peak
before = resident("VmRSS:")
{statement}
print(resident("VmHWM:") - before)
"""

IMPORT_TIME = """
import time, numpy
start = time.perf_counter()
import {module}
print(time.perf_counter() - start)
"""


def _run(script: str, *arguments: object) -> float:
    return run_script(script, *arguments)[0]


def slice_size(folder: Path) -> Size:
    data = np.zeros(100_000)
    bare = {
        OURS: lambda path: tl.save(tl.from_numpy(data)[:1], path),
        "PyTorch": lambda path: torch.save(torch.from_numpy(data)[:1], path),
    }
    amounts: dict[str, float] = {}
    for name in FOR_ONE:
        path = LIBRARIES[name].write({"x": data[:1]}, folder)
        if name in bare:
            bare[name](path)
        amounts[name] = path.stat().st_size
    return Size("file for 1 float64 sliced out of 100,000", amounts, "B", 100)


def overhead(folder: Path) -> Size:
    arrays = many_tensors()
    payload = sum(array.nbytes for array in arrays.values())
    amounts = {
        name: (LIBRARIES[name].write(arrays, folder).stat().st_size - payload) / len(arrays)
        for name in [*FOR_MANY, "NumPy .npz"]
    }
    return Size("file overhead per named tensor, of 15,000", amounts, "B", 40)


def save_memory(folder: Path) -> Size:
    statement = "library.save({'x': x}, path)"
    layouts = ["", ".T", "[:, ::2]"]
    amounts = {}
    for name in (OURS, "NumPy .npy", "PyTorch"):  # safetensors takes only contiguous tensors
        setups = [f"x = library.wrap(np.ones((8192, 8192), 'f4')){view}" for view in layouts]
        scripts = [PEAK_MEMORY.format(setup=setup, statement=statement) for setup in setups]
        path = folder / f"a{LIBRARIES[name].suffix}"
        amounts[name] = max(_run(script, name, path) for script in scripts) / MIB
    work = "extra memory to save 256 MB: the most for contiguous, transposed and strided"
    return Size(work, amounts, "MiB", 32)


def load_memory(folder: Path) -> Size:
    script = PEAK_MEMORY.format(setup="", statement="loaded = library.load(path)")
    amounts = dict.fromkeys(FOR_MANY, 0.0)
    for arrays in (one_tensor(), many_tensors()):
        payload = sum(array.nbytes for array in arrays.values())
        for name in FOR_MANY:
            extra = _run(script, name, LIBRARIES[name].write(arrays, folder)) - payload
            amounts[name] = max(amounts[name], extra / MIB)
    work = "extra memory to load: the more for one 256 MB tensor and for 15,000 small ones"
    return Size(work, amounts, "MiB", 32 + 256 / 10)


def import_time(folder: Path) -> Size:
    compileall.compile_dir(Path(tl.__file__).parent, quiet=1)  # as pip does on installing
    modules = {OURS: "tensorlib", "PyTorch": "torch"}
    amounts = {
        name: 1000 * min(_run(IMPORT_TIME.format(module=module)) for _ in range(3))
        for name, module in modules.items()
    }
    return Size("import, after import numpy", amounts, "ms", 15)


ROWS = {
    "slice-size": slice_size,
    "overhead": overhead,
    "save-memory": save_memory,
    "load-memory": load_memory,
    "import": import_time,
}
