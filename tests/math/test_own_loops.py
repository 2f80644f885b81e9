"""Where a loop of ours stands in for NumPy's, it gives NumPy's bits."""

import ml_dtypes
import numpy as np
import pytest
from support import NUMPY_DTYPES, assert_same, assert_same_values, scrambled, special_array

import tensorlib as tl

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype("f2"), np.dtype("f4"), np.dtype("f8"), BFLOAT16]
ORDERED = [dtype for dtype in NUMPY_DTYPES if dtype.kind in "iuf"] + [BFLOAT16]


@pytest.fixture(autouse=True)
def no_warnings():
    with np.errstate(all="ignore"):
        yield


def by_numpy(function, *operands, **options):
    """bfloat16 is computed in float32, and rounded once."""
    narrow = [getattr(x, "dtype", None) is BFLOAT16 for x in operands]
    wide = [x.astype("f4") if flag else x for x, flag in zip(operands, narrow, strict=True)]
    result = function(*wide, **options)
    return result.astype(BFLOAT16) if any(narrow) and result.dtype == "f4" else result


def samples(rng, dtype):
    for shape in [(), (5,), (3, 37), (2500,), (20_000,)]:
        a = special_array(rng, shape, dtype)
        yield a
        yield scrambled(rng, a)


def reports_of(function, x):
    reports = set()
    with np.errstate(all="call", call=lambda kind, _: reports.add(kind)):
        function(x)
    return reports


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BFLOAT16], ids=str)
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "sin", "tanh", "acos", "cosh"])
def test_every_half_when_first_computed_and_when_looked_up(name, dtype):
    a = np.arange(2**16, dtype="u2").view(dtype)
    function, expected = getattr(tl, name), by_numpy(getattr(np, name), a)
    t = tl.tensor(a)
    assert_same_values(function(t[::-3]), expected[::-3])
    assert_same_values(function(t), expected)
    assert_same_values(function(t, out=t), expected)


@pytest.mark.parametrize(
    ("name", "values", "reports"),
    [
        ("exp", [12, 1, 2], {"overflow"}),
        ("exp", [1, 2, -np.inf], set()),
        ("log", [0, 3, -1, 4], {"divide by zero", "invalid value"}),
        ("log", [3, 4], set()),
        ("log2", [5, 0, 6], {"divide by zero"}),
    ],
)
def test_a_half_that_is_looked_up_reports_its_own_errors_again(name, values, reports):
    t = tl.tensor(values, dtype="float16")
    assert [reports_of(getattr(tl, name), t) for _ in range(2)] == [reports, reports]


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BFLOAT16], ids=str)
@pytest.mark.parametrize("name", ["square", "sqrt", "floor", "ceil", "trunc", "rint"])
def test_every_half_in_one_pass(name, dtype):
    a = np.arange(2**16 + 5).astype("u2").view(dtype)
    assert_same_values(getattr(np, name)(tl.tensor(a)), by_numpy(getattr(np, name), a))


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BFLOAT16], ids=str)
@pytest.mark.parametrize(
    "name",
    ["add", "subtract", "multiply", "divide", "maximum", "minimum", "remainder", "floor_divide"],
)
def test_every_half_beside_tensors_and_numbers(name, dtype):
    bits = np.arange(2**16, dtype="u2")
    a, b = bits.view(dtype), np.random.default_rng(0).permutation(bits).view(dtype)
    for operands in [(a, b), (a, -a), (a[:-3], 0.1), (3, a[5:]), (a, 0.0), (a[::3], b[7:8])]:
        assert_same_values(getattr(tl, name)(*operands), by_numpy(getattr(np, name), *operands))
    assert_same(tl.negative(a), (bits ^ 0x8000).view(dtype))
    assert_same(tl.abs(a), (bits & 0x7FFF).view(dtype))


