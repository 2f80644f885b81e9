"""The functions of the standard that NumPy computes for us, and the standard's own demands."""

import inspect
import math
import pickle

import array_api_strict as strict
import numpy as np
import pytest
from support import (
    DTYPES,
    NUMPY_DTYPES,
    assert_same,
    assert_same_values,
    random_array,
    random_shape,
    run_python,
    scrambled,
    special_array,
)

import tensorlib as tl

OF_STRICT_ALONE = {"Device", "ArrayAPIStrictFlags"} | {n for n in strict.__all__ if "strict" in n}


def assert_accepts_the_standards_calls(ours, theirs):
    mine = list(inspect.signature(ours).parameters.values())
    for place, wanted in enumerate(inspect.signature(theirs).parameters.values()):
        if wanted.kind is wanted.KEYWORD_ONLY:
            (own,) = (p for p in mine if p.name == wanted.name)
            assert own.kind in (own.KEYWORD_ONLY, own.POSITIONAL_OR_KEYWORD)
        elif wanted.kind is wanted.POSITIONAL_ONLY:
            own = mine[place]
            assert own.kind in (own.POSITIONAL_ONLY, own.POSITIONAL_OR_KEYWORD)
        else:
            own = mine[place]
            assert own.kind is wanted.kind
            assert own.name == wanted.name or own.kind is own.VAR_POSITIONAL
        if wanted.default is not wanted.empty and "Undef" not in repr(wanted.default):
            assert own.default == wanted.default


def namespaces():
    yield tl, strict, set(strict.__all__) - OF_STRICT_ALONE
    yield tl.linalg, strict.linalg, {*strict.linalg.__all__, "eig", "eigvals"}
    yield tl.fft, strict.fft, set(strict.fft.__all__)


