"""torch.distributed.checkpoint, with its own storage classes and with ours."""

import argparse
import dataclasses
import functools
import itertools
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from dcp_folders import Sharded, write_as_pytorch
from support import run_python

import tensorlib as tl
from tensorlib.torch import StorageReader, StorageWriter

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

WRITERS = {"theirs": dcp.FileSystemWriter, "ours": StorageWriter}


@pytest.fixture(params=WRITERS)
def writer(request):
    return WRITERS[request.param]


def run_ranks(job, count, folder):
    script = Path(__file__).with_name("dcp_ranks.py")
    commands = [[sys.executable, script, job, str(rank), str(count)] for rank in range(count)]
    ranks = [subprocess.Popen(command, cwd=folder) for command in commands]
    assert [rank.wait() for rank in ranks] == [0] * count


@pytest.fixture(scope="module")
def saved_by_two(tmp_path_factory):
    """Their last save to "ours" fails on one rank."""
    folder = tmp_path_factory.mktemp("ranks")
    run_ranks("save", 2, folder)
    return folder


def state_at(step):
    return {"w": torch.full((300, 300), float(step)), "step": step}


def save(state, writer, **options):
    dcp.save(state, storage_writer=writer, **options)


def restore(state, folder="c", planner=None, **options):
    dcp.load(state, storage_reader=StorageReader(folder, **options), planner=planner)
    return state


def assert_at(step):
    for state in (tl.load("c", framework="torch"), restore(state_at(-1))):
        torch.testing.assert_close(state, state_at(step))


def test_what_two_ranks_saved_loads_on_three(saved_by_two):
    run_ranks("load", 3, saved_by_two)


@pytest.mark.parametrize("name", ["theirs", "ours", "async"])
def test_what_two_ranks_saved_loads_on_one(saved_by_two, name):
    expected = torch.load(saved_by_two / "expected.pt")
    state = {"model": {key: torch.full_like(t, 7) for key, t in expected["model"].items()}}
    state |= {"optimizer": {"param_groups": [{"lr": 0}]}, "step": None}
    restore(state, saved_by_two / name)
    torch.testing.assert_close(state["model"], expected["model"], rtol=0, atol=0)
    assert (state["optimizer"]["param_groups"], state["step"]) == ([{"lr": 0.1}], 0)


def test_what_two_ranks_saved_loads_without_pytorch(saved_by_two):
    code = f"""
        sys.modules["torch"] = None
        from support import assert_same_tree
        os.chdir({str(saved_by_two)!r})
        expected = tl.load("expected.pt")
        for folder in ("theirs", "ours", "async"):
            tl.verify(folder)
            assert_same_tree(tl.load(folder), expected)
            assert_same_tree(tl.load(folder, mmap=True), expected)
            lazy = tl.open(folder)["model"]["0.weight"]
            assert_same_tree(lazy[150:250, ::7], expected["model"]["0.weight"][150:250, ::7])
        print(lazy.shape)
    """
    assert run_python(code) == "(400, 301)"


@pytest.mark.parametrize("name", ["theirs", "ours"])
def test_a_folder_at_a_url_loads(saved_by_two, name):
    memory, expected = (
        fsspec.filesystem("memory"),
        torch.load(saved_by_two / "expected.pt")["model"],
    )
    memory.put(str(saved_by_two / name), "/run", recursive=True)
    try:
        for url in ("memory://run", "memory://run/"):
            torch.testing.assert_close(tl.load(url, framework="torch")["model"], expected)
        reader = pickle.loads(pickle.dumps(tl.open("memory://run")))
        assert reader["model"]["0.bias"][190:210].tolist() == expected["0.bias"][190:210].tolist()
        state = restore({"model": {"0.bias": torch.zeros(400)}}, "memory://run")
        assert state["model"]["0.bias"].equal(expected["0.bias"])
        memory.rm("/run/.metadata")
        with pytest.raises(IsADirectoryError, match="model.safetensors"):
            tl.load("memory://run")
    finally:
        memory.rm("/run", recursive=True)


def test_a_folder_loads_over_http(saved_by_two):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=saved_by_two)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            loaded = tl.load(f"http://127.0.0.1:{server.server_port}/ours/", framework="torch")
        finally:
            server.shutdown()
    torch.testing.assert_close(loaded["model"], torch.load(saved_by_two / "expected.pt")["model"])


def test_a_gap_is_not_passed_over():
    write_as_pytorch("c", {"w": Sharded(np.ones(3, "f4"), [])})
    with pytest.raises(dcp.CheckpointException, match="'w': its parts leave a gap"):
        restore({"w": torch.zeros(3)})


def test_odd_tensors_come_back(writer):
    base = torch.arange(24.0).view(4, 6)
    state = {
        "transposed": base.T,
        "tied": base,
        "again": base,
        "conjugate": torch.complex(base, base).conj(),
        "empty": torch.zeros(0, 3),
        "scalar": torch.tensor(True),
        "lists": [base.bfloat16(), {"a.b": base[1]}],
    }
    save(state, writer("c"))
    torch.testing.assert_close(tl.load("c", framework="torch"), state)
    blank = torch.utils._pytree.tree_map(torch.zeros_like, state)
    blank["again"], blank["conjugate"] = blank["tied"], blank["conjugate"].conj()
    torch.testing.assert_close(restore(blank), state)
    wider = restore({"tied": torch.nn.Parameter(torch.zeros(4, 6, dtype=torch.float64))})
    assert wider["tied"].equal(base.double())


def test_storage_can_still_be_freed_as_fsdp_does():
    state = state_at(1)
    save(state, StorageWriter("c"))
    restore(state)["w"].untyped_storage().resize_(0)
    assert_at(1)


