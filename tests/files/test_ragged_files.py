"""Ragged through every way of saving and loading, beside lists of NumPy arrays."""

import io
import pickle
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from ragged_rows import Rows, assert_same_rows, ragged_of, random_numbers, random_rows
from support import assert_same

import tensorlib as tl
from tensorlib.cli import main


@pytest.fixture
def r():
    return tl.ragged([[1, 2, 3], [], [4, 5]], "float32")


def forged(values, offsets):
    return tl.Record("tensorlib.Ragged", {"values": values, "offsets": offsets})


def test_it_comes_back_by_every_route(rng):
    for _ in range(40):
        rows = random_rows(rng)
        tree, compression = {"a": [ragged_of(rng, rows)], "b": 1}, rng.choice([None, "zstd"])
        tl.save(tree, "a.tl", compression=compression, durable=False)
        tl.verify("a.tl")
        with tl.open("a.tl") as file:
            copies = [tl.dumps(file), tl.dumps({"a": [file["a"][0]]}), tl.dumps(file, format="pt")]
        for loaded in (
            tl.load("a.tl"),
            tl.load("a.tl", mmap=not compression),
            tl.load("a.tl", keys=["a"], framework="numpy", classes=[tl.Ragged]),
            tl.load("a.tl", into={"a": None, "b": 0}),
            *map(tl.loads, copies),
            tl.open(io.BytesIO(copies[-1])),
        ):
            assert_same_rows(loaded["a"][0][:], rows)


def test_a_slice_saves_only_its_rows():
    assert len(tl.dumps(tl.Ragged(np.arange(10_000), np.arange(10_001))[5000:5002])) < 1000


def test_an_open_file_is_indexed_as_a_list(rng):
    for _ in range(60):
        rows = random_rows(rng)
        tl.save(ragged_of(rng, rows), "a.tl", compression=rng.choice([None, "zstd"]), durable=False)
        with tl.open("a.tl") as file:
            lazy = pickle.loads(pickle.dumps(file.root)) if rng.random() < 0.5 else file.root
            assert type(lazy) is tl.LazyRagged
            assert (len(lazy), lazy.dtype, lazy.nbytes) == (len(rows), rows.dtype, lazy[:].nbytes)
            assert_same_rows(tl.ragged(lazy), rows)
            assert_same(lazy.values[...], rows.values)
            assert_same(lazy.lengths, np.diff(rows.offsets))
            for mine, theirs in zip(lazy, rows, strict=True):
                assert_same(mine, theirs)
            numbers = random_numbers(rng, rows)
            for n in numbers[:2]:
                assert_same(lazy[n], rows[n])
            assert_same_rows(lazy[numbers], rows.pick(numbers))
            assert_same_rows(lazy.take(numbers, dtype="c16"), rows.pick(numbers, "c16"))
            assert lazy.lengths_of(numbers).tolist() == [len(rows[n]) for n in numbers]
            part = slice(rng.randint(-3, 3), rng.randint(-3, 9), rng.choice([1, 1, 2, -1]))
            assert_same_rows(lazy[part], rows.pick(range(len(rows))[part]))
            ranges = [sorted(rng.choices(range(len(rows) + 1), k=2)) for _ in range(3)]
            picked = rows.pick([n for ends in ranges for n in range(*ends)])
            assert_same_rows(lazy.read_ranges(*zip(*ranges, strict=True)), picked)


def test_an_open_file_refuses_bad_rows_and_use_after_closing(r):
    tl.save(r, "a.tl")
    with tl.open("a.tl") as file:
        lazy = file.root
        for index in (3, [-4], [0.5], [[0]], [True], (0, 0)):
            with pytest.raises(IndexError):
                lazy[index]
        for start, stop in ((-1, 1), (0, 4)):
            with pytest.raises(IndexError, match="out of bounds"):
                lazy.read_ranges([start], [stop])
        with pytest.raises(ValueError, match="ends before it starts"):
            lazy.read_ranges([2], [1])
    with pytest.raises(ValueError, match="closed"):
        lazy[0]


