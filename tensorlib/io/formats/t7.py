"""Torch7's serialisation: one tagged Lua value, in binary or as text, with no header."""

import re
import struct
from collections.abc import Generator
from operator import itemgetter
from typing import Any

import numpy as np

from ... import _core
from ..._core import FormatError, TensorInfo
from .. import trees
from ..contents import Contents
from ..records import KeyDict, KeyList, Record
from ..sources import Cursor, Parsed, Source
from .base import TEXT_SUFFIXES, Format, text_or_bytes

_NIL, _NUMBER, _STRING, _TABLE, _OBJECT, _BOOLEAN, _OLD_FUNCTION, *_FUNCTIONS = range(9)

_DTYPES = {
    "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64",
    "Half": "float16", "Float": "float32", "Double": "float64",
}  # fmt: skip
_DTYPES |= {f"Cuda{name}": dtype for name, dtype in _DTYPES.items()} | {"Cuda": "float32"}
_ARRAY_CLASS = re.compile(rf"torch\.({'|'.join(_DTYPES)})(Tensor|Storage)")
_SMALL_INTEGER = re.compile(rb"-?[0-9]{1,10}")
_MAX_DIMS = 64

# It yields for each value nested in the one that it reads, and is sent that value. It yields
# that value's tag if it has had to read that, or else None.
_Reading = Generator[int | None, Any, Any]


def read(source: Source) -> Contents:
    first = source.read(0, 1)
    if first.isdigit():
        return Contents("t7", source, _Parser(_Text(source)).parse())
    # The file does not say how wide its writer's longs were. Only one width can fit it exactly.
    failures = []
    for long in "qi":
        parser = _Parser(_Binary(source, ">" if first == b"\0" else "<", long))
        try:
            return Contents("t7", source, parser.parse())
        except FormatError as error:
            failures.append((parser.arrays_begun, str(error)))
    raise FormatError(max(failures, key=itemgetter(0))[1])


class _Binary:
    def __init__(self, source: Source, order: str, long: str) -> None:
        self.cursor = Cursor(source)
        self._order = order
        self._int, self._long, self._double = (struct.Struct(order + c) for c in ("i", long, "d"))

    def integer(self) -> int:
        return int(self._int.unpack(self.cursor.take(4))[0])

    def number(self) -> float:
        return float(self._double.unpack(self.cursor.take(8))[0])

    def longs(self, count: int) -> list[int]:
        return [n for (n,) in self._long.iter_unpack(self.cursor.take(count * self._long.size))]

    def elements(self, dtype: np.dtype[Any], count: int) -> TensorInfo:
        if dtype == np.int64 and self._long.size == 4:
            narrow = np.frombuffer(self.cursor.take(4 * count), f"{self._order}i4")
            return _in_memory(narrow.astype(dtype))
        return _in_file(self.cursor, dtype, count, is_swapped=self._order == ">")

    def stray_bytes(self) -> int:
        return self.cursor.source.size - self.cursor.tell()


class _Text:
    """Numbers stand on lines. Strings and bytes are raw, and start right after their length."""

    def __init__(self, source: Source) -> None:
        self.cursor = Cursor(source)

    def integer(self) -> int:
        line = self._line()
        if not _SMALL_INTEGER.fullmatch(line):
            raise _damaged(self.cursor, f"{line[:40]!r} is no integer")
        return int(line)

    def number(self) -> float:
        return float(self._line_of(_core.dtype("float64"), 1)[0])

    def longs(self, count: int) -> list[int]:
        numbers: list[int] = self._line_of(_core.dtype("int64"), count).tolist()
        return numbers

    def elements(self, dtype: np.dtype[Any], count: int) -> TensorInfo:
        if dtype.itemsize == 1:
            return _in_file(self.cursor, dtype, count, is_swapped=False)
        return _in_memory(self._line_of(dtype, count))

    def stray_bytes(self) -> int:
        return len(self.cursor.take(self.cursor.source.size - self.cursor.tell()).strip())

    def _line(self) -> bytes:
        while not (line := self.cursor.line()):  # raw bytes leave their newline behind
            pass
        return line

    def _line_of(self, dtype: np.dtype[Any], count: int) -> np.ndarray[Any, Any]:
        line = self._line() if count else b""
        words = map(itemgetter(0), re.finditer(rb"\S+", line))
        try:
            with np.errstate(over="ignore"):
                values = np.fromiter(map(float if dtype.kind == "f" else int, words), dtype)
        except (ValueError, OverflowError):
            values = None
        if values is None or len(values) != count:
            raise _damaged(self.cursor, f"{line[:40]!r} is not {count} of {dtype}")
        return values


