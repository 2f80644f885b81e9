"""What the extension calls, by these names, for the methods that it leaves to Python."""

from .._sharing.family import open_home_arena
from .._sharing.handles import reduce_to_handle
from .elementwise import clip, round
from .foreign import operate, to_array
from .inspection import array_namespace, to_device
from .products import dot, matmul, matmul_in_place
from .protocols import array_function, array_ufunc, arrow_array, with_numpys_keywords
from .statistics import cumsum, reduce

__all__ = [
    "array_function", "array_namespace", "array_ufunc", "arrow_array", "clip", "cumsum", "dot",
    "matmul", "matmul_in_place", "open_home_arena", "operate", "reduce", "reduce_to_handle",
    "round", "to_array", "to_device", "with_numpys_keywords",
]  # fmt: skip
