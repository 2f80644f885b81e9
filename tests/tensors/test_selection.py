"""Integer arrays and masks as indices; take and index_select."""

import threading
import warnings

import numpy as np
import pytest
from numpy.exceptions import AxisError, ComplexWarning
from support import (
    DTYPES,
    MIB,
    assert_same,
    random_array,
    random_shape,
    random_view,
    scrambled,
    state_of,
)

import tensorlib as tl


def random_positions(rng, shape, extent):
    dtype = rng.choice(["i8", "i8", "i4", "i1", "u2", "u8"])
    low = 0 if dtype[0] == "u" else -extent
    values = np.random.default_rng(rng.getrandbits(32)).integers(low, max(extent, 1), shape)
    return scrambled(rng, np.array(values, dtype))


def random_fancy_index(rng, shape):
    """Mostly valid. NumPy says when it is not."""
    common, items, axis = random_shape(rng, 2, 4), [], 0
    while axis < len(shape) and rng.random() < 0.9:
        kind, used = rng.choice("aaaammiss.nb"), 1
        if kind == "a":
            own = [rng.choice([n, n, 1]) for n in common[rng.randint(0, 1) :]]
            items.append(random_positions(rng, own, shape[axis]))
        elif kind == "m":
            used = rng.randint(1, len(shape) - axis)
            items.append(scrambled(rng, random_array(rng, shape[axis : axis + used], bool)))
        elif kind == "i":
            items.append(rng.randint(-shape[axis], shape[axis]))
        elif kind == "s":
            items.append(slice(rng.choice([None, 1]), None, rng.choice([None, 2, -1])))
        elif kind == ".":
            used = rng.randint(0, len(shape) - axis)
            items.append(...)
        else:
            used = 0
            items.append(None if kind == "n" else rng.choice([True, np.True_, False]))
        axis += used
    return tuple(items)


def respelled(rng, index):
    def respell(item):
        if not isinstance(item, np.ndarray):
            return item
        as_list = item.size and item.ndim
        return rng.choice([item, tl.asarray(item), item.tolist() if as_list else item])

    return tuple(map(respell, index))


def test_reading_gives_what_numpy_does(rng):
    failures = 0
    for _ in range(8000):
        a = random_view(rng, rng.choice(DTYPES))
        t, index = tl.from_numpy(a), random_fancy_index(rng, a.shape)
        try:
            expected = a[index]
        except IndexError:
            failures += 1
            with pytest.raises(IndexError):
                t[index]
            continue
        except DeprecationWarning:  # older NumPy lets a bad index pass if the result is empty
            continue
        result = t[respelled(rng, index)]
        assert_same(result, expected)
        shares = np.shares_memory(expected, a)
        assert tl.shares_memory(result, t) == shares
        assert shares or result.size == 0 or result.is_contiguous()
    assert 100 < failures < 4000


def test_writing_gives_what_numpy_does_and_the_last_write_wins(rng):
    warnings.simplefilter("ignore", ComplexWarning)
    written = 0
    for _ in range(8000):
        a = random_array(rng, random_shape(rng), rng.choice(DTYPES))
        t, index = tl.from_numpy(scrambled(rng, a)), random_fancy_index(rng, a.shape)
        try:
            places = np.arange(a.size).reshape(a.shape)[index]
        except (IndexError, DeprecationWarning):
            continue
        shape = [rng.choice([n, n, 1]) for n in places.shape[rng.randint(0, 1) :]]
        value = scrambled(rng, random_array(rng, shape, rng.choice([a.dtype, *DTYPES[:3]])))
        values = np.broadcast_to(value.astype(a.dtype), places.shape)
        for place, item in zip(np.ravel(places), values.ravel(), strict=True):
            a.flat[place] = item
        t[respelled(rng, index)] = value
        assert_same(t, a)
        written += places.size > 1
    assert written > 1000


