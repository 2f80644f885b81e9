"""The types that load makes again unasked, because no argument can make them run other code.

Each is stored as a Record of a call to its class, which is also how a pickle may spell it.
"""

import re
import sys
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from .. import _dtypes
from . import trees
from .records import PARTS, Record

KNOWN = "known"  # in a Record's reduction: it was saved from the object itself

_PATH = r"pathlib\.(?:Pure)?(?:Posix|Windows)?Path"
_NUMBER = (
    r"numpy\.(?:bool|u?int(?:8|16|32|64)|u?longlong|float(?:16|32|64)|complex(?:64|128))"
    r"|ml_dtypes\.b?float\w+"
)
TORCH_DTYPE = r"torch\.(?:bool|(?:q?u?int|b?float|complex|bits)\d\w*)"
_BIT_GENERATOR = r"numpy\.random\.(?:MT19937|PCG64|PCG64DXSM|Philox|SFC64)"
NAMESPACES = ("argparse.Namespace", "types.SimpleNamespace")
_PLAIN_DTYPE = r"[<>|][biufcSUO][0-9]{0,6}|[<>][mM]8(?:\[[a-zA-Z]+\])?"
# Beyond these, making an object could take quadratic time. It then stays a Record.
_LONGEST_VALUE, _MOST_SEEDS = 4096, 1024
_ZONE = r"[\w+-]+(?:/[\w+-]+){0,2}"


def name_of(kind: Any) -> str:
    """A class's or a function's, as a Record's ``type_name`` has it."""
    return f"{kind.__module__}.{kind.__qualname__}"


def _clock(t: Any) -> tuple[Any, ...]:
    return t.hour, t.minute, t.second, t.microsecond, t.tzinfo


def _in_order(members: Any) -> tuple[Any, ...]:
    """So that equal input gives equal bytes."""
    return (sorted(members, key=lambda m: trees.shown(m) if isinstance(m, int) else repr(m)),)


_ARGUMENTS: dict[str, Callable[[Any], tuple[Any, ...]]] = {
    "builtins.set": _in_order,
    "builtins.frozenset": _in_order,
    "builtins.range": lambda r: (r.start, r.stop, r.step),
    "builtins.slice": lambda s: (s.start, s.stop, s.step),
    "builtins.bytearray": lambda data: (bytes(data),),
    "collections.deque": lambda items: (list(items), items.maxlen),
    "datetime.date": lambda d: (d.year, d.month, d.day),
    "datetime.time": _clock,
    "datetime.datetime": lambda d: (d.year, d.month, d.day, *_clock(d)),
    "datetime.timedelta": lambda t: (t.days, t.seconds, t.microseconds),
    "datetime.timezone": lambda zone: zone.__getinitargs__(),
    "zoneinfo.ZoneInfo": lambda zone: (zone.key,),
    "decimal.Decimal": lambda number: (str(number),),
    "uuid.UUID": lambda identifier: (str(identifier),),
    "numpy.str_": lambda text: (str.__str__(text),),
    "numpy.bytes_": lambda data: (bytes(data),),
    "numpy.datetime64": lambda t: (int(t.view("i8")), np.datetime_data(t.dtype)),
    "numpy.timedelta64": lambda t: (int(t.view("i8")), np.datetime_data(t.dtype)),
    "numpy.random._generator.Generator": lambda generator: (generator.bit_generator,),
    "torch.device": lambda device: (str(device),),
    "torch.Size": lambda size: (tuple(size),),
}


def take_apart(obj: Any) -> Record | None:
    """None unless it is of exactly a known type."""
    name = name_of(type(obj)).replace("pathlib._local.", "pathlib.")
    if name in _ARGUMENTS:
        record = _record(name.replace("._generator", ""), "call", _ARGUMENTS[name](obj))
        if getattr(obj, "fold", 0):  # which of two equal times, when the clocks go back
            record._reduction, record["__kwargs__"] = f"new {KNOWN}", {"fold": 1}
        return record
    if name in NAMESPACES:
        record = _record(name, "new")
        record._set_state(vars(obj))
        return record
    if name == "torch.dtype":
        return _record(str(obj), "name")
    if isinstance(obj, type):
        return _record(name_of(obj), "name") if re.fullmatch(_NUMBER, name_of(obj)) else None
    if isinstance(obj, np.dtype):
        spelling = obj.type if _dtypes.is_from_ml_dtypes(obj) else obj.str
        is_plain = spelling is obj.type or re.fullmatch(_PLAIN_DTYPE, obj.str)
        return _record("numpy.dtype", "call", (spelling,)) if is_plain else None
    if re.fullmatch(_PATH, name):
        return _record(name, "call", (str(obj),))
    if re.fullmatch(_NUMBER, name):
        return _record(name, "call", (obj.item(),))
    if re.fullmatch(_BIT_GENERATOR, name := re.sub(r"\._\w+", "", name)):
        record = _record(name, "call")
        seeds = getattr(obj.seed_seq, "state", None)  # which spawn() goes by
        record._set_state(_with_lists(obj.state | {"seed_seq": seeds}))
        return record
    return None


