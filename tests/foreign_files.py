"""Writes other libraries' formats without those libraries, and without tensorlib's own writers."""

import io
import json
import pickle
import struct
import zipfile
from dataclasses import dataclass, field

import numpy as np


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npy_with_header(text, payload=b""):
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(text)) + text.encode() + payload


def npz(arrays, save=np.savez):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


def zipped(members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return file.getvalue()


def safetensors(header, payload=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + payload


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


# PyTorch

_STORAGES = {"f4": "Float", "f8": "Double", "f2": "Half", "i8": "Long", "i4": "Int", "i2": "Short"}
_STORAGES |= {"i1": "Char", "u1": "Byte", "b1": "Bool", "c8": "ComplexFloat"}
STORED_DTYPES = list(_STORAGES)


@dataclass(eq=False)
class Name:
    """A class or function, which need not exist."""

    text: str


@dataclass(eq=False)
class Call:
    name: str
    arguments: tuple = ()
    state: object = None


@dataclass(eq=False)
class Storage:
    array: np.ndarray
    location: str = "cpu"
    kind: str | None = None


def view(storage, offset, shape, strides, *extras):
    hooks = Call("collections.OrderedDict")
    arguments = (storage, offset, shape, strides, False, hooks, *extras)
    return Call("torch._utils._rebuild_tensor_v2", arguments)


def tensor(array):
    array = np.array(array, order="C")
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return view(Storage(array.ravel()), 0, array.shape, strides)


def qtensor(array, kind, shape, scheme, *parameters):
    strides = tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))
    quantizer = (Name(f"torch.{scheme}"), *parameters)
    storage = Storage(array.ravel(), kind=kind)
    return Call("torch._utils._rebuild_qtensor", (storage, 0, shape, strides, quantizer, False, {}))


def script_module(name, **attributes):
    return Call(f"__torch__.{name}", state=attributes)


def torchscript(module, code, constants=b"\x80\2)."):
    return pt(module, **{"code/__torch__.py": code, "constants.pkl": constants})


def pickled(obj, protocol=2):
    """A plain pickle, which may have Names and Calls."""
    return _pickled(obj, protocol, ())[0]


def python2_pickle(obj, protocol):
    """Python 2 has one type for text and bytes."""

    class Pickler(pickle._Pickler):
        def save(self, obj, save_persistent_id=True):
            if not isinstance(obj, str | bytes):
                return super().save(obj, save_persistent_id)
            data = obj.encode() if isinstance(obj, str) else obj
            counted = pickle.BINSTRING + struct.pack("<i", len(data)) + data
            return self.write(counted if protocol else f"S{repr(data)[1:]}\n".encode())

    file = io.BytesIO()
    Pickler(file, protocol).dump(obj)
    return file.getvalue().replace(b"cnumpy._core.", b"cnumpy.core.")


class _Pickler(pickle._Pickler):
    def __init__(self, file, protocol, id_ending):
        super().__init__(file, protocol)
        self.storages, self._id_ending = [], id_ending

    def persistent_id(self, obj):
        if not isinstance(obj, Storage):
            return None
        if obj not in self.storages:
            self.storages.append(obj)
        kind = Name(f"torch.{obj.kind or _STORAGES[obj.array.dtype.str[1:]]}Storage")
        key = str(self.storages.index(obj))
        return ("storage", kind, key, obj.location, obj.array.size, *self._id_ending)

    def save(self, obj, save_persistent_id=True):
        if isinstance(obj, Name):
            self.write(pickle.GLOBAL + "\n".join(obj.text.rsplit(".", 1)).encode() + b"\n")
        elif isinstance(obj, Call) and id(obj) not in self.memo:
            self.save(Name(obj.name))
            self.save(obj.arguments)
            self.write(pickle.REDUCE)
            self.memoize(obj)
            if obj.state is not None:
                self.save(obj.state)
                self.write(pickle.BUILD)
        else:
            super().save(obj, save_persistent_id)


def _pickled(obj, protocol, id_ending):
    file = io.BytesIO()
    pickler = _Pickler(file, protocol, id_ending)
    pickler.dump(obj)
    return file.getvalue(), [storage.array for storage in pickler.storages]


def pt(obj, protocol=2, method=zipfile.ZIP_STORED, **records):
    data, arrays = _pickled(obj, protocol, ())
    records |= {f"data/{key}": array.tobytes() for key, array in enumerate(arrays)}
    return pt_with_pickle(data, method, **records)


def pt_with_pickle(data, method=zipfile.ZIP_STORED, **records):
    records = {"data.pkl": data, "version": b"3\n", **records}
    return zipped({f"model/{name}": content for name, content in records.items()}, method)


def legacy_pt(obj, protocol=2, storage_view=None):
    data, arrays = _pickled(obj, protocol, (storage_view,))
    head = [pickle.dumps(x, protocol) for x in (0x1950A86A20F9469CFC6C, 1001, {})]
    order = sorted(range(len(arrays)), reverse=True)
    keys = pickle.dumps([str(key) for key in order], protocol)
    bodies = [struct.pack("<q", arrays[key].size) + arrays[key].tobytes() for key in order]
    return b"".join([*head, data, keys, *bodies])


