"""Tensors from nested lists and back to Python's numbers, as NumPy converts them."""

import random

import numpy as np
import pytest
from support import DTYPES, assert_same, random_view

import tensorlib as tl

ITEMS = [0, -7, 2**31, 2**53 + 1, -(2**63), 2**63, 0.1, -0.0, 1e300, np.inf, np.nan, True, 1j]


def outcome(library, values, dtype):
    try:
        with np.errstate(all="raise", under="ignore"):
            return library.array(values, dtype)
    except (ValueError, TypeError, ArithmeticError) as error:
        return type(error)


@pytest.mark.parametrize("dtype", [None, "i4", "i8", "f4", "f8", "u1"])
def test_numbers_of_any_mixture(dtype):
    mixtures = [[[1, a], (b, 2)] for a in ITEMS for b in ITEMS]
    for values in (*ITEMS, *([a, 1] for a in ITEMS), *mixtures):
        ours, theirs = outcome(tl, values, dtype), outcome(np, values, dtype)
        if isinstance(theirs, type):
            assert ours is theirs
        else:
            assert_same(ours, theirs)


@pytest.mark.parametrize("values", [[[1], [2, 3]], [[1, 2], [3]], [[1], 2], [1, [2]], [[1], []]])
def test_uneven_rows_are_refused(values):
    with pytest.raises(ValueError, match="inhomogeneous"):
        tl.tensor(values)


@pytest.mark.parametrize("dtype", DTYPES[:-1], ids=str)
def test_tolist_and_item_of_any_view(dtype):
    rng = random.Random(0)
    for _ in range(20):
        a = random_view(rng, dtype)
        t = tl.from_numpy(a)
        assert repr(t.tolist()) == repr(a.tolist())
        assert t.tobytes() == a.tobytes()
        assert_same(t.ravel(), a.ravel())
        if a.size:
            assert_same(tl.tensor(a.tolist()), np.array(a.tolist()))
            index = [rng.randrange(-extent, extent) for extent in a.shape]
            flat = rng.randrange(-a.size, a.size)
            assert repr((t.item(*index), t.item(flat))) == repr((a.item(*index), a.item(flat)))
        with pytest.raises((IndexError, ValueError)):
            t.item(a.size)
