"""Files go both ways between tensorlib and the libraries whose formats they have."""

import argparse
import hashlib
import io
import json
import os
import warnings
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from every_way import assert_not_held, assert_reads_as
from foreign_files import random_layout
from huggingface_hub import hf_hub_download, save_torch_state_dict
from support import (
    DTYPES,
    assert_same,
    assert_same_tree,
    random_array,
    random_tree,
    random_view,
    run_python,
)

import tensorlib as tl

IN_SAFETENSORS = [dtype for dtype in DTYPES if dtype != np.complex128]
IN_LEGACY = [d for d in DTYPES if not d.name.startswith(("float8", "uint16", "uint32", "uint64"))]


def as_torch(array):
    return torch.from_dlpack(tl.tensor(array))


def as_array(p):
    return tl.tensor(p).numpy()


def saved(obj, **options):
    file = io.BytesIO()
    torch.save(obj, file, **options)
    return file.getvalue()


@pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_any_views_that_pytorch_saves_are_read(rng, protocol, is_zip):
    for dtype in DTYPES if is_zip else IN_LEGACY:
        base = as_torch(random_array(rng, 300, dtype))
        views = {"empty": base[:0].view(0, 3), "scalar": base[7], "whole": base}
        for n in range(5):
            offset, shape, strides = random_layout(rng, 300)
            views[str(n)] = base.as_strided(shape, strides, offset)
        data = saved(views, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
        assert_reads_as(data, {name: as_array(p) for name, p in views.items()})


def as_ours(tree):
    if isinstance(tree, torch.Tensor):
        assert tree.untyped_storage().nbytes() == tree.nbytes
        return tl.tensor(tree)
    if isinstance(tree, dict):
        return {key: as_ours(member) for key, member in tree.items()}
    return type(tree)(map(as_ours, tree)) if isinstance(tree, list | tuple) else tree


@pytest.mark.parametrize("mmap", [False, True])
def test_pytorch_safely_loads_any_tree_that_is_written(rng, mmap):
    for _ in range(150):
        tree = random_tree(rng)
        tl.save(tree, "a.pt")
        assert_same_tree(as_ours(torch.load("a.pt", weights_only=True, mmap=mmap)), tree)


def test_ties_reach_pytorch():
    w = tl.ones(3)
    loaded = torch.load(io.BytesIO(tl.dumps([w, w[:]], format="pt")), weights_only=True)
    assert loaded[0] is loaded[1]


class Tagged(torch.Tensor):
    pass


def test_parameters_subclasses_and_lazy_signs():
    z = torch.tensor([1 + 2j, 3 - 4j])
    noted, noted_parameter = torch.ones(2), torch.nn.Parameter(torch.ones(2))
    noted.note = noted_parameter.note = "kept by PyTorch"
    tensors = [torch.nn.Parameter(torch.arange(3.0)), noted, noted_parameter, z.conj()]
    tensors += [
        z.clone().conj().imag,
        torch.ones(2).as_subclass(Tagged),
        torch.nn.Buffer(torch.ones(1)),
    ]
    assert_reads_as(saved(tensors), [as_array(p) for p in tensors])


@pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])
def test_a_whole_model_and_its_optimiser_load_as_records(is_zip):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.LSTM(3, 4))
    optimiser = torch.optim.Adam(model.parameters())
    model(torch.ones(1, 2))[0].sum().backward()
    optimiser.step()
    extras = [np.float64(0.5), argparse.Namespace(lr=0.1), torch.Size([2]), torch.device("cpu")]
    data = saved([model, optimiser, extras], _use_new_zipfile_serialization=is_zip)
    our_model, our_optimiser, (half, arguments, size, device) = tl.loads(data)
    linear = our_model["_modules"]["0"]
    assert linear.type_name == "torch.nn.modules.linear.Linear"
    assert_same(linear["_parameters"]["weight"], as_array(model[0].weight))
    key, state = next(iter(our_optimiser["state"].items()))
    assert key["value"] is linear["_parameters"]["weight"]
    assert_same(state["exp_avg"], as_array(optimiser.state[model[0].weight]["exp_avg"]))
    assert (half, arguments, size, device.type_name) == (0.5, {"lr": 0.1}, (2,), "torch.device")


