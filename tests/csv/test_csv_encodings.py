"""A code page is never guessed, so names come out right or not at all."""

import io

import pytest

import tensorlib as tl

NAMES = {
    "cp1251": ["год", "цена"],
    "koi8_r": ["год", "цена"],
    "cp1250": ["rok", "příjem"],
    "cp1253": ["έτος", "τιμή"],
    "cp850": ["jahr", "größe"],
    "shift_jis": ["年", "価格"],
    "gbk": ["年份", "价格"],
}


@pytest.mark.parametrize("encoding", NAMES)
def test_names_in_a_code_page_need_its_name_and_the_numbers_do_not(encoding):
    names = NAMES[encoding]
    data = (";".join(names) + "\r\n1;2,5\r\n").encode(encoding)
    assert tl.read_csv(io.BytesIO(data)).tolist() == [[1, 2.5]]
    with pytest.raises(tl.FormatError, match="encoding="):
        tl.sniff_csv(io.BytesIO(data))
    for wrong in (None, "utf-8"):
        with pytest.raises(tl.FormatError, match="encoding="):
            tl.read_csv(io.BytesIO(data), columns=names[1:], encoding=wrong)
    assert tl.sniff_csv(io.BytesIO(data), encoding=encoding).names == names
    assert tl.read_csv(io.BytesIO(data), columns=names[1:], encoding=encoding).tolist() == [[2.5]]


def test_a_western_name_that_is_asked_for_is_found():
    data = "größe;€;x\n1;2;3\n".encode("cp1252")
    assert tl.read_csv(io.BytesIO(data), columns=["€", "GRÖSSE", "x"]).tolist() == [[2, 1, 3]]


def test_no_encoding_is_reported_that_would_garble_the_labels():
    with pytest.raises(tl.FormatError, match="encoding="):
        tl.sniff_csv(io.BytesIO("city,x\nОмск,1\n".encode("cp1251")))  # noqa: RUF001
