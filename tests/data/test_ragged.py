"""Ragged in memory, beside lists of NumPy arrays."""

import copy
import pickle

import numpy as np
import pytest
from ragged_rows import Rows, assert_same_rows, ragged_of, random_numbers, random_rows
from support import NUMPY_DTYPES, assert_same, run_python, scrambled

import tensorlib as tl

REAL_DTYPES = [dtype for dtype in NUMPY_DTYPES if dtype.kind != "c"]


@pytest.fixture
def r():
    return tl.ragged([[1, 2, 3], [], [4, 5]], "int32")


def test_it_is_built_from_arrays_and_lists(rng):
    for _ in range(150):
        rows = random_rows(rng, count=rng.randint(1, 6))
        given = [rng.choice([np.asarray, tl.asarray])(scrambled(rng, row)) for row in rows]
        r = tl.ragged(iter(given))
        assert_same_rows(r, rows)
        assert (len(r), r.dtype) == (len(rows), rows.dtype)
        assert r.nbytes == rows.values.nbytes + rows.offsets.nbytes
        assert r.lengths.tolist() == list(map(len, rows))
        if rows.dtype in NUMPY_DTYPES and rows.values.size:
            assert r.tolist() == [row.tolist() for row in rows]
            assert_same_rows(tl.ragged(r.tolist(), rows.dtype), rows)


@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        ([[], [1, 2]], "int64"),
        ([(1,), [2.5]], "float64"),
        ([[True], []], "bool"),
        ([[2**63]], "uint64"),
        ([range(3), [4]], "int64"),
        ([np.array([]), np.int8([1]), []], "int8"),
        ([np.int8([1]), np.uint8([200])], "int16"),
        ([[], np.ones((2, 3), "f4")], "float32"),
        ([[], []], "float64"),
        ([], "float64"),
    ],
    ids=str,
)
def test_the_dtype_is_numpys_for_the_rows_that_are_not_empty(rows, dtype):
    r = tl.ragged(rows)
    assert (r.dtype, r.tolist()) == (dtype, [np.asarray(row).tolist() for row in rows])


@pytest.mark.parametrize("dtype", [d for d in NUMPY_DTYPES if d.kind in "iu"], ids=str)
def test_ints_beyond_the_dtype_are_refused(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert tl.ragged([[low], [0, high]], dtype).tolist() == [[low], [0, high]]
    for beyond in (low - 1, high + 1):
        with pytest.raises(OverflowError, match="row 1"):
            tl.ragged([[0], [1, beyond]], dtype)
        if abs(beyond) < 2**63:
            with pytest.raises(OverflowError, match=f"row 1: {beyond} is out of bounds"):
                tl.ragged([np.array([0]), np.array([1, beyond])], dtype)
            with pytest.raises(OverflowError):
                tl.ragged(tl.ragged([[beyond]]), dtype)


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ([1, 2], ValueError, "row 0 is one number"),
        ([[1], None], TypeError, "row 1 is None"),
        (["ab"], TypeError, "row 0 is text"),
        ([[1], ["a"]], TypeError, "row 1"),
        ([[1], [None]], TypeError, "row 1"),
        ([[[1, 2]], [[1], [2, 3]]], ValueError, "row 1"),
        ([[[1, 2]], [[1]]], ValueError, r"row 1 has shape \(1, 1\), but row 0 has \(1, 2\)"),
        ([np.ma.array([1], mask=[True])], TypeError, "row 0.*mask"),
        ({"a": [1]}, TypeError, "not dict"),
        (3, TypeError, "not int"),
    ],
)
def test_bad_rows_are_named(rows, error, message):
    with pytest.raises(error, match=message):
        tl.ragged(rows)


@pytest.mark.parametrize(
    ("offsets", "error", "message"),
    [
        ([0, 3, 2, 4], ValueError, "descend: row 1"),
        ([0, 2, 5], ValueError, "pass the end: row 1"),
        ([5], ValueError, "pass the end"),
        ([-1, 2], ValueError, "negative"),
        (np.uint64([0, 2**63]), ValueError, "descend"),
        ([], ValueError, "one more entry"),
        ([[0, 1]], ValueError, "is a vector"),
        ([0.0, 1.0], TypeError, "integers"),
    ],
)
def test_bad_offsets_are_refused(offsets, error, message):
    with pytest.raises(error, match=message):
        tl.Ragged(np.arange(4), offsets)


def test_values_are_shared_and_offsets_are_its_own():
    values, offsets = tl.arange(6), np.array([1, 3, 5])
    r = tl.Ragged(values, offsets)
    offsets[:] = 10**9
    values[1] = 7
    r[1][0] = 8
    r[1:][0][1] = 9
    assert values.tolist() == [0, 7, 2, 8, 9, 5]
    for resized in (values, r.values, r[0]):
        resized.resize_(0).shrink_to_fit()
    assert (r.padded().tolist(), r.offsets.tolist()) == ([[7, 2], [8, 9]], [0, 2, 4])
    with pytest.raises(ValueError, match="read-only"):
        r.offsets[0] = 1


