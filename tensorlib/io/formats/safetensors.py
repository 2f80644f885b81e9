"""safetensors: the length of a JSON header, the header, and the elements with no gaps."""

import json
import re
from functools import cache
from typing import Any

import numpy as np

from ... import _core
from ..._core import FormatError, TensorInfo
from .. import quantized, trees
from ..contents import Contents
from ..records import Record
from ..sinks import Sink
from ..sources import Source
from ..trees import Unsupported
from .base import Format, Options, named_tensors, refuse_dtype, require_utf8
from .json_headers import MAX_HEADER, parse_json

_METADATA = "__metadata__"

# The reference writer puts tensors in this order, which keeps each aligned.
_DTYPES = {
    "U64": "uint64", "I64": "int64", "F64": "float64", "C64": "complex64", "F32": "float32",
    "U32": "uint32", "I32": "int32", "BF16": "bfloat16", "F16": "float16", "U16": "uint16",
    "I16": "int16", "F8_E5M2FNUZ": "float8_e5m2fnuz", "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E8M0": "float8_e8m0fnu", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2",
    "I8": "int8", "U8": "uint8",
    "F6_E3M2": "float6_e3m2fn", "F6_E2M3": "float6_e2m3fn", "F4": "float4_e2m1fn", "BOOL": "bool",
}  # fmt: skip
_PACKED = {code for code, name in _DTYPES.items() if name in quantized.PACKED_BITS}


def read(source: Source) -> Contents:
    size = int.from_bytes(source.read(0, 8), "little")
    if size > MAX_HEADER:
        raise FormatError(f"its safetensors header takes {size} bytes; the limit is {MAX_HEADER}")
    header = parse_json(source.read(8, size), "its safetensors header")
    metadata = header.pop(_METADATA, None)
    if metadata is not None and not (
        isinstance(metadata, dict) and all(isinstance(value, str) for value in metadata.values())
    ):
        raise FormatError(f"its {_METADATA} is not a dict of strings")
    root, spans = _read_entries(header, source, 8 + size)
    done = 0
    for begin, end, name in sorted(spans):
        if begin != done:
            problem = "follows a gap" if begin > done else "overlaps another tensor"
            raise FormatError(f"the file is damaged: {trees.path_text([name])} {problem}")
        done = end
    if stray := source.size - (8 + size + done):
        raise FormatError(f"the file is damaged: {stray} stray bytes follow its last tensor")
    return Contents("safetensors", source, root, metadata=metadata)


def _read_entries(
    header: dict[str, Any], source: Source, start: int
) -> tuple[dict[str, Any], list[tuple[int, int, str]]]:
    """There may be very many, so no Python function is called for each."""
    root: dict[str, Any] = {}
    spans = []
    for name, entry in header.items():
        try:
            code, shape, (begin, end) = entry["dtype"], entry["shape"], entry["data_offsets"]
            is_valid = type(code) is str and type(shape) is list and type(begin) is type(end) is int
        except (KeyError, TypeError, ValueError):
            is_valid = False
        try:
            if not (is_valid and 0 <= begin <= end < 1 << 63):
                raise FormatError("its entry lacks a valid dtype, shape or data_offsets")
            if start + end > source.size:
                source.require(start + end)
            if code not in _DTYPES:
                root[name] = Unsupported(f"the dtype {code[:200]}")
            elif code in _PACKED:
                root[name] = _packed(source, start + begin, end - begin, _DTYPES[code], shape)
            elif _core.stored_nbytes(dtype := _dtype(code), shape) == end - begin:
                root[name] = TensorInfo(source, start + begin, dtype, shape)
            else:
                size = end - begin
                raise FormatError(f"its {size} bytes do not make {dtype} of shape {tuple(shape)}")
        except FormatError as error:
            raise FormatError(f"{trees.path_text([name])}: {error}") from None
        spans.append((begin, end, name))
    return root, spans


def _packed(source: Source, position: int, size: int, dtype: str, shape: list[Any]) -> Record:
    bits = _core.stored_nbytes("uint8", shape) * quantized.PACKED_BITS[dtype]
    in_bytes = quantized.packed_shape(dtype, shape)
    if in_bytes is None or bits != 8 * size:
        raise FormatError(f"its {size} bytes do not make {dtype} of shape {tuple(shape)}")
    return quantized.packed(dtype, shape, TensorInfo(source, position, "uint8", in_bytes))


@cache
def _dtype(code: str) -> np.dtype[Any]:
    return _core.dtype(_DTYPES[code])


def write(obj: Any, sink: Sink, options: Options) -> None:
    tensors = named_tensors(obj, "a safetensors file", holds_packed=True)
    metadata = options.metadata
    if _METADATA in tensors:
        raise ValueError(f"cannot save [{_METADATA!r}]: safetensors keeps that key for itself")
    by_name = {name: (rank, code) for rank, (code, name) in enumerate(_DTYPES.items())}
    packed = {key: record for key, record in tensors.items() if isinstance(record, Record)}
    tensors |= {key: record["data"] for key, record in packed.items()}
    ranks = {dtype: by_name.get(dtype.name) for dtype in {t.dtype for t in tensors.values()}}
    rows = []
    for key, t in tensors.items():
        if (rank := by_name[packed[key]["dtype"]] if key in packed else ranks[t.dtype]) is None:
            raise refuse_dtype([key], t, "safetensors files", ".tl, .npz and .pt do")
        rows.append((*rank, key))
    rows.sort()
    header: dict[str, Any] = {_METADATA: metadata} if metadata else {}
    for text in (*metadata, *metadata.values()) if metadata else ():
        require_utf8(text, "a safetensors file")
    in_order, end = [tensors[key] for _, _, key in rows], 0
    for (_, code, key), t in zip(rows, in_order, strict=True):
        begin, end = end, end + t.nbytes
        shape = packed[key]["shape"] if key in packed else t.shape
        header[key] = {"dtype": code, "shape": shape, "data_offsets": (begin, end)}
    encoder = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))
    head = encoder.encode(header).encode()
    head += b" " * (-len(head) % 8)
    if len(head) > MAX_HEADER:
        raise ValueError(f"cannot save a safetensors header of over {MAX_HEADER} bytes")
    sink.write([len(head).to_bytes(8, "little"), head, *in_order])


def _resembles(head: bytes, name: str) -> object:
    """A damaged one, for which reading will say what is wrong with its header."""
    is_named = name.endswith(".safetensors") and any(head[:4]) and head[4:8] == bytes(4)
    return is_named or re.match(rb'(?![ -~\s]{8}).{8}\{"', head, re.DOTALL)


FORMAT = Format("safetensors", rb"....\0{4}\s*\{", read, write, _resembles, holds_metadata=True)
