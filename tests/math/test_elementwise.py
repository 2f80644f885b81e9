import operator

import numpy as np
import pytest
from support import (
    NUMPY_DTYPES,
    assert_same,
    assert_same_values,
    random_shape,
    run_python,
    scrambled,
    special_array,
    state_of,
)

import tensorlib as tl
from tensorlib import _core

UFUNCS = {ours: getattr(np, theirs) for theirs, ours in _core.names_of_ufuncs.items()}
del UFUNCS["rint"]
NUMBERS = [True, 0, 2, -1, 3, 300, -(2**40), 2**63, 2**70, 0.5, -0.0, 1e300, np.nan, 1.5 - 2j]
NUMBERS += [np.float32(0.1), np.float64(2), np.int8(3)]
OPERATORS = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne"


def outcome(function, *operands, **options):
    """The result or the exception, and the floating-point errors that were reported."""
    reported = set()
    with np.errstate(all="call", call=lambda kind, flags: reported.add(kind)):
        try:
            return function(*operands, **options), reported
        except (TypeError, ValueError, OverflowError) as error:
            return error, None


def assert_same_outcome(ours, theirs, compare=assert_same_values):
    if isinstance(theirs[0], Exception):
        kinds = (TypeError, ValueError, OverflowError)
        assert isinstance(ours[0], next(kind for kind in kinds if isinstance(theirs[0], kind)))
    else:
        compare(ours[0], theirs[0])


def assert_close(t, a):
    """NumPy's loops for strided and contiguous operands may differ in their last bits."""
    a = np.asarray(a)
    assert (t.shape, t.dtype) == (a.shape, a.dtype)
    assert t.is_contiguous()
    if a.dtype.kind not in "fc":
        assert_same(t, a)
        return
    with np.errstate(all="ignore"):
        is_moderate = (abs(a) < 1e30) & (abs(a) > 1e-30) if a.dtype.kind == "c" else ...
        rtol = 8 * float(np.finfo(a.dtype).eps)
        np.testing.assert_allclose(t.numpy()[is_moderate], a[is_moderate], rtol, atol=1e-37)


def as_tensors(operands):
    return [tl.from_numpy(x) if isinstance(x, np.ndarray) else x for x in operands]


@pytest.mark.parametrize("name", UFUNCS)
def test_contiguous_operands_give_numpys_bits_and_warnings(rng, name):
    for dtype in NUMPY_DTYPES:
        for size in (1, 7, 64, 1001, 9000):
            arrays = [special_array(rng, (size,), dtype) for _ in range(UFUNCS[name].nin)]
            ours, theirs = outcome(getattr(tl, name), *arrays), outcome(UFUNCS[name], *arrays)
            assert_same_outcome(ours, theirs, assert_same_values if dtype == "f2" else assert_same)
            assert ours[1] == theirs[1]


@pytest.mark.parametrize("name", UFUNCS)
def test_any_dtypes_layouts_and_numbers_give_what_numpy_does(rng, name):
    for _ in range(60 * UFUNCS[name].nin ** 2):
        shape, operands = random_shape(rng), []
        for _ in range(UFUNCS[name].nin):
            own = tuple(rng.choice([n, n, 1]) for n in shape[rng.randint(0, 1) :])
            array = scrambled(rng, special_array(rng, own, rng.choice(NUMPY_DTYPES)))
            operands.append(rng.choice([array, array, rng.choice(NUMBERS)]))
        if not any(isinstance(x, np.ndarray) for x in operands):
            continue
        ours = outcome(getattr(tl, name), *as_tensors(operands))
        theirs = outcome(UFUNCS[name], *operands)
        if not ("logical" in name and isinstance(theirs[0], OverflowError)):  # 2**70 is just true
            assert_same_outcome(ours, theirs, assert_close)


