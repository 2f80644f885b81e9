"""convert --dtype: tensors are cast as they are written, and none may overflow."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._core import FormatError, Tensor, TensorInfo
from ..io import casting, joined, trees
from ..io.contents import Contents
from ..io.slices import read_elements
from .scanning import STEP, for_math


class Casts:
    def __init__(self, dtype: str | None) -> None:
        try:
            self.dtype = None if dtype is None else casting.floating_dtype(dtype)
        except TypeError:
            raise ValueError(
                f"--dtype takes a floating dtype, such as bfloat16 or float32, not {dtype!r}"
            ) from None
        self.spared = 0  # how many floating tensors have been left as they are
        # By the source of each cast: the row that it is made from, and that row's path.
        self._originals: dict[object, tuple[TensorInfo, str]] = {}

    def apply(self, contents: Contents, tree: Any, whole: Any) -> Any:
        """A copy of the tree whose leaves a sink can read. ``whole`` is what it was made from."""
        # A quantised weight is known by its scale, which may have been dropped or renamed.
        wanted = casting.to_cast(tree) & casting.to_cast(whole) if self.dtype else set()
        numbers, leaves = {}, {}
        for path, node, _ in trees.walk(tree):
            if isinstance(node, trees.Unsupported):
                raise FormatError(
                    f"{trees.path_text(path)} has {node.reason}, which tensorlib does not hold. "
                    "--drop or --key can leave it out"
                )
            if isinstance(node, TensorInfo) and node not in numbers:
                number = numbers[node] = contents.number_of(node)
                if number not in leaves:
                    leaves[number] = self._leaf(contents.table[number], node in wanted, path)
        return trees.Copier(numbers, leaves, ValueError).copy(tree)

    def _leaf(self, info: TensorInfo, is_wanted: bool, path: list[Any]) -> TensorInfo:
        if self.dtype is None or info.dtype == self.dtype:
            return info
        if not is_wanted:
            self.spared += casting.is_floating(info.dtype)
            return info
        cast = joined.cast(info, self.dtype)
        self._originals[cast.source] = info, trees.path_text(path)
        return cast

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Puts damage that is found through a cast down to the file's own tensor."""
        try:
            with np.errstate(all="ignore"):  # check() says more, also where nothing would warn
                yield
        except FormatError as error:
            if (cast := getattr(error, "info", None)) and cast.source in self._originals:
                info = self._originals[cast.source][0]
                info.table.verify([info.number])
                vars(error)["row"] = info.number
            raise

    def check(self, cast: TensorInfo, first: int, elements: Tensor) -> None:
        """The original is read again only where the result is not finite."""
        if cast.source not in self._originals:
            return
        info, path = self._originals[cast.source]
        for start in range(0, elements.size, STEP):
            after = for_math(elements.reshape(-1)[start : start + STEP])
            if math.isfinite(after.sum(dtype="float64").item()):
                continue
            old = for_math(read_elements(info, first + start, after.size)).numpy()
            is_lost = ~np.isfinite(after.numpy()) & ~np.isnan(old) & (after.numpy() != old)
            if is_lost.any():
                info.table.verify([info.number])  # damage could have made such a value
                value, result = old[is_lost][0], after.numpy()[is_lost][0]
                raise ValueError(
                    f"--dtype: {path} has the value {value!s}, which would be {result} "
                    f"in {self.dtype}. Pick a dtype with a wider range, or --drop the tensor"
                )
