"""No row vanishes and none is invented: empty rows, comments, first rows and last ones."""

import gzip
import io
import re

import numpy as np
import pytest
from csv_cases import NAN
from support import assert_same

import tensorlib as tl


def read(text, **options):
    return tl.read_csv(io.BytesIO(text.encode()), **options)


def check(text, table, **options):
    assert_same(read(text, **options), np.array(table, options.get("dtype", float)))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("delimiter", "empty"),
    [(",", ","), (";", ";"), ("\t", "\t"), ("|", " | "), (",", '"",""'), (" ", '"" ""')],
)
def test_a_row_of_empty_cells_is_a_row_of_missing_values(delimiter, empty, line_end):
    lines = ["_", "a,b", "_", "1,4", "_", "", "_", "3,6", "_", "# done", "_", ""]
    text = line_end.join(lines).replace(",", delimiter).replace("_", empty)
    table = np.array([[NAN, NAN], [1, 4], [NAN, NAN], [NAN, NAN], [3, 6]])
    check(text, table)
    check(text, table[:, 1:], columns=["b"])
    check(text, np.nan_to_num(table, nan=-1), missing=-1, dtype="i2")
    check(text, table[1:], skip_rows=2)
    for count in range(7):
        check(text, table[:count], max_rows=count)
    with pytest.raises(tl.FormatError, match="line 3, column 1 .*an empty cell has no value"):
        read(text, dtype=int)


def test_a_single_column_keeps_its_missing_values():
    check('x\n""\n1\n\n""\n2\n""\n', [[NAN], [1], [NAN], [2], [NAN]])
    check("x,\n1,\n,\n2,\n,\n", [[1], [NAN], [2]])


@pytest.mark.parametrize("packing", [bytes, gzip.compress])
def test_long_stretches_of_empty_rows_and_comments_cross_chunks(packing, rng, threads):
    lines, rows = ["a,b"] + ["5,6"] * 300, [[5, 6]] * 300
    for count in (3, 150_000, 0, 1, 40_000):
        for line in rng.choices([",", '"",""', '# 1,"2', "#3,4", ""], k=count):
            lines.append(line)
            rows += [[NAN, NAN]] * line.startswith((",", '"'))
        lines.append(f"{count},1")
        rows.append([count, 1])
    lines += [",", '"",""', "# the end"] * 5000 + [","] * 150_000 + ["End of data", ""]
    data, table = packing("\r\n".join(lines).encode()), np.array(rows)
    for count in (None, 5, 30_000, len(table) - 1, len(table) + 1):
        assert_same(tl.read_csv(io.BytesIO(data), max_rows=count), table[:count])
    assert_same(tl.read_csv(io.BytesIO(data), columns=[1], dtype="f4"), table[:, 1:].astype("f4"))


@pytest.mark.parametrize("delimiter", ",;\t ")
@pytest.mark.parametrize("width", [1, 2, 3, 300])
@pytest.mark.parametrize("cell", ["7", "0.5"])
def test_numbered_columns_are_never_taken_for_a_row(delimiter, width, cell):
    text = delimiter.join(map(str, range(width))) + "\n" + delimiter.join([cell] * width)
    with pytest.raises(tl.FormatError, match="line 1 .*header=True or header=False"):
        read(text)
    check(text, [[float(cell)] * width], header=True)
    check(text, [range(width), [float(cell)] * width], header=False)


@pytest.mark.parametrize("cell", ["?", "<0.1", ">LOD", "-", "*****", "5%", "$5", "(12)", "—", "4x"])
@pytest.mark.parametrize("row", ["_", "_,_", "_,,", "_,_,5", "ND,_,_"])
@pytest.mark.parametrize("title", ["", "A title\n\n"])
def test_a_first_row_without_names_is_not_dropped_as_a_header(cell, row, title):
    text = title + row.replace("_", cell) + "\n" + "1.5," * row.count(",") + "2\n"
    with pytest.raises(tl.FormatError, match=rf"line {1 + title.count(chr(10))}, column 1: "):
        read(text)


