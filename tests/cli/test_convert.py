"""What all other formats share: refusing to save, streams, and the command."""

import collections
import functools
import gc
import gzip
import io
import json
import os
import pickle
import pty
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pytest
from foreign_files import Call, Storage, legacy_pt, lua_tensor, npz, pt, t7, tensor, view
from support import MIB, assert_same, assert_same_tree, random_array, run_python

import tensorlib as tl
from tensorlib.cli import main
from tensorlib.io.pieces import PieceReader

A = np.arange(6.0).reshape(2, 3)
DICT_FORMATS = ["tl", "npz", "safetensors", "pt"]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("tl.save({'a': t}, 'a.npy')", TypeError, "the object: it is a dict.* one tensor"),
        ("tl.save(t, 'a.npz')", TypeError, "it is a Tensor.* flat dict"),
        ("tl.save({'a': {'b': t}}, 'a.safetensors')", TypeError, r"\['a'\]: it is a dict"),
        ("tl.save({'a': t, 'lr': 0.1}, 'a.npz')", TypeError, r"\['lr'\]: it is a float"),
        ("tl.save({1: t}, 'a.npz')", TypeError, "its key is an int"),
        ("tl.save({'a': {t.numpy()[0]}}, 'a.pt')", TypeError, r"\['a'\]: it is a set"),
        ("tl.save({'a\\0': t}, 'a.npz')", ValueError, "no NUL"),
        ("tl.save({'a' * 70_000: t}, 'a.npz')", ValueError, "at most 65531 bytes"),
        ("tl.save({'\\ud800': t}, 'a.safetensors')", ValueError, "only UTF-8"),
        ("tl.save({}, 'a.safetensors', metadata={'a': '\\ud800'})", ValueError, "only UTF-8"),
        ("tl.save({'__metadata__': t}, 'a.safetensors')", ValueError, "for itself"),
        ("tl.save({'a': t.bfloat16()}, 'a.npz')", ValueError, "bfloat16. .tl, .safetensors"),
        ("tl.save({'a': t.to('c16')}, 'a.safetensors')", ValueError, "not hold complex128"),
        ("tl.save([2**3000], 'a.pt')", ValueError, r"\[0\]: PyTorch reads ints of at most"),
        ("tl.save(t, 'a.pt', metadata={'a': 'b'})", ValueError, "no metadata"),
        ("tl.save({}, 'a.safetensors', metadata={'a': 1})", TypeError, "dict of strings"),
        ("tl.save(t, 'a.npy', compression='zstd')", ValueError, "compression for .npy is None"),
        ("tl.save({}, 'a.npz', compression='zstd')", ValueError, "None or 'deflate'"),
        ("tl.save(t, 'a.t7')", ValueError, "does not write"),
        ("tl.save(t, 'a.CSV')", ValueError, "does not write"),
        ("tl.Writer('a.npz')", ValueError, "only .tl"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_before_anything_is_written(call, error, words):
    with pytest.raises(error, match=words):
        eval(call, {"tl": tl, "t": tl.ones(1)})
    assert not list(Path().iterdir())


@pytest.mark.parametrize("format", ["npy", *DICT_FORMATS[1:]])
def test_a_path_a_stream_and_dumps_get_the_same_bytes_and_contents_tell_the_format(format):
    large = np.arange(600_001.0)[::-2]
    tree = large if format == "npy" else {"a": A, "b": large, "c": A}
    stream = io.BytesIO()
    tl.save(tree, stream, format=format)
    tl.save(tree, f"a.{format.upper()}")
    assert stream.getvalue() == tl.dumps(tree, format=format)
    assert stream.getvalue() == Path(f"a.{format.upper()}").read_bytes()
    os.rename(f"a.{format.upper()}", "misnamed.tl")
    assert_same_tree(tl.load("misnamed.tl"), tree)
    with tl.open("misnamed.tl") as f:
        assert f.format == format
        twin = pickle.loads(pickle.dumps(f.root))
    assert_same((twin if format == "npy" else twin["b"])[-3:], large[-3:])


@pytest.mark.parametrize("format", DICT_FORMATS[1:])
def test_no_descriptor_or_memory_is_left_behind(format):
    def use():
        tl.save({"a": A, "b": A.T}, "good", format=format)
        Path("bad").write_bytes(Path("good").read_bytes()[:-1])
        mapped = tl.load("good", mmap=True)
        with tl.open("good") as f, pytest.raises(tl.FormatError):
            tl.verify("good"), f["b"][1], tl.load("good"), tl.open("bad")
        return mapped

    def held():
        return os.listdir("/proc/self/fd"), tl.memory_stats()["allocated"]

    gc.collect()
    before = held()
    mappings = [use() for _ in range(10)]
    assert held() == before
    assert_same(mappings[0]["a"], A)
    with pytest.raises(BufferError):
        mappings[0]["a"].resize_(7)


def test_no_format_is_imported_before_it_is_used():
    code = "print([m for m in sys.modules if 'io.formats.' in m or m == 'torch'])"
    imported = run_python(code)
    assert "tensorlib.io.formats.tl" in imported
    assert not any(word in imported for word in ("np", "pt", "zip", "safe", "t7", "torch"))


@pytest.mark.parametrize("target", DICT_FORMATS)
@pytest.mark.parametrize("source", [*DICT_FORMATS, "zstd", "deflate", "legacy", "t7"])
def test_every_format_converts_to_what_save_would_write(rng, monkeypatch, source, target):
    monkeypatch.setattr(PieceReader, "part_bytes", MIB)
    shapes = [(3, 2, 50_001), (70, 101), (0, 3), (1,), (1,)]
    tree = {f"t{n}": random_array(rng, shape, "f4") for n, shape in enumerate(shapes)}
    makers = {
        "zstd": lambda: tl.dumps(tree, compression="zstd"),
        "deflate": lambda: npz(
            {k: np.asfortranarray(a) for k, a in tree.items()}, np.savez_compressed
        ),
        "legacy": lambda: legacy_pt({key: tensor(a) for key, a in tree.items()}),
        "t7": lambda: t7({key: lua_tensor(a) for key, a in tree.items()}),
    }
    Path("in").write_bytes(makers.get(source, lambda: tl.dumps(tree, format=source))())
    assert main(["convert", "in", f"out.{target}"]) == 0
    assert Path(f"out.{target}").read_bytes() == tl.dumps(tree, format=target)


def test_a_bloated_file_of_slices_becomes_compact_in_place():
    storage = Storage(np.arange(100_000.0))
    column = view(storage, 1, (10,), (10_000,))
    Path("a.pt").write_bytes(pt({"x": column, "tied": column, "y": view(storage, 5, (), ())}))
    assert main(["convert", "a.pt", "a.pt"]) == 0
    assert os.path.getsize("a.pt") < 1500
    loaded = tl.load("a.pt")
    assert loaded["x"] is loaded["tied"]
    assert (loaded["x"].tolist(), loaded["y"].item()) == (storage.array[1::10_000].tolist(), 5)


def test_options_pick_name_and_compress():
    model = Call("a.Model", state={"w": tensor(A), "names": {"b", "a"}})
    Path("a.pt").write_bytes(pt({"models": [model], "other": np.array(["text"])}))
    assert main(["convert", "a.pt", "a.tl", "--key", "models", "--compression", "zstd"]) == 0
    [record] = tl.load("a.tl")
    assert (record.type_name, record["names"]) == ("a.Model", {"a", "b"})
    assert Path("a.tl").read_bytes() == tl.dumps([record], compression="zstd")
    assert main(["convert", "a.tl", "w", "--key", "0", "--key", "w", "--format", "npy"]) == 0
    assert main(["convert", "w", "w.npz", "--name", "weight"]) == 0
    assert_same_tree(tl.load("w.npz"), {"weight": A})


def test_metadata_is_kept_where_it_can_be(capsys):
    tl.save({"a": A}, "a.safetensors", metadata={"format": "pt"})
    assert main(["convert", "a.safetensors", "a.tl"]) == main(["convert", "a.tl", "a.pt"]) == 0
    with tl.open("a.tl") as f:
        assert f.metadata == {"format": "pt"}
    [note] = capsys.readouterr().err.splitlines()
    assert "left out the metadata" in note


STATE = collections.OrderedDict(w=A)
STATE._metadata = {"": {"version": 2}}
PARAMETER = Call("torch._utils._rebuild_parameter", (tensor(A), True, None))
LOSSES = {
    "a Parameter": (pt({"w": PARAMETER}), "pt"),
    "a NumPy scalar": (pt({"best": np.float64(0.5)}), "pt"),
    "a defaultdict": (legacy_pt(collections.defaultdict(list)), "pt"),
    "a bytearray": (pt([bytearray(b"a")]), "pt"),
    "requires_grad": (pt(Call(tensor(A).name, (*tensor(A).arguments[:4], True, None))), "pt"),
    "the member 'model/notes.json'": (pt(1, **{"notes.json": b"{}"}), "pt"),
    "the metadata": (tl.dumps({"w": A}, metadata={"a": "b"}), "npz"),
    "_metadata": (tl.dumps(STATE), "safetensors"),
    "the class 'a.B'": (tl.dumps(tl.Record("a.B", {"w": A})), "npz"),
}


@pytest.mark.parametrize("words", LOSSES)
def test_a_loss_is_noted_and_never_replaces_the_original(capsys, words):
    data, format = LOSSES[words]
    Path("a").write_bytes(data)
    os.symlink("a", "link")
    statuses = [main(["convert", "a", out, "--format", format]) for out in ("a", "link", "b")]
    assert statuses == [1, 1, 0]
    assert Path("a").read_bytes() == data
    assert [words in line for line in capsys.readouterr().err.splitlines()] == [True] * 3


def test_a_table_is_never_converted_in_place(capsys):
    Path("a.txt").write_text("a,b\n1,2\n")
    assert main(["convert", "a.txt", "a.txt"]) == 1
    assert Path("a.txt").read_text() == "a,b\n1,2\n"
    assert "another name" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["last.ckpt", "pytorch_model.BIN", "checkpoint.pth.tar"])
