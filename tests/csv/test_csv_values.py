"""Each cell's value. float() and int() are the oracles."""

import io
import locale
import math
import shutil
import struct
import subprocess
from decimal import Decimal, localcontext

import numpy as np
import pytest
from support import DTYPES, assert_same, run_python

import tensorlib as tl

INTEGERS = [dtype for dtype in DTYPES if dtype.kind in "iu"]

EDGES = """0.30000000000000004 -0 -0.0 0e999 00012.50 5. .5 +1 1e22 1e23 8.5e-23 9007199254740993
9007199254740992.9999 999999999999999 9999999999999999 99999999999999999999 0.000000000000000000001
4.9e-324 2.4703282292062327e-324 2.4703282292062328e-324 2.2250738585072011e-308
2.2250738585072014e-308 1.7976931348623158e308 1.7976931348623159e308 1e309 -1E-400 1e0000000001
1e99999999999999999999 1e-99999999999999999999 inf -Infinity +INF nan -nan NAN"""


def column(cells, **options):
    text = io.BytesIO("\n".join(cells).encode())
    return tl.read_csv(text, **{"header": False, "delimiter": ";", "decimal": "."} | options)[:, 0]


def random_double(rng):
    value = struct.unpack("d", rng.randbytes(8))[0]
    return value if math.isfinite(value) else 1.0


def random_cells(rng, count):
    styles = ["%r", "%.18e", "%.6f", "%g", "%.15g", "%.3E", "%.25f", "%.0f", "%12.4f"]
    for _ in range(count):
        yield rng.choice(styles) % (rng.gauss(0, 1) * 10 ** rng.randint(-8, 17))
        yield rng.choice(styles[:2]) % random_double(rng)
        digits = "".join(rng.choices("0123456789", k=rng.randint(1, 24)))
        point = rng.randint(0, len(digits))
        yield f"{digits[:point]}.{digits[point:]}"


def near_ties(rng, count):
    with localcontext(prec=2000):
        for _ in range(count):
            low = rng.choice([random_double(rng), rng.random(), rng.random() * 1e18, 1e-310])
            tie = (Decimal(low) + Decimal(math.nextafter(low, 0))) / 2
            yield from (f"{tie:f}", f"{tie:.18e}", f"{tie:.21e}")
            yield from (str(tie.next_plus()), str(tie.next_minus()))


def test_floats_are_bit_identical_to_float(rng):
    cells = [*EDGES.split(), *random_cells(rng, 20_000), *near_ties(rng, 500)]
    cells += [f"{digits}e{power}" for power in range(-345, 310) for digits in (1, 2**63 - 1)]
    expected = np.array([float(cell) for cell in cells])
    assert_same(column(cells), expected)
    assert_same(column(f'"{cell}"' for cell in cells), expected)
    assert_same(column((cell.replace(".", ",") for cell in cells), decimal=","), expected)


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype.kind not in "biu"])
def test_other_floats_are_float_then_a_cast(dtype, rng):
    cells = [repr(rng.gauss(0, 50)) for _ in range(5000)] + ["1.00000005960464477539063", "NaN"]
    assert_same(column(cells, dtype=dtype), tl.tensor([float(c) for c in cells]).astype(dtype))


# The least magnitude that no longer rounds to the dtype's largest value.
OVERFLOWS = {
    "float16": 65520.0,
    "float32": 2.0**128 - 2.0**103,
    "complex64": 2.0**128 - 2.0**103,
    "bfloat16": 2.0**128 - 2.0**119,
    "float8_e4m3fn": 464.0001,
    "float8_e5m2": 61440.0,
    "float8_e4m3fnuz": 248.0,
    "float8_e5m2fnuz": 61440.0,
}


@pytest.mark.parametrize("name", OVERFLOWS)
def test_a_number_too_large_for_the_dtype_is_an_error(name, threads):
    dtype, limit = getattr(tl, name), OVERFLOWS[name]
    fitting = limit * (1 - 1e-6)
    expected = tl.tensor([fitting, -fitting], dtype=tl.float64).astype(dtype)
    assert np.isfinite(expected.numpy()).all()
    assert_same(column([repr(fitting), repr(-fitting)], dtype=dtype), expected)
    for cell in (repr(limit), f"{-limit:.4f}", f"+{limit!r}", "1e300", "1e999"):
        with pytest.raises(tl.FormatError, match=f"line 70001, column 1: .* range for {name}"):
            column(["1.5"] * 70_000 + [cell, "oops", "1"], dtype=dtype)
    with pytest.raises(ValueError, match=f"missing=.* is not a value of {name}"):
        column(["1"], dtype=dtype, missing=limit)


