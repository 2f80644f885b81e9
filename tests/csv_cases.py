"""Small CSV files and what they hold. The fuzzers start from them too."""

import gzip

NAN = float("nan")

CLEAN = "id,height,weight\n1,1.75,1234.5\n2,-0.625,68000\n3,,72.25\n"
TABLE = [[1, 1.75, 1234.5], [2, -0.625, 68000], [3, NAN, 72.25]]
HEADER, _, BODY = CLEAN.partition("\n")
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


def quote_all(line, delimiter=","):
    return ",".join(f'"{cell}"' for cell in line.split(delimiter))


# Each holds TABLE, under CLEAN's names.
AS_SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "crlf translated twice": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "dos end of file": CLEAN + "\x1a",
    "blank lines": "\n\n" + each_line(lambda line: line + "\n \t\n"),
    "rows of delimiters": ",,\n" + each_line(lambda line: line + "\n,,"),
    "rows of empty quotes": each_line(lambda line: line + '\n"","",""\n""'),
    "trailing delimiters": each_line(lambda line: line + ",,"),
    "trailing delimiters on the data": HEADER + "\n" + each_line(lambda line: line + ",", BODY),
    "trailing delimiter on the header": f"{HEADER},\n{BODY}",
    "empty first column": ",,,\n" + each_line(lambda line: "," + line),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces around cells": CLEAN.replace(",", " ,  "),
    "aligned with blanks": each_line(
        lambda line: "  " + line.replace(",,", ",NA,").replace(",", "  \t ") + " "
    ),
    "all quoted": each_line(quote_all),
    "quoted after spaces": each_line(quote_all).replace(",", ", "),
    "names in single quotes": f"'id','height','weight'\n{BODY}",
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": each_line(lambda line: quote_all(line, ";"), EUROPEAN),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("68000", '"68,000"'),
    "thousands points": EUROPEAN.replace("1234", "1.234").replace("68000", "68.000"),
    "thousands apostrophes": CLEAN.replace("1234", "1'234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\xa0234").replace("68000", "68\u202f000"),
    "windows thousands spaces": EUROPEAN.replace("1234", "1\xa0234").encode("cp1252"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "exponents and plus signs": CLEAN.replace("68000", "+6.8E+04").replace("-0.", "-."),
    "title": "Heights, March 2024\n\n" + CLEAN,
    "title without a gap": "Heights and weights\n" + CLEAN,
    "padded title": "Report,,\n,,\n" + CLEAN,
    "comments": "# Exported: 2019-02-04\n# 3 rows, 3 columns\n" + CLEAN,
    "long preamble": "# a remark\n" * 5000 + CLEAN,
    "comment below the header": f"{HEADER}\n# sorted by id\n{BODY}",
    "header as a comment": f"# made by a script\n# {CLEAN}",
    "settings above": "Rate,1000\nGain,2.5\nOperator,none given\n" + CLEAN,
    "group names above": "Who,Measures,\n" + CLEAN,
    "units below": f"{HEADER}\n,m,[kg]\n{BODY}",
    "sep line": "sep=;\r\n" + EUROPEAN,
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "utf-32": CLEAN.encode("utf-32"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "gzip of utf-16": gzip.compress(EUROPEAN.encode("utf-16"), mtime=0),
    "gzip in members": b"".join(gzip.compress(c.encode(), mtime=0) for c in CLEAN) + bytes(9),
}

# Text, table, names.
LAYOUTS = [
    ("\ufeff1,2", [[1, 2]], None),
    ("7", [[7]], None),
    ("1\n2\n\n3\n", [[1], [2], [3]], None),
    ("1,2,\n3,4,\n", [[1, 2], [3, 4]], None),
    ("1,2,\n3,4,5\n", [[1, 2, NAN], [3, 4, 5]], None),
    (",2,3\n4,5,6\n", [[NAN, 2, 3], [4, 5, 6]], None),
    (",1\n,2\n", [[NAN, 1], [NAN, 2]], None),
    ("NA,NaN\n1,2\n", [[NAN, NAN], [1, 2]], None),
    ("0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]], None),
    ("1, 2\n3, 4\n", [[1, 2], [3, 4]], None),
    ("1,5;2,5\n", [[1.5, 2.5]], None),
    ("1,234;5,678\n", [[1.234, 5.678]], None),
    ("1.234\t5.678\n", [[1.234, 5.678]], None),
    ("1,5 2,5\n3 4\n", [[1.5, 2.5], [3, 4]], None),
    ("Results\n1.5,2\n", [[1.5, 2]], None),
    ("Results\n\n1,2\n", [[1, 2]], None),
    ("Results, March\n1,2,3\n", [[1, 2, 3]], None),
    ("Results,,\n1,2,3\n", [[1, 2, 3]], None),
    ("Results; all of them\n1,2.5\n", [[1, 2.5]], None),
    ("Rate,1000\n1,2,3\n", [[1, 2, 3]], None),
    ("Run 5 of the day\n1 2\n3 4\n", [[1, 2], [3, 4]], None),
    ("a,b,c\n1,2,\n", [[1, 2, NAN]], ["a", "b", "c"]),
    ("a,b,\n1,2,3\n", [[1, 2, 3]], ["a", "b", ""]),
    (",0,1\n0,2.5,3.5\n", [[0, 2.5, 3.5]], ["", "0", "1"]),
    (",0\n0,2\n1,3\n", [[0, 2], [1, 3]], ["", "0"]),
    (",5,10\n0,2,3\n1,4,5\n", [[0, 2, 3], [1, 4, 5]], ["", "5", "10"]),
    (",x\n0,2\n", [[0, 2]], ["", "x"]),
    ("id,0,1,2\n7,4,5,6\n", [[7, 4, 5, 6]], ["id", "0", "1", "2"]),
    ("id,2019,2020\n7,4,5\n", [[7, 4, 5]], ["id", "2019", "2020"]),
    ("a,b,90\n1,2,3\n", [[1, 2, 3]], ["a", "b", "90"]),
    ("true,pred\n1,0\n", [[1, 0]], ["true", "pred"]),
    ("#,x\n1,2\n", [[1, 2]], ["#", "x"]),
    ("# a b\n1 2\n", [[1, 2]], ["a", "b"]),
    ("x\n1\n", [[1]], ["x"]),
    ('x\n""\n2\n', [[NAN], [2]], ["x"]),
    ("Report for 2024\nsize in m\n1\n2\n", [[1], [2]], ["size in m"]),
    ('"a" "b" "c"\n"1" 5 6 7\n', [[1, 5, 6, 7]], ["", "a", "b", "c"]),
    ('"a;b","two\nlines","5"" pipe"\n1,2,3\n', [[1, 2, 3]], ["a;b", "two\nlines", '5" pipe']),
    ("size, in m;größe\n1;2\n", [[1, 2]], ["size, in m", "größe"]),
]

# Text, and what the error says after the file's name.
REFUSED = [
    ("3,4x", "line 1, column 2: '4x' is not a number"),
    ("3,4x\n5,6\n", "line 1, column 2: '4x' is not a number.*header=True"),
    ("1,2\n3,4x\n", "line 2, column 2: '4x' is not a number"),
    ("x,2\n3,4\n", "line 1, column 1: 'x' is not a number.*header=True"),
    ("1;2\n3,4.5\n5,6\n", "line 1, column 1: '1;2' is not a number"),
    ("a,b\n1 000,2\n", "line 2, column 1 .*'1 000' is not a number"),
    ("2019,2020,2021\n1,2,3\n", "line 1 counts up .* header=True or header=False"),
    ("12\t1\n2.800\t2\n", "line 2, column 1: '2.800' may have decimals or thousands"),
    ("x,2", "line 1, column 1: 'x' is not a number"),
    ("4x\n5\n", "line 1, column 1: '4x' is not a number.*header=True"),
    ("null,#N/A\n1,2\n", "line 1, column 1: 'null' is not a number"),
    ("a,b\nx,2\n3,4\n", r"line 2, column 1 \('a'\): 'x' is not a number"),
    ("a,b\nfoo,bar\n3,4\n", r"line 2, column 1 \('a'\): 'foo' is not a number"),
    ("a,b\noops\n3,4\n", r"line 2, column 1 \('a'\): 'oops' is not a number"),
    ("a,b\nfoo,bar\n", r"line 2, column 1 \('a'\): 'foo' is not a number"),
    ("x\nfoo\n1\n", r"line 2, column 1 \('x'\): 'foo' is not a number"),
    ("a,b\n1,#DIV/0!\n3,4\n", r"line 2, column 2 \('b'\): '#DIV/0!' is not a number"),
    ("a,b\n1,2\na,b\n3,4\n", "line 3, column 1 .*'a' is not a number"),
    ("a,b\n1,2\nTotal,2\n", "line 3, column 1 .*'Total' is not a number. max_rows="),
    ('T\r\n\r\n"a\r\nb",c\r\n1,2\r\n\r\n3,é\r\n', "line 7, column 2 .*'é' is not a number"),
    ("1,2,3\n4,5\n", "line 2, column 3: the row '4,5' ends after 2 of 3 cells"),
    ("1,2\n3\n4\n", "line 2, column 2: the row '3' ends after 1 of 2 cells"),
    ("1 2 3\n4 5 \n", "line 2, column 3: the row '4 5 ' ends after 2 of 3 cells"),
    ("a,b,c\n1,2\n", "line 2, column 3: '1,2' has 2 cells, but the header on line 1 has 3"),
    ("1,2\n3,4,5\n", "line 2, column 3: '5' lies beyond the table"),
    ("a,b\n1,5,2,5\n", "line 2, column 3: '1,5,2,5' has 4 cells, but the header.*skip_rows=1"),
    ('1,2\n3,"4\n5,6\n', "line 2, column 2: the quote .* is never closed"),
    ('a,"b\n1,2\n', "line 1, column 2: a quote is never closed"),
    ("1.5;2.5\n3,5;4\n", "line 2, column 1: '3,5' is not a number with the decimal mark '.'"),
    ("x\n1,5\n2,25\n", "line 1 may be a title .* delimiter=',' or decimal=','"),
    ("x\n1,5\n2\n3\n", "line 1 may be a title .* delimiter=',' or decimal=','"),
    ("1,234\t5\n", "line 1, column 1: '1,234' may have decimals or thousands. Pass decimal="),
    ('5,"1,234"\n', "line 1, column 2: '1,234' may have decimals or thousands"),
    ("a;b\n5;68.000\n", "line 2, column 2: '68.000' may have decimals or thousands"),
    ("0,1,2\n0.5,1.5,2.0\n", "line 1 counts up .* header=True or header=False"),
    ("", "the file is empty"),
    ("\ufeff\r\n,,\r\n", "the file is empty"),
    ("<!DOCTYPE html>\n<p>404</p>", "not a CSV file: it is HTML"),
    ("version https://git-lfs.github.com/spec/v1\nsize 12\n", "not a CSV file: it is a Git LFS"),
    (b"PK\3\4\0\0", "not a CSV file: it is a zip archive"),
    (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a CSV file: it starts with"),
    (bytes(100), "not a CSV file: it starts with"),
    (CLEAN.encode("utf-16")[:-1], "the text is not valid utf-16"),
    (AS_SAVED["gzip"][:-3], "the file is cut short"),
    (AS_SAVED["gzip"][:-8] + bytes(8), "the gzip data is damaged"),
    (AS_SAVED["gzip"] + b"more", "the gzip data is damaged"),
    (gzip.compress(AS_SAVED["gzip"], mtime=0), "not a CSV file: it is compressed with gzip twice"),
]


def as_bytes(text):
    return text if isinstance(text, bytes) else text.encode()
