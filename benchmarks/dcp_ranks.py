"""torch.distributed.checkpoint (DCP) on two ranks, and merging its folder into one file."""

import os
import tempfile
from collections.abc import Callable, Iterator
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from operands import IMPORTS
from race import OURS, Contestant, evaluate, race
from results import Point, speed, timed

PEER = "DCP's own"
DCP = """
import torch.distributed.checkpoint as dcp, torch.distributed.tensor
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
"""
PLUG_INS = {
    OURS: "from tensorlib.torch import StorageReader as Reader, StorageWriter as Writer",
    PEER: "Reader, Writer = dcp.FileSystemReader, dcp.FileSystemWriter",
}
CALLS = {
    "save": "dcp.save(state, storage_writer=Writer(path))",
    "load": "dcp.load(state, storage_reader=Reader(path))",
}


def _sharded_state() -> dict[str, Any]:
    """GPT-2 and AdamW's state, sharded by rows."""
    import torch
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    mesh = init_device_mesh("cpu", (2,))

    def sharded(shape: tuple[int, ...]) -> Any:
        return distribute_tensor(torch.ones(shape), mesh, [Shard(0)], src_data_rank=None)

    block = [(768,)] * 6 + [(768, 2304), (2304,), (768, 768), (768, 3072), (3072,), (3072, 768)]
    shapes = [(50257, 768), (1024, 768), *block * 12, (768,), (768,)]
    state = {"model": {}, "optimizer": {}, "step": 1}
    for n, shape in enumerate(shapes):
        state["model"][f"p{n}"] = sharded(shape)
        moments = {"exp_avg": sharded(shape), "exp_avg_sq": sharded(shape)}
        state["optimizer"][f"p{n}"] = {"step": torch.tensor(1.0), **moments}
    return state


def on_two_ranks(job: Callable[[dict[str, Any]], object], folder: str) -> Callable[[], None]:
    """Forks the second rank. Returns a function that has both do the job."""
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store, (orders, to_second) = f"{tempfile.mkdtemp(dir=folder)}/store", Pipe(duplex=False)
    rank = int(os.fork() == 0)
    dist.init_process_group("gloo", store=dist.FileStore(store, 2), rank=rank, world_size=2)
    state = _sharded_state()
    dist.barrier()
    while rank:
        orders.recv()
        job(state)
        dist.barrier()

    def run() -> None:
        to_second.send(None)
        job(state)
        dist.barrier()

    return run


def _ranks(name: str, job: str, folder: Path, path: Path) -> Contestant:
    setup = f"""
import shutil
from dcp_ranks import on_two_ranks
from libraries import warm
{PLUG_INS[name]}
path = {str(path)!r}
run = on_two_ranks(lambda state: {CALLS[job]}, {str(folder)!r})
"""
    # Without the sync, the last removal would be written out during the timing.
    prepare = "shutil.rmtree(path, True); os.sync()" if job == "save" else "warm(path)"
    return Contestant(DCP, "run()", setup, prepare)


def save_and_load(folder: Path) -> Iterator[Point]:
    paths = {OURS: folder / "ours", PEER: folder / "theirs"}
    for job, work, floor in [
        ("save", "Save GPT-2 with AdamW's state on two ranks. Both writers sync", 1.5),
        ("load", "Load it", 2),
    ]:
        found = {name: _ranks(name, job, folder, path) for name, path in paths.items()}
        yield timed(work, found, floor, rounds=5)


def merge(folder: Path) -> Iterator[Point]:
    source, target = folder / "run", folder / "merged"
    evaluate(_ranks(PEER, "save", folder, source))
    target.mkdir()
    setup = f"""
from libraries import clear, warm
source, target = {str(source)!r}, {str(target / "a.pt")!r}
clear(os.path.dirname(target))
os.sync()
warm(source)
"""
    ours = "assert not main(['convert', source, target])"
    found = {
        OURS: Contestant(IMPORTS[OURS], ours, setup + "from tensorlib.cli import main"),
        "`dcp_to_torch_save`": Contestant(DCP, "dcp_to_torch_save(source, target)", setup),
    }
    turns = race(found, rounds=3, fresh=True)
    yield speed("That state, as DCP's own writer saved it, to one `.pt` file", turns, 2)
    peaks = {name: each.peak for name, each in turns.items()}
    yield Point("Peak beyond the imports", peaks, "MiB", ceiling=128)


ROWS = {"dcp": save_and_load, "dcp-merge": merge}
