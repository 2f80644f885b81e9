"""A state dict keeps its _metadata, which version 2 of the format holds."""

import collections
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import reference_format
from every_way import Pipe
from foreign_files import legacy_pt, pt, tensor
from support import assert_same, assert_same_tree

import tensorlib as tl
from tensorlib.cli import main

A = np.arange(6.0)
VERSIONS = {"": {"version": 3}, "norm": {"version": 2}}


def state_dict(metadata=VERSIONS, **items):
    result = collections.OrderedDict(items)
    result._metadata = metadata
    return result


def by_writer(tree):
    file = io.BytesIO()
    with tl.Writer(file) as w:
        for key, value in tree.items():
            w[key] = value
    return file.getvalue()


def converted(data, target):
    Path("in").write_bytes(data)
    assert main(["convert", "in", target]) == 0
    return Path(target).read_bytes()


def version_of(data):
    return int.from_bytes(data[8:12], "little")


TREE = {"model": state_dict(w=A, _metadata=1), "empty": state_dict()}
FOREIGN = {"model": state_dict(w=tensor(A), _metadata=1), "empty": state_dict()}
FILES = {
    "tl": lambda: tl.dumps(TREE),
    "zstd": lambda: tl.dumps(TREE, compression="zstd"),
    "writer": lambda: by_writer(TREE),
    "to pt": lambda: tl.dumps(TREE, format="pt"),
    "from pt": lambda: pt(FOREIGN),
    "from legacy pt": lambda: legacy_pt(FOREIGN),
    "pt to tl": lambda: converted(pt(FOREIGN), "out.tl"),
    "tl to pt": lambda: converted(tl.dumps(TREE), "out.pt"),
    "in place": lambda: converted(pt(FOREIGN), "in"),
}


@pytest.mark.parametrize("route", FILES)
def test_it_comes_back_by_every_route(route):
    data = FILES[route]()
    Path("a").write_bytes(data)
    for loaded in (tl.load("a"), tl.load(Pipe(data)), tl.loads(data, keys=["model", "empty"])):
        assert_same_tree(loaded, TREE)
        assert loaded["model"]._metadata == loaded["empty"]._metadata == VERSIONS
    assert tl.load("a", framework="numpy")["model"]._metadata == VERSIONS
    with tl.open("a") as f:
        assert (list(f["model"]), f["model"]["_metadata"]) == (["w", "_metadata"], 1)
        assert_same(f["model"]["w"][1:], A[1:])
        assert pickle.loads(pickle.dumps(f["model"]))._metadata == f["empty"]._metadata == VERSIONS
        assert not hasattr(f.root, "_metadata")


@pytest.mark.parametrize("name", ["a.tl", "a.pt"])
def test_it_comes_with_picked_keys_mappings_and_a_picked_member(name):
    tl.save(state_dict({"scale": A + 1}, w=A, b=A), name)
    for options in ({"keys": ["b"]}, {"mmap": True}):
        assert_same(tl.load(name, **options)._metadata["scale"], A + 1)
    tl.save(TREE, name)
    assert main(["convert", name, name, "--key", "model"]) == 0
    assert tl.load(name)._metadata == VERSIONS


def test_that_of_shards_is_merged():
    tl.save(state_dict({"a": {"version": 2}}, a=A), "1.bin")
    tl.save(state_dict({"b": {"version": 3}}, b=A), "2.bin")
    Path("index.json").write_text(json.dumps({"weight_map": {"b": "2.bin", "a": "1.bin"}}))
    loaded = tl.load("index.json")
    assert list(loaded) == ["b", "a"]
    assert loaded._metadata == {"a": {"version": 2}, "b": {"version": 3}}


def test_only_a_file_that_needs_version_2_has_it():
    class Keyed(dict):
        __getattr__ = dict.__getitem__

    plain = tl.dumps({"w": A})
    assert version_of(plain) == 1
    assert tl.dumps(Keyed(w=A)) == plain
    for tree in (
        [1, state_dict()],
        {"deep": (tl.Record("a.B"),)},
        {0.5: 1},
        [{1}],
        state_dict(None),
    ):
        assert version_of(tl.dumps(tree)) == version_of(by_writer({"x": tree})) == 2


def test_version_2_follows_its_specification():
    tree, _ = reference_format.read(tl.dumps([TREE["model"], tl.Record("a.B", {1: "x"})]))
    assert (list(tree[0]), tree[0]._metadata) == (["w", "_metadata"], VERSIONS)
    assert tree[1] == ("a.B", None, {1: "x"})


def test_what_cannot_be_saved_in_it_is_named():
    with pytest.raises(TypeError, match=r"\['model'\]\._metadata\['x'\]: it is a"):
        tl.dumps({"model": state_dict({"x": object()})})


@pytest.mark.parametrize("name", ["a.tl", "a.pt"])
def test_info_lists_only_its_members(capsys, name):
    tl.save(state_dict(w=A), name)
    assert main(["info", name]) == 0
    assert capsys.readouterr().out.splitlines()[1:] == ["dict of 1", "  w: float64 (6,)  48 B"]
