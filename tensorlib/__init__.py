"""NumPy-like tensors that are fast and safe to reshape, exchange, save and load."""

from typing import TYPE_CHECKING, Any

import numpy as _np

from . import _core
from ._batches import batches
from ._config import __version__, show_config
from ._core import (
    CopyError,
    CopyWarning,
    FormatError,
    Tensor,
    asarray,
    broadcast_to,
    cat,
    concat,
    empty,
    empty_cache,
    from_dlpack,
    from_numpy,
    frombuffer,
    full,
    get_num_threads,
    index_select,
    memory_stats,
    ones,
    set_cache_limit,
    set_num_threads,
    stack,
    take,
    tensor,
    zeros,
)
from ._core import _from_pickle as _from_pickle  # stored pickles look it up here
from ._creation import arange, empty_like, eye, full_like, linspace, ones_like, zeros_like
from ._guard import copy_guard
from ._random import (
    manual_seed,
    rand,
    rand_like,
    randint,
    randint_like,
    randn,
    randn_like,
    randperm,
)
from ._views import expand_dims, moveaxis, shares_memory, split, unstack
from .io.lazy import LazyTensor
from .io.loading import load, loads, verify
from .io.reader import Reader, open
from .io.saving import Writer, dumps, save

array = tensor
concatenate = concat

bool = _np.dtype(_np.bool)
int8 = _np.dtype(_np.int8)
int16 = _np.dtype(_np.int16)
int32 = _np.dtype(_np.int32)
int64 = long = _np.dtype(_np.int64)
uint8 = _np.dtype(_np.uint8)
uint16 = _np.dtype(_np.uint16)
uint32 = _np.dtype(_np.uint32)
uint64 = _np.dtype(_np.uint64)
float16 = half = _np.dtype(_np.float16)
float32 = _np.dtype(_np.float32)
float64 = double = _np.dtype(_np.float64)
complex64 = _np.dtype(_np.complex64)
complex128 = _np.dtype(_np.complex128)

if TYPE_CHECKING:
    bfloat16: _np.dtype[Any]
    float8_e4m3fn: _np.dtype[Any]
    float8_e5m2: _np.dtype[Any]
else:

    def __getattr__(name: str) -> _np.dtype[Any]:
        # These three import ml_dtypes, which takes longer than importing all the rest.
        if name in ("bfloat16", "float8_e4m3fn", "float8_e5m2"):
            return globals().setdefault(name, _core.dtype(name))
        raise AttributeError(f"module 'tensorlib' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "CopyError",
    "CopyWarning",
    "FormatError",
    "LazyTensor",
    "Reader",
    "Tensor",
    "Writer",
    "__version__",
    "arange",
    "array",
    "asarray",
    "batches",
    "bfloat16",
    "bool",
    "broadcast_to",
    "cat",
    "complex64",
    "complex128",
    "concat",
    "concatenate",
    "copy_guard",
    "double",
    "dumps",
    "empty",
    "empty_cache",
    "empty_like",
    "expand_dims",
    "eye",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "from_numpy",
    "frombuffer",
    "full",
    "full_like",
    "get_num_threads",
    "half",
    "index_select",
    "int8",
    "int16",
    "int32",
    "int64",
    "linspace",
    "load",
    "loads",
    "long",
    "manual_seed",
    "memory_stats",
    "moveaxis",
    "ones",
    "ones_like",
    "open",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
    "save",
    "set_cache_limit",
    "set_num_threads",
    "shares_memory",
    "show_config",
    "split",
    "stack",
    "take",
    "tensor",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unstack",
    "verify",
    "zeros",
    "zeros_like",
]  # fmt: skip
