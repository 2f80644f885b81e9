"""NumPy-like tensors that are fast and safe to reshape, exchange, save and load."""

from typing import TYPE_CHECKING, Any

import numpy as _np

from ._core import _from_pickle as _from_pickle  # stored pickles look it up here
from ._core import make_immortal as _make_immortal
from . import _fork as _fork  # which registers itself
from ._config import __version__, show_config
from ._core import (
    CopyError, CopyWarning, FormatError, Tensor, abs, acos, acosh, add, all, any, argmax, argmin,
    asarray, asin, asinh, atan, atan2, atanh, bitwise_and, bitwise_invert, bitwise_left_shift,
    bitwise_or, bitwise_right_shift, bitwise_xor, broadcast_to, cat, ceil, concat, conj, copysign,
    cos, cosh, divide, empty, empty_cache, equal, exp, expm1, floor, floor_divide, from_dlpack,
    from_numpy, frombuffer, full, get_num_threads, greater, greater_equal, hypot, index_select,
    isfinite, isinf, isnan, less, less_equal, log, log10, log1p, log2, logaddexp, logical_and,
    logical_not, logical_or, logical_xor, max, maximum, mean, memory_stats, min, minimum, multiply,
    negative, nextafter, not_equal, ones, positive, pow, prod, reciprocal, remainder,
    set_cache_limit, set_num_threads, sign, signbit, sin, sinh, sqrt, square, stack, std, subtract,
    sum, take, tan, tanh, tensor, trunc, var, zeros,
)  # fmt: skip
from ._core import (
    arange, array_split, broadcast_shapes, chunk, empty_like, expand_dims, eye, full_like, matmul,
    moveaxis, ones_like, result_type, split, unstack, zeros_like,
)  # fmt: skip
from .io.records import Record
from ._random import rand, rand_like, randint, randint_like, randn, randn_like, randperm
from ._seeds import get_rng_state, manual_seed, set_rng_state
from .io.saving import dumps, save

_make_immortal(globals())  # or each `tl.name` would write to one count, where there is no GIL

e = _np.e
inf = _np.inf
nan = _np.nan
pi = _np.pi
newaxis = None

# NumPy's spellings
absolute = abs
amax = max
amin = min
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
array = tensor
concatenate = concat
conjugate = conj
invert = bitwise_not = bitwise_invert
left_shift = bitwise_left_shift
mod = remainder
power = pow
right_shift = bitwise_right_shift
true_divide = divide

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

# save is not among these: it must work while the interpreter shuts down.
if TYPE_CHECKING:
    from . import fft, linalg
    from ._creation import linspace
    from ._guard import copy_guard
    from ._math.diagonals import diag, tril, triu
    from ._math.dtypes import astype, can_cast, finfo, iinfo, isdtype
    from ._math.elementwise import (
        allclose, array_equal, clip, imag, isclose, nan_to_num, real, round,
    )  # fmt: skip
    from ._math.indexing import copyto, gather, put_along_axis, take_along_axis
    from ._math.inspection import __array_api_version__, __array_namespace_info__
    from ._math.manipulation import (
        ascontiguousarray, broadcast_arrays, column_stack, flip, hstack,
        matrix_transpose, permute_dims, reshape, squeeze, transpose, vstack,
    )  # fmt: skip
    from ._math.padding import pad
    from ._math.products import einsum, outer, tensordot, vecdot
    from ._math.repeating import meshgrid, repeat, roll, tile
    from ._math.searching import (
        argpartition, argsort, count_nonzero, isin, nonzero, partition, searchsorted, sort, topk,
        unique, unique_all, unique_counts, unique_inverse, unique_values, where,
    )  # fmt: skip
    from ._math.statistics import (
        bincount, cumprod, cumsum, cumulative_prod, cumulative_sum, diff, median,
    )  # fmt: skip
    from ._ragged.building import ragged
    from ._ragged.container import Ragged
    from ._ragged.packing import Packed, pack
    from ._shared import shared
    from ._views import shares_memory
    from .checkpoints.background import save_async
    from .checkpoints.numbered import Checkpoints
    from .data.batches import Batches, batches
    from .io.csv.reading import CsvLayout, read_csv, sniff_csv
    from .io.lazy import LazyTensor
    from .io.lazy_ragged import LazyRagged
    from .io.loading import load, loads, verify
    from .io.reader import Reader, open
    from .io.writer import Writer

    bfloat16: _np.dtype[Any]
    float8_e4m3fn: _np.dtype[Any]
    float8_e4m3fnuz: _np.dtype[Any]
    float8_e5m2: _np.dtype[Any]
    float8_e5m2fnuz: _np.dtype[Any]
    float8_e8m0fnu: _np.dtype[Any]
