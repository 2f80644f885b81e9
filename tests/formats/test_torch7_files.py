import io
import struct
from pathlib import Path

import numpy as np
import pytest
from every_way import assert_every_cut_is_refused, assert_reads_as, assert_refused
from foreign_files import (
    T7_DTYPES,
    T7_MODES,
    Function,
    Instance,
    LuaTensor,
    Table,
    lua_tensor,
    random_layout,
    strided,
    t7,
)
from support import assert_same, assert_same_tree, random_array

import tensorlib as tl

A = np.arange(6, dtype="f4")


@pytest.mark.parametrize("mode", T7_MODES)
class TestInEveryMode:
    def test_any_views_of_a_shared_storage(self, rng, mode):
        for code in T7_DTYPES:
            storage = random_array(rng, 200, code)
            views = [random_layout(rng, 200) for _ in range(3)]
            data = t7([storage, *(LuaTensor(storage, *facts) for facts in views)], mode)
            assert_reads_as(data, [storage, *(strided(storage, *facts) for facts in views)])

    @pytest.mark.parametrize("value", [None, True, -2.5, "two\n\nlines é ", "", b"\xff\n"])
    def test_a_plain_value(self, mode, value):
        assert_reads_as(t7(value, mode), value)
        assert_reads_as(t7({"a": value, "b": 1.0}, mode), {"a": value, "b": 1.0})

    def test_special_floats_and_bytes_that_look_like_spaces(self, mode):
        arrays = [np.array([np.inf, -np.inf, np.nan, -0.0, 1e-45], "f4")]
        arrays += [np.array([10, 32, 10], "u1"), np.array([-(2**31), 7])]
        assert_reads_as(t7([lua_tensor(a) for a in arrays], mode), arrays)

    def test_empty_and_gpu_tensors(self, mode):
        tensors = [LuaTensor(None, 0, (), (), "Long"), LuaTensor(A[:0], 0, (), ())]
        tensors += [LuaTensor(A, 1, (2,), (2,), "Cuda")]
        tensors += [LuaTensor(A.astype("f2"), 0, (6,), (1,), "CudaHalf")]
        expected = [np.zeros(0, "i8"), A[:0], A[1:4:2], A.astype("f2")]
        assert_reads_as(t7(tensors, mode), expected)

    def test_tables_keyed_1_to_n_are_lists(self, mode):
        tables = [[], {2: "b", 1: "a"}, {1: "a", 3: "c"}, {0: "z"}, {1.5: "x", True: "y"}]
        assert_same_tree(tl.loads(t7(tables, mode)), [[], ["a", "b"], *tables[2:]])

    def test_classes_and_functions_are_records(self, mode):
        def vector(writer):
            writer.numbers(1, "long")
            writer.value("x")

        objects = [Instance("nn.Linear", {"bias": lua_tensor(A)}), Instance("Old", {}, None)]
        objects += [Function(b"\x1bLJ", ["up"], tag) for tag in (6, 7, 8)]
        objects += [Instance("tds.Vec", vector), Instance("Boxed", 2.0)]
        linear, *rest = tl.loads(t7(objects, mode))
        assert (type(linear), linear.type_name) == (tl.Record, "nn.Linear")
        assert_same(linear["bias"], A)
        assert [(record.type_name, record) for record in rest] == [
            ("Old", {}),
            *[("function", {"bytecode": b"\x1bLJ", "upvalues": ["up"]})] * 3,
            ("tds.Vec", {1: "x"}),
            ("Boxed", {"__state__": 2.0}),
        ]

    def test_shared_references_and_cycles_are_kept(self, mode):
        weight, ring = lua_tensor(A), []
        node = Instance("Node", {"weight": weight, "ring": ring})
        ring += [ring, node, node, weight]
        loaded = tl.loads(t7(ring, mode))
        assert loaded[0] is loaded is loaded[1]["ring"]
        assert loaded[1] is loaded[2]
        assert loaded[3] is loaded[1]["weight"]
        with tl.open(io.BytesIO(t7([ring], mode))) as f:
            assert f[0][0] is f[0]
            assert_same(f[0][3].read(), A)

    def test_tables_objects_and_tensors_are_keys_by_identity(self, mode):
        table, twins = Table(), [["same"], ["same"], Instance("A", {}), lua_tensor(A)]
        table.pairs = [(table, table), ("twins", twins), *zip(twins, range(4), strict=True)]
        data = t7(table, mode)
        loaded = tl.loads(data)
        assert loaded[loaded] is loaded
        assert [loaded[key] for key in loaded["twins"][:3]] == [0, 1, 2]
        assert list(loaded)[-1]["value"] is loaded["twins"][3]
        with tl.open(io.BytesIO(data)) as f:
            assert (f.format, f[f["twins"][1]]) == ("t7", 1)


@pytest.mark.parametrize("mode", T7_MODES[:4])
def test_every_truncation_is_refused(mode):
    assert_every_cut_is_refused(t7({"a": "text", "b": lua_tensor(np.arange(30.0))}, mode))


def test_a_column_of_numbers_in_a_csv_is_not_taken_for_text_mode():
    for name in ("a.t7", "a.csv"):
        Path(name).write_text("3\n1\n0\n")
    assert tl.load("a.t7") == []
    with pytest.raises(tl.FormatError):
        tl.load("a.csv")


def ints(*numbers):
    return struct.pack(f"<{len(numbers)}i", *numbers)


def nested(depth):
    return b"".join(ints(3, n + 1, 1) + t7(1) for n in range(depth)) + t7(None)


def test_nesting_may_reach_its_limit():
    loaded = tl.loads(nested(1000))
    for _ in range(1000):
        [loaded] = loaded
    assert loaded is None


def own_format(writer):
    writer.numbers([99, 99], "i4")


def huge_storage(writer):
    writer.numbers(2**60, "long")


BAD = {
    "nested more than 1000 deep": nested(1001),
    "reaches outside": t7(LuaTensor(A, 1, (6,), (1,))),
    r"shape \(2,\) reaches outside": t7(LuaTensor(A, -1, (2,), (1,))),
    "the 0 bytes": t7(LuaTensor(None, 0, (2,), (1,), "Float")),
    "impossible stride": t7(LuaTensor(A, 3, (2,), (-1,))),
    "negative": t7(LuaTensor(A, 0, (-2,), (1,))),
    "views repeat": t7(LuaTensor(A, 0, (2**40,), (0,))),
    "65 dimensions": t7(LuaTensor(A, 0, (1,) * 65, (1,) * 65)),
    "no storage of that dtype": t7(LuaTensor([], 0, (2,), (1,), "Float")),
    "cut short": t7(Instance("torch.FloatStorage", huge_storage)),
    "cut short: it has 12": ints(3, 1, 2**31 - 1),
    "has -1 members": ints(3, 1, -1),
    "length before byte 20 is negative": ints(3, 1, 1, 2, -5),
    "1 stray bytes": t7({}) + b"\0",
    "two keys that Python takes for True": t7(Table([(1, "a"), (True, "b")])),
    "99 is no type of value. Or the class 'Own' writes itself": t7(Instance("Own", own_format)),
    "is not 6 of float32": t7(A, "text").replace(b" 5", b""),
    "is not 2 of int16": t7(np.array([1, 7], "i2"), "text").replace(b" 7", b" 70000"),
    "is no integer": b"3\n1\n1\nx\n",
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_file_is_refused_with_its_cause(words):
    assert_refused(BAD[words], words)