@pytest.mark.parametrize("name", OPERATORS.split())
def test_operators_plain_reflected_and_in_place(rng, name):
    plain, in_place = getattr(operator, name), getattr(operator, "i" + name.strip("_"), None)
    for _ in range(400):
        a = special_array(rng, (3, 5), rng.choice(NUMPY_DTYPES))
        other = special_array(rng, (5,), rng.choice(NUMPY_DTYPES))
        other = rng.choice([other, rng.choice(NUMBERS), [1, 2, 3, 4, 5]])
        t, u = tl.tensor(a), *as_tensors([other])
        assert_same_outcome(outcome(plain, t, u), outcome(plain, a, other), assert_close)
        assert_same_outcome(outcome(plain, u, t), outcome(plain, other, a), assert_close)
        if in_place:
            before = state_of(t)
            ours = outcome(in_place, t, u)
            assert_same_outcome(ours, outcome(in_place, a, other), assert_close)
            assert ours[0] is t or state_of(t) == before


def test_the_remaining_operators():
    t = tl.tensor([-7, 2])
    assert [x.tolist() for x in (-t, +t, abs(t), ~t)] == [[7, -2], [-7, 2], [7, 2], [6, -3]]
    assert [x.tolist() for x in (*divmod(t, 2), *divmod(9, t))] == [
        [-4, 1],
        [1, 0],
        [-2, 4],
        [-5, 1],
    ]
    assert (2 in t, 3 in t, "2" in t) == (True, False, False)
    assert (tl.add(1, 2.5).item(), tl.less(2**70, 1).item()) == (3.5, False)


@pytest.mark.parametrize("shape", [(2_300_000,), (1500, 1500), (700_000, 3), (9, 500, 501)])
def test_large_operands_on_any_layout_and_thread_count(rng, threads, shape):
    a, b = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    t = tl.from_numpy(a)
    assert_same(tl.exp(t), np.exp(a))
    for other in (b, np.asfortranarray(b), b[0], b[..., :1], scrambled(rng, b.astype("i2"))):
        assert_same(t - other, a - other)
        assert_same(tl.less(other, t), other < a)
        assert_same(tl.where(t > 0, other, t), np.where(a > 0, other, a))
    out = tl.from_numpy(np.empty(shape, order="F"))
    assert_same(tl.multiply(t, b, out=out), (a * b).astype("f8"))