@pytest.mark.parametrize("field", ["values", "offsets"])
def test_a_row_is_verified_and_needs_only_its_own_blocks(field, capsys):
    r = tl.Ragged(np.arange(100_000) + 2**40, np.arange(100_001))
    data = bytearray(tl.dumps({"r": r}))
    data[data.index(getattr(r, field)[90_000:90_002].tobytes())] ^= 1
    Path("a.tl").write_bytes(data)
    with tl.open("a.tl") as file:
        assert file["r"][5].tolist() == [5 + 2**40]
        with pytest.raises(tl.FormatError, match=rf"checksum.*\['r'\]\['{field}'\]"):
            file["r"][90_000]
    for command in (["verify", "a.tl"], ["convert", "a.tl", "b.tl"]):
        assert main(command)
        assert "checksum" in capsys.readouterr().err


@pytest.mark.parametrize(
    "offsets", [[0, 3, 2, 4], [0, 2, 5, 4], [0, 1, 5, 5], [0, -1, 4, 4], [0, 2**62, -(2**63), 4]]
)
def test_bad_offsets_in_a_file_are_refused(offsets, capsys):
    tl.save({"r": forged(np.arange(4), np.array(offsets))}, "a.tl")
    with tl.open("a.tl") as file:
        lazy = file["r"]
        for use in (
            lambda: tl.load("a.tl"),
            lambda: tl.load("a.tl", mmap=True),
            lambda: tl.load("a.tl", into={"r": None}),
            lambda: tl.verify("a.tl"),
            lambda: lazy[1],
            lambda: lazy[:],
            lambda: lazy.lengths,
            lambda: tl.dumps(lazy),
        ):
            with pytest.raises(tl.FormatError, match="a.tl.*Ragged"):
                use()
    for command in (["verify", "a.tl"], ["convert", "a.tl", "b.tl"]):
        assert main(command)
        assert "the Ragged at ['r'] is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    "record",
    [
        forged(np.arange(4), np.array([1, 4])),
        forged(np.arange(4), np.array([0, 3])),
        forged(np.arange(4), np.array([0.0, 4.0])),
        forged(np.arange(4), np.array([[0, 4]])),
        forged(np.arange(4), np.arange(0)),
        forged(np.array(4), np.array([0])),
        forged([1], np.array([0, 1])),
        tl.Record("tensorlib.Ragged", {"values": np.arange(4)}),
    ],
)
def test_a_malformed_record_is_refused(record):
    tl.save(record, "a.tl")
    for use in (tl.load, tl.verify, lambda path: tl.open(path).root[:]):
        with pytest.raises(tl.FormatError, match="Ragged"):
            use("a.tl")
    assert main(["info", "a.tl"]) == 0


def test_verify_names_a_row_far_into_the_offsets():
    offsets = np.zeros(2**20 + 9, np.int64)
    offsets[2**20 + 1] = -1
    tl.save(forged(np.arange(0), offsets), "a.tl", durable=False)
    with pytest.raises(tl.FormatError, match=f"row {2**20} starts at 0 and ends at -1"):
        tl.verify("a.tl")


def test_a_writer_appends_to_several_keys(rng):
    for _ in range(30):
        data = {key: random_rows(rng, count=12) for key in "ab"}
        cuts = [0, *sorted(rng.choices(range(13), k=3)), 12]
        with tl.Writer("a.tl", compression=rng.choice([None, "zstd"]), durable=False) as writer:
            for start, stop in pairwise(cuts):
                for key, rows in data.items():
                    writer.append(key, ragged_of(rng, rows.pick(range(start, stop))))
                writer.append("labels", np.arange(start, stop))
            writer["c"] = ragged_of(rng, data["a"])
        loaded = tl.load("a.tl")
        for key, rows in (data | {"c": data["a"]}).items():
            assert_same_rows(loaded[key], rows)
        assert loaded["labels"].tolist() == list(range(12))


def test_a_writer_takes_empty_rows_of_any_dtype_and_refuses_other_rows(r):
    with tl.Writer("a.tl") as writer:
        for batch in (tl.ragged([]), tl.ragged([[]]), r, tl.ragged([[]])):
            writer.append("r", batch)
        writer.append("t", np.ones(1))
        for key, batch, message in [
            ("r", tl.ragged([[1]]), "cannot append int64"),
            ("r", tl.ragged([[[1]]], "f4"), "cannot append shape"),
            ("r", r.padded(), "which is ragged"),
            ("t", r, "which is a tensor"),
        ]:
            with pytest.raises((TypeError, ValueError), match=message):
                writer.append(key, batch)
    rows = [np.float32(row) for row in ([], [1, 2, 3], [], [4, 5], [])]
    assert_same_rows(tl.load("a.tl")["r"], Rows(rows, "f4", ()))