@pytest.mark.parametrize(
    "shape", [(3_000_000,), (400_000, 3), (100_000, 33), (3000, 1100), (20, 70_000), (300, 40, 90)]
)
def test_large_selections_on_any_layout_and_thread_count(rng, threads, shape):
    generator = np.random.default_rng(0)
    a = generator.random(shape, np.float32)
    for source in (a, np.asfortranarray(a), a[::-1]):
        t = tl.from_numpy(source)
        for axis, extent in enumerate(shape):
            index = (*[slice(None)] * axis, generator.integers(-extent, extent, extent))
            expected = source[index]
            assert_same(t[index], expected)
            out = tl.empty(0, tl.float64)
            assert_same(t.take(index[-1], axis, out=out), expected.astype(np.float64))
        mask = source > rng.choice([0.01, 0.5, 0.999])
        assert_same(t[mask], source[mask])


@pytest.mark.parametrize("shape", [(500_000,), (40_000, 16), (3000, 700), (8, 300_000)])
@pytest.mark.parametrize("order", "CF")
def test_the_last_of_repeated_rows_wins_on_any_thread_count(threads, shape, order):
    generator = np.random.default_rng(0)
    rows = generator.integers(shape[0] // 2, size=shape[0])
    values = generator.random(shape, np.float32)
    expected = np.zeros(shape, np.float32)
    distinct, from_the_end = np.unique(rows[::-1], return_index=True)
    expected[distinct] = values[::-1][from_the_end]
    t = tl.from_numpy(np.zeros(shape, np.float32, order))
    t[rows] = values
    assert_same(t, expected)
    t[values > 0.5] = -1
    expected[values > 0.5] = -1
    assert_same(t, expected)


def test_the_value_and_the_index_may_be_the_target():
    t = tl.tensor([2, 0, 3, 1])
    t[t] = t
    assert t.tolist() == [0, 1, 2, 3]
    t[[1, 2, 3]] = t[:3]
    assert t.tolist() == [0, 0, 1, 2]
    flags = tl.tensor([True, False, True])
    flags[flags] = False
    assert flags.tolist() == [False] * 3


def test_a_bad_index_at_the_very_end_stops_all_writing(threads):
    t, rows = tl.zeros(500_000), np.arange(500_000)
    rows[[400_000, -1]] = 600_000, 700_000
    with pytest.raises(IndexError, match="index 600000 is out of bounds for axis 0"):
        t[rows] = 1
    assert not t.numpy().any()


def test_an_index_that_another_thread_changes_cannot_lead_outside():
    t, rows, mask = tl.ones(300_000), np.zeros(300_000, np.int64), np.zeros(300_000, bool)
    done = threading.Event()

    def spoil():
        while not done.is_set():
            for row, flag in ((2**40, True), (0, False)):
                rows.fill(row)
                mask.fill(flag)

    thread = threading.Thread(target=spoil)
    thread.start()
    try:
        for _ in range(30):
            assert t[mask].numpy().all()
            try:
                assert t[rows].numpy().all()
            except IndexError as error:
                assert str(2**40) in str(error)
    finally:
        done.set()
        thread.join()


def test_take_gives_what_numpy_does(rng):
    for _ in range(3000):
        a = random_view(rng, rng.choice(DTYPES))
        axis = rng.choice([None, *range(-a.ndim, a.ndim)])
        extent = a.size if axis is None else a.shape[axis]
        if not a.size:
            continue
        mode = rng.choice(["raise", "wrap", "clip"])
        reach = min(extent * (1 if mode == "raise" else 3), 127)
        positions = random_positions(rng, random_shape(rng, 2), reach)
        expected = a.take(positions.astype(np.int64), axis, mode=mode)
        assert_same(tl.take(a, positions, axis, mode=mode), expected)
        dtype = rng.choice([a.dtype, tl.complex128])
        out = scrambled(rng, np.zeros(expected.shape, dtype))
        out = rng.choice([out, tl.from_numpy(out), tl.empty(0, dtype)])
        assert tl.asarray(a).take(positions, axis=axis, out=out, mode=mode) is out
        assert_same(tl.asarray(out), tl.asarray(expected).to(dtype).numpy())


def test_index_select_is_pytorchs():
    t = tl.arange(6).reshape(2, 3)
    assert tl.index_select(t, 1, [2, 0]).tolist() == [[2, 0], [5, 3]]
    assert t.index_select(dim=0, index=tl.tensor(1)).tolist() == [[3, 4, 5]]
    assert t.take([True, False]).tolist() == [1, 0]
    assert t.take([], 1).shape == (2, 0)


def test_take_into_its_own_source():
    t = tl.arange(100_000)
    t.take(t.flip(0), out=t)
    assert_same(t, np.arange(100_000)[::-1])
    source = t[:]
    source.take([1, 0], out=t.resize_(0))
    assert t.tolist() == [99_998, 99_999]


@pytest.mark.parametrize("axis", [0, None])
def test_taking_from_a_view_does_not_copy_the_rest(axis):
    big = tl.broadcast_to(tl.arange(64.0), (2**40, 64))[:, :32]
    assert big.take([5, 2**39], axis).nbytes <= 512
    strided = tl.zeros(100_000, 64)[:, :32]
    before = tl.memory_stats()["peak"]
    strided.take(range(8), axis)
    assert tl.memory_stats()["peak"] - before < MIB


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        (
            "t.take([0, 6], out=empty)",
            IndexError,
            "index 6 is out of bounds for axis 0 with size 6",
        ),
        ("t.take([0, 3], 1, out=empty)", IndexError, "axis 1 with size 3"),
        ("t[:0].take([0], 0, mode='wrap')", IndexError, "size 0"),
        ("t.take([0], 2)", AxisError, "axis 2"),
        ("t.take([0.0])", TypeError, "float64"),
        ("t.take([0], dim=0)", TypeError, "NumPy's keywords"),
        ("t.take([0], mode='round')", ValueError, "'wrap'"),
        ("t.take([0, 1, 2], out=out)", ValueError, r"shape \(3,\), but .* \(2,\)"),
        ("t.take([0], out=np.zeros(0))", ValueError, "Only a tensor"),
        ("t.take([0], out=[0])", TypeError, "out must be"),
        ("t.take([0, 1], out=out.expand(2))", ValueError, "read-only"),
        ("t.take([0, 5], out=out)", RuntimeWarning, "invalid value"),
        ("t.take([0, 5], out=empty)", RuntimeWarning, "invalid value"),
        ("t.index_select(0, [[0]])", IndexError, "vector"),
        ("tl.take(indices=[0])", TypeError, "first argument"),
    ],
)
def test_a_failed_take_says_why_and_leaves_out_as_it_was(statement, error, words):
    t = tl.tensor([[1, 2, 3], [4, 5, np.nan]])
    out, empty = tl.zeros(2, tl.int32), tl.zeros(0, tl.int32)
    before = state_of(out), state_of(empty)
    with pytest.raises(error, match=words):
        exec(statement, {"np": np, "tl": tl, "t": t, "out": out, "empty": empty})
    assert (state_of(out), state_of(empty)) == before


@pytest.mark.parametrize("row", [(), (3,), (2, 40)])
@pytest.mark.parametrize("index", [[4, -1, 0, 4], [[1, 2], [2, -5]]])
def test_writing_a_few_whole_rows(row, index):
    rng = np.random.default_rng(0)
    a, index = rng.random((10, *row)), np.array(index, "i2")
    t = tl.tensor(a)
    for value in [rng.random(index.shape + row), np.array(7.0), rng.random(row)]:
        a[::-2][index] = value
        t[::-2][tl.tensor(index)] = tl.tensor(value)
        assert_same(t, a)
    t[[1, 2, 3]] = t[:3]
    a[1:4] = a[:3].copy()
    assert_same(t, a)
    with pytest.raises(IndexError, match="index 10 is out of bounds for axis 0"):
        t[[0, 10]] = tl.zeros((2, *row))
    assert_same(t, a)
