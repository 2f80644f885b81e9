"""NumPy's everyday functions, on random layouts, with NumPy as the oracle."""

import random
import warnings

import numpy as np
import pytest
from support import (
    DTYPES,
    NUMPY_DTYPES,
    assert_same,
    assert_same_values,
    random_array,
    random_shape,
    scrambled,
    special_array,
)

import tensorlib as tl

ERRORS = (ValueError, TypeError, IndexError, OverflowError)

MOVES = [
    "lib.tile(x, n if x.size else 2)",
    "lib.tile(x, counts)",
    "lib.repeat(x, n)",
    "lib.repeat(x, n * 3, axis)",
    "lib.repeat(x, counts, axis)",
    "lib.roll(x, n)",
    "lib.roll(x, -n * 5, axis)",
    "lib.roll(x, counts, (axis, 0))",
    "lib.roll(x, n, tuple(range(x.ndim or 1)))",
    "lib.tril(x, axis * n)",
    "lib.triu(x, axis * n)",
    "lib.diag(x, axis)",
    "tuple(lib.meshgrid(x, y, counts, sparse=flag, indexing=['xy', 'ij', 'no'][n % 3]))",
    "tuple(lib.meshgrid(*[x] * (n % 2)))",
    "lib.hstack([x, y])",
    "lib.vstack([x, y, x])",
    "lib.column_stack([x, y])",
    "lib.array_split(x, n, axis % (x.ndim or 1))",
    "lib.array_split(x, counts)",
    "lib.ascontiguousarray(x)",
    "lib.pad(x, abs(n))",
    "lib.pad(x, widths, constant_values=widths + 1)",
    "lib.pad(x, (1, 2), constant_values=(3, 4.5))",
    *(f"lib.pad(x, widths, {mode!r})" for mode in ("edge", "wrap", "reflect", "symmetric")),
    "lib.pad(x, widths, 'empty').shape",
    "lib.copyto(x, y), x",
    "lib.copyto(x, y, where=mask), x",
    "lib.copyto(x, lib.flip(x)[None], where=mask), x",
    "lib.put_along_axis(x, index, y, axis), x",
    "lib.put_along_axis(x, index[..., :1], 2, -1), x",
]
MATH = [
    "lib.pad(x, widths, ['maximum', 'mean', 'linear_ramp', 'no'][n % 4])",
    "lib.pad(x, widths, 'reflect', reflect_type='odd')",
    "lib.pad(x, counts, 'edge', **({'constant_values': 1} if flag else {}))",
    "lib.hstack([x, other], dtype='f4', casting='unsafe' if flag else 'safe')",
    "lib.vstack([x, other])",
    "lib.ascontiguousarray(x, 'c16')",
    "lib.copyto(x, [1, 300, 1.5, 1j, True][n % 5], 'safe' if flag else 'same_kind'), x",
    "lib.copyto(x, other, where=mask), x",
    "lib.unique(x, equal_nan=flag) + 0",
    "lib.unique(x, True, flag, True)",
    "lib.unique(index, return_inverse=flag, axis=axis)",
    "lib.bincount(index.flatten() + 1, x.flatten() if flag else None, n)",
    "lib.partition(x, n, axis)",
    "lib.partition(x, counts, None)",
    "x.partition(n, axis), x",
    "lib.argpartition(x, n, axis)",
    "x.argpartition(counts)",
    "lib.median(x)",
    "lib.median(x, axis, keepdims=flag)",
    "lib.isclose(x, other, 0.5, equal_nan=flag)",
    "lib.isclose(x, 1.0, atol=n)",
    "lib.nan_to_num(x)",
    "lib.nan_to_num(x, flag, 1, 2, -3), x",
    "lib.outer(index, x)",
    "lib.einsum('...i,...i->...', index, index, optimize=flag)",
    "lib.einsum(index, [0, 1], index, [2, 1], [2, 0], dtype='f8')",
    "lib.einsum('i...->...i', x)",
    "lib.einsum('i...->...', index)",
]


