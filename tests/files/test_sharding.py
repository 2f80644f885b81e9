"""Saving shards and their index."""

import collections
import fcntl
import json
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_tree

import tensorlib as tl

INDEX = "m/model.safetensors.index.json"


def tree_of(value):
    return {key: np.full(100, value, "f4") for key in "cab"}


def save(value, **options):
    tl.save(tree_of(value), INDEX, max_shard_size=800, **options)


def weight_map(index=INDEX):
    return json.loads(Path(index).read_text())["weight_map"]


def value_saved():
    [value] = {x for t in tl.load(INDEX).values() for x in t.tolist()}
    return value


def strays():
    return set(os.listdir("m")) - {os.path.basename(INDEX), *weight_map().values()}


@pytest.mark.parametrize(
    ("name", "pattern", "format"),
    [
        ("model.safetensors.index.json", "model-{}.safetensors", "safetensors"),
        ("model.safetensors.index.fp16.json", "model.fp16-{}.safetensors", "safetensors"),
        ("pytorch_model.bin.index.json", "pytorch_model-{}.bin", "pt"),
        ("w.tl.index.json", "w-{}.tl", "tl"),
        ("w.index.json", "w-{}.tl", "tl"),
    ],
)
def test_shards_have_the_usual_names_and_the_size_asked_for(name, pattern, format):
    tree = {key: np.ones(size, "u1") for key, size in zip("edcba", [600, 424, 1, 5000, 9])}  # noqa: B905
    tl.save(tree, Path("x/y", name), max_shard_size="1 KiB", metadata={"k": "v"})
    shards = [pattern.format(f"0000{number}-of-00004") for number in (1, 1, 2, 3, 4)]
    assert json.loads(Path("x/y", name).read_text()) == {
        "metadata": {"k": "v", "total_size": 6034},
        "weight_map": dict(zip(tree, shards, strict=True)),
    }
    assert set(os.listdir("x/y")) == {name, *shards}
    assert_same_tree(tl.load(f"x/y/{name}"), tree)
    with tl.open(f"x/y/{shards[0]}") as f:
        assert f.format == format
        assert f.metadata == ({"format": "pt", "k": "v"} if format == "safetensors" else {})


@pytest.mark.parametrize(
    ("size", "count"), [(None, 1), ("5GB", 1), ("1.2kb", 1), ("1199B", 2), ("799", 3), (1, 3)]
)
def test_a_size_is_an_int_or_text(size, count):
    tl.save(tree_of(1), INDEX, max_shard_size=size)
    assert len(set(weight_map().values())) == count


@pytest.mark.parametrize("index", ["w.tl.index.json", "w.bin.index.json"])
def test_ties_and_a_state_dicts_metadata_are_kept_where_the_format_can(index):
    state = collections.OrderedDict(tree_of(1))
    state["head"], state._metadata = state["c"][:], {"": {"version": 2}}
    tl.save(state, index, max_shard_size=1)
    loaded = tl.load(index)
    assert (list(loaded), loaded._metadata) == (list(state), state._metadata)
    assert loaded["head"] is loaded["c"]


def test_there_may_be_no_shard_or_very_many():
    for count in (0, 300):
        tree = {str(number): np.full(1, number) for number in range(count)}
        tl.save(tree, INDEX, max_shard_size=1, durable=False)
        assert_same_tree(tl.load(INDEX), tree)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("tl.save(t, 'model.safetensors', max_shard_size=1)", ValueError, "of an index"),
        ("tl.save(t, io.BytesIO(), max_shard_size=1)", ValueError, "of an index"),
        ("tl.save(t, index, max_shard_size=0)", ValueError, "positive"),
        ("tl.save(t, index, max_shard_size='5 gigs')", ValueError, "5GB"),
        ("tl.save(t, index, max_shard_size=True)", TypeError, "an int or text"),
        ("tl.save(t, 'a.npy.index.json')", ValueError, "only one tensor"),
        ("tl.save({'a': t}, index)", TypeError, "flat dict"),
        ("tl.save(t, index, metadata={'a': 1})", TypeError, "dict of strings"),
        ("tl.save(t, index, compression='zstd')", ValueError, "compression"),
        ("tl.save(t | {'z': tl.ones(1, 'c16')}, index, max_shard_size=1)", ValueError, "complex"),
    ],
)
def test_what_is_refused_leaves_nothing(call, error, words):
    with pytest.raises(error, match=words):
        eval(call, {"tl": tl, "io": __import__("io"), "t": tree_of(1), "index": INDEX})
    assert not os.listdir()


def test_no_name_is_used_twice_and_only_the_old_shards_are_removed():
    save(0)
    others = {"config.json", "model-00001-of-00009.safetensors"}
    for path in (*(f"m/{name}" for name in others), "outside.bin"):
        Path(path).touch()
    named = weight_map() | {"x": "config.json", "y": "../outside.bin"}
    Path(INDEX).write_text(json.dumps({"weight_map": named}))
    used = set(named.values())
    for value in (1, 2):
        save(value)
        assert (value_saved(), strays()) == (value, others)
        assert used.isdisjoint(weight_map().values())
        used |= set(weight_map().values())
    assert os.path.exists("outside.bin")


def test_shards_that_another_index_names_stay():
    save(0)
    shutil.copy(INDEX, "m/best.index.json")
    save(1)
    assert_same_tree(tl.load("m/best.index.json"), tree_of(0))


def test_a_damaged_index_is_replaced_and_private_shards_stay_private():
    save(0)
    for name in weight_map().values():
        os.chmod(f"m/{name}", 0o600)
    save(1)
    assert {stat.S_IMODE(os.stat(f"m/{n}").st_mode) for n in weight_map().values()} == {0o600}
    Path(INDEX).write_text("{")
    save(2)
    assert value_saved() == 2


def test_two_first_saves_at_once_do_not_share_names():
    os.mkdir("m")
    folder = os.open("m", os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    save(1)
    os.close(folder)
    assert "model-00001-of-00002.safetensors" not in weight_map().values()


def test_a_single_file_that_would_be_read_instead_is_refused():
    os.mkdir("m")
    tl.save(tree_of(0), "m/model.safetensors")
    with pytest.raises(FileExistsError, match="from_pretrained would read this file"):
        save(1)
    assert os.listdir("m") == ["model.safetensors"]


def test_a_link_to_the_index_of_another_folder_is_refused():
    save(0)
    os.mkdir("links")
    os.symlink(f"../{INDEX}", "links/model.safetensors.index.json")
    with pytest.raises(ValueError, match="link to another folder"):
        tl.save(tree_of(1), "links/model.safetensors.index.json")
    assert value_saved() == 0
