"""The everyday functions that only PyTorch has, with PyTorch as the oracle."""

import random

import numpy as np
import pytest
import torch
from support import assert_same_values, random_array, random_shape, scrambled, special_array

import tensorlib as tl

CALLS = [
    "[x.gather(dim, index)]",
    "[lib.gather(x, dim, index - 1)]",
    "x.chunk(n, dim)",
    "lib.chunk(x, n)",
    "[x.topk(n, dim, flag).values + 0]",
    "lib.topk(distinct, n, dim, largest=flag)",
    "[x.masked_fill_(mask, n)]",
    "[x.masked_fill_(mask, 1e6)]",
    "[x.nan_to_num(1.0, 2.0)]",
    "[distinct.index_add_(dim, rows, source, alpha=n)]",
]


def random_arguments(rng):
    shape, dim = random_shape(rng, 3, 5), rng.randint(-2, 1)
    rows = random_array(rng, rng.randint(1, 4), "i8") % 3
    along = dim % (len(shape) or 1)
    arrays = {
        "x": special_array(rng, shape, rng.choice(["f2", "f4", "f8", "i2", "i8"])),
        "distinct": random_array(rng, shape, "f8"),
        "index": random_array(rng, [rng.randint(1, 3) for _ in shape], "i8") % rng.randint(1, 3),
        "mask": random_array(rng, shape[rng.randint(0, 1) :], bool),
        "rows": rows,
        "source": random_array(
            rng, [len(rows) if axis == along else n for axis, n in enumerate(shape)], "f8"
        ).round(),
    }
    return arrays, {"dim": dim, "n": rng.randint(0, 4), "flag": rng.random() < 0.5}


@pytest.mark.parametrize("code", CALLS)
def test_results_and_errors_are_pytorchs(code):
    rng, results = random.Random(code), 0
    for _ in range(150):
        arrays, others = random_arguments(rng)
        ours = {name: tl.from_numpy(scrambled(rng, a)) for name, a in arrays.items()}
        theirs = {name: torch.tensor(a) for name, a in arrays.items()}
        if "index_add_" in code and arrays["distinct"].size == 0:
            continue  # PyTorch checks no index then
        try:
            expected = eval(code, {"lib": torch, **theirs, **others})
        except (RuntimeError, IndexError):
            with pytest.raises((ValueError, TypeError, IndexError, OverflowError)):
                eval(code, {"lib": tl, **ours, **others})
            for name, a in arrays.items():
                assert_same_values(ours[name], a)
            continue
        with np.errstate(invalid="ignore"):
            parts = eval(code, {"lib": tl, **ours, **others})
        for part, other in zip(parts, expected, strict=True):
            assert_same_values(part, other.numpy())
        results += 1
    assert results >= 5


def test_flushing_tiny_numbers_holds_for_exactly_the_calls_made_meanwhile():
    tiny = tl.tensor([2**-130], dtype=tl.bfloat16)
    for flushes in (True, False, True):
        torch.set_flush_denormal(flushes)
        try:
            with np.errstate(divide="ignore"):
                result = tl.log(tiny).item()
        finally:
            torch.set_flush_denormal(False)
        assert result == (-np.inf if flushes else -90)
