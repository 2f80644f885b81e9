"""Distributed checkpoints and model folders, with no PyTorch."""

import json
import os
import pickle
import shutil
from pathlib import Path

import foreign_files as files
import numpy as np
import pytest
from dcp_folders import Sharded, by_rows, size, write_as_documented, write_as_pytorch
from support import assert_same, assert_same_tree, random_array, random_index, run_python

import tensorlib as tl
from tensorlib.cli import main

A = np.arange(60, dtype="f4").reshape(10, 6)
STATE = {
    "model.w": by_rows(A),
    "model.none": by_rows(A[:0]),
    "groups.0.betas": (0.9, 0.99),
    "groups.2.step": Sharded(np.array(3), [(0, (), ())]),
    "pair": (files.tensor(A), "text"),
}
PATHS = {
    "model.w": ("model", "w"),
    "model.none": ("model", "none"),
    "groups.0.betas": ("groups", 0, "betas"),
    "groups.2.step": ("groups", 2, "step"),
}
TREE = {
    "model": {"w": A, "none": A[:0]},
    "groups": [{"betas": (0.9, 0.99)}, None, {"step": np.array(3)}],
    "pair": (A, "text"),
}


@pytest.fixture(params=[write_as_pytorch, write_as_documented], ids=["pytorch", "ours"])
def write(request):
    return request.param


def shards():
    return sorted(Path("c").glob("[!.]*"))


def random_boxes(rng, offsets, shape, cuts=3):
    """Cuts a box in two, and then each half in its own way."""
    axes = [axis for axis, n in enumerate(shape) if n > 1]
    if not axes or not cuts or rng.random() < 0.1:
        return [(rng.randrange(3), tuple(offsets), tuple(shape))]
    axis = rng.choice(axes)
    first, second, further = list(shape), list(shape), list(offsets)
    first[axis] = rng.randrange(1, shape[axis])
    second[axis] -= first[axis]
    further[axis] += first[axis]
    halves = (offsets, first), (further, second)
    return [box for half in halves for box in random_boxes(rng, *half, cuts - 1)]


def random_sharded(rng, least_dims=0):
    shape = [rng.randint(1, 7) for _ in range(rng.randint(least_dims, 3))]
    boxes = random_boxes(rng, [0] * len(shape), shape)
    rng.shuffle(boxes)
    return Sharded(random_array(rng, shape, rng.choice(["f4", "i2", "u1", "f8"])), boxes)


def test_every_way_to_read_gives_the_nested_state(write, capsys):
    write("c", STATE, PATHS)
    for path in ("c", "c/", Path("c"), "c/.metadata"):
        assert_same_tree(tl.load(path), TREE)
    assert_same_tree(tl.load("c", mmap=True), TREE)
    assert_same_tree(tl.load("c", keys=["model"]), {"model": TREE["model"]})
    tl.verify("c")
    with tl.open("c") as reader:
        assert reader.format == "dcp"
        assert_same(pickle.loads(pickle.dumps(reader))["model"]["w"][4:7], A[4:7])
        assert_same(pickle.loads(pickle.dumps(reader["pair"][0]))[1], A[1])
    assert [main([command, "c"]) for command in ("info", "verify")] == [0, 0]
    assert "w: float32 (10, 6)" in capsys.readouterr().out
    assert main(["convert", "c", "one.tl"]) == 0
    assert_same_tree(tl.load("one.tl"), TREE)


def test_joined_tensors_read_as_numpy_does(write, rng):
    state = {f"t{n}": random_sharded(rng) for n in range(25)}
    write("c", state)
    assert_same_tree(tl.load("c"), {name: t.array for name, t in state.items()})
    with tl.open("c") as reader:
        for name, (array, _) in state.items():
            lazy = pickle.loads(pickle.dumps(reader[name]))
            for _ in range(8):
                index = random_index(rng, array.shape)
                assert_same(lazy[index], array[index])
            if array.ndim:
                rows = [rng.randrange(len(array)) for _ in range(4)]
                assert_same(lazy[rows], array[rows])
                assert_same(lazy[rows, ..., None], array[rows, ..., None])
            out = np.empty(array.shape, array.dtype, order="F")
            assert lazy.read(out=out).tobytes() == array.tobytes()


def test_a_large_joined_tensor_is_converted_and_mapped_in_parts():
    array = np.arange(2200 * 2000, dtype="i4").reshape(2200, 2000)
    columns = [(0, (0, 0), (2200, 700)), (1, (0, 700), (2200, 1300))]
    write_as_documented("c", {"t": Sharded(array, columns)})
    assert main(["convert", "c", "one.safetensors"]) == 0
    assert_same(tl.load("one.safetensors")["t"], array)
    assert_same(tl.load("c", mmap=True)["t"], array)


