"""What pickle.dump writes, in any protocol. An array of objects in a .npy file is one too."""

import re

from ..._core import FormatError
from ..contents import Contents
from ..sources import Cursor, Source
from .base import TEXT_SUFFIXES, Format
from .pt_pickles import PlainUnpickler

_SUFFIXES = (".pkl", ".pickle", ".p", ".pck", ".dump")

# Protocols 0 and 1 have no header. They start with a dict, a list or an object, perhaps in tuples.
_SIGNATURE = (
    rb"\x80[\2-\5][^\0]|\(*(?:\([dl]p\d+\n|[}\]]q[\0\1]|c[\w.]+\n\w+\n(?:p\d+\n|q[\0\1])"
    rb"|c(?:numpy\._?core\.[a-z]+|torch\._utils|copy_reg)\n)"
)
_OTHER_STARTS = rb"[}\]][(UX]|\(+(?:[dl][.(SV]|[IL]-?\d+L?\n|F\S+\n|S['\"]|V.*\np\d|[GJKMNUX\]}])"

# The second pickle of torch.save's legacy layout, in protocols 2 to 5.
_LEGACY_VERSION = rb"\x80[\2-\5](?:\x95.{8})?M\xe9\x03\."


def read(source: Source, start: int = 0, format: str = "pickle") -> Contents:
    cursor = Cursor(source)
    cursor.skip(start)
    unpickler = PlainUnpickler(cursor)
    root, length = unpickler.load(), cursor.tell()
    is_long = type(root) is int and root.bit_length() > 64
    if is_long and re.match(_LEGACY_VERSION, source.part(length).head(), re.DOTALL):
        raise FormatError("the file is damaged: the signature of PyTorch's legacy layout is wrong")
    return Contents(format, source, root, length=length, simplified=unpickler.simplified)


def _resembles(head: bytes, name: str) -> object:
    """These starts could be text too, so the name has a say."""
    if name.lower().endswith(_SUFFIXES):
        return re.match(rb"[(})\]cGIJKLMNSUVX]", head)
    return not name.lower().endswith(TEXT_SUFFIXES) and re.match(_OTHER_STARTS, head)


FORMAT = Format("pickle", _SIGNATURE, read, resembles=_resembles)
