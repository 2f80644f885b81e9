"""The tensors that load(into=) fills, and the new ones that it makes."""

import math
import sys
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..._core import Pieces, Tensor, TensorInfo
from .. import frameworks, trees
from ..casting import floating_dtype, to_cast
from ..contents import Contents
from ..frameworks import Framework
from ..reducing import is_instance, jax_key_impl
from ..slices import Picks, is_fillable, read_slice

_BUFFER_BYTES = 16 << 20


class Target(NamedTuple):
    number: int  # its row in the file's table
    array: Any
    path: tuple[Any, ...]
    view: Tensor | None  # of its memory, unless that is on a device
    storage: tuple[int, int] | None  # where PyTorch had that memory


def _storage_of(array: Any) -> tuple[int, int] | None:
    if not is_instance(array, "torch", "Tensor"):
        return None
    return array.data_ptr(), array.untyped_storage().nbytes()


def _view_now(target: Target) -> Tensor:
    """The caller's code has run since it was added, and PyTorch may have moved it."""
    if target.view is None or _storage_of(target.array) != target.storage:
        return _core.target(target.array)
    return target.view


def framework_of(obj: Any) -> Framework:
    """Of an array, or of an object whose class comes from PyTorch's."""
    if isinstance(obj, np.ndarray):
        return "numpy"
    if _is_immutable(obj):
        return "jax"
    is_torchs = any(str(kind.__module__).partition(".")[0] == "torch" for kind in type(obj).__mro__)
    return "torch" if is_torchs else None


def is_array(obj: Any) -> bool:
    is_torchs = is_instance(obj, "torch", "Tensor")
    return is_torchs or isinstance(obj, Tensor | np.ndarray) or _is_immutable(obj)


def _is_immutable(obj: Any) -> bool:
    return is_instance(obj, "jax", "Array") or is_instance(obj, "jax", "ShapeDtypeStruct")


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
        self._by_place: dict[Any, Target] = {}  # so that tied tensors are filled once
        self._immutable: list[Callable[[], Any]] = []
        self.added: list[Target] = []
        self._copies: dict[int, Any] = {}  # what stands in for a target for now, by its id

    def notice(self, value: Any) -> None:
        """New tensors are of the kind that the rest of the caller's tree has."""
        self._noticed.add(framework_of(value))

    @property
    def framework(self) -> Framework:
        kinds: list[Framework] = ["torch", "jax", "numpy"]
        return self._framework or next((kind for kind in kinds if kind in self._noticed), None)

    def new_tensor(self, info: TensorInfo) -> Callable[[], Tensor]:
        number = self.contents.number_of(info)
        dtype = self._dtype if self._dtype is not None and number in self._floating else info.dtype
        return self._empty(number, info, dtype)

    def new(self, info: TensorInfo, framework: Framework) -> Callable[[], Any]:
        """``framework`` is that of the object that it will go to."""
        number, t = self.contents.number_of(info), self.new_tensor(info)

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

    def add(self, info: TensorInfo, array: Any, path: tuple[Any, ...]) -> Callable[[], Any]:
        """If it cannot be filled, the error's text says why, and continues the tensor's path."""
        number = self.contents.number_of(info)
        info = self.contents.table[number]
        if _is_immutable(array):
            return self._add_immutable(info, array)
        if _is_on_device(array):
            _check(info, tuple(array.shape), _core.dtype(array.dtype))
            target, place = Target(number, array, path, None, None), _place_of(array)
        else:
            view = _writable_view(array)
            _check(info, view.shape, view.dtype)
            target, place = Target(number, array, path, view, _storage_of(array)), _place_of(view)
        twin = self._by_place.setdefault(place, target)
        if twin.number != number and not _are_equal(self.contents.table[twin.number], info):
            other = trees.place_text(list(twin.path))
            raise ValueError(f"shares its memory with {other}, but they differ in the file")
        self.added.append(target)
        return lambda: self._copies.get(id(array), array)

    def _add_immutable(self, info: TensorInfo, array: Any) -> Callable[[], Any]:
        """A JAX array gives its dtype and its devices to a new one."""
        jax, impl = sys.modules["jax"], jax_key_impl(array)
        like = jax.eval_shape(jax.random.key_data, array) if impl else array
        _check(info, like.shape, like.dtype)
        t = self._empty(info.number, info, like.dtype)
        sharding = array.sharding if getattr(array, "committed", True) else None

        @cache
        def converted() -> Any:
            if getattr(array, "weak_type", False) and not array.shape:  # as a Python number is
                return jax.device_put(t().item(), sharding)
            if impl:
                return jax.device_put(frameworks.jax_key(frameworks.to_jax(t()), impl), sharding)
            return frameworks.to_jax(t(), sharding)

        self._immutable.append(converted)
        return converted

    def has_offsets(self, info: TensorInfo, offsets: Any) -> bool:
        """Whether those in the file are the same as these."""
        stored, own = self.contents.table[self.contents.number_of(info)], _core.operand(offsets)
        return stored.shape == own.shape and all(
            (part == own[box]).all() for box, part in _parts(stored)
        )

    def twin_of(self, array: Any) -> Target | None:
        """The one that has been added with the same memory."""
        try:
            return self._by_place.get(_place_of(array)) if is_array(array) else None
        except (TypeError, ValueError, BufferError):
            return None

    def read_new(self) -> None:
        self._new = {key: _core.empty(shape, key[1]) for key, shape in self._wanted.items()}
        self.contents.table.read_into([number for number, _ in self._new], self._new.values())
        for make in self._immutable:
            make()

    def fill(self) -> None:
        self.has_begun = True
        table, in_memory = self.contents.table, []
        for target in self._by_place.values():
            if target.view is None:
                _fill_on_device(table[target.number], target.array.detach())
            else:
                in_memory.append(target)
        if tracked := [t.array for t in in_memory if t.storage and not t.array.is_inference()]:
            # So that autograd refuses to go on from the old values.
            sys.modules["torch"].autograd.graph.increment_version(tracked)
        table.read_into([t.number for t in in_memory], map(_view_now, in_memory))

    def checksums(self, targets: list[Target]) -> list[object]:
        """They change if the values do."""
        return [t.array._version if t.view is None else _checksum(_view_now(t)) for t in targets]

    def with_copies(self, targets: list[Target], make: Callable[[], Any]) -> Any:
        """What ``make`` gives with the file's tensors in place of these targets."""
        tensors = self.contents.table.read([target.number for target in targets])
        for target, t in zip(targets, tensors, strict=True):
            convert = frameworks.converter(framework_of(target.array))
            self._copies[id(target.array)] = convert(t) if convert else t
        try:
            return make()
        finally:
            self._copies = {}