def test_only_an_exact_cover_loads(rng):
    outcomes = set()
    for _ in range(80):
        array, boxes = random_sharded(rng, least_dims=1)
        _, offsets, shape = boxes.pop()
        if rng.random() < 0.8:  # moved, so that the volumes still add up
            offsets = tuple(rng.randint(0, n - m) for n, m in zip(array.shape, shape, strict=True))
            if offsets not in [box[1] for box in boxes]:
                boxes.append((0, offsets, shape))
        counts = Sharded(np.zeros(array.shape, int), boxes)
        for _, _, chunk in counts.chunks():
            chunk[...] += 1
        write_as_documented("c", {"t": Sharded(array, boxes)})
        wrong = np.argwhere(counts.array != 1)
        if not len(wrong):
            outcomes.add("whole")
            assert_same(tl.load("c")["t"], array)
            continue
        outcome = "overlap" if counts.array[tuple(wrong[0])] else "gap"
        outcomes.add(outcome)
        with pytest.raises(tl.FormatError, match=f"c: 't': its parts .*{outcome}"):
            tl.open("c")
    assert outcomes == {"whole", "gap", "overlap"}


def test_overlapping_shards_are_named(write):
    write("c", {"t": Sharded(A, [(0, (0, 0), (6, 6)), (1, (5, 0), (5, 6))])})
    with pytest.raises(tl.FormatError, match=".*".join(["overlap", *(s.name for s in shards())])):
        tl.load("c")


@pytest.mark.parametrize("use", [tl.load, tl.open, tl.verify])
def test_a_missing_short_or_swapped_shard_is_named(write, use):
    write("c", STATE, PATHS)
    first, second = shards()
    data = first.read_bytes(), second.read_bytes()
    second.write_bytes(data[0])
    with pytest.raises(tl.FormatError, match=f"c: shard '{second.name}': .*swapped"):
        use("c")
    second.write_bytes(data[1][:-1])
    with pytest.raises(tl.FormatError, match=f"shard '{second.name}': .*(unfinished|cut short)"):
        use("c")
    second.unlink()
    with pytest.raises(tl.FormatError, match=f"shard '{second.name}': it is missing"):
        use("c")


def test_shards_of_ours_that_look_alike_cannot_be_swapped():
    write_as_documented("c", {"t": by_rows(A)})
    first, second = shards()
    first.rename("spare")
    second.rename(first)
    os.rename("spare", second)
    with pytest.raises(tl.FormatError, match=f"{first.name}.* swapped for '{second.name}'"):
        tl.load("c")


def test_damage_names_the_shard_and_the_tensor(write, capsys):
    write("c", STATE, PATHS)
    shard = shards()[1]
    shard.write_bytes(shard.read_bytes().replace(A[7].tobytes(), A[8].tobytes()))
    words = rf"shard '{shard.name}': checksum mismatch in \['model'\]\['w'\]"
    lazy = pickle.loads(pickle.dumps(tl.open("c")["model"]["w"]))
    for use in (lambda: tl.load("c"), lambda: tl.verify("c"), lazy.read):
        with pytest.raises(tl.FormatError, match=words):
            use()
    assert_same(lazy[:5], A[:5])
    assert main(["convert", "c", "one.tl"]) == main(["verify", "c"]) == 1
    assert capsys.readouterr().err.count(shard.name) == 2
    assert not os.path.exists("one.tl")


def described(fields):
    return fields["state_dict_metadata"]["model.w"].state


def places(fields):
    return [place.state for place in fields["storage_data"].values()]


HOSTILE = {
    "gap": lambda f: described(f).update(size=size([2**40, 6])),
    "outside": lambda f: described(f).update(size=size([9, 6])),
    "impossible": lambda f: described(f).update(size=size([-1, 6])),
    "none has element": lambda f: described(f).update(chunks=[]),
    "no shard has 'model.w'": lambda f: f["storage_data"].clear(),
    "inside the index's folder": lambda f: places(f)[0].update(relative_path="../outside"),
    "overlap in it": lambda f: places(f)[0].update(length=10**4),
    "instead of": lambda f: places(f)[0].update(offset=2**60),
    "extension 'stream.zstd/1'": lambda f: places(f)[0].update(
        transform_descriptors=["stream.zstd/1"]
    ),
    "lists lack": lambda f: f["planner_data"].update(pair=("groups", 2**60)),
    "within another": lambda f: f["planner_data"].update(pair=("model", "w", "x")),
    "place of another": lambda f: f["planner_data"].update(pair=("model",)),
    "nested more": lambda f: f["planner_data"].update(pair=("a",) * 2000),
    "lacks state_dict_metadata": lambda f: f.pop("storage_data"),
}


@pytest.mark.parametrize("words", HOSTILE)
def test_a_hostile_index_is_refused(words):
    write_as_pytorch("c", STATE, dict(PATHS), HOSTILE[words])
    with pytest.raises(tl.FormatError, match=words):
        tl.load("c")


