"""Files as they are really saved, and files that must be refused."""

import hashlib
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from csv_cases import AS_SAVED, BODY, CLEAN, EUROPEAN, LAYOUTS, NAN, REFUSED, TABLE, as_bytes
from support import ROOT, assert_same

import tensorlib as tl

SAMPLES = Path(os.environ.get("TENSORLIB_SAMPLES", ROOT.parent / "shared/samples")).absolute()


def saved(text):
    Path("a.csv").write_bytes(as_bytes(text))
    return "a.csv"


def check(text, table, **options):
    assert_same(tl.read_csv(saved(text), **options), np.array(table, float))


def check_found_layout(text, table, names):
    check(text, table)
    found = tl.sniff_csv("a.csv")._asdict()
    assert found.pop("names") == names
    check(text, table, **found)
    check(text, table, **found, header=names is not None)


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_file_as_it_is_really_saved_reads_like_the_clean_one(name):
    check_found_layout(AS_SAVED[name], TABLE, ["id", "height", "weight"])
    check(AS_SAVED[name], np.array(TABLE)[:2, [2, 0]], columns=["weight", 0], max_rows=2)


@pytest.mark.parametrize(("text", "table", "names"), LAYOUTS)
def test_titles_headers_and_data_are_told_apart(text, table, names):
    check_found_layout(text, table, names)


@pytest.mark.parametrize(("text", "message"), REFUSED)
def test_a_bad_or_ambiguous_file_is_refused_with_its_cause(text, message):
    with pytest.raises(tl.FormatError, match=f"^a.csv: {message}"):
        tl.read_csv(saved(text))


@pytest.mark.parametrize(
    ("text", "options", "table"),
    [
        ("x\n1,5\n2,25\n", {"decimal": ","}, [[1.5], [2.25]]),
        ("x\n1,5\n2,25\n", {"delimiter": ","}, [[1, 5], [2, 25]]),
        ('"x"\n1,5\n', {"decimal": ","}, [[1.5]]),
        ("1,234\t5\n", {"decimal": ","}, [[1.234, 5]]),
        ("1,234\t5\n", {"decimal": "."}, [[1234, 5]]),
        ("0,1,2\n0.5,1.5,2.0\n", {"header": True}, [[0.5, 1.5, 2]]),
        ("0,1,2\n0.5,1.5,2.0\n", {"header": False}, [[0, 1, 2], [0.5, 1.5, 2]]),
        (",0,1\n0,2.5,3.5\n", {"header": False}, [[NAN, 0, 1], [0, 2.5, 3.5]]),
        ("# a,b\n1,2\n", {"header": False}, [[1, 2]]),
        ("Title\n\nx,5\n3,4\n", {"header": True}, [[3, 4]]),
        ("a,b\n1,2,3\n", {"skip_rows": 1}, [[1, 2, 3]]),
        ('"Title\r\n\r\n1,2\r\n3,4\r\n', {"skip_rows": 3}, [[3, 4]]),
        ("1st,2nd\n3,4\n", {"header": True}, [[3, 4]]),
        ("# x y\n# by me\n1 2\n", {"skip_rows": 0, "columns": ["y"]}, [[2]]),
        ("# x y\n1 2\n", {"skip_rows": 0, "header": False}, [[1, 2]]),
        ("a b\n7 1 2\n3 4 5\n", {"header": True, "columns": ["a"]}, [[1], [4]]),
        ("a b\nx 1 2\ny 4 5\n", {"columns": ["a"]}, [[1], [4]]),
        ("a,b\nx y,1,2\nz,4,5\n", {"columns": ["b"]}, [[2], [5]]),
        ("1:2\n3:4\n", {"delimiter": ":"}, [[1, 2], [3, 4]]),
        ('a,b\n1,2\nTotal,x,y,"\n', {"max_rows": 1}, [[1, 2]]),
        ("表,ポ\n1,2\n".encode("shift_jis"), {"encoding": "shift_jis", "columns": ["ポ"]}, [[2]]),
    ],
)
def test_an_argument_settles_it(text, options, table):
    check(text, table, **options)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {"header": False}, "line 1, column 1: 'id' is not a number"),
        ("Title\n" + CLEAN, {"skip_rows": 0}, "line 2, column 1 .*'id' is not a number"),
        (EUROPEAN, {"decimal": "."}, "line 2, column 2 .*'1,75' is not a number.*decimal=','"),
        ("a,b,c\n1,2\n3,4\n", {"header": True}, "line 2, column 3: '1,2' has 2 cells"),
        ("# x y\n# by me\n1 2\n", {"header": True}, "skip_rows=0 or skip_rows=1"),
        (CLEAN, {"skip_rows": 9}, "the file is empty after line 9"),
        ("n,x\nA,oops\nB,1\n", {"columns": [1]}, "line 2, column 2 .*'oops' is not a number"),
        ('n,x\nA,1\n"B,2\n"C",3\n', {"columns": [1]}, "line 3, column 1 .*never closed"),
    ],
)
def test_arguments_are_not_second_guessed(text, options, message):
    with pytest.raises(tl.FormatError, match=message):
        tl.read_csv(saved(text), **options)


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        (BODY, (",", ".", "utf-8", 0, None)),
        ("Maße\n\na;b\n1,5;2\n".encode("cp1252"), (";", ",", "cp1252", 2, ["a", "b"])),
        ("ä\t名\r\n1\t2\r\n".encode("utf-16"), ("\t", ".", "utf-16", 0, ["ä", "名"])),
        ("\ufeffä b\n1 2\n", (" ", ".", "utf-8-sig", 0, ["ä", "b"])),
    ],
)
def test_sniffing_reports_the_layout(text, layout):
    assert tl.sniff_csv(saved(text)) == tl.CsvLayout(*layout)


