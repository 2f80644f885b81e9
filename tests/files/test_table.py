"""The one table that every format reads through."""

import json
import os
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from foreign_files import Storage, legacy_pt, lua_tensor, npy, npz, pt, t7, tensor, view, zipped
from support import assert_same, assert_same_tree, random_array, random_index

import tensorlib as tl
from tensorlib._core import Table, TensorInfo
from tensorlib.io.sources import Parsed

A = np.arange(6.0).reshape(2, 3)
MAKERS = {
    "tl": tl.dumps,
    "zstd": lambda tree: tl.dumps(tree, compression="zstd"),
    "safetensors": lambda tree: tl.dumps(tree, format="safetensors"),
    "npz": npz,
    "fortran": lambda tree: npz({key: np.asfortranarray(a) for key, a in tree.items()}),
    "swapped": lambda tree: npz({k: a.astype(a.dtype.newbyteorder()) for k, a in tree.items()}),
    "deflated": lambda tree: npz(
        {k: np.asfortranarray(a) for k, a in tree.items()}, np.savez_compressed
    ),
    "pt": lambda tree: pt({key: tensor(a) for key, a in tree.items()}),
    "in the pickle": pt,
    "legacy": lambda tree: legacy_pt({key: tensor(a) for key, a in tree.items()}),
    "t7": lambda tree: t7({key: lua_tensor(a) for key, a in tree.items()}),
}
FORMATS = pytest.mark.parametrize("format", MAKERS)


def random_target(rng, shape, dtype):
    """Of any order of axes, with gaps, and backwards."""
    order = rng.sample(range(len(shape)), len(shape))
    steps = [rng.choice([1, 1, 2, -1]) for _ in shape]
    memory = tl.zeros([shape[axis] * abs(steps[axis]) for axis in order], dtype)
    return memory.permute(np.argsort(order).tolist())[tuple(slice(None, None, s) for s in steps)]


@FORMATS
def test_a_tensor_is_read_into_any_dtype_and_layout(rng, threads, format):
    shapes = [(5,), (3, 4, 5), (700, 301), (3, 100_003), (2, 50, 3, 1001)]
    tree = {f"t{n}": random_array(rng, shape, "i4") for n, shape in enumerate(shapes)}
    Path("file").write_bytes(MAKERS[format](tree))
    with tl.open("file") as f:
        table = f._handle.contents.table
        for dtype in ("i4", "f8", "i2"):
            targets = [random_target(rng, shape, dtype) for shape in shapes]
            table.read_into(None, targets)
            assert_same_tree(targets, [a.astype(dtype) for a in tree.values()])
        for key in 5 * list(tree):
            index = random_index(rng, tree[key].shape)
            assert_same(f[key][index], tree[key][index])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_elements_may_straddle_the_reads(rng, save):
    a = random_array(rng, (300, 1001), "c16")
    header = npy(a.T)[: -a.nbytes]
    odd = header[:8] + (len(header) - 7).to_bytes(2, "little") + header[10:] + b"   " + a.tobytes()
    assert_same(tl.loads(odd), a.T)
    method = zipfile.ZIP_STORED if save is np.savez else zipfile.ZIP_DEFLATED
    assert_same(tl.loads(zipped({"a.npy": odd}, method))["a"], a.T)


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize("make", [pt, legacy_pt])
def test_views_that_interleave_share_one_pass(rng, make):
    a = random_array(rng, (300, 2000), "f4")
    storage = Storage(a.ravel())
    Path("a.pt").write_bytes(make([view(storage, n, (300,), (2000,)) for n in range(2000)]))
    tl.verify("a.pt")
    before = bytes_read()
    columns = tl.load("a.pt")
    assert bytes_read() - before < 2 * a.nbytes
    assert_same(tl.stack(columns, axis=1), a)


def test_a_shard_may_have_any_format():
    trees = {format: {format: A + n} for n, format in enumerate(MAKERS)}
    for format, tree in trees.items():
        Path(format).write_bytes(MAKERS[format](tree))
    Path("array").write_bytes(npy(A))
    places = {format: format for format in MAKERS} | {"array": "array"}
    Path("index.json").write_text(json.dumps({"weight_map": places}))
    expected = {format: tree[format] for format, tree in trees.items()} | {"array": A}
    assert_same_tree(tl.load("index.json"), expected)
    tl.verify("index.json")
    with tl.open("index.json") as f:
        assert_same_tree({key: f[key][1] for key in f}, {k: a[1] for k, a in expected.items()})
    mapped = tl.load("index.json", keys=["tl", "safetensors"], mmap=True)
    assert_same_tree(mapped, {"tl": A, "safetensors": A + 2})

    Path("tl").write_bytes(Path("tl").read_bytes().replace(A.tobytes(), A[::-1].tobytes()))
    with pytest.raises(tl.FormatError, match=r"shard 'tl': checksum mismatch in \['tl'\]"):
        tl.load("index.json")