def test_dtype_casts_floating_values(r):
    loaded = tl.loads(tl.dumps([r, tl.ragged([[1]])]), dtype="float16")
    assert [(x.dtype, x.tolist()) for x in loaded] == [("f2", r.tolist()), ("i8", [[1]])]


def test_into_fills_rows_of_the_same_lengths(r):
    target = tl.Ragged(np.zeros(5), r.offsets)
    assert tl.loads(tl.dumps(r), into=target) is target
    assert target.tolist() == r.tolist()
    other = tl.Ragged(np.zeros(5), [0, 2, 3, 5])
    for saved, into, message in [
        (r, other, "rows of other lengths"),
        (r, tl.Ragged(np.zeros((5, 2)), r.offsets), r"shape \(5,\)"),
        (r.values, other, "a tensor in the file, but ragged"),
        (r, np.zeros(5), "Ragged in the file, but a tensor"),
    ]:
        with pytest.raises(ValueError, match=message):
            tl.loads(tl.dumps({"r": saved}), into={"r": into})
    assert not other.values.any()


class Episodes:
    def __init__(self, rows):
        self.rows = rows

    def state_dict(self):
        return {"rows": self.rows}

    def load_state_dict(self, state):
        self.rows.values[...] = 0
        self.rows = state["rows"]


@pytest.mark.parametrize("first", [[], [[9, 9, 9], [], [9, 9]]], ids=["grown", "alike"])
def test_an_objects_state_is_restored_from_a_snapshot(r, first):
    with tl.Checkpoints("run") as checkpoints:
        checkpoints.save(1, {"episodes": Episodes(r)})
        r.values[...] = -1
        episodes = Episodes(tl.ragged(first, "f4"))
        checkpoints.restore(into={"episodes": episodes})
    assert episodes.rows.tolist() == [[1, 2, 3], [], [4, 5]]


@pytest.mark.parametrize("name", ["a.safetensors", "a.npz", "a.npy", "a.safetensors.index.json"])
def test_other_formats_refuse_it_with_the_way_out(r, name):
    for tree in (r, {"r": r}):
        with pytest.raises(TypeError, match="only .tl and .pt files hold.*values and offsets"):
            tl.save(tree, name)
    assert not list(Path().iterdir())


def test_a_pickle_of_it_loads_as_data(r):
    assert tl.loads(pickle.dumps({"r": r}))["r"].tolist() == r.tolist()


def test_the_command_lists_compares_and_converts_it(r, capsys):
    tl.save({"data": {"r": r}}, "a.tl")
    assert main(["info", "--stats", "a.tl"]) == 0
    assert "r: tensorlib.Ragged of 3 rows\n      values: float32 (5,)" in capsys.readouterr().out
    assert main(["convert", "a.tl", "b.tl", "--dtype", "float16"]) == 0
    assert tl.load("b.tl")["data"]["r"].dtype == "float16"
    assert main(["diff", "a.tl", "b.tl", "--atol", "1"]) == 0
    tl.save({"data": {"r": tl.Ragged(r.values, [0, 2, 3, 5])}}, "b.tl")
    assert main(["diff", "a.tl", "b.tl", "--atol", "1"]) == 1
    assert main(["convert", "a.tl", "b.tl", "--flatten"]) == 0
    assert tl.load("b.tl")["data.r"].tolist() == r.tolist()
    assert main(["convert", "b.tl", "c.safetensors"]) != 0
    assert "--flatten" in capsys.readouterr().err
    assert main(["convert", "b.tl", "c.safetensors", "--flatten"]) == 0
    flat = tl.load("c.safetensors")
    assert tl.Ragged(flat["data.r.values"], flat["data.r.offsets"]).tolist() == r.tolist()


def test_the_fields_of_a_packed_are_not_appended_as_rows():
    packed = tl.pack([[1, 2], [3]], 2)
    with tl.Writer("a.tl") as writer:
        with pytest.raises(TypeError, match="each field"):
            writer.append("values", packed)
        writer.append("values", packed.values)
    assert tl.load("a.tl")["values"].tolist() == [[1, 2], [3, 0]]