def test_a_planner_that_rounds_or_uses_one_buffer_works(writer):
    class Rounding(dcp.DefaultSavePlanner):
        def transform_object(self, item, tensor):
            return tensor.half()

    class Doubling(dcp.DefaultLoadPlanner):
        buffer = torch.empty(3)

        def resolve_tensor(self, item):
            return self.buffer

        def commit_tensor(self, item, tensor):
            self.state_dict[item.dest_index.fqn].copy_(2 * tensor)

    save({"a": torch.ones(3), "b": torch.full((3,), 2.0)}, writer("c"), planner=Rounding())
    assert tl.load("c", framework="torch")["b"].dtype == torch.float32
    state = restore({"a": torch.zeros(3), "b": torch.zeros(3)}, planner=Doubling())
    assert (state["a"].tolist(), state["b"].tolist()) == ([2] * 3, [4] * 3)


def test_a_save_replaces_the_old_files_and_no_others(writer):
    save(state_at(1), writer("c"))
    others = {"notes.txt", "__7_0.distcp", "rank0.tl"}
    for name in others:
        Path("c", name).touch()
    save(state_at(2), StorageWriter("c"))
    [shard] = set(os.listdir("c")) - others - {".metadata"}
    assert shard.startswith("rank0-") and others < set(os.listdir("c"))
    assert_at(2)
    with pytest.warns(UserWarning, match="existing checkpoint|is disabled"):
        save(state_at(3), dcp.FileSystemWriter("c"))
    assert_at(3)


def test_a_hostile_index_has_nothing_removed():
    save(state_at(1), dcp.FileSystemWriter("c"))
    index = Path("c/.metadata")
    index.write_bytes(index.read_bytes().replace(b"__0_0.distcp", b"precious.txt"))
    Path("c/precious.txt").touch()
    save(state_at(2), StorageWriter("c"))
    assert os.path.exists("c/precious.txt")


def save_until_killed(state, fatal):
    calls = itertools.count()
    os.fsync = lambda _: next(calls) == fatal and signal.raise_signal(signal.SIGKILL)
    save(state, StorageWriter("c"))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_sync_leaves_one_whole_checkpoint(writer):
    save(state_at(1), writer("c"))
    steps = []
    for fatal in range(4):  # the shard, the folder, the index, the folder
        child = multiprocessing.get_context("fork").Process(
            target=save_until_killed, args=(state_at(2), fatal)
        )
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        steps.append(tl.load("c")["step"])
        assert_at(steps[-1])
    assert steps == [1, 1, 1, 2]
    save(state_at(3), StorageWriter("c"))
    assert len(list(Path("c").glob("*.tl"))) == 1


def test_a_cached_plan_does_not_write_over_the_committed_shard():
    class Unfinished(StorageWriter):
        def finish(self, metadata, results):
            raise OSError("no commit")

    class Caching(dcp.DefaultSavePlanner):
        pass

    save(state_at(1), StorageWriter("c"), planner=Caching(enable_plan_caching=True))
    with pytest.raises(dcp.CheckpointException, match="no commit"):
        save(state_at(2), Unfinished("c"), planner=Caching(enable_plan_caching=True))
    assert_at(1)
    save(state_at(3), StorageWriter("c"), planner=Caching(enable_plan_caching=True))
    assert_at(3)


def test_a_save_that_another_overtakes_fails_and_spoils_nothing():
    class Overtaken(StorageWriter):
        def finish(self, metadata, results):
            save(state_at(2), StorageWriter("c"))
            super().finish(metadata, results)

    with pytest.raises(dcp.CheckpointException, match="must end before the next"):
        save(state_at(1), Overtaken("c"))
    assert_at(2)


def test_damage_is_named_and_an_unneeded_shard_is_not_read():
    save({"a": torch.ones(9), "b": torch.zeros(9)}, dcp.FileSystemWriter("c", False))
    os.remove("c/__0_1.distcp")
    assert restore({"a": torch.zeros(9)})["a"].sum() == 9
    with pytest.raises(dcp.CheckpointException, match="'__0_1.distcp': it is missing"):
        restore({"b": torch.zeros(9)})
    save(state_at(1), StorageWriter("c"))
    [shard] = Path("c").glob("*.tl")
    with shard.open("r+b") as file:
        file.seek(100_000)
        file.write(b"damage")
    with pytest.raises(dcp.CheckpointException, match=f"{shard.name}.*in 'w'.*partly overwritten"):
        restore(state_at(0))


@dataclasses.dataclass
class Settings:
    rate: float


class Hostile:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_value_runs_only_what_the_caller_chose(writer):
    plain = {
        "args": argparse.Namespace(path=Path("a")),
        "rng": np.random.RandomState(0).get_state(),
    }
    save(plain | {"settings": Settings(0.5), "bad": Hostile()}, writer("c"))
    state = restore({"args": None, "rng": None})
    assert state["args"] == plain["args"]
    assert (state["rng"][1] == plain["rng"][1]).all()
    assert restore({"settings": None}, classes=[Settings]) == {"settings": Settings(0.5)}
    for key in ("settings", "bad"):
        with pytest.raises(dcp.CheckpointException, match=f"'{key}' would run"):
            restore({key: None})
    Path("c/.metadata").write_bytes(pickle.dumps(Hostile()))
    with pytest.raises(dcp.CheckpointException, match="no valid index"):
        restore({"args": None})
    assert not os.path.exists("ran")


def test_what_cannot_be_atomic_is_refused():
    with pytest.raises(ValueError, match="mounted"):
        StorageWriter("memory://c")
    with pytest.raises(ValueError, match="use_collectives"):
        save(state_at(1), StorageWriter("c"), use_collectives=False)
