"""What torch.save writes: a pickle whose tensors are views of storages kept beside it.

They are members of a zip archive or, in the legacy layout, follow the pickle.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from ... import _core, _dtypes
from ..._core import FormatError
from .. import trees
from ..contents import Unheld
from ..described import Described
from ..records import Record, Size
from ..runs import contiguous_strides
from ..stored import Cursor, Extent, Medium, Stored, is_count
from . import npy
from .pickles import Unpickler, malformed
from .zip_reader import Archive

STORAGE_CLASSES = {
    "Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32",
    "Long": "int64", "Half": "float16", "BFloat16": "bfloat16", "Float": "float32",
    "Double": "float64", "ComplexFloat": "complex64", "ComplexDouble": "complex128",
}  # fmt: skip

_QUANTISED_SIZES = {"QInt8": 1, "QUInt8": 1, "QInt32": 4, "QUInt4x2": 1, "QUInt2x4": 1}
_LEGACY_MAGIC, _LEGACY_VERSION = 0x1950A86A20F9469CFC6C, 1001
_LONGEST_NAME = 200
_OWN_RECORDS = r"data\.pkl|data/[^/]*|byteorder|version|\..*|__MACOSX/.*"

# All that these add to their first argument is of use only to PyTorch.
_PARAMETERS = {
    "torch.nn.parameter.Parameter",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
}
_WRAPPERS = {
    "torch._utils._rebuild_qtensor",
    "torch.jit._pickle.restore_type_tag",  # this and the rest are libtorch's
    *(f"torch.jit._pickle.build_{kind}list" for kind in ("tensor", "int", "double", "bool")),
}
_SUBCLASSES = {"torch._tensor._rebuild_from_type", "torch._tensor._rebuild_from_type_v2"}
# These cast their first argument to the dtype that is their second.
_CASTS = {
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
    "torch._utils._rebuild_device_tensor_from_numpy",
    "torch._utils._rebuild_xla_tensor",
}


def folder_in(archive: Archive) -> str | None:
    """The folder that holds the records, if it is a PyTorch file."""
    pickles = (name for name in archive.members if name.rpartition("/")[2] == "data.pkl")
    return next((name.removesuffix("data.pkl") for name in pickles), None)


def describe(archive: Archive) -> Described:
    folder, members = folder_in(archive), archive.members
    if f"{folder}constants.pkl" in members:
        raise FormatError("it is a TorchScript archive. Save the module's state_dict() instead")
    for name in members:
        if not name.startswith((f"{folder}", "__MACOSX/")) or (
            not folder and name.endswith(".npy")
        ):
            raise FormatError(f"it is a PyTorch file, but {trees.brief(name)} is no part of that")
    if not archive.has_checksums():  # PyTorch can be told to leave them out
        for extent in members.values():
            extent.crc32 = None
    order = archive.read(f"{folder}byteorder") if f"{folder}byteorder" in members else b"little"
    if order not in (b"little", b"big"):
        raise FormatError(f"it has the unknown byte order {order[:20]!r}")
    pickled = Extent.of(archive.read(f"{folder}data.pkl")).medium
    cursor = Cursor(pickled)
    unpickler = _TorchUnpickler(cursor, archive.medium, is_swapped=order == b"big")
    try:
        root = unpickler.load()
        if stray := pickled.size - cursor.tell():
            raise malformed(f"{stray} stray bytes follow it")
    except FormatError as error:
        raise FormatError(f"data.pkl: {error}") from None
    for key, (extent, _) in unpickler.storages.items():
        member = members.get(f"{folder}data/{key}")
        if member is None or member.nbytes != extent.nbytes:
            found = "is missing" if member is None else f"has {member.nbytes}"
            raise _damaged(key, f"should have {extent.nbytes} bytes, but {found}")
        extent.offset, extent.crc32, extent.deflated = member.offset, member.crc32, member.deflated
    for name in members:
        if not re.fullmatch(_OWN_RECORDS, name.removeprefix(f"{folder}")):
            unpickler.simplify(f"the member {trees.brief(name)}")
    return Described("pt", root, archive.medium, checked=members, simplified=unpickler.simplified)


def describe_legacy(medium: Medium) -> Described:
    cursor = Cursor(medium)
    unpickler = _TorchUnpickler(cursor, medium, is_swapped=False)
    if unpickler.load() != _LEGACY_MAGIC or unpickler.load() != _LEGACY_VERSION:
        raise FormatError("it has an unknown version of PyTorch's legacy layout")
    unpickler.load()  # facts about the writer's machine
    root, keys = unpickler.load(), unpickler.load()
    if type(keys) is not list:
        raise malformed("it has no list of storages")
    waiting = dict(unpickler.storages)
    for key in keys:
        storage = waiting.pop(key, None) if type(key) is str else None
        if storage is None:
            raise malformed("it lists a storage that it does not describe")
        count = int.from_bytes(cursor.take(8), "little")
        if count * storage.itemsize != storage.extent.nbytes:
            raise _damaged(key, f"has {count} elements, which is not what its tensors say")
        storage.extent.offset = cursor.skip(storage.extent.nbytes)
    if waiting:
        raise _damaged(next(iter(waiting)), "is missing")
    return Described("pt", root, medium, length=cursor.tell(), simplified=unpickler.simplified)


def _damaged(key: str, problem: str) -> FormatError:
    return FormatError(f"the file is damaged: storage {trees.brief(key)} {problem}")


class _Storage(NamedTuple):
    extent: Extent  # its place is filled in once the pickle has been read
    itemsize: int


class _Scalar(Stored):
    """A NumPy scalar."""


class _TorchUnpickler(Unpickler):
    def __init__(self, cursor: Cursor, medium: Medium, *, is_swapped: bool) -> None:
        super().__init__(cursor)
        self._medium, self._is_swapped = medium, is_swapped
        self._extents: dict[int, Extent] = {}
        self.storages: dict[str, _Storage] = {}

    def persistent(self, identifier: Any) -> Any:
        match identifier:
            case ("storage", Record() as kind, str(key), _, count, *_):
                if is_count(count) and len(key) <= _LONGEST_NAME:
                    return self._storage(kind.type_name, key, count, *identifier[5:6])
            case ("module", kind, _, _):  # with its source code
                return kind
        raise malformed("it refers to something that is no storage")

    def known_call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        if function := _numpy_name(name):
            return self._numpy_call(function, arguments)
        if (
            name.startswith("torch._utils._rebuild_tensor")
            and arguments[4:5]
            and arguments[4] is True
        ):
            self.simplify("a tensor's requires_grad")
        match name:
            case _ if name in _WRAPPERS and arguments:
                return arguments[0]
            case _ if name in _PARAMETERS and arguments:
                self.simplify("the type of a Parameter")
                return arguments[0]
            case _ if name in _CASTS and len(arguments) > 1:
                return self._cast(*arguments[:2])
            case "torch._utils._rebuild_wrapper_subclass" if arguments:
                # Only the class's own code knows what its inner tensors mean.
                kind = str(getattr(arguments[0], "type_name", "unknown"))[:_LONGEST_NAME]
                return Unheld(f"the tensor class {kind}")
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2":
                return self._tensor(arguments[:4], None, arguments[6:7])
            case "torch._utils._rebuild_tensor_v3" if len(arguments) > 6:
                return self._tensor(arguments[:4], arguments[6], arguments[7:8])
            case _ if name in _SUBCLASSES and len(arguments) == 4:
                if getattr(arguments[0], "type_name", name) not in _SUBCLASSES:
                    self.simplify("the class or attributes of a tensor")
                    return self.call(arguments[0], arguments[2])
            case "torch.Size" if len(arguments) == 1 and type(arguments[0]) is tuple:
                return Size(self._copied(arguments[0]))
        return super().known_call(name, arguments)

    def with_state(self, target: Any, state: Any) -> Any:
        """A NumPy array is made empty, and gets its elements as its state."""
        if not isinstance(target, Record) or _numpy_name(target.type_name) != "_reconstruct":
            return super().with_state(target, state)
        match state:
            case (*_, tuple(shape), dtype, is_fortran, data):
                return self._array(Stored, data, dtype, shape, "F" if is_fortran else "C")
        raise malformed("a NumPy array has an impossible state")

    def as_key(self, value: Any) -> Any:
        if not isinstance(value, _Scalar):
            return value
        dtype = value.dtype.newbyteorder() if value.is_swapped else value.dtype
        return np.frombuffer(value.extent.medium.source.data, dtype, 1).item()

    def _storage(self, kind: str, key: str, count: int, view: Any = None) -> Stored | Unheld:
        """A vector of its elements."""
        name = _last_name(kind).removesuffix("Storage")
        if name in _QUANTISED_SIZES:
            self._extent(key, count, _QUANTISED_SIZES[name])
            return Unheld(f"the quantised dtype {name.lower()}")
        if name not in STORAGE_CLASSES and name != "Untyped":
            raise FormatError(f"it has a storage of the unknown class {trees.brief(kind)}")
        dtype = _core.dtype(STORAGE_CLASSES.get(name, "uint8"))
        extent, offset = self._extent(key, count, dtype.itemsize), 0
        match view:
            case (_, offset, count) if is_count(offset):
                offset *= dtype.itemsize
            case _ if view is not None:
                raise malformed("it has an impossible view of a storage")
        return Stored(extent, offset, dtype, (count,), None, self._is_swapped)

    def _extent(self, key: str, count: int, itemsize: int) -> Extent:
        if key not in self.storages:
            self.storages[key] = _Storage(Extent(self._medium, 0, count * itemsize), itemsize)
        extent = self.storages[key].extent
        if extent.nbytes != count * itemsize:
            raise _damaged(key, "has two sizes")
        return extent

    def _tensor(self, layout: Any, named_dtype: Any, extras: Any) -> Stored | Unheld:
        match layout:
            case (Unheld() as unheld, *_):
                return unheld
            case (Stored() as storage, offset, tuple(shape), tuple(strides)) if is_count(offset):
                dtype = storage.dtype
            case _:
                raise malformed("a tensor lacks a valid storage, offset, shape or strides")
        if storage.extent.medium is not self._medium:
            raise malformed("a tensor is a view of something that is no storage")
        if named_dtype is not None:
            if isinstance(held := _torch_dtype(named_dtype), Unheld):
                return held
            dtype = held
        offset = storage.offset + offset * dtype.itemsize
        if offset % dtype.itemsize:
            raise malformed("a tensor is misaligned in its storage")
        tensor = Stored(storage.extent, offset, dtype, shape, strides, self._is_swapped)
        if extras and isinstance(extras[0], dict):
            tensor.is_conjugated = extras[0].get("conj") is True and dtype.kind == "c"
            tensor.is_negated = extras[0].get("neg") is True and dtype.kind != "b"
        return tensor

    def _cast(self, source: Any, named_dtype: Any) -> Any:
        """How tensors on some devices are saved: bfloat16 as a NumPy array of float32."""
        dtype = _torch_dtype(named_dtype)
        if isinstance(dtype, Unheld):
            return dtype
        if not isinstance(source, Stored) or source.dtype == dtype:
            return source
        if source.extent.medium is self._medium or source.is_swapped or source.dtype.kind == "c":
            return Unheld(f"a pending cast from {source.dtype} to {dtype}")
        self.spend(source.nbytes // source.dtype.itemsize * dtype.itemsize)
        data = source.extent.medium.source.data
        values = np.ndarray(source.shape, source.dtype, data, 0, source.strides)
        with np.errstate(all="ignore"):
            cast = _core.tensor(values, dtype)
        return Stored(Extent.of(cast.tobytes()), 0, dtype, source.shape)

    def _numpy_call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        match name, arguments:
            case "_frombuffer", (data, dtype, tuple(shape), "C" | "F" as order):
                return self._array(Stored, data, dtype, shape, order)
            case "_frombuffer", (data, dtype, tuple(shape), "K", tuple(axes)):
                return _transposed(self._array(Stored, data, dtype, shape, "C"), axes)
            case "_frombuffer", _:
                return Unheld("a kind of pickled NumPy array")
            case "scalar", (dtype, data):
                descr = _descr(dtype)
                if descr[1:2] in ("U", "S"):
                    return self._string_scalar(descr, self._raw(data))
                return self._array(_Scalar, data, dtype, (), "C")
        return NotImplemented

    def _string_scalar(self, descr: str, data: bytes) -> str | bytes:
        self.spend(len(data))
        if descr[1] == "S":
            return data.rstrip(b"\0")
        encoding = "utf-32-be" if descr[0] == ">" else "utf-32-le"
        return data.decode(encoding, "surrogatepass").rstrip("\0")

    def _array(
        self, kind: type[Stored], data: Any, named: Any, shape: tuple[Any, ...], order: str
    ) -> Stored | Unheld:
        dtype, is_swapped = npy.dtype_of(_descr(named))
        if isinstance(dtype, Unheld):
            return dtype
        self.simplify(f"the type of a NumPy {'scalar' if kind is _Scalar else 'array'}")
        strides = npy.fortran_strides(shape) if order == "F" else None
        array = kind(self._in_memory(self._raw(data)), 0, dtype, shape, strides, is_swapped)
        if array.nbytes != array.extent.nbytes:
            raise malformed("a NumPy value has more bytes than its shape takes")
        return array

    def _in_memory(self, data: bytes) -> Extent:
        """One extent for bytes that many arrays refer to, so that they count as stored once."""
        if id(data) not in self._extents:
            self._extents[id(data)] = Extent.of(data)
        return self._extents[id(data)]

    def _raw(self, data: Any) -> bytes:
        if type(data) is str:  # from Python 2, and by chance valid UTF-8
            self.spend(len(data))
            return data.encode()
        if type(data) is not bytes:
            raise malformed("a NumPy value has no bytes")
        return data


def _torch_dtype(named: Any) -> np.dtype[Any] | Unheld:
    name = _last_name(getattr(named, "type_name", ""))
    dtype = _dtypes.named(name)  # PyTorch's names are ours
    return Unheld(f"the dtype {name}") if dtype is None else dtype


def _transposed(array: Stored | Unheld, axes: tuple[Any, ...]) -> Stored | Unheld:
    if isinstance(array, Unheld):
        return array
    shape = array.shape
    if len(axes) != len(shape) or {a for a in axes if type(a) is int} != set(range(len(shape))):
        raise malformed("a NumPy array has an impossible order of axes")
    strides = contiguous_strides(shape, 1)
    layout = [shape[axis] for axis in axes], [strides[axis] for axis in axes]
    return Stored(array.extent, 0, array.dtype, *layout, array.is_swapped)


def _last_name(name: str) -> str:
    return name.rpartition(".")[2][:_LONGEST_NAME]


def _numpy_name(name: str) -> str | None:
    return _last_name(name) if name.startswith(("numpy.core.", "numpy._core.")) else None


def _descr(dtype: Any) -> str:
    """A pickled dtype as np.dtype would take it."""
    match dtype:
        case {"__args__": (kind, *_), "__state__": (_, "<" | ">" | "|" | "=" as order, *_)}:
            # Those of ml_dtypes go by their class.
            name = _last_name(kind.type_name) if isinstance(kind, Record) else kind
            if type(name) is str:
                return f"{order}{name[:_LONGEST_NAME]}"
    raise malformed("a NumPy value has an impossible dtype")
