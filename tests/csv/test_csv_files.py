"""Long and wide files, streams, and limits."""

import bz2
import csv
import gzip
import io
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from support import MIB, ROOT, assert_same, run_python

import tensorlib as tl


def random_table(shape):
    table = np.random.default_rng(0).integers(-(10**8), 10**8, shape) / 1000
    return table, "".join(",".join(map(repr, row)) + "\n" for row in table.tolist()).encode()


class Trickle:
    """A stream that cannot seek, and gives less than it is asked for."""

    def __init__(self, data):
        self.file = io.BytesIO(data)

    def read(self, size):
        return self.file.read(min(size, 1001))


@pytest.mark.parametrize("shape", [(30_000, 3), (8, 15_000), (2, 60_000), (100_000, 1)])
def test_any_shape_is_read_on_any_threads(shape, threads):
    table, text = random_table(shape)
    Path("a.csv").write_bytes(text)
    assert_same(tl.read_csv("a.csv"), table)
    assert_same(tl.read_csv("a.csv", dtype="f4", columns=[-1, 0]), table[:, [-1, 0]].astype("f4"))
    for rows in (0, 1, shape[0] - 1, 10**30):
        assert_same(tl.read_csv("a.csv", max_rows=rows), table[:rows])


def test_line_ends_within_quotes_do_not_mislead_the_threads(rng, threads):
    notes = ["", "plain", '"', "\n", '",\n"', "1,x,2\r\n" * 40, "\n3,x,4"]
    with open("a.csv", "w", newline="") as file:
        rows = [[n, rng.choice(notes), -n] for n in range(30_000)]
        rows[20_000][1] = "5,x,6\n" * 200_000
        csv.writer(file).writerows([["a", "note", "b"], *rows])
    expected = np.arange(30_000)[:, None] * [1, -1]
    assert_same(tl.read_csv("a.csv", columns=["a", "b"], dtype=int), expected)


def test_the_first_fault_is_the_one_reported(threads):
    lines = ["1.5,2.5"] * 300_000
    lines[150_000::20_000] = ["1.5,oops"] * 8
    Path("a.csv").write_bytes("\r\n".join(lines).encode())
    with pytest.raises(tl.FormatError, match="line 150001, column 2: 'oops'"):
        tl.read_csv("a.csv")
    assert tl.read_csv("a.csv", max_rows=150_000).shape == (150_000, 2)
    assert tl.read_csv("a.csv", skip_rows=290_001).shape == (9_999, 2)


def test_every_kind_of_file_gives_the_same_table():
    table, text = random_table((10_000, 3))
    Path("a.csv").write_bytes(text)
    Path("b.txt").write_bytes(gzip.compress(text, 1))
    os.mkfifo("pipe")
    writer = threading.Thread(target=Path("pipe").write_bytes, args=[text])
    writer.start()
    assert_same(tl.read_csv("pipe"), table)
    writer.join()
    with open("a.csv", "rb") as binary, open("a.csv") as textual, gzip.open("b.txt") as inflated:
        streams = [io.BytesIO(text), Trickle(text), bz2.open(io.BytesIO(bz2.compress(text)))]  # noqa: SIM115
        for file in [Path("a.csv"), b"a.csv", "b.txt", binary, textual, inflated, *streams]:
            if not isinstance(file, Trickle):
                assert tl.sniff_csv(file).delimiter == ","
            assert_same(tl.read_csv(file), table)
        assert binary.read() == b""


def test_a_file_object_is_read_from_where_it_is():
    Path("a.csv").write_bytes(b"9,9,9\n1,2\n")
    with open("a.csv", "rb") as file:
        file.readline()
        assert tl.read_csv(file).tolist() == [[1, 2]]


def test_what_is_not_a_file_is_refused():
    with pytest.raises(FileNotFoundError):
        tl.read_csv("absent.csv")
    with pytest.raises(TypeError, match="io.BytesIO"):
        tl.read_csv(b"1,2\n")
    with pytest.raises(TypeError, match="not list"):
        tl.read_csv([[1, 2]])


def test_max_rows_reads_only_the_start_of_a_stream():
    stream = Trickle(b"12345,67890\n\n" * 1_000_000)
    assert tl.read_csv(stream, max_rows=20_000, dtype=int).tolist() == [[12345, 67890]] * 20_000
    assert stream.file.tell() < 2 * MIB


def test_a_long_stream_waits_on_disk():
    table, text = random_table((1000, 100))
    copies = 20 * MIB // len(text)
    stream = io.BufferedReader(io.BytesIO(text * copies))
    assert_same(tl.read_csv(stream), np.tile(table, (copies, 1)))


def test_short_rows_under_a_wide_one_cost_no_memory():
    text = b"1," * 500_000 + b"1\n" + b"1\n" * 500_000
    with pytest.raises(tl.FormatError, match="line 2, column 2: the row '1' ends after 1 of"):
        tl.read_csv(io.BytesIO(text))


@pytest.mark.unsanitized
def test_memory_beyond_the_tensor_does_not_grow_with_the_file():
    Path("a.csv").write_bytes(random_table((1000, 10))[1] * 600)
    code = """
        from support import resident_bytes
        tl.set_num_threads(4)
        before = resident_bytes()
        table = tl.read_csv("a.csv")
        print(resident_bytes("VmHWM:") - before - table.nbytes)
    """
    assert int(run_python(code)) < 16 * MIB < os.path.getsize("a.csv") / 3


def test_the_episodes_example_runs():
    command = [sys.executable, ROOT / "examples/csv_to_episodes.py", "--steps=8", "--no-torch"]
    assert "150 episodes came back identical" in subprocess.check_output(command, text=True)
