"""PyTorch's files, made without it. tests/peers checks them against PyTorch itself."""

import argparse
import collections
import copy
import enum
import io
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from every_way import assert_every_cut_is_refused, assert_not_held, assert_reads_as, assert_refused
from foreign_files import (
    STORED_DTYPES,
    Call,
    Name,
    Storage,
    legacy_pt,
    pt,
    pt_with_pickle,
    random_layout,
    strided,
    tensor,
    view,
)
from support import DTYPES, MIB, assert_same, assert_same_tree, random_array, random_tree

import tensorlib as tl

A = np.arange(6, dtype="f4")
LAYOUTS = {
    "zip": pt,
    "deflated": lambda obj, protocol=2: pt(obj, protocol, zipfile.ZIP_DEFLATED),
    "legacy": legacy_pt,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_views_of_shared_storages_come_back_independent(rng, layout):
    for code in 3 * STORED_DTYPES:
        storage = Storage(random_array(rng, 500, code), rng.choice(["cpu", "cuda:1"]))
        views = list(dict.fromkeys(random_layout(rng, 500) for _ in range(rng.choice([1, 3, 12]))))
        data = LAYOUTS[layout]([view(storage, *facts) for facts in views])
        expected = [strided(storage.array, *facts) for facts in views]
        assert_reads_as(data, expected, can_map=layout != "deflated")
        Path("a.pt").write_bytes(data)
        for mmap in (False, layout != "deflated"):
            loaded = list({id(t): t for t in tl.load("a.pt", mmap=mmap)}.values())
            assert all(t.is_contiguous() or mmap for t in loaded)
            marks = [np.arange(t.size).reshape(t.shape) % 2 == n % 2 for n, t in enumerate(loaded)]
            for t, mark in zip(loaded, marks, strict=True):
                t.copy_(mark)
            assert all(map(np.array_equal, loaded, marks))


def test_the_same_view_comes_back_as_one_tensor():
    storage = Storage(A)
    same = [view(storage, 0, (1, 6), strides) for strides in [(6, 1), (1, 1)]]
    first, second, other = tl.loads(pt([*same, view(storage, 0, (6,), (1,))]))
    assert first is second
    assert not tl.shares_memory(first, other)


def test_each_way_of_wrapping_a_tensor_gives_the_tensor():
    plain = tensor(A)
    rebuild = Name("torch._utils._rebuild_tensor_v2")
    wrapped = [
        Storage(A),
        Call("torch._utils._rebuild_tensor", plain.arguments[:4]),
        Call("torch._utils._rebuild_parameter", (plain, True, None)),
        Call("torch._utils._rebuild_parameter_with_state", (plain, True, None, {"x": 1})),
        Call("torch._tensor._rebuild_from_type_v2", (rebuild, Name("a.B"), plain.arguments, {})),
    ]
    assert_reads_as(pt(wrapped), [A] * len(wrapped))


def test_big_endian_storages_lazy_signs_and_views_of_storages():
    z = np.array([1 + 2j, 3 - 4j], "c8")
    signs = {"conj": z.conj(), "neg": -z}
    swapped = Storage(z.astype(">c8"))
    views = {sign: view(swapped, 0, (2,), (1,), {sign: True}) for sign in signs}
    assert_reads_as(pt(views, byteorder=b"big"), signs)
    part = legacy_pt(view(Storage(A), 1, (2,), (1,)), storage_view=("9", 2, 3))
    assert_reads_as(part, A[3:5])


@pytest.mark.parametrize("protocol", range(1, 6))
@pytest.mark.parametrize("layout", ["zip", "legacy"])
def test_plain_and_numpy_values_are_read_under_every_protocol(layout, protocol):
    ordered = collections.OrderedDict(b=1, a=2)
    ordered._metadata = {"": {"version": 1}}
    same = [None, True, -1, 300, 2**40, -(10**700), 0.1, 1 - 2j, "é\ud800", b"", b"\0\xff"]
    same += [(), (1,), (1, 2, 3, 4), {(1, "a"): 2, None: 0.5}, {1, 2}, frozenset([3])]
    arrays = [A, A.astype(">i8").reshape(2, 3).T, np.ones((1, 2), "c16"), np.float64(0.5)]
    arrays += [np.bool(True), np.ones(2, DTYPES[-3])]
    others = [ordered, collections.defaultdict(list, a=[]), collections.Counter("aa")]
    others += [bytearray(b"\xe9"), np.str_("é"), {np.int64(3): 0, np.str_("k"): 1}]
    plain = [ordered, {"a": []}, collections.Counter(a=2)]
    plain += [b"\xe9", "é", {3: 0, "k": 1}]
    loaded = tl.loads(LAYOUTS[layout]([same, arrays, arrays, others], protocol))
    arrays[1] = arrays[1].astype("i8")
    assert_same_tree(loaded, [same, arrays, arrays, plain])


def test_arrays_whose_axes_lie_in_any_order_are_read(rng):
    for _ in range(30):
        a = random_array(rng, (2, 3, 4, 1), rng.choice(["f4", ">i2"]))
        axes = tuple(rng.sample(range(4), 4))
        expected = a.transpose(axes).astype(a.dtype.newbyteorder("="))
        assert_same(tl.loads(pt(a.transpose(axes), 5)), expected)
        in_order_k = Call(FROM_BUFFER, (a.tobytes(), a.dtype, a.shape, "K", axes))
        assert_same(tl.loads(pt(in_order_k)), expected)


@pytest.mark.parametrize("function", ["_rebuild_device_tensor_from_numpy", "_rebuild_xla_tensor"])
def test_a_tensor_saved_through_numpy_gets_its_own_dtype(function):
    a = A.reshape(2, 3).T
    for dtype in (a.dtype, DTYPES[-3]):
        arguments = (a, Name(f"torch.{dtype}"), "xla:0", False)
        assert_reads_as(pt(Call(f"torch._utils.{function}", arguments)), a.astype(dtype))


def test_the_text_protocol_and_python_2_strings_are_read():
    value = {"a": [1, True, 2.5, 10**30, "é\n", (None,)]}
    assert tl.loads(pt_with_pickle(pickle.dumps(value, 0))) == value
    old = b"ccollections\nOrderedDict\n((lp0\n(U\1aS'\\xc3\\xa9\\n'\nla(U\1bU\1\xfflatR."
    assert tl.loads(pt_with_pickle(old)) == {"a": "é\n", "b": b"\xff"}


class Colour(enum.Enum):
    RED = 1


class Slotted:
    __slots__ = ("size",)


class Stack(list):
    pass


Point = collections.namedtuple("Point", "x y")


@pytest.mark.parametrize("protocol", [2, 5])
def test_other_classes_become_records(protocol):
    slotted, looped = Slotted(), argparse.Namespace(args=1, weight=tensor(A))
    slotted.size, looped.me = 3, looped
    objects = [looped, slotted, Colour.RED, Point(1, 2), Stack([4]), Name("torch.float16")]
    first, *rest = tl.loads(pt(objects, protocol))
    assert isinstance(first, tl.Record)
    assert (first.type_name, first["args"]) == ("argparse.Namespace", 1)
    assert first["me"] is first
    assert_same(first["weight"], A)
    assert [(record.type_name.rpartition(".")[2], record) for record in rest] == [
        ("Slotted", {"size": 3}),
        ("Colour", {"__args__": (1,)}),
        ("Point", {"__args__": (1, 2)}),
        ("Stack", {"__items__": [4]}),
        ("float16", {}),
    ]


def test_a_record_is_a_dict_with_a_name():
    record = tl.Record("a.B", {"x": 1})
    assert repr(record) == "Record('a.B', {'x': 1})"
    for twin in (
        copy.deepcopy(record),
        pickle.loads(pickle.dumps(record)),
        tl.loads(tl.dumps(record)),
    ):
        assert (twin, twin.type_name) == ({"x": 1}, "a.B")


def test_records_are_picked_from_and_opened():
    data = pt(Call("a.Model", state={"weight": tensor(A), "step": 1}))
    assert tl.loads(data, keys=["step"]) == {"step": 1}
    with tl.open(io.BytesIO(data)) as f:
        assert (f.format, f.root.type_name) == ("pt", "a.Model")
        assert_same(f["weight"][2:], A[2:])


def test_a_tensor_as_a_key_is_put_in_a_record():
    weight = tensor(A)
    loaded = tl.loads(pt({"weight": weight, "state": {weight: 1}}))
    [key] = loaded["state"]
    assert key["value"] is loaded["weight"]


def test_nothing_named_in_a_file_is_imported_or_called():
    Path("planted.py").write_text("open('ran', 'w')")
    calls = [Call("os.system", ("touch ran",)), Call("builtins.eval", ("open('ran', 'w')",))]
    calls += [Name("planted.x"), Call("builtins.bytearray", (2**40,)), Name("this.s")]
    loaded = tl.loads(pt(calls))
    assert (loaded[0].type_name, loaded[0]) == ("os.system", {"__args__": ("touch ran",)})
    assert all(type(record) is tl.Record for record in loaded)
    assert not Path("ran").exists()
    assert not {"planted", "this"} & sys.modules.keys()


def test_shared_values_are_never_written_out():
    bomb = [tensor(A)]
    for _ in range(100):
        bomb = [bomb, bomb]
    loaded = tl.loads(pt(bomb))
    assert loaded[0] is loaded[1]
    assert tl.loads(pt_with_pickle(b"K\7r\xff\xff\xff\x7f.")) == 7  # a huge memo number


def nested_lists(depth):
    return pt_with_pickle(b"]" * depth + b"Na" + b"a" * (depth - 1) + b".")


def test_nesting_may_reach_its_limit():
    loaded = tl.loads(nested_lists(1000))
    for _ in range(1000):
        [loaded] = loaded
    assert loaded is None


def v3(dtype):
    arguments = (*tensor(A.view("u1")).arguments, Name(f"torch.{dtype}"))
    return Call("torch._utils._rebuild_tensor_v3", arguments)


def raw(data):
    return pt_with_pickle(data + b".")


TEXT = b"X" + (100_000).to_bytes(4, "little") + b"a" * 100_000
COLLIDING = {n * (2**61 - 1) + 2**70: 0 for n in range(100)}
WHOLE = pt(tensor(A))
FROM_BUFFER, HALF = "numpy._core.numeric._frombuffer", Name("torch.float16")
NOT_HELD = {
    r"\['a'\] has the dtype complex32": pt({"a": v3("complex32")}),
    "qint8 and no scale": pt(view(Storage(A.view("i1"), kind="QInt8"), 0, (2,), (1,))),
    r"\[0\] has the datetime dtype <M8": pt([np.zeros(1, "M8[s]")]),
    "a kind of pickled NumPy array": pt(Call(FROM_BUFFER, (A.tobytes(), A.dtype, (6,), "Z"))),
    "pending cast from float32 to float16": pt(
        Call("torch._utils._rebuild_device_tensor_from_cpu_tensor", (tensor(A), HALF, "xla", False))
    ),
}


@pytest.mark.parametrize("words", NOT_HELD)
def test_a_tensor_that_is_not_held_is_refused_by_load_and_still_verified(words):
    assert_not_held(NOT_HELD[words], words)


def test_verify_finds_damage_to_a_tensor_that_is_not_held():
    data = pt(view(Storage(A.view("i1"), kind="QInt8"), 0, (2,), (1,)))
    with pytest.raises(tl.FormatError, match="checksum mismatch in member 'model/data/0'"):
        tl.verify(io.BytesIO(data.replace(A.tobytes(), bytes(A.nbytes))))


BAD = {
    "unknown class 'torch.NewStorage'": pt(Storage(A, kind="New")),
    "constants.pkl: the file is cut short": pt(1, **{"constants.pkl": b""}),
    "unknown byte order": pt(1, byteorder=b"middle"),
    r"shape \(7,\) reaches outside": pt(view(Storage(A), 0, (7,), (1,))),
    r"shape \(2,\) reaches outside": pt(view(Storage(A), 5, (2,), (1,))),
    r"shape \(3,\) reaches outside": legacy_pt(view(Storage(A), 0, (3,), (2**62,))),
    "impossible stride": pt(view(Storage(A), 5, (2,), (-1,))),
    "valid storage, offset": pt(view(Storage(A), -1, (2,), (1,))),
    "has 2 strides": pt(view(Storage(A), 0, (2,), (1, 1))),
    "no integer": pt(view(Storage(A), 0, (10**5000,), (1,))),
    "is too big": pt(view(Storage(A), 0, (2**40, 2**40), (0, 0))),
    "views repeat 24 bytes": pt(view(Storage(A), 0, (2**40,), (0,))),
    "view of something that is no storage": pt(view(A, 0, (2,), (1,))),
    "storage '0' should have 24 bytes, but is missing": WHOLE.replace(b"data/0", b"data/1"),
    "should have 24 bytes, but has 6": pt(Storage(A.astype("u1"), kind="Float")),
    "storage '0' has 7 elements": legacy_pt(tensor(A)).replace(b"\6" + bytes(7), b"\7" + bytes(7)),
    "checksum mismatch in the tensor": WHOLE.replace(A.tobytes(), bytes(24)),
    "checksum mismatch in member 'model/data.pkl'": WHOLE.replace(b"cpu", b"gpu"),
    r"checksum mismatch in \['part'\]": pt({"part": view(Storage(A), 1, (2,), (2,))}).replace(
        A.tobytes(), bytes(24)
    ),
    "inflates too much": pt_with_pickle(b"]" * 5 * MIB, zipfile.ZIP_DEFLATED),
    "values are nested more than 1000 deep": nested_lists(1001),
    "data.pkl: its values are nested": raw(b"(" * 100_000),
    "tuples are nested more than 256": raw(b"N" + b"\x85" * 300),
    "more than 128 parts": raw(b"}N" + b"\x85" * 100_000 + b"Ns"),
    "a key has more than": raw(b"}N" + b"2\x86" * 100 + b"Ns"),
    "made to collide": pt(COLLIDING),
    "expands too much": raw(
        b"c_codecs\nencode\nq\0" + TEXT + b"U\6latin1\x86q\1" + b"h\0h\1R" * 1000
    ),
    "cut short": raw(b"\x8e" + (2**60).to_bytes(8, "little")),
    "never defined": raw(b"h\5"),
    "empty stack": raw(b"N\x86"),
    "opcode 0x82": raw(b"\x82\1"),
    "uses a list as a key": raw(b"}]Ns"),
    "no class or function": raw(b"N)R"),
    "impossible order of axes": pt(Call(FROM_BUFFER, (A.tobytes(), A.dtype, (2, 3), "K", (0, 0)))),
    "more bytes than its shape": pt(Call(FROM_BUFFER, (A.tobytes(), A.dtype, (5,), "C"))),
    "utf-8": raw(b"\x8c\1\xff"),
    "no storage": raw(b"NQ"),
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_file_is_refused_with_its_cause(words):
    assert_refused(BAD[words], words)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_truncation_is_refused(layout):
    assert_every_cut_is_refused(LAYOUTS[layout]({"a": tensor(A), "b": "text"}))


def test_any_tree_makes_the_round_trip(rng):
    for _ in range(150):
        tree = random_tree(rng)
        assert_same_tree(tl.loads(tl.dumps(tree, format="pt")), tree)


def test_only_visible_elements_are_written_and_ties_are_kept():
    part = tl.arange(250_000.0)[5:500:200]
    tl.save({"a": part, "b": part[:]}, "a.pth")
    loaded = tl.load("a.pth")
    assert loaded["a"] is loaded["b"]
    assert loaded["a"].tolist() == [5, 205, 405]
    assert Path("a.pth").stat().st_size < 1000
