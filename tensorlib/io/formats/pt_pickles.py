"""Reads the PyTorch tensors in a pickle. Each is a view of a storage, which lies elsewhere."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ... import _core, _dtypes
from ..._core import FormatError, Table, TensorInfo
from .. import quantized, trees
from ..records import Record, Size
from ..reducing import ragged_record
from ..slices import contiguous_strides
from ..sources import Cursor, Parsed
from ..trees import Unsupported
from .numpy_dtypes import element_count
from .numpy_pickles import LONGEST_NAME, NumpyUnpickler, last_name
from .pickles import malformed
from .pt_writer import JAGGED, STORAGE_CLASSES

_LEGACY_MAGIC, LEGACY_VERSION = 0x1950A86A20F9469CFC6C, 1001
_QUANTIZED_CLASSES = {kind.storage_class: name for name, kind in quantized.QUANTIZED_DTYPES.items()}
_PER_CHANNEL = ("torch.per_channel_affine", "torch.per_channel_affine_float_qparams")

# All that these add to their first argument is of use only to PyTorch.
_PARAMETERS = {
    "torch.nn.parameter.Parameter",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
}
_WRAPPERS = {  # libtorch's
    "torch.jit._pickle.restore_type_tag",
    *(f"torch.jit._pickle.build_{kind}list" for kind in ("tensor", "int", "double", "bool")),
}
_SUBCLASSES = {"torch._tensor._rebuild_from_type", "torch._tensor._rebuild_from_type_v2"}
# These cast their first argument to the dtype that is their second.
_CASTS = {
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
    "torch._utils._rebuild_device_tensor_from_numpy",
    "torch._utils._rebuild_xla_tensor",
}


def damaged_storage(key: str, problem: str) -> FormatError:
    return FormatError(f"the file is damaged: storage {trees.brief(key)} {problem}")


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 63


def _is_our_jagged(arguments: tuple[Any, ...]) -> bool:
    """PyTorch writes more fields, and its rows need not fill their values. Those stay Records."""
    match arguments:
        case (dict(fields),):
            return fields.keys() == {"values", "offsets"}
    return False


_Leaf = TensorInfo | Unsupported


class _QuantizedStorage(Unsupported):
    """Only a tensor has the scales that its elements need."""

    def __init__(self, dtype: str, elements: TensorInfo) -> None:
        super().__init__(f"the quantised dtype {dtype} and no scale")
        self.dtype, self.elements = dtype, elements


class TorchUnpickler(NumpyUnpickler):
    """``storage_for`` finds a storage's bytes by its key and size."""

    def __init__(
        self,
        cursor: Cursor,
        storage_for: Callable[[str, int], TensorInfo],
        *,
        is_swapped: bool = False,
    ) -> None:
        super().__init__(cursor)
        self._storage_for, self._is_swapped = storage_for, is_swapped
        self.storages: dict[str, tuple[TensorInfo, int]] = {}  # each with the size of an element

    def persistent(self, identifier: Any) -> Any:
        match identifier:
            case ("storage", Record() as kind, str(key), _, count, *_):
                if _is_count(count) and len(key) <= LONGEST_NAME:
                    return self._storage(kind.type_name, key, count, *identifier[5:6])
            case ("module", kind, _, _):  # with its source code
                return kind
        raise malformed("it refers to something that is no storage")

    def known_call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        if name.startswith("torch._utils._rebuild_tensor"):
            if len(arguments) > 4 and arguments[4] is True:
                self.simplify("a tensor's requires_grad")
            if name in ("torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor"):
                return self._tensor(arguments[:4], None, arguments[6:7])
            if name == "torch._utils._rebuild_tensor_v3" and len(arguments) > 6:
                if getattr(arguments[6], "type_name", "") == f"torch.{quantized.TORCH_FLOAT4}":
                    pairs = self._tensor(arguments[:4], Record("torch.uint8"), ())
                    return quantized.packed_pairs(pairs) if type(pairs) is TensorInfo else pairs
                return self._tensor(arguments[:4], arguments[6], arguments[7:8])
        if not name.startswith("torch."):
            return super().known_call(name, arguments)
        match name:
            case "torch._utils._rebuild_qtensor" if len(arguments) > 4:
                return self._quantized(*arguments[:5])
            case _ if name == JAGGED and _is_our_jagged(arguments):
                return ragged_record(**arguments[0])
            case _ if name in _WRAPPERS and arguments:
                return arguments[0]
            case _ if name in _PARAMETERS and arguments:
                self.simplify("the type of a Parameter")
                return arguments[0]
            case _ if name in _CASTS and len(arguments) > 1:
                return self._cast(*arguments[:2])
            case "torch._utils._rebuild_wrapper_subclass" if arguments:
                # Only the class's own code knows what its inner tensors mean.
                kind = str(getattr(arguments[0], "type_name", "unknown"))[:LONGEST_NAME]
                return Unsupported(f"the tensor class {kind}")
            case _ if name in _SUBCLASSES and len(arguments) == 4:
                if getattr(arguments[0], "type_name", name) not in _SUBCLASSES:
                    self.simplify("the class or attributes of a tensor")
                    return self.call(arguments[0], arguments[2])
            case "torch.Size" if len(arguments) == 1 and type(arguments[0]) is tuple:
                return Size(self._copied(arguments[0]))
        return NotImplemented

    def _storage(self, kind: str, key: str, count: int, view: Any = None) -> _Leaf:
        """A vector of its elements."""
        dtype, quantized_name = _storage_dtype(kind)
        itemsize = dtype.itemsize
        if key not in self.storages:
            self.storages[key] = self._storage_for(key, count * itemsize), itemsize
        whole, offset = self.storages[key][0], 0
        if whole.nbytes != count * itemsize:
            raise damaged_storage(key, "has two sizes")
        match view:
            case None:
                pass
            case (_, offset, count) if _is_count(offset):
                offset *= itemsize
            case _:
                raise malformed("it has an impossible view of a storage")
        elements = whole.view(offset, dtype, (count,), None, self._is_swapped)
        return _QuantizedStorage(quantized_name, elements) if quantized_name else elements

    def _tensor(self, layout: Any, named_dtype: Any, extras: Any) -> _Leaf:
        match layout:
            case (TensorInfo() as storage, offset, tuple(shape), tuple(strides)) if _is_count(
                offset
            ):
                dtype = storage.dtype if named_dtype is None else _torch_dtype(named_dtype)
            case (Unsupported() as unsupported, *_):
                return unsupported
            case _:
                raise malformed("a tensor lacks a valid storage, offset, shape or strides")
        if type(storage.source) is Parsed:
            raise malformed("a tensor is a view of something that is no storage")
        if isinstance(dtype, Unsupported):
            return dtype
        offset = storage.offset + offset * dtype.itemsize
        if offset % dtype.itemsize:
            raise malformed("a tensor is misaligned in its storage")
        signs = extras[0] if extras and isinstance(extras[0], dict) else {}
        is_conjugated, is_negated = signs.get("conj") is True, signs.get("neg") is True
        return storage.view(
            offset, dtype, shape, strides, self._is_swapped, is_conjugated, is_negated
        )

    def _quantized(
        self, storage: Any, offset: Any, shape: Any, strides: Any, quantizer: Any
    ) -> Record | Unsupported:
        if not isinstance(storage, _QuantizedStorage) or type(shape) is not tuple:
            raise malformed("a quantised tensor lacks a valid storage or shape")
        element_count(shape)
        if quantized.QUANTIZED_DTYPES[storage.dtype].bits >= 8:
            data = self._tensor((storage.elements, offset, shape, strides), None, ())
        elif offset == 0 and strides == tuple(contiguous_strides(tuple(max(n, 1) for n in shape))):
            data = storage.elements
        else:
            return Unsupported(f"a view of a {storage.dtype} tensor")
        match quantizer:
            case (Record(type_name="torch.per_tensor_affine"), scale, zero_point):
                record = quantized.quantized(storage.dtype, shape, data, scale, zero_point)
            case (Record(type_name=scheme), scale, zero_point, axis) if scheme in _PER_CHANNEL:
                scales = self._vector(scale), self._vector(zero_point)
                record = quantized.quantized(storage.dtype, shape, data, *scales, axis)
            case _:
                return Unsupported("an unknown scheme of quantisation")
        if fault := quantized.fault_of(record):
            raise malformed(f"a quantised tensor is impossible: {fault}")
        return record

    def _vector(self, numbers: Any) -> Any:
        """Early releases of PyTorch kept the scales of channels in lists."""
        if type(numbers) is not list:
            return numbers
        self.spend(len(numbers))
        if all(type(n) is int and n.bit_length() < 64 for n in numbers):
            array = np.array(numbers, "int64")
        elif all(type(n) is float for n in numbers):
            array = np.array(numbers, "float64")
        else:
            return numbers
        return TensorInfo(Parsed(array.tobytes()), 0, array.dtype, array.shape)

    def _cast(self, array: Any, named_dtype: Any) -> Any:
        """How tensors on some devices are saved: bfloat16 as a NumPy array of float32."""
        dtype = _torch_dtype(named_dtype)
        if isinstance(dtype, Unsupported):
            return dtype
        if not isinstance(array, TensorInfo) or array.dtype == dtype:
            return array
        if type(array.source) is not Parsed or array.swapped or array.dtype.kind == "c":
            return Unsupported(f"a pending cast from {array.dtype} to {dtype}")
        self.spend(array.nbytes // array.dtype.itemsize * dtype.itemsize)
        cast = _core.empty(array.shape, dtype)
        Table([array]).read_into(None, [cast])
        return TensorInfo(Parsed(cast.tobytes()), 0, dtype, array.shape)


class LegacyUnpickler(TorchUnpickler):
    """For torch.save's legacy layout: five pickles, and then the storages."""

    def __init__(self, cursor: Cursor) -> None:
        super().__init__(cursor, lambda _, nbytes: TensorInfo(cursor.source, 0, "uint8", (nbytes,)))

    def load_with_storages(self) -> Any:
        if self.load() != _LEGACY_MAGIC or self.load() != LEGACY_VERSION:
            raise FormatError("it has an unknown version of PyTorch's legacy layout")
        self.load()  # facts about the writer's machine
        root, keys = self.load(), self.load()
        if type(keys) is not list:
            raise malformed("it has no list of storages")
        waiting = dict(self.storages)
        for key in keys:
            if type(key) is not str or key not in waiting:
                raise malformed("it lists a storage that it does not describe")
            storage, itemsize = waiting.pop(key)
            count = int.from_bytes(self._cursor.take(8), "little")
            if count * itemsize != storage.nbytes:
                problem = f"has {count} elements, which is not what its tensors say"
                raise damaged_storage(key, problem)
            storage.move_to(self._cursor.skip(storage.nbytes))
        if waiting:
            raise damaged_storage(next(iter(waiting)), "is missing")
        return root


class _Embedded(Parsed):
    """The bytes of a storage in a plain pickle. Unlike an array's, they may have views."""

    __slots__ = ()


class PlainUnpickler(TorchUnpickler):
    """For what pickle.dump writes. There each storage is a little file in the legacy layout."""

    def __init__(self, cursor: Cursor) -> None:
        super().__init__(cursor, _no_storage)

    def known_call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        if name != "torch.storage._load_from_bytes" or len(arguments) != 1:
            return super().known_call(name, arguments)
        data = self._raw(arguments[0])
        self.spend(len(data))
        inner = LegacyUnpickler(Cursor(_Embedded(data)))
        inner.spend = self.spend  # type: ignore[method-assign]
        self.simplify("the type of a PyTorch tensor")
        return inner.load_with_storages()


def _no_storage(key: str, nbytes: int) -> TensorInfo:
    raise FormatError("it is only the pickle of a PyTorch file, without the storages")


@lru_cache
def _storage_dtype(kind: str) -> tuple[np.dtype[Any], str | None]:
    """That of the elements of a class of storage, and the name of its dtype if it is quantised."""
    name = last_name(kind).removesuffix("Storage")
    if quantized_name := _QUANTIZED_CLASSES.get(name):
        return _core.dtype(quantized.QUANTIZED_DTYPES[quantized_name].data_dtype), quantized_name
    # libtorch makes up a class for each dtype that has none in Python.
    dtype = _dtypes.named("uint8" if name == "Untyped" else STORAGE_CLASSES.get(name, name.lower()))
    if dtype is None:
        raise FormatError(f"it has a storage of the unknown class {trees.brief(kind)}")
    return dtype, None


def _torch_dtype(named: Any) -> np.dtype[Any] | Unsupported:
    name = last_name(getattr(named, "type_name", ""))
    dtype = _dtypes.named(name)  # PyTorch's names are ours
    return Unsupported(f"the dtype {name}") if dtype is None else dtype
