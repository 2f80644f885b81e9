"""Large files that are not in the page cache, whose first load bypasses it."""

import os
from pathlib import Path

import numpy as np
import pytest

import tensorlib as tl

VALUES = np.arange(10_000_003, dtype=np.float32)
ARRAYS = {"odd": VALUES[:3], "long": VALUES, "skipped": VALUES[5:700_000], "last": VALUES[1:99_999]}


pytestmark = [
    pytest.mark.usefixtures("threads"),
    pytest.mark.parametrize("threads", [3], indirect=True),
]


def is_cached(path, offset):
    with open(path, "rb") as file:
        try:
            return os.preadv(file.fileno(), [bytearray(1)], offset, os.RWF_NOWAIT) == 1
        except BlockingIOError:
            return False
        except OSError:
            pytest.skip("this file system does not tell what is cached")


def forget(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.parametrize("suffix", ["tl", "safetensors", "npz", "pt"])
@pytest.mark.parametrize("keys", [list(ARRAYS), ["long", "last"]])
def test_values_are_right_at_any_alignment(suffix, keys):
    tl.save(ARRAYS, f"a.{suffix}")
    forget(f"a.{suffix}")
    loaded = tl.load(f"a.{suffix}", keys=keys)
    assert all(np.array_equal(loaded[key], ARRAYS[key]) for key in keys)


def test_an_object_may_start_anywhere_and_need_unpacking():
    stored = VALUES[3:].reshape(1000, -1).T.astype(">f4")
    with open("a", "wb") as file:
        file.write(b"three")
        np.save(file, stored)
    forget("a")
    with open("a", "rb") as file:
        file.seek(5)
        assert np.array_equal(tl.load(file), stored)


@pytest.mark.parametrize("suffix", ["tl", "pt"])
def test_damage_is_found(suffix):
    data = bytearray(tl.dumps(ARRAYS, format=suffix))
    data[30_000_001] ^= 1
    Path("a").write_bytes(data)
    forget("a")
    with pytest.raises(tl.FormatError, match=r"checksum mismatch in \['long'\]"):
        tl.load("a")


@pytest.mark.skipif(not hasattr(os, "RWF_NOWAIT"), reason="this Python was built without preadv2")
def test_a_file_is_cached_by_its_second_load():
    tl.save(VALUES, "a.tl")
    forget("a.tl")
    if is_cached("a.tl", 36_000_000):
        pytest.skip("this file system keeps its files in memory")
    descriptors = os.listdir("/proc/self/fd")
    tl.load("a.tl")
    assert os.listdir("/proc/self/fd") == descriptors
    assert not is_cached("a.tl", 12_000_000)
    tl.load("a.tl")
    assert is_cached("a.tl", 6_000_000)


def test_long_ranges_are_read_right_and_cached_by_the_second_time():
    tl.save(VALUES, "a.tl")
    starts = np.arange(7, 9_900_000, 300_001)[::-1]
    expected = np.concatenate([VALUES[start : start + 100_000] for start in starts])
    forget("a.tl")
    lazy, offset = tl.open("a.tl").root, 4 * int(starts[3] + 20_000)
    for _ in range(2):
        assert np.array_equal(lazy.read_ranges(starts, starts + 100_000), expected)
    assert not hasattr(os, "RWF_NOWAIT") or is_cached("a.tl", offset)

    data = bytearray(Path("a.tl").read_bytes())
    data[offset] ^= 1
    Path("b.tl").write_bytes(data)
    forget("b.tl")
    with pytest.raises(tl.FormatError, match="checksum mismatch"):
        tl.open("b.tl").root.read_ranges(starts, starts + 100_000)