@pytest.mark.parametrize(
    ("ours", "theirs", "name"),
    [(ours, theirs, name) for ours, theirs, names in namespaces() for name in sorted(names)],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_we_have_each_name_with_the_standards_signature(ours, theirs, name):
    assert name in ours.__all__
    member = getattr(ours, name)
    if inspect.isfunction(getattr(theirs, name)):
        assert member.__doc__
        assert pickle.loads(pickle.dumps(member)) is member
        assert_accepts_the_standards_calls(member, getattr(theirs, name))


def test_tensors_have_the_standards_members():
    model, t = strict.ones(1), tl.ones(1)
    members = {n for n in vars(type(model)) if not n.startswith("_") or n.endswith("__")}
    python_details = {"__annotations__", "__slots__", "__weakref__", "__buffer__"}
    python_details |= {"__firstlineno__", "__static_attributes__", "__annotate_func__"}
    assert members - python_details - set(dir(t)) == set()
    for name in ("to_device", "__array_namespace__", "__dlpack__"):
        assert_accepts_the_standards_calls(getattr(t, name), getattr(model, name))
    assert t.__array_namespace__() is t.__array_namespace__(api_version="2023.12") is tl
    assert t.to_device(t.device) is t
    assert tl.__array_api_version__ == "2025.12"
    for bad in (lambda: t.to_device("cuda"), lambda: t.__array_namespace__(api_version="1")):
        with pytest.raises(ValueError, match="not '"):
            bad()


def test_inspection():
    info, model = tl.__array_namespace_info__(), strict.__array_namespace_info__()
    assert info.capabilities() == model.capabilities()
    assert info.devices() == (info.default_device(),) == ("cpu",)
    assert info.default_dtypes().keys() == model.default_dtypes().keys()
    assert info.default_dtypes()["real floating"] == tl.ones(1).dtype
    for kind in (None, "bool", "integral", "numeric", ("real floating", "unsigned integer")):
        assert info.dtypes(kind=kind) == {n: getattr(tl, n) for n in model.dtypes(kind=kind)}


def test_questions_about_dtypes():
    for a in NUMPY_DTYPES:
        for b in [*NUMPY_DTYPES, 1, 1.0, 1j]:
            assert tl.result_type(tl.ones(1, a), b) == np.result_type(a, b)
        assert [tl.can_cast(a, b) for b in DTYPES] == [np.can_cast(a, b) for b in DTYPES]
    assert tl.isdtype(tl.bfloat16, ("bool", "real floating"))
    assert not tl.isdtype(tl.bfloat16, tl.float16)
    info = tl.finfo(tl.ones(1, tl.complex64))
    assert (info.bits, info.dtype, info.eps, info.nmant) == (32, tl.float32, 2**-23, 23)
    assert {type(x) for x in (info.eps, info.min, info.max, info.smallest_normal)} == {float}
    assert (tl.finfo("bfloat16").eps, tl.iinfo(tl.ones(1, tl.int8)).min) == (2**-7, -128)
    t = tl.ones(2)
    assert tl.astype(t, tl.float64, copy=False) is t is not tl.astype(t, tl.float64, device="cpu")


def outcome(code, xp, **names):
    try:
        with np.errstate(all="ignore"):
            return eval(code, {"xp": xp, **names})
    except (TypeError, ValueError, IndexError) as error:
        return error


def assert_same_outcome(ours, theirs, compare):
    if isinstance(theirs, Exception):
        assert isinstance(ours, TypeError | ValueError | IndexError)
    elif isinstance(theirs, tuple | list):
        assert getattr(ours, "_fields", None) == getattr(theirs, "_fields", None)
        for mine, other in zip(ours, theirs, strict=True):
            compare(mine, other)
    elif isinstance(theirs, bool):
        assert ours is theirs
    else:
        compare(ours, theirs)


ON_ANY_SHAPE = [
    "xp.reshape(x, (-1, 2)); xp.squeeze(x); xp.squeeze(x, axis); xp.flip(x, axis=axis); xp.flip(x)",
    "xp.permute_dims(x, range(x.ndim)[::-1]); xp.transpose(x); xp.matrix_transpose(x)",
    "xp.broadcast_arrays(x, y, 1); xp.roll(x, n); xp.roll(x, n, axis=axis); xp.tile(x, (2, 1))",
    "xp.repeat(x, 2, axis=axis); xp.repeat(x, [1, 0, 2]); xp.real(x); xp.imag(x)",
    "xp.tril(x, k=n); xp.triu(x, k=n); xp.meshgrid(x, y); xp.meshgrid(x, y, x, indexing='ij')",
    "xp.take_along_axis(x[..., None], xp.argsort(y[..., None], axis, stable=True), axis)",
    "xp.nonzero(x); xp.count_nonzero(x[None], axis=axis, keepdims=True); xp.count_nonzero(x)",
    "xp.sort(x, axis, stable=True); xp.sort(x, None, stable=True); xp.argsort(x, stable=True)",
    "xp.searchsorted(xp.sort(x, None), y, side='right'); xp.isin(x, y); xp.isin(x, 2, invert=True)",
    "xp.unique_all(x); xp.unique_inverse(x); xp.unique_counts(x).counts",
    "xp.cumsum(x); xp.cumprod(x, axis); x.cumsum(axis, 'c16'); xp.cumulative_sum(x)",
    "xp.cumulative_sum(x, axis=axis, include_initial=True); xp.cumulative_prod(x, axis=axis)",
    "xp.diff(x, axis=axis); xp.diff(x, n=2, prepend=y, append=1); xp.diff(x, 0, prepend=1)",
    "x @ y.T; xp.matmul(x.T, y); x.dot(y.T); xp.vecdot(x, y); xp.tensordot(x, y, axes=x.ndim)",
    "xp.array_equal(x, y); xp.array_equal(x, x, True); xp.allclose(x, x); xp.allclose(x, y)",
    "xp.fft.fft(x); xp.fft.ifft(x, n=4, axis=axis); xp.fft.rfft(x, norm='ortho'); xp.fft.irfft(x)",
    "xp.fft.hfft(x); xp.fft.ihfft(x); xp.fft.fftn(x[None]); xp.fft.ifftn(x, axes=[axis])",
    "xp.fft.rfftn(x, s=[3], axes=[0]); xp.fft.irfftn(x[None])",
    "xp.fft.fftshift(x, axes=axis); xp.fft.ifftshift(x[None])",
    "xp.linalg.vector_norm(x, axis=axis, ord=1); xp.linalg.norm(x, 1); xp.linalg.cross(x, y)",
    "xp.linalg.outer(x, y); xp.linalg.diagonal(x, offset=n)",
]


@pytest.mark.filterwarnings("ignore:numpy.dot received arrays:DeprecationWarning")
@pytest.mark.parametrize("code", "; ".join(ON_ANY_SHAPE).split("; "))
def test_any_dtype_layout_and_values_give_what_numpy_does(rng, code):
    successes = 0
    for _ in range(150):
        shape, dtype = random_shape(rng, 3, 3), rng.choice(NUMPY_DTYPES)
        x, y = (scrambled(rng, special_array(rng, shape, dtype)) for _ in range(2))
        options = {"axis": rng.randint(-2, 1), "n": rng.randint(-2, 2)}
        theirs = outcome(code, np, x=x, y=y, **options)
        ours = outcome(code, tl, x=tl.from_numpy(x), y=tl.from_numpy(y), **options)
        if x.ndim or not (isinstance(theirs, Exception) or isinstance(ours, Exception)):
            assert_same_outcome(ours, theirs, assert_same_values)
        successes += not isinstance(theirs, Exception)
    assert successes


ON_MATRICES = """cholesky(p); cholesky(p, upper=True); det(x); eigh(p); eigvalsh(p); inv(p)
matrix_norm(x, ord=1); matrix_power(p, -2); matrix_rank(x); matrix_rank(x, rtol=0.5); qr(x)
pinv(x, rtol=None); qr(x, mode='complete'); slogdet(x); solve(p, x); svd(x, full_matrices=False)
svdvals(x); svd(x, compute_uv=False); trace(x.real.astype('i1'), offset=1); inv(x * 0)
det(x[..., :1, :])"""


@pytest.mark.parametrize("code", ON_MATRICES.replace("\n", "; ").split("; "))
@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "i8"])
def test_linear_algebra_gives_what_numpy_does(rng, code, dtype):
    for stack in [(), (2,), (0,)]:
        x = scrambled(rng, random_array(rng, (*stack, 3, 3), dtype))
        p = x @ x.mT.conj() + 1000 * np.eye(3, dtype=dtype)
        ours = outcome("xp.linalg." + code, tl, x=tl.from_numpy(x), p=tl.from_numpy(p))
        assert_same_outcome(ours, outcome("xp.linalg." + code, np, x=x, p=p), assert_same)