def test_infinity_needs_a_dtype_that_has_it():
    assert column(["-inf", "NA"], dtype="f2", missing=math.inf).tolist() == [-math.inf, math.inf]
    with pytest.raises(tl.FormatError, match="'inf' is out of range for float8_e4m3fn"):
        column(["inf"], dtype=tl.float8_e4m3fn)
    with pytest.raises(ValueError, match="missing=inf is not a value"):
        column(["1"], dtype=tl.float8_e4m3fn, missing=math.inf)


NANS = """nan(ind) -nan(ind) nan(snan) NAN(IND) nan(0x7ff8) NaN() +NaN NaNQ NaNS qNaN sNaN -1.#IND
-1.#IND00 1.#QNAN 1.#QNAN0 1.#SNAN 1.#QNAN0e+000 -1.#IND00E+000 1,#QNAN 1.#QO 1.#R"""
SPELLINGS = dict.fromkeys(NANS.split(), math.nan) | {
    "1.#INF": math.inf,
    "-1.#INF00": -math.inf,
    "1.#INF00e+000": math.inf,
    "+Infinity": math.inf,
    "1.5D+00": 1.5,
    "-.25d-1": -0.025,
    "1.D2": 100,
    "3D+02": 300,
    "0.10000-119": 1e-120,
    "-0.12345+101": -1.2345e100,
}


@pytest.mark.parametrize("cell", SPELLINGS)
def test_what_msvc_and_fortran_write_is_read_in_any_row(cell):
    for delimiter in ";\t ":
        text = f"{cell} {cell}\n1 2\n3 {cell}\n".replace(" ", delimiter)
        value = SPELLINGS[cell]
        expected = [[value, value], [1, 2], [3, value]]
        np.testing.assert_array_equal(tl.read_csv(io.StringIO(text)).numpy(), expected)
    if math.isnan(value):
        assert column([cell], dtype=int, missing=-1).tolist() == [-1]


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("delimiter", [",", " "])
def test_complex_numbers_are_read_as_numpy_writes_them(dtype, delimiter, threads):
    parts = np.random.default_rng(0).standard_normal((4000, 6)) * 1e10
    table = parts.view("c16").astype(dtype)
    np.savetxt("a.csv", table, delimiter=delimiter)
    assert_same(tl.read_csv("a.csv", dtype=dtype), table)
    assert_same(tl.read_csv("a.csv", dtype=dtype, columns=[2, 0, 2]), table[:, [2, 0, 2]])
    with pytest.raises(tl.FormatError, match="line 1, column 1: .* is complex.*dtype=complex"):
        tl.read_csv("a.csv")


@pytest.mark.parametrize("columns", [None, [0]])
def test_complex_and_real_cells_may_be_mixed(columns):
    cells = ["(1+2j)", "3", "-2.5j", "4.5", "1e-5-1e+5j", "1e-5j", "(-inf+infj)", "-0j"] * 1500
    expected = np.array([complex(cell) for cell in cells])
    assert_same(column(cells, dtype=complex, columns=columns), expected)
    others = column(["1-2i", "(1+-2j)", "NA"], dtype=complex, missing=7, columns=columns)
    assert others.tolist() == [1 - 2j, 1 - 2j, 7]
    for cell in ("j", "1+j", "(1+2j", "1+2", "(1)", "1+2+3j", "1j+2"):
        with pytest.raises(tl.FormatError, match="is not a number"):
            column([cell], dtype=complex)
    with pytest.raises(tl.FormatError, match="out of range for complex64"):
        column(["1+1e39j"], dtype="c8")