def _writable_view(array: Any) -> Tensor:
    try:
        view = _core.target(array)[...]
    except (TypeError, ValueError, BufferError) as error:
        raise TypeError(f"cannot be filled: {error}") from None
    if not is_fillable(view):
        raise ValueError("is read-only or broadcast in into=")
    return view


def _check(info: TensorInfo, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if info.shape != shape:
        raise ValueError(f"has shape {info.shape} in the file, but {shape} in into=")
    if info.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError("is complex in the file, but not in into=")
    if dtype.kind in "iu" and info.dtype != dtype and not np.can_cast(info.dtype, dtype):
        limits = np.iinfo(dtype)
        for _, part in _parts(info):
            values = part if part.dtype.kind in "iu" else part.astype("f8")
            if not limits.min - 1 < values.min().item() <= values.max().item() < limits.max + 1:
                raise ValueError(f"has values in the file that {dtype} cannot hold")


def _are_equal(first: TensorInfo, second: TensorInfo) -> bool:
    pairs = zip(_parts(first), _parts(second), strict=True)
    return first.dtype == second.dtype and all(
        a.tobytes() == b.tobytes() for (_, a), (_, b) in pairs
    )


def _checksum(t: Tensor) -> bytes:
    pieces = Pieces([t], ("crc32c", 20))
    while pieces.left:
        pieces.read(1 << 20)
    return pieces.checksums


def _fill_on_device(info: TensorInfo, target: Any) -> None:
    for box, part in _parts(info):
        target[box].copy_(sys.modules["torch"].from_dlpack(part))


def _parts(info: TensorInfo) -> Iterator[tuple[tuple[slice, ...], Tensor]]:
    """A stored tensor in slices that each fit the buffer."""
    for picks in _boxes(info.shape, _BUFFER_BYTES // info.dtype.itemsize) if info.nbytes else ():
        part = _core.empty([len(along) for along in picks], info.dtype)
        read_slice(info, list[Picks](picks), part)
        yield tuple(slice(along.start, along.stop) for along in picks), part
    if info.nbytes > _BUFFER_BYTES and info.block_size is None:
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
