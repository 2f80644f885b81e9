"""Hands loaded tensors to NumPy, PyTorch or JAX."""

from collections.abc import Callable
from typing import Any, Literal

from .._core import Tensor

Framework = Literal["numpy", "torch", "jax"] | None


def converter(framework: Framework) -> Callable[[Tensor], Any] | None:
    if framework is None:
        return None
    if framework == "numpy":
        return Tensor.numpy
    if framework not in ("torch", "jax"):
        raise ValueError(f"framework is None, 'numpy', 'torch' or 'jax', not {framework!r}")
    library = __import__(framework)
    convert: Callable[[Tensor], Any] = to_jax if framework == "jax" else library.from_dlpack
    return convert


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