else:
    _NAMES_IN = {
        "._creation": "linspace",
        "._guard": "copy_guard",
        "._math.diagonals": "diag tril triu",
        "._math.dtypes": "astype can_cast finfo iinfo isdtype",
        "._math.elementwise": "allclose array_equal clip imag isclose nan_to_num real round",
        "._math.indexing": "copyto gather put_along_axis take_along_axis",
        "._math.inspection": "__array_api_version__ __array_namespace_info__",
        "._math.manipulation": "ascontiguousarray broadcast_arrays column_stack flip hstack "
        "matrix_transpose permute_dims reshape squeeze transpose vstack",
        "._math.padding": "pad",
        "._math.products": "einsum outer tensordot vecdot",
        "._math.repeating": "meshgrid repeat roll tile",
        "._math.searching": "argpartition argsort count_nonzero isin nonzero partition "
        "searchsorted sort topk unique unique_all unique_counts "
        "unique_inverse unique_values where",
        "._math.statistics": "bincount cumprod cumsum cumulative_prod cumulative_sum diff median",
        "._ragged.building": "ragged",
        "._ragged.container": "Ragged",
        "._ragged.packing": "Packed pack",
        "._shared": "shared",
        "._views": "shares_memory",
        ".checkpoints.background": "save_async",
        ".checkpoints.numbered": "Checkpoints",
        ".data.batches": "Batches batches",
        ".io.csv.reading": "CsvLayout read_csv sniff_csv",
        ".io.lazy": "LazyTensor",
        ".io.lazy_ragged": "LazyRagged",
        ".io.loading": "load loads verify",
        ".io.reader": "Reader open",
        ".io.writer": "Writer",
    }

    def __getattr__(name: str) -> Any:
        """The names above are loaded on first use, so that importing the package stays quick."""
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module 'tensorlib' has no attribute {name!r}{_advice(name)}")
        if name in ("fft", "linalg"):
            return import_module(f".{name}", __name__)
        for home, names in _NAMES_IN.items():
            if name in names.split():
                return globals().setdefault(name, getattr(import_module(home, __name__), name))
        return globals().setdefault(name, import_module("._dtypes", __name__).named(name))

    def _advice(name: str) -> str:
        if name in ("convert", "info"):
            return f". It is a command: tensorlib {name} --help"
        if name in ("dask", "torch"):
            return f". Import tensorlib.{name} first"
        is_numpys = name[:1] != "_" and type(vars(_np).get(name)) in (type(_np.sum), _np.ufunc)
        return f". numpy.{name} takes tensors" if is_numpys else ""

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Batches", "get_rng_state", "set_rng_state",
    "Checkpoints", "CopyError", "CopyWarning", "CsvLayout", "FormatError", "LazyTensor", "Reader",
    "Record", "Tensor", "Writer", "__array_api_version__", "__array_namespace_info__",
    "__version__", "abs", "absolute", "acos", "acosh", "add", "all", "allclose", "amax", "amin",
    "any", "arange", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "argmax", "argmin", "argsort", "array", "array_equal", "asarray", "asin", "asinh", "astype",
    "atan", "atan2", "atanh", "batches", "bfloat16", "bitwise_and", "bitwise_invert",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "bool",
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "can_cast", "cat", "ceil", "clip",
    "complex128", "complex64", "concat", "concatenate", "conj", "conjugate", "copy_guard",
    "copysign", "cos", "cosh", "count_nonzero", "cumprod", "cumsum", "cumulative_prod",
    "cumulative_sum", "diff", "divide", "double", "dumps", "e", "empty", "empty_cache",
    "empty_like", "equal", "exp", "expand_dims", "expm1", "eye", "fft", "finfo", "flip", "float16",
    "float32", "float64", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz",
    "float8_e8m0fnu", "floor", "floor_divide", "from_dlpack", "from_numpy", "frombuffer", "full",
    "full_like", "get_num_threads", "greater", "greater_equal", "half", "hypot", "iinfo", "imag",
    "index_select", "inf", "int16", "int32", "int64", "int8", "invert", "isdtype", "isfinite",
    "isin", "isinf", "isnan", "left_shift", "less", "less_equal", "linalg", "linspace", "load",
    "loads", "log", "log10", "log1p", "log2", "logaddexp", "logical_and", "logical_not",
    "logical_or", "logical_xor", "long", "manual_seed", "matmul", "matrix_transpose", "max",
    "maximum", "mean", "memory_stats", "meshgrid", "min", "minimum", "mod", "moveaxis", "multiply",
    "nan", "negative", "newaxis", "nextafter", "nonzero", "not_equal", "ones", "ones_like", "open",
    "permute_dims", "pi", "positive", "pow", "power", "prod", "rand", "rand_like", "randint",
    "randint_like", "randn", "randn_like", "randperm", "read_csv", "real", "reciprocal",
    "remainder", "repeat", "reshape", "result_type", "right_shift", "roll", "round", "save",
    "save_async", "searchsorted", "set_cache_limit", "set_num_threads", "shares_memory",
    "show_config", "sign", "signbit", "sin", "sinh", "sniff_csv", "sort", "split", "sqrt", "square",
    "squeeze", "stack", "std", "subtract", "sum", "take", "take_along_axis", "tan", "tanh",
    "tensor", "tensordot", "tile", "transpose", "tril", "triu", "true_divide", "trunc", "uint16",
    "uint32", "uint64", "uint8", "unique_all", "unique_counts", "unique_inverse", "unique_values",
    "unstack", "var", "vecdot", "verify", "where", "zeros", "zeros_like",
    "LazyRagged", "Packed", "Ragged", "pack", "ragged", "shared",
    "argpartition", "array_split", "ascontiguousarray", "bincount", "chunk", "column_stack",
    "copyto", "diag", "einsum", "gather", "hstack", "isclose", "median", "nan_to_num", "outer",
    "pad", "partition", "put_along_axis", "topk", "unique", "vstack",
]  # fmt: skip