@pytest.mark.parametrize("spoiled", [-1, 6, 2**62, -(2**63)])
def test_offsets_that_change_behind_its_back_are_noticed(r, spoiled):
    buffers = []
    data = pickle.dumps(r, 5, buffer_callback=buffers.append)
    buffers = [bytearray(buffer) for buffer in buffers]
    r = pickle.loads(data, buffers=buffers)
    np.frombuffer(buffers[1], np.int64)[1] = spoiled
    uses = [r.padded, r.mask, r.tolist, r.__arrow_c_array__, lambda: tl.pack(r, 8)]
    for use in [*uses, lambda: r[0], lambda: r[[1]], lambda: r[:2], lambda: list(r)]:
        with pytest.raises(ValueError, match="offsets"):
            use()


def test_indexing_is_that_of_a_list(rng):
    for _ in range(150):
        rows = random_rows(rng)
        r, count = ragged_of(rng, rows), len(rows)
        for mine, theirs in zip(r, rows, strict=True):
            assert_same(mine, theirs)
        numbers = random_numbers(rng, rows)
        for n in numbers[:2]:
            assert_same(r[rng.choice([int, np.int8, tl.tensor])(n)], rows[n])
        assert_same_rows(r[numbers], rows.pick(numbers))
        assert_same_rows(r[scrambled(rng, np.int16(numbers))], rows.pick(numbers))
        ends = [None, *range(-count - 2, count + 3)]
        part = slice(rng.choice(ends), rng.choice(ends), rng.choice([None, 1, 2, -1, -3, 2**70]))
        assert_same_rows(r[part], rows.pick(range(count)[part]))
        mask = np.array([rng.random() < 0.5 for _ in rows], bool)
        assert_same_rows(r[mask], rows.pick(np.flatnonzero(mask)))


@pytest.mark.parametrize(
    "index",
    [
        3,
        -4,
        [0, 3],
        np.uint64([2**64 - 1]),
        [True],
        [[0]],
        [0.5],
        0.5,
        (0, 1),
        None,
        True,
        np.array(True),
        "a",
    ],
    ids=repr,
)
def test_a_bad_index_is_refused(r, index):
    with pytest.raises(IndexError):
        r[index]


def test_padding_and_masks(rng):
    for _ in range(300):
        rows = random_rows(rng)
        r, numbers, dtype = ragged_of(rng, rows), None, None
        if rng.random() < 0.5:
            numbers = random_numbers(rng, rows)
            dtype = rng.choice(REAL_DTYPES) if rows.dtype in REAL_DTYPES else None
            rows = rows.pick(numbers, dtype)
            assert_same_rows(r.take(numbers, dtype=dtype), rows)
        longest, side = max(map(len, rows), default=0), rng.choice(["left", "right"])
        length = rng.choice([None, longest, longest + 3])
        width = longest if length is None else length
        dense = r.padded(1, length, side=side, rows=numbers, dtype=dtype)
        assert_same(dense, rows.padded(1, width, side))
        trues = Rows([np.ones(len(row), bool) for row in rows], bool, ())
        assert_same(r.mask(length, side=side, rows=numbers), trues.padded(False, width, side))


@pytest.mark.parametrize(("count", "longest"), [(40_000, 9), (3, 200_000)])
@pytest.mark.parametrize("trailing", [(), (2,)])
def test_large_work_is_shared_out(rng, count, longest, trailing):
    lengths = np.random.default_rng(0).integers(0, longest, count)
    values = np.arange(lengths.sum() * (trailing or [1])[0], dtype="i4").reshape(-1, *trailing)
    r = tl.Ragged(values[::-1], np.cumsum([0, *lengths]))
    mask = np.arange(lengths.max()) < lengths[:, None]
    dense = np.full(mask.shape + trailing, -1, "i4")
    dense[mask] = values[::-1]
    assert_same(r.mask(), mask)
    assert_same(r.padded(-1), dense)
    order = np.random.default_rng(1).permutation(count)
    assert_same(r.take(order, dtype="f8").values, dense[order][mask[order]].astype("f8"))


def test_a_long_row_is_cut_only_on_request(r):
    for call in (lambda: r.padded(length=2), lambda: r.mask(2, rows=[2, -3])):
        with pytest.raises(ValueError, match="row 0 has 3 elements.*at least 3.*'truncate'"):
            call()
    assert r.padded(length=2, overflow="truncate").tolist() == [[1, 2], [0, 0], [4, 5]]
    assert r.padded(length=1, overflow="truncate_left").tolist() == [[3], [0], [5]]
    assert r.mask(1, overflow="truncate").tolist() == [[True], [False], [True]]


