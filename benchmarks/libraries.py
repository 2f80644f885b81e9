"""How each library saves and loads, and the data and files that the rows share."""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from operands import IMPORTS, NUMPY, PYTORCH, WRAP, filled
from race import OURS, Contestant, evaluate

Arrays = dict[str, np.ndarray]


class Library(NamedTuple):
    """``base`` is the library whose arrays it takes. Statements can use ``path`` and ``data``."""

    suffix: str
    base: str
    imports: str
    load: str
    save: str = ""


NPY, NPZ, SAFETENSORS = "`.npy`", "`.npz`", "safetensors"
MAPPED, CLONED = "safetensors' mapping", "safetensors' mapping, cloned"
PREAD = "safetensors with `pread`"
FROM_SAFETENSORS = "from safetensors.torch import load_file"
LIBRARIES = {
    OURS: Library(
        ".tl", OURS, "from tensorlib import load, save", "load(path)", "save(data, path)"
    ),
    NPY: Library(".npy", NUMPY, "", "np.load(path)", "np.save(path, *data.values())"),
    NPZ: Library(".npz", NUMPY, "import zipfile", "dict(np.load(path))", "np.savez(path, **data)"),
    PYTORCH: Library(".pt", PYTORCH, "", "torch.load(path)", "torch.save(data, path)"),
    SAFETENSORS: Library(
        ".safetensors",
        NUMPY,
        "from safetensors.numpy import load_file, save_file",
        "load_file(path)",
        "save_file(data, path)",
    ),
    PREAD: Library(
        ".safetensors",
        NUMPY,
        "from safetensors.numpy import load_file",
        "load_file(path, backend='pread')",
    ),
    MAPPED: Library(".safetensors", PYTORCH, FROM_SAFETENSORS, "touched(load_file(path))"),
    CLONED: Library(
        ".safetensors",
        PYTORCH,
        FROM_SAFETENSORS,
        "{key: t.clone() for key, t in load_file(path).items()}",
    ),
    "ztensor": Library(
        ".zt",
        NUMPY,
        "from ztensor.numpy import load_file, save_file",
        "load_file(path, copy=True)",
        "save_file(data, path)",
    ),
    "Run:ai": Library(
        ".safetensors",
        PYTORCH,
        "from runai_model_streamer import SafetensorsStreamer",
        "streamed(SafetensorsStreamer(), path)",
    ),
}
FOR_MANY = [OURS, SAFETENSORS, PYTORCH, "ztensor"]
FOR_ONE = [*FOR_MANY, NPY]
OTHER_LOADERS = [PREAD, CLONED]  # safetensors' other ways to a copy in memory

# Expressions for the data.
ONE, MANY, GPT2 = "{'x': filled(1 << 26)}", "many_tensors()", "weights('openai-community/gpt2')"
ONE_BYTES, MANY_BYTES = 1 << 28, 15_000 * 2 * 300 * 20 * 4

# A virtual machine gives free memory back to its host, and would fetch it during the timing.
FETCH_MEMORY = "np.ones(1 << 30, np.uint8)"


def many_tensors() -> Arrays:
    """No two are equal, or ztensor would store them once."""
    first = filled((2, 300, 20))
    return {f"t{i}": first + i for i in range(15_000)}


def weights(model: str) -> Arrays:
    """Without its attention masks, which are constants that the model makes itself."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    arrays = load_file(hf_hub_download(model, "model.safetensors"))
    return {key: array for key, array in arrays.items() if not key.endswith(".attn.bias")}


def touched(tensors: Mapping[str, Any]) -> Mapping[str, Any]:
    """Reads a byte of each page, since a mapping alone reads nothing."""
    for t in tensors.values():
        np.asarray(t).ravel().view("u1")[::4096].max()
    return tensors


def streamed(streamer: Any, path: str) -> dict[str, Any]:
    with streamer:
        streamer.stream_file(path)
        return dict(streamer.get_tensors())


def assert_holds(loaded: Any, arrays: Arrays) -> None:
    for key, array in arrays.items():
        assert np.array_equal(loaded[key] if isinstance(loaded, dict) else loaded, array), key


def clear(folder: str) -> None:
    for path in Path(folder).iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def warm(place: str) -> None:
    """Brings a file or a folder into the page cache: a system may evict idle pages in seconds."""
    for path in filter(Path.is_file, [Path(place), *Path(place).rglob("*")]):
        with open(os.devnull, "wb") as nowhere, path.open("rb") as file:
            while os.sendfile(nowhere.fileno(), file.fileno(), None, 1 << 30):
                pass


def forget(path: str) -> None:
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def using(name: str, path: Path | str, statement: str, setup: str = "", **more: str) -> Contestant:
    """A contestant that has this library, this module's names, ``wrap`` and ``path``."""
    library = LIBRARIES[name]
    lines = [library.imports, f"wrap, path = {WRAP[library.base]}, {str(path)!r}", setup]
    imports = IMPORTS[library.base]
    return Contestant(imports, statement, "\n".join(["from libraries import *", *lines]), **more)


def saver(name: str, data: str, path: Path, setup: str = "") -> Contestant:
    """Each call saves to a new file, in a folder that it first empties."""
    setup = f"data = {{key: wrap(array) for key, array in {data}.items()}}\n{setup}"
    return using(name, path, LIBRARIES[name].save, setup, prepare="clear(os.path.dirname(path))")


def savers(names: list[str], data: str, folder: Path) -> dict[str, Contestant]:
    return {name: saver(name, data, folder / f"a{LIBRARIES[name].suffix}") for name in names}


def write(data: str, suffix: str, parent: Path | str) -> str:
    """Has the format's own library write a file, and returns its path."""
    name = next(name for name, library in LIBRARIES.items() if library.suffix == suffix)
    path = Path(tempfile.mkdtemp(dir=parent), f"data{suffix}")
    evaluate(saver(name, data, path))
    os.sync()  # or write-back would run during the timing
    return str(path)


@cache
def _shared_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


@cache
def stored(data: str, suffix: str) -> str:
    """The same, once for all rows. They only read it."""
    return write(data, suffix, _shared_folder().name)


def loaders(
    names: list[str], data: str, suffix: str = "", before: Callable[[str], None] = warm
) -> dict[str, Contestant]:
    """For one load in a fresh process, each of its own format unless ``suffix`` names one."""
    found = {}
    for name in names:
        load = LIBRARIES[name].load
        found[name] = using(
            name,
            stored(data, suffix or LIBRARIES[name].suffix),
            f"loaded = {load}",
            FETCH_MEMORY,
            prepare=f"{before.__name__}(path)",
            result=f"assert_holds({load}, {data})" if name == OURS else "",
        )
    return found
