"""convert's --dtype, --drop, --rename, --flatten and --max-shard-size."""

import collections
import json
import os
import re
import shlex
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from foreign_files import Call, pt, t7, tensor
from support import MIB, ROOT, assert_same, assert_same_tree

import tensorlib as tl
from tensorlib.cli import main
from tensorlib.io.pieces import PieceReader

A, B = np.arange(6.0).reshape(2, 3) / 7, np.arange(4)
INDEX = "m/model.safetensors.index.json"


def converted(tree, options, target="out.tl"):
    tl.save(tree, "in.tl", durable=False)
    assert main(["convert", "in.tl", target, *shlex.split(options)]) == 0
    return tl.load(target)


def state_dict(keys, modules):
    state = collections.OrderedDict.fromkeys(keys, A)
    state._metadata = collections.OrderedDict((name, {"was": name}) for name in modules)
    return state


def origins(state):
    return {name: entry["was"] for name, entry in state._metadata.items()}


@pytest.mark.parametrize("target", ["out.tl", "out.pt", "out.safetensors", "m/w.tl.index.json"])
def test_floating_tensors_are_cast_and_ties_stay(monkeypatch, target):
    monkeypatch.setattr(PieceReader, "part_bytes", MIB)
    large = np.linspace(-9, 9, 600_000, dtype="f4").reshape(3, -1)
    large[2, -3:] = np.inf, np.nan, -np.inf
    floating = {"a": A, "large": large, "tied": A, "empty": A[:0], "0-d": np.array(0.1)}
    others = {"int": B, "complex": A.astype("c8"), "bool": B > 1}
    loaded = converted(floating | others, "--dtype float16", target)
    for key, a in floating.items():
        assert_same(loaded[key], a.astype("f2"))
    assert_same_tree({key: loaded[key] for key in others}, others)
    assert (loaded["a"] is loaded["tied"]) == ("safetensors" not in target)


@pytest.mark.parametrize("size", [3, 1_300_000])
@pytest.mark.parametrize(
    ("dtype", "value", "result"),
    [
        ("float16", 65520, "inf"),
        ("bfloat16", np.finfo("f4").min, "-inf"),
        ("float8_e4m3fn", 470, "nan"),
        ("float8_e4m3fn", np.inf, "nan"),
        ("float8_e5m2", 1e5, "inf"),
    ],
)
def test_a_cast_that_overflows_is_refused(capsys, monkeypatch, size, dtype, value, result):
    monkeypatch.setattr(PieceReader, "part_bytes", MIB)
    w = np.ones(size, "f4")
    w[-2:] = np.nan, value
    tl.save({"fine": A, "w": w}, "a.pt")
    before = Path("a.pt").read_bytes()
    assert main(["convert", "a.pt", "a.pt", "--dtype", dtype]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert f"['w'] has the value {w[-1]!s}, which would be {result} in {dtype}" in line
    assert Path("a.pt").read_bytes() == before


def test_quantised_weights_are_not_cast_even_without_their_scales(capsys):
    weight = A.astype(ml_dtypes.float8_e4m3fn)
    tree = {"fc.weight": weight, "fc.weight_scale": A + 1, "norm": A}
    loaded = converted(tree, "--dtype f2 --drop *scale")
    assert_same_tree(loaded, {"fc.weight": weight, "norm": A.astype("f2")})
    assert "quantised" in capsys.readouterr().err


@pytest.mark.parametrize("format", ["tl", "pt"])
@pytest.mark.parametrize("size", [100, 600_000])
def test_damage_that_is_found_through_a_cast_names_its_tensor(capsys, monkeypatch, format, size):
    monkeypatch.setattr(PieceReader, "part_bytes", MIB)
    w = np.full(size, 3.0)
    data = tl.dumps({"a": A, "w": w}, format=format)
    Path("in").write_bytes(data.replace(w[:9].tobytes(), (w[:9] * 1e30).tobytes(), 1))
    assert main(["convert", "in", "out.tl", "--dtype", "float16"]) == 1
    assert "in: checksum mismatch in ['w']" in capsys.readouterr().err
    assert os.listdir() == ["in"]


def test_a_table_is_read_in_the_dtype():
    Path("a.csv").write_text("a,b\n1,2.5\n")
    assert main(["convert", "a.csv", "a.npy", "--dtype", "float16"]) == 0
    assert_same(tl.load("a.npy"), np.array([[1, 2.5]], "f2"))


NESTED = {"model": {"l.1.w": 1, "l.1.b": 2, "l.10.w": 3}, "opt": {0: {"m": 4}}, "xs": [5, (6, 7)]}


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ("--drop opt --drop *.m --drop xs", {"opt": None, "xs": None}),
        ("--drop model.l.1", {"model": {"l.10.w": 3}}),
        ("--drop *.w --drop xs.1.0", {"model": {"l.1.b": 2}, "xs": [5, (7,)]}),
        ("--drop opt.*", {"opt": {}}),
        ("--rename model.l.1=model.a", {"model": {"a.w": 1, "a.b": 2, "l.10.w": 3}}),
        ("--rename opt.0=opt.3", {"opt": {3: {"m": 4}}}),
        ("--rename opt.=o.", {"opt": None, "o": NESTED["opt"]}),
        ("--rename opt=xs --rename xs=opt", {"opt": NESTED["xs"], "xs": NESTED["opt"]}),
        ("--rename opt=o --rename opt.0.m=o.0.v", {"opt": None, "o": {0: {"v": 4}}}),
        ("--drop opt --rename xs=opt", {"opt": NESTED["xs"], "xs": None}),
    ],
)
def test_drop_and_rename_go_by_dotted_names(options, changes):
    expected = {key: value for key, value in (NESTED | changes).items() if value is not None}
    assert converted(NESTED, options) == expected


