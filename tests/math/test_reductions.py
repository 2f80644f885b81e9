import math
import warnings

import numpy as np
import pytest
from numpy.exceptions import AxisError
from support import (
    NUMPY_DTYPES,
    assert_same,
    random_shape,
    run_python,
    scrambled,
    special_array,
    state_of,
)

import tensorlib as tl

ROUNDED = ["sum", "prod", "mean", "var", "std"]
EXACT = ["min", "max", "argmin", "argmax", "any", "all"]
SHAPES = [(70_001,), (3, 20_000), (20_000, 3), (300, 301), (40, 2100), (900, 7, 9), (5, 1000, 2, 6)]


def random_axis(rng, name, ndim):
    several = tuple(rng.sample(range(ndim), rng.randint(0, ndim)))
    return rng.choice([None, *range(-ndim, ndim), *[several] * 2 * ("arg" not in name)])


def assert_as_good_as_numpy(name, a, **options):
    """Exact results are equal. Rounded ones are as near to a wider computation as NumPy's."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            theirs = np.asarray(getattr(np, name)(a, **options))
        except ValueError:
            with pytest.raises(ValueError, match="empty sequence|no identity"):
                getattr(tl, name)(a, **options)
            return
        ours = getattr(tl.from_numpy(a), name)(**options)
        assert (type(ours), ours.shape, ours.dtype) == (tl.Tensor, theirs.shape, theirs.dtype)
        ours = ours.numpy()
        if name in EXACT or theirs.dtype.kind not in "fc":
            np.testing.assert_array_equal(ours, theirs)
            return
        wide = a.astype("G" if a.dtype.kind == "c" else "g")
        exact = getattr(np, name)(wide, **options)
        size = {"sum": np.sum, "mean": np.mean}.get(name, lambda *_, **__: 0)(abs(wide), **options)
        eps = np.finfo(theirs.dtype).eps
        slack = 2 * eps * abs(exact) + np.finfo("f8").eps * size + np.finfo(theirs.dtype).tiny
        if name == "prod":
            slack += a.size * np.finfo("f8").eps * abs(exact)
        if name in ("var", "std"):  # the mean is rounded too
            slack += (1e-15 * abs(wide[np.isfinite(wide)]).max(initial=0)) ** (1 + (name == "var"))
        is_good = abs(ours - exact) <= abs(theirs - exact) + slack
        is_good |= (ours == theirs) | ~np.isfinite(theirs) & ~np.isfinite(ours)
        is_good |= ~np.isfinite(theirs) & (abs(ours - exact) <= slack)
        # Whether a partial sum overflows depends on the order of its terms.
        overflows = abs(wide[np.isfinite(wide)]).max(initial=0) > 1e300
        assert overflows or np.all(is_good)
        if a.dtype.kind == "f" and name != "prod" and not overflows:
            assert np.array_equal(np.isnan(ours), np.isnan(exact))


@pytest.mark.parametrize("name", ROUNDED + EXACT)
def test_small_reductions_of_any_dtype_axes_and_layout(rng, name):
    for _ in range(1000):
        a = scrambled(rng, special_array(rng, random_shape(rng), rng.choice(NUMPY_DTYPES)))
        if rng.random() < 0.1:
            a = np.broadcast_to(a, (3, *a.shape))
        axis = random_axis(rng, name, a.ndim)
        assert_as_good_as_numpy(name, a, axis=axis, keepdims=rng.random() < 0.3)


@pytest.mark.parametrize("name", ROUNDED + EXACT)
def test_large_reductions_of_any_dtype_axes_and_layout(rng, name):
    for shape in SHAPES * (3 if name in ROUNDED else 12):
        a = special_array(rng, shape, rng.choice(NUMPY_DTYPES + 4 * ["f4", "f8"]))
        a = rng.choice([a, scrambled(rng, a)])
        assert_as_good_as_numpy(name, a, axis=random_axis(rng, name, a.ndim))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i2", "i8", "?"])
def test_one_odd_element_is_found_wherever_it_lies(rng, dtype):
    for shape in SHAPES * 3:
        a = scrambled(rng, np.zeros(shape, dtype))
        for _ in range(rng.randint(1, 2)):
            a[tuple(rng.choice([0, n - 1, rng.randrange(n)]) for n in shape)] = rng.choice(
                [1, np.nan] if a.dtype.kind == "f" else [1]
            )
        for name in ("max", "argmax", "any", "sum"):
            axis = random_axis(rng, name, a.ndim)
            np.testing.assert_array_equal(getattr(tl, name)(a, axis), getattr(np, name)(a, axis))


@pytest.mark.parametrize("shape", [(1_500_000,), (1200, 1300), (500_000, 3), (60, 170, 150)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_bits_do_not_depend_on_the_thread_count(threads, shape, dtype):
    t = tl.randn(shape, dtype, generator=np.random.default_rng(0))
    cases = [(name, axis) for name in ("sum", "std", "argmin") for axis in (None, *range(t.ndim))]
    results = [getattr(t, name)(axis) for name, axis in cases]
    tl.set_num_threads(2)
    for (name, axis), result in zip(cases, results, strict=True):
        assert_same(getattr(t, name)(axis), result.numpy())
        np.testing.assert_allclose(result, getattr(t.double().numpy(), name)(axis), 1e-6, 1e-9)


def test_the_bits_do_not_depend_on_the_instruction_set():
    code = """
        t = tl.randn(700, 900, generator=np.random.default_rng(0))
        for x in (t, t.float(), t.T[::2]):
            print([f(x, axis).tobytes() for f in (tl.sum, tl.var) for axis in (None, 0, 1)])
    """
    assert run_python(code) == run_python(code, TENSORLIB_SIMD="portable")


def test_narrow_floats_are_summed_widely():
    assert tl.ones(5000, 2, tl.float16).sum(0).tolist() == [5000, 5000]
    total = tl.ones(1000, tl.bfloat16).sum()
    assert (total.item(), total.dtype) == (1000, tl.bfloat16)
    assert tl.ones(1000, tl.bfloat16).sum(where=[True] * 1000) == 1000
    assert tl.ones(5000, 2, tl.float16).sum(0, initial=0).tolist() == [5000, 5000]
    assert tl.full(70_000, 60_000, tl.float16).mean() == 60_000


@pytest.mark.parametrize("count", [256, 1023])
def test_a_small_float16_survives_large_neighbours_in_a_short_run(count):
    t = tl.zeros(count, tl.float16)
    t[0], t[16], t[32] = 60000, 2**-10, -60000
    assert float(t.sum()) == 2**-10


def test_a_mean_is_accurate_on_every_axis_and_layout():
    t = tl.full((1_000_000, 2), 255, tl.float32)
    for x, axis in [(t, 0), (t.T, 1), (t.T.contiguous(), 1), (t.T.contiguous().T, 0), (t[::-1], 0)]:
        assert (x.mean(axis).tolist(), x.std(axis).tolist()) == ([255, 255], [0, 0])
    assert tl.var(1e9 + tl.arange(4.0)) == 1.25


def test_float64_sums_keep_their_rounding_errors():
    a = np.random.default_rng(0).random((200_000, 9))
    exact = np.array([math.fsum(column) for column in a.T])
    for t, axis in [(a, 0), (np.ascontiguousarray(a.T), 1)]:
        np.testing.assert_array_max_ulp(tl.sum(t, axis).numpy(), exact, 1)
    assert tl.sum([np.finfo("f8").max, -1.5 * 2.0**971]) < np.inf


@pytest.mark.parametrize("count", [4095, 4096, 4097, 4159, 65_599, 1_000_003])
def test_float32_runs_are_summed_in_float64(count, threads):
    a = np.random.default_rng(count).integers(-1000, 1000, (3, count + 1)).astype("f4")[:, 1:]
    a[:, 0], a[:, -1] = 2.0**40, -(2.0**40)  # which would swallow the rest in float32
    assert tl.sum(a, 1).tolist() == a.astype("i8").sum(1).tolist()


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_the_first_extreme_is_found_in_whichever_block_it_lies(dtype):
    rng = np.random.default_rng(0)
    for _ in range(60):
        a = rng.integers(0, 50, rng.integers(1, 100_000)).astype(dtype)
        for value in (99, -99, 99, -99, *[np.nan] * (rng.integers(3) * (dtype != "i2"))):
            a[(rng.integers(100) * 1024 - rng.integers(2)) % len(a)] = value
        assert (tl.argmax(a).item(), tl.argmin(a).item()) == (a.argmax(), a.argmin())


def test_a_product_that_leaves_the_range_follows_numpys_order():
    assert tl.arange(3000.0).prod() == 0
    assert tl.tensor([1e200, 1e-200] * 500).prod().item() == pytest.approx(1)


def test_floating_point_errors_are_reported_only_when_they_happen(threads):
    t = tl.ones(1_000_000)
    t[5], t[9] = np.inf, np.nan
    assert (t[:9].sum().item(), t.argmax().item()) == (np.inf, 9)
    assert tl.isnan(tl.stack([t.sum(), t.mean(), t.max(), t.min()])).all()
    t[9], t[-1] = 1, -np.inf
    with pytest.warns(RuntimeWarning, match="invalid value"):
        t.sum()
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        tl.full(9, 1e38, tl.float32).sum()


def test_dtype_casts_the_elements_first(rng):
    warnings.simplefilter("ignore")
    for _ in range(1000):
        a = (np.random.default_rng(rng.getrandbits(32)).random((3, 4)) * 3).astype(
            rng.choice(NUMPY_DTYPES)
        )
        name, dtype = rng.choice(["sum", "prod", "mean"]), rng.choice(NUMPY_DTYPES)
        ours, theirs = getattr(tl, name)(a, 0, dtype), getattr(np, name)(a, 0, dtype)
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, 2e-3 if dtype == "f2" else 1e-6)


def test_numpys_other_keywords():
    a = np.arange(6.0).reshape(2, 3)
    t, out = tl.from_numpy(a), tl.empty(0, tl.float32)
    assert t.sum(0, out=out) is out
    assert out.tolist() == [3, 5, 7]
    assert t.max(1, t[:, 0]).tolist() == [2, 5]
    assert_same(t.std(1, ddof=1), a.std(1, ddof=1))
    assert_same(t.var(correction=1.5), np.var(a, correction=1.5))
    assert_same(t.mean(0, where=t > 0), a.mean(0, where=a > 0))
    assert_same(t[:0].min(0, initial=9), np.full(3, 9.0))
    assert_same(t.var(1, mean=t[:, :1]), a.var(1, mean=a[:, :1]))
    with pytest.warns(RuntimeWarning) as caught:
        assert tl.isnan(t[0, :1].var(correction=1)) and tl.isnan(t[:0].mean())
    assert any("empty slice" in str(warning.message) for warning in caught)


def test_a_wider_out_widens_the_arithmetic():
    halves, large = tl.ones(70_000, tl.float16), tl.tensor([2**62] * 3)
    assert halves.sum(out=tl.zeros((), tl.float32)) == 70_000
    assert halves.cumsum(out=tl.empty(0, tl.float32))[-1] == 70_000
    assert large.sum(out=tl.zeros(())) == large.sum(initial=0, out=tl.zeros(())) == 3.0 * 2**62
    assert tl.tensor([1, 2, 2], tl.float16).mean(out=tl.zeros(())) == 5 / 3
    assert tl.cumulative_prod([2, 3], out=tl.zeros(2, tl.uint8)).tolist() == [2, 6]


def test_the_keywords_that_numpy_computes_are_as_accurate():
    t = tl.full((1_000_000, 2), 255, tl.float32)
    assert_same(t.mean(0, where=[True, True]), np.float32([255, 255]))
    assert_same(t.sum(0, initial=0), np.float32([255e6, 255e6]))
    assert_same(t.to(tl.complex64).std(0, where=[True, True]), np.float32([0, 0]))


def test_any_nonzero_byte_is_true():
    flags = tl.tensor([0, 2, 255] * 200, tl.uint8).view(tl.bool)
    assert (flags.sum(), flags.argmax(), flags[1:3].all(), flags.max()) == (400, 1, True, True)


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("t.sum(2, out=out)", AxisError, "axis 2"),
        ("t.sum((0, -2))", ValueError, "repeated"),
        ("t.sum(0.0)", TypeError, "integer"),
        ("t.argmax((0, 1))", TypeError, "integer"),
        ("t.argmax(0, out=out)", TypeError, "out must hold integers"),
        ("t.max(dim=0)", TypeError, "NumPy's keywords"),
        ("t[:0].max(out=out)", ValueError, "no identity"),
        ("t[:0].argmin(0)", ValueError, "empty sequence"),
        ("t.sum(1, out=out)", ValueError, r"shape \(2,\)"),
        ("t.var(ddof=1, correction=1)", ValueError, "not both"),
        ("t.to('float8_e4m3fn').sum()", TypeError, "cast only"),
    ],
)
def test_a_failed_reduction_says_why_and_changes_nothing(statement, error, words):
    t, out = tl.ones(2, 3), tl.zeros(3)
    before = state_of(out)
    with pytest.raises(error, match=words):
        exec(statement, {"t": t, "out": out})
    assert state_of(out) == before


@pytest.mark.parametrize("place", [None, 0, 1023, 1024, 300_000, -1])
def test_any_and_all_find_the_one_element_that_decides(place, threads):
    flags = tl.zeros(3_000_000, tl.uint8)
    if place is not None:
        flags[place] = 7
    assert flags.any() == flags.view(bool).any() == (place is not None)
    assert (flags == 0).all() == (place is None)


@pytest.mark.parametrize("name", ["min", "max"])
def test_a_second_tensor_is_not_mistaken_for_axes(name):
    with pytest.raises(TypeError, match=rf"{name}imum\(\)"):
        getattr(tl, name)(tl.ones(2, 2), tl.tensor([0, 1]))
