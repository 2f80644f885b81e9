"""Reads a pickle as data. No name in it is imported or called: unknown ones become Records.

The standard unpickler cannot be made safe by ``find_class`` alone. A few bytes make it take
gigabytes for its memo, hash for years, or overflow the stack.
"""

import pickle as op
import re
import struct
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..._core import FormatError, run_opcodes
from ..records import PARTS, Record
from ..sources import Cursor
from ..trees import set_items, too_deep
from .base import text_or_bytes

_MAX_KEY_PARTS = 128
_SHORT_TEXT = 256
_LONGEST_NAME = 1000
_MAX_KEYS_PER_HASH = 64

# A short reference to something large can ask for a copy of it, again and again.
_FREE_COPYING = 1 << 20
_COPYING_PER_BYTE = 8

OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}
_DOUBLE = struct.Struct(">d")


def malformed(problem: str) -> FormatError:
    return FormatError(f"its pickle is malformed: {problem}")


class Unpickler:
    """Knows the builtins and the collections. A subclass adds what its format has."""

    def __init__(self, cursor: Cursor) -> None:
        self._take, self._line = cursor.take, cursor.line
        self._cursor = cursor
        self._allowance = _FREE_COPYING + _COPYING_PER_BYTE * cursor.source.size
        self._keys_by_hash: dict[int, set[Any]] = defaultdict(set)
        self._stack: list[Any] = []
        self._marks: list[int] = []  # heights of the stack
        self._memo: dict[int, Any] = {}
        self._replaced: dict[Record, Any] = {}
        self.simplified: str | None = None  # the first thing that the tree does not keep

    def simplify(self, kind: str) -> None:
        self.simplified = self.simplified or kind

    def persistent(self, identifier: Any) -> Any:
        raise malformed("it refers to an object outside itself")

    def known_call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        """The result of calling a name; or NotImplemented, to get a Record."""
        if name == "collections.OrderedDict" and not arguments:  # each tensor has one
            return OrderedDict()
        if name == "builtins.bytearray":
            self.simplify("the type of a bytearray")
        match name, arguments:
            case "builtins.dict", ():
                return {}
            case "collections.defaultdict", () | (_,):
                self.simplify("the type of a defaultdict")
                return {}
            case "collections.OrderedDict", (dict(items),):
                return OrderedDict(self._copied(items))
            case "collections.Counter", ():  # PyTorch's schedulers call its methods
                return Counter()
            case "collections.Counter", (dict(items),):
                return Counter(self._copied(items))
            case "collections.OrderedDict", (list(pairs),):
                if all(type(p) in (list, tuple) and len(p) == 2 for p in self._copied(pairs)):
                    return OrderedDict((self._key(key), value) for key, value in pairs)
            case "builtins.set" | "builtins.frozenset", (list(items),):
                keys = map(self._key, self._copied(items))
                return set(keys) if name == "builtins.set" else frozenset(keys)
            case "builtins.complex", (float(real), float(imag)):
                return complex(real, imag)
            case "builtins.bytes" | "builtins.bytearray", ():
                return b""
            case "builtins.bytes" | "builtins.bytearray", (bytes(data),):
                return data
            case "_codecs.encode" | "builtins.bytearray", (str(text), "latin1" | "latin-1"):
                return self._copied(text).encode("latin-1")
            case "copyreg._reconstructor", (Record() as kind, Record(), state):
                if state is None:
                    return self._record(kind, (), "new")
                return self._record(kind, (state,), "call")
        return NotImplemented

    def with_state(self, target: Any, state: Any) -> Any:
        """The target; or what is to take the place of a Record from now on."""
        if isinstance(target, Record):
            self._give_state(target, state)
        elif not isinstance(target, dict):
            raise malformed(f"it sets the state of a {type(target).__name__}")
        elif type(target) is OrderedDict and type(state) is dict and "_metadata" in state:
            vars(target)["_metadata"] = state["_metadata"]
        if type(target) is OrderedDict and type(state) is dict and len(state) > len(vars(target)):
            self.simplify("the attributes of an OrderedDict")
        return target

    def _give_state(self, record: Record, state: Any) -> None:
        """Attributes become fields, unless they could be taken for something else there."""
        is_slots = type(state) is tuple and len(state) == 2 and state[0] is None
        fields = state[1] if is_slots else state
        if type(fields) in (dict, OrderedDict) and PARTS.isdisjoint(self._copied(fields)):
            items = {key: item for key, item in self._copied(record).items() if key not in PARTS}
            if not items or _are_identical(items, fields):  # some dicts mirror their items
                record.update(fields)
                _note(record, "slots" if is_slots else "attributes")
                return
        if state is not None:
            record["__state__"] = state

    def as_key(self, value: Any) -> Any:
        return value

    def load(self) -> Any:
        """The next pickle."""
        self._stack, self._marks, self._memo = [], [], {}
        cursor, machine = self._cursor, (self._stack, self._marks, self._memo, self._replaced)
        try:
            while True:
                at, needed = run_opcodes(cursor.window, cursor.at, *machine)
                cursor.at = at if needed else at + 1
                if needed:
                    cursor.fill(needed)
                elif (code := cursor.window[at : at + 1]) in _PUSHING:
                    self._stack.append(_PUSHING[code](self))
                elif code in _OTHERS:
                    _OTHERS[code](self)
                elif code == op.STOP:
                    return self._pop(1)[0]
                else:
                    raise malformed(f"its opcode {code[0]:#04x} is unknown or needs outside help")
        except FormatError:
            raise
        except IndexError:
            raise malformed("it takes from an empty stack") from None
        except KeyError:
            raise malformed("it refers to a value that it never defined") from None
        except RecursionError:
            raise too_deep() from None
        except ValueError as error:  # from text that is no number, or is not in its encoding
            raise malformed(str(error)[:200]) from None

    def spend(self, amount: int) -> None:
        self._allowance -= amount
        if self._allowance < 0:
            raise FormatError(
                f"its pickle expands too much. The limit is {_COPYING_PER_BYTE} copied items for "
                "each of its bytes"
            )

    def call(self, callee: Any, arguments: Any, *, maker: str = "call") -> Any:
        if not isinstance(callee, Record) or type(arguments) is not tuple:
            raise malformed("it calls something that is no class or function")
        result = NotImplemented if callee else self.known_call(callee.type_name, arguments)
        return self._record(callee, arguments, maker) if result is NotImplemented else result

    def _record(self, callee: Record, arguments: tuple[Any, ...], maker: str) -> Record:
        record = Record(callee.type_name)
        record._reduction = "unknown" if callee._reduction == "unknown" else maker
        if callee:  # itself the result of a call
            record["__callee__"] = callee
        if arguments:
            record["__args__"] = arguments
        return record

    def _copied(self, items: Any) -> Any:
        self.spend(len(items))
        return items

    def _key(self, value: Any) -> Any:
        """Hashing recurses without a check, and keys made to collide take quadratic time."""
        if type(value) is str and len(value) <= _SHORT_TEXT:
            return value
        if type(value) is int and value.bit_length() <= 64:
            return value
        parts = [value]
        for part in parts:
            if isinstance(part, tuple | frozenset):
                parts += self._copied(part)
            elif type(part) in (list, dict, OrderedDict, Counter, set):
                raise malformed(f"it uses a {type(part).__name__} as a key")
            elif type(part) is int:
                self.spend(part.bit_length() // 64)
            elif type(part) in (str, bytes):
                self.spend(len(part) // _SHORT_TEXT)
            if len(parts) > _MAX_KEY_PARTS:
                raise FormatError(f"a key has more than {_MAX_KEY_PARTS} parts, which is the limit")
        key = self._with_plain_parts(value)
        alike = self._keys_by_hash[hash(key)]
        alike.add(key)
        if len(alike) > _MAX_KEYS_PER_HASH:
            raise malformed("its keys are made to collide")
        return key

    def _with_plain_parts(self, key: Any) -> Any:
        return tuple(map(self._with_plain_parts, key)) if type(key) is tuple else self.as_key(key)

    def _global(self, module: Any, name: Any) -> Record:
        if type(module) is not str or type(name) is not str:
            raise malformed("a class has a name that is no text")
        if len(module) + len(name) > _LONGEST_NAME:
            raise malformed(f"a class has a name of over {_LONGEST_NAME} characters")
        record = Record(self._copied(f"{OLD_MODULES.get(module, module)}.{name}"))
        # A dotted name does not tell where the module ends, if the class is inside another.
        record._reduction = "unknown" if "." in name else "name"
        return record

    def _global_in_lines(self) -> Record:
        return self._global(self._line().decode(), self._line().decode())

    def _counted(self, size: int) -> bytes:
        """Bytes that follow their length, which takes ``size`` bytes itself."""
        return self._take(int.from_bytes(self._take(size), "little"))

    def _since_mark(self) -> list[Any]:
        height = self._marks.pop()
        items = self._stack[height:]
        del self._stack[height:]
        return items

    def _pop(self, count: int) -> list[Any]:
        height = len(self._stack) - count
        if height < (self._marks[-1] if self._marks else 0):
            raise IndexError
        items = self._stack[height:]
        del self._stack[height:]
        return items

    def _top(self) -> Any:
        self._stack += self._pop(1)
        return self._stack[-1]

    def _remember(self) -> None:
        self._memo[int(self._line()) & 0xFFFFFFFF] = self._top()

    def _recall(self) -> Any:
        value = self._memo[int(self._line())]
        return self._replaced.get(value, value) if type(value) is Record else value

    def _append(self, items: Sequence[Any]) -> None:
        target = self._top()
        if isinstance(target, Record):
            target = target.setdefault("__items__", [])
        if type(target) is not list:
            raise malformed(f"it appends to a {type(target).__name__}")
        target += items

    def _add(self, items: list[Any]) -> None:
        if type(self._top()) is not set:
            raise malformed("it adds to something that is no set")
        self._stack[-1].update(map(self._key, items))

    def _set_items(self, items: Sequence[Any]) -> None:
        target = self._top()
        if not isinstance(target, dict):
            raise malformed("it sets an item of something that is no dict")
        set_items(target, self._pairs(items))
        if isinstance(target, Record):
            _note(target, "items")
            if not PARTS.isdisjoint(key for key in items[::2] if type(key) is str):
                target._reduction = "unknown items"

    def _pairs(self, items: Sequence[Any]) -> Iterable[tuple[Any, Any]]:
        if len(items) % 2:
            raise malformed("a key has no value")
        return zip(map(self._key, items[::2]), items[1::2], strict=True)

    def _build(self) -> Any:
        target, state = self._pop(2)
        result = self.with_state(target, state)
        if result is not target:
            self._replaced[target] = result
        return result

    def _call_with_keywords(self) -> Any:
        callee, arguments, keywords = self._pop(3)
        result = self.call(callee, arguments, maker="new")
        if keywords and isinstance(result, Record):
            result["__kwargs__"] = keywords
        return result

    def _old_instance(self, items: list[Any]) -> Any:
        """Of the class that comes first, with the rest as its arguments."""
        return self.call(items[0], tuple(items[1:]), maker="call" if items[1:] else "new")

    def _discard(self) -> None:
        if self._marks[-1:] == [len(self._stack)]:
            self._marks.pop()
        else:
            self._stack.pop()


def _are_identical(first: dict[Any, Any], second: dict[Any, Any]) -> bool:
    """Numbers are not shared within a pickle, and comparing containers could take for ever."""
    return first.keys() == second.keys() and all(
        value is second[key] or (isinstance(value, int | float) and value == second[key])
        for key, value in first.items()
    )


def _note(record: Record, word: str) -> None:
    """Adds to what the record says of how its fields were set."""
    if word not in str(record._reduction):
        record._reduction = f"{record._reduction} {word}"


def _unescaped(quoted: bytes) -> bytes:
    def plain(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 16)]) if escape[1] else _ESCAPES.get(escape[2], escape[2])

    return re.sub(rb"\\(?:x([0-9a-fA-F]{2})|(.))", plain, quoted[1:-1])


