"""Packed and quantised tensors, and the newer float8 dtypes. tests/peers has PyTorch's own."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import reference_format
from every_way import assert_refused
from foreign_files import entry, pt, qtensor, safetensors, tensor
from support import ML_DTYPES, assert_same

import tensorlib as tl
from tensorlib.cli import main
from tensorlib.io import casting, objects, quantized

BYTES = np.arange(250, 256, dtype="u1").reshape(2, 3)


def one(code, shape):
    header = json.dumps({"a": entry(code, shape, 0, 6)}, separators=(",", ":")).encode()
    return safetensors(header + b" " * (-len(header) % 8), BYTES.tobytes())


@pytest.mark.parametrize(
    ("code", "shape", "suffixes"),
    [
        *((f"F8_{kind}", [2, 3], "tl pt") for kind in ("E8M0", "E4M3FNUZ", "E5M2FNUZ")),
        ("F4", [2, 6], "tl pt"),
        ("F4", [4, 3], "tl"),
        ("F6_E2M3", [2, 4], "tl"),
        ("F6_E3M2", [8, 1], "tl"),
    ],
)
def test_narrow_floats_are_saved_again_bit_for_bit(code, shape, suffixes):
    Path("a.safetensors").write_bytes(data := one(code, shape))
    for suffix in suffixes.split():
        copy = tl.loads(tl.dumps(tl.loads(data), format=suffix))
        assert tl.dumps(copy, format="safetensors") == data
        assert main(["convert", "a.safetensors", f"b.{suffix}"]) == 0
        assert main(["convert", f"b.{suffix}", "b.safetensors"]) == 0
        assert Path("b.safetensors").read_bytes() == data


def test_a_packed_tensor_is_a_record_of_its_bytes():
    record = tl.loads(one("F4", [2, 6]))["a"]
    assert record.type_name == "tensorlib.PackedTensor"
    assert (record["dtype"], record["shape"]) == ("float4_e2m1fn", (2, 6))
    assert_same(record["data"], BYTES)


@pytest.mark.parametrize("dtype", ML_DTYPES, ids=str)
def test_only_the_newer_dtypes_make_a_file_version_2(dtype):
    data = tl.dumps(array := BYTES.astype(dtype))
    assert struct.unpack_from("<I", data, 8)[0] == (2 if dtype.name[-2:] in ("uz", "nu") else 1)
    assert reference_format.read(data)[0].tobytes() == array.tobytes()


def per_channel(scales=(0.5, 2.0), axis=0):
    parameters = tensor(np.array(scales)), tensor(np.array([0, 1])), axis
    return qtensor(BYTES, "QUInt8", (2, 3), "per_channel_affine", *parameters)


def test_a_quantised_tensor_is_a_record_with_its_scales():
    in_lists = qtensor(BYTES, "QUInt8", (2, 3), "per_channel_affine", [0.5, 2.0], [0, 1], 0)
    for data in (pt(per_channel()), pt(in_lists), tl.dumps(tl.loads(pt(in_lists)), format="pt")):
        record = tl.loads(data)
        assert record.type_name == "tensorlib.QuantizedTensor"
        assert (record["dtype"], record["shape"], record["axis"]) == ("quint8", (2, 3), 0)
        assert (record["scale"].tolist(), record["zero_point"].tolist()) == ([0.5, 2.0], [0, 1])
        assert_same(record["data"], BYTES)


def test_an_impossible_quantised_tensor_is_refused():
    for bad in (per_channel(axis=2), per_channel(axis=1), per_channel([1.0])):
        assert_refused(pt(bad), "its scales do not fit it")
    assert_refused(pt(qtensor(BYTES, "QUInt4x2", (13,), "per_tensor_affine", 1.0, 0)), "its data")


def test_what_a_format_cannot_hold_is_refused_and_never_cast():
    four, six = (tl.loads(one(*kind)) for kind in [("F4", [2, 6]), ("F6_E2M3", [2, 4])])
    with pytest.raises(ValueError, match=r"\['a'\]: PyTorch's files do not hold float6_e2m3fn"):
        tl.dumps(six, format="pt")
    with pytest.raises(TypeError, match=r"\['a'\]: it is a tensorlib.PackedTensor"):
        tl.dumps(four, format="npz")
    with pytest.raises(TypeError, match=r"\['a'\]: it is a tensorlib.QuantizedTensor"):
        tl.dumps({"a": tl.loads(pt(per_channel()))}, format="safetensors")
    four["a"]["data"] = BYTES[:1]
    for format in ("pt", "safetensors"):
        with pytest.raises(ValueError, match=r"\['a'\]: its data is not that of float4"):
            tl.dumps(four, format=format)


def script_object(name):
    return tl.Record("torch.ScriptObject", {"__state__": ((BYTES,), f"__torch__.{name}")})


def test_only_the_script_objects_of_quantised_layers_are_written_unasked():
    known = script_object("torch.classes.quantized.LinearPackedParamsBase")
    assert tl.loads(tl.dumps(known, format="pt"))["__state__"][1] == known["__state__"][1]
    with pytest.raises(TypeError, match="whose code torch.load would run"):
        tl.dumps(script_object("torch.classes.other.Thing"), format="pt")


F, F8, I32, U8 = (lambda d=d: np.ones(2, d) for d in ("f4", "float8_e4m3fn", "i4", "u1"))
KEPT = {
    "float8": {"l.weight": F8(), "l.weight_scale_inv": F(), "l.input_scale": F(), "k_scale": F()},
    "nested": {"l": {"weight": F8(), "scale": F()}},
    "powers of two": {"l.s": np.ones(2, "float8_e8m0fnu")},
    "GPTQ": {"l.qweight": I32(), "l.scales": F(), "l.qzeros": I32()},
    "MLX": {"l.weight": np.ones(2, "u4"), "l.scales": F(), "l.biases": F()},
    "HQQ": {"l.W_q": U8(), "l.scale": F(), "l.zero": F()},
    "bitsandbytes 4": {"l.weight": F(), "l.weight.absmax": F(), "l.weight.quant_map": F()},
    "bitsandbytes 8": {"l.weight": np.ones(2, "i1"), "l.SCB": F()},
    "F4": {"l.weight": quantized.packed_pairs(U8()), "l.weight_scale": F8()},
    "PyTorch's linear": {"m.scale": F(), "m.zero_point": np.array(0), "m._packed_params.p": (F(),)},
    "PyTorch's conv": {"m.w": quantized.quantized("quint8", (2,), U8(), F(), F(), 0), "m.b": F()},
    "ScriptObject": {"m.param": tl.Record("torch.ScriptObject", {"__state__": ([F()], "")})},
}


@pytest.mark.parametrize("kind", KEPT)
def test_quantised_weights_and_their_scales_are_not_cast(kind):
    cast = {"l.bias": F(), "logit_scale": F(), "norm.scale": F8(), "plain.weight": F8()}
    cast |= {"bn.scale": F(), "state": {0: {"exp_avg": F()}}}
    tree = {**cast, "bn.num_batches_tracked": np.array(3), **KEPT[kind]}

    def numbers(contents):
        return sorted(map(contents.number_of, casting.to_cast(contents.tree())))

    assert objects.apply_to_buffer(numbers, tl.dumps(tree)) == list(range(len(cast)))
