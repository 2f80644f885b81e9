"""Sorts, and what is built on them, at the sizes where their methods change."""

import ml_dtypes
import numpy as np
import pytest
from support import NUMPY_DTYPES, assert_same

import tensorlib as tl

REAL_DTYPES = [d for d in NUMPY_DTYPES if d.kind != "c"] + [np.dtype(ml_dtypes.bfloat16)]
SHAPES = [(0, 3), (3, 0), (5, 1), (700, 7), (13, 13), (9, 600), (2, 3000), (3, 4, 20)]


def awkward(shape, dtype, seed=0):
    """Any bits, many ties, neighbours that differ in their last bit, and NaNs and zeros of both
    signs."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    unsigned = np.dtype(f"u{dtype.itemsize}")
    top = np.iinfo(unsigned).max
    bits = rng.integers(top, size=shape, dtype=unsigned, endpoint=True)
    common = np.array([0, top, top // 2, top // 2 + 1, top // 3], unsigned)
    near = rng.choice(common, shape) ^ rng.integers(4, size=shape, dtype=unsigned)
    return np.where(rng.random(shape) < 0.5, bits, near).view(dtype)


def comparable(a):
    with np.errstate(invalid="ignore"):
        return a.astype("f4") if a.dtype.itemsize == 2 and a.dtype.kind not in "iu" else a


def stable_order(a, axis, descending):
    if not descending:
        return np.argsort(comparable(a), axis, "stable")
    return a.shape[axis] - 1 - np.flip(stable_order(np.flip(a, axis), axis, False), axis)


def check_sorts(a, axis, descending):
    t, order = tl.from_numpy(a), stable_order(a, axis, descending)
    assert_same(tl.argsort(t, axis, descending=descending), order)
    values = tl.sort(t, axis, descending=descending)
    assert_same(values, np.take_along_axis(a, order, axis))
    assert values.is_contiguous()
    for k in {min(k, a.shape[axis]) for k in (0, 1, 5, 100)}:
        first = order.take(np.arange(k), axis)
        found = tl.topk(t, k, axis, largest=descending)
        assert_same(found.indices, first)
        assert_same(found.values, np.take_along_axis(a, first, axis))


@pytest.mark.parametrize("dtype", REAL_DTYPES, ids=str)
def test_sorts_are_stable_and_keep_every_bit(dtype):
    for seed, shape in enumerate(SHAPES):
        a = awkward(shape, dtype, seed)
        check_sorts(a, -1, descending=False)
        check_sorts(a[::-1], -1, descending=True)
        check_sorts(a, 0, descending=seed % 2 == 0)


@pytest.mark.parametrize("dtype", ["i2", "f4", "i8"])
def test_one_long_row_is_shared_by_threads(dtype, threads):
    check_sorts(awkward(66_001, dtype), 0, descending=dtype == "f4")
    rising = np.arange(33_001).astype(dtype)
    assert_same(tl.sort(rising[::-1]), np.sort(rising))


def test_without_an_axis_the_elements_are_taken_in_c_order():
    a = awkward((20, 30), "i1").T
    assert_same(tl.argsort(a, None), np.argsort(a, None, "stable"))
    assert_same(tl.sort(a, None, descending=True), np.sort(a, None)[::-1])
    assert tl.argsort(3).tolist() == [0]


@pytest.mark.parametrize("function", [tl.sort, tl.argsort])
def test_a_bad_axis_or_kind_is_refused(function):
    with pytest.raises(np.exceptions.AxisError):
        function([1, 2], 1)
    with pytest.raises(TypeError):
        function([1, 2], 0.0)
    with pytest.raises(ValueError, match="kind"):
        function([1, 2], kind="bubble")


@pytest.mark.parametrize("dtype", REAL_DTYPES, ids=str)
def test_searchsorted_finds_both_ends_of_ties(dtype):
    sought = awkward((50, 50), dtype, 1).T
    for length in (0, 1, 2, 7, 64, 1000):
        among = tl.sort(awkward(length, dtype)).numpy()
        for side in ("left", "right"):
            expected = np.searchsorted(comparable(among), comparable(sought), side)
            assert_same(tl.searchsorted(among, sought, side), expected)


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f4"])
@pytest.mark.parametrize("equal_nan", [False, True])
def test_unique_gives_first_positions_inverse_and_counts(dtype, equal_nan):
    a = awkward((40, 50), dtype).T
    ours = tl.unique(a, True, True, True, equal_nan=equal_nan)
    theirs = np.unique(a, True, True, True, equal_nan=equal_nan)
    for mine, expected in zip(ours, theirs, strict=True):
        assert_same(mine, expected.reshape(mine.shape))
    assert ours[2].shape == a.shape


@pytest.mark.parametrize("dtype", REAL_DTYPES, ids=str)
@pytest.mark.parametrize("invert", [False, True])
def test_isin_finds_no_nan_and_both_zeros(dtype, invert):
    for shape, count in [((), 1), ((0, 3), 5), ((7, 9), 0), ((7, 9), 40), ((5000,), 300)]:
        a, among = awkward(shape or 1, dtype).reshape(shape), awkward((count, 2), dtype, seed=1)
        with np.errstate(invalid="ignore"):
            expected = np.isin(comparable(a), comparable(among), invert=invert)
            assert_same(tl.isin(a, among, invert=invert), expected)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_median_is_nan_only_where_an_element_is(axis):
    a = np.random.default_rng(0).random((31, 40), "f4")
    assert_same(tl.median(a, axis, keepdims=True), np.median(a, axis, keepdims=True))
    a[3, 4] = np.nan
    assert_same(tl.median(a, axis), np.median(a, axis))


def test_median_along_a_middle_axis_with_nans():
    a = np.random.default_rng(0).normal(size=(17, 4, 3))
    a[a > 1.5] = np.nan
    assert_same(tl.median(a, 1), np.median(a, 1))


@pytest.mark.parametrize("dtype", ["u1", "i4", "u8"])
def test_empty_positions_of_any_width(dtype):
    nothing = tl.zeros(0, dtype)
    assert tl.bincount(nothing, minlength=2).tolist() == [0, 0]
    assert tl.searchsorted(tl.zeros(0), 1.0, sorter=nothing) == 0
