"""Reversed axes, steps and short runs, and the functions that are made of such copies."""

import numpy as np
import pytest
from support import assert_same

import tensorlib as tl

ONE_OF_EACH_SIZE = ["u1", "i2", "f4", "i8", "c16"]


def numbers(shape, dtype):
    return np.random.default_rng(0).integers(0, 100, shape, np.uint8).astype(dtype)


def assert_as_numpy(code, **arrays):
    tensors = {name: tl.from_numpy(a) for name, a in arrays.items()}
    assert_same(eval(code, {"lib": tl, **tensors}), eval(code, {"lib": np, **arrays}))


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize(
    "view",
    [
        "x[:, ::-1]",
        "x[..., ::-1]",
        "x[..., :3]",
        "x[:, ::-1, :3]",
        "x[::2, ::2, 1:]",
        "x[..., 1]",
        "x.reshape(41, -1)[:, ::-1]",
        "x.reshape(41, -1)[::-2, ::2]",
        "x.reshape(41, -1).T[::-1]",
        "x[..., :3].swapaxes(0, 1)",
        "x[..., ::-1].swapaxes(0, 2)",
        "lib.broadcast_to(x[:, :, None, :3], (41, 301, 2, 3))",
        "lib.broadcast_to(x[..., :1], (41, 301, 7))",
    ],
)
def test_views_of_an_image_are_copied_cast_and_computed(view, dtype):
    x = numbers((41, 301, 4), dtype)
    for use in ("{0}.copy()", "{0}.astype('c8')", "{0} + {0}.copy()", "{0} * {0}[0, 0]"):
        assert_as_numpy(use.format(view), x=x)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_writing_some_channels_leaves_the_others(dtype):
    a = numbers((50, 301, 4), dtype)
    t, source = tl.tensor(a), numbers((50, 301, 3), "u1")[:, ::-1]
    for x in (a, t):
        x[..., :3] = source
        x[..., 1:] += source
        x[::2, :, :2] = 5
    assert_same(t, a)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize("count", [2, 3, 5, 9, 128, 129])
def test_stacking_along_the_last_axis(count, dtype):
    parts = list(numbers((count, 70_001 // count), dtype))
    assert_same(tl.stack(parts, -1), np.stack(parts, -1))


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16"])
@pytest.mark.parametrize(
    "code",
    [
        "lib.repeat(x, counts, 1)",
        "lib.repeat(x[..., 0], counts, 1)",
        "lib.repeat(x, counts[:60].astype('u1'), 0)",
        "lib.repeat(x[:, ::-1], counts > 5, -2)",
        "lib.repeat(x, counts * 0, 1)",
        "lib.tile(x[:, :, ::-1], (2, 1, 1, 2))",
        "lib.roll(x, (1, -2, 4), (0, 1, 2))",
        "lib.concat([x.ravel()[:3], x.ravel()])",
        "lib.tril(x.reshape(-1, 4, 5), -1)",
        "lib.triu(x.reshape(-1, 4, 5).swapaxes(1, 2), 1)",
        "lib.triu(x.reshape(2, 256, -1), -7)",
        *(
            f"lib.pad(x, ((1, 70), (3, 2), (0, 1)), {mode!r})"
            for mode in ("constant", "edge", "reflect", "symmetric", "wrap")
        ),
    ],
)
def test_moves_of_many_tasks(code, dtype):
    assert_as_numpy(code, x=numbers((60, 512, 3), dtype), counts=numbers(512, "i8") % 11)


def test_results_that_bypass_the_cache():
    x = numbers((4099, 1025), "u1")
    t, wide = tl.from_numpy(x), x.astype("i8")
    assert np.array_equal(t.astype("i8").clone(), wide)
    assert np.array_equal(t[:, ::-1].astype("i8"), wide[:, ::-1])
    assert np.array_equal(tl.from_numpy(wide)[:, ::-1] + t, wide[:, ::-1] + x)
    assert (tl.full(x.shape, 7).numpy() == 7).all()


def test_numbers_of_any_size_shift_and_choose_diagonals():
    t = tl.ones(2, 2, "i8")
    assert tl.roll([1, 2, 3], 3 * 10**30 + 1).tolist() == [3, 1, 2]
    assert tl.tril(t, 10**30).tolist() == tl.triu(t, -(10**30)).tolist() == t.tolist()
    assert tl.triu(t, 10**30).sum() == tl.tril(t, -(10**30)).sum() == 0


@pytest.mark.parametrize(
    ("code", "error", "words"),
    [
        ("tl.repeat(t, [1, -2], 0)", ValueError, "negative, but it is -2"),
        ("tl.repeat(t, [1, 2, 3], 0)", ValueError, r"shape \(3,\).* extent 2"),
        ("tl.repeat(t, [1.5, 2], 0)", TypeError, "integers"),
        ("tl.repeat(t, [2**62, 2**62], 0)", ValueError, "too big"),
        ("tl.repeat(t, 2**62, 0)", ValueError, "too big"),
        ("tl.repeat(t, 2, 2)", np.exceptions.AxisError, "axis 2"),
        ("tl.tile(t, (1, -1))", ValueError, "negative"),
        ("tl.roll(t, 1, 2)", np.exceptions.AxisError, "axis 2"),
        ("tl.pad(t, 2**62)", ValueError, "too big"),
        ("tl.pad(t[:0], 1, 'edge')", ValueError, "axis 0, which is empty"),
        ("tl.pad(t, 1, constant_values=[1, 2, 3])", ValueError, "a pair for each"),
        ("tl.tril(t[0, 0])", TypeError, "at least 1 dimension"),
    ],
)
def test_a_bad_argument_is_named(code, error, words):
    with pytest.raises(error, match=words):
        eval(code, {"tl": tl, "t": tl.ones(2, 2)})
