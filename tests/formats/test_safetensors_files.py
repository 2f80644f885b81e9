"""safetensors files and sharded checkpoints. tests/peers checks them against the library."""

import io
import json
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from every_way import assert_every_cut_is_refused, assert_not_held, assert_reads_as, assert_refused
from foreign_files import entry, pt, safetensors, tensor
from support import DTYPES, assert_same, assert_same_tree, random_view, run_python

import tensorlib as tl

HELD = [dtype for dtype in DTYPES if dtype != np.complex128]
PAYLOAD = np.arange(4, dtype="<i2").tobytes()
GOOD = safetensors({"b": entry("I16", [1, 3], 2, 8), "a": entry("I16", [], 0, 2)}, PAYLOAD)


def test_a_file_is_read_in_the_order_of_its_header():
    assert_reads_as(GOOD, {"b": np.array([[1, 2, 3]], "i2"), "a": np.array(0, "i2")})
    assert_every_cut_is_refused(GOOD)


def test_the_round_trip_keeps_every_dtype_and_the_metadata(rng):
    for _ in range(5):
        arrays = {f'"{{[\\é{n}': random_view(rng, dtype) for n, dtype in enumerate(HELD)}
        data = tl.dumps(arrays, format="safetensors", metadata={"é": "[" * 99})
        with tl.open(io.BytesIO(data)) as f:
            assert (f.format, f.metadata) == ("safetensors", {"é": "[" * 99})
            assert_reads_as(data, {key: arrays[key] for key in f})
            assert len(f) == len(arrays)


def test_loading_runs_no_python_function_for_each_tensor():
    data = tl.dumps({f"t{n}": np.full(n % 3, n) for n in range(3000)}, format="safetensors")
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        loaded = tl.loads(data)
    finally:
        sys.setprofile(None)
    assert loaded["t5"].tolist() == [5, 5]
    assert events.count("call") < 300


def test_tied_tensors_are_written_twice():
    w = tl.arange(3)
    loaded = tl.loads(tl.dumps({"a": w, "b": w}, format="safetensors"))
    assert_same_tree(loaded, {"a": w, "b": w})
    assert not tl.shares_memory(loaded["a"], loaded["b"])


def test_what_the_reference_reader_lets_pass_is_read():
    text = b' {"__metadata__": null, "a": {"x": [{}], "dtype": "I16", "shape": [4], '
    assert_reads_as(
        safetensors(text + b'"data_offsets": [0, 8]}} ', PAYLOAD), {"a": np.arange(4, dtype="i2")}
    )
    assert_reads_as(safetensors(b"{}"), {})


def one(*facts):
    return safetensors({"a": entry(*facts)}, PAYLOAD)


def test_an_unknown_dtype_is_refused_by_load_and_still_verified():
    assert_not_held(one("F2", [32], 0, 8), r"\['a'\] has the dtype F2")


