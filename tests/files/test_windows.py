"""LazyTensor.unfold."""

import io
import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tensorlib as tl


def assert_same(found, expected):
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


def opened(array, files):
    for at, part in enumerate(np.array_split(array, files)):
        tl.save(part, f"{at}", format=["tl", "npy", "pt"][at % 3])
    return tl.open([f"{at}" for at in range(files)] if files > 1 else "0").root


@pytest.mark.parametrize("files", [1, 7])
@pytest.mark.parametrize("trailing", [(), (3,), (2, 4)])
@pytest.mark.parametrize(
    ("size", "step"),
    [(1, 1), (8, 1), (8, 3), (8, 8), (3, 11), (70, 69), (300, 2), (5, 2**62), (0, 4)],
)
def test_windows_are_those_of_numpy(files, trailing, size, step):
    rng = np.random.default_rng(size)
    array = rng.integers(0, 999, (300, *trailing), np.int16)
    expected = sliding_window_view(array, size, 0)[::step]
    lazy, n = opened(array, files).unfold(0, size, step), len(expected)
    assert (type(lazy), lazy.shape, lazy.dtype) == (tl.LazyTensor, expected.shape, array.dtype)
    assert_same(tl.asarray(array).unfold(0, size, step), expected)
    rows = rng.integers(-n, n, 9)
    parts = [np.s_[rows, ..., 1:], np.s_[:, ::-2], np.s_[:5, ..., ::-3], np.s_[..., ::20]]
    for index in (..., -1, rows, np.s_[1:], np.s_[::-3], *parts):
        assert_same(lazy[index], expected[index])
    for longest in (3, n):
        starts = rng.integers(0, n + 1, 4)
        stops = np.minimum(starts + rng.integers(0, longest + 1, 4), n)
        ranges = [expected[a:b] for a, b in zip(starts, stops, strict=True)]
        assert_same(lazy.read_ranges(starts, stops, dtype="i8"), np.concatenate(ranges, dtype="i8"))
    assert_same(pickle.loads(pickle.dumps(lazy)).take(rows), expected[rows])
    assert_same(tl.loads(tl.dumps({"w": lazy}))["w"], expected)
    assert_same(lazy.unfold(0, 1, 2), expected[::2, ..., None])
    assert_same(np.concatenate(list(tl.batches(lazy, 64))), expected)


def test_windows_larger_than_a_save_holds_at_once():
    array = np.arange(5000, dtype=np.int32)
    tl.save(opened(array, 3).unfold(0, 1501, 1), "w.tl")
    assert_same(tl.load("w.tl"), sliding_window_view(array, 1501))


def test_a_hundred_million_windows_take_no_memory():
    np.lib.format.open_memmap("a.npy", "w+", np.uint8, (10**8 + 2047,))[-1] = 7
    windows = tl.open("a.npy").root.unfold(0, 2048, 1)
    assert windows.shape == (10**8, 2048)
    assert windows[[-1, -2]][:, -1].tolist() == [7, 0]


def test_bad_windows_are_refused():
    lazy = opened(np.zeros((5, 4)), 1)
    for arguments in [(0, 6, 1), (0, -1, 1), (0, 2, 0), (1, 2, 1), (-1, 2, 1), (2, 1, 1)]:
        with pytest.raises(ValueError, match="unfold"):
            lazy.unfold(*arguments)
    with pytest.raises(IndexError, match="size 4"):
        lazy.unfold(-2, 2, 1)[[4]]


def test_windows_report_damage_and_close_with_their_file():
    data = bytearray(tl.dumps({"x": tl.arange(100)}))
    data[100] ^= 1
    with tl.open(io.BytesIO(data)) as f:
        windows = f["x"].unfold(0, 4, 4)
        for read in (lambda: windows[0], lambda: tl.dumps(windows)):
            with pytest.raises(tl.FormatError, match=r"^<BytesIO>: checksum mismatch in \['x'\]"):
                read()
    with pytest.raises(ValueError, match="closed"):
        windows[:0]
