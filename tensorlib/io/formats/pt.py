"""What torch.save writes: a pickle whose tensors are views of storages kept beside it.

They are members of a zip archive or, in the legacy layout, follow the pickle.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ... import _core, _dtypes
from ..._core import FormatError, Table, TensorInfo
from .. import trees
from ..contents import Contents
from ..records import Record, Size
from ..slices import contiguous_strides
from ..sources import Cursor, Parsed, Source
from ..trees import Unsupported
from . import npy
from .archives import Archive
from .base import Format
from .pickles import Unpickler, malformed
from .pt_writer import STORAGE_CLASSES, write

_QUANTISED_SIZES = {"QInt8": 1, "QUInt8": 1, "QInt32": 4, "QUInt4x2": 1, "QUInt2x4": 1}
_LEGACY_MAGIC, _LEGACY_VERSION = 0x1950A86A20F9469CFC6C, 1001
_LONGEST_NAME = 200
_OWN_RECORDS = re.compile(r"data\.pkl|data/[^/]*|byteorder|version|\..*|__MACOSX/.*")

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


def read_archive(archive: Archive, folder: str) -> Contents:
    members = archive.members
    if f"{folder}constants.pkl" in members:
        raise FormatError("it is a TorchScript archive. Save the module's state_dict() instead")
    for name in members:
        if not name.startswith((folder, "__MACOSX/")) or (not folder and name.endswith(".npy")):
            raise FormatError(f"it is a PyTorch file, but {trees.brief(name)} is no part of that")
    archive.ignore_missing_checksums()  # PyTorch can be told to leave them out
    order = archive.read(f"{folder}byteorder") if f"{folder}byteorder" in members else b"little"
    if order not in (b"little", b"big"):
        raise FormatError(f"it has the unknown byte order {order[:20]!r}")

    def storage_for(key: str, nbytes: int) -> TensorInfo:
        member = members.get(f"{folder}data/{key}")
        if member is None or member.nbytes != nbytes:
            found = "is missing" if member is None else f"has {member.nbytes}"
            raise _damaged(key, f"should have {nbytes} bytes, but {found}")
        return member

    cursor = Cursor(Parsed(archive.read(f"{folder}data.pkl")))
    unpickler = _TorchUnpickler(cursor, storage_for, is_swapped=order == b"big")
    try:
        root = unpickler.load()
        if stray := cursor.source.size - cursor.tell():
            raise malformed(f"{stray} stray bytes follow it")
    except FormatError as error:
        raise FormatError(f"data.pkl: {error}") from None
    for name in members:
        if not _OWN_RECORDS.fullmatch(name.removeprefix(folder)):
            unpickler.simplify(f"the member {trees.brief(name)}")
    return Contents("pt", archive.source, root, members=members, simplified=unpickler.simplified)


def read_legacy(source: Source) -> Contents:
    cursor = Cursor(source)
    unpickler = _TorchUnpickler(cursor, lambda _, nbytes: TensorInfo(source, 0, "uint8", (nbytes,)))
    if unpickler.load() != _LEGACY_MAGIC or unpickler.load() != _LEGACY_VERSION:
        raise FormatError("it has an unknown version of PyTorch's legacy layout")
    unpickler.load()  # facts about the writer's machine
    root, keys = unpickler.load(), unpickler.load()
    if type(keys) is not list:
        raise malformed("it has no list of storages")
    waiting = dict(unpickler.storages)
    for key in keys:
        if type(key) is not str or key not in waiting:
            raise malformed("it lists a storage that it does not describe")
        storage, itemsize = waiting.pop(key)
        count = int.from_bytes(cursor.take(8), "little")
        if count * itemsize != storage.nbytes:
            raise _damaged(key, f"has {count} elements, which is not what its tensors say")
        storage.move_to(cursor.skip(storage.nbytes))
    if waiting:
        raise _damaged(next(iter(waiting)), "is missing")
    return Contents("pt", source, root, length=cursor.tell(), simplified=unpickler.simplified)


def _damaged(key: str, problem: str) -> FormatError:
    return FormatError(f"the file is damaged: storage {trees.brief(key)} {problem}")


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 63


_Leaf = TensorInfo | Unsupported


class _TorchUnpickler(Unpickler):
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
        self._parsed: dict[int, TensorInfo] = {}  # by the id of the bytes
        self._scalars: set[TensorInfo] = set()

    def persistent(self, identifier: Any) -> Any:
        match identifier:
            case ("storage", Record() as kind, str(key), _, count, *_):
                if _is_count(count) and len(key) <= _LONGEST_NAME:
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
                return self._tensor(arguments[:4], arguments[6], arguments[7:8])
        if not name.startswith(("torch.", "numpy.")):
            return super().known_call(name, arguments)
        if function := _numpy_name(name):
            return self._numpy_call(function, arguments)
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
                return Unsupported(f"the tensor class {kind}")
            case _ if name in _SUBCLASSES and len(arguments) == 4:
                if getattr(arguments[0], "type_name", name) not in _SUBCLASSES:
                    self.simplify("the class or attributes of a tensor")
                    return self.call(arguments[0], arguments[2])
            case "torch.Size" if len(arguments) == 1 and type(arguments[0]) is tuple:
                return Size(self._copied(arguments[0]))
        return NotImplemented

    def with_state(self, target: Any, state: Any) -> Any:
        """A NumPy array is made empty, and gets its elements as its state."""
        if not isinstance(target, Record) or _numpy_name(target.type_name) != "_reconstruct":
            return super().with_state(target, state)
        match state:
            case (*_, tuple(shape), dtype, is_fortran, data):
                return self._array(data, dtype, shape, "F" if is_fortran else "C")
        raise malformed("a NumPy array has an impossible state")

    def as_key(self, value: Any) -> Any:
        is_scalar = isinstance(value, TensorInfo) and value in self._scalars
        return Table([value]).read(None)[0].item() if is_scalar else value

    def _storage(self, kind: str, key: str, count: int, view: Any = None) -> _Leaf:
        """A vector of its elements."""
        dtype, itemsize = _storage_dtype(kind)
        if key not in self.storages:
            self.storages[key] = self._storage_for(key, count * itemsize), itemsize
        whole, offset = self.storages[key][0], 0
        if whole.nbytes != count * itemsize:
            raise _damaged(key, "has two sizes")
        if isinstance(dtype, str):
            return Unsupported(f"the quantised dtype {dtype}")
        match view:
            case None:
                pass
            case (_, offset, count) if _is_count(offset):
                offset *= itemsize
            case _:
                raise malformed("it has an impossible view of a storage")
        return whole.view(offset, dtype, (count,), None, self._is_swapped)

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

    def _numpy_call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        match name, arguments:
            case "_frombuffer", (data, dtype, tuple(shape), "C" | "F" as order):
                return self._array(data, dtype, shape, order)
            case "_frombuffer", (data, dtype, tuple(shape), "K", tuple(axes)):
                return _transposed(self._array(data, dtype, shape, "C"), axes)
            case "_frombuffer", _:
                return Unsupported("a kind of pickled NumPy array")
            case "scalar", (dtype, data):
                descr = _descr(dtype)
                if descr[1:2] in ("U", "S"):
                    return self._string_scalar(descr, self._raw(data))
                return self._array(data, dtype, (), "")
        return NotImplemented

    def _string_scalar(self, descr: str, data: bytes) -> str | bytes:
        self.spend(len(data))
        if descr[1] == "S":
            return data.rstrip(b"\0")
        encoding = "utf-32-be" if descr[0] == ">" else "utf-32-le"
        return data.decode(encoding, "surrogatepass").rstrip("\0")

    def _array(self, data: Any, named: Any, shape: tuple[Any, ...], order: str) -> _Leaf:
        """``order`` is "C" or "F", or empty for a scalar."""
        dtype, is_swapped = npy.dtype_of(_descr(named))
        if isinstance(dtype, Unsupported):
            return dtype
        self.simplify(f"the type of a NumPy {'array' if order else 'scalar'}")
        data = self._raw(data)
        if id(data) not in self._parsed:  # bytes that many arrays refer to count as stored once
            self._parsed[id(data)] = TensorInfo(Parsed(data), 0, "uint8", (len(data),))
        strides = npy.fortran_strides(shape) if order == "F" else None
        array = self._parsed[id(data)].view(0, dtype, shape, strides, is_swapped)
        if array.nbytes != len(data):
            raise malformed("a NumPy value has more bytes than its shape takes")
        if not order:
            self._scalars.add(array)
        return array

    def _raw(self, data: Any) -> bytes:
        if type(data) is str:  # from Python 2, and by chance valid UTF-8
            self.spend(len(data))
            return data.encode()
        if type(data) is not bytes:
            raise malformed("a NumPy value has no bytes")
        return data


@lru_cache
def _storage_dtype(kind: str) -> tuple[np.dtype[Any] | str, int]:
    """That of a class of storage, or its name if it is quantised; and the size of an element."""
    name = _last_name(kind).removesuffix("Storage")
    if name in _QUANTISED_SIZES:
        return name.lower(), _QUANTISED_SIZES[name]
    if name not in STORAGE_CLASSES and name != "Untyped":
        raise FormatError(f"it has a storage of the unknown class {trees.brief(kind)}")
    dtype = _core.dtype(STORAGE_CLASSES.get(name, "uint8"))
    return dtype, dtype.itemsize


def _torch_dtype(named: Any) -> np.dtype[Any] | Unsupported:
    name = _last_name(getattr(named, "type_name", ""))
    dtype = _dtypes.named(name)  # PyTorch's names are ours
    return Unsupported(f"the dtype {name}") if dtype is None else dtype


def _transposed(array: _Leaf, axes: tuple[Any, ...]) -> _Leaf:
    if isinstance(array, Unsupported):
        return array
    shape = array.shape
    if len(axes) != len(shape) or {a for a in axes if type(a) is int} != set(range(len(shape))):
        raise malformed("a NumPy array has an impossible order of axes")
    strides = contiguous_strides(shape)
    layout = [shape[axis] for axis in axes], [strides[axis] for axis in axes]
    return array.view(0, array.dtype, *layout, array.swapped)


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


# That of the legacy layout. npz.read() passes the zip layout on to read_archive().
_SIGNATURE = rb"\x80.{1,10}\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8|L119547037146038801333356"

FORMAT = Format("pt", _SIGNATURE, read_legacy, write, holds_trees=True)