def test_a_name_that_tools_take_for_pytorchs_gets_its_format(name):
    def format_after(save):
        save()
        with tl.open(name) as f:
            return f.format

    tl.save({"a": A}, "a.safetensors", metadata={"format": "pt"})
    assert format_after(lambda: tl.save({"a": A}, name)) == "pt"
    assert format_after(lambda: main(["convert", "a.safetensors", name])) == "pt"
    for option in ({"format": "tl"}, {"compression": "zstd"}, {"metadata": {"a": "b"}}):
        assert format_after(functools.partial(tl.save, {"a": A}, name, **option)) == "tl"
    assert format_after(lambda: main(["convert", name, name, "--compression", "zstd"])) == "tl"
    assert format_after(lambda: tl.Writer(name).close()) == "tl"


def test_a_suffix_that_names_no_format_is_noted(capsys):
    tl.save(A, "a.tl")
    for rest in ("b.weights", "b.PTH", "b.ckpt", "b.bin --format tl"):
        assert main(["convert", "a.tl", *rest.split()]) == 0
    [note] = capsys.readouterr().err.splitlines()
    assert ".weights names no format, so it is a .tl file" in note


def doubling(times, leaf):
    for _ in range(times):
        leaf = [leaf, leaf]
    return leaf


RING = []
RING.append(RING)
BIG = np.arange(150_000.0)
UNCONVERTIBLE = {
    r"['a']: it is a dict": (pt({"a": {"b": tensor(A)}}), "out.safetensors"),
    "[0]: it contains itself": (t7(RING), "out.tl"),
    "shared values": (pt(doubling(100, 1)), "out.tl"),
    "16 times as large": (pt(["a" * 100_000] * 2000), "out.pt"),
    "checksum mismatch in ['a']": (
        pt({"a": tensor(BIG)}).replace(BIG.tobytes(), bytes(BIG.nbytes)),
        "out.npz",
    ),
    "several objects": (2 * tl.dumps(A), "out.npy"),
    "the object has no 'b'": (tl.dumps({"a": A}), "out.npy --key b"),
    "['a'] has no 'b'. A repeated": (tl.dumps({"a": {}, "b": A}), "out.tl --key a --key b"),
}


