"""safetensors: the length of a JSON header, the header, and the elements with no gaps."""

import json
from typing import Any

from .. import _core
from .._core import FormatError
from .._engine import trees
from .._engine.contents import Unheld
from .._engine.described import Described
from .._engine.plans import FlatPlan, Plan, named_tensors, refuse_dtype, require_utf8
from .._engine.stored import Extent, Medium, Stored, is_count, size_of

MAX_HEADER = 100_000_000
_MAX_JSON_NESTING = 32
_METADATA = "__metadata__"

# The reference writer puts tensors in this order, which keeps each aligned.
_DTYPES = {
    "U64": "uint64", "I64": "int64", "F64": "float64", "C64": "complex64", "F32": "float32",
    "U32": "uint32", "I32": "int32", "BF16": "bfloat16", "F16": "float16", "U16": "uint16",
    "I16": "int16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "I8": "int8",
    "U8": "uint8", "BOOL": "bool",
}  # fmt: skip

_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NO_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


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
    root, ranges = {}, []
    for name, facts in header.items():
        try:
            root[name], begin, end = _tensor(medium, 8 + size, facts)
        except FormatError as error:
            raise FormatError(f"{trees.path_text([name])}: {error}") from None
        ranges.append((begin, end, name))
    done = 0
    for begin, end, name in sorted(ranges):
        if begin != done:
            problem = "follows a gap" if begin > done else "overlaps another tensor"
            raise FormatError(f"the file is damaged: {trees.path_text([name])} {problem}")
        done = end
    if stray := medium.size - (8 + size + done):
        raise FormatError(f"the file is damaged: {stray} stray bytes follow its last tensor")
    return Described("safetensors", root, medium, metadata=metadata)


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


def parse_json(data: bytes, what: str) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result = dict(pairs)
        if len(result) < len(pairs):
            twice = next(key for key, _ in pairs if result.pop(key, pairs) is pairs)
            raise ValueError(f"it has the key {trees.brief(twice)} twice")
        return result

    if _is_too_deep(data):
        raise FormatError(
            f"{what} is nested more than {_MAX_JSON_NESTING} deep, which is the limit"
        )
    try:
        parsed = json.loads(data.decode("utf-8-sig"), object_pairs_hook=unique)
    except ValueError as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise FormatError(f"{what} is not a JSON object")
    return parsed


def _is_too_deep(data: bytes) -> bool:
    """The json module recurses in C, as deep as a program's recursion limit lets it."""
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_AS_BRACKETS, _NO_STRUCTURE)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    for _ in range(_MAX_JSON_NESTING):
        if b"[]" not in brackets:
            break
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets or brackets.count(b"[") > _MAX_JSON_NESTING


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