def test_a_shared_container_is_changed_only_under_the_name_that_is_given():
    shared = {"a": 1, "b": 2}
    Path("a.pt").write_bytes(pt({"x": shared, "y": shared, "names": np.array([0], "M8[s]")}))
    assert main(["convert", "a.pt", "a.tl", "--drop", "x.a"]) == 1
    assert main(["convert", "a.pt", "a.tl", "--drop", "x.a", "--drop", "names"]) == 0
    assert tl.load("a.tl") == {"x": {"b": 2}, "y": shared}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--rename net.=", {"": "net", "a": "net.a", "a.act": "net.a.act", "b": "net.b"}),
        ("--rename net.=  --drop net.a.*", {"": "net", "b": "net.b"}),
        ("--rename net=n --drop *.w", {"": "", "n": "net", "n.b": "net.b"}),
        ("--rename =x. --drop net.a", {"x": "", "x.net": "net", "x.net.b": "net.b"}),
    ],
)
def test_the_metadata_of_a_state_dict_follows(options, expected):
    modules = ["", "net", "net.a", "net.a.act", "net.b"]
    state = state_dict(["net.a.w", "net.b.w", "net.b.bias"], modules)
    assert origins(converted(state, options)) == expected


def test_the_metadata_follows_within_a_tree_and_through_flattening():
    tree = {"model": state_dict(["fc.w"], ["", "fc"]), "ema": state_dict(["w"], [""])}
    loaded = converted(tree, "--rename model.fc=model.head")
    assert origins(loaded["model"]) == {"": "", "head": "fc"}
    loaded = converted(tree, "--flatten --rename model=net", "out.pt")
    assert origins(loaded) == {"net": "", "net.fc": "fc", "ema": ""}


def test_flatten_gives_dotted_names_and_keeps_pytorchs_values_whole(capsys):
    quantised = tl.Record("torch.quantized", {"values": B})
    tree = {"a": {"w": A, 3: [A, None]}, "q": quantised, "args": tl.Record("a.B", {"lr": 0.5})}
    loaded = converted(tree | {"hooks": {}}, "--flatten")
    assert list(loaded) == ["a.w", "a.3.0", "a.3.1", "q", "args.lr"]
    assert loaded["a.w"] is loaded["a.3.0"]
    assert (loaded["q"].type_name, loaded["args.lr"]) == ("torch.quantized", 0.5)
    assert capsys.readouterr().err.splitlines() == [
        "tensorlib: left out the class 'a.B'",
        "tensorlib: left out 'hooks', which is empty",
    ]


def test_in_place_only_what_is_asked_for_is_lost():
    tl.save({"m": {"w": A}, "args": tl.Record("a.B", {"lr": 0.5})}, "a.tl", metadata={"k": "v"})
    before = Path("a.tl").read_bytes()
    assert main(["convert", "a.tl", "a.tl", "--flatten"]) == 1
    assert Path("a.tl").read_bytes() == before
    assert main(["convert", "a.tl", "a.tl", "--flatten", "--drop", "args", "--dtype", "f4"]) == 0
    assert Path("a.tl").read_bytes() == tl.dumps({"m.w": A.astype("f4")}, metadata={"k": "v"})