@FORMATS
def test_a_lazy_tensor_travels_without_its_index(format):
    calls = []
    for count in (3, 3, 300):
        Path("file").write_bytes(MAKERS[format]({f"t{n}": A + n for n in range(count)}))
        with tl.open("file") as f:
            message = pickle.dumps(f["t2"])
        calls.append(0)
        sys.setprofile(lambda *_: calls.append(calls.pop() + 1))
        try:
            twin = pickle.loads(message)
        finally:
            sys.setprofile(None)
        assert len(message) < 1000
        assert_same(pickle.loads(pickle.dumps(twin))[1], A[1] + 2)
    assert calls[2] <= calls[1]


def test_a_lazy_tensor_that_has_travelled_still_has_its_name_and_holds_nothing_once_dropped():
    Path("a.tl").write_bytes(tl.dumps({"model": {"w": A}}).replace(A.tobytes(), bytes(A.nbytes)))
    with tl.open("a.tl") as f:
        message = pickle.dumps([f["model"]["w"] for _ in range(5)])
    before = os.listdir("/proc/self/fd")
    twins = pickle.loads(message)
    assert len(os.listdir("/proc/self/fd")) == len(before) + 1
    with pytest.raises(tl.FormatError, match=r"a.tl: checksum mismatch in \['model'\]\['w'\]"):
        twins[0].read()
    del twins
    assert os.listdir("/proc/self/fd") == before


@pytest.mark.parametrize(
    "call",
    [
        "TensorInfo(source, 0, 'u1', [9])",
        "TensorInfo(source, -1, 'u1', [4])",
        "TensorInfo(source, 4, 'f8', [1])",
        "TensorInfo(source, 0, 'f8', [2**61])",
        "TensorInfo(source, 0, 'u1', [2**20], None, 8)",
        "TensorInfo(source, 0, 'u1', [4], (5, 8, 0))",
        "TensorInfo(source, 0, 'u1', [4], (4, 8, 1))",
        "TensorInfo(source, 0, 'u1', [4], (4, 70, 0))",
        "info.move_to(5)",
        "info.view(1, 'u1', [4])",
        "info.view(0, 'u1', [2], [4])",
        "info.view(3, 'u1', [2], [-1])",
        "table.read_into([0], [tl.empty(3, 'u1')])",
        "table.read_into([0], [])",
        "table.read_into([0], [tl.frombuffer(bytes(4), 'u1')])",
        "table.read_runs(0, tl.tensor([1]), [1], tl.empty(4, 'u1'))",
        "table.read_runs(0, tl.tensor([0]), [-1], tl.empty(2, 'u1'))",
        "table.read_runs(0, tl.tensor([-1, 0]), [], tl.empty(2, 'u1'))",
        "table.read_runs(0, tl.tensor([0]), [], tl.empty(2, 'u1'))",
        "table.read_ranges(1, tl.tensor([0]), 1, None, tl.empty(2, 'u1'))",
        "table.read_ranges(0, tl.tensor([3]), 2, None, tl.empty(2, 'u1'))",
        "table.read_ranges(0, tl.tensor([-1]), 2, None, tl.empty(2, 'u1'))",
        "table.read_ranges(0, tl.tensor([2]), 2**63 - 1, None, tl.empty(2, 'u1'))",
        "table.read_ranges(0, tl.tensor([0, 0]), 2, None, tl.empty(3, 'u1'))",
        "table.read_ranges(0, tl.tensor([0]), 1, tl.tensor([-1]), tl.empty(2, 'u1'))",
        "table.read_ranges(0, tl.tensor([0]), 1, None, tl.empty((2, 2), 'u1'))",
        "table.read_ranges(0, tl.tensor([0]), 2, None, tl.empty(2, 'u1')[::-1])",
    ],
)
def test_the_table_checks_every_number_whatever_a_format_says(call):
    source = Parsed(bytes(8))
    info = TensorInfo(source, 0, "u1", [4])
    with pytest.raises(ValueError):
        eval(call, globals(), {"source": source, "info": info, "table": Table([info])})