BAD = {
    r"8 bytes do not make float4_e2m1fn of shape \(15,\)": one("F4", [15], 0, 8),
    r"8 bytes do not make float6_e2m3fn of shape \(8,\)": one("F6_E2M3", [8], 0, 8),
    r"\['a'\]: its 8 bytes do not make int16 of shape \(3,\)": one("I16", [3], 0, 8),
    "no integer": one("I16", [4.0], 0, 8),
    "or no integer": one("I16", [True, 4], 0, 8),
    "65 dimensions": one("I16", [1] * 64 + [4], 0, 8),
    "is too big": safetensors({"a": entry("I16", [0, 2**62], 0, 0)}),
    "valid dtype, shape": safetensors({"a": entry("I16", {}, 0, 2)}, b"ab"),
    "or data_offsets": one("I16", [4], False, 8),
    "its entry lacks": safetensors({"a": [1]}),
    "key 'shape' twice": safetensors(
        b'{"a:": {"shape": [], "dtype": "I16", "shape": [4], "data_offsets": [0, 8]}}', PAYLOAD
    ),
    "key 'x' twice": safetensors(b'{"a": {"deep": [{"x": 1, "x": 2}]}}'),
    "negative": one("I16", [-2, -2], 0, 8),
    "too big": one("I16", [2**62, 4], 0, 8),
    "lacks a valid": one("I16", [4], 8, 0),
    "lacks a valid dtype": one(None, [4], 0, 8),
    "cut short": one("U8", [2**40], 0, 2**40),
    "follows a gap": one("I16", [3], 2, 8),
    "2 stray bytes": one("I16", [3], 0, 6),
    "overlaps": safetensors({key: entry("I16", [4], 0, 8) for key in "ab"}, PAYLOAD),
    "key 'a' twice": GOOD.replace(b'"b"', b'"a"'),
    "not a dict of strings": safetensors({"__metadata__": {"step": 1}}),
    "not valid JSON: Extra data": safetensors(b"{}\0\0"),
    "not valid JSON: .*utf-8": safetensors(b'{"\xff": 1}'),
    "not valid JSON: Exceeds": safetensors(b'{"a": ' + b"9" * 100_000 + b"}"),
    "more than 32 deep": safetensors(b'{"a": ' + b"[" * 33 + b"]" * 33 + b"}"),
    "the limit is 100000000": b"\xff" * 8 + GOOD[8:],
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_file_is_refused_with_its_cause(words):
    assert_refused(BAD[words], words)


def test_deep_json_is_refused_whatever_the_recursion_limit():
    Path("a").write_bytes(safetensors(b'{"\\\\": "\\"", "a": ' + b"[" * 1_000_000))
    code = """
        sys.setrecursionlimit(10**8)
        try:
            tl.load("a")
        except tl.FormatError as error:
            print(error)
    """
    assert "more than 32 deep" in run_python(code)


WEIGHTS = {"c": np.arange(3.0), "a": np.ones((2, 2), "f4"), "b": np.arange(5)}
INDEX = "model/model.safetensors.index.json"


def write_index(**places):
    Path(INDEX).write_text(json.dumps({"metadata": {"total_size": 80}, "weight_map": places}))


@pytest.fixture
def checkpoint():
    os.mkdir("model")
    tl.save({key: WEIGHTS[key] for key in "bc"}, "model/1.safetensors", metadata={"format": "pt"})
    tl.save({"a": WEIGHTS["a"]}, "model/2.safetensors")
    write_index(c="1.safetensors", a="2.safetensors", b="./1.safetensors")


@pytest.mark.usefixtures("checkpoint")
class TestShards:
    def test_they_are_one_dict(self):
        for mmap in (False, True):
            assert_same_tree(tl.load(INDEX, mmap=mmap), WEIGHTS)
        with open(INDEX, "rb") as file:
            assert_same_tree(tl.load(file, keys=["a"]), {"a": WEIGHTS["a"]})
        with tl.open(INDEX) as f:
            assert (f.format, f.metadata) == ("safetensors", {"format": "pt", "total_size": "80"})
            assert_same(f["b"][3:], WEIGHTS["b"][3:])

    def test_they_may_be_links_into_the_hugging_face_cache(self):
        os.mkdir("blobs")
        for number, path in enumerate(list(Path("model").iterdir())):
            path.rename(f"blobs/{number}")
            path.symlink_to(f"../blobs/{number}")
        assert_same_tree(tl.load(INDEX), WEIGHTS)
        with tl.open(INDEX) as f:
            assert_same(pickle.loads(pickle.dumps(f["a"])).read(), WEIGHTS["a"])

    def test_they_may_be_pytorch_files_whose_damage_names_them(self):
        data = pt({"b": tensor(WEIGHTS["b"])})
        Path("model/3.bin").write_bytes(data)
        write_index(b="3.bin")
        assert_same_tree(tl.load(INDEX), {"b": WEIGHTS["b"]})
        Path("model/3.bin").write_bytes(data.replace(WEIGHTS["b"].tobytes(), bytes(40)))
        with pytest.raises(tl.FormatError, match=r"shard '3.bin': checksum mismatch in \['b'\]"):
            tl.load(INDEX)

    def test_a_change_to_one_is_noticed(self):
        with tl.open(INDEX) as f:
            os.truncate("model/2.safetensors", 20)
            with pytest.raises(tl.FormatError, match="has changed"):
                f["a"].read()

    @pytest.mark.parametrize("name", ["../x", "a/../../x", "{}/x", "..\\x", "", "x\0"])
    def test_none_lies_outside_the_folder(self, name):
        tl.save({"a": WEIGHTS["a"]}, "x", format="safetensors")
        write_index(a=name.format(os.getcwd()))
        with pytest.raises(tl.FormatError, match="not a file inside the index's folder"):
            tl.load(INDEX)

    @pytest.mark.parametrize(
        ("name", "words"),
        [
            ("1.safetensors", r"shard '1.safetensors' lacks \['a'\]"),
            ("9.safetensors", "shard '9.safetensors': it is missing"),
            ("model.safetensors.index.json", "another index"),
            ("fifo", "not a regular file"),
            ("pointer", "shard 'pointer': .* Git LFS"),
            (7, "no weight_map"),
        ],
    )
    def test_a_bad_one_is_named(self, name, words):
        os.mkfifo("model/fifo")
        Path("model/pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
        write_index(a=name)
        with pytest.raises(tl.FormatError, match=f"^{INDEX}: .*{words}"):
            tl.load(INDEX)

    def test_an_index_in_memory_has_no_folder(self):
        with pytest.raises(tl.FormatError, match="Pass its path"):
            tl.loads(Path(INDEX).read_bytes())
