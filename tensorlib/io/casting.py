"""Which of a file's tensors ``dtype=`` casts: the floating ones, unless they are quantised."""

from collections import defaultdict
from typing import Any

import numpy as np

from .. import _core
from .._core import TensorInfo
from .._dtypes import is_from_ml_dtypes
from . import trees


def is_floating(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or is_from_ml_dtypes(dtype)


def floating_dtype(given: Any) -> np.dtype[Any]:
    """Takes PyTorch's dtypes too."""
    is_torchs = type(given).__module__ == "torch"
    dtype = _core.dtype(str(given).removeprefix("torch.") if is_torchs else given)
    if not is_floating(dtype):
        raise TypeError(f"dtype casts floating tensors to another floating dtype, not to {dtype}")
    return dtype


def to_cast(tree: Any) -> set[TensorInfo]:
    """Quantised weights mean nothing without their scales, so neither is among these."""
    floating, layers = set(), defaultdict(list)
    for path, node, _ in trees.walk(tree):
        if type(node) is TensorInfo:
            if is_floating(node.dtype):
                floating.add(node)
            if path and type(path[-1]) is str:
                layer, _, name = path[-1].rpartition(".")
                layers[*map(id, path[:-1]), layer].append((name, node))
    for layer in layers.values():
        if any(info.dtype.itemsize == 1 and info.dtype.kind != "b" for _, info in layer):
            if any("scale" in name for name, _ in layer):
                floating -= {i for name, i in layer if "scale" in name or i.dtype.itemsize == 1}
    return floating
