"""DLPack's structs in ctypes, so that a test can be a producer or a consumer written in C."""

import ctypes

import numpy as np

Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
VERSIONED, USED = b"dltensor_versioned", b"used_dltensor_versioned"

new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Bare(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("device_type", "device_id", "ndim")),
        *((name, ctypes.c_uint8) for name in ("code", "bits")),
        ("lanes", ctypes.c_uint16),
        *((name, ctypes.POINTER(ctypes.c_int64)) for name in ("shape", "strides")),
        ("byte_offset", ctypes.c_uint64),
    )

    def facts(self):
        """The type, the shape and the strides."""
        return (self.code, self.bits), self.shape[: self.ndim], self.strides[: self.ndim]


class Managed(ctypes.Structure):
    _anonymous_ = ("tensor",)
    _fields_ = (
        *((name, ctypes.c_uint32) for name in ("major", "minor")),
        ("context", ctypes.c_void_p),
        ("deleter", Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", Bare),
    )

    def delete(self):
        self.deleter(ctypes.addressof(self))


class Producer:
    """Exports int32 [[1, 2], [3, 4]] with null strides and a byte offset, unless told otherwise."""

    def __init__(self, **fields):
        self.memory, self.deletions = np.arange(6, dtype="i4"), []
        usual = {"major": 1, "device_type": 1, "ndim": 2, "bits": 32, "lanes": 1, "byte_offset": 4}
        usual |= {"data": self.memory.ctypes.data, "shape": (ctypes.c_int64 * 2)(2, 2)}
        self.managed = Managed(deleter=Deleter(self.deletions.append), **usual | fields)

    def __dlpack__(self, **keywords):
        return new_capsule(ctypes.addressof(self.managed), VERSIONED, None)


TABLE = b"dlpack_exchange_api"
Address = ctypes.POINTER(ctypes.c_void_p)
SetError = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p)
# ctypes releases the GIL for the first, and raises the exception that one of the others has set.
Allocate = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(Bare), Address, ctypes.c_void_p, SetError)
FromObject = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, Address)
ToObject = ctypes.PYFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(Managed), ctypes.POINTER(ctypes.py_object)
)
Borrow = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(Bare))
CurrentStream = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, Address)


class Table(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint32) for name in ("major", "minor")),
        ("prev_api", ctypes.c_void_p),
        ("managed_tensor_allocator", Allocate),
        ("managed_tensor_from_py_object_no_sync", FromObject),
        ("managed_tensor_to_py_object_no_sync", ToObject),
        ("dltensor_from_py_object_no_sync", Borrow),
        ("current_work_stream", CurrentStream),
    )

    @classmethod
    def of(cls, kind):
        return cls.from_address(capsule_pointer(kind.__dlpack_c_exchange_api__, TABLE))

    def allocate(self, *extents, **fields):
        """Gives float32 unless told otherwise; or the kind and message of the one error."""
        usual = {"device_type": 1, "ndim": len(extents), "code": 2, "bits": 32, "lanes": 1}
        usual["shape"] = (ctypes.c_int64 * len(extents))(*extents)
        out, errors = ctypes.c_void_p(), []
        set_error = SetError(lambda *error: errors.append(error))
        status = self.managed_tensor_allocator(Bare(**usual | fields), out, 7, set_error)
        if status == 0:
            assert errors == []
            return Managed.from_address(out.value)
        [(context, kind, message)] = errors
        assert (status, out.value, context) == (-1, None, 7)
        return f"{kind.decode()}: {message.decode()}"

    def export(self, tensor):
        out = ctypes.c_void_p()
        assert self.managed_tensor_from_py_object_no_sync(tensor, out) == 0
        return Managed.from_address(out.value)

    def adopt(self, managed):
        out = ctypes.py_object()
        assert self.managed_tensor_to_py_object_no_sync(managed, out) == 0
        tensor = out.value
        ctypes.pythonapi.Py_DecRef(out)
        return tensor

    def borrow(self, tensor):
        out = Bare()
        assert self.dltensor_from_py_object_no_sync(tensor, out) == 0
        return out