def random_arguments(rng, dtype):
    shape = random_shape(rng, 3, 5)
    make = special_array if dtype in NUMPY_DTYPES else random_array
    arrays = {
        "x": make(rng, shape, dtype),
        "y": make(rng, shape, dtype),
        "other": random_array(rng, shape, rng.choice(NUMPY_DTYPES)),
        "mask": random_array(rng, shape[rng.randint(0, 1) :], bool),
        "index": random_array(rng, shape, "i8") % 3 - 1,
        "widths": random_array(rng, (len(shape) or 1, 2), "i8") % rng.choice([3, 12]),
    }
    return arrays, {
        "n": rng.randint(-1, 4),
        "axis": rng.randint(-2, 2),
        "flag": rng.random() < 0.5,
        "counts": [rng.randint(0, 3) for _ in range(rng.randint(1, 3))],
    }


def assert_alike(ours, theirs):
    if isinstance(theirs, np.ndarray | np.generic):
        assert_same_values(ours, theirs)
    elif isinstance(theirs, tuple | list):
        assert type(ours) is type(theirs)
        for mine, expected in zip(ours, theirs, strict=True):
            assert_alike(mine, expected)
    else:
        assert ours == theirs


@pytest.mark.parametrize("code", MOVES + MATH)
def test_results_and_errors_are_numpys(code):
    rng, compiled, results = random.Random(code), compile(code, code, "eval"), 0
    for dtype in (DTYPES if code in MOVES else NUMPY_DTYPES) * 4:
        arrays, others = random_arguments(rng, dtype)
        tensors = {name: tl.from_numpy(scrambled(rng, a)) for name, a in arrays.items()}
        if "partition" in code:  # the order within each side follows the layout
            tensors["x"] = tensors["x"].clone()
        before = tensors["x"].tobytes()
        with warnings.catch_warnings(action="ignore"):
            try:
                expected = eval(compiled, {"lib": np, **arrays, **others})
            except ERRORS:
                with pytest.raises(ERRORS):
                    eval(compiled, {"lib": tl, **tensors, **others})
                assert tensors["x"].tobytes() == before
                continue
            with tl.copy_guard():
                assert_alike(eval(compiled, {"lib": tl, **tensors, **others}), expected)
        results += 1
    assert results >= 4


@pytest.mark.parametrize(
    "code",
    [
        "lib.tile(x, (2, 3))",
        "lib.tile(x, 1)",
        "lib.repeat(x, 1, 0)",
        "lib.tile(x[:, :3], 2)",
        "lib.repeat(x[:9], 70, 1)",
        "lib.repeat(x, 5)",
        "lib.repeat(x.reshape(200, 100, 3), 2, 1)",
        "lib.repeat(x, np.arange(300) % 3, 1)",
        "lib.roll(x, (5, -7), (0, 1))",
        "lib.tril(x, 9)",
        "lib.triu(x, -(10**6))",
        "lib.pad(x, 0)",
        "lib.pad(x, 0, 'mean')",
        "lib.pad(x, 310, 'reflect')",
        "lib.meshgrid(x[0], x[1])[1]",
        "lib.nan_to_num(x)",
    ],
)
def test_a_large_result_is_contiguous_and_has_memory_of_its_own(code):
    a = np.arange(60_000, dtype="f4").reshape(300, 200).T
    result = eval(code, {"lib": tl, "np": np, "x": tl.from_numpy(a)})
    assert_same(result, eval(code, {"lib": np, "np": np, "x": a}))
    assert (result.is_contiguous(), result.readonly) == (True, False)
    assert not tl.shares_memory(result, a)
    assert result.resize_(result.size + 100).ndim == 1


