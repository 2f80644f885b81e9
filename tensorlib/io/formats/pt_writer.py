"""Writes what ``torch.load(weights_only=True)`` reads. Each tensor gets a storage of its own.

That loader takes few opcodes, so the pickle is put together here.
"""

import pickle as op
import struct
from collections import Counter, OrderedDict
from typing import Any

from ..._core import Tensor, TensorInfo
from .. import quantized, reducing, trees
from ..pieces import Leaf
from ..records import Record, metadata_of
from ..sinks import Sink
from ..slices import contiguous_strides
from .archives import Member, write_archive
from .base import Options
from .pickles import OLD_MODULES
from .pt_objects import Reduction, is_known, reduction_of

STORAGE_CLASSES = {
    "Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32",
    "Long": "int64", "Half": "float16", "BFloat16": "bfloat16", "Float": "float32",
    "Double": "float64", "ComplexFloat": "complex64", "ComplexDouble": "complex128",
}  # fmt: skip

JAGGED = "torch.nested._internal.nested_tensor._rebuild_njt"

_CLASS_OF = {dtype: name for name, dtype in STORAGE_CLASSES.items()}
_OLD_NAME_OF = {module: old for old, module in OLD_MODULES.items()}
_LONGEST_INT = 255
_MOST_NAMED = 50


def write(tree: Any, sink: Sink, options: Options) -> None:
    pickler = _Pickler(options.classes)
    pickler.value(tree)
    if pickler.unnamed:
        (name, place), *_ = pickler.unnamed.items()
        raise TypeError(
            f"cannot save {place}: it stands for {trees.brief(name)}, whose code torch.load would "
            f"run. If you trust the source, pass classes={list(pickler.unnamed)[:_MOST_NAMED]} "
            "(to convert, --class). Converting to .tl keeps any Record"
        )
    members = [
        Member(b"archive/data.pkl", bytes(op.PROTO + b"\2" + pickler.data + op.STOP)),
        Member(b"archive/byteorder", b"little"),
        *(Member(b"archive/data/%d" % n, b"", t) for n, t in enumerate(pickler.tensors)),
        Member(b"archive/version", b"3\n"),
    ]
    write_archive(members, sink)


