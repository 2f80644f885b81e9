"""One rank of a run on gloo: ``dcp_ranks.py JOB RANK RANKS``. They meet in the current folder."""

import os
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DTensor, Shard, distribute_tensor, init_device_mesh

from tensorlib.torch import StorageReader, StorageWriter


def trained(mesh, seed, axis):
    """A sharded model after a step of AdamW. The last bias leaves some ranks with nothing."""
    torch.manual_seed(seed)
    model = torch.nn.Sequential(
        torch.nn.Linear(301, 400), torch.nn.BatchNorm1d(400), torch.nn.Linear(400, 1)
    )
    for layer in model:
        for name, p in list(layer.named_parameters()):
            placements = [Shard(min(axis, p.ndim - 1))]
            shard, gradient = (
                distribute_tensor(torch.randn_like(p), mesh, placements) for _ in "pg"
            )
            setattr(layer, name, torch.nn.Parameter(shard))
            getattr(layer, name).grad = gradient
    model[1].running_mean.normal_()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1 / (1 + seed))
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": seed}


def gathered(node):
    """With keys as text, as DCP stores them."""
    if isinstance(node, dict):
        return {str(key): gathered(value) for key, value in node.items()}
    if isinstance(node, list):
        return list(map(gathered, node))
    return node.full_tensor() if isinstance(node, DTensor) else node


def assert_loads(mesh, axis, reader):
    state = trained(mesh, 1, axis)
    dcp.load(state, storage_reader=reader)
    loaded, expected = gathered(state), torch.load("expected.pt")
    groups = [each["optimizer"].pop("param_groups") for each in (loaded, expected)]
    assert groups[0] == groups[1]
    torch.testing.assert_close(loaded, expected, rtol=0, atol=0)


class FailingWriter(StorageWriter):
    def write_data(self, plan, planner):
        if dist.get_rank() == 1:
            raise OSError("the disk is full")
        return super().write_data(plan, planner)


def save(mesh):
    state, other = trained(mesh, 0, axis=0), trained(mesh, 2, axis=0)
    torch.save(gathered(state), "expected.pt" if dist.get_rank() == 0 else os.devnull)
    dcp.save(state, checkpoint_id="theirs")
    dcp.save(other, checkpoint_id="ours")
    dcp.save(state, storage_writer=StorageWriter("ours"))
    with pytest.raises(dcp.CheckpointException, match="the disk is full"):
        dcp.save(other, storage_writer=FailingWriter("ours"))
    future = dcp.async_save(state, storage_writer=StorageWriter("async"))
    state["model"]["0.weight"].to_local().zero_()
    future.result()
    with pytest.raises(dcp.CheckpointException, match="see different checkpoints"):
        dcp.load(state, storage_reader=StorageReader(["ours", "async"][dist.get_rank()]))
    load(mesh)


def load(mesh):
    for folder in ("theirs", "ours", "async"):
        for axis in (0, 1):
            assert_loads(mesh, axis, StorageReader(folder))


if __name__ == "__main__":
    job, rank, ranks = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(f"{job}-store", ranks)
    dist.init_process_group("gloo", None, timedelta(seconds=90), ranks, rank, store)
    {"save": save, "load": load}[job](init_device_mesh("cpu", (ranks,)))
    dist.barrier()
    dist.destroy_process_group()
