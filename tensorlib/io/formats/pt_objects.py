"""Which objects a PyTorch file may be given, and how a pickle makes one from its Record."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..known_types import TORCH_DTYPE, is_sound
from ..records import PARTS, Record

_QSCHEME = r"torch\.per_(?:tensor|channel)_(?:affine|symmetric|affine_float_qparams)"

# The weights of PyTorch's quantised layers, which are rearranged for its kernels when loaded.
_PACKED_PARAMS = (
    r"__torch__\.torch\.classes\.(?:(?:quantized|sparse)\.\w+PackedParamsBase|rnn\.CellParamsBase)"
)

# Making one of these runs no code that its arguments choose. So they can be passed on unasked.
_KNOWN = rf"""(?ax) {TORCH_DTYPE} | {_QSCHEME} | torch\.(?:Size|device)
    | builtins\.(?:set|frozenset|x?range|slice) | collections\.(?:OrderedDict|deque)
    | pathlib\.(?:_local\.)?(?:Pure)?(?:Posix|Windows)?Path
    | datetime\.(?:date|time|datetime|timedelta|timezone) | decimal\.Decimal | uuid\.UUID
    | argparse\.Namespace | types\.SimpleNamespace"""


class Reduction(NamedTuple):
    """What ``__reduce__`` gives. ``maker`` is "name", "call" or "new"."""

    type_name: str
    maker: str
    callee: Record | None = None
    arguments: tuple[Any, ...] = ()
    keywords: dict[Any, Any] | None = None
    appended: list[Any] | None = None
    items: dict[Any, Any] | None = None
    state: Any = None


def is_known(record: Record) -> bool:
    if is_sound(record):
        return True
    if record.type_name == "numpy.dtype":
        return _is_plain_dtype(record)
    if record.type_name == "torch.ScriptObject":
        return _is_packed_params(record)
    return re.fullmatch(_KNOWN, record.type_name) is not None


def _is_packed_params(record: Record) -> bool:
    """The state of a ScriptObject names its class, which could be any that is registered."""
    match record.get("__state__"):
        case (_, str(name)) if len(record) == 1:
            return re.fullmatch(_PACKED_PARAMS, name) is not None
    return False


def _is_plain_dtype(record: Record) -> bool:
    """NumPy trusts a dtype's state, and can crash on one that it would not have written."""
    match record.get("__args__"), record.get("__state__"):
        case (str(code), False, True), (3, "<" | ">" | "|" as order, *_) as state:
            if re.fullmatch(r"[biufcSU][0-9]{1,6}", code) and len(record) == 2:
                with suppress(TypeError):
                    return repr(state) == repr(np.dtype(order + code).__reduce__()[2])
    return not record


def reduction_of(record: Record) -> Reduction | None:
    """None if the record does not tell, or contradicts itself."""
    name = record.type_name
    maker, *ways = (record._reduction or _usual_maker(record)).split() or [""]
    fields = {key: value for key, value in record.items() if key not in PARTS}
    state = record.get("__state__")
    if {"attributes", "slots"} & {*ways} or (fields and "items" not in ways):
        if state is not None:
            return None
        state = (None, fields) if "slots" in ways else fields
    parts = Reduction(
        name,
        maker,
        record.get("__callee__"),
        record.get("__args__", ()),
        record.get("__kwargs__"),
        record.get("__items__"),
        fields if "items" in ways else None,
        state,
    )
    is_whole = (
        (maker in ("call", "new") or (maker == "name" and not record))
        and re.fullmatch(r"[^\s.]+(?:\.[^\s.]+)+", name)
        and isinstance(parts.callee, Record | None)
        and type(parts.arguments) is tuple
        and isinstance(parts.keywords, dict | None)
        and isinstance(parts.appended, list | None)
    )
    return parts if is_whole else None


def _usual_maker(record: Record) -> str:
    if re.fullmatch(f"{TORCH_DTYPE}|{_QSCHEME}", record.type_name):
        return "name"
    return "call" if "__args__" in record and "__kwargs__" not in record else "new"
