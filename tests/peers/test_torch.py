import numpy as np
import pytest
import torch
from examples_in_docs import examples, run
from support import DTYPES, assert_same, random_view

import tensorlib as tl

EXAMPLES = examples(with_peers=True)


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_runs(name):
    run(*EXAMPLES[name])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_memory_is_shared_both_ways(rng, dtype):
    for _ in range(30):
        t = tl.from_numpy(random_view(rng, dtype))
        if t.size and any(s < 0 and n > 1 for s, n in zip(t.strides, t.shape, strict=True)):
            with pytest.raises(BufferError, match="negative stride"):
                torch.from_dlpack(t)
            continue
        p = torch.from_dlpack(t)
        assert (p.dtype, p.shape) == (getattr(torch, dtype.name), t.shape)
        for back in (tl.from_dlpack(p), tl.asarray(p)):
            assert_same(back, t)
            assert tl.shares_memory(back, t) == bool(t.size)


def test_bfloat16_reaches_numpy_and_returns_without_a_copy():
    p = torch.tensor([1.5], dtype=torch.bfloat16)
    a = tl.asarray(p).numpy()
    assert a.tolist() == [1.5]
    assert torch.from_dlpack(tl.from_numpy(a)).data_ptr() == p.data_ptr()


def test_parameters_are_detached_and_shared():
    weight = torch.nn.Parameter(torch.zeros(2))
    tl.asarray(weight)[0] = 3
    assert weight.tolist() == [3, 0]


def test_lazy_conjugation_and_negation_are_resolved():
    conjugated = torch.tensor([1 + 2j]).conj()
    for p, expected in [(conjugated, [1 - 2j]), (conjugated.imag, [-2])]:
        assert tl.asarray(p).tolist() == tl.from_dlpack(p, copy=True).tolist() == expected
        first, second = tl.loads(tl.dumps([p, p[:]]))
        assert first is second
        assert first.tolist() == expected
        with pytest.raises(ValueError, match="still pending"):
            tl.from_dlpack(p)


def test_pytorch_cannot_free_memory_that_a_tensor_shares():
    shared, only_read = torch.ones(4), torch.ones(4)
    t = tl.asarray(shared)
    with pytest.raises(RuntimeError, match="not resizable"):
        shared.untyped_storage().resize_(10**6)
    assert t.tolist() == [1] * 4
    tl.dumps([only_read, tl.tensor(only_read), t.copy_(only_read)])
    assert only_read.resize_(10**6).numel() == 10**6


def test_a_consumer_of_the_bare_buffer_survives_growth():
    t = tl.ones(1_000_000, "f4")
    stale = torch.frombuffer(t, dtype=torch.float32)
    t.resize_(5_000_000)
    tl.empty_cache()
    stale.fill_(7)
    assert t[0] == 1


def test_a_model_and_its_optimiser_are_saved_with_their_ties():
    model = torch.nn.Sequential(
        torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 8)
    )
    model[2].weight = model[0].weight
    optimiser = torch.optim.Adam(model.parameters())
    model(torch.randn(4, 8)).sum().backward()
    optimiser.step()
    tl.save({"model": model.state_dict(), "optimiser": optimiser.state_dict()}, "a.tl")
    loaded = tl.load("a.tl")
    assert loaded["model"]["0.weight"] is loaded["model"]["2.weight"]
    assert loaded["optimiser"]["param_groups"] == optimiser.state_dict()["param_groups"]
    for name, p in model.state_dict().items():
        assert_same(loaded["model"][name], p.numpy())


@pytest.mark.parametrize(
    "make", [lambda: torch.eye(2).to_sparse(), lambda: torch.empty(2, device="meta")]
)
def test_tensors_without_plain_memory_are_refused_with_their_path(make):
    with pytest.raises(TypeError, match=r"cannot save \['odd'\]"):
        tl.dumps({"odd": make()})


@pytest.mark.parametrize(
    "call",
    [
        "unfold(1, 2, 3)",
        "narrow(-1, 1, 2)",
        "unsqueeze(-2)",
        "expand(2, -1, -1, -1)",
        "flatten(1)",
        "permute(2, 0, 1)",
        "as_strided((2, 3), (7, 2), 5)",
        "view(-1, 4)",
    ],
)
def test_pytorchs_names_mean_what_they_do_there(call):
    a = np.arange(60).reshape(3, 5, 4)
    t, p = (eval(f"x.{call}", {"x": x}) for x in (tl.from_numpy(a), torch.from_numpy(a)))
    assert_same(t, p.numpy())
    assert (t.stride(), t.storage_offset()) == (p.stride(), p.storage_offset())


@pytest.mark.parametrize("mmap", [False, True])
def test_a_state_dict_loads_straight_into_a_model(mmap):
    saved, fresh = (torch.nn.Linear(4, 4, dtype=torch.bfloat16) for _ in range(2))
    tl.save(saved.state_dict(), "a.tl")
    fresh.load_state_dict(tl.load("a.tl", framework="torch", mmap=mmap))
    assert torch.equal(fresh.weight, saved.weight)


def as_torch(rows):
    return torch.stack([torch.from_dlpack(row) for row in rows])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:This DataLoader will")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_lazy_tensor_is_a_dataset_for_dataloader_workers(method):
    rows = torch.arange(4000.0).view(400, 10)
    with tl.Writer("a.tl") as w:
        w.append("x", rows)
    with tl.open("a.tl") as f:
        loader = torch.utils.data.DataLoader(
            f["x"], 50, num_workers=2, multiprocessing_context=method, collate_fn=as_torch
        )
        assert torch.equal(torch.cat(list(loader)), rows)
