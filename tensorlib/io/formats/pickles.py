"""Reads a pickle as data. No name in it is imported or called: unknown ones become Records.

The standard unpickler cannot be made safe by ``find_class`` alone. A few bytes make it take
gigabytes for its memo, hash for years, or overflow the stack.
"""

import pickle as op
import re
import struct
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..._core import FormatError
from ..records import Record
from ..sources import Cursor
from ..trees import MAX_NESTING, set_items, too_deep
from .base import text_or_bytes

_MAX_KEY_PARTS = 128
_SHORT_TEXT = 256
_LONGEST_NAME = 1000
_MAX_KEYS_PER_HASH = 64

# A short reference to something large can ask for a copy of it, again and again.
_FREE_COPYING = 1 << 20
_COPYING_PER_BYTE = 8

# Keys of a Record that are none of its object's fields.
PARTS = frozenset(("__args__", "__kwargs__", "__items__", "__state__", "__callee__"))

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
        self._marked: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._replaced: dict[Record, Any] = {}
        self.simplified: str | None = None  # the first thing that the tree does not keep

    def simplify(self, kind: str) -> None:
        self.simplified = self.simplified or kind

    def persistent(self, identifier: Any) -> Any:
        raise malformed("it refers to an object outside itself")

    def known_call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        """The result of calling a name; or NotImplemented, to get a Record."""
        if name == "builtins.bytearray":
            self.simplify("the type of a bytearray")
        match name, arguments:
            case "builtins.dict", ():
                return {}
            case "collections.defaultdict", () | (_,):
                self.simplify("the type of a defaultdict")
                return {}
            case "collections.OrderedDict", ():
                return OrderedDict()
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
        self._stack, self._marked, self._memo = [], [], {}
        read, take = self._cursor.read_buffered, self._take
        try:
            while (code := read(1) or take(1)) != op.STOP:
                if code not in _OPCODES:
                    raise malformed(f"its opcode {code[0]:#04x} is unknown or needs outside help")
                step, size, pushes = _OPCODES[code]
                value = step(self, int.from_bytes(take(size), "little")) if size else step(self)
                if pushes:
                    self._stack.append(value)
            return self._stack.pop()
        except FormatError:
            raise
        except IndexError:
            raise malformed("it takes from an empty stack") from None
        except ValueError as error:  # from text that is no number, or is not in its encoding
            raise malformed(str(error)[:200]) from None

    def spend(self, amount: int) -> None:
        self._allowance -= amount
        if self._allowance < 0:
            raise FormatError(
                f"its pickle expands too much. The limit is {_COPYING_PER_BYTE} copied items for "
                "each of its bytes"
            )

    def call(self, callee: Any, arguments: Any, maker: str = "call") -> Any:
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

    def _mark(self) -> None:
        if len(self._marked) > MAX_NESTING:
            raise too_deep()
        self._marked.append(self._stack)
        self._stack = []

    def _since_mark(self) -> list[Any]:
        items, self._stack = self._stack, self._marked.pop()
        return items

    def _pop(self, count: int) -> list[Any]:
        items = self._stack[-count:]
        if len(items) < count:
            raise IndexError
        del self._stack[-count:]
        return items

    def _remember(self, number: int) -> None:
        self._memo[number] = self._stack[-1]

    def _recall(self, number: int) -> Any:
        if number not in self._memo:
            raise malformed("it refers to a value that it never defined")
        value = self._memo[number]
        return self._replaced.get(value, value) if type(value) is Record else value

    def _append(self, items: list[Any]) -> None:
        target = self._stack[-1]
        if isinstance(target, Record):
            target = target.setdefault("__items__", [])
        if type(target) is not list:
            raise malformed(f"it appends to a {type(target).__name__}")
        target += items

    def _add(self, items: list[Any]) -> None:
        if type(self._stack[-1]) is not set:
            raise malformed("it adds to something that is no set")
        self._stack[-1].update(map(self._key, items))

    def _set_items(self, items: list[Any]) -> None:
        target = self._stack[-1]
        if not isinstance(target, dict):
            raise malformed("it sets an item of something that is no dict")
        set_items(target, self._pairs(items))
        if isinstance(target, Record):
            _note(target, "items")
            if not PARTS.isdisjoint(key for key in items[::2] if type(key) is str):
                target._reduction = "unknown items"

    def _pairs(self, items: list[Any]) -> Iterable[tuple[Any, Any]]:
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
        result = self.call(callee, arguments, "new")
        if keywords and isinstance(result, Record):
            result["__kwargs__"] = keywords
        return result

    def _old_instance(self, items: list[Any]) -> Any:
        """Of the class that comes first, with the rest as its arguments."""
        return self.call(items[0], tuple(items[1:]), "call" if items[1:] else "new")

    def _discard(self) -> None:
        if self._stack:
            self._stack.pop()
        else:
            self._since_mark()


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


def _bytes(u: Unpickler, size: int) -> bytes:
    return u._take(size)


def _string(u: Unpickler, size: int) -> str:
    return u._take(size).decode("utf-8", "surrogatepass")


def _old_string(u: Unpickler, size: int) -> str | bytes:
    return text_or_bytes(u._take(size))