@pytest.mark.parametrize("shape", [(40_000, 5), (3, 900, 3), (5, 40_000)])
def test_triangles_of_long_matrices(shape, threads):
    a = np.arange(1, np.prod(shape) + 1, dtype="f4").reshape(shape)
    for k in (-39_998, -700, -1, 0, 2, 5, 39_999):
        assert_same(tl.tril(a, k=k), np.tril(a, k))
        assert_same(tl.triu(a, k=k), np.triu(a, k))


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8", "c16"])
def test_a_few_planes_are_picked_as_channels(dtype, threads):
    planes = random_array(random.Random(0), (33, 9001), dtype)
    for picks in ([4], [2, 1, 0], [5, 5, 0, -1], [*range(31)]):
        assert_same(tl.from_numpy(planes).T[:, picks], planes.T[:, picks])


def test_moves_take_64_axes():
    t = tl.arange(2).view((1,) * 63 + (2,))
    assert tl.tile(t, 2).ravel().tolist() == [0, 1, 0, 1]
    assert tl.repeat(t, 2, -1).ravel().tolist() == [0, 0, 1, 1]
    assert tl.roll(t, 1, -1).ravel().tolist() == [1, 0]


@pytest.mark.parametrize(
    "code",
    [
        "tl.unique(x)",
        "tl.partition(x, 2)",
        "tl.median(x, 1)",
        "tl.outer(x, x)",
        "tl.einsum('ij,kj', x, x)",
        "tl.pad(x, 1, 'mean')",
        "x.topk(2).values",
        "x.index_add_(0, [1, 1, 1], x)",
    ],
)
def test_bfloat16_is_computed_in_float32_and_rounded_once(code):
    x = tl.tensor(random_array(random.Random(0), (3, 4), "f4")).bfloat16()
    expected = eval(code, {"tl": tl, "x": x.float()}).bfloat16()
    assert_same(eval(code, {"tl": tl, "x": x}), expected.numpy())
    with pytest.raises(TypeError, match="float8"):
        eval(code, {"tl": tl, "x": x.to(tl.float8_e5m2)})


def test_nan_to_num_keeps_bfloat16_finite_and_its_method_never_writes():
    t = tl.tensor([np.nan, np.inf, -np.inf], tl.bfloat16)
    largest = tl.finfo(t).max
    assert t.nan_to_num(0.0).tolist() == [0, largest, -largest]
    assert tl.isnan(t[0])


def test_methods_give_what_the_functions_give():
    a = np.array([3, 1, 3, 0])
    t = tl.tensor(a)
    assert_alike(t.unique(return_counts=True), np.unique(a, return_counts=True))
    assert_same(t.bincount(minlength=6), np.bincount(a, minlength=6))
    assert_same(t.median(), np.median(a))
    assert_same(t.isclose(3), np.isclose(a, 3))
    assert_same(t.outer(t), np.outer(a, a))
    assert_same(t.diag(-1), np.diag(a, -1))
    assert t.gather(0, [3, 1]).tolist() == [0, 1]
    assert [part.tolist() for part in t.chunk(3)] == [[3, 1], [3, 0]]
    assert [part.tolist() for part in t.topk(2, largest=False)] == [[0, 1], [3, 1]]


@pytest.mark.parametrize("dtype", ["f4", "bfloat16", "float8_e5m2"])
def test_views_write_through(dtype):
    t = tl.zeros(2, 2, dtype)
    tl.einsum("ii->i", t)[...] = 1
    tl.array_split(t, 2)[0][0, 1] = 2
    t.chunk(2)[1].masked_fill_([True, False], 3)
    assert t.tolist() == [[1, 2], [3, 1]]
    assert tl.ascontiguousarray(t) is t
    assert tl.diag(t).readonly


def test_arrays_can_be_targets():
    a = np.zeros((2, 2))
    tl.copyto(a, [1, np.nan])
    tl.nan_to_num(a, copy=False, nan=2)
    tl.put_along_axis(a.T, [1], 7, None)
    tl.put_along_axis(a, [-1], 8, None)
    assert a.tolist() == [[1, 2], [7, 8]]


def test_out_is_filled_and_returned():
    t, out = tl.full((2, 2), 100, tl.int8), tl.empty(2, tl.int64)
    assert tl.einsum("ij,ij->i", t, t, out=out) is out
    assert out.tolist() == [20_000] * 2
    assert tl.gather([5, 6], 0, [1, 0], out=out).tolist() == out.tolist() == [6, 5]
    assert tl.median(t, 0, tl.empty(0, tl.float32)).dtype == tl.float32


