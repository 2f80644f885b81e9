"""Fuzzes the parser of another format: ``fuzz_formats.py PARSER CORPUS [libFuzzer's options]``.

Any input must load or raise FormatError, and what loads must read the same lazily.
"""

import argparse
import collections
import contextlib
import dataclasses
import datetime
import decimal
import enum
import io
import json
import os
import pickle
import random
import sys
import uuid
import warnings
import zipfile
from pathlib import Path

import atheris
import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

import foreign_files as files

with atheris.instrument_imports(include=["tensorlib"], enable_loader_override=False):
    import tensorlib as tl
    from tensorlib.cli import converting, listing
    from tensorlib.io import casting, objects, ragged_rebuilding, shards  # noqa: F401
    from tensorlib.io.formats import archives, npy, npz, plain_pickle, pt, safetensors, t7  # noqa: F401
    from tensorlib.io.restoring import matching  # noqa: F401
    from tensorlib.io.slices import read_slice

from reference_format import crc, frame, read_varint, section
from support import random_tree

Pair, Stage = collections.namedtuple("Pair", "w rng"), enum.Enum("Stage", "ONE")
Settings = dataclasses.make_dataclass("Settings", ["pair", "notes"])

MOST_BYTES = 1 << 20
A = np.arange(24, dtype="f4")
ARRAYS = [A, A.reshape(2, 3, 4).T.astype(">c8"), np.array(True), A[:0], np.array(["a"])]
ARRAYS += [np.zeros(1, [("a", "i2", 2)]), np.array([[b"a", b"\xff"]] * 2).T]
ARRAYS += [np.array({"a": A[:2]}), np.array([[A[:1], None], ["a", 1]], object)]
SCRIPT = b"""class M(Module):
  __parameters__ = ["w", ]
  __buffers__ = ["b", ]
"""


def torch_trees():
    storage, name = files.Storage(A), files.Name("torch._utils._rebuild_tensor_v2")
    plain = files.view(storage, 1, (2, 3), (1, 4), {"neg": True})
    yield {"a": plain, "b": [files.view(storage, n, (4,), (6,)) for n in range(3)], "c": storage}
    yield files.Call("torch._utils._rebuild_parameter", (plain, True, None))
    yield files.Call("torch._tensor._rebuild_from_type_v2", (name, name, plain.arguments, {}))
    yield files.Call(name.text[:-1] + "3", (*plain.arguments[:6], files.Name("torch.uint16")))
    yield [*ARRAYS[1:5], {np.int8(1): np.str_("é"), (1, 2.5): {3}}, frozenset("a"), 1j, b"\xff"]
    state = collections.OrderedDict(a=argparse.Namespace(b=2**70), c=collections.Counter("a"))
    state._metadata = {"": {"version": 1}}
    yield state
    yield [ARRAYS[1].transpose(1, 0, 2), files.Call("torch.Size", ((2,),)), collections.deque([1])]
    yield files.Call("torch._utils._rebuild_xla_tensor", (A, files.Name("torch.float16"), 0, 0))
    yield files.Call(
        name.text[:-1] + "3", (*plain.arguments[:6], files.Name("torch.float4_e2m1fn_x2"))
    )
    yield files.qtensor(A.view("i1"), "QInt8", (2, 3), "per_tensor_affine", 0.5, 1)
    yield files.qtensor(
        A.view("u1"), "QUInt4x2", (2, 3), "per_channel_affine", [0.5, 1.0], [0, 1], 0
    )


def script_modules():
    w = files.tensor(A)
    inner = files.script_module("M", w=w, b=None, other=[w])
    native = files.Call("__torch__.torch.classes.quantized.Linear", state=(w, None))
    yield files.script_module("M", w=None, b=w, first=inner, second=inner, packed=native)
    yield files.script_module("M", loose={"a": w})


def lua_values():
    ring = files.Table()
    ring.pairs = [(ring, ring), (True, files.Function(b"\x1b", [1.5])), (files.lua_tensor(A), "a")]
    yield ring
    yield files.Instance("nn.Linear", {"w": files.LuaTensor(A, 1, (2, 3), (1, 4)), "s": A})
    yield [files.lua_tensor(np.arange(3)), files.lua_tensor(np.ones(2, "u1")), None]
    yield [
        files.Instance(f"tds.{kind}", lambda w: w.numbers(0, "long")) for kind in ("Vec", "Hash")
    ]


