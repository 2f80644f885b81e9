import io
import math
from collections import deque

import numpy as np
import pytest
import torch
from examples_in_docs import examples, run
from support import DTYPES, assert_same, random_array, random_view, run_python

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
            tl.from_dlpack(p, copy=False)
        for convert in (tl.asarray, tl.from_dlpack):
            assert (convert(p).tolist(), convert(p).readonly) == (expected, True)


def test_pytorch_cannot_free_memory_that_a_tensor_shares():
    shared, only_read = torch.ones(4), torch.ones(4)
    t = tl.asarray(shared)
    with pytest.raises(RuntimeError, match="not resizable"):
        shared.untyped_storage().resize_(10**6)
    assert t.tolist() == [1] * 4
    tl.dumps([only_read, tl.tensor(only_read), tl.tensor([only_read]), t.copy_(only_read)])
    assert only_read.resize_(10**6).numel() == 10**6
    for share in (lambda p: tl.astype(p, "f4", copy=False), lambda p: tl.meshgrid(p, copy=False)):
        p = torch.ones(4)
        share(p)
        assert not p.untyped_storage().resizable()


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


def shrunk():
    p = torch.ones(1 << 22)[8:]
    p.untyped_storage().resize_(0)
    return p


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: torch.eye(2).to_sparse(), "to_dense"),
        (lambda: torch.eye(2).to_sparse_csr(), "to_dense"),
        (lambda: torch.empty(2, device="meta"), "no values"),
        (lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8), "dequantize"),
        (lambda: torch.nested.nested_tensor([torch.ones(2)]), "to_padded_tensor"),
        (lambda: torch.nested.nested_tensor([torch.ones(2)], layout=torch.jagged), "to_padded"),
        (lambda: torch.masked.masked_tensor(torch.ones(2), torch.ones(2) > 0), "MaskedTensor:"),
        (lambda: torch.empty(2, dtype=torch.uint4), "torch.uint4"),
        (shrunk, "freed"),
    ],
)
def test_tensors_without_plain_memory_are_refused_with_the_way_out(make, words):
    p, t = make(), tl.ones(2)
    for use in (tl.asarray, tl.mean, t.copy_, t.__getitem__, lambda p: tl.tensor([p])):
        with pytest.raises(TypeError, match=words):
            use(p)
    with pytest.raises((BufferError, TypeError), match=words):
        tl.from_dlpack(p)
    if words == "dequantize":  # which is saved with its scale
        assert torch.equal(tl.loads(tl.dumps(p), framework="torch"), p)
        return
    if p.is_nested:  # which is saved as a Ragged
        assert tl.loads(tl.dumps(p)).tolist() == [[1, 1]]
        return
    with pytest.raises(TypeError, match=rf"cannot save \['odd'\].*{words}"):
        tl.dumps({"odd": p})


def test_a_dtensor_is_refused_with_the_way_out():
    code = """
        import pytest, torch
        from torch.distributed.tensor import DTensor, Shard, init_device_mesh
        from torch.testing._internal.distributed.fake_pg import FakeStore
        torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
        p = DTensor.from_local(torch.ones(4), init_device_mesh("cpu", (2,)), [Shard(0)])
        for use in (tl.asarray, tl.dumps):
            with pytest.raises(TypeError, match="DTensor: .*torch.StorageWriter.*full_tensor"):
                use(p[...])
        print(tl.asarray(p.to_local()).shape)
    """
    assert run_python(code) == "(4,)"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float8_e5m2], ids=str)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_lists_of_tensors_are_stacked(dtype, requires_grad):
    a, b = (torch.tensor(x).to(dtype).requires_grad_(requires_grad) for x in ([1.0, 2], [3.0, 4]))
    expected = np.array([[1, 2], [3, 4]]).astype(tl.asarray(a).dtype)
    for rows in ([a, b], (a, [b[0], b[1]]), [list(a), tl.asarray(b)], deque([a, b])):
        assert_same(tl.tensor(rows), expected)
        assert_same(tl.asarray([rows]), expected[None])
        assert_same(tl.tensor(rows, "u1"), expected.astype("u1"))
        t = tl.zeros(2, 2)
        t[:] = rows
        assert t.tolist() == [[1, 2], [3, 4]]


def test_a_list_may_mix_dtypes_and_pending_signs():
    p = torch.tensor([1 + 2j])
    assert tl.tensor([p.conj(), p.conj().imag]).tolist() == [[1 - 2j], [-2]]
    assert tl.tensor([torch.tensor(1.5, dtype=torch.bfloat16), 2.25]).tolist() == [1.5, 2.25]


def misaligned_parameter(dtype, shape=(6, 4)):
    memory = bytearray(1 + math.prod(shape) * dtype.itemsize)
    p = torch.frombuffer(memory, dtype=dtype, offset=1).view(shape)
    return torch.nn.Parameter(p, requires_grad=dtype.is_floating_point or dtype.is_complex)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_misaligned_parameter_is_restored_in_place_and_saved_with_its_tie(rng, dtype):
    values = random_array(rng, (6, 4), dtype)
    kind = getattr(torch, dtype.name)
    for p in (misaligned_parameter(kind), misaligned_parameter(kind, (4, 12)).T[::2]):
        with tl.open(io.BytesIO(tl.dumps(values))) as f:
            assert f.root.read(out=p) is p
        assert_same(tl.tensor(p), values)
        assert tl.shares_memory(p, p.detach())
        for format in ("tl", "pt"):
            tied = [p, p.detach()]
            assert tl.dumps(tied, format=format) == tl.dumps([values, values], format=format)


def test_asarray_of_a_misaligned_parameter_never_passes_for_it():
    p = misaligned_parameter(torch.float32)
    with tl.copy_guard(), pytest.raises(tl.CopyError, match="alignment"):
        tl.asarray(p)
    with (
        tl.open(io.BytesIO(tl.dumps(tl.ones(6, 4, "f4")))) as f,
        pytest.raises(ValueError, match=r"read\(out=original\)"),
    ):
        f.root.read(out=tl.asarray(p))


def test_pytorch_cannot_write_to_read_only_memory():
    data = bytes(range(4))
    tl.save(tl.arange(4, dtype="u1"), "a.npy")
    for t in (tl.asarray(data), tl.asarray(np.load("a.npy", "r")), tl.asarray(data).flip().flip()):
        for convert in (torch.from_dlpack, torch.as_tensor):
            assert convert(t).add_(1).tolist() == [1, 2, 3, 4]
        assert t.tolist() == [0, 1, 2, 3]
        assert torch.from_dlpack(t, copy=False).data_ptr() == t.data_ptr()
        assert np.from_dlpack(t).ctypes.data == t.data_ptr()
        assert torch.from_dlpack(t.expand(2**40, 4)).stride() == (0, 1)
        with tl.copy_guard(), pytest.raises(tl.CopyError, match="read-only"):
            torch.from_dlpack(t)


def test_as_tensor_shares_and_keeps_the_dtype_and_shape():
    t = tl.arange(6).reshape(2, 3).bfloat16()
    p = torch.as_tensor(t)
    assert (p.data_ptr(), p.dtype, p.shape) == (t.data_ptr(), torch.bfloat16, (2, 3))


def test_equality_with_a_pytorch_tensor_compares_elements():
    t, p = tl.tensor([1, 2]), torch.tensor([1, 3])
    assert (t == p).tolist() == (p == t).tolist() == [True, False]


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
