"""matmul and dot give NumPy's bits, and result_type its dtypes."""

import itertools
import random

import numpy as np
import pytest
from support import NUMPY_DTYPES, assert_same, random_array

import tensorlib as tl


def laid_out_at_random(rng, shape, dtype):
    order = rng.sample(range(len(shape)), len(shape))
    steps = [rng.choice([1, 1, 1, 1, 2, -1]) for _ in shape]
    a = random_array(rng, [shape[axis] * abs(steps[axis]) for axis in order], dtype)
    return a.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f4", "f8", "c8"])
def test_products_of_any_shapes_and_strides(dtype):
    rng = random.Random(0)
    stacks = [(), (), (), (1,), (3,), (2, 3), (2, 1), (1, 3)]
    for _ in range(200):
        n, k, m = rng.choices([0, 1, 2, 5, 17], [1, 4, 4, 4, 4], k=3)
        first = rng.choice([(k,), *2 * [(*rng.choice(stacks), n, k)]])
        second = rng.choice([(k,), *2 * [(*rng.choice(stacks), k, m)]])
        a, b = laid_out_at_random(rng, first, dtype), laid_out_at_random(rng, second, dtype)
        x, y = tl.from_numpy(a), tl.from_numpy(b)
        assert_same(x @ y, a @ b)
        if b.ndim <= 2:  # NumPy deprecates the rest
            assert_same(x.dot(y), a.dot(b))
        if a.ndim == 2:
            assert_same(x @ x.T, a @ a.T)
            assert_same(x.T.dot(x), a.T.dot(a))


def test_matmul_takes_out_and_numpys_keywords():
    a = np.arange(4.0).reshape(2, 2)
    t, out = tl.tensor(a), tl.empty(0)
    assert tl.matmul(t, t, out=out) is np.matmul(t, t, out=out) is t.dot(t, out) is out
    assert_same(out, a @ a)
    assert_same(tl.matmul(t, t, dtype="f4"), np.matmul(a, a, dtype="f4"))
    assert_same(tl.matmul(t, t, t), a @ a)
    with pytest.raises(TypeError, match="cannot cast"):
        tl.matmul(t, t, out=tl.empty(0, "i8"))


def test_matmul_reports_mismatches_and_overflow():
    for shapes in (((2, 3), (2, 3)), ((2, 1, 1), (3, 1, 1)), ((), (1,))):
        with pytest.raises(ValueError, match=r"mismatch|broadcast|enough dimensions"):
            tl.ones(shapes[0]) @ tl.ones(shapes[1])
    big = tl.full((2, 2), 6e4, "f2")
    with pytest.warns(RuntimeWarning, match="overflow encountered in matmul"):
        big @ big


def test_result_type_promotes_as_numpy_does():
    for a, b, number in itertools.product(NUMPY_DTYPES, NUMPY_DTYPES, (True, 1, 1.0, 1j)):
        expected = np.result_type(a, number, b)
        assert tl.result_type(tl.empty(1, a), number, b) == expected
        assert tl.result_type(number, np.empty(1, a), b.type(1)) == expected
    assert tl.result_type(1, 2.0) == np.float64
