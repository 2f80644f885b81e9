"""LazyTensor.take and read_ranges."""

import io
import os

import numpy as np
import pytest

import tensorlib as tl

KINDS = ["tl", "zstd", "npy", "big-endian", "fortran", "npz", "deflate", "safetensors", "pt"]


def stored(array, kind):
    """The array, saved as that kind of file and opened."""
    if kind in ("big-endian", "fortran"):
        swapped = array.astype(array.dtype.newbyteorder(">"))
        np.save("a.npy", swapped if kind == "big-endian" else np.asfortranarray(array))
        return tl.open("a.npy").root
    if kind == "deflate":
        np.savez_compressed("a.npz", x=array)
        return tl.open("a.npz")["x"]
    if kind == "npy":
        return tl.open(io.BytesIO(tl.dumps(array, format="npy"))).root
    tl.save({"x": array}, "a", **{"compression" if kind == "zstd" else "format": kind})
    return tl.open("a")["x"]


def assert_same(found, expected):
    np.testing.assert_array_equal(found.numpy(), expected, strict=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(200_000,), (3000, 7, 5), (9, 40_000), (5, 0), (0, 3), (1,)])
def test_rows_and_ranges_are_those_of_numpy(kind, shape):
    rng = np.random.default_rng(len(shape))
    array = rng.integers(0, 999, shape, np.int32)
    lazy, n = stored(array, kind), shape[0]
    for longest, dtype in [(1, None), (3, "f8"), (40, "i2"), (n, None), (n, "f4")]:
        starts = rng.integers(0, n + 1, rng.integers(0, 6 if longest == n else 30))
        stops = np.minimum(starts + rng.integers(0, longest + 1, len(starts)), n)
        parts = [array[:0], *(array[a:b] for a, b in zip(starts, stops, strict=True))]
        expected = np.concatenate(parts, dtype=dtype, casting="unsafe")
        assert_same(lazy.read_ranges(starts, stops, dtype=dtype), expected)
        rows = rng.integers(-n, n, (2, 4)) if n else np.empty((2, 0), int)
        assert_same(lazy.take(rows.T, dtype=dtype), array[rows.T].astype(dtype or "i4"))
    edges = np.linspace(0, n, 7).astype(int)
    assert_same(lazy.read_ranges(edges[:-1], edges[1:], dtype="i8"), array.astype("i8"))


def test_more_rows_than_one_plan_takes():
    array = np.arange(300_000, dtype=np.int32)
    rows = np.random.default_rng(0).permutation(len(array))[:140_000]
    assert_same(stored(array, "tl").take(rows), array[rows])


def test_rows_come_in_any_form():
    array = np.arange(12).reshape(6, 2)
    lazy = stored(array, "tl")
    for rows in (3, [], [1, -1], range(2, 5), np.uint8([5, 0]), tl.tensor([4]), array[:, 0] > 4):
        assert_same(lazy.take(rows), array[np.asarray(rows) if np.size(rows) else []])
    assert_same(lazy.read_ranges([], []), array[:0])
    assert_same(lazy.read_ranges(np.uint64([4]), tl.tensor([6], "i1")), array[4:])


@pytest.mark.parametrize(
    ("starts", "stops", "error", "text"),
    [
        ([0, 4], [1, 7], IndexError, "range 1, from 4 to 7, is out of bounds .* size 6"),
        ([-1], [2], IndexError, "out of bounds"),
        ([7], [7], IndexError, "out of bounds"),
        ([0], np.uint64([2**63 + 1]), IndexError, "out of bounds"),
        ([3], [2], ValueError, "ends before it starts"),
        ([0, 1], [2], ValueError, "one length"),
        (0, 2, ValueError, "vectors"),
        ([0.0], [2], IndexError, "integers"),
    ],
)
def test_bad_ranges_are_refused(starts, stops, error, text):
    with pytest.raises(error, match=text):
        stored(np.arange(6), "tl").read_ranges(starts, stops)


def test_bad_rows_are_refused():
    lazy = stored(np.arange(6), "tl")
    for rows in ([6], [-7], [0.5], [True]):
        with pytest.raises(IndexError):
            lazy.take(rows)
    with pytest.raises(TypeError, match="mask"):
        lazy.take(np.ma.array([0, 1], mask=[True, False]))
    with pytest.raises(IndexError, match="0-d"):
        stored(np.array(1), "tl").take([0])


@pytest.mark.parametrize("dtype", [None, "f8"])
def test_damage_stops_only_the_reads_that_touch_it(dtype):
    data = bytearray(tl.dumps({"x": tl.arange(100_000)}))
    data[400_064] ^= 1
    lazy = tl.open(io.BytesIO(data))["x"]
    assert lazy.read_ranges([5], [7], dtype=dtype).tolist() == [5, 6]
    with pytest.raises(tl.FormatError, match=r"checksum mismatch in \['x'\]"):
        lazy.read_ranges([5, 50_100], [7, 50_101], dtype=dtype)


def test_a_truncated_file_is_an_error():
    lazy = stored(np.arange(100_000), "safetensors")
    os.truncate("a", 5000)
    with pytest.raises(tl.FormatError, match="has changed"):
        lazy.take(np.arange(0, 100_000, 1000))


def test_scattered_rows_of_a_cold_file():
    array = np.arange(1 << 20)
    lazy, rows = stored(array, "tl"), np.arange(0, 1 << 20, 1 << 16)
    with open("a", "rb") as file:
        os.fsync(file.fileno())
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert_same(lazy[rows], array[rows])