# Torch7

_T7_TYPES = {code: name for code, name in _STORAGES.items() if code[0] not in "bc"}
T7_DTYPES = list(_T7_TYPES)


@dataclass(eq=False)
class Table:
    pairs: list = field(default_factory=list)


@dataclass(eq=False)
class Instance:
    name: str
    body: object
    version: str | None = "V 1"


@dataclass(eq=False)
class LuaTensor:
    storage: np.ndarray | None
    offset: int
    shape: tuple
    strides: tuple
    kind: str | None = None


@dataclass(eq=False)
class Function:
    bytecode: bytes
    upvalues: object
    tag: int = 8


class _LuaWriter:
    def __init__(self, mode):
        self.data, self.seen, self.is_text = bytearray(), {}, mode == "text"
        self.order, self.long = ("<", "i8") if self.is_text else (mode[0], mode[1:])

    def numbers(self, values, code):
        array = np.array(values, self.long if code == "long" else code).ravel()
        if not self.is_text:
            self.data += array.astype(array.dtype.newbyteorder(self.order)).tobytes()
        elif array.size and array.itemsize == 1:
            self.data += array.tobytes() + b"\n"
        elif array.size:
            spelling = "%d" if array.dtype.kind == "i" else "%.17g" if code == "f8" else "%.9g"
            self.data += " ".join(spelling % x for x in array.tolist()).encode() + b"\n"

    def string(self, text):
        data = text.encode() if isinstance(text, str) else text
        self.numbers(len(data), "i4")
        self.numbers(list(data), "u1")

    def is_new(self, tag, obj):
        self.numbers(tag, "i4")
        is_new = id(obj) not in self.seen
        self.numbers(self.seen.setdefault(id(obj), (len(self.seen) + 1, obj))[0], "i4")
        return is_new

    def start_object(self, obj, name, version="V 1"):
        if is_new := self.is_new(4, obj):
            for text in filter(None, (version, name)):
                self.string(text)
        return is_new

    def value(self, obj, kind=None):
        match obj:
            case None:
                self.numbers(0, "i4")
            case bool():
                self.numbers(5, "i4")
                self.numbers(obj, "i4")
            case int() | float():
                self.numbers(1, "i4")
                self.numbers(obj, "f8")
            case str() | bytes():
                self.numbers(2, "i4")
                self.string(obj)
            case dict() | list() | Table() if self.is_new(3, obj):
                pairs = obj.items() if isinstance(obj, dict) else getattr(obj, "pairs", None)
                pairs = list(enumerate(obj, 1))[::-1] if pairs is None else pairs
                self.numbers(len(pairs), "i4")
                for key, member in pairs:
                    self.value(key)
                    self.value(member)
            case Function(tag=6):
                self.numbers(6, "i4")
                self.string(obj.bytecode)
                self.value(obj.upvalues)
            case Function() if self.is_new(obj.tag, obj):
                self.string(obj.bytecode)
                self.value(obj.upvalues)
            case Instance() if self.start_object(obj, obj.name, obj.version):
                obj.body(self) if callable(obj.body) else self.value(obj.body)
            case np.ndarray():
                code = obj.dtype.str[1:]
                if self.start_object(obj, f"torch.{kind or _T7_TYPES[code]}Storage"):
                    self.numbers(obj.size, "long")
                    self.numbers(obj, "long" if code == "i8" else code)
            case LuaTensor():
                kind = obj.kind or _T7_TYPES[obj.storage.dtype.str[1:]]
                if self.start_object(obj, f"torch.{kind}Tensor"):
                    self.numbers(len(obj.shape), "i4")
                    for longs in (obj.shape, obj.strides, obj.offset + 1):
                        self.numbers(longs, "long")
                    self.value(obj.storage, obj.kind)


T7_MODES = ["<i8", "<i4", ">i8", ">i4", "text"]


def t7(obj, mode="<i8"):
    """The mode is "text", or the byte order and the dtype of a C long."""
    writer = _LuaWriter(mode)
    writer.value(obj)
    return bytes(writer.data)


def lua_tensor(array):
    array = np.array(array, order="C")
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return LuaTensor(array.ravel(), 0, array.shape, strides)


def random_layout(rng, size):
    """An offset, a shape and strides within a storage, which may repeat and overlap elements."""
    while True:
        shape = tuple(rng.randint(1, 6) for _ in range(rng.randint(1, 4)))
        strides = tuple(rng.choice([0, 1, 1, 2, 3, 6, 7, 36, size // 7]) for _ in shape)
        room = size - sum((n - 1) * s for n, s in zip(shape, strides, strict=True))
        if room > 0:
            return rng.randrange(room), shape, strides


def strided(storage, offset, shape, strides):
    steps = [stride * storage.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(storage[offset:], shape, steps)
