"""What the extension calls, by these names, for the methods that it leaves to Python."""

from .diagonals import diag
from .elementwise import clip, isclose, nan_to_num_method, round
from .foreign import operate, to_array
from .indexing import gather, index_add_, masked_fill_
from .inspection import array_namespace, to_device
from .products import matmul_in_place, matmul_with_keywords, outer
from .protocols import arrow_array, with_numpys_keywords
from .searching import argpartition, partition_in_place, topk, unique_method
from .statistics import bincount, cumprod, cumsum, median, reduce

__all__ = [
    "argpartition", "array_namespace", "arrow_array", "bincount",
    "clip", "cumprod", "cumsum", "diag", "gather", "index_add_", "isclose", "masked_fill_",
    "matmul_in_place", "matmul_with_keywords", "median", "nan_to_num_method", "operate",
    "outer", "partition_in_place", "reduce", "round", "to_array", "to_device",
    "topk", "unique_method", "with_numpys_keywords",
]  # fmt: skip