def _long(u: Unpickler, size: int) -> int:
    return int.from_bytes(u._take(size), "little", signed=True)


class _Opcode(NamedTuple):
    step: Callable[..., Any]
    size: int = 0  # of an unsigned number that follows, and that the step is given
    pushes: bool = True  # what the step returns


_OPCODES = {
    op.NONE: _Opcode(lambda u: None),
    op.NEWTRUE: _Opcode(lambda u: True),
    op.NEWFALSE: _Opcode(lambda u: False),
    op.INT: _Opcode(lambda u: _int_or_bool(u._line())),
    op.LONG: _Opcode(lambda u: int(u._line().removesuffix(b"L"))),
    op.BININT: _Opcode(lambda u: _long(u, 4)),
    op.BININT1: _Opcode(lambda u, number: number, 1),
    op.BININT2: _Opcode(lambda u, number: number, 2),
    op.LONG1: _Opcode(_long, 1),
    op.LONG4: _Opcode(_long, 4),
    op.FLOAT: _Opcode(lambda u: float(u._line())),
    op.BINFLOAT: _Opcode(lambda u: _DOUBLE.unpack(u._take(8))[0]),
    op.STRING: _Opcode(lambda u: text_or_bytes(_unescaped(u._line()))),
    op.SHORT_BINSTRING: _Opcode(_old_string, 1),
    op.BINSTRING: _Opcode(_old_string, 4),
    op.UNICODE: _Opcode(lambda u: u._line().decode("raw-unicode-escape")),
    op.SHORT_BINUNICODE: _Opcode(_string, 1),
    op.BINUNICODE: _Opcode(_string, 4),
    op.BINUNICODE8: _Opcode(_string, 8),
    op.SHORT_BINBYTES: _Opcode(_bytes, 1),
    op.BINBYTES: _Opcode(_bytes, 4),
    op.BINBYTES8: _Opcode(_bytes, 8),
    op.BYTEARRAY8: _Opcode(_bytes, 8),
    op.EMPTY_TUPLE: _Opcode(lambda u: ()),
    op.TUPLE1: _Opcode(lambda u: (u._stack.pop(),)),
    op.TUPLE2: _Opcode(lambda u: tuple(u._pop(2))),
    op.TUPLE3: _Opcode(lambda u: tuple(u._pop(3))),
    op.TUPLE: _Opcode(lambda u: tuple(u._since_mark())),
    op.EMPTY_LIST: _Opcode(lambda u: []),
    op.LIST: _Opcode(Unpickler._since_mark),
    op.EMPTY_DICT: _Opcode(lambda u: {}),
    op.DICT: _Opcode(lambda u: dict(u._pairs(u._since_mark()))),
    op.EMPTY_SET: _Opcode(lambda u: set()),
    op.FROZENSET: _Opcode(lambda u: frozenset(map(u._key, u._since_mark()))),
    op.DUP: _Opcode(lambda u: u._stack[-1]),
    op.GET: _Opcode(lambda u: u._recall(int(u._line()))),
    op.BINGET: _Opcode(Unpickler._recall, 1),
    op.LONG_BINGET: _Opcode(Unpickler._recall, 4),
    op.GLOBAL: _Opcode(Unpickler._global_in_lines),
    op.STACK_GLOBAL: _Opcode(lambda u: u._global(*u._pop(2))),
    op.REDUCE: _Opcode(lambda u: u.call(*u._pop(2))),
    op.NEWOBJ: _Opcode(lambda u: u.call(*u._pop(2), "new")),
    op.NEWOBJ_EX: _Opcode(Unpickler._call_with_keywords),
    op.OBJ: _Opcode(lambda u: u._old_instance(u._since_mark())),
    op.INST: _Opcode(lambda u: u._old_instance([u._global_in_lines(), *u._since_mark()])),
    op.BUILD: _Opcode(Unpickler._build),
    op.BINPERSID: _Opcode(lambda u: u.persistent(u._stack.pop())),
    op.PROTO: _Opcode(lambda u, version: None, 1, pushes=False),
    op.FRAME: _Opcode(lambda u, length: None, 8, pushes=False),
    op.MARK: _Opcode(Unpickler._mark, pushes=False),
    op.POP: _Opcode(Unpickler._discard, pushes=False),
    op.POP_MARK: _Opcode(Unpickler._since_mark, pushes=False),
    op.PUT: _Opcode(lambda u: u._remember(int(u._line()) & 0xFFFFFFFF), pushes=False),
    op.BINPUT: _Opcode(Unpickler._remember, 1, pushes=False),
    op.LONG_BINPUT: _Opcode(Unpickler._remember, 4, pushes=False),
    op.MEMOIZE: _Opcode(lambda u: u._remember(len(u._memo)), pushes=False),
    op.APPEND: _Opcode(lambda u: u._append(u._pop(1)), pushes=False),
    op.APPENDS: _Opcode(lambda u: u._append(u._since_mark()), pushes=False),
    op.SETITEM: _Opcode(lambda u: u._set_items(u._pop(2)), pushes=False),
    op.SETITEMS: _Opcode(lambda u: u._set_items(u._since_mark()), pushes=False),
    op.ADDITEMS: _Opcode(lambda u: u._add(u._since_mark()), pushes=False),
}