def _in_file(cursor: Cursor, dtype: np.dtype[Any], count: int, *, is_swapped: bool) -> TensorInfo:
    storage = TensorInfo(cursor.source, cursor.skip(count * dtype.itemsize), dtype, (count,))
    return storage.view(0, dtype, (count,), swapped=is_swapped)


def _in_memory(values: np.ndarray[Any, Any]) -> TensorInfo:
    return TensorInfo(Parsed(values.tobytes()), 0, values.dtype, values.shape)


def _damaged(cursor: Cursor, problem: str) -> FormatError:
    return FormatError(f"the Torch7 file is damaged before byte {cursor.tell()}: {problem}")


class _Table:
    """A table, object or function. What it becomes is known only once the whole file is read."""

    def __init__(self, type_name: str | None = None) -> None:
        self.type_name = type_name
        self.members: dict[Any, Any] = {}
        self.is_key = False


class _Parser:
    def __init__(self, file: _Binary | _Text) -> None:
        self._file, self._cursor = file, file.cursor
        self._numbered: dict[int, Any] = {}
        self._tables: list[_Table] = []
        self._storages: set[TensorInfo] = set()
        self._odd_class: str | None = None
        self.arrays_begun = 0  # tells how far it got, if it fails

    def parse(self) -> Any:
        try:
            root = self._run()
            if stray := self._file.stray_bytes():
                raise _damaged(self._cursor, f"{stray} stray bytes follow its value")
        except FormatError as error:
            if self._odd_class is None:
                raise
            raise FormatError(
                f"{error}. Or the class {trees.brief(self._odd_class)} writes itself in a way of "
                "its own, which cannot be skipped"
            ) from None
        return self._resolve(root)

    def _run(self) -> Any:
        """Graphs nest deeper than Python's calls may."""
        stack, result = [self._value()], None
        while stack:
            try:
                tag = stack[-1].send(result)
            except StopIteration as done:
                stack.pop()
                result = done.value
            else:
                if len(stack) > trees.MAX_NESTING + 1:
                    raise trees.too_deep()
                stack.append(self._value(tag))
                result = None
        return result

    def _value(self, tag: int | None = None, body_of: _Table | None = None) -> _Reading:
        tag = self._file.integer() if tag is None else tag
        if tag == _NIL:
            return None
        if tag == _NUMBER:
            return self._file.number()
        if tag == _STRING:
            return text_or_bytes(self._bytes())
        if tag == _BOOLEAN:
            return self._file.integer() == 1
        if tag == _OLD_FUNCTION:
            return (yield from self._function(self._new_table(None, "function")))
        if tag not in (_TABLE, _OBJECT, *_FUNCTIONS):
            raise _damaged(self._cursor, f"{tag} is no type of value")
        number = self._file.integer()
        if number in self._numbered:
            return self._numbered[number]
        if tag == _OBJECT:
            return (yield from self._object(number))
        if tag in _FUNCTIONS:
            return (yield from self._function(self._new_table(number, "function")))
        table = self._numbered[number] = body_of or self._new_table(number, None)
        return (yield from self._pairs(table, self._file.integer()))

    def _bytes(self) -> bytes:
        return self._cursor.take(self._file.integer())

    def _new_table(self, number: int | None, type_name: str | None) -> _Table:
        self._tables.append(_Table(type_name))
        if number is not None:
            self._numbered[number] = self._tables[-1]
        return self._tables[-1]

    def _pairs(self, table: _Table, count: int) -> _Reading:
        if count < 0:
            raise _damaged(self._cursor, f"a table has {count} members")
        for _ in range(count):
            key = yield None
            if isinstance(key, _Table):
                key.is_key = True
            elif type(key) is float and key.is_integer():
                key = int(key)
            if key in table.members:
                raise FormatError(f"a table has two keys that Python takes for {trees.brief(key)}")
            table.members[key] = yield None
        return table

    def _function(self, table: _Table) -> _Reading:
        table.members["bytecode"] = self._bytes()
        table.members["upvalues"] = yield None
        return table

    def _object(self, number: int) -> _Reading:
        name = self._bytes()
        type_name = (self._bytes() if name.startswith(b"V ") else name).decode("utf-8", "replace")
        if array := _ARRAY_CLASS.fullmatch(type_name):
            dtype = _core.dtype(_DTYPES[array[1]])
            self.arrays_begun += 1
            stored = (
                self._storage(dtype) if array[2] == "Storage" else (yield from self._view(dtype))
            )
            self._numbered[number] = stored
            return stored
        table = self._new_table(number, type_name)
        if type_name == "tds.Hash":
            return (yield from self._pairs(table, *self._file.longs(1)))
        if type_name == "tds.Vec":
            for position in range(*self._file.longs(1)):
                table.members[position + 1] = yield None
            return table
        tag = self._file.integer()
        if tag == _TABLE:
            state = yield from self._value(tag, body_of=table)
        else:
            self._odd_class = type_name
            state = yield tag
        if state is not table:
            table.members["__state__"] = state
        return table

    def _storage(self, dtype: np.dtype[Any]) -> TensorInfo:
        storage = self._file.elements(dtype, *self._file.longs(1))
        self._storages.add(storage)
        return storage

    def _view(self, dtype: np.dtype[Any]) -> _Reading:
        ndim = self._file.integer()
        if not 0 <= ndim <= _MAX_DIMS:
            raise _damaged(
                self._cursor, f"a tensor has {ndim} dimensions; the limit is {_MAX_DIMS}"
            )
        shape, strides, (offset,) = (self._file.longs(count) for count in (ndim, ndim, 1))
        storage = yield None
        if storage is None:
            storage = _in_memory(np.empty(0, dtype))
        elif storage not in self._storages or storage.dtype != dtype:
            raise _damaged(self._cursor, f"a {dtype} tensor has no storage of that dtype")
        start = (offset - 1) * dtype.itemsize
        return storage.view(start, dtype, shape or (0,), strides, storage.swapped)

    def _resolve(self, root: Any) -> Any:
        made = {table: _empty_like(table) for table in self._tables}

        def final(value: Any) -> Any:
            return made[value] if isinstance(value, _Table) else value

        for table, container in made.items():
            if isinstance(container, list):
                container.extend(final(table.members[n + 1]) for n in range(len(table.members)))
            else:
                container.update((final(key), final(value)) for key, value in table.members.items())
        return final(root)


def _empty_like(table: _Table) -> Any:
    if table.type_name is not None:
        return Record(table.type_name)
    if all(type(key) is int and 1 <= key <= len(table.members) for key in table.members):
        return KeyList() if table.is_key else []
    return KeyDict() if table.is_key else {}


def _resembles(head: bytes, name: str) -> object:
    binary = b"[\3\4\7\10]\0{3}\1\0{3}|[\2\6]\0{3}...\0|\0{3}[\3\4\7\10]\0{3}\1|\0{3}[\2\6]\0"
    if re.match(binary + rb"|4\n1\n\d+\n[A-Za-z]", head, re.DOTALL):
        return True
    # Its text mode looks like a column of numbers, so the name has a say.
    text = rb"[3478]\n1\n\d+\n|0\n\Z|[15]\n\S+\n\Z|[26]\n\d+\n"
    return re.match(text, head) and not name.lower().endswith(TEXT_SUFFIXES)


_ONE_SCALAR = rb"(?:\0{4}|(?:\x01\0{3}|\0{3}\x01).{8}|(?:\x05\0{3}|\0{3}\x05).{4})\Z"

FORMAT = Format("t7", _ONE_SCALAR, read, resembles=_resembles)
