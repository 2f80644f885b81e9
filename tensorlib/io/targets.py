"""The tensors that load(into=) fills, and the new ones that it makes."""

import math
import sys
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any

import numpy as np

from .. import _core
from .._core import Tensor, TensorInfo
from . import frameworks
from .casting import floating_dtype, to_cast
from .contents import Contents
from .frameworks import Framework
from .reducing import is_instance, is_jax_key
from .slices import Picks, read_slice

_DEVICE_BUFFER_BYTES = 16 << 20


def framework_of(obj: Any) -> Framework:
    """Of an array, or of an object whose class comes from PyTorch's."""
    if isinstance(obj, np.ndarray):
        return "numpy"
    if is_instance(obj, "jax", "Array"):
        return "jax"
    is_torchs = any(str(kind.__module__).partition(".")[0] == "torch" for kind in type(obj).__mro__)
    return "torch" if is_torchs else None


def is_array(obj: Any) -> bool:
    return (
        isinstance(obj, Tensor | np.ndarray)
        or is_instance(obj, "torch", "Tensor")
        or is_instance(obj, "jax", "Array")
    )


def _is_on_device(target: Any) -> bool:
    return is_instance(target, "torch", "Tensor") and not (target.is_cpu or target.is_meta)


def _place_of(target: Any) -> tuple[Any, ...]:
    """What tied tensors have in common."""
    if _is_on_device(target):
        return target.device, target.data_ptr(), target.dtype, target.shape, target.stride()
    view = target if type(target) is Tensor else _core.target(target)
    return view.data_ptr(), view.dtype, view.shape, view.strides


class Targets:
    """Nothing is read before ``read_new``, and nothing of the caller's changes before ``fill``."""

    contents: Contents
    has_begun = False

    def __init__(self, framework: Framework, dtype: Any) -> None:
        frameworks.converter(framework)  # which checks it
        self._framework, self._dtype = framework, None if dtype is None else floating_dtype(dtype)
        self._noticed: set[Framework] = set()
        self._wanted: dict[tuple[int, Any], tuple[int, ...]] = {}  # shapes, by row and dtype
        self._new: dict[tuple[int, Any], Tensor] = {}
        self._converted: dict[tuple[int, Framework], Any] = {}
        # By place, so that tied tensors are filled once.
        self._in_memory: dict[Any, tuple[int, Any]] = {}
        self._on_devices: dict[Any, tuple[int, Any]] = {}

    def notice(self, value: Any) -> None:
        """New tensors are of the kind that the rest of the caller's tree has."""
        if type(value) not in (str, int, float):
            self._noticed.add(framework_of(value))

    @property
    def framework(self) -> Framework:
        kinds: list[Framework] = ["torch", "jax", "numpy"]
        return self._framework or next((kind for kind in kinds if kind in self._noticed), None)

    def new(self, info: TensorInfo, framework: Framework) -> Callable[[], Any]:
        """``framework`` is that of the object that it will go to."""
        number = self.contents.number_of(info)
        dtype = self._dtype if self._dtype is not None and number in self._floating else info.dtype
        t = self._empty(number, info, dtype)

        def converted() -> Any:
            chosen = framework or self.framework
            if (number, chosen) not in self._converted:
                convert = frameworks.converter(chosen)
                self._converted[number, chosen] = convert(t()) if convert else t()
            return self._converted[number, chosen]

        return converted

    @cached_property
    def _floating(self) -> set[int]:
        return set(map(self.contents.number_of, to_cast(self.contents.tree())))

    def _empty(self, number: int, info: TensorInfo, dtype: Any) -> Callable[[], Tensor]:
        self._wanted[number, dtype] = info.shape
        return lambda: self._new[number, dtype]

    def add(self, info: TensorInfo, target: Any) -> Callable[[], Any]:
        """If it cannot be filled, the error's text says why, and continues the tensor's path."""
        number = self.contents.number_of(info)
        if is_instance(target, "jax", "Array"):
            return self._add_immutable(number, info, target)
        if _is_on_device(target):
            _check(info, tuple(target.shape), target.is_complex())
            self._on_devices[_place_of(target)] = number, target
            return lambda: target
        try:
            view = _core.target(target)[...]
        except (TypeError, ValueError, BufferError) as error:
            raise TypeError(f"cannot be filled: {error}") from None
        _check(info, view.shape, view.dtype.kind == "c")
        repeats = any(n > 1 and not s for n, s in zip(view.shape, view.strides, strict=True))
        if view.readonly or (repeats and view.size):
            raise ValueError("is read-only or broadcast in into=")
        self._in_memory[_place_of(view)] = number, target
        return lambda: target

    def _add_immutable(self, number: int, info: TensorInfo, array: Any) -> Callable[[], Any]:
        """A JAX array gives its dtype and its devices to a new one."""
        random = sys.modules["jax"].random
        like = random.key_data(array) if is_jax_key(array) else array
        _check(info, like.shape, like.dtype.kind == "c")
        t = self._empty(number, info, like.dtype)

        @cache
        def converted() -> Any:
            new = frameworks.to_jax(t(), like.sharding if like.committed else None)
            return frameworks.jax_key(new, random.key_impl(array)) if like is not array else new

        return converted

    def is_filled(self, target: Any) -> bool:
        if not is_array(target) or is_instance(target, "jax", "Array"):
            return False
        try:
            place = _place_of(target)
        except (TypeError, ValueError, BufferError):
            return False
        return place in self._in_memory or place in self._on_devices

    def read_new(self) -> None:
        self._new = {key: _core.empty(shape, key[1]) for key, shape in self._wanted.items()}
        self.contents.table.read_into([number for number, _ in self._new], self._new.values())

    def fill(self) -> None:
        self.has_begun = True
        pairs, table = self._in_memory.values(), self.contents.table
        of_torch = [target for _, target in pairs if is_instance(target, "torch", "Tensor")]
        if tracked := [t for t in of_torch if not t.is_inference()]:
            # So that autograd refuses to go on from the old values.
            sys.modules["torch"].autograd.graph.increment_version(tracked)
        # They are viewed again, since the caller's code has run, and PyTorch may have moved them.
        table.read_into([number for number, _ in pairs], [_core.target(t) for _, t in pairs])
        for number, target in self._on_devices.values():
            _fill_on_device(table[number], target.detach())


def _check(info: TensorInfo, shape: tuple[int, ...], is_complex: bool) -> None:
    if info.shape != shape:
        raise ValueError(f"has shape {info.shape} in the file, but {shape} in into=")
    if info.dtype.kind == "c" and not is_complex:
        raise TypeError("is complex in the file, but not in into=")


def _fill_on_device(info: TensorInfo, target: Any) -> None:
    most = _DEVICE_BUFFER_BYTES // info.dtype.itemsize
    for picks in _boxes(info.shape, most) if info.nbytes else ():
        part = _core.empty([len(along) for along in picks], info.dtype)
        read_slice(info, list[Picks](picks), part)
        box = tuple(slice(along.start, along.stop) for along in picks)
        target[box].copy_(sys.modules["torch"].from_dlpack(part))
    if info.nbytes > _DEVICE_BUFFER_BYTES and info.block_size is None:
        info.table.verify([info.number])  # which reading in parts has not done


def _boxes(shape: tuple[int, ...], most: int) -> Iterator[list[range]]:
    """Cuts a shape into slices of at most so many elements."""
    if math.prod(shape) <= most:
        yield list(map(range, shape))
        return
    step = max(most // math.prod(shape[1:]), 1)
    for start in range(0, shape[0], step):
        for rest in _boxes(shape[1:], most):
            yield [range(start, min(start + step, shape[0])), *rest]
