"""torch.distributed.checkpoint (DCP) on two ranks, and merging its folder into one file."""

import os
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import OURS, Size, Speed, Speeds, run_script, warm

PEER = "PyTorch"
RANKS = 2
TURNS = 5

# It answers each line, such as "save FOLDER", with the seconds that all ranks took.
RANK = """
import os, sys, time, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

library, store, rank, ranks = *sys.argv[1:3], *map(int, sys.argv[3:])
if library == "tensorlib":
    from tensorlib.torch import StorageReader as Reader, StorageWriter as Writer
else:
    Reader, Writer = dcp.FileSystemReader, dcp.FileSystemWriter
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", store=dist.FileStore(store, ranks), rank=rank, world_size=ranks)
mesh = init_device_mesh("cpu", (ranks,))

block = [(768,)] * 6 + [(768, 2304), (2304,), (768, 768), (768, 3072), (3072,), (3072, 768)]
shapes = [(50257, 768), (1024, 768), *block * 12, (768,), (768,)]
sharded = lambda shape: distribute_tensor(torch.rand(shape), mesh, [Shard(0)], src_data_rank=None)
state = {"model": {f"p{n}": sharded(shape) for n, shape in enumerate(shapes)}, "step": 1}
state["optimizer"] = {
    f"p{n}": {"step": torch.tensor(1.0), "exp_avg": sharded(shape), "exp_avg_sq": sharded(shape)}
    for n, shape in enumerate(shapes)
}
print(0, flush=True)
for line in sys.stdin:
    job, folder = line.rstrip().split(" ", 1)
    dist.barrier()
    start = time.perf_counter()
    if job == "save":
        dcp.save(state, storage_writer=Writer(folder))
    else:
        dcp.load(state, storage_reader=Reader(folder))
    dist.barrier()
    print(time.perf_counter() - start, flush=True)
dist.destroy_process_group()
"""

MERGING = """
import sys, time, warnings
warnings.simplefilter("ignore")
{imports}
folder, file = sys.argv[1:]
before, start = resident("VmHWM:"), time.perf_counter()
{work}
print(time.perf_counter() - start, resident("VmHWM:") - before)
"""
MERGES = {
    OURS: MERGING.format(
        imports="from tensorlib.cli import main", work="assert not main(['convert', folder, file])"
    ),
    PEER: MERGING.format(
        imports="from torch.distributed.checkpoint.format_utils import dcp_to_torch_save",
        work="dcp_to_torch_save(folder, file)",
    ),
}

Ranks = list[subprocess.Popen[str]]


@contextmanager
def ranks_of(library: str, folder: Path) -> Iterator[Ranks]:
    """They hold GPT-2 and AdamW's state, sharded by rows, and wait for jobs."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-W", "ignore", "-c", RANK, library, folder / f"{library}.store"]
    with ExitStack() as stack:
        ranks = [
            stack.enter_context(subprocess.Popen([*command, str(rank), str(RANKS)], **pipes))
            for rank in range(RANKS)
        ]
        try:
            answer(ranks)
            yield ranks
        finally:
            for rank in ranks:
                rank.stdin.close()


def answer(ranks: Ranks) -> float:
    return max(float(rank.stdout.readline()) for rank in ranks)


def ask(ranks: Ranks, job: str, folder: Path) -> float:
    for rank in ranks:
        print(job, folder, file=rank.stdin, flush=True)
    return answer(ranks)


def medians(samples: dict[str, list[float]]) -> dict[str, float]:
    return {name: statistics.median(values) for name, values in samples.items()}


def save_and_load(folder: Path) -> Speeds:
    saves, loads = defaultdict(list), defaultdict(list)
    with ranks_of(OURS, folder) as ours, ranks_of(PEER, folder) as theirs:
        for turn in range(TURNS):
            for name, ranks in [(OURS, ours), (PEER, theirs)][:: -1 if turn % 2 else 1]:
                os.sync()  # or the last removal would be written out during the timing
                saves[name].append(ask(ranks, "save", folder / "run"))
                warm(folder / "run")
                loads[name].append(ask(ranks, "load", folder / "run"))
                shutil.rmtree(folder / "run")
    parts = [Speed("save", medians(saves), [PEER], 1.5), Speed("load", medians(loads), [PEER], 2)]
    return Speeds("GPT-2 with AdamW's state, 1.5 GB, on two ranks. Both writers sync", parts)


@dataclass
class SpeedWithin(Speed):
    """A speed that counts only within a limit on memory."""

    memory: Size

    @property
    def passed(self) -> bool:
        return super().passed and self.memory.passed

    def summary(self) -> str:
        return f"{super().summary()}, in {self.memory.summary()}"

    def details(self) -> str:
        return f"{super().details()}\n{self.memory.work}: {self.memory.details()}"


def merge(folder: Path) -> Speed:
    with ranks_of(PEER, folder) as ranks:
        ask(ranks, "save", folder / "run")
    seconds, peaks = defaultdict(list), defaultdict(list)
    for turn in range(TURNS):
        for name in sorted(MERGES, reverse=turn % 2 == 1):
            os.sync()
            warm(folder / "run")
            taken, peak = run_script(MERGES[name], folder / "run", folder / "merged.pt")
            (folder / "merged.pt").unlink()
            seconds[name].append(taken)
            peaks[name].append(peak / 2**20)
    memory = Size("peak beyond the imports", {n: max(p) for n, p in peaks.items()}, "MiB", 128)
    work = "that state, as DCP's own writer saved it, to one .pt file in a fresh process"
    return SpeedWithin(work, medians(seconds), [PEER], 2, memory)


ROWS = {"dcp": save_and_load, "dcp-merge": merge}