def zip_seeds():
    arrays = dict(zip("abc", ARRAYS, strict=False))
    yield from (files.npz(arrays, save) for save in (np.savez, np.savez_compressed))
    yield files.zipped({"a.npy": files.npy(A), "note": b"text"})
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        yield files.pt(next(torch_trees()), method=method, byteorder=b"big")
    yield files.npz(dict(zip("abcde", ARRAYS[4:], strict=True)), np.savez_compressed)
    yield files.torchscript(next(script_modules()), SCRIPT)
    archives._ZIP64_FROM = 0
    yield tl.dumps({"a": A}, format="npz")


def pickle_seeds():
    yield b"(dp0\nVa\n(lp1\nI01\naF0.5\naL1L\naS'\\x00'\nag1\n0s."
    yield from (files.legacy_pt(tree) for tree in torch_trees())
    written = [tl.dumps(random_tree(random.Random(n), 1), format="pt") for n in range(4)]
    for data in written + [files.pt(tree, p) for tree in torch_trees() for p in (1, 2, 5)]:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            yield archive.read(archive.filelist[0])


def plain_pickle_seeds():
    own = tl.arange(3)
    yield from (pickle.dumps([a, own], protocol) for a in ARRAYS for protocol in (0, 2, 5))
    yield from (files.python2_pickle({"a": ARRAYS[4:]}, protocol) for protocol in (0, 1))
    storage = files.Call("torch.storage._load_from_bytes", (files.legacy_pt(files.Storage(A)),))
    yield files.pickled(files.view(storage, 1, (2, 3), (1, 4)), 4)


def script_seeds():
    return (files.pickled(module) + b"\0CODE" + SCRIPT for module in script_modules())


def safetensors_seeds():
    yield files.safetensors({"a": files.entry("F6_E2M3", [2, 2], 0, 3)}, bytes(3))
    yield tl.dumps({"a": A, "é": A[:0], "b": ARRAYS[2]}, format="safetensors", metadata={"k": "v"})
    yield files.safetensors({"a": files.entry("F4", [2], 0, 1), "__metadata__": None}, b"\0")


def index_seeds():
    places = {"a": "1", "b": "./d/2"}
    yield json.dumps({"metadata": {"size": [1], "k": "v"}, "weight_map": places}).encode()


def check(contents):
    """It does what load, open, verify, info and convert do."""
    collections.deque(listing._lines(contents), 0)
    text = "".join(listing._as_json(contents))
    with contextlib.suppress(RecursionError):
        json.loads(text)
    infos = list(contents.table)
    if sum(info.nbytes for info in infos) > MOST_BYTES:
        return
    tensors = contents.table.read(None)
    for info, whole in zip(infos, tensors, strict=True):
        if whole.size and whole.ndim:
            part = tl.empty(whole[::-2].shape, whole.dtype)
            read_slice(info, [range(info.shape[0])[::-2], *map(range, info.shape[1:])], part)
            assert part.tobytes() == whole[::-2].tobytes()
    contents.build(contents.root, tensors)
    if contents.peek(contents.root)[0]:
        for node in contents.children(contents.root).values():
            contents.peek(node)
    contents.verify_rest()
    tree = contents.build(contents.root, infos)
    assert casting.to_cast(tree) <= set(infos)
    for name in ("safetensors", "tl", "pt"):
        with contextlib.suppress(TypeError, ValueError):  # a format may not hold the tree
            converting.check_repetition(tree)
            tl.dumps(tree, format=name)


def run(data):
    with contextlib.suppress(tl.FormatError):
        objects.apply_to_buffer(check, data)


def run_zip(data):
    """Also with the checksums left out, as PyTorch allows, to get past them."""
    run(data)
    unchecked, at = bytearray(data), 0
    while at := unchecked.find(b"PK\1\2", at) + 1:
        unchecked[at + 15 : at + 19] = bytes(4)
    while at := unchecked.find(b"PK\3\4", at) + 1:
        unchecked[at + 13 : at + 17] = bytes(4)
    run(unchecked)


def run_pickle(data):
    is_legacy = data.startswith(b"\x80\2\x8a")
    run(data if is_legacy else files.pt_with_pickle(data, **{"data/0": A.tobytes()}))


def run_script(data):
    """A pickle and the code beside it, which no checksum stands in front of."""
    pickled, _, code = data.partition(b"\0CODE")
    records = {"data/0": A.tobytes(), "code/__torch__.py": code, "constants.pkl": b"\x80\2)."}
    run(files.pt_with_pickle(pickled, **records))


def run_safetensors(data):
    """Also with the header's length made right."""
    run(data)
    end = data.rfind(b"}") + 1
    run(files.safetensors(data[8:end], data[end:].lstrip(b" ")))


