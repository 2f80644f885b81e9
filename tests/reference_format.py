"""A second implementation of the .tl format, written from docs/format.md and sharing no code."""

import io
import math
import struct
import sys
from collections import Counter, OrderedDict, namedtuple

import numpy as np
from support import DTYPES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAGIC = b"\x89TLB\r\n\x1a\n"

Record = namedtuple("Record", "type_name reduction fields")


def _crc_of_byte(state):
    for _ in range(8):
        state = state >> 1 ^ (0x82F63B78 if state & 1 else 0)
    return state


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def crc(data):
    state = 0xFFFFFFFF
    for byte in data:
        state = state >> 8 ^ _CRC_TABLE[(state ^ byte) & 0xFF]
    return struct.pack("<I", state ^ 0xFFFFFFFF)


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def section(number, body):
    return varint(number) + varint(len(body)) + body


def frame(index, body=b"", version=1, length=None):
    """An object with correct checksums around any index."""
    offset = 32 + len(body)
    header = MAGIC + struct.pack("<IQQ", version, length or offset + len(index) + 4, offset)
    return header + crc(header) + body + index + crc(index)


def read_varint(stream):
    byte = stream.read(1)[0]
    return byte if byte < 0x80 else byte & 0x7F | read_varint(stream) << 7


def _read_value(stream, tensors):
    tag = stream.read(1)[0]
    if tag <= 2:
        return [None, False, True][tag]
    if tag == 16:
        return _read_value(stream, [])
    if tag == 5:
        return struct.unpack("<d", stream.read(8))[0]
    if tag == 6:
        return complex(*struct.unpack("<dd", stream.read(16)))
    n = read_varint(stream)

    def member():
        return _read_value(stream, tensors)

    def state_dict():
        result = OrderedDict()
        if (metadata := member()) is not None:
            result._metadata = metadata
        result.update({member(): member() for _ in range(n)})
        return result

    return {
        3: lambda: -(n + 1) // 2 if n % 2 else n // 2,
        4: lambda: int.from_bytes(stream.read(n), "little", signed=True),
        7: lambda: stream.read(n).decode("utf-8", "surrogatepass"),
        8: lambda: stream.read(n),
        9: lambda: [member() for _ in range(n)],
        10: lambda: tuple(member() for _ in range(n)),
        11: lambda: {member(): member() for _ in range(n)},
        12: lambda: tensors[n],
        13: lambda: Counter({member(): member() for _ in range(n)}),
        14: state_dict,
        15: lambda: Record(member(), member(), {member(): member() for _ in range(n)}),
    }[tag]()


def _read_block(table, payload, position, size, codec, itemsize):
    """The block's elements, and where the next block starts in the payload."""
    end = struct.unpack("<Q", table.read(8))[0] if codec else position + size
    stored = payload[position:end]
    assert table.read(4) == crc(stored)
    if len(stored) < size:
        planes = np.frombuffer(zstd.decompress(stored), "u1")
        stored = planes.reshape(itemsize, -1).T.tobytes()
    assert len(stored) == size
    return stored, end


def _read_tensors(entries, body):
    payloads = []
    for _ in range(read_varint(entries)):
        code, codec, shift, ndim = entries.read(4)
        dtype, shape = DTYPES[code], [read_varint(entries) for _ in range(ndim)]
        nbytes = math.prod(shape) * dtype.itemsize
        alignment = 64 if nbytes >= 64 else dtype.itemsize if nbytes else 1
        assert not any(body.read(-body.tell() % alignment))
        payload = body.read(read_varint(entries) if codec else nbytes)
        payloads.append((payload, nbytes, codec, 1 << shift, dtype, shape))
    tensors = []
    for payload, nbytes, codec, block, dtype, shape in payloads:
        elements, position = b"", 0
        for start in range(0, nbytes, block):
            size = min(block, nbytes - start)
            data, position = _read_block(body, payload, position, size, codec, dtype.itemsize)
            elements += data
        assert position == len(payload)
        tensors.append(np.frombuffer(elements, dtype).reshape(shape))
    return tensors


def read(data):
    """The saved object, with arrays for tensors, and the metadata."""
    magic, version, length, offset = struct.unpack("<8sIQQ", data[:28])
    assert (magic, length, data[28:32]) == (MAGIC, len(data), crc(data[:28]))
    assert version in (1, 2)
    assert data[-4:] == crc(data[offset:-4])
    index, sections = io.BytesIO(data[offset:-4]), {}
    while index.tell() < length - offset - 4:
        number = read_varint(index)
        sections[number] = io.BytesIO(index.read(read_varint(index)))
    body = io.BytesIO(data)
    body.seek(32)
    tensors = _read_tensors(sections[1], body)
    assert body.tell() == offset
    assert version == 2 or all(t.dtype in DTYPES[:17] for t in tensors)
    return _read_value(sections[3], tensors), _read_value(sections[2], []) if 2 in sections else {}