@pytest.mark.parametrize("dtype", ORDERED, ids=str)
@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "maximum"])
def test_short_rows_beside_a_row_a_column_and_each_other(rng, name, dtype):
    ours, theirs = getattr(tl, name), getattr(np, name)
    for columns in (3, 8, 9, 37, 512):
        a = special_array(rng, (9000 // columns, columns + 1), dtype)
        x, row, column = a[:, 1:], a[2, :-1], a[:, :1]
        for operands in [(x, row), (x, column), (column, x), (column, row), (x, a[::-1, :-1])]:
            assert_same_values(ours(*operands), by_numpy(theirs, *operands))
        if name != "divide" or dtype in FLOATS:
            t = tl.tensor(a)[:, 1:]
            assert_same_values(ours(t, column, out=t), by_numpy(theirs, x, column))


@pytest.mark.parametrize("dtype", ORDERED, ids=str)
def test_bounds_that_are_numbers(rng, dtype):
    bounds = [(0, 5), (7, 2), (1, 1)]
    if dtype.kind not in "iu":
        bounds += [(-1.3, -0.0), (-0.0, np.inf), (np.nan, 1), (0, np.nan)]
    for a in samples(rng, dtype):
        for low, high in bounds:
            ours, theirs = tl.clip(a, low, high), by_numpy(np.clip, a, low, high)
            if dtype == BFLOAT16:  # a zero that equals a bound is kept, which NumPy 2.0 does not do
                theirs = np.where(theirs == a, a, theirs)
            assert_same_values(ours, theirs)
            assert_same_values(tl.maximum(a, low), by_numpy(np.maximum, a, low))
            assert_same_values(tl.minimum(high, a), by_numpy(np.minimum, high, a))
        t = tl.from_numpy(scrambled(rng, a))
        assert_same_values(t.clip(1, 3, out=t), by_numpy(np.clip, a, 1, 3))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_round_and_nan_to_num(rng, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    for a in samples(rng, dtype):
        for decimals in (1, 3, 12, 22, 23, -1, -22):
            assert_same_values(tl.round(a, decimals), by_numpy(np.round, a, decimals))
        assert_same(tl.nan_to_num(a), by_numpy(np.nan_to_num, a, True, 0, largest, -largest))
        t = tl.from_numpy(scrambled(rng, a))
        assert tl.nan_to_num(t, False, 0.1, 7, -np.inf) is t
        assert_same(t, by_numpy(np.nan_to_num, a, True, 0.1, 7, -np.inf))


@pytest.mark.parametrize("dtype", [*NUMPY_DTYPES, BFLOAT16], ids=str)
def test_isclose_and_diff(rng, dtype):
    for a in samples(rng, dtype):
        b = np.where(special_array(rng, a.shape, "?"), a, special_array(rng, a.shape, dtype))
        for other in (b, 1, 0.5):
            options = {"rtol": rng.choice([0, 1e-5, 0.3]), "atol": rng.choice([0, 0.5, 2])}
            options["equal_nan"] = rng.random() < 0.5
            ours = tl.tensor(a).isclose(tl.tensor(b) if other is b else other, **options)
            assert_same(ours, by_numpy(np.isclose, a, other, **options))
        for n in (1, 2) if a.ndim else ():
            assert_same_values(tl.diff(a, n, 0), by_numpy(np.diff, a, n, 0))


def test_only_real_errors_are_reported():
    t = tl.tensor([np.nan, np.inf, -np.inf, 1e38] * 20, tl.float32)
    with np.errstate(all="raise"):
        for x in (t, t.bfloat16()):
            results = x.clip(0, 1), tl.sign(x), tl.maximum(x, 0), x.nan_to_num(), x.isclose(x)
            assert [float(result[2]) for result in results[:3]] == [0, -1, 0]
        with pytest.raises(FloatingPointError, match="overflow"):
            t.round(2)
        with pytest.raises(FloatingPointError, match="overflow"):
            t.bfloat16() * 100


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["exp", "log", "sqrt"])
def test_functions_over_their_whole_range(name, dtype):
    generator, limit = np.random.default_rng(0), 1.05 * np.log(np.finfo(dtype).max)
    spread = np.sort(generator.uniform(-limit, limit, 200_000))
    a = np.concatenate([spread, generator.standard_normal(200_000), np.exp(spread)]).astype(dtype)
    a[::5003] = np.nan
    t = tl.tensor(a)
    assert_same(getattr(tl, name)(t, out=t), getattr(np, name)(a))


def assert_same_with_reports(function, *arrays):
    tensors = [tl.tensor(a) for a in arrays]
    assert_same_values(function(*tensors), function(*arrays))
    assert reports_of(lambda x: function(*x), tensors) == reports_of(lambda x: function(*x), arrays)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("exponent", [3, 4, 7, 16, 17, -2, -3, 1.5, 2.5, -0.5, -15.5, 0.3, np.nan])
def test_powers_over_their_whole_range(exponent, dtype):
    generator = np.random.default_rng(0)
    wide = np.exp2(np.sort(generator.uniform(-50, 50, 100_000)))
    for a in (wide, -wide, generator.uniform(0.5, 2, 200_000), np.arange(-2000, 2000) * -1.0):
        assert_same_with_reports(lambda x: x**exponent, a.astype(dtype))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("function", [np.remainder, np.floor_divide])
def test_float_division_at_and_beside_multiples(function, dtype):
    generator, count = np.random.default_rng(0), 50_000
    signs = generator.choice([-1, 1], (2, count))
    y = (signs[0] * np.exp2(np.sort(generator.uniform(-45, 45, count)))).astype(dtype)
    for bits in (2, 20, 24, 50, 55):
        x = (signs[1] * np.floor(generator.random(count) * 2.0**bits)).astype(dtype) * y
        for beside in (x, np.nextafter(x, 0), np.nextafter(x, 2 * x), x / 3):
            assert_same_with_reports(function, beside, y)
        for number in (0.3, -2, 0):
            assert_same_with_reports(lambda x, number=number: function(x, number), x)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8"])
def test_the_first_extreme_is_found_wherever_it_lies(rng, dtype):
    for length in (32, 33, 100, 1024, 1030, 2049, 2080, 5000):
        a = np.zeros((24, length), dtype)
        for row in a:
            for value in (1, 1, -1, -1, rng.choice([0, 0, 0 if "i" in dtype else np.nan])):
                row[rng.choice([rng.randrange(length), -rng.randint(1, 32)])] = value
        assert_same(tl.argmax(a, 1), a.argmax(1))
        assert_same(tl.argmin(a, 1), a.argmin(1))


@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype("i1"), np.dtype("?")], ids=str)
def test_euclidean_norms_are_summed_in_float64(rng, dtype):
    a = (np.random.default_rng(0).standard_normal((5, 70, 90)) * 30).astype(dtype)
    result = dtype if dtype in FLOATS else np.dtype("f8")
    rtol = 4 * float(ml_dtypes.finfo(result).eps) if result != "f8" else 1e-14
    for name, options in [
        ("norm", {}),
        ("norm", {"axis": 1, "keepdims": True}),
        ("vector_norm", {"axis": -1}),
        ("vector_norm", {"axis": (0, 2), "keepdims": True}),
        ("matrix_norm", {}),
    ]:
        ours = getattr(tl.linalg, name)(rng.choice([a, scrambled(rng, a)]), **options)
        expected = getattr(np.linalg, name)(a.astype("f8"), **options)
        assert (ours.dtype, ours.shape) == (result, expected.shape)
        np.testing.assert_allclose(ours.double().numpy(), expected, rtol)