def test_a_chunk_of_another_shape_or_kind_is_refused():
    def edit(**changes):
        return lambda tree: tree["entries"]["t"].update(changes)

    for changes in ({"dtype": "int32"}, {"shape": (2**40,), "chunks": [(0, (0,), (2**40,))]}):
        write_as_documented("c", {"t": by_rows(A[0], 1)}, edit=edit(**changes))
        with pytest.raises(tl.FormatError, match=r"'t' is float32 \(6,\) in it, instead of"):
            tl.load("c")


def test_ties_stay_but_cannot_make_a_huge_state_of_a_small_one():
    tied = by_rows(np.zeros(1 << 21, "u1"))
    write_as_documented("c", {"a": tied, "b": tied})
    loaded = tl.load("c")
    assert loaded["a"] is loaded["b"]

    class Repeated(Sharded):
        def chunks(self):
            return ((0, (n << 21,), tied.array) for n in range(700))

    write_as_documented("c", {"t": Repeated(np.broadcast_to(np.uint8(0), 700 << 21), [])})
    with pytest.raises(tl.FormatError, match="at most 1 GiB"):
        tl.load("c")


def test_no_pickle_runs(write):
    call = files.Call("os.mkdir", ("ran",))
    is_pickled = write is write_as_pytorch
    write("c", {"value": call}, edit=lambda f: f.update(storage_meta=call if is_pickled else None))
    assert tl.load("c")["value"].type_name == "os.mkdir"
    Path("c/.metadata").write_bytes(b"cos\nmkdir\n(Vran\ntR.")
    with pytest.raises(tl.FormatError, match=r"c: \.metadata: it is no valid index"):
        tl.load("c")
    assert not os.path.exists("ran")


def test_there_may_be_more_shards_than_descriptors(write):
    write("c", {"t": by_rows(np.arange(140), 140), "one": by_rows(A, 1)})
    code = """
        import pickle, resource, pytest
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        tl.verify("c")
        reader = pickle.loads(pickle.dumps(tl.open("c")))
        one = pickle.loads(pickle.dumps(reader["one"]))
        print(tl.load("c", mmap=True)["t"].sum(), reader["t"][-2:], one[1, 1])
        os.remove(max(os.scandir("c"), key=lambda entry: entry.name))
        with pytest.raises(tl.FormatError, match="changed"):
            reader["t"].read()
    """
    assert run_python(code) == "9730 [138 139] 7.0"


def test_a_later_version_is_refused_and_another_file_of_that_name_loads():
    tl.save(A, ".metadata")
    assert_same(tl.load(".metadata"), A)
    tl.save({}, ".metadata", metadata={"tensorlib.dcp": "2"})
    with pytest.raises(tl.FormatError, match="Upgrade tensorlib"):
        tl.load(".")


@pytest.mark.parametrize(
    "name",
    [
        "model.safetensors",
        "pytorch_model.bin",
        "diffusion_pytorch_model.safetensors",
        "adapter_model.safetensors",
        "adapter_model.bin",
    ],
)
def test_a_model_folder_opens(name):
    os.mkdir("m")
    tl.save({"w": A}, f"m/{name}")
    tl.save({"other": A}, "m/training_args.bin")
    assert_same_tree(tl.load("m", mmap=True), {"w": A})
    assert_same(pickle.loads(pickle.dumps(tl.open("m")))["w"][2], A[2])
    os.truncate(f"m/{name}", 100)
    with pytest.raises(tl.FormatError, match=f"^m: {name}: "):
        tl.verify("m")


def test_a_sharded_model_opens_through_the_links_of_the_hub_cache():
    os.makedirs("snapshot")
    os.makedirs("blobs")
    tl.save({"a": A}, "blobs/1", format="safetensors")
    tl.save({"b": -A}, "blobs/2", format="safetensors")
    Path("blobs/3").write_text(json.dumps({"weight_map": {"a": "m-1", "b": "m-2"}}))
    for blob, name in enumerate(["m-1", "m-2", "model.safetensors.index.json"], 1):
        os.symlink(f"../blobs/{blob}", f"snapshot/{name}")
    tl.save({"older": A}, "snapshot/pytorch_model.bin")
    assert_same_tree(tl.load("snapshot"), {"a": A, "b": -A})
    assert_same(pickle.loads(pickle.dumps(tl.open("snapshot")))["b"][1], -A[1])
    shutil.rmtree("blobs")
    with pytest.raises(FileNotFoundError, match="index.json"):
        tl.load("snapshot")


@pytest.mark.parametrize("use", [tl.load, tl.open, tl.verify])
def test_any_other_folder_says_what_was_looked_for(use):
    os.makedirs("project/.metadata")
    with pytest.raises(IsADirectoryError, match=r"\.metadata.*model\.safetensors") as caught:
        use("project")
    assert caught.value.filename == "project"
