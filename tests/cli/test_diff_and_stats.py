"""tensorlib diff, and info --stats."""

import collections
import json
import os
import pty
import subprocess
import sys
import termios
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from foreign_files import Call, pt, tensor
from support import DTYPES, special_array

import tensorlib as tl
from tensorlib.cli import main

A = np.arange(6.0).reshape(2, 3)
NAN, INF = float("nan"), float("inf")


@pytest.fixture
def diff(capsys):
    """Gives the status, and then the lines."""

    def diff(a, b, *options):
        for name, content in (("a", a), ("b", b)):
            Path(name).write_bytes(content if isinstance(content, bytes) else tl.dumps(content))
        status = main(["diff", "a", "b", *options])
        return [status, *"".join(capsys.readouterr()).splitlines()]

    return diff


@pytest.mark.parametrize("format", ["tl", "pt", "npz", "safetensors"])
def test_the_same_values_are_the_same_in_any_format(diff, rng, format):
    dtypes = [dtype for dtype in DTYPES if dtype.kind in "biuf" and dtype.isbuiltin == 1]
    tree = collections.OrderedDict((t.name, special_array(rng, (9, 5), t)) for t in dtypes)
    tree.update(empty=A[:0], tied=tree["int8"], scalar=np.array(1.5))
    tree._metadata = {"": {"version": 1}}
    assert diff(tl.dumps(tree, compression="zstd"), tl.dumps(tree, format=format)) == [0]


def test_keys_shapes_types_and_plain_values_are_compared(diff):
    same = {"nan": NAN, "w": A, "text": "é", "none": None}
    a = {"old": {"w": A}, "shape": A, "step": 1, "flag": True, "xs": [1], "r": tl.Record("a.B")}
    b = {"shape": A.T, "step": 2, "flag": 1, "xs": [1, A], "r": tl.Record("a.C"), "new\n": 0.5}
    assert diff(same | a | {"t": A}, b | same | {"t": [A]}) == [
        1,
        "['old']: only in a: dict of 1",
        "['shape']: float64 (2, 3) != float64 (3, 2)",
        "['step']: 1 != 2",
        "['flag']: True != 1",
        "['xs'][1]: only in b: float64 (2, 3)",
        "['r']: a.B of 0 != a.C of 0",
        "['t']: float64 (2, 3) != list of 1",
        r"['new\n']: only in b: 0.5",
    ]


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        (np.int64([0, 2**62]), np.int64([0, 2**62 + 1]), "largest difference 1 at [1]; 1 of 2"),
        (np.int64([-(2**63)]), np.int64([2**63 - 1]), f"largest difference {2**64 - 1} "),
        (np.uint64([2**64 - 1]), np.uint64([2**64 - 4]), "largest difference 3 "),
        (np.uint64([2**63]), np.int64([2**63 - 1]), "largest difference 1 "),
        (np.int64([2**53 + 1]), np.float64([2**53]), "largest difference 1 "),
        (np.int8([-128]), np.uint8([255]), "largest difference 383 "),
        (np.array([True, True]), np.array([True, False]), "largest difference 1 at [1]"),
        (np.float16([-60000]), np.float16([60000]), "largest difference 120000 "),
        (np.array([NAN, INF, -0.0, 1]), np.array([-NAN, INF, 0, 3]), "2 at [3]; 1 of 4 elements"),
        (np.array([INF, 1]), np.array([-INF, INF]), "largest difference inf at [0]; 2 of 2"),
        (np.array([NAN, 1]), np.array([0, 1.5]), "0.5 at [1]; 1 of 2 elements differ; NaN in only"),
        (np.array([NAN]), np.array([INF]), "NaN in only one file at 1 of"),
        (np.complex64([1, complex(INF, 1)]), np.complex64([4 + 4j, complex(INF, 1)]), "5 at [0]"),
        (np.complex64([2 + 1j]), np.float32([2]), "largest difference 1 "),
        (*(np.array([x, NAN], ml_dtypes.float8_e4m3fn) for x in (448, -448)), "difference 896 "),
    ],
)
def test_the_largest_difference_is_right(diff, a, b, words):
    status, line = diff(a, b)
    assert status == 1
    assert words in line


def test_tensors_of_other_dtypes_and_layouts_are_lined_up_across_reads(diff):
    a = np.zeros((1100, 2001))
    b = a.astype("f2")
    b[0, 0], b[1099, 7] = 1, -2
    np.savez("a.npz", small=A, w=np.asfortranarray(a), last=A)
    assert diff(Path("a.npz").read_bytes(), {"last": A, "w": b, "small": A}) == [
        1,
        "['w']: dtype float64 != float16; largest difference 2 at [1099, 7]; "
        "2 of 2,201,100 elements differ",
    ]