def _int_or_bool(text: bytes) -> int:
    return text == b"01" if text in (b"00", b"01") else int(text)


def _long(digits: bytes) -> int:
    return int.from_bytes(digits, "little", signed=True)


_Step = Callable[[Unpickler], Any]

# The commonest opcodes are in neither table, but in run_opcodes(). What these give is pushed.
_PUSHING: dict[bytes, _Step] = {
    op.INT: lambda u: _int_or_bool(u._line()),
    op.LONG: lambda u: int(u._line().removesuffix(b"L")),
    op.LONG1: lambda u: _long(u._counted(1)),
    op.LONG4: lambda u: _long(u._counted(4)),
    op.FLOAT: lambda u: float(u._line()),
    op.BINFLOAT: lambda u: _DOUBLE.unpack(u._take(8))[0],
    op.STRING: lambda u: text_or_bytes(_unescaped(u._line())),
    op.SHORT_BINSTRING: lambda u: text_or_bytes(u._counted(1)),
    op.BINSTRING: lambda u: text_or_bytes(u._counted(4)),
    op.UNICODE: lambda u: u._line().decode("raw-unicode-escape"),
    op.BINUNICODE8: lambda u: u._counted(8).decode("utf-8", "surrogatepass"),
    op.SHORT_BINBYTES: lambda u: u._counted(1),
    op.BINBYTES: lambda u: u._counted(4),
    op.BINBYTES8: lambda u: u._counted(8),
    op.BYTEARRAY8: lambda u: u._counted(8),
    op.EMPTY_LIST: lambda u: [],
    op.LIST: Unpickler._since_mark,
    op.EMPTY_DICT: lambda u: {},
    op.DICT: lambda u: dict(u._pairs(u._since_mark())),
    op.EMPTY_SET: lambda u: set(),
    op.FROZENSET: lambda u: frozenset(map(u._key, u._since_mark())),
    op.DUP: Unpickler._top,
    op.GET: Unpickler._recall,
    op.GLOBAL: Unpickler._global_in_lines,
    op.STACK_GLOBAL: lambda u: u._global(*u._pop(2)),
    op.REDUCE: lambda u: u.call(*u._pop(2)),
    op.NEWOBJ: lambda u: u.call(*u._pop(2), maker="new"),
    op.NEWOBJ_EX: Unpickler._call_with_keywords,
    op.OBJ: lambda u: u._old_instance(u._since_mark()),
    op.INST: lambda u: u._old_instance([u._global_in_lines(), *u._since_mark()]),
    op.BUILD: Unpickler._build,
    op.BINPERSID: lambda u: u.persistent(*u._pop(1)),
}
_OTHERS: dict[bytes, _Step] = {
    op.PROTO: lambda u: u._take(1),
    op.FRAME: lambda u: u._take(8),
    op.POP: Unpickler._discard,
    op.POP_MARK: Unpickler._since_mark,
    op.PUT: Unpickler._remember,
    op.APPEND: lambda u: u._append(u._pop(1)),
    op.APPENDS: lambda u: u._append(u._since_mark()),
    op.SETITEM: lambda u: u._set_items(u._pop(2)),
    op.SETITEMS: lambda u: u._set_items(u._since_mark()),
    op.ADDITEMS: lambda u: u._add(u._since_mark()),
}
