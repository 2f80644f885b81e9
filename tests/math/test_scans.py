"""Running sums and products have NumPy's bits, however the work is cut up."""

import ml_dtypes
import numpy as np
import pytest
from support import NUMPY_DTYPES, assert_same, assert_same_values, scrambled, special_array

import tensorlib as tl

SHAPES = [(1,), (1000,), (7, 3), (2, 33), (5, 6, 17), (3, 1, 70), (9, 300)]


@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
def test_any_axis_layout_and_dtype(rng, name, dtype):
    for shape in SHAPES:
        a = special_array(rng, shape, dtype)
        for axis in (None, *range(-1, a.ndim - 1)):
            source = tl.from_numpy(rng.choice([a, scrambled(rng, a)]))
            wanted = rng.choice([None, None, "c16", "c8" if dtype.kind == "c" else "f4"])
            with np.errstate(all="ignore"):
                expected = getattr(np, name)(source.numpy(), axis, wanted)
                assert_same_values(getattr(tl, name)(source, axis, wanted), expected)


@pytest.mark.parametrize("shape", [(301, 1003), (40, 5000), (70_001, 3), (3, 150, 401)])
def test_large_tensors_on_any_thread_count(threads, shape):
    a = np.random.default_rng(0).standard_normal(shape, np.float32)
    halves = a.astype("f2")
    for axis in (None, *range(a.ndim)):
        assert_same(tl.cumsum(a, axis), a.cumsum(axis))
        assert_same(tl.cumsum(a > 0, axis), (a > 0).cumsum(axis))
        assert_same(tl.cumsum(halves, axis), halves.cumsum(axis))


@pytest.mark.parametrize("dtype", ["f4", "i1", "c16"])
def test_the_initial_value_comes_first(rng, dtype):
    a = (np.arange(120).reshape(2, 3, 20) % 3 + 1).astype(dtype)
    for axis in range(3):
        widths = [(i == axis, 0) for i in range(3)]
        for source in (a, scrambled(rng, a)):
            sums = tl.cumulative_sum(source, axis=axis, include_initial=True)
            assert_same(sums, np.pad(a.cumsum(axis), np.array(widths, int)))
            products = tl.cumulative_prod(source, axis=axis, include_initial=True)
            assert_same(products, np.pad(a.cumprod(axis), np.array(widths, int), constant_values=1))


def test_a_negative_zero_stays_negative():
    assert_same(tl.cumulative_sum([-0.0, -0.0], include_initial=True), [0.0, -0.0, -0.0])


def test_bfloat16_is_summed_in_float32():
    a = np.ones((2, 600), ml_dtypes.bfloat16)
    assert_same(tl.cumsum(a, 1), a.astype("f4").cumsum(1).astype(a.dtype))


def test_an_overflow_on_any_thread_is_reported(threads):
    t = tl.ones((600, 600), tl.float32)
    t[-1, -2:] = 3e38
    with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="in accumulate"):
        t.cumsum(1)


def test_out_may_be_the_source():
    t = tl.arange(6.0).reshape(2, 3)
    assert tl.cumsum(t, 1, out=t) is t
    assert t.tolist() == [[0, 1, 3], [3, 7, 12]]


def test_bad_axes():
    for axis in (2, -3):
        with pytest.raises(np.exceptions.AxisError):
            tl.ones((2, 2)).cumsum(axis)
    for axis in (0.0, True):
        with pytest.raises(TypeError):
            tl.ones((2, 2)).cumsum(axis)


def test_cumprod_is_a_method_too():
    assert tl.tensor([[1, 2], [3, 4]]).cumprod(0).tolist() == [[1, 2], [3, 8]]
