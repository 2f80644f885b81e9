import asyncio
import copy
import threading
import warnings

import numpy as np
import pytest
from numpy.exceptions import ComplexWarning
from support import DTYPES, ML_DTYPES, assert_same, random_array, run_python

import tensorlib as tl

MINIFLOATS = [np.dtype("f2"), *ML_DTYPES]


def assert_same_but_for_nan_payloads(t, a):
    result = t.numpy()
    assert result.dtype == a.dtype
    is_nan = a != a
    assert np.array_equal(result != result, is_nan)
    assert result[~is_nan].tobytes() == a[~is_nan].tobytes()


def awkward_values(rng, dtype):
    """Every value of a narrow dtype; of a wide one random bits and a dense range of magnitudes."""
    if dtype.itemsize <= 2:
        count = 2 if dtype.kind == "b" else 256**dtype.itemsize
        return np.arange(count).astype(f"u{dtype.itemsize}").view(dtype)
    generator = np.random.default_rng(rng.getrandbits(32))
    bits = np.frombuffer(generator.bytes(4000 * dtype.itemsize), dtype)
    scaled = generator.standard_normal(8000) * 2.0 ** generator.integers(-28, 30, 8000)
    special = [0, -0.0, np.inf, -np.inf, np.nan, 65504, 65519.9, 65520, 448, 464, 465, 61440]
    return np.concatenate([bits, np.r_[scaled, special].astype(dtype)])


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_cast_matches_numpy(rng, source):
    warnings.simplefilter("ignore", ComplexWarning)
    with np.errstate(all="ignore"):
        values = awkward_values(rng, source)
        for target in DTYPES:
            a = values
            if target.kind in "iu" and source.kind not in "biu":  # out of range is unspecified
                real = a.astype(np.complex128).real
                a = a[(real >= np.iinfo(target).min) & (real < np.iinfo(target).max)]
            elif target.kind == "b" and source in ML_DTYPES:
                a = a[a == a]
            assert_same_but_for_nan_payloads(tl.from_numpy(a).astype(target), a.astype(target))


