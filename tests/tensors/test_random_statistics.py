"""Seeded tests of the distributions. Each allows five standard deviations."""

import math

import numpy as np
import pytest

import tensorlib as tl

N = 1 << 19
FLOATS = ["float16", "bfloat16", "float32", "float64"]


@pytest.fixture(autouse=True)
def seeded():
    tl.manual_seed(0)


def assert_fit(counts, shares=None):
    """Pearson's chi-square, made normal by Wilson and Hilferty's cube root."""
    expected = counts.sum() * (1 / len(counts) if shares is None else shares)
    freedom = len(counts) - 1
    ratio, variance = ((counts - expected) ** 2 / expected).sum() / freedom, 2 / (9 * freedom)
    assert abs(ratio ** (1 / 3) - 1 + variance) < 5 * math.sqrt(variance)


def assert_even(values, count):
    assert_fit(np.bincount(values.astype(np.int64).ravel(), minlength=count))


def assert_uncorrelated(values):
    """At any lag, which covers neighbours, lanes, pairs and blocks."""
    power = abs(np.fft.rfft((values - values.mean()) / values.std())) ** 2
    correlations = np.fft.irfft(power)[1 : len(values) // 2] / len(values)
    assert abs(correlations).max() < 6.5 / math.sqrt(len(values))  # the greatest of many


@pytest.mark.parametrize(("dtype", "bits"), list(zip(FLOATS, [11, 8, 24, 53], strict=True)))
def test_uniform_values_fill_their_grid(dtype, bits):
    values = tl.rand(N, dtype=dtype)
    assert values.dtype == getattr(tl, dtype)
    steps = values.double().numpy() * 2.0**bits
    assert np.array_equal(steps, np.floor(steps))
    assert 0 <= steps.min() < steps.max() < 2**bits
    assert_even(steps // 2 ** (bits - 8), 256)
    assert_even(steps.astype(np.int64) % 256, 256)


@pytest.mark.parametrize("dtype", FLOATS)
def test_normal_values_have_their_moments(dtype):
    values = tl.randn(N, dtype)
    assert values.dtype == getattr(tl, dtype)
    x = values.double().numpy()
    for power, mean, variance in [
        (x, 0, 1),
        (x * x, 1, 2),
        (x * x * x, 0, 15),
        ((x * x) ** 2, 3, 96),
    ]:
        assert abs(power.mean() - mean) < 5 * math.sqrt(variance / N)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("size", "calls"), [(4 * N, 1), (31, 5000)])
def test_normal_values_have_their_shape_and_tails(dtype, size, calls):
    values = tl.concat([tl.randn(size, dtype) for _ in range(calls)]).numpy()
    edges = np.array([-np.inf, *np.linspace(-4, 4, 33), np.inf])
    shares = np.diff([math.erfc(-edge / math.sqrt(2)) / 2 for edge in edges])
    counts = np.histogram(values, edges)[0]
    assert_fit(counts, shares)
    beyond = 2 * shares[0] * len(values)
    assert abs(counts[0] + counts[-1] - beyond) < 5 * math.sqrt(beyond)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_no_value_tells_of_another(dtype):
    assert_uncorrelated(tl.rand(N // 4, dtype).double().numpy())
    normal = tl.randn(N // 4, dtype).double().numpy()
    assert_uncorrelated(normal)
    assert_uncorrelated(normal**2)


def test_calls_and_nearby_seeds_are_unrelated():
    parts = []
    for seed in range(256):
        tl.manual_seed(seed)
        parts += [tl.rand(size) for size in (16, 48, 64)]
    assert_uncorrelated(tl.concat(parts).numpy())


@pytest.mark.parametrize("high", [3, 96, 3 << 20, 3 << 30, 3 << 32, 3 << 62])
def test_integers_have_no_modulo_bias(high):
    """Taking a remainder would favour the first third, and scaling would favour every third."""
    values = tl.randint(high, size=N // 4, dtype=tl.uint64).numpy()
    assert_even(values // (high // 3), 3)
    assert_even(values % 3, 3)


@pytest.mark.parametrize(("low", "high", "dtype"), [(0, 256, "u1"), (0, 64, "i2"), (-9, 91, "i1")])
def test_narrow_integers_are_even(low, high, dtype):
    values = tl.randint(low, high, N // 4, dtype).long().numpy()
    assert_even(values - low, high - low)
    assert_uncorrelated(values)


def test_each_small_permutation_is_equally_likely():
    orders = tl.stack([tl.randperm(5) for _ in range(12_000)]).numpy()
    counts = np.unique(orders @ 5 ** np.arange(5), return_counts=True)[1]
    assert len(counts) == 120
    assert_fit(counts)


@pytest.mark.parametrize("n", [65_536, N])
def test_a_large_permutation_keeps_no_trace_of_the_order(n):
    order = tl.randperm(n).numpy()
    places = np.arange(n)
    assert_even(order * 32 // n * 32 + places * 32 // n, 1024)
    assert_even(order % 32 * 32 + places % 32, 1024)
    assert_even(order[1:] * 32 // n * 32 + order[:-1] * 32 // n, 1024)
    assert abs((np.diff(order) > 0).sum() - (n - 1) / 2) < 5 * math.sqrt((n + 1) / 12)
