"""Hands loaded tensors to NumPy, PyTorch or JAX."""

import sys
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from .._core import Tensor, TensorInfo
from . import trees
from .reducing import is_ragged_record

if TYPE_CHECKING:
    from .._ragged.container import Ragged

Framework = Literal["numpy", "torch", "jax"] | None


def converter(framework: Framework) -> Callable[[Tensor], Any] | None:
    if framework is None:
        return None
    if framework == "numpy":
        return Tensor.numpy
    if framework not in ("torch", "jax"):
        raise ValueError(f"framework is None, 'numpy', 'torch' or 'jax', not {framework!r}")
    __import__(framework)
    return to_jax if framework == "jax" else _to_torch


def _to_torch(t: Tensor) -> Any:
    torch = sys.modules.get("torch") or __import__("torch")
    capsule = t.__dlpack__(max_version=(1, 0))  # PyTorch takes it twice as fast as it takes t
    return torch.from_dlpack(capsule)


def convert_ragged(rows: "Ragged", framework: Framework) -> Any:
    """PyTorch has jagged tensors. The others have nothing like them."""
    return rows.to_torch() if framework == "torch" else rows


def only_in_ragged(tree: Any) -> set[TensorInfo]:
    """The tensors of a file's tree that are fields of a Ragged and nothing else."""
    uses: Counter[TensorInfo] = Counter()
    for _, node, is_repeat in trees.walk(tree):
        if type(node) is TensorInfo:
            uses[node] += 1
        elif is_ragged_record(node) and not is_repeat:
            uses.subtract(field for field in node.values() if type(field) is TensorInfo)
    return {info for info, count in uses.items() if not count}


def to_jax(t: Tensor, sharding: Any = None) -> Any:
    jax = __import__("jax")
    if (narrower := jax.dtypes.canonicalize_dtype(t.dtype)) != t.dtype:
        raise ValueError(
            f"JAX would cut {t.dtype} down to {narrower}. Set its option jax_enable_x64, or pass "
            "framework='numpy'"
        )
    return jax.device_put(t.numpy(), sharding)


def jax_key(data: Any, impl: Any) -> Any:
    return __import__("jax").random.wrap_key_data(data, impl=impl)
