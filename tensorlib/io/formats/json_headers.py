"""JSON from a file, within limits and with no key twice: safetensors headers and shard indices."""

import json
from typing import Any

from ..._core import FormatError
from .. import trees

MAX_HEADER = 100_000_000
_MAX_NESTING = 32

_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NO_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}:'))


def parse_json(data: bytes, what: str) -> dict[str, Any]:
    structure = _structure(data)
    if _is_too_deep(structure.replace(b":", b"")):
        raise FormatError(f"{what} is nested more than {_MAX_NESTING} deep, which is the limit")
    try:
        text = data.decode("utf-8-sig")
        parsed = json.loads(text)
        # Each key has a colon. Only if some are not accounted for is the slow check needed.
        if isinstance(parsed, dict) and _keys_in_two_levels(parsed) != structure.count(b":"):
            json.loads(text, object_pairs_hook=_refuse_repeats)
    except ValueError as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise FormatError(f"{what} is not a JSON object")
    return parsed


def _keys_in_two_levels(parsed: dict[str, Any]) -> int:
    return len(parsed) + sum([len(value) for value in parsed.values() if type(value) is dict])


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    seen = set()
    for key, _ in pairs:
        if key in seen:
            raise ValueError(f"it has the key {trees.brief(key)} twice")
        seen.add(key)


def _structure(data: bytes) -> bytes:
    """The brackets and colons that are outside strings. Braces become brackets."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(_AS_BRACKETS, _NO_STRUCTURE)
    return b"".join(marks.replace(b'""', b"").split(b'"')[::2])


def _is_too_deep(brackets: bytes) -> bool:
    """``json`` has no limit. It recurses in C, and a raised recursion limit lets it crash."""
    for _ in range(_MAX_NESTING):
        if b"[]" not in brackets:
            break
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets or brackets.count(b"[") > _MAX_NESTING
