"""tensorlib.dask, on a cluster of processes on the loopback interface."""

import collections
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter, OrderedDict
from contextlib import nullcontext
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, KilledWorker
from reference_page import missing_from_reference
from support import DTYPES, MIB, ROOT, python_command, random_array, random_shape

import tensorlib as tl
import tensorlib.dask
from tensorlib.cli import main

A = np.arange(6000.0).reshape(60, 100)


def new_cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    return Client(n_workers=2, threads_per_worker=1, silence_logs=60, **options)


@pytest.fixture(scope="module")
def cluster():
    with new_cluster() as client:
        yield client


@pytest.fixture
def client(cluster):
    with dask.config.set(scheduler=cluster.get):
        yield cluster


def shards():
    return sorted(Path().glob("data.tl.shards/*/*.tl"))


def assert_computes(x, a):
    assert (type(x), x.shape, x.dtype) == (da.Array, a.shape, a.dtype)
    assert np.asarray(x.compute()).tobytes() == a.tobytes()


def test_any_dtype_shape_and_chunks_come_back(rng):
    for dtype in DTYPES * 3:
        a = random_array(rng, random_shape(rng, 3), dtype)
        x = da.from_array(a, [rng.randint(1, 6) for _ in a.shape])
        tl.dask.save(x, "data.tl", compression=rng.choice([None, "zstd"]))
        assert len(shards()) == x.npartitions
        assert tl.dask.load("data.tl").chunks == x.chunks
        assert_computes(tl.dask.load("data.tl"), a)
        tl.save(a, "plain.tl")
        assert_computes(tl.dask.load("plain.tl"), a)


def test_a_tree_with_ties_values_and_unknown_chunks(client):
    x = da.from_array(A, (25, 40))
    tree = {"x": x, "pair": (x, [x[x > 5990]]), "mean": x.mean(), "ids": np.arange(3), 7: "text"}
    tl.dask.save(tree, "data.tl", metadata={"by": "test"}, durable=True)
    loaded = tl.dask.load("data.tl")
    assert (list(loaded), loaded[7], type(loaded["pair"])) == (list(tree), "text", tuple)
    assert loaded["x"].name == loaded["pair"][0].name
    assert_computes(loaded["x"][5:55:7, ::-3], A[5:55:7, ::-3])
    assert_computes(loaded["pair"][1][0], A[A > 5990])
    assert_computes(loaded["mean"], A.mean())
    assert_computes(loaded["ids"], np.arange(3))
    assert tl.dask.load("data.tl", chunks=30)["x"].numblocks == (2, 4)
    with tl.open("data.tl") as f:
        assert f.metadata["by"] == "test"


@pytest.mark.parametrize("suffix", ["tl", "npz", "safetensors", "pt"])
def test_workers_read_any_file_that_open_does(client, suffix):
    tl.save({"a": A, "b": A.T}, f"file.{suffix}")
    loaded = tl.dask.load(f"file.{suffix}", chunks=(16, 30))
    assert_computes(loaded["a"][[3, 50], 10:] + loaded["b"].T[[3, 50], 10:], 2 * A[[3, 50], 10:])
    tl.save({"a": -A}, f"file.{suffix}")
    with pytest.raises(tl.FormatError, match="has changed"):
        loaded["a"].compute()


def test_no_data_passes_through_the_client(client):
    def bytes_moved():
        fields = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
        return int(fields["rchar"]) + int(fields["wchar"])

    tl.dask.save(da.ones(1), "data.tl")  # loads what is imported on first use
    before, received = bytes_moved(), []
    x = da.random.default_rng(0).random((4000, 2000), chunks=(500, 2000))

    def get(graph, keys, **options):
        received.append(client.get(graph, keys, **options))
        return received[-1]

    with dask.config.set(scheduler=get):
        tl.dask.save(x, "data.tl")
        assert tl.dask.load("data.tl").mean().compute() == pytest.approx(0.5, abs=0.01)
    assert sum(path.stat().st_size for path in shards()) > 60 * MIB
    assert bytes_moved() - before < 4 * MIB
    assert dask.sizeof.sizeof(received) < MIB


@pytest.mark.parametrize("retries", [0, 1])
def test_a_killed_worker_gives_a_whole_result_or_an_error(retries):
    tl.dask.save(da.from_array(A, 20), "data.tl")
    mark = Path("killed").resolve()

    def fatal(block, block_id=None):
        if block_id == (1, 1) and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return -block

    negated = tl.dask.load("data.tl").map_blocks(fatal, dtype=float)
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": retries}),
        new_cluster() as client,
        dask.config.set(scheduler=client.get),
        nullcontext() if retries else pytest.raises(KilledWorker),
    ):
        tl.dask.save(negated, "data.tl")
    assert mark.exists()
    assert_computes(tl.dask.load("data.tl"), -A if retries else A)


