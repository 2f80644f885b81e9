"""Quantised tensors, TorchScript archives and plain pickles, as PyTorch and JAX make them."""

import enum
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from support import assert_same, run_python
from torch import nn
from torch.ao import quantization

import tensorlib as tl
from tensorlib.cli import main
from tensorlib.io import quantized

pytestmark = pytest.mark.filterwarnings("ignore")  # PyTorch has deprecated most of this


def quantised_tensors():
    x = torch.randn(3, 5, generator=torch.Generator().manual_seed(0))
    scales, zeros = torch.tensor([0.1, 0.2, 0.3]), torch.tensor([0, 1, 2])
    for dtype in (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4):
        yield torch.quantize_per_tensor(x, 0.1, 1, dtype)
    yield torch.quantize_per_tensor(x, 0.1, 1, torch.qint8).t()[1:]
    yield torch.quantize_per_tensor(x[0, 0], 0.1, 1, torch.qint8)
    yield torch.quantize_per_tensor(x[:0], 0.1, 1, torch.qint8)
    yield torch.quantize_per_channel(x.t(), scales.double(), zeros, 1, torch.qint8)
    for dtype in (torch.quint8, torch.quint4x2):
        yield torch.quantize_per_channel(x, scales, zeros.float(), 0, dtype)


def facts(q):
    if q.qscheme() == torch.per_tensor_affine:
        scales = q.q_scale(), q.q_zero_point()
    else:
        scales = q.q_per_channel_scales().tolist(), q.q_per_channel_zero_points().tolist()
        scales += (q.q_per_channel_axis(),)
    return q.dtype, q.shape, q.qscheme(), scales, q.int_repr().tolist()


def copies(obj, **options):
    """What torch.load finds after each way of copying a file."""
    torch.save(obj, "a.pt")
    tl.save(tl.load("a.pt"), "b.pt")
    assert main(["convert", "a.pt", "c.tl"]) == main(["convert", "c.tl", "c.pt"]) == 0
    assert main(["verify", "a.pt", "c.tl"]) == 0
    return [torch.load(name, **options) for name in ("b.pt", "c.pt")]


def test_quantised_tensors_are_copied_with_their_scales():
    tensors = list(quantised_tensors())
    tensors.append(tensors[0])
    for found, scheme in copies([tensors, torch.per_channel_symmetric]):
        assert list(map(facts, found)) == list(map(facts, tensors))
        assert found[-1].data_ptr() == found[0].data_ptr()
        assert scheme == torch.per_channel_symmetric


@pytest.mark.parametrize("format", ["tl", "pt"])
def test_records_are_made_from_tensors_and_back(format):
    def round_trip(t):
        data = tl.dumps(quantized.from_torch(t), format=format)
        return quantized.to_torch(tl.loads(data, framework="torch"))

    for q in quantised_tensors():
        assert facts(round_trip(q)) == facts(q)
    grid = torch.arange(6, dtype=torch.uint8).view(2, 3)
    for pairs in (grid, grid.t(), grid[0, 1], grid[:0]):
        found = round_trip(pairs.view(torch.float4_e2m1fn_x2))
        assert found.dtype == torch.float4_e2m1fn_x2
        assert torch.equal(found.view(torch.uint8), pairs)
    six = quantized.packed("float6_e2m3fn", (2, 4), grid)
    assert quantized.to_torch(six) is six
    assert quantized.from_torch(grid) is grid


def test_narrow_floats_go_between_pytorch_and_safetensors():
    names = ["float4_e2m1fn_x2", "float8_e8m0fnu", "float8_e4m3fnuz", "float8_e5m2fnuz", "bool"]
    bits = torch.arange(256, dtype=torch.uint8).view(4, 64)
    state = {name: bits.clone().view(getattr(torch, name)) for name in [*names[:-1], "uint8"]}
    state["bool"] = bits > 9
    theirs = safetensors.torch.save(state)
    tl.save(tl.loads(theirs), "d.pt")
    for found in (*copies(state), torch.load("d.pt")):
        assert safetensors.torch.save(found) == theirs
    assert tl.dumps(tl.load("a.pt"), format="safetensors") == theirs