def test_the_locale_has_no_say(tmp_path):
    source = tmp_path / "source"
    source.write_text(
        'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    )
    characters = "".join(f"<U{code:04X}> \\x{code:02x}\n" for code in range(128))
    (tmp_path / "map").write_text(f"<code_set_name> ASCII\nCHARMAP\n{characters}END CHARMAP\n")
    if shutil.which("localedef"):
        command = ["localedef", "-c", "-f", "./map", "-i", source, tmp_path / "commas"]
        subprocess.run(command, capture_output=True, check=False)
    if not (tmp_path / "commas/LC_NUMERIC").exists():
        pytest.skip("localedef cannot make a locale with decimal commas here")
    code = f"""
        import io, locale
        locale.setlocale({locale.LC_NUMERIC}, "commas")
        assert locale.localeconv()["decimal_point"] == ","
        print(tl.read_csv(io.BytesIO(b"1.5,4.9e-324,9007199254740993.0")).tolist())
    """
    assert run_python(code, LOCPATH=str(tmp_path)) == "[[1.5, 5e-324, 9007199254740992.0]]"


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_are_exact_up_to_the_limits_of_the_dtype(dtype, rng):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [low, high, *(rng.randint(low, high) >> rng.randrange(64) for _ in range(5000))]
    for style in ("{}", "{}.00", '"{}"', "{:+}0e-1"):
        assert_same(column(map(style.format, values), dtype=dtype), np.array(values, dtype))
    for cell in (low - 1, high + 1, 2**64 + 1, "1e999999999999", "inf"):
        with pytest.raises(tl.FormatError, match=f"line 2, column 1: '{cell}' is out of range"):
            column(["1", str(cell)], dtype=dtype)


def test_an_integer_is_neither_wrapped_nor_rounded():
    assert column(["9007199254740993"], dtype=tl.int64).tolist() == [9007199254740993]
    with pytest.raises(tl.FormatError, match="line 1, column 2: '300' is out of range for uint8"):
        tl.read_csv(io.BytesIO(b"1,300"), dtype=tl.uint8)
    for cell in ("1.5", "1e-1", "1.00000000000000000000001", "1." + 900 * "0" + "1"):
        with pytest.raises(tl.FormatError, match="is not a whole number, as int32 needs"):
            column([cell], dtype=tl.int32)


def test_bools_are_digits_or_words():
    for dtype in ("?", "u1", "f4", "f8"):
        table = tl.read_csv(io.BytesIO(b"a,b\nTrue,FALSE\n0,1\n"), dtype=dtype)
        assert_same(table, np.array([[True, False], [False, True]], dtype))
    with pytest.raises(tl.FormatError, match="'2' is out of range for bool"):
        column(["2"], dtype=bool)


@pytest.mark.parametrize("cell", ["", " ", '""', "NA", "N/A", "#N/A", "NaN", "nan"])
def test_a_missing_value_is_nan_or_an_error_unless_one_is_given(cell):
    def read(**options):
        return tl.read_csv(io.BytesIO(f"1,2,3\n4,{cell},6\n".encode()), **options)[1]

    assert_same(read(), np.array([4, np.nan, 6]))
    assert_same(read(missing=-0.5, dtype="f4"), np.array([4, -0.5, 6], "f4"))
    assert_same(read(missing=-1, dtype="i2"), np.array([4, -1, 6], "i2"))
    assert_same(read(missing=2**64 - 1, dtype="u8"), np.array([4, 2**64 - 1, 6], "u8"))
    with pytest.raises(tl.FormatError, match="line 2, column 2: .* no value in int64. missing="):
        read(dtype=tl.int64)


NOT_NUMBERS = """- . -. e5 1e 1e+ 1.2.3 1..2 --1 1- 0x10 1_000 1d5 infinit nan(1) 1,23 1,2345 0,123
1234,567 1,234e5 (1) 5% $5 Truly 1\0 "1"2 1.23456789.12345678 1.2345678901234567e+x1
1.5D 0.5-100 1.#J 1.#INFO nan(ind"""


@pytest.mark.parametrize("cell", [*NOT_NUMBERS.split(), "1 2"])
def test_anything_else_is_not_a_number(cell):
    for dtype in (tl.float64, tl.int64):
        with pytest.raises(tl.FormatError, match="line 2, column 1: .* is not a number"):
            column(["1", cell, "2"], dtype=dtype)


def test_a_column_of_text_is_called_that_and_no_row_is_blamed():
    with open("a.csv", "w") as file:
        file.write("age,label\n1,cat\n2,dog\n")
    with pytest.raises(tl.FormatError, match=r"\('label'\).* The column holds text") as refusal:
        tl.read_csv("a.csv", columns=["label"])
    assert "skip_rows" not in str(refusal.value)