def run_index(data):
    (SHARDS / "index").write_bytes(data)
    with contextlib.suppress(tl.FormatError):
        objects.apply(check, SHARDS / "index", "load")


def object_seeds():
    values = [{1, "a"}, frozenset([(1, None)]), collections.deque([A[:1]], 3), range(5), slice(1)]
    values += [bytearray(b"a"), Path("a/b"), decimal.Decimal("1.5"), uuid.UUID(int=1), np.float32]
    values += [datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC, fold=1), datetime.time(1)]
    values += [np.float16(1), np.str_("a"), np.dtype(">f4"), np.datetime64(1, "s"), tl.bfloat16]
    values += [np.random.Generator(kind(1)) for kind in (np.random.PCG64, np.random.Philox)]
    values += [argparse.Namespace(a=A[:1]), {(1.5, True): 1, Path("a"): 2}, into(), Stage.ONE]
    values += [tl.ragged([A[:1]]), tl.pack([[1]], 1)]
    for value in values:
        index = io.BytesIO(tl.dumps(value))
        index.seek(int.from_bytes(index.getvalue()[20:28], "little"))
        sections = [(read_varint(index), index.read(read_varint(index))) for _ in range(2)]
        yield dict(sections)[3]


def into():
    return Settings(Pair(np.zeros(1, "f4"), np.random.default_rng(0)), {"stage": Stage.ONE, 1: [2]})


def run_objects(data):
    """The input is one value of a .tl file's tree."""
    for file in files_of(data):
        run_object_file(file)
    run_offsets(np.frombuffer(data[-4:], np.int8).astype(np.int64))


def files_of(tree):
    """With one float32, and with the offsets for that as a second tensor."""
    entry, payload = b"\x0a\0\x0e\1\1", A[:1].tobytes()
    yield frame(section(1, b"\1" + entry) + section(3, tree), payload + crc(payload), version=2)
    entries, offsets = b"\2" + entry + b"\4\0\x0e\1\2", np.arange(2).tobytes()
    body = payload + bytes(4) + offsets + crc(payload) + crc(offsets)
    yield frame(section(1, entries) + section(3, tree), body, version=2)


def run_offsets(offsets):
    """Every way to read a Ragged refuses the same offsets."""
    file = tl.dumps(tl.Record("tensorlib.Ragged", {"values": A[:2], "offsets": offsets}))
    ends = offsets.tolist()
    is_sound = ends == sorted(ends) and ends[:1] + ends[-1:] == [0, 2]
    for read in (tl.load, tl.verify, lambda stream: tl.open(stream).root.read()):
        try:
            read(io.BytesIO(file))
        except tl.FormatError:
            assert not is_sound
        else:
            assert is_sound


def run_object_file(file):
    with contextlib.suppress(tl.FormatError), warnings.catch_warnings(action="ignore"):
        objects.apply_to_buffer(check, file)
        loaded = tl.loads(file)
        if isinstance(loaded, np.random.Generator):
            loaded.random(3)
        if isinstance(loaded, tl.Ragged):
            assert loaded.padded().shape[0] == len(loaded)
        with contextlib.suppress(ValueError, TypeError):  # as for a mismatch
            tl.loads(file, into=into(), strict=False)


PARSERS = {
    "objects": (run_objects, object_seeds),
    "npy": (run, lambda: [files.npy(a, (n % 3 + 1, 0)) for n, a in enumerate(ARRAYS)]),
    "zip": (run_zip, zip_seeds),
    "safetensors": (run_safetensors, safetensors_seeds),
    "shards": (run_index, index_seeds),
    "pickle": (run_pickle, pickle_seeds),
    "plain": (run, plain_pickle_seeds),
    "torchscript": (run_script, script_seeds),
    "t7": (run, lambda: [files.t7(v, mode) for v in lua_values() for mode in files.T7_MODES]),
}

if __name__ == "__main__":
    warnings.simplefilter("error")
    program, parser, corpus, *options = sys.argv
    target, seeds = PARSERS[parser]
    os.makedirs(corpus, exist_ok=True)
    for number, seed in enumerate(seeds()):
        Path(corpus, f"seed-{number}").write_bytes(seed)
    SHARDS = Path(f"{corpus}-files")
    os.makedirs(SHARDS / "d", exist_ok=True)
    tl.save({"a": A}, SHARDS / "1", format="safetensors")
    tl.save({"b": A}, SHARDS / "d/2", format="pt")
    atheris.Setup([program, corpus, *options], target)
    atheris.Fuzz()