def statically_quantised():
    layers = nn.Conv2d(2, 2, 1), nn.Flatten(), nn.Linear(8, 3)
    model = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub()).eval()
    model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    model = quantization.prepare(model)
    model(torch.randn(4, 2, 2, 2))
    return quantization.convert(model)


def dynamically_quantised():
    return quantization.quantize_dynamic(nn.Sequential(nn.Linear(2, 2), nn.LSTM(2, 2)))


@pytest.mark.parametrize(
    ("make", "shape"), [(statically_quantised, (4, 2, 2, 2)), (dynamically_quantised, (4, 1, 2))]
)
def test_a_quantised_model_gives_the_same_answers_from_a_copy(make, shape):
    model, x = make(), torch.randn(shape)
    for state in copies(model.state_dict(), weights_only=False):
        other = make()
        assert not torch.equal(other(x)[0], model(x)[0])
        other.load_state_dict(state)
        assert torch.equal(other(x)[0], model(x)[0])


class Mode(enum.Enum):
    FAST = 1


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.arange(3).to(torch.float8_e4m3fn))
        self.layers = nn.Sequential(nn.Linear(2, 2, bias=False), nn.ReLU(), nn.BatchNorm1d(2))
        self.gain = nn.Parameter(torch.rand(2))
        self.tied, self.offset, self.mode = self.layers[0], torch.rand(2), Mode.FAST

    def forward(self, x):
        return self.layers(x) * self.gain + self.offset


def loaded(script):
    script.save("script.pt", _extra_files={"note": "text"})
    tl.verify("script.pt")
    return tl.load("script.pt")


def test_a_torchscript_archive_gives_its_state_dict():
    model = Model().eval()
    for script in (torch.jit.script(model), torch.jit.trace(model, torch.rand(3, 2))):
        found, expected = loaded(script), torch.jit.load("script.pt").state_dict()
        assert list(found) == list(expected)
        for name, t in expected.items():
            assert_same(found[name], tl.tensor(t))


def test_weights_that_a_scripts_state_dict_lacks_are_not_lost():
    layer = nn.Linear(2, 3).eval()
    frozen = loaded(torch.jit.freeze(torch.jit.script(layer)))
    assert {name: t.tolist() for name, t in frozen.items()} == {
        "CONSTANTS.c0": layer.weight.tolist(),
        "CONSTANTS.c1": layer.bias.tolist(),
    }
    model = statically_quantised()
    found = loaded(torch.jit.script(model))
    weight = found["3._packed_params._packed_params.0"]
    assert weight["data"].tolist() == model[3].weight().int_repr().tolist()
    assert any(name.startswith("1.") for name in found)


def test_pytorchs_tensors_in_a_plain_pickle_are_read():
    x = torch.arange(6.0).view(2, 3)
    tree = [x.t(), nn.Parameter(x.bfloat16()), x.to(torch.uint16)]
    Path("a.pkl").write_bytes(pickle.dumps(tree))
    np.save(file := io.BytesIO(), {"tree": tree})
    for found in (tl.load("a.pkl"), tl.loads(file.getvalue())["tree"]):
        for ours, theirs in zip(found, tree, strict=True):
            assert_same(ours, tl.tensor(theirs))


def test_a_jax_array_in_a_plain_pickle_is_read():
    # In a process of its own, since JAX's threads would spoil the tests that fork.
    code = """
        import pickle, jax.numpy as jnp
        loaded = tl.loads(pickle.dumps(jnp.arange(3, dtype="bfloat16")))
        print(loaded.dtype, loaded.tolist())
    """
    assert run_python(code) == "bfloat16 [0.0, 1.0, 2.0]"