@pytest.mark.parametrize("words", UNCONVERTIBLE)
def test_a_failed_conversion_says_why_and_leaves_nothing(capsys, monkeypatch, words):
    monkeypatch.setattr(PieceReader, "part_bytes", MIB)
    data, rest = UNCONVERTIBLE[words]
    Path("in").write_bytes(data)
    assert main(["convert", "in", *rest.split()]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert words in line
    assert os.listdir() == ["in"]


@pytest.mark.unsanitized
def test_conversion_takes_bounded_memory():
    np.lib.format.open_memmap("a.npy", "w+", "f4", (8000, 8000), fortran_order=True).flush()
    code = """
        from support import resident_bytes
        from tensorlib.cli import main
        before = resident_bytes()
        assert main(["convert", "a.npy", "a.pt"]) == main(["convert", "a.pt", "a.tl"]) == 0
        print(resident_bytes("VmHWM:") - before, os.path.getsize("a.tl"))
    """
    growth, size = map(int, run_python(code).split())
    for path in list(Path().iterdir()):
        path.unlink()
    assert size > 256e6
    assert growth < 128 * MIB


def test_conversion_shows_progress_on_a_terminal():
    tl.save(A, "a.npy")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command = [sys.executable, "-m", "tensorlib", "convert", "a.npy", "a.tl"]
    subprocess.check_call(command, stderr=theirs)
    os.set_blocking(ours, False)
    assert b"%|" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


def test_info_shows_records_cycles_and_what_cannot_be_loaded(capsys):
    state = {"w": tensor(A), "names": np.zeros(1, "M8[s]"), (1, 2): RING}
    Path("a.pt").write_bytes(pt(Call("a.Model", state=state)))
    assert main(["info", "a.pt"]) == 0
    assert capsys.readouterr().out.splitlines()[1:] == [
        "a.Model of 3",
        "  w: float64 (2, 3)  48 B",
        "  names: has the datetime dtype <M8, which cannot be loaded",
        "  (1, 2): list of 1",
        "    0: list of 1  as above",
    ]
    assert main(["info", "--json", "a.pt"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["format"], facts["root"]["type_name"]) == ("pt", "a.Model")
    assert facts["root"]["items"][1:] == [
        {"key": "names", "type": "unsupported", "reason": "the datetime dtype <M8"},
        {"key": "(1, 2)", "type": "list", "items": [{"type": "list", "repeated": True}]},
    ]


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_info_does_not_write_out_what_is_shared(capsys, options):
    text = "a" * 100_000
    Path("a.pt").write_bytes(pt([doubling(100, 1), *({text: text} for _ in range(100))]))
    assert main(["info", *options, "a.pt"]) == 0
    assert len(capsys.readouterr().out) < 2 * len(text)


def test_verify_names_every_damaged_member(capsys):
    data = npz({"a": A, "b": A + 1, "c": A}).replace(A.tobytes(), bytes(48))
    Path("a.npz").write_bytes(data)
    assert main(["verify", "a.npz"]) == 1
    assert capsys.readouterr().err.splitlines() == [
        f"tensorlib: a.npz: checksum mismatch in ['{name}']" for name in "ac"
    ]


@pytest.mark.parametrize("name", ["table.csv", "TABLE.TSV.GZ"])
def test_a_table_is_converted_and_load_points_to_read_csv(name):
    text = b"a\tb\n1\t2.5\n"
    Path(name).write_bytes(gzip.compress(text) if name.endswith("GZ") else text)
    assert main(["convert", name, "table.npz", "--name", "x"]) == 0
    assert tl.load("table.npz")["x"].tolist() == [[1, 2.5]]
    assert main(["convert", name, "table.tl", "--key", "a"]) == 1
    with pytest.raises(tl.FormatError, match="use read_csv"):
        tl.loads(text)


def test_a_first_row_that_is_in_doubt_is_settled_by_a_flag():
    Path("a.csv").write_text("0,1\n2,3\n")
    assert main(["convert", "a.csv", "a.npy"]) == 1
    for flag, rows in [("--header", [[2, 3]]), ("--no-header", [[0, 1], [2, 3]])]:
        assert main(["convert", "a.csv", "a.npy", flag]) == 0
        assert tl.load("a.npy").tolist() == rows