def test_what_the_standard_asks_beyond_numpy():
    t = tl.tensor([1.0, 0.0, -0.0, 1.0, math.nan])
    assert_same(tl.sort(t, descending=True), [math.nan, 1.0, 1.0, 0.0, -0.0])
    assert tl.argsort(t, descending=True).tolist() == [4, 0, 3, 1, 2]
    assert len(tl.unique_values([1, math.nan, math.nan, 1])) == 3
    assert tl.repeat([7, 8], tl.tensor([2, 1], tl.uint64)).tolist() == [7, 7, 8]
    assert tl.searchsorted([3, 1], 2, sorter=[-1, 0]) == 1
    assert tl.searchsorted(tl.tensor([0.1, 0.7], tl.float32), 0.7) == 1
    assert tl.searchsorted(tl.tensor([2**62, 2**62 + 1], tl.uint64), 2**62 + 1) == 1
    assert [tl.searchsorted(tl.ones(2, tl.uint8), x) for x in (-1, 300)] == [0, 2]
    assert tl.fft.fftfreq(4, dtype=tl.float32).dtype == tl.float32
    assert_same(tl.fft.rfftfreq(5, d=0.1), np.fft.rfftfreq(5, 0.1))
    values, vectors = tl.linalg.eig(tl.eye(2, dtype=tl.float32))
    assert (values.tolist(), vectors.dtype) == ([1, 1], tl.complex64)
    assert tl.linalg.eigvals([[0, 2], [2, 0]]).dtype == tl.complex128
    assert tl.broadcast_shapes((2, 1), (0,), ()) == (2, 0)
    assert tl.round([1, 2]).dtype == tl.floor([1, 2]).dtype == tl.int64
    with pytest.raises(ValueError, match="cannot be broadcast"):
        tl.broadcast_shapes((2,), (3,))