@pytest.mark.parametrize("fault", ["missing", "swapped", "stale", "foreign", "damaged"])
def test_a_bad_shard_is_named(fault):
    tl.dask.save(da.from_array(-A, (20, 100)), "data.tl")
    shutil.copy(shards()[1], "stale.tl")
    tl.dask.save(da.from_array(A, (20, 100)), "data.tl")
    first, second, _ = shards()
    if fault == "missing":
        second.unlink()
    elif fault == "foreign":
        tl.save(A[20:40], second)
    elif fault == "damaged":
        second.write_bytes(second.read_bytes().replace(A[30, 7].tobytes(), bytes(8)))
    else:
        shutil.copy(first if fault == "swapped" else "stale.tl", second)
    x = tl.dask.load("data.tl")
    assert_computes(x[:20], A[:20])
    with pytest.raises(tl.FormatError, match=str(second)):
        x.compute()
    with pytest.raises(tl.FormatError, match=str(second)):
        tl.verify("data.tl")
    assert main(["verify", "data.tl"]) == 1


def test_a_whole_dataset_verifies_but_is_not_converted():
    tl.dask.save({"x": da.from_array(A, 50), "ids": np.arange(2)}, "data.tl")
    assert (main(["verify", "data.tl"]), main(["convert", "data.tl", "data.pt"])) == (0, 1)


def test_its_functions_are_in_the_reference():
    members = [(f"dask.{name}", getattr(tl.dask, name)) for name in tl.dask.__all__]
    assert missing_from_reference(members) == []


def test_saving_over_a_copy_of_a_manifest_spares_the_originals_shards():
    tl.dask.save(da.from_array(A, 50), "data.tl")
    shutil.copy("data.tl", "copy.tl")
    tl.dask.save(tl.dask.load("copy.tl") + 1, "copy.tl")
    assert_computes(tl.dask.load("data.tl"), A)


@pytest.mark.parametrize("folder", ["..", "/etc", "a.shards/../../b", None])
def test_a_manifest_cannot_name_a_folder_elsewhere(folder):
    manifest = {"tree": None, "folder": folder, "arrays": []}
    tl.save(manifest, "data.tl", metadata={"tensorlib.dataset": "1"})
    with pytest.raises(tl.FormatError, match="data.tl: .*(not a folder|not a valid)"):
        tl.dask.load("data.tl")


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("save({'x': x, 'bad': len}, 'data.tl')", TypeError, "function"),
        ("save(x.astype('U3'), 'data.tl')", TypeError, "cannot hold"),
        ("save(x, 'data.tl', compression='rar')", ValueError, "zstd"),
        ("save(x, 'data.npy')", ValueError, "only .tl"),
        ("save('data.tl', x)", TypeError, "the object, then a path"),
        ("save(x.map_blocks(lambda _: 1 / 0, dtype=float), 'data.tl')", ZeroDivisionError, "zero"),
        ("save(x.map_blocks(abs, dtype=int), 'data.tl')", TypeError, "declares int64"),
        ("save(da.ma.masked_less(x, 5), 'data.tl')", TypeError, "mask"),
    ],
)
def test_a_failed_save_leaves_the_dataset_as_it_was(statement, error, words):
    x = da.from_array(A, 50)
    tl.dask.save(x, "data.tl")
    before = shards()
    with pytest.raises(error, match=words), dask.config.set(scheduler="synchronous"):
        exec(statement, {"save": tl.dask.save, "x": x, "da": da})
    assert shards() == before
    assert_computes(tl.dask.load("data.tl"), A)


def test_workers_that_write_elsewhere_are_found_out(monkeypatch):
    monkeypatch.setattr("tensorlib.io.saving.save", lambda *_, **__: None)
    with pytest.raises(FileNotFoundError, match="must share the storage"):
        tl.dask.save(da.ones(3), "data.tl")
    assert not Path("data.tl").exists()


