import numpy as np
import pytest
from numpy.exceptions import AxisError
from support import (
    DTYPES,
    NUMPY_DTYPES,
    assert_same,
    random_array,
    random_shape,
    scrambled,
    state_of,
)

import tensorlib as tl


def random_out(rng, expected):
    out = scrambled(rng, np.zeros_like(expected))
    return rng.choice([out, tl.from_numpy(out), tl.empty(0, expected.dtype)])


@pytest.mark.parametrize("name", ["concat", "stack"])
def test_joining_gives_what_numpy_does(rng, name):
    for _ in range(2000):
        shape = list(random_shape(rng))
        ndim = len(shape) + (name == "stack")
        axis = rng.choice([*range(-ndim, ndim), *[None] * (name == "concat")])
        dtypes = rng.choice([NUMPY_DTYPES, [rng.choice(DTYPES)]])
        parts = []
        for _ in range(rng.randint(1, 4)):
            if name == "concat" and shape:
                shape[axis or 0] = rng.randint(0, 4)
            parts.append(scrambled(rng, random_array(rng, shape, rng.choice(dtypes))))
        expected = getattr(np, name)(parts, axis)
        parts = [rng.choice([np.asarray, tl.asarray])(part) for part in parts]
        result = getattr(tl, name)(parts, axis)
        assert_same(result, expected)
        assert result.is_contiguous()
        out = random_out(rng, expected)
        assert getattr(tl, name)(parts, axis=axis, out=out) is out
        assert_same(tl.asarray(out), expected)


@pytest.mark.parametrize(("count", "shape"), [(3, (900, 1000)), (70, (3, 99, 99)), (5000, (300,))])
def test_large_joins_on_any_axis_and_thread_count(threads, count, shape):
    parts = list(np.random.default_rng(0).random((count, *shape), np.float32))
    for axis in range(len(shape)):
        assert_same(tl.concat(parts, axis), np.concat(parts, axis))
        assert_same(tl.stack(parts, axis + 1, dtype="f8"), np.stack(parts, axis + 1, dtype="f8"))


def test_bfloat16_promotes_as_it_does_in_add():
    x = np.ones(1, tl.bfloat16)
    for dtype in NUMPY_DTYPES:
        y = np.ones(1, dtype)
        assert tl.concat([x, y]).dtype == np.add(x, y).dtype
    assert tl.concat([[1.5]], dtype="bfloat16").tolist() == [1.5]


def test_other_spellings():
    t = tl.arange(4).reshape(2, 2)
    assert tl.cat([t, t], dim=1).shape == tl.cat((t, t), axis=1).shape == (2, 4)
    assert tl.concatenate(t).tolist() == [0, 1, 2, 3]
    assert tl.stack(row for row in [[1], [2]]).tolist() == [[1], [2]]
    assert_same(tl.stack(tl.unstack(t, axis=1), 1), t.numpy())
    assert_same(tl.concat(tl.split(t, 2)), t.numpy())


def test_out_may_be_among_the_items():
    t = tl.arange(200_000)
    tl.concat([t[150_000:], t[:150_000]], out=t)
    assert_same(t, np.roll(np.arange(200_000), 50_000))
    grown = tl.empty(0, tl.int64)
    assert tl.concat([grown, [1, 2]], out=grown).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("tl.concat([], out=out)", ValueError, "at least one"),
        ("tl.concat([1, 2])", ValueError, "0-d"),
        ("tl.concat(5)", TypeError, "iterable"),
        ("tl.concat([t, t[0]], out=out)", ValueError, "item 1 has 1 dimensions, but item 0 has 2"),
        ("tl.concat([t, t, t.T], out=out)", ValueError, r"item 2 has shape \(3, 2\).*\(2, 3\)"),
        ("tl.stack([t, t.T], out=out)", ValueError, r"item 1 has shape \(3, 2\).*\(2, 3\)"),
        ("tl.stack([t], 3)", AxisError, "axis 3"),
        ("tl.stack([t], None)", TypeError, "integer"),
        ("tl.concat([t], dim=0)", TypeError, "NumPy's keywords"),
        ("tl.concat([t, t], out=t)", ValueError, r"shape \(4, 3\)"),
        ("tl.concat([t], out=out)", TypeError, "float64 to int32 under the rule 'same_kind'"),
        ("tl.concat([t, [[np.nan] * 3]], out=out, casting='unsafe')", RuntimeWarning, "invalid"),
        ("tl.concat([t], out=out, dtype='i4')", TypeError, "not both"),
        ("tl.concat([t, t.to('float8_e5m2')])", TypeError, "cast only"),
        ("tl.concat([tl.broadcast_to(True, 2**60)] * 9)", ValueError, "too big"),
    ],
)
def test_a_failed_join_says_why_and_changes_nothing(statement, error, words):
    t, out = tl.ones(2, 3), tl.empty(0, tl.int32)
    before = state_of(t), state_of(out)
    with pytest.raises(error, match=words):
        exec(statement, {"np": np, "tl": tl, "t": t, "out": out})
    assert (state_of(t), state_of(out)) == before
