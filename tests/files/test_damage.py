"""Damaged, cut, foreign and malformed files."""

import gzip
import io
from pathlib import Path
from types import SimpleNamespace

import pytest
from reference_format import crc, frame, section, varint, zstd

import tensorlib as tl

SMALL = tl.dumps(
    {"a": tl.arange(3, dtype="u1"), "b": [tl.ones(9), 1.5, "text"], "c": tl.ones(1, "f4")},
    metadata={"key": "value"},
)


class Stream:
    def __init__(self, data):
        self.read = io.BytesIO(data).read


def assert_refused(data, words=None):
    Path("a.tl").write_bytes(data)
    for read, source in [(tl.loads, data), (tl.load, "a.tl"), (tl.verify, "a.tl")]:
        with pytest.raises(tl.FormatError, match=words) as refusal:
            read(source)
    assert str(refusal.value).startswith("a.tl: ")


def test_every_truncation_is_refused_as_one():
    for size in range(1, len(SMALL)):
        assert_refused(SMALL[:size], "cut short")
        with pytest.raises(tl.FormatError, match="cut short"):
            tl.load(Stream(SMALL[:size]))


COMPRESSED = tl.dumps([tl.ones(1, "u1"), tl.zeros(40_000), tl.ones(3)], compression="zstd")


@pytest.mark.parametrize("good", [SMALL, COMPRESSED], ids=["raw", "zstd"])
def test_every_change_of_a_single_byte_is_refused(good):
    for position in range(len(good)):
        data = bytearray(good)
        for change in range(1, 256):
            data[position] = good[position] ^ change
            with pytest.raises(tl.FormatError):
                tl.loads(data)
        assert_refused(data, "damaged|checksum mismatch")


def test_a_flipped_bit_names_the_tensor_and_the_block(threads):
    tree = {"step": tl.ones(1), "model": {"head.weight": tl.zeros(1 << 20, "u1")}}
    data = bytearray(tl.dumps(tree))
    data[64 + 300_000] ^= 1
    data[64 + 900_000] ^= 1
    assert_refused(data, r"checksum mismatch in \['model'\]\['head.weight'\], bytes 294912-311295$")


def test_stray_bytes_after_the_object_are_refused():
    assert_refused(SMALL + b"\n", "1 stray bytes")


FOREIGN = {
    "empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "HTML page": b"\n<!DOCTYPE html><html><body>404</body></html>",
    "gzip": gzip.compress(SMALL),
    "as text": SMALL.replace(b"\n", b"\r\n"),
    "zeros": bytes(100),
    "cut short: it has only 4 bytes": b"\x93NUM",
    "use read_csv": b"1,2\n3,4\n",
    "starts with b'Entry not found'": b"Entry not found",
}


@pytest.mark.parametrize("words", FOREIGN)
def test_a_foreign_file_is_called_what_it_is(words):
    assert_refused(FOREIGN[words], words)


NO_TENSORS, NONE = section(1, b"\0"), section(3, b"\0")


def with_tree(tree):
    return frame(NO_TENSORS + section(3, tree))


def with_entry(entry):
    return frame(section(1, b"\1" + entry) + NONE)


MALFORMED = {
    "format version 3, .* Upgrade": frame(NO_TENSORS + NONE, version=3),
    "has a value of an unknown": with_tree(b"\x0e\0\0"),  # which version 2 knows
    "a record has no name": frame(NO_TENSORS + section(3, b"\x0f\0\x09\1\0\0"), version=2),
    "tree ends too soon": frame(NO_TENSORS + section(3, b"\x0f\0\7\0"), version=2),
    "dtype that version 1 lacks": with_entry(bytes([17, 0, 18, 1, 0])),
    "unknown section 5": frame(NO_TENSORS + NONE + section(5, b"")),
    "unknown dtype number 99": with_entry(b"\x63\0\x0e\0"),
    "unknown codec number 7": with_entry(b"\0\7\x0e\0"),
    "limit of 1 GiB": frame(NO_TENSORS + NONE, length=2**40),
    "impossible": frame(NO_TENSORS + NONE, length=2**63),
    "missing": frame(NO_TENSORS),
    "out of order": frame(NONE + NO_TENSORS),
    "wrong length": frame(section(1, varint(2**50)) + NONE),
    "65 dimensions": with_entry(b"\0\0\x0e\x41" + b"\1" * 65),
    r"blocks of 2\*\*63": with_entry(b"\0\0\x3f\0"),
    "too big": with_entry(b"\0\0\x0e\2" + varint(2**62) * 2),
    "do not add up": with_entry(b"\0\0\x0e\1" + varint(2**45)),
    "impossible compressed size": with_entry(b"\0\1\x12\1" + varint(2**45) + b"\1"),
    "ends too soon": with_tree(b"\x09" + varint(2**40)),
    "unknown type": with_tree(b"\x63"),
    "not in the file": with_tree(b"\x0c\0"),
    "256 deep": with_tree(b"\x09\1" * 100_000 + b"\0"),
    "no str or int": with_tree(b"\x0b\1\0\0"),
    "one key twice": with_tree(b"\x0b\2" + b"\3\0\0" * 2),
    "not UTF-8": with_tree(b"\7\1\xff"),
    "left over": with_tree(b"\0\0"),
    "dict of strings": frame(NO_TENSORS + section(2, b"\x0b\1\7\0\0") + NONE),
}


@pytest.mark.parametrize("words", MALFORMED)
def test_a_malformed_file_with_good_checksums_is_refused(words):
    assert_refused(MALFORMED[words], words)


@pytest.mark.parametrize(
    "block",
    [
        zstd.compress(bytes(10**7)),
        zstd.compress(bytes(999)),
        zstd.compress(bytes(1000)) + b"more",
        zstd.compress(bytes(1000))[:-1],
        b"no frame",
    ],
    ids=["bomb", "short", "trailing", "cut", "foreign"],
)
def test_a_block_must_inflate_to_exactly_its_recorded_size(block):
    entry = b"\5\1\x12\1" + varint(1000) + varint(len(block))
    body = bytes(32) + block + len(block).to_bytes(8, "little") + crc(block)
    assert_refused(frame(section(1, b"\1" + entry) + section(3, b"\x0c\0"), body), "recorded size")


def test_unknown_even_sections_are_skipped():
    assert tl.loads(frame(NO_TENSORS + section(3, b"\2") + section(6, b"news"))) is True


def test_a_stream_that_claims_to_be_huge_costs_nothing():
    class Full(Exception):
        pass

    def write(data):
        raise Full(data[:100])

    with pytest.raises(Full) as start:
        tl.save(tl.ones(1).expand(2**30), SimpleNamespace(write=write))
    [header] = start.value.args
    with pytest.raises(tl.FormatError, match="cut short: it has 100 of"):
        tl.load(Stream(header))


def test_mutated_indexes_with_repaired_checksums_load_or_are_refused(rng):
    offset = int.from_bytes(SMALL[20:28], "little")
    outcomes = {"loaded": 0, "refused": 0}
    for _ in range(10_000):
        index = bytearray(SMALL[offset:-4])
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(index))
            new = rng.choice([rng.randbytes(1), bytes([rng.randrange(16)]), varint(2**62), b""])
            index[at : at + 1] = new
        try:
            tl.loads(frame(bytes(index), SMALL[32:offset], version=2))
            outcomes["loaded"] += 1
        except tl.FormatError:
            outcomes["refused"] += 1
    assert min(outcomes.values()) > 100
