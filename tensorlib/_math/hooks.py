"""What the extension calls, by these names, for the methods that it leaves to Python."""

from .._sharing.family import open_home_arena
from .._sharing.handles import reduce_to_handle
from .._views import chunk
from .diagonals import diag
from .elementwise import clip, isclose, nan_to_num_method, round
from .foreign import operate, to_array
from .indexing import gather, index_add_, masked_fill_
from .inspection import array_namespace, to_device
from .products import dot, matmul, matmul_in_place, outer
from .protocols import array_function, array_ufunc, arrow_array, with_numpys_keywords
from .searching import argpartition, partition_in_place, topk, unique_method
from .statistics import bincount, cumsum, median, reduce

__all__ = [
    "argpartition", "array_function", "array_namespace", "array_ufunc", "arrow_array", "bincount",
    "chunk", "clip", "cumsum", "diag", "dot", "gather", "index_add_", "isclose", "masked_fill_",
    "matmul", "matmul_in_place", "median", "nan_to_num_method", "open_home_arena", "operate",
    "outer", "partition_in_place", "reduce", "reduce_to_handle", "round", "to_array", "to_device",
    "topk", "unique_method", "with_numpys_keywords",
]  # fmt: skip