def test_a_float32_norm_does_not_overflow_on_the_way():
    assert float(tl.linalg.norm(tl.tensor([3 * 2.0**100, 4 * 2.0**100], "f4"))) == 5 * 2.0**100


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ["isnan", "isinf", "isfinite", "signbit"])
def test_floats_are_classified_into_a_result_of_any_stride(name, dtype):
    a = np.random.default_rng(0).choice([np.nan, -np.inf, -1, 2], (17, 4, 3)).astype(dtype)
    ours, theirs = getattr(tl, name), getattr(np, name)
    assert_same(ours(a[:, 3]), theirs(a[:, 3].copy()))  # short rows are walked downwards
    for step in (2, -1):
        out, expected = tl.zeros(a.size * abs(step), bool), np.zeros(a.size * abs(step), bool)
        ours(a.ravel(), out=out[::step])
        expected[::step] = theirs(a.ravel())
        assert_same(out, expected)


@pytest.mark.parametrize("dtype", ["i4", "u4", "f4", "i8", "f8"])
@pytest.mark.parametrize("step", [4, 8])
def test_negative_from_one_stride_to_another(step, dtype):
    a = np.arange(40 * step).astype(dtype)[::step]
    out = tl.zeros(80, dtype)[::2]
    tl.negative(a, out=out)
    assert_same(out.clone(), -a.copy())


def test_a_norm_reports_squares_that_underflow():
    with np.errstate(under="raise"):
        assert float(tl.linalg.norm(tl.tensor([3 * 2.0**-100, 2.0**-98], "f4"))) == 5 * 2.0**-100
        with pytest.raises(FloatingPointError, match="underflow"):
            tl.linalg.norm(tl.full(4, 1e-200))


@pytest.mark.parametrize("dtype", ["f2", "f4", BFLOAT16], ids=str)
def test_nan_to_num_warns_of_a_replacement_that_overflows(dtype):
    with np.errstate(over="warn"), pytest.warns(RuntimeWarning, match="overflow"):
        assert float(tl.nan_to_num(tl.tensor(np.nan, dtype), nan=1e300)) == np.inf


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BFLOAT16], ids=str)
def test_every_half_squared(dtype):
    a = np.arange(2**16, dtype="u2").view(dtype)
    t, expected = tl.tensor(a), by_numpy(np.square, a)
    assert_same_values(t[::-3] ** 2, expected[::-3])
    assert_same_values(tl.square(t, out=t), expected)
