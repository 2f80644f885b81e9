"""Contestants for statements on arrays in memory: tensorlib, NumPy and PyTorch, on equal inputs."""

import re
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from race import OURS, Contestant

NUMPY, PYTORCH = "NumPy", "PyTorch"
IMPORTS = {
    OURS: "import numpy as np, numpy.random, tensorlib as tl, tensorlib as lib",
    NUMPY: "import numpy as np, numpy.random, numpy as lib",
    PYTORCH: "import numpy as np, numpy.random, torch, torch as lib, torch.nn.functional as F",
}
IMPORTS = {name: f"{imports}\nfrom operands import *" for name, imports in IMPORTS.items()}
WRAP = {OURS: "tl.from_numpy", NUMPY: "np.asarray", PYTORCH: "torch.from_numpy"}

Spellings = str | list[str]


def for_all(statement: str) -> dict[str, Spellings]:
    return dict.fromkeys(IMPORTS, statement)


def as_array(result: Any) -> np.ndarray:
    if "bfloat16" in str(getattr(result, "dtype", "")):
        result = result.float() if hasattr(result, "float") else result.astype(np.float32)
    return np.asarray(result)


def checksum(result: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(result))


def filled(shape: int | tuple[int, ...], dtype: str = "float32") -> np.ndarray:
    """Far quicker to make than random numbers. A prime period keeps the rows distinct."""
    period = np.random.default_rng(0).uniform(-1, 1, 4099)
    period = period - period.mean() if "float" in dtype else abs(period) * 100  # sums stay finite
    array = np.empty(shape, dtype)
    flat, rest = array.reshape(-1), array.size % len(period)
    flat[rest:].reshape(-1, len(period))[:] = period.astype(dtype)
    flat[:rest] = period[:rest]
    return array


def contestants(
    statements: Mapping[str, Spellings],
    inputs: Mapping[str, str],
    result: str = "",
    setup: str = "",
) -> dict[str, Contestant]:
    """One for each spelling of each library. In a statement, ``lib`` is the library's module.

    ``inputs`` has an expression for each operand, in which ``wrap`` turns a NumPy array into the
    library's own type. ``result`` names the function by which the results are compared.
    """
    found = {}
    for library, spellings in statements.items():
        several = not isinstance(spellings, str)
        for statement in spellings if several else [spellings]:
            lines = [f"wrap = {WRAP[library]}", setup]
            for name in sorted(inputs.keys() & set(re.findall(r"(?<![.\w])\w+", statement))):
                lines.append(f"rng = np.random.default_rng({list(inputs).index(name)})")
                lines.append(f"{name} = {inputs[name]}")
            found[f"{library} `{statement}`" if several else library] = Contestant(
                IMPORTS[library],
                statement,
                setup="\n".join(lines),
                result=result and f"{result}({statement})",
            )
    return found
