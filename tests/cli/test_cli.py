import json
import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import pytest

import tensorlib as tl
from tensorlib.cli import main

W = tl.zeros(300, 20, "f4")
TREE = {"model": {"w": W, "\x1b[31m\nred": W}, 3: [0.5, float("nan"), b"ab"], "b": tl.ones(1000)}


def test_info_shows_a_tree_with_control_characters_escaped(capsys):
    tl.save(TREE, "a.tl", metadata={"note": "é\a"})
    assert main(["info", "a.tl"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "a.tl: tl, 32.2 kB; 2 tensors, 32.0 kB",
        r"metadata note: é\x07",
        "dict of 3",
        "  model: dict of 2",
        "    w: float32 (300, 20)  24.0 kB",
        r"    \x1b[31m\nred: float32 (300, 20)  24.0 kB  tied",
        "  3: list of 3",
        "    0: 0.5",
        "    1: nan",
        "    2: b'ab'",
        "  b: float64 (1000,)  8.0 kB",
    ]


def test_info_gives_a_long_list_of_numbers_one_line(capsys):
    tl.save({"rng": tuple(range(625)), "step": 7}, "a.tl")
    assert main(["info", "a.tl"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[2:] == ["  rng: tuple of 625  0, 1, 2, 3, 4, 5, 6, 7, ...", "  step: 7"]


def test_info_as_json_is_strict_json(capsys):
    tl.save(TREE, "a.tl", compression="zstd")
    assert main(["info", "--json", "a.tl"]) == 0
    facts = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (facts["tensors"], facts["file_nbytes"]) == (2, os.path.getsize("a.tl"))
    last = facts["root"]["items"][-1]
    assert (last["key"], last["dtype"], last["shape"]) == ("b", "float64", [1000])
    assert last["compression"] == "zstd"
    assert last["stored_nbytes"] < last["nbytes"] == 8000


def test_verify_names_every_damaged_tensor(capsys):
    data = bytearray(tl.dumps({name: tl.zeros(1000) for name in "abc"}))
    Path("good.tl").write_bytes(data)
    data[100] = data[20_000] = 1
    Path("bad.tl").write_bytes(data)
    assert main(["verify", "good.tl"]) == 0
    assert main(["verify", "bad.tl", "good.tl"]) == 1
    out, err = capsys.readouterr()
    assert out == "good.tl: ok\n" * 2
    assert err.splitlines() == [
        f"tensorlib: bad.tl: checksum mismatch in ['{name}'], bytes 0-7999" for name in "ac"
    ]


@pytest.mark.parametrize("command", ["info", "verify"])
@pytest.mark.parametrize(("path", "words"), [("no\nfile", "No such file"), (__file__, "not a .tl")])
def test_an_error_is_one_line(capsys, command, path, words):
    assert main([command, path]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert words in line


def test_verify_fails_even_if_nobody_reads_its_report():
    Path("a.tl").write_bytes(tl.dumps(W)[:-1])
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [sys.executable, "-m", "tensorlib", "verify", "a.tl"]
    assert subprocess.call(command, stdout=write_end, stderr=write_end) != 0
    os.close(write_end)


def test_the_module_runs_and_shows_progress_on_a_terminal():
    tl.save(W, "a.tl")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command = [sys.executable, "-m", "tensorlib", "verify", "a.tl"]
    assert subprocess.check_output(command, stderr=theirs) == b"a.tl: ok\n"
    os.set_blocking(ours, False)
    assert b"%|" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