def doubling(times):
    tree = []
    for _ in range(times):
        tree = [tree, tree]
    return tree


def module(kind="a.Net", **modules):
    return Call(kind, state={"_parameters": {"w": tensor(A)}, "_buffers": {}, "_modules": modules})


RING = []
RING.append(RING)
FLAT = tl.dumps({"a.w": A, "b.w": A, "step": 1})
REFUSED = {
    "'c*' matches nothing": (FLAT, "out --drop a.w --drop c*"),
    "starts with 'a.'": (FLAT, "out --drop a.w --rename a.=c."),
    "two values would be named 'b.w'": (FLAT, "out --rename a=b"),
    "two new names": (FLAT, "out --rename a=c --rename a=d"),
    "two values would be named 'a.1'": (tl.dumps({"a": {1: A}, "a.1": A}), "out --flatten"),
    "Add --flatten": (tl.dumps({"a": {"w": A}}), "out --rename a.="),
    "'0' cannot become 'x'": (tl.dumps([A]), "out --rename 0=x"),
    "--name gives": (tl.dumps(A), "out --flatten"),
    "'*' matches nothing": (tl.dumps(A), "out --drop *"),
    "floating dtype, such as bfloat16 or float32, not 'int8'": (FLAT, "out --dtype int8"),
    "not 'bf61'": (FLAT, "out --dtype bf61"),
    "--flatten or --drop": (FLAT, INDEX),
    "model.safetensors.index.json": (FLAT, "out.safetensors --max-shard-size 1GB"),
    "not 'big'": (FLAT, f"{INDEX} --max-shard-size big"),
    "'0': it contains itself": (t7(RING), "out --flatten"),
    "16 times as large": (pt({"a" * 900: {"b" * 50: doubling(20)}}), "out --flatten"),
    "over 1000 characters": (pt({"a" * 2000: [1]}), "out --drop x"),
    "'q': only the code of": (pt(module(q=module("torch.ao.nn.quantized.X"))), "out --flatten"),
    "only the code of 'a.Odd'": (pt(module(q=Call("a.Odd", state=(1, 2)))), "out --flatten"),
}


@pytest.mark.parametrize("words", REFUSED)
def test_surgery_that_cannot_be_done_says_why_and_leaves_nothing(capsys, words):
    data, rest = REFUSED[words]
    Path("in").write_bytes(data)
    assert main(["convert", "in", *rest.split()]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert words in line
    assert os.listdir() == ["in"]


def test_shards_are_converted_in_place_and_their_totals_stay_true():
    tl.save({"a": A, "b": A + 1, "c": B}, INDEX, metadata={"total_parameters": "16", "k": "v"})
    assert main(["convert", INDEX, INDEX, "--dtype", "f4", "--max-shard-size", "32"]) == 0
    notes = {"format": "pt", "k": "v", "total_parameters": 16, "total_size": 80}
    assert json.loads(Path(INDEX).read_text())["metadata"] == notes
    assert len(os.listdir("m")) == 4
    assert main(["convert", INDEX, "one.tl", "--drop", "[ac]"]) == 0
    assert_same_tree(tl.load("one.tl"), {"b": (A + 1).astype("f4")})
    with tl.open("one.tl") as f:
        assert f.metadata == {"format": "pt", "k": "v"}


def test_a_conversion_never_spoils_the_shards_that_it_reads(capsys):
    tl.save({"a": A, "b": B}, INDEX)
    shard = "m/model-00001-of-00001.safetensors"
    Path(INDEX).write_text(json.dumps({"weight_map": {"a": os.path.basename(shard)}}))
    assert main(["convert", INDEX, shard]) == main(["convert", INDEX, INDEX]) == 1
    first, second = capsys.readouterr().err.splitlines()
    assert "is a shard of" in first
    assert "would lose ['b']" in second
    assert set(tl.load(shard)) == {"a", "b"}


def test_the_commands_in_the_manual_print_what_it_shows(capsys):
    page = (ROOT / "docs/command.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {"tl": tl, "np": np})
    examples = re.findall(r"^\$ tensorlib (.*)\n((?:[^$`].*\n)*)", page, re.M)
    assert examples
    for command, output in examples:
        main(shlex.split(command))
        assert capsys.readouterr() == (output, "")
