"""Atheris target: whatever the bytes, read_csv gives a table or a ValueError, and what sniff_csv
reports reads the same table."""

import io
import sys
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["tensorlib"]):
    import tensorlib as tl
    import tensorlib.io.csv.reading  # or it would be imported later, uninstrumented

CHOICES = {
    "dtype": ["int16", "bool", "complex64"],
    "delimiter": [",", ";", " "],
    "decimal": [".", ",", ","],
    "header": [True, False, True],
    "skip_rows": [0, 1, 3],
    "columns": [[0], [-1, 1], ["a"]],
    "max_rows": [0, 1, 5],
    "encoding": ["utf-16", "cp1252", "shift_jis"],
}


def read(data):
    bits, text = int.from_bytes(data[:2], "little"), data[6:]
    options = {
        name: [None, *values][bits >> 2 * i & 3] for i, (name, values) in enumerate(CHOICES.items())
    }
    with suppress(tl.FormatError):
        tl.sniff_csv(io.BytesIO(text))
    try:
        assert tl.read_csv(io.BytesIO(text), **options).ndim == 2
    except ValueError as error:
        assert isinstance(error, tl.FormatError) or "column" in str(error) or "both" in str(error)
    try:
        table = tl.read_csv(io.BytesIO(text))
    except tl.FormatError:
        return
    try:
        found = tl.sniff_csv(io.BytesIO(text))
    except tl.FormatError as error:
        assert "encoding=" in str(error)
        return
    again = tl.read_csv(
        io.BytesIO(text),
        delimiter=found.delimiter,
        skip_rows=found.skip_rows,
        header=found.names is not None,
    )
    assert (again.shape, again.tobytes()) == (table.shape, table.tobytes())


atheris.Setup(sys.argv, read)
atheris.Fuzz()