@pytest.mark.parametrize("comment", ["#", "# note", "#note", "  # 7 8", "#7 8", '# "a', "####"])
@pytest.mark.parametrize("delimiter", ",;\t ")
def test_comments_between_rows_and_after_them_are_passed_over(comment, delimiter):
    comment = comment.replace("7 8", f"7{delimiter}8")
    text = "x y\n1 2\n_\n3 4\n_\n".replace(" ", delimiter).replace("_", comment)
    check(text, [[1, 2], [3, 4]])
    check(text, [[2], [4]], columns=["y"])


@pytest.mark.parametrize("row", ["#DIV/0!;4", "#WERT!;#WERT!", "#NV;", "#ERROR;4", "####;4"])
def test_a_spreadsheet_error_does_not_start_a_comment(row):
    for rest in ("", "5;6\n"):
        with pytest.raises(tl.FormatError, match="line 3, column 1 .*is not a number"):
            read(f"a;b\n1;2\n{row}\n{rest}")


def test_labels_may_start_with_a_hash():
    text = 'name,x,note\nred,1,\n#0f0,2,\n# a remark\n#N/A,3,\n#4,,\n#5,5,"a\n# b"\n'
    check(text, [[1], [2], [3], [NAN], [5]], columns=["x"])
    with pytest.raises(tl.FormatError, match="line 3: '# of rooms,2' may be a comment or a row"):
        read("name,x\nage,1\n# of rooms,2\n", columns=["x"])


@pytest.mark.parametrize("closing", ["End of data", "-- end of file --\n\nMade by a script\n\x1a"])
@pytest.mark.parametrize("row", ["1", "1,2", "1 2 3", "1;2,5", "A,2"])
def test_closing_lines_of_text_are_passed_over(row, closing):
    body = f"{row}\n{row}\n"
    assert_same(read(body + closing, columns=[-1]), read(body, columns=[-1]))
    with pytest.raises(tl.FormatError, match="line 3, column"):
        read(f"{body}{closing}\n{body}", columns=[-1])


DAMAGED_ROWS = "3 3, 3,4x x,4 Total,4 3;4 NaN;4 3.5e - -in Fals ? ?,? foo,bar oops, <0.1 abc\0\0"


@pytest.mark.parametrize("row", DAMAGED_ROWS.split())
@pytest.mark.parametrize("rest", ["", "\n", "\nEnd of data\n"])
def test_a_damaged_last_row_is_an_error(row, rest):
    with pytest.raises(tl.FormatError, match="line 4, column"):
        read(f"a,b,c\n1,2,3\n4,5,6\n{row}{',' * (',' in row and row != '3,')}{rest}")


def test_what_may_be_the_last_row_is_no_closing_line():
    for text, columns in [("x\n1\noops", None), ("city,x\nUlm,1\nNew York", ["x"])]:
        with pytest.raises(tl.FormatError, match="line 3, column .*max_rows="):
            read(text, columns=columns)
    with pytest.raises(tl.FormatError, match="line 2, column 1"):
        read("1,2\n" + "a line of text\n" * 1000)
    check("city,x\nUlm,1\nRio de Janeiro,\n", [[1], [NAN]], columns=["x"])


@pytest.mark.parametrize(
    "preamble",
    [
        "512\n0.01\n",
        "2024,1,5,12\n",
        "Model,XY 200\n1000,2\nGain,3\n\n",
        "Points,Rate\n3,1000\nSweep,up\n",
        "Scope 5\n10 20 30\n",
        "1,2,3,4\n" * 1000,
    ],
    ids=range(6),
)
@pytest.mark.parametrize("header", ["", "t,u,v\n"])
def test_a_preamble_with_numbers_gives_the_table_or_the_lines_to_skip(preamble, header):
    text, options = preamble + header + "0,1.5,2\n1,2.5,3\n2,3.5,4\n", {}
    try:
        read(text)
    except tl.FormatError as error:
        (count,) = re.findall(r"skip_rows=(\d+)", str(error))
        options["skip_rows"] = int(count)
    check(text, [[0, 1.5, 2], [1, 2.5, 3], [2, 3.5, 4]], **options)
    if header:
        check(text, [[2], [3], [4]], columns=["v"], **options)


def test_skipping_is_not_suggested_for_damage_within_the_table():
    with pytest.raises(tl.FormatError, match="line 4, column 2 .*'x' is not a number$"):
        read("a,b\n1,2\n3,4\n5,x\n" + "7,8\n" * 10)
