"""Records for tensors whose elements are no numbers by themselves.

Both kinds have the fields ``dtype`` (a name), ``shape`` and ``data`` (a tensor of integers). A
packed tensor has several floats in each byte. A quantised one is PyTorch's, and also has ``scale``,
``zero_point`` and ``axis``, which is None unless there is a scale for each channel.
"""

import sys
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, TypeGuard

from .. import _core
from .._core import FormatError
from .records import Record

PACKED, QUANTIZED = "tensorlib.PackedTensor", "tensorlib.QuantizedTensor"

FLOAT4, TORCH_FLOAT4 = "float4_e2m1fn", "float4_e2m1fn_x2"
PACKED_BITS = {FLOAT4: 4, "float6_e2m3fn": 6, "float6_e3m2fn": 6}


class QuantizedDtype(NamedTuple):
    bits: int
    data_dtype: str
    storage_class: str


QUANTIZED_DTYPES = {
    "qint8": QuantizedDtype(8, "int8", "QInt8"),
    "quint8": QuantizedDtype(8, "uint8", "QUInt8"),
    "qint32": QuantizedDtype(32, "int32", "QInt32"),
    "quint4x2": QuantizedDtype(4, "uint8", "QUInt4x2"),
    "quint2x4": QuantizedDtype(2, "uint8", "QUInt2x4"),
}


def is_packed(value: Any) -> TypeGuard[Record]:
    return isinstance(value, Record) and value.type_name == PACKED


def is_quantized(value: Any) -> TypeGuard[Record]:
    return isinstance(value, Record) and value.type_name == QUANTIZED


def packed(dtype: str, shape: Sequence[int], data: Any) -> Record:
    return Record(PACKED, {"dtype": dtype, "shape": tuple(shape), "data": data})


def packed_pairs(data: Any) -> Record:
    """For PyTorch's float4, whose shape counts bytes."""
    *outer, last = data.shape or (1,)
    return packed(FLOAT4, (*outer, 2 * last), data)


def quantized(
    dtype: str, shape: Sequence[int], data: Any, scale: Any, zero_point: Any, axis: Any = None
) -> Record:
    fields = {"dtype": dtype, "shape": tuple(shape), "data": data}
    return Record(QUANTIZED, fields | {"scale": scale, "zero_point": zero_point, "axis": axis})


def packed_shape(dtype: str, shape: Sequence[int]) -> tuple[int, ...] | None:
    """That of the bytes: rows if each fills whole bytes, else a vector. None if not even that."""
    bits = PACKED_BITS[dtype]
    if shape and shape[-1] * bits % 8 == 0:
        return *shape[:-1], shape[-1] * bits // 8
    return None if prod(shape) * bits % 8 else (prod(shape) * bits // 8,)


def fault_of(record: Record) -> str | None:
    """Why the fields make no tensor, if so. They may come from a file, or have been changed."""
    dtype, shape, data = record.get("dtype"), record.get("shape", ""), record.get("data")
    known = PACKED_BITS if is_packed(record) else QUANTIZED_DTYPES
    if type(dtype) is not str or dtype not in known:
        return "its dtype is unknown"
    try:
        count = _core.stored_nbytes("uint8", shape)
    except FormatError:
        return "its shape is impossible"
    if is_packed(record):
        is_scalar_pair = (dtype, count, len(shape)) == (FLOAT4, 2, 1) and _is(data, "uint8", ())
        fits = is_scalar_pair or _is(data, "uint8", packed_shape(dtype, shape))
    elif (kind := QUANTIZED_DTYPES[dtype]).bits >= 8:
        fits = _is(data, kind.data_dtype, tuple(shape))
    else:  # PyTorch may keep spare bytes after the values
        length = tuple(getattr(data, "shape", ()))[:1]
        fits = bool(length) and _is(data, "uint8", length) and 8 * length[0] >= count * kind.bits
    if not fits:
        return f"its data is not that of {dtype} in the shape {tuple(shape)}"
    return None if is_packed(record) or _has_scales(record) else "its scales do not fit it"


def _has_scales(record: Record) -> bool:
    shape, axis = record["shape"], record.get("axis")
    scale, zero_point = record.get("scale"), record.get("zero_point")
    if axis is None:
        return type(scale) is float and type(zero_point) is int and zero_point.bit_length() < 64
    if type(axis) is not int or not 0 <= axis < len(shape):
        return False
    vector = (shape[axis],)
    return any(_is(scale, dtype, vector) for dtype in ("float32", "float64")) and any(
        _is(zero_point, dtype, vector) for dtype in ("int32", "int64", "float32")
    )


def _is(tensor: Any, dtype: str, shape: tuple[int, ...] | None) -> bool:
    """It may be a tensor of any library, or one that is still in a file."""
    return _dtype_name(tensor) == dtype and tuple(tensor.shape) == shape


def _dtype_name(tensor: Any) -> str:
    return str(getattr(tensor, "dtype", "")).removeprefix("torch.")


def from_torch(value: Any) -> Any:
    """The Record of a quantised or float4 PyTorch tensor, over its memory. Else the value."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    dtype = _dtype_name(value)
    if dtype == TORCH_FLOAT4:
        return packed_pairs(value.view(torch.uint8))
    if dtype not in QUANTIZED_DTYPES:
        return value
    kind = QUANTIZED_DTYPES[dtype]
    data = torch.empty(0, dtype=getattr(torch, kind.data_dtype), device=value.device)
    if kind.bits >= 8:
        data.set_(value.untyped_storage(), value.storage_offset(), value.shape, value.stride())
    elif value.is_contiguous() and not value.storage_offset():
        data.set_(value.untyped_storage())
    else:
        raise TypeError(f"a view of a {dtype} tensor cannot be saved. Save the whole tensor")
    if value.qscheme() == torch.per_tensor_affine:
        return quantized(dtype, value.shape, data, value.q_scale(), value.q_zero_point())
    scales = value.q_per_channel_scales(), value.q_per_channel_zero_points()
    return quantized(dtype, value.shape, data, *scales, value.q_per_channel_axis())


def to_torch(value: Any) -> Any:
    """The PyTorch tensor for such a Record, whose own tensors are PyTorch's. Else the value.

    A Record that PyTorch has no tensor for, such as one of float6, stays as it is.
    """
    if not (is_packed(value) or is_quantized(value)) or fault_of(value):
        return value
    torch, data = __import__("torch"), value["data"]
    if is_packed(value):
        is_held = has_pairs(value) and hasattr(torch, TORCH_FLOAT4)
        return data.view(getattr(torch, TORCH_FLOAT4)) if is_held else value
    shape, dtype = value["shape"], getattr(torch, value["dtype"])
    scale, zero_point, axis = value["scale"], value["zero_point"], value.get("axis")
    if axis is None:
        result = torch._empty_affine_quantized(
            shape, scale=scale, zero_point=zero_point, dtype=dtype
        )
    else:
        result = torch._empty_per_channel_affine_quantized(
            shape, scales=scale, zero_points=zero_point, axis=axis, dtype=dtype
        )
    elements = torch.empty(0, dtype=data.dtype).set_(result.untyped_storage()).zero_()
    count = min(elements.numel(), data.numel())
    elements[:count] = data.reshape(-1)[:count]
    return result


def has_pairs(record: Record) -> bool:
    """True if a sound packed tensor is one that PyTorch holds."""
    return bool(record["dtype"] == FLOAT4 and record["shape"][-1] % 2 == 0)