def test_results_are_ordinary_tensors_of_their_own():
    t = tl.arange(6.0).reshape(2, 3).T
    results = [tl.sort(t), tl.diff(t, 0), tl.tile(t, 1), tl.roll(t, 0), t @ t.T, tl.clip(t)]
    results += [tl.linalg.matrix_power(t[:2], 1), *tl.meshgrid(t[0], t[1]), *tl.nonzero(t)]
    for result in results:
        assert result.is_contiguous()
        assert not tl.shares_memory(result, t)
        values = result.flatten().tolist()
        assert result.resize_(500)[: len(values)].tolist() == values


def test_bfloat16_is_computed_in_float32_and_float8_is_only_moved():
    t = tl.ones(600, tl.bfloat16)
    for result in (t @ t, t.cumsum()[-1], tl.cumulative_sum(t.float(), dtype="bfloat16")[-1]):
        assert (result.item(), result.dtype) == (600, tl.bfloat16)
    assert tl.sort(t).dtype == tl.linalg.inv(t[:1, None]).dtype == tl.bfloat16
    assert (t @ t.float()).dtype == t.cumsum(dtype=tl.float32).dtype == tl.float32
    for dtype in (tl.float8_e4m3fn, tl.float8_e5m2):
        assert tl.roll(t.to(dtype), 1).dtype == dtype
        with pytest.raises(TypeError, match="cast only"):
            tl.sort(t.to(dtype))


def test_out_on_products_and_running_sums():
    t, out = tl.ones(2, 2), tl.empty(0, tl.float32)
    assert tl.matmul(t, t, out=out) is t.cumsum(0, out=out) is out
    assert out.tolist() == [[1, 1], [2, 2]]
    assert tl.fft.irfft(t, out=out).tolist() == [[1, 0], [1, 0]]
    assert tl.matmul([[1], [2]], [[1, 1]], out, dtype="i2").tolist() == [[1, 1], [2, 2]]
    alias = t
    t @= out
    assert (t is alias, t.tolist()) == (True, [[3, 3], [3, 3]])


def test_importing_loads_no_more_than_it_must():
    code = """
        heavy = {"numpy.random", "numpy.fft", "ml_dtypes", "tensorlib._math", "concurrent.futures"}
        print(sorted(heavy & sys.modules.keys()), all(hasattr(tl, name) for name in tl.__all__))
    """
    assert run_python(code) == "[] True"


def test_where_takes_out():
    out = tl.empty(0)
    assert tl.where([True, False], 1.0, [5, 6], out=out) is out
    assert out.tolist() == [1, 6]
    with pytest.raises(ValueError, match="only with x1 and x2"):
        tl.where([True], out=out)


@pytest.mark.parametrize(
    ("name", "words"),
    [("nanmean", "numpy.nanmean takes tensors"), ("convert", "a command"), ("zero", "'zero'$")],
)
def test_a_missing_name_says_what_works(name, words):
    with pytest.raises(AttributeError, match=words):
        getattr(tl, name)