class _Pickler:
    def __init__(self, classes: frozenset[str]) -> None:
        self._classes = classes
        self.unnamed: dict[str, str] = {}  # where each class that may not be written first comes
        self.data = bytearray()
        self.tensors: list[Leaf] = []
        self._memo: dict[int | str, bytes] = {}  # by a tensor's id, or a global's name
        self._around_key: dict[object, tuple[bytearray, bytearray]] = {}  # by dtype and shape
        self._path: list[Any] = []

    def value(self, node: Any) -> None:
        match node:
            case str():
                self.data += _text(node)
            case Tensor() | TensorInfo():
                self._tensor(node)
            case None:
                self.data += op.NONE
            case bool():
                self.data += op.NEWTRUE if node else op.NEWFALSE
            case int():
                self._integer(node)
            case float():
                self.data += op.BINFLOAT + struct.pack(">d", node)
            case complex():
                self._call("__builtin__ complex", node.real, node.imag)
            case bytes():
                self._call("_codecs encode", node.decode("latin-1"), "latin1")
            case Record(type_name=quantized.PACKED):
                self._packed(self._checked(node))
            case Record(type_name=quantized.QUANTIZED):
                self._quantized(self._checked(node))
            case Record(type_name=reducing.RAGGED, _reduction=None):
                self._jagged(node)
            case Record():
                self._object(self._take_apart(node))
            case OrderedDict():
                state = None if metadata_of(node) is None else {"_metadata": metadata_of(node)}
                self._object(Reduction("collections.OrderedDict", "call", items=node, state=state))
            case Counter():
                self._global("collections Counter")
                self._members(
                    node, op.MARK + op.EMPTY_DICT + op.MARK, op.SETITEMS + op.TUPLE + op.REDUCE
                )
            case dict():
                self._members(node, op.EMPTY_DICT + op.MARK, op.SETITEMS)
            case list():
                self._members(node, op.EMPTY_LIST + op.MARK, op.APPENDS)
            case _:
                self._members(node, op.MARK, op.TUPLE)

    def _checked(self, record: Record) -> Record:
        if fault := quantized.fault_of(record):
            raise ValueError(f"cannot save {trees.place_text(self._path)}: {fault}")
        return record

    def _packed(self, record: Record) -> None:
        if not quantized.has_pairs(record):
            raise ValueError(
                f"cannot save {trees.place_text(self._path)}: PyTorch's files do not hold "
                f"{record['dtype']} in the shape {record['shape']}. .tl and .safetensors do"
            )
        if not self._recall(key := f"packed {id(record['data'])}"):
            self._describe(record["data"], quantized.TORCH_FLOAT4)
            self._remember(key)
            self.tensors.append(record["data"])

    def _quantized(self, record: Record) -> None:
        data, axis = record["data"], record.get("axis")
        self._global("torch._utils _rebuild_qtensor")
        self.data += op.MARK
        if not self._recall(key := f"{record['dtype']} {id(data)}"):
            self._storage(data, quantized.QUANTIZED_DTYPES[record["dtype"]].storage_class)
            self._remember(key)
            self.tensors.append(data)
        self._layout(tuple(record["shape"]))
        self.data += op.MARK
        self._global(f"torch per_{'tensor' if axis is None else 'channel'}_affine")
        for argument in (record["scale"], record["zero_point"], *([] if axis is None else [axis])):
            self.value(argument)
        self.data += op.TUPLE + op.NEWFALSE
        self._call("collections OrderedDict")
        self.data += op.TUPLE + op.REDUCE

    def _jagged(self, record: Record) -> None:
        from ..ragged_checks import fault_of

        if fault := fault_of(record):
            raise ValueError(f"cannot save {trees.place_text(self._path)}: {fault}")
        self._call(" ".join(JAGGED.rsplit(".", 1)), dict(record))

    def _take_apart(self, record: Record) -> Reduction:
        name = record.type_name
        if not (name in self._classes or is_known(record) or name in self.unnamed):
            self.unnamed[name] = trees.place_text(self._path)
        if (reduction := reduction_of(record)) is None:
            raise TypeError(
                f"cannot save {trees.place_text(self._path)}: its Record does not tell how to make "
                f"{trees.brief(name)} again. Converting to .tl keeps any Record"
            )
        return reduction

    def _object(self, parts: Reduction) -> None:
        if parts.callee is None:
            module, _, name = parts.type_name.rpartition(".")
            self._global(f"{_OLD_NAME_OF.get(module, module)} {name}")
        else:
            self.value(parts.callee)
        if parts.maker == "name":
            return
        self.value(parts.arguments)
        if parts.keywords:
            self.value(parts.keywords)
        self.data += (
            op.NEWOBJ_EX if parts.keywords else op.NEWOBJ if parts.maker == "new" else op.REDUCE
        )
        if parts.appended:
            self._members(parts.appended, op.MARK, op.APPENDS)
        if parts.items:
            self._members(parts.items, op.MARK, op.SETITEMS)
        if parts.state is not None:
            self.value(parts.state)
            self.data += op.BUILD

    def _members(self, container: Any, opening: bytes, closing: bytes) -> None:
        self.data += opening
        for key, member in trees.members(container):
            self._path.append(key)
            if isinstance(container, dict):
                self.value(key)
            self.value(member)
            self._path.pop()
        self.data += closing

    def _integer(self, number: int) -> None:
        if 0 <= number < 256:
            self.data += op.BININT1 + bytes([number])
            return
        size = number.bit_length() // 8 + 1
        if size > _LONGEST_INT:
            raise ValueError(
                f"cannot save {trees.place_text(self._path)}: "
                f"PyTorch reads ints of at most {_LONGEST_INT} bytes. .tl holds any"
            )
        self.data += op.LONG1 + bytes([size]) + number.to_bytes(size, "little", signed=True)

    def _recall(self, key: int | str) -> bool:
        if key in self._memo:
            self.data += op.LONG_BINGET + self._memo[key]
        return key in self._memo

    def _remember(self, key: int | str) -> None:
        self._memo[key] = struct.pack("<I", len(self._memo))
        self.data += op.LONG_BINPUT + self._memo[key]

    def _global(self, name: str) -> None:
        if not self._recall(name):
            self.data += op.GLOBAL + name.replace(" ", "\n").encode() + b"\n"
            self._remember(name)

    def _call(self, name: str, *arguments: Any) -> None:
        self._global(name)
        self.value(arguments)
        self.data += op.REDUCE

    def _tensor(self, t: Leaf) -> None:
        if self._recall(id(t)):
            return
        # Only the storage's key differs between like tensors, once their names are remembered.
        kind = t.dtype, t.shape
        if parts := self._around_key.get(kind):
            self.data += parts[0] + _text(str(len(self.tensors))) + parts[1]
        else:
            start, remembered = len(self.data), len(self._memo)
            key_start, key_end = self._describe(t, t.dtype.name)
            if len(self._memo) == remembered:
                self._around_key[kind] = self.data[start:key_start], self.data[key_end:]
        self._remember(id(t))
        self.tensors.append(t)

    def _describe(self, t: Leaf, dtype: str) -> tuple[int, int]:
        """Returns where the storage's key starts and ends."""
        kind = _CLASS_OF.get(dtype)
        self._global(f"torch._utils _rebuild_tensor_v{2 if kind else 3}")
        self.data += op.MARK
        key_span = self._storage(t, kind)
        self._layout(t.shape)
        self.value(False)
        self._call("collections OrderedDict")
        if not kind:
            self._global(f"torch {dtype}")
        self.data += op.TUPLE + op.REDUCE
        return key_span

    def _storage(self, t: Leaf, kind: str | None) -> tuple[int, int]:
        """Newer dtypes have no class of storage, and lie in one of bytes."""
        self.data += op.MARK + _text("storage")
        self._global(f"torch {kind}Storage" if kind else "torch.storage UntypedStorage")
        start, key = len(self.data), _text(str(len(self.tensors)))
        self.data += key + _text("cpu")
        self._integer(t.nbytes // (t.dtype.itemsize if kind else 1))
        self.data += op.TUPLE + op.BINPERSID
        return start, start + len(key)

    def _layout(self, shape: tuple[int, ...]) -> None:
        strides = contiguous_strides(tuple(max(extent, 1) for extent in shape))
        for argument in (0, shape, tuple(strides)):
            self.value(argument)


def _text(text: str) -> bytes:
    encoded = text.encode("utf-8", "surrogatepass")
    return op.BINUNICODE + struct.pack("<I", len(encoded)) + encoded