@pytest.mark.parametrize("text", ["a,b,c", "a;b;c\r\n\r\n", "# note\na\tb\tc\n"])
def test_a_header_alone_gives_no_rows(text):
    assert tl.read_csv(saved(text)).shape == (0, 3)


@pytest.mark.parametrize(
    "labels",
    [
        ["2020-01-01 10:00", "2020-01-02 10:00", "2020-01-03 10:00"],
        ["Jan 5 2020", "Jan 6 2020", "Jan 7 2020"],
        ['"Smith, J"', '"two\r\n1,2,3\r\nlines"', '5" pipe'],
        ["#1", "#2", "#3"],
        ["A", "", "C"],
    ],
)
@pytest.mark.parametrize("header", ["", "label,x,y\n"])
def test_columns_that_are_left_out_may_hold_text(labels, header):
    text = header + "{},,\n{},1.5,2\n{},3,4\n".format(*labels)
    check(text, [[NAN, NAN], [2, 1.5], [4, 3]], columns=[-1, 1])


@pytest.mark.parametrize(
    ("header", "usual", "last", "expected"),
    [
        ("", "1;2", "1,5;2", [1.5, 2]),
        ("", "1;2", "1.5;2", [1.5, 2]),
        ("", "1,2", "1.500,2", [1.5, 2]),
        ("", "1,2,,", "1,2,3,", [1, 2, 3]),
        (",a,\n", ",1,", "5,1,7", [5, 1, 7]),
    ],
)
def test_what_the_first_rows_do_not_show_is_still_found(header, usual, last, expected):
    table = tl.read_csv(saved(header + f"{usual}\n" * 100_000 + last))
    assert table.shape == (100_001, len(expected))
    assert table[-1].tolist() == expected


def test_settings_above_a_wide_table_are_passed_over():
    check("Rate,1\nGain,2\nSpan,3\n\n" + ("0.5," * 15_000 + "\n") * 2, np.full((2, 15_000), 0.5))


def random_file(rng):
    """Rows of cells, their values, and a function that saves such rows in some way."""
    width, delimiter = rng.randint(1, 5), rng.choice(",;\t| ")
    style = rng.choice(["%d", "%.2f", "%g", "%r", "%.3e"])
    rows = [
        [style % (rng.uniform(-1, 3) * 10 ** rng.randint(0, 4)) for _ in range(width)]
        for _ in range(rng.randint(1, 6))
    ]
    if width > 2 and len(rows) > 1:
        rng.choice(rows)[rng.randrange(width)] = rng.choice(
            ["NA", "NA" if delimiter == " " else ""]
        )
    table = [[float(cell) if cell not in ("", "NA") else NAN for cell in row] for row in rows]
    names = rng.sample(
        ["x", "Größe", "t_1", "a.b", "T [K]" if delimiter != " " else "T", "p-value"], width
    )
    head = rng.choice([[], [names]])
    title = rng.choice([[], [], ["# 3, 4"], ["Weekly report, 5 May 2024", ""], ["Site: A; B", ""]])
    mark = rng.choice(".,") if delimiter != "," and width > 1 else "."
    quote, end = rng.choice(["", "", '"']), rng.choice(["\n", "\r\n", "\r", delimiter + "\n"])

    def save(rows):
        cells = head + [[cell.replace(".", mark) for cell in row] for row in rows]
        lines = [delimiter.join(quote + cell + quote for cell in row) for row in cells]
        return io.BytesIO(end.join([*title, *lines, ""]).encode())

    return rows, np.array(table), save


