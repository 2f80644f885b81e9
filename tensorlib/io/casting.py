"""Which of a file's tensors ``dtype=`` casts: the floating ones, unless they are quantised."""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from .. import _core
from .._core import TensorInfo
from .._dtypes import is_from_ml_dtypes, is_storage_only
from . import quantized, trees
from .records import Record

# The names are those of GPTQ, AWQ, HQQ, MLX, bitsandbytes and the float8 checkpoints.
_SCALE = re.compile(r"scale|^SCB$")
_OFFSET = re.compile(r"zero|^biases$")
_ACTIVATION_SCALE = re.compile(r"(?:q|k|v|kv|prob|input|output)_scale")
_LONGEST_STEP = 200

_Layer = list[tuple[str, Any]]  # each tensor, with the last part of its dotted name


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
    """Quantised weights mean nothing without their scales, so neither is among these.

    Most files do not mark them, so they are told by their dtypes and names, layer by layer.
    """
    layers: dict[str, _Layer] = defaultdict(list)
    kept: set[TensorInfo] = set()
    for path, node, _ in trees.walk(tree):
        is_quantized = quantized.is_quantized(node) or quantized.is_packed(node)
        if is_quantized or type(node) is TensorInfo:
            layer, _, name = ".".join(map(_step, path)).rpartition(".")
            layers[layer].append((name, node))
        if is_quantized or (isinstance(node, Record) and node.type_name == "torch.ScriptObject"):
            kept.update(n for _, n, _ in trees.walk(node) if type(n) is TensorInfo)
    for layer, members in layers.items():
        kept.update(n for n in _quantized(layer, members, layers) if type(n) is TensorInfo)
    infos = [(n, i) for members in layers.values() for n, i in members if type(i) is TensorInfo]
    if kept:  # these lie beside no weight
        kept.update(info for name, info in infos if _ACTIVATION_SCALE.fullmatch(name))
    kept.update(info for name, info in infos if name == "step" and not info.shape)  # a count
    floating = {info for _, info in infos if is_floating(info.dtype)}
    return {info for info in floating - kept if info.dtype.name != "float8_e8m0fnu"}


def _quantized(layer: str, members: _Layer, layers: dict[str, _Layer]) -> list[Any]:
    """Those members that are quantised weights, or that are needed to read them."""
    nodes = [node for _, node in members]
    # PyTorch's quantised kernels take even a bias only as float32.
    if "_packed_params" in layer or any(map(quantized.is_quantized, nodes)):
        return nodes
    # bitsandbytes keeps the statistics of "weight" under "weight.absmax" and the like.
    if any(name in ("absmax", "quant_map") for name, _ in members):
        parent, _, weight = layer.rpartition(".")
        return nodes + [node for name, node in layers.get(parent, ()) if name == weight]
    scales = [node for name, node in members if _SCALE.search(name)]
    weights = [node for name, node in members if not _SCALE.search(name) and _is_narrow(node)]
    has_zero_point = any(name.endswith("zero_point") for name, _ in members)
    if scales and (weights or has_zero_point):
        return scales + weights + [node for name, node in members if _OFFSET.search(name)]
    return []


def _is_narrow(node: Any) -> bool:
    """True of what may be quantised weights. Wide integers may have several packed into each."""
    if type(node) is not TensorInfo:
        return True
    return is_storage_only(node.dtype) or (node.dtype.kind in "iu" and len(node.shape) > 0)


def _step(key: Any) -> str:
    return key[-_LONGEST_STEP:] if type(key) is str else trees.brief(key)