@pytest.mark.parametrize(
    "options",
    [{"side": "up"}, {"overflow": "split"}, {"length": -1}, {"length": 2**62}, {"value": [1]}],
    ids=str,
)
def test_bad_options_are_refused(r, options):
    with pytest.raises(ValueError, match="side|overflow|length|too big|one number"):
        r.padded(**options)


@pytest.mark.parametrize(
    ("dtype", "held", "refused"),
    [
        ("uint16", [0, 65535, 2.0, np.int64(3)], [-100, np.int64(-100), 65536, 0.5, np.nan, 1j]),
        ("int64", [2**63 - 1, tl.tensor(-1)], [2**63, np.inf, 10**400]),
        ("bool", [True, 0, 1], [2, -1]),
        ("float16", [0.0, -0.0, 0.1, np.nan, -np.inf], [1e6, 10**400]),
        ("bfloat16", [-100, 0.1, np.inf], [1e300]),
        ("float8_e4m3fn", [np.nan, 1], [-np.inf, 1000]),
        ("complex64", [1j, 0.1], [1e300j]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pad_value_must_fit_the_dtype(dtype, held, refused):
    r = tl.ragged([[]], dtype)
    for value in held:
        assert_same(r.padded(value, 1), np.full((1, 1), np.asarray(value), dtype))
    for value in refused:
        with pytest.raises(ValueError, match=f"{dtype} does not hold"):
            r.padded(value, 1)


def test_out_gives_the_length_and_the_dtype(r):
    expected = [[1, 2, 3, -1], [-1] * 4, [4, 5, -1, -1]]
    for out in (tl.empty((3, 4), "int64"), np.empty((4, 3), "f4").T, np.empty((3, 4), "i4")):
        assert r.padded(-1, out=out) is out
        assert out.tolist() == expected
    assert r.padded(-1, 4, out=tl.empty(0, "int32")).tolist() == expected
    assert r.padded(out=tl.empty(0, "int32")).shape == (3, 3)


def test_out_may_hold_the_values():
    out = tl.arange(6).reshape(2, 3)
    tl.Ragged(out.reshape(-1), [0, 1, 3]).padded(-1, side="left", out=out)
    assert out.tolist() == [[-1, -1, 0], [-1, 1, 2]]


def test_out_is_unchanged_after_an_error(r):
    for shape, dtype, options in [
        ((3, 2), "i4", {}),
        ((2, 3), "i4", {}),
        ((3, 3), "?", {}),
        ((3, 3), "i4", {"dtype": "i8"}),
        ((3, 3), "i4", {"rows": [0, 1, 3]}),
    ]:
        out = tl.ones(shape, dtype)
        with pytest.raises((ValueError, TypeError, IndexError)):
            r.padded(out=out, **options)
        assert_same(out, np.ones(shape, dtype))


def test_it_is_no_array(r):
    for convert in (np.asarray, tl.asarray, tl.tensor):
        with pytest.raises(TypeError, match="padded"):
            convert(r)
    assert repr(r) == "Ragged(3 rows, values=(5,), dtype=int32)"


def test_pickles_and_copies(rng):
    for _ in range(40):
        rows = random_rows(rng)
        r = ragged_of(rng, rows)
        assert_same_rows(pickle.loads(pickle.dumps(r, rng.randint(2, 5))), rows)
        assert_same_rows(copy.deepcopy(r), rows)


def test_a_slice_pickles_only_its_rows_under_a_public_name():
    r = tl.Ragged(np.arange(10_000), np.arange(10_001))
    data = pickle.dumps(r[5000:5002], 5)
    assert len(data) < 400
    assert b"_ragged" not in data
    buffers = []
    data = pickle.dumps(r, 5, buffer_callback=buffers.append)
    assert tl.shares_memory(pickle.loads(data, buffers=buffers).values, r.values)


class Column:
    def __init__(self, capsules):
        self.capsules = capsules

    def __arrow_c_array__(self):
        return self.capsules


def test_it_reads_its_own_arrow_capsules(rng):
    for _ in range(60):
        rows = random_rows(rng, REAL_DTYPES)
        column = Column(ragged_of(rng, rows).__arrow_c_array__())
        assert_same_rows(tl.ragged(column), rows)
        with pytest.raises(ValueError, match="used already"):
            tl.ragged(column)


def test_programs_without_ragged_rows_do_not_import_it():
    code = "tl.loads(tl.dumps({1})); print([m for m in sys.modules if 'ragged' in m])"
    assert run_python(code) == "[]"