def test_a_random_file_is_read_rightly_or_refused_and_a_damaged_one_is_refused(rng):
    refused = 0
    for _ in range(1500):
        rows, table, save = random_file(rng)
        try:
            assert_same(tl.read_csv(save(rows)), table)
        except tl.FormatError:
            refused += 1
        row = rng.choice(rows)
        row[rng.randrange(len(row))] = rng.choice(["4x", "#REF!", "1.2.3", "?", "<0.1"])
        with pytest.raises(tl.FormatError):
            tl.read_csv(save(rows))
    assert refused < 15


def test_a_doubtful_mark_far_down_is_refused():
    with pytest.raises(tl.FormatError, match="line 100001, column 2: '1,234' may have decimals"):
        tl.read_csv(saved("1\t2\n" * 100_000 + "1\t1,234\n"))


def test_columns_come_by_name_or_number_in_any_order():
    text = " Size ,size,x,x,Weight\n1,2,3,4,5\n"
    check(text, [[5, 1, 2, 4, 5, 1]], columns=["weight", "Size", "size", np.int8(3), -1, 0])
    check(text, [[2, 4]], columns=range(1, 5, 2))
    check(text, [[]], columns=[])
    for columns, message in [
        (["y"], "no column 'y': the header has 'Size', 'size'"),
        (["x"], "columns 2 and 3 are both named 'x'"),
        ([5], "no column 5: the table has 5"),
        ([-6], "no column -6"),
    ]:
        with pytest.raises(ValueError, match=message):
            tl.read_csv("a.csv", columns=columns)
    with pytest.raises(ValueError, match="no header was found"):
        tl.read_csv(saved(BODY), columns=["id"])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"header": 0}, TypeError, "header is True, False or None"),
        ({"columns": "id"}, TypeError, r"such as \['id'\]"),
        ({"columns": [True, False]}, TypeError, "not a mask"),
        ({"columns": [1.0]}, TypeError, "integer"),
        ({"dtype": str}, TypeError, "dtype"),
        ({"missing": "NA"}, TypeError, "missing is the number"),
        ({"missing": 256, "dtype": "u1"}, ValueError, "not a value of uint8"),
        ({"missing": NAN, "dtype": "i4"}, ValueError, "not a value of int32"),
        ({"delimiter": ", "}, ValueError, "one character"),
        ({"delimiter": "1"}, ValueError, "cannot be a delimiter"),
        ({"delimiter": "\0"}, ValueError, "cannot be a delimiter"),
        ({"decimal": ";"}, ValueError, "decimal is"),
        ({"decimal": ",", "delimiter": ","}, ValueError, "only if the cells are quoted"),
        ({"max_rows": -1}, ValueError, "max_rows is 0 or more"),
        ({"encoding": "zip"}, LookupError, "not a text encoding"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        tl.read_csv(io.BytesIO(CLEAN.encode()), **options)


@pytest.mark.skipif(not SAMPLES.is_dir(), reason=f"no samples in {SAMPLES} (TENSORLIB_SAMPLES)")
def test_files_by_other_writers_give_the_expected_tables():
    expected = json.loads((SAMPLES / "expected.json").read_text())
    names = [name for name in expected if name.startswith("csv/")]
    assert names
    for name in names:
        table = tl.read_csv(SAMPLES / name)
        digest = hashlib.sha256(table.tobytes()).hexdigest()
        found = {"dtype": str(table.dtype), "shape": list(table.shape), "sha256": digest}
        assert {"tensors": {"": found}} == expected[name], name


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("site,x,y\nA,-,-\nB,1,2\nC,3,4\n", {"columns": ["x", "y"]}, "line 2, column 2"),
        ("a,b\n-,-\n1,2\n3,4\n", {}, "line 2, column 1"),
        ("a;b\n" + "12;13\n" * 3000 + "1,200;5\n", {}, "decimals or thousands"),
        (",400,500\n3,1.5,2.5\n7,3.5,4.5\n", {}, "header=True or header=False"),
        ("a,b\n1,2\n\nc,d,e\n1,2,3\n4,5,6\n7,8,9\n", {}, "another table"),
    ],
    ids=range(5),
)
def test_no_row_is_dropped_or_reread_on_a_guess(text, options, words):
    with pytest.raises(tl.FormatError, match=words):
        tl.read_csv(io.StringIO(text), **options)


def test_a_form_feed_above_the_header_is_a_title():
    text = "title\n\f\n# x y\n0 2\n"
    assert tl.sniff_csv(io.StringIO(text)).names == ["x", "y"]
    assert tl.read_csv(io.StringIO(text)).tolist() == [[0, 2]]
