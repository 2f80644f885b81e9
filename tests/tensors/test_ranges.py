"""arange, linspace and eye give NumPy's bits, whichever of us computes them."""

import random
import warnings

import numpy as np
import pytest
from support import DTYPES, NUMPY_DTYPES, assert_same

import tensorlib as tl

BOUNDS = [0, 1, -1, 3, 100, 127, 128, -129, 255, 256, 0.0, -0.0, 0.1, -2.5, 1 / 3, 1e-320, 77.7]
BOUNDS += [np.int64(9), np.float64(0.7), np.float32(0.3), np.int8(5), True, np.inf, np.nan]


def assert_as_numpy(name, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            expected = getattr(np, name)(*arguments, **options)
        except (ValueError, TypeError, ArithmeticError) as error:
            with pytest.raises(type(error)):
                getattr(tl, name)(*arguments, **options)
        else:
            assert_same(getattr(tl, name)(*arguments, **options), expected)


@pytest.mark.parametrize("dtype", [None, *NUMPY_DTYPES], ids=str)
def test_arange_and_linspace_of_random_bounds(dtype):
    rng = random.Random(0)
    for _ in range(150):
        assert_as_numpy("arange", *rng.choices(BOUNDS, k=rng.randint(1, 3)), dtype=dtype)
        ends, count = rng.choices(BOUNDS, k=2), rng.choice([-1, 0, 1, 2, 7, 50])
        assert_as_numpy("linspace", *ends, count, rng.random() < 0.5, dtype=dtype)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8", "f4", "f8"])
def test_long_ranges_join_up_across_threads(dtype):
    assert_as_numpy("arange", 5, 900_001, 3, dtype=dtype)
    assert_as_numpy("arange", 100, -300_000, -1, dtype=dtype)
    assert_as_numpy("arange", 0.1, 9000.0, 0.07, dtype=dtype)
    assert_as_numpy("linspace", -3, 7.1, 100_001, dtype=dtype)


@pytest.mark.parametrize("power", [24, 31, 52, 53, 62, 63])
def test_arange_of_large_integers_is_exact(power):
    for dtype in (None, "i4", "u8", "f4", "f8"):
        assert_as_numpy("arange", 2**power - 3, 2**power + 3, dtype=dtype)
        assert_as_numpy("arange", -(2**power), 2**power, 2 ** (power - 1) + 1, dtype=dtype)


def test_ranges_fill_an_out_of_any_shape_or_strides():
    whole = tl.zeros(8, "i4")
    for out in (whole[:4], whole[::-2], tl.empty(0, "i4"), tl.empty((3, 3), "i4")):
        assert tl.arange(tl.tensor(4), out=out) is out
        assert tl.arange(1, 5, out=out) is out
        assert_same(out, np.arange(1, 5, dtype="i4"))
    out = tl.empty(0, "f4")
    result, step = tl.linspace(0, 1, 5, retstep=True, out=out)
    assert (result is out, out.tolist(), step.item()) == (True, [0, 0.25, 0.5, 0.75, 1], 0.25)
    assert tl.eye(1, 2, out=out).tolist() == [[1, 0]]
    for make in (tl.arange, tl.eye):
        with pytest.raises(ValueError, match="read-only"):
            make(1, out=tl.frombuffer(bytes(8)))


@pytest.mark.parametrize("dtype", DTYPES[:-1], ids=str)
def test_eye_on_any_diagonal(dtype):
    for k in (-(2**62), -3, -1, 0, 2, 4):
        assert_as_numpy("eye", 3, 4, k, dtype)


def test_zeros_and_eye_clear_memory_that_was_used_before():
    for make, expected in ((tl.eye, np.eye(600)), (lambda n: tl.zeros(n, n), np.zeros((600, 600)))):
        tl.full((600, 600), 7.0)
        assert_same(make(600), expected)


@pytest.mark.parametrize("count", [2**62, 2**70])
def test_linspace_refuses_too_many_values(count):
    with pytest.raises(ValueError, match=r"too big|size exceeded"):
        tl.linspace(0, 1, count)