def test_a_tolerance_passes_small_differences_and_casts_but_no_nan(diff):
    a, b = {"w": A, "loss": 1.0}, {"w": A + 0.25, "loss": 1.25}
    assert diff(a, b, "--atol", "0.25") == [0]
    assert len(diff(a, b, "--atol", "0.24")) == 3
    assert diff(A, A.astype("f4")) == [1, "the object: dtype float64 != float32"]
    assert diff(A, A.astype("f4"), "--atol", "0") == [0, "the object: dtype float64 != float32"]
    assert diff(A, A.astype("i4"), "--atol", "1")[0] == 1
    assert diff(A, A * NAN, "--atol", "1e300")[0] == 1
    assert diff(np.int64([0]), np.int64([2**53 + 1]), "--atol", str(2**53))[0] == 1
    assert diff(np.int8([0]), np.int8([9]), "--atol", "1e30") == [0]


def test_cycles_shared_containers_sets_and_objects_as_keys_are_compared(diff):
    def tree(value):
        ring, shared = [tensor(A * value)], [1]
        ring.append(ring)
        for _ in range(100):
            shared = [shared, shared]
        return pt([ring, shared, {Call("a.Key", state={"n": value}): 1}, {"x", value}])

    assert diff(tree(1), tree(1)) == [0]
    assert [line[:3] for line in diff(tree(1), tree(2))[1:]] == ["[0]", "[2]", "[3]"]
    Path("in").write_bytes(pt({"s": {"x", "y"}}))
    assert main(["convert", "in", "out"]) == main(["diff", "in", "out"]) == 0


LARGE = np.full(2_200_000, 3.0)


def damaged(a, format):
    return tl.dumps({"v": A, "w": a}, format=format).replace(a[:4].tobytes(), bytes(32), 1)


@pytest.mark.parametrize("format", ["tl", "pt"])
@pytest.mark.parametrize("size", [9, None])
def test_damage_is_trouble_and_names_its_file_and_tensor(diff, capsys, format, size):
    good, bad = {"v": A, "w": LARGE[:size]}, damaged(LARGE[:size], format)
    for name, files in (("a", (bad, good)), ("b", (good, bad))):
        status, line = diff(*files)
        assert status == 2
        assert line.startswith(f"tensorlib: {name}: checksum mismatch in ['w']")
    assert main(["info", "--stats", "b"]) == 1
    assert "b: checksum mismatch in ['w']" in capsys.readouterr().err


def test_what_cannot_be_compared_is_trouble(diff, capsys):
    dates = pt({"d": np.array([0], "M8[s]")})
    assert diff(A, b"") == [2, "tensorlib: b: the file is empty"]
    assert diff(dates, dates)[0] == diff(A, 2 * tl.dumps(A))[0] == 2
    assert main(["diff", "a", "missing"]) == 2
    assert capsys.readouterr().err == "tensorlib: missing: No such file or directory\n"
    for atol in ("nan", "-1", "x"):
        with pytest.raises(SystemExit, match="2"):
            main(["diff", "a", "a", "--atol", atol])


def statistics(a, capsys):
    tl.save(a, "a.tl", durable=False)
    assert main(["info", "--stats", "--json", "a.tl"]) == 0
    root = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["root"]
    return [root[name] for name in ("min", "max", "mean", "nan", "inf")]


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype.kind != "c"], ids=str)
def test_statistics_are_those_of_exact_arithmetic(capsys, rng, dtype):
    a = np.concatenate([special_array(rng, (50,), dtype) for _ in range(9)])
    values = (a if dtype.kind in "iu" else a.astype("f8")).tolist()
    finite = [value for value in values if abs(value) < INF]
    mean = float(sum(map(Fraction, finite)) / len(finite))
    mean = pytest.approx(mean, abs=max(map(abs, finite)) * 1e-15 if dtype.kind not in "biu" else 0)
    infinite = values.count(INF) + values.count(-INF)
    expected = [min(finite), max(finite), mean, len(values) - len(finite) - infinite, infinite]
    assert statistics(a, capsys) == expected


def test_statistics_of_large_empty_huge_and_complex_tensors(capsys):
    large = LARGE.copy()
    large[[0, 5, -3, -2, -1]] = -1, NAN, NAN, INF, 7
    assert statistics(large, capsys) == [-1, 7, 3, 2, 1]
    assert statistics(A[:0], capsys) == [None, None, None, 0, 0]
    assert statistics(A * NAN, capsys) == [None, None, None, 6, 0]
    assert statistics(np.full(4, 1.5e308), capsys) == [1.5e308] * 3 + [0, 0]
    assert statistics(np.complex64([3 + 4j, -1, NAN, INF]), capsys) == [1, 5, "(1+2j)", 1, 1]


@pytest.mark.parametrize("command", ["diff a.tl a.tl", "info --stats a.tl"])
def test_they_show_progress_on_a_terminal(command):
    tl.save(A, "a.tl")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    subprocess.check_output([sys.executable, "-m", "tensorlib", *command.split()], stderr=theirs)
    os.set_blocking(ours, False)
    assert b"%|" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