def test_containers_keep_their_classes_and_are_left_as_they_were(monkeypatch):
    x, saved, save = da.ones(3), [], tl.save
    state = OrderedDict(w=x)
    state._metadata = {"": {"version": 2}}
    tree = [state, tl.Record("nn.Linear", {"w": x}), Counter(w=x)]

    def spy(obj, *arguments, **options):
        saved.append(obj)
        save(obj, *arguments, **options)

    monkeypatch.setattr("tensorlib.io.saving.save", spy)
    tl.dask.save(tree, "data.tl")
    rest = saved[-1]["tree"]
    assert list(map(type, rest)) == [OrderedDict, tl.Record, Counter]
    assert (rest[0]._metadata, rest[1].type_name) == (state._metadata, "nn.Linear")
    assert all(member["w"] is x for member in tree)
    assert type(tl.dask.load("data.tl")[2]) is Counter


def test_a_shared_container_is_saved_in_each_place_unless_that_has_no_end():
    shared = [da.from_array(A, 50)]
    tl.dask.save({"a": shared, "b": (shared,)}, "data.tl")
    loaded = tl.dask.load("data.tl")
    assert_computes(loaded["a"][0] + loaded["b"][0][0], 2 * A)
    for _ in range(60):
        shared = [shared, shared]
    with pytest.raises(ValueError, match="shared containers"):
        tl.dask.save(shared, "data.tl")


def test_the_next_save_removes_what_a_killed_one_left_and_nothing_else():
    tl.dask.save(da.from_array(A, 50), "data.tl")
    os.rename("data.tl", "renamed.tl")
    needed = shards()
    code = """
        import dask, dask.array as da, tensorlib.dask
        dask.config.set(scheduler="synchronous")
        save = tl.io.saving.save
        tl.io.saving.save = lambda *a, **options: (save(*a, **options), os._exit(9))
        tl.dask.save(da.ones(9, chunks=3), "data.tl")
    """
    assert subprocess.run(python_command(code), check=False).returncode == 9
    assert len(shards()) == len(needed) + 1
    tl.dask.save(da.ones(1), "data.tl")
    assert len(os.listdir("data.tl.shards")) == 2
    assert_computes(tl.dask.load("renamed.tl"), A)


def test_a_save_spares_the_shards_of_one_that_is_under_way():
    def meanwhile(block, block_id=None):
        if block_id == (1, 0):
            tl.dask.save(da.ones(1), "data.tl")
        return block

    x = da.from_array(A, (20, 100)).map_blocks(meanwhile, meta=A[:0])
    with dask.config.set(scheduler="synchronous"):
        tl.dask.save(x, "data.tl")
    assert_computes(tl.dask.load("data.tl"), A)
    assert len(os.listdir("data.tl.shards")) == 1


def test_a_manifest_that_cannot_be_written_leaves_no_shards():
    os.mkdir("data.tl")
    with pytest.raises(IsADirectoryError):
        tl.dask.save(da.ones(3), "data.tl")
    assert not os.listdir("data.tl.shards")


def test_by_default_only_a_save_that_replaces_is_synced_and_before_the_old_shards_go(monkeypatch):
    def fsync(descriptor):
        manifest = Path("data.tl").exists() and Path("data.tl").stat().st_ino
        synced.append((os.fstat(descriptor).st_ino, manifest, len(shards())))

    synced, x = [], da.from_array(A, (30, 100))
    monkeypatch.setattr(os, "fsync", fsync)
    tl.dask.save(x, "data.tl")
    tl.dask.save(x, "data.tl", durable=False)
    assert not synced
    old = os.stat("data.tl").st_ino
    tl.dask.save(x, "data.tl")
    new = [*shards(), shards()[0].parent, "data.tl.shards", "data.tl"]
    before_the_rename = {node for node, manifest, _ in synced if manifest == old}
    assert {os.stat(path).st_ino for path in new} <= before_the_rename
    assert synced[-1] == (os.stat(".").st_ino, os.stat("data.tl").st_ino, 4)


def test_a_dataset_keeps_state_dicts_and_records_under_any_name():
    state = collections.OrderedDict(w=da.from_array(A))
    state._metadata = {"": {"version": 2}}
    tl.dask.save({"model": state, "run": tl.Record("a.Run", {"x": da.from_array(A)})}, "data.ckpt")
    loaded = tl.dask.load("data.ckpt")
    assert (loaded["model"]._metadata, loaded["run"].type_name) == (state._metadata, "a.Run")
    assert_computes(loaded["model"]["w"], A)
    assert_computes(loaded["run"]["x"], A)


def test_the_example_standardises_more_than_its_workers_hold():
    output = subprocess.check_output([sys.executable, ROOT / "examples/distributed.py"], text=True)
    assert "every column has mean 0 and standard deviation 1" in output
