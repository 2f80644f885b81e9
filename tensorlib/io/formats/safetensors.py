"""safetensors: the length of a JSON header, the header, and the elements with no gaps."""

import json
import math
from itertools import chain, compress
from operator import itemgetter, mul, not_, sub
from typing import Any

from ... import _core
from ..._core import FormatError
from .. import trees
from ..contents import Unheld
from ..described import Described
from ..packed import Columns, Packed
from ..plans import FlatPlan, Plan, named_tensors, refuse_dtype, require_utf8
from ..stored import MAX_BYTES, Extent, Medium, Stored, are_shapes, is_count, size_of
from .json_headers import MAX_HEADER, parse_json

_METADATA = "__metadata__"

# The reference writer puts tensors in this order, which keeps each aligned.
_DTYPES = {
    "U64": "uint64", "I64": "int64", "F64": "float64", "C64": "complex64", "F32": "float32",
    "U32": "uint32", "I32": "int32", "BF16": "bfloat16", "F16": "float16", "U16": "uint16",
    "I16": "int16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "I8": "int8",
    "U8": "uint8", "BOOL": "bool",
}  # fmt: skip


def describe(medium: Medium) -> Described:
    size = int.from_bytes(medium.read(0, 8), "little")
    if size > MAX_HEADER:
        raise FormatError(f"its safetensors header takes {size} bytes; the limit is {MAX_HEADER}")
    header = parse_json(medium.read(8, size), "its safetensors header")
    metadata = header.pop(_METADATA, None)
    if metadata is not None and not (
        isinstance(metadata, dict) and all(isinstance(value, str) for value in metadata.values())
    ):
        raise FormatError(f"its {_METADATA} is not a dict of strings")
    if columns := _columns(header, 8 + size, medium.size):
        return Packed("safetensors", columns, medium, metadata)
    return Described(
        "safetensors", _one_by_one(header, 8 + size, medium), medium, metadata=metadata
    )


def _columns(header: dict[str, Any], start: int, end: int) -> Columns | None:
    """Checks all entries at once, with no Python code run for each. None unless all can load."""
    try:
        codes, shapes, spans = (
            list(map(itemgetter(field), header.values()))
            for field in ("dtype", "shape", "data_offsets")
        )
        held = {code: _core.dtype(_DTYPES[code]) for code in set(codes)}
    except (KeyError, TypeError):
        return None
    # A span too is a list of counts.
    if not (are_shapes(shapes) and are_shapes(spans) and set(map(len, spans)) == {2}):
        return None
    offsets = list(chain.from_iterable(spans))
    begins, ends = offsets[::2], offsets[1::2]
    itemsizes = map({code: dtype.itemsize for code, dtype in held.items()}.get, codes)
    sizes = list(map(mul, map(math.prod, shapes), itemsizes))
    in_order = [0, *chain.from_iterable(sorted(spans)), end - start]
    if sizes != list(map(sub, ends, begins)) or in_order[::2] != in_order[1::2]:
        return None
    dtypes = list(map(held.__getitem__, codes))
    # The length of the file bounds only the shapes of tensors that have elements.
    empty = compress(zip(shapes, dtypes, strict=True), map(not_, sizes))
    for shape, dtype in empty:
        if math.prod(filter(None, shape)) * dtype.itemsize > MAX_BYTES:
            return None
    return Columns(
        list(header), dtypes, shapes, [start + at for at in begins], [start + at for at in ends]
    )


def _one_by_one(header: dict[str, Any], start: int, medium: Medium) -> dict[str, Stored | Unheld]:
    """Names the entry that is at fault, and lets those of other dtypes pass."""
    root, ranges = {}, []
    for name, facts in header.items():
        try:
            root[name], begin, end = _tensor(medium, start, facts)
        except FormatError as error:
            raise FormatError(f"{trees.path_text([name])}: {error}") from None
        ranges.append((begin, end, name))
    done = 0
    for begin, end, name in sorted(ranges):
        if begin != done:
            problem = "follows a gap" if begin > done else "overlaps another tensor"
            raise FormatError(f"the file is damaged: {trees.path_text([name])} {problem}")
        done = end
    if stray := medium.size - (start + done):
        raise FormatError(f"the file is damaged: {stray} stray bytes follow its last tensor")
    return root


def _tensor(medium: Medium, start: int, facts: Any) -> tuple[Stored | Unheld, int, int]:
    match facts:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [begin, end]} if (
            is_count(begin) and is_count(end) and begin <= end
        ):
            medium.require(start + end)
        case _:
            raise FormatError("its entry lacks a valid dtype, shape or data_offsets")
    if code not in _DTYPES:
        return Unheld(f"the dtype {code[:200]}"), begin, end
    dtype = _core.dtype(_DTYPES[code])
    if size_of(shape, dtype.itemsize) != end - begin:
        raise FormatError(f"its {end - begin} bytes do not make {dtype} of shape {tuple(shape)}")
    return Stored(Extent(medium, start + begin, end - begin), 0, dtype, shape), begin, end


def plan(tree: Any, *, metadata: dict[str, str] | None = None) -> Plan:
    tensors = named_tensors(tree, "a safetensors file")
    ranks = {name: (rank, code) for rank, (code, name) in enumerate(_DTYPES.items())}
    if _METADATA in tensors:
        raise ValueError(f"cannot save [{_METADATA!r}]: safetensors keeps that key for itself")
    rows = []
    for key, t in tensors.items():
        if (rank := ranks.get(t.dtype.name)) is None:
            raise refuse_dtype([key], t, "safetensors files", ".tl, .npz and .pt do")
        rows.append((*rank, key))
    rows.sort()
    header: dict[str, Any] = {_METADATA: metadata} if metadata else {}
    for text in (*metadata, *metadata.values()) if metadata else ():
        require_utf8(text, "a safetensors file")
    end = 0
    for _, code, key in rows:
        begin, end = end, end + tensors[key].nbytes
        header[key] = {"dtype": code, "shape": tensors[key].shape, "data_offsets": (begin, end)}
    head = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    head += b" " * (-len(head) % 8)
    if len(head) > MAX_HEADER:
        raise ValueError(f"cannot save a safetensors header of over {MAX_HEADER} bytes")
    return FlatPlan(len(head).to_bytes(8, "little") + head, [tensors[key] for *_, key in rows])