@pytest.mark.parametrize("side", [6, 400])
def test_overlapping_operands_act_as_if_copied_first(rng, threads, side):
    def random_window(size):
        top, left, step = (
            rng.randint(0, side - size),
            rng.randint(0, side - size),
            rng.choice([1, -1]),
        )
        flips = rng.random() < 0.5
        return lambda x: (x.T if flips else x)[top : top + size, left : left + size][::step]

    for _ in range(2400 // side):
        a, size = np.arange(side * side).reshape(side, side), rng.choice([side, side - 1, 2])
        t = tl.tensor(a)
        x, y, out = (random_window(n) for n in (size, rng.choice([size, 1]), size))
        out(a)[...] = x(a) - y(a)
        tl.subtract(x(t), y(t), out=out(t))
        assert_same(t, a)


def test_one_wide_element_may_lie_under_a_narrow_result():
    x = tl.tensor([5])
    assert tl.less(tl.full(8, 3), x, out=x.view(tl.bool)).all()


def test_an_overflow_in_the_cast_to_out_is_reported_wherever_it_is():
    with pytest.warns(RuntimeWarning, match="overflow"):
        tl.maximum([1e300] + [1] * 5000, 0, out=tl.empty(0, tl.float32))


def test_subtracting_the_first_column_in_place():
    x = tl.tensor([[1, 2, 3], [4, 5, 6]])
    x -= x[:, :1]
    assert x.tolist() == [[0, 1, 2], [0, 1, 2]]
    flat = tl.arange(5)
    flat[1:] += flat[:-1]
    assert flat.tolist() == [0, 1, 3, 5, 7]


@pytest.mark.parametrize("name", sorted(UFUNCS.keys() - {"nextafter"}))
def test_bfloat16_computes_in_float32_and_rounds_once(rng, name):
    arrays = [special_array(rng, (500,), tl.bfloat16) for _ in range(UFUNCS[name].nin)]
    expected, _ = outcome(UFUNCS[name], *(a.astype("f4") for a in arrays))
    if getattr(expected, "dtype", None) == "f4":
        expected, _ = outcome(expected.astype, tl.bfloat16)
    assert_same_outcome(outcome(getattr(tl, name), *arrays), (expected, None))


def test_bfloat16_promotes_as_in_add_and_stays_itself_beside_a_number():
    a = np.array([1, 0.1], tl.bfloat16)
    t = tl.from_numpy(a)
    for dtype in NUMPY_DTYPES:
        other = np.ones(2, dtype)
        assert (t * other).dtype == tl.result_type(t, other) == np.add(a, other).dtype
        assert tl.where([True, False], other, t).dtype == np.add(a, other).dtype
    assert (t * 2).dtype == (t**0.3).dtype == tl.result_type(t, 1.5) == tl.bfloat16
    assert (t * 1j).dtype == tl.result_type(t, 1j) == tl.complex64
    assert (t[0] + 0.00391).item() == 1 + 2**-7  # rounding the number first would give 1
    assert (t == 0.1).tolist() == [False, True]
    assert tl.nextafter(t, t + 1)[0].item() == 1 + 2**-7
    assert tl.divide(t, 3, out=tl.empty(2))[0].item() == (t / 3)[0].item()


@pytest.mark.parametrize("size", [3, 1_000_000])
def test_errstate_holds_for_what_any_thread_computes(threads, size):
    t = tl.ones(size)
    t[-1] = 0
    for _ in range(5):
        with pytest.warns(RuntimeWarning, match="divide by zero encountered in log"):
            tl.log(t)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        1 / t
    with np.errstate(all="ignore"):
        assert tl.isnan(t / t)[-1]
    assert (t + 1)[-1] == 1  # and no flag is left over


def test_where_clip_and_round_give_what_numpy_does(rng):
    for _ in range(1500):
        shape = random_shape(rng, 3)
        a, b, c = (special_array(rng, shape, rng.choice(NUMPY_DTYPES)) for _ in range(3))
        t, number = tl.from_numpy(scrambled(rng, a)), rng.choice([None, 1, 2.5, -300, 300])
        for ours, theirs, rest in [
            (tl.where, np.where, (b, rng.choice([c, 1, 2.5]))),
            (tl.clip, np.clip, rng.choice([(b, c), (number, c), (0, number)])),
            (tl.round, np.round, (rng.choice([0, 0, 1, -1]),)),
        ]:
            assert_same_outcome(outcome(ours, t, *rest), outcome(theirs, a, *rest), assert_close)
    assert tl.tensor([1, 5]).clip(max=3).tolist() == tl.clip([1, 5], a_max=3).tolist() == [1, 3]
    assert tl.tensor([0.5, 1.5, 1.26]).round().tolist() == [0, 2, 1]
    assert (tl.where([1, 0], 1, 2.5).tolist(), tl.where([0, 3])[0].tolist()) == ([1, 2.5], [1])


def test_out_is_filled_or_resized_and_returned():
    t, out, array = tl.arange(3), tl.empty(0, tl.float32), np.zeros(3)
    assert tl.add(t, 1, out=out) is out
    assert tl.negative(t, array) is array
    assert (out.tolist(), array.tolist()) == ([1, 2, 3], [0, -1, -2])
    assert tl.add(t, 1, out=out, where=t > 1, dtype=tl.int8) is out
    assert tl.add(t, 1, dtype="bfloat16", casting="unsafe").dtype == tl.bfloat16
    assert tl.clip(t, 1, 1, out=tl.empty(0), dtype=float).tolist() == [1, 1, 1]
    source = out[:]
    assert tl.add(source[::-1], [[0], [1]], out=out.resize_(0)).tolist() == [[3, 2, 1], [4, 3, 2]]


def test_a_0d_result_acts_as_a_numpy_scalar():
    total = kept = tl.arange(4).sum() + 1
    total /= 2
    assert (total.item(), kept.item()) == (3.5, 7)
    assert [0] * kept == kept * [0] == [0] * 7
    taken = tl.arange(3).take(1)
    taken += 0.5
    kept[...] = 1
    assert kept == 1


def test_operators_decline_what_they_do_not_know():
    class Other:
        def __radd__(self, t):
            return "reflected"

    t = tl.tensor([-1, 2])
    for unknown in ("text", None, {}, ["text"], np.array(["text"])):
        assert t.__add__(unknown) is t.__eq__(unknown) is t.__matmul__(unknown) is NotImplemented
    assert t + Other() == "reflected"
    assert (t + np.ma.masked_equal([1, 2], 2)).mask.tolist() == [False, True]


def test_in_place_with_a_mapped_array_stays_in_place():
    t = alias = tl.ones(2)
    t += np.memmap("values", "f8", "w+", shape=2)
    assert t is alias


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("t + t.T", ValueError, r"shapes \(2, 3\) \(3, 2\)"),
        ("tl.add(t, t.T, out=empty)", ValueError, "broadcast"),
        ("t[0] += t", ValueError, r"\+=: the result has shape \(2, 3\), but .* \(3,\)"),
        ("empty += tl.ones(3, 1, tl.int8)", ValueError, r"shape \(3, 0\)"),
        ("tl.add(1, t[0], out=t)", ValueError, "shape"),
        ("t /= 2", TypeError, "cannot cast float64 to int8"),
        ("tl.sqrt(t, out=empty)", TypeError, "cannot cast float16 to int8"),
        ("t += 200", OverflowError, "200"),
        ("t **= [2, 2, -1]", ValueError, "negative integer powers"),
        ("tl.pow(t, [1, 0, -1], t, dtype='i1')", ValueError, "negative integer powers"),
        ("tl.abs(t.to('float8_e5m2'), where=True)", TypeError, "cast only"),
        ("t **= -1", ValueError, "negative integer powers"),
        ("u = t.expand(2, 2, 3); u += 1", ValueError, "read-only"),
        ("t.bool() - t.bool()", TypeError, "boolean subtract"),
        ("t.float() & 1", TypeError, "bitwise_and"),
        ("t.to('float8_e5m2') + 1", TypeError, "cast only"),
        ("t + object()", TypeError, "unsupported operand"),
        ("pow(t, 2, 5)", TypeError, "unsupported operand"),
        ("tl.add(t)", TypeError, "2 operands"),
        ("tl.add(t, 'text')", TypeError, "cannot hold"),
        ("tl.where(t, 1)", ValueError, "both"),
        ("t @= t", ValueError, "matmul"),
        ("t @= t.T", ValueError, r"shape \(2, 2\)"),
        ("t @= tl.eye(3)", TypeError, "cannot cast"),
    ],
)
def test_a_failed_operation_says_why_and_changes_nothing(statement, error, words):
    t, empty = tl.full((2, 3), 3, tl.int8), tl.empty(0, tl.int8)
    before = state_of(t), state_of(empty)
    with pytest.raises(error, match=words):
        exec(statement, {"tl": tl, "t": t, "empty": empty})
    assert (state_of(t), state_of(empty)) == before


@pytest.mark.parametrize("simd", ["portable", ""])
def test_float16_underflow_is_reported_and_steers_products_alike_on_any_kernels(simd):
    code = """
        x = tl.full(19, 1e-4, tl.float16)
        with np.errstate(under="raise"):
            x * 0, x + x, x / 1
            try:
                x * x
            except FloatingPointError as error:
                print(error)
        a = np.ones((20, 2), "f2")
        a[:, 0], a[:2, 1] = 1.1, 1e-3
        assert tl.asarray(a).prod(0).tolist() == a.prod(0).tolist()
    """
    assert run_python(code, TENSORLIB_SIMD=simd) == "underflow encountered in multiply"