def test_what_libtorch_pickles_is_read():
    tree = [{"a": [torch.arange(3), torch.ones(2)]}, {"b": [1, 2]}]
    expected = [{"a": [np.arange(3), np.ones(2, "f4")]}, {"b": [1, 2]}]
    assert_same_tree([tl.loads(torch._C._pickle_save(part)) for part in tree], expected)


def test_a_file_saved_without_checksums_is_read():
    torch.serialization.set_crc32_options(False)
    try:
        data = saved(torch.arange(5))
    finally:
        torch.serialization.set_crc32_options(True)
    assert_reads_as(data, np.arange(5))


def test_what_is_not_held_is_refused_by_name():
    with warnings.catch_warnings(action="ignore"):
        halves = saved({"a": torch.zeros(2, dtype=torch.complex32)})
        sparse = saved(torch.eye(2).to_sparse())
    assert_not_held(halves, r"\['a'\] has the dtype complex32")
    assert tl.loads(sparse).type_name == "torch._utils._rebuild_sparse_tensor"


def test_safetensors_files_are_the_same_bytes_and_read_the_same(rng):
    for _ in range(100):
        names = rng.sample(["a", "B", "a.1", "a.10", "é", "\U0001f600", '"\\\n\x7f\0', ""], 5)
        arrays = {name: random_view(rng, rng.choice(IN_SAFETENSORS)) for name in names}
        metadata = rng.choice([None, {"é\t": "\0"}])
        theirs = safetensors.torch.save({k: as_torch(a) for k, a in arrays.items()}, metadata)
        assert tl.dumps(arrays, format="safetensors", metadata=metadata) == theirs
        loaded = tl.loads(theirs)
        assert_same_tree({name: loaded[name] for name in arrays}, arrays)


def digest(weights, as_bytes):
    return {
        name: [
            str(t.dtype).removeprefix("torch."),
            list(t.shape),
            hashlib.sha256(as_bytes(t)).hexdigest(),
        ]
        for name, t in weights.items()
    }


@pytest.mark.parametrize(
    "model", ["sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"]
)
def test_a_real_model_loads_bit_identically_with_no_pytorch_imported(model):
    original = hf_hub_download(model, "model.safetensors")
    weights = safetensors.torch.load_file(original)
    torch.save(weights, "zip.pt")
    torch.save(weights, "legacy.pt", _use_new_zipfile_serialization=False)
    for is_safe in (True, False):
        os.mkdir(f"{is_safe}")
        save_torch_state_dict(
            weights, f"{is_safe}", max_shard_size="20MB", safe_serialization=is_safe
        )
    paths = [original, "zip.pt", "legacy.pt", *map(str, Path().glob("*/*.index.json"))]
    assert len(paths) == 5
    code = f"""
        import hashlib, json
        for path in {paths!r}:
            for mmap in (False, True):
                print(json.dumps({{
                    name: [t.dtype.name, t.shape, hashlib.sha256(t.tobytes()).hexdigest()]
                    for name, t in tl.load(path, mmap=mmap).items()
                }}))
        assert not {{"torch", "safetensors"}} & sys.modules.keys()
    """
    expected = digest(weights, lambda p: p.numpy().tobytes())
    assert [json.loads(line) for line in run_python(code).splitlines()] == [expected] * 10


def test_a_pytorch_file_over_4_gib_is_read_by_both():
    rows = tl.arange(2**16 + 1).to("u1")
    try:
        tl.save({"big": rows[:, None].expand(-1, 2**16), "after": rows}, "a.pt")
        theirs = torch.load("a.pt", weights_only=True, mmap=True)
        assert_same(rows, as_array(theirs["after"]))
        with tl.open("a.pt") as f:
            assert_same(f["big"][-300:, -1], rows[-300:])
            assert_same(f["after"].read(), rows)
    finally:
        for path in list(Path().iterdir()):
            path.unlink()