@pytest.mark.parametrize("target", MINIFLOATS, ids=str)
@pytest.mark.parametrize("source", [np.float32, np.float64, np.int64])
def test_values_beside_a_tie_round_once_and_ties_go_to_even(source, target):
    codes = np.arange(256**target.itemsize // 2).astype(f"u{target.itemsize}")
    with np.errstate(invalid="ignore"):
        grid = codes.view(target).astype(np.float64)
    usable = np.isfinite(grid) & ((source is not np.int64) | ((grid >= 4096) & (grid < 2.0**62)))
    codes, grid = codes[usable], grid[usable]
    ties = ((grid[:-1] + grid[1:]) / 2).astype(source)
    below, above = (
        ties + side if source is np.int64 else np.nextafter(ties, source(side * np.inf))
        for side in (-1, 1)
    )
    assert_same(tl.asarray(below, target).view(codes.dtype), codes[:-1])
    assert_same(tl.asarray(above, target).view(codes.dtype), codes[1:])
    rounds_up = np.ones_like(codes[:-1]) if target == tl.float8_e8m0fnu else codes[:-1] % 2
    assert_same(tl.asarray(ties, target).view(codes.dtype), codes[:-1] + rounds_up)


@pytest.mark.parametrize("dtype", ML_DTYPES[1:], ids=str)
def test_float8_casts_give_the_bits_of_ml_dtypes_even_for_nan(dtype):
    every = np.arange(256, dtype="u1").view(dtype)
    assert tl.asarray(every).astype("f4").tobytes() == every.astype("f4").tobytes()
    tops = np.arange(1 << 16, dtype="u4") << 16
    singles = np.concatenate([tops, tops + 1, tops - 1]).view("f4")
    with np.errstate(all="ignore"):
        for a in (singles, np.array([1e-300, -1e-300, 5e-324, 1e300, 0, -0.0])):
            assert tl.asarray(a).astype(dtype).tobytes() == a.astype(dtype).tobytes()


def test_casts_warn_as_numpys_do_even_from_worker_threads(threads):
    t = tl.zeros(2_000_000)
    t[-1] = 1e300
    for dtype, words in [("f2", "overflow"), ("f4", "overflow"), ("i4", "invalid value")]:
        with pytest.warns(RuntimeWarning, match=f"{words} encountered in cast"):
            t.astype(dtype)
        with np.errstate(all="raise"), pytest.raises(FloatingPointError):
            t.astype(dtype)
        assert t[:-1].astype(dtype)[-1] == 0  # and no stale flag is reported


def test_a_cast_that_raises_leaves_its_target_alone():
    source, target = tl.ones(100_000), tl.zeros(100_000, "f2")
    source[-1] = 1e9
    with pytest.raises(RuntimeWarning):  # warnings are errors in these tests
        target.copy_(source)
    warnings.resetwarnings()
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        target.copy_(source)
    assert not target.numpy().any()
    with warnings.catch_warnings(record=True) as caught:
        assert target.copy_(source)[-2:].tolist() == [1, np.inf]
    assert len(caught) == 1


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8", "c16"])
@pytest.mark.parametrize("mebibytes", [1, 9])
def test_large_copies_in_any_axis_order(rng, threads, dtype, mebibytes):
    """Enough for threads and bands, then for streamed transposes. The extents divide nothing."""
    count = (mebibytes << 20) // np.dtype(dtype).itemsize
    flat = np.random.default_rng(0).integers(0, 255, count, np.uint8).astype(dtype)
    for shape, axes in [
        ((1031, -1), (1, 0)),
        ((-1, 3), (1, 0)),
        ((3, -1), (1, 0)),
        ((5, 67, -1, 4), (0, 3, 1, 2)),
        ((7, -1, 33), (1, 0, 2)),
        ((-1, 9, 11), (2, 1, 0)),
    ]:
        step = -int(np.prod(shape))
        a = flat[: count // step * step].reshape(shape).transpose(axes)
        assert_same(tl.from_numpy(a).contiguous(), a)
    a = flat[: count // 1031 * 1031].reshape(1031, -1).real.T
    assert_same(tl.from_numpy(a).float(), a.astype("f4"))
    assert_same(tl.from_numpy(a)[::-1, ::2].clone(), a[::-1, ::2])
    assert_same(tl.empty((len(a), 2 * 1031), a.dtype)[::-1, ::2].copy_(a), a)
    pair = np.stack([a.T, a.T[::-1]]).transpose(0, 2, 1)
    assert_same(tl.from_numpy(pair)[[1, 0]], pair[[1, 0]])
    assert_same(tl.empty(count + 1, dtype)[1:].fill_(7), np.full(count, 7, dtype))


def test_the_portable_kernels_give_the_same_bytes():
    code = """
        import hashlib
        t = tl.arange(3 * 499 * 701).reshape(499, 701, 3)
        results = [t.astype(d).permute(2, 0, 1).contiguous() for d in ("u1", "bfloat16", "f4")]
        print(tl._core.simd, hashlib.sha256(tl.dumps(results)).hexdigest())
    """
    name, digest = run_python(code, TENSORLIB_SIMD="portable").split()
    assert name == "portable"
    assert run_python(code).split()[1] == digest


@pytest.mark.parametrize(
    "make", [tl.Tensor.clone, tl.Tensor.copy, copy.copy, copy.deepcopy, tl.tensor, tl.array]
)
def test_copies_are_contiguous_writable_and_compact(rng, make):
    a = random_array(rng, (40, 30), "f4")[::2].T
    a.flags.writeable = False
    t = make(tl.from_numpy(a))
    assert_same(t, a)
    assert (t.is_contiguous(), t.readonly, t.storage_nbytes) == (True, False, a.nbytes)
    assert not tl.shares_memory(t, a)


def test_conversions_return_the_tensor_itself_when_nothing_changes():
    names = {"float": "f4", "double": "f8", "half": "f2", "long": "i8", "int": "i4", "bool": "?"}
    for name, dtype in (names | {"bfloat16": "bfloat16"}).items():
        t = getattr(tl.ones(2, tl.uint8), name)()
        assert t.dtype == dtype
        assert (
            getattr(t, name)() is t.to(dtype) is t.astype(dtype, copy=False) is t.contiguous() is t
        )
        assert t.astype(dtype) is not t
        assert t.to(dtype, copy=True) is not t
    with pytest.raises(TypeError, match="'safe'"):
        tl.ones(2).astype("f4", casting="safe")


HIDDEN_COPIES = [
    lambda t: t.T.reshape(-1),
    lambda t: t.T.ravel(),
    lambda t: tl.asarray(t, tl.float32),
    lambda t: tl.asarray(t.numpy().astype(">f8")),
    lambda t: tl.from_dlpack(t.numpy().astype(">f8")),
    lambda t: t.flatten(1),
]


@pytest.mark.parametrize("call", HIDDEN_COPIES)
def test_the_guard_flags_hidden_copies(call):
    t = tl.ones(2, 3)
    with tl.copy_guard(), pytest.raises(tl.CopyError, match="would copy"):
        call(t)
    with tl.copy_guard("warn"), pytest.warns(tl.CopyWarning) as caught:
        assert call(t).size == 6
    assert [(w.filename, w.lineno) for w in caught] == [(__file__, call.__code__.co_firstlineno)]
    assert call(t).size == 6


def test_the_guard_lets_views_and_wanted_copies_through():
    t = tl.ones(2, 3)
    with tl.copy_guard():
        results = [t.reshape(6), t.ravel(), t.T.reshape(6, copy=True), t.T.flatten()]
        results += [tl.asarray([1] * 6, "f4"), tl.asarray(t, "f4", copy=True), t.T.contiguous()]
        results += [t.copy_(np.ones(3, ">f4")), tl.zeros_like(np.ones(6, ">f4"))]
    assert {result.size for result in results} == {6}
    with pytest.raises(ValueError, match="'raise' or 'warn'"):
        tl.copy_guard("ignore")


def test_the_guard_is_local_to_a_thread_or_task():
    t, sizes = tl.ones(2, 3).T, []

    async def guarded():
        with tl.copy_guard():
            thread = threading.Thread(target=lambda: sizes.append(t.ravel().size))
            thread.start()
            thread.join()
            await asyncio.sleep(0)

    async def free():
        sizes.append(t.ravel().size)

    async def both():
        await asyncio.gather(guarded(), free())

    asyncio.run(both())
    assert sizes == [6, 6]