def _record(name: str, maker: str, arguments: tuple[Any, ...] = ()) -> Record:
    record = Record(name, {"__args__": arguments} if arguments else {})
    record._reduction = f"{maker} {KNOWN}"
    return record


def _with_lists(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _with_lists(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray | np.generic) else state


def is_sound(record: Record) -> bool:
    """True if it is of a known type, and making it can neither crash nor take long.

    The Records within it must still be Records. Each is asked about in turn.
    """
    name, arguments = record.type_name, record.get("__args__", ())
    if name in NAMESPACES:
        return not arguments and type(record.get("__state__", {})) is dict
    if re.fullmatch(_BIT_GENERATOR, name):
        return PARTS.isdisjoint(record) and _is_sound_state(dict(record))
    if not record and name != "collections.deque":
        return re.fullmatch(f"{_NUMBER}|{TORCH_DTYPE}", name) is not None
    if name == "collections.deque" and record.keys() <= {"__args__", "__items__"}:
        match arguments, record.get("__items__", []):
            case () | (list() | (), int() | None), list():
                return True
    if not record.keys() <= {"__args__", "__kwargs__"} or type(arguments) is not tuple:
        return False
    if "__kwargs__" in record and not name.startswith("datetime."):
        return False
    is_copied = name in ("builtins.bytearray", "numpy.bytes_", "numpy.str_")
    if len(arguments) > _LONGEST_VALUE or (
        not is_copied and sum(map(trees.bulk, arguments)) > _LONGEST_VALUE
    ):
        return False
    return _are_sound_arguments(name, arguments)


def _are_sound_arguments(name: str, arguments: tuple[Any, ...]) -> bool:
    match name, arguments:
        case "builtins.set" | "builtins.frozenset", (list(),):
            return True
        case ("builtins.bytearray" | "numpy.bytes_", (bytes(),)) | ("torch.Size", (tuple(),)):
            return True
        case "decimal.Decimal" | "uuid.UUID" | "numpy.str_", (str(),):
            return True
        case "torch.device", (str(),) | (str(), int()):
            return True
        case "zoneinfo.ZoneInfo", (str(key),):
            return re.fullmatch(_ZONE, key) is not None
        case "numpy.datetime64" | "numpy.timedelta64", (int(), (str(unit), int(count))):
            return unit.isalpha() and count > 0
        case "numpy.dtype", (str(spelling),):
            return re.fullmatch(_PLAIN_DTYPE, spelling) is not None
        case "numpy.dtype", (Record() as kind,):
            return not kind and re.fullmatch(_NUMBER, kind.type_name) is not None
        case "numpy.random.Generator", (Record() as source,):
            return re.fullmatch(_BIT_GENERATOR, source.type_name) is not None
        case _, (bool() | int() | float() | complex(),) if re.fullmatch(_NUMBER, name):
            return True
    # These check their own arguments.
    return bool(
        re.fullmatch(rf"{_PATH}|builtins\.(?:range|slice)", name)
        or (name.startswith("datetime.") and name in _ARGUMENTS)
    )


def _is_sound_state(state: Any) -> bool:
    """NumPy trusts the positions in a bit generator's state, and reads wherever they point."""
    match state:
        case {"state": dict(inner), "seed_seq": None | {"pool_size": int()} as seeds}:
            limits = [(inner.get("pos", 0), 624), (state.get("buffer_pos", 0), 4)]
            limits.append((seeds["pool_size"] if seeds else 0, 1024))
            is_within = all(type(number) is int and 0 <= number <= most for number, most in limits)
            parts = [node for _, node, _ in islice(trees.walk(seeds), _MOST_SEEDS + 1)]
            is_small = len(parts) <= _MOST_SEEDS and sum(map(trees.bulk, parts)) <= _LONGEST_VALUE
            return is_within and is_small and not trees.has_objects(state)
    return False


def make(record: Record) -> Any:
    """For a sound Record whose members have been made. It raises what its class does."""
    module, _, name = record.type_name.rpartition(".")
    __import__(module)
    kind = getattr(sys.modules[module], name)
    if record.type_name in NAMESPACES:
        namespace = kind()
        vars(namespace).update(record.get("__state__", record))
        return namespace
    if re.fullmatch(_BIT_GENERATOR, record.type_name):
        seeds = record["seed_seq"]
        source = kind(np.random.SeedSequence(**seeds) if seeds else None)
        source.state = dict(record)
        return source
    if record.type_name == "collections.deque":
        items, most = record.get("__args__", ((), None))
        return kind([*items, *record.get("__items__", ())], most)
    if kind in (set, frozenset):
        trees.check_hashes(record["__args__"][0])
    return kind(*record["__args__"], **record.get("__kwargs__", {})) if record else kind