def test_pad_takes_a_dict_of_axes_and_a_function():
    assert tl.pad([[1]], {-1: (1, 2)}).tolist() == [[0, 1, 0, 0]]
    assert tl.pad([1], 1, lambda line, widths, axis, options: line.fill(7)).tolist() == [7] * 3


@pytest.mark.parametrize("shape", [(9,), (9, 2), (9, 600), (500, 20), (9, 0)])
@pytest.mark.parametrize("count", [0, 5, 200])
def test_index_add_adds_repeats_in_order(shape, count):
    rng = random.Random(0)
    a, source = random_array(rng, shape, "f4"), random_array(rng, (count, *shape[1:]), "f4")
    index = random_array(rng, count, "u1") % shape[0] if shape[0] < 99 else np.arange(count) // 2
    t = tl.tensor(a).T
    assert t.index_add_(-1, index, source.T, alpha=2) is t
    np.add.at(a, index, source * 2)
    assert_same(t.T, a)


@pytest.mark.parametrize(
    ("code", "error", "words"),
    [
        ("t.index_add_(0, [0, 2], t)", IndexError, "index 2"),
        ("t.index_add_(0, [0, -1], t)", IndexError, "negative"),
        ("t.index_add_(0, [0], t)", ValueError, "must have shape"),
        ("t.index_add_(0, [0, 1], t.double())", TypeError, "float64"),
        ("t.index_add_(0, [0, 1], t, alpha=1j)", TypeError, "complex"),
        ("t.index_add_(0, [1, 1], t * 60000)", RuntimeWarning, "overflow"),
        ("t.masked_fill_([1, 0], 2)", TypeError, "bool"),
        ("t.masked_fill_([True] * 3, 2)", ValueError, "broadcast"),
        ("t.masked_fill_(t > 0, [2, 3])", ValueError, "one value"),
        ("t.masked_fill_(t > 0, -1e9)", OverflowError, "float16"),
        ("tl.put_along_axis(t, [[0], [2]], 5, 1)", IndexError, "index 2"),
        ("tl.put_along_axis(t.T, [0, 4], 5, None)", IndexError, "index 4"),
        ("tl.copyto(t, [1j, 2])", TypeError, "same_kind"),
        ("tl.copyto([1], t)", TypeError, "not to a list"),
        ("tl.copyto(t.expand(2, 2, 2), 0)", ValueError, "read-only"),
        ("tl.einsum('ij,jk', t, t.double(), out=t)", TypeError, "safe"),
        ("t.partition(2)", ValueError, "out of bounds"),
        ("t.gather(0, [0])", ValueError, "as many axes"),
        ("t.topk(3)", ValueError, "cannot take 3"),
        ("t.chunk(0)", ValueError, "at least 1"),
        ("tl.pad(t, -1)", ValueError, "negative"),
        ("tl.pad(t, 1.5)", TypeError, "integers"),
        ("tl.pad(t, [1, 2, 3])", ValueError, "a pair for each"),
        ("tl.pad(t.to('u1'), 1, constant_values=(0, -1))", OverflowError, "-1"),
        ("tl.tile(t, 2**62)", (ValueError, OverflowError, MemoryError), None),
        ("tl.bincount([2**63 - 1])", ValueError, "too large"),
    ],
)
def test_an_error_names_its_cause_and_changes_nothing(code, error, words):
    t = tl.ones(2, 2, tl.float16)
    with pytest.raises(error, match=words):
        eval(code, {"tl": tl, "t": t})
    assert (t == 1).all()


@pytest.mark.parametrize("values", [[-1, 2], [-1, 2**40], [-1, 2**62]])
def test_bincount_blames_a_negative_value_beside_any_other(values):
    with pytest.raises(ValueError, match="negative"):
        tl.bincount(values)
