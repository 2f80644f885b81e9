"""load(into=) and load(dtype=), with no other library."""

import argparse
import collections
import dataclasses
import enum
import io
from pathlib import Path

import numpy as np
import pytest
from support import DTYPES, assert_same, assert_same_tree, random_array, run_python, scrambled

import tensorlib as tl

A = np.arange(6, dtype=np.float32).reshape(2, 3)
FILES = ["a.tl", "a.npz", "a.safetensors", "a.pt"]

Moments = collections.namedtuple("Moments", "count mean")
Stage = enum.Enum("Stage", "WARM TRAIN")


@dataclasses.dataclass
class State:
    weights: object
    step: int = 0
    stage: Stage = Stage.WARM


class Averager:
    def __init__(self, **state):
        self.state, self.loads = state, 0

    def state_dict(self):
        return dict(self.state)

    def load_state_dict(self, state):
        self.state = state
        self.loads += 1


@pytest.mark.parametrize("name", [*FILES, "zstd.tl"])
def test_any_layout_and_dtype_is_filled_in_place(name, rng, threads):
    shapes = [(), (0, 3), (7,), (5, 3, 4), (300, 500)]
    saved = {
        f"t{n}": random_array(rng, shape, np.dtype("i2")) for n, shape in enumerate(shapes * 3)
    }
    tl.save(saved, name, compression="zstd" if name == "zstd.tl" else None)
    dtypes = [np.dtype(spelling) for spelling in ("i2", "f4", "i8", "c8")]
    into = {key: scrambled(rng, np.zeros(a.shape, rng.choice(dtypes))) for key, a in saved.items()}
    into |= {key: tl.asarray(into[key]) for key in list(into)[::2]}
    result = tl.load(name, into=into)
    assert result.keys() == into.keys()
    for key, target in into.items():
        assert result[key] is target
        assert np.array_equal(target, saved[key])


def test_a_bare_tensor_is_filled():
    np.save("a.npy", A.T.astype(">f8"))
    target = tl.zeros((3, 2), tl.float16)
    assert tl.load("a.npy", into=target) is target
    assert_same(target, A.T.astype("f2"))


def test_values_that_hold_no_tensors_come_from_the_file():
    saved = {"step": 7, "losses": [3.0, 2.0], "best": A, "out": Path("b"), "notes": {"a": 1}}
    into = {"step": 0, "losses": [], "best": None, "out": Path("a"), "notes": {}}
    assert_same_tree(tl.loads(tl.dumps(saved), into=into), saved)
    assert into["step"] == 0


@pytest.mark.parametrize("format", ["tl", "pt"])
def test_into_supplies_the_classes(format):
    saved = [State(Moments(3, A), 5, Stage.TRAIN), argparse.Namespace(w=A + 1, lr=0.1)]
    saved.append(argparse.Namespace(lr=0.5))
    mean, w = np.zeros_like(A), np.zeros_like(A)
    into = [State(Moments(0, mean)), argparse.Namespace(w=w, lr=0), argparse.Namespace(other=0)]
    data = tl.dumps(saved, format=format, classes=[State, Stage])
    state, with_tensor, plain = tl.loads(data, into=into)
    assert (type(state), state.step, state.stage) == (State, 5, Stage.TRAIN)
    assert (type(state.weights), state.weights.count, state.weights.mean is mean) == (
        Moments,
        3,
        True,
    )
    assert (with_tensor.w is w, with_tensor.lr, plain) == (True, 0.1, saved[2])
    assert np.array_equal([mean, w], [A, A + 1])


def test_an_object_is_restored_through_its_state_dict():
    mean = np.zeros_like(A)
    obj = Averager(mean=mean, count=0, recent=[], lazy={})
    saved = {"mean": A, "count": 4, "recent": [1, 2], "lazy": {"w": A + 1}, "later": True}
    assert tl.loads(tl.dumps([Averager(**saved)]), into=[obj])[0] is obj
    assert (obj.loads, obj.state.keys(), obj.state["recent"]) == (1, saved.keys(), [1, 2])
    assert obj.state["mean"] is mean
    assert type(obj.state["lazy"]["w"]) is np.ndarray
    assert np.array_equal([mean, obj.state["lazy"]["w"]], [A, A + 1])


def test_a_loader_that_clears_its_tensors_first_gets_the_saved_values():
    class Clearing(Averager):
        def load_state_dict(self, state):
            self.state["w"][...] = 0
            self.state["w"] += state["w"]

    w = np.ones_like(A)
    tl.loads(tl.dumps({"w": A}), into=Clearing(w=w))
    assert np.array_equal(w, A)


@pytest.mark.parametrize(("saved", "own"), [(3, 1), (1, 3)])
def test_a_state_that_has_grown_or_shrunk_is_neither_cut_nor_merged(saved, own):
    def buffer(n):
        rows = [np.full(2, n + i) for i in range(n)]
        return Averager(rows=rows, by_name={str(i): A * n for i in range(n)}, joined=np.ones(n))

    data, obj = tl.dumps(buffer(saved)), buffer(own)
    with pytest.raises(ValueError, match=r"(?s)\['by_name'\]\['2'\]") as caught:
        tl.loads(data, into=obj)
    assert "['joined'] has shape" in str(caught.value)
    assert "rows" not in str(caught.value)
    assert tl.dumps(tl.loads(data, into=obj, strict=False)) == data


def test_into_lets_the_file_call_nothing():
    def forged(kind, reduction, **parts):
        record = tl.Record(f"{kind.__module__}.{kind.__name__}", parts)
        record._reduction = reduction
        return record

    @dataclasses.dataclass
    class Log:
        path: str

        def __post_init__(self):
            Path(self.path).touch()

    saved = [
        forged(io.FileIO, "call", __args__=("made", "w")),
        forged(Log, "call", __args__=("made",)),
    ]
    saved.append(forged(Stage, "call", __args__=(1,), __state__={"_value_": 99}))
    with io.FileIO("mine", "w") as file:
        loaded = tl.loads(tl.dumps(saved), into=[file, Log("mine"), Stage.TRAIN])
    assert [type(value) for value in loaded] == [tl.Record, tl.Record, Stage]
    assert (Stage.WARM.value, Path("made").exists()) == (1, False)


def test_containers_keep_their_types_and_a_class_may_gain_a_field():
    older = dataclasses.make_dataclass("State", ["weights"])
    into = collections.defaultdict(list, state=State(np.zeros_like(A), step=4))
    result = tl.loads(tl.dumps({"state": older(A)}), into=into)
    assert (result["other"], result["state"].step, result["state"].weights[1, 2]) == ([], 4, 5)


@pytest.mark.parametrize("value", [2**40, -1, 300.0, float("nan")])
def test_a_value_that_an_integer_target_cannot_hold_is_refused(value):
    target = np.zeros(2, np.uint8)
    with pytest.raises(ValueError, match="uint8 cannot hold"):
        tl.loads(tl.dumps(np.array([1, value])), into=target)
    assert not target.any()
    assert tl.loads(tl.dumps(np.array([1, 255.5])), into=target).tolist() == [1, 255]


@pytest.mark.parametrize("format", ["tl", "pt"])
def test_a_generator_is_restored_in_place(format):
    saved, own = np.random.default_rng(1), np.random.default_rng(2)
    assert tl.loads(tl.dumps({"rng": saved}, format=format), into={"rng": own})["rng"] is own
    assert (own.random(), own.spawn(1)[0].random()) == (saved.random(), saved.spawn(1)[0].random())


def test_every_mismatch_is_listed_and_nothing_changes():
    names = ["good", "shape", "extra", "frozen", "real", "list"]
    saved = dict.fromkeys(names, A) | {"real": A * 1j, "list": [A, A], "number": 1}
    saved |= {"obj": {"w": A, "more": A}, "rng": np.random.Generator(np.random.SFC64())}
    obj = Averager(w=np.zeros(2), count=0)
    into = {name: np.zeros_like(A) for name in ("good", "missing", "real", "number")}
    into |= {"shape": np.zeros((3, 2)), "frozen": np.broadcast_to(0.0, A.shape), "obj": obj}
    into |= {"list": [np.zeros_like(A)], "rng": np.random.default_rng()}
    with pytest.raises(ValueError, match="is unchanged") as caught:
        tl.loads(tl.dumps(saved), into=into)
    assert {line.strip() for line in str(caught.value).splitlines()[1:-1]} == {
        "['shape'] has shape (2, 3) in the file, but (3, 2) in into=",
        "['extra'] is in the file, but not in into=",
        "['missing'] is not in the file",
        "['frozen'] is read-only or broadcast in into=",
        "['real'] is complex in the file, but not in into=",
        "['list'][1] is in the file, but not in into=",
        "['number'] is an int in the file, but a tensor in into=",
        "['obj']['w'] has shape (2, 3) in the file, but (2,) in into=",
        "['obj']['more'] is in the file, but not in into=",
        "['obj']['count'] is not in the file",
        "['rng'] is not a Generator of PCG64 in the file",
    }
    assert (into["good"].any(), obj.loads) == (False, 0)


def test_a_key_that_is_an_object_is_named_in_a_mismatch():
    with pytest.raises(ValueError, match=r"\[PosixPath\('a'\)\] is in the file"):
        tl.loads(tl.dumps({Path("a"): A}), into={})


def test_without_strict_only_keys_are_passed_over():
    data = tl.dumps({"both": A, "extra": A + 1, "obj": {"a": 1}})
    into = {"both": tl.zeros((2, 3)), "missing": tl.ones(1), "obj": Averager(a=0, b=2)}
    assert tl.loads(data, into=into, strict=False).keys() == into.keys()
    assert (into["both"].tolist(), into["missing"].tolist()) == (A.tolist(), [1])
    assert into["obj"].state == {"a": 1, "b": 2}
    with pytest.raises(ValueError, match="has shape"):
        tl.loads(data, into={"both": tl.zeros(6)}, strict=False)


def test_keys_picks_from_both_sides():
    into = {"a": tl.zeros((2, 3)), "b": tl.zeros(1)}
    assert list(tl.loads(tl.dumps({"a": A, "c": A}), into=into, keys=["a"])) == ["a"]
    assert into["a"].tolist() == A.tolist()


def test_ties_may_differ_between_the_file_and_the_target():
    one, two = tl.zeros((2, 3)), tl.zeros((2, 3))
    tl.loads(tl.dumps({"a": A, "b": A}), into={"a": one, "b": two})
    assert one.tolist() == two.tolist() == A.tolist()
    big = np.arange(1 << 20, dtype="f4")
    tied = np.zeros_like(big)
    with pytest.raises(
        ValueError, match=r"\['b'\] shares its memory with \['a'\], but they differ"
    ):
        tl.loads(tl.dumps({"a": big, "b": big + 1}), into={"a": tied, "b": tied[...]})
    assert not tied.any()
    tl.loads(tl.dumps({"a": big + 1, "b": big + 1}), into={"a": tied, "b": tied[...]})
    assert np.array_equal(tied, big + 1)
    tl.loads(tl.dumps({"a": big}), into={"a": tied, "b": tied[...]})
    assert np.array_equal(tied, big)


def test_damage_says_that_the_target_is_partly_overwritten():
    data = bytearray(tl.dumps({"w": tl.ones(1000)}))
    data[100] ^= 1
    obj = Averager(w=tl.zeros(1000))
    with pytest.raises(tl.FormatError, match=r"mismatch in \['w'\].*partly overwritten"):
        tl.loads(data, into=obj)
    assert obj.loads == 0
    with pytest.raises(tl.FormatError, match=r"cut short(?!.*overwritten)"):
        tl.loads(data[:-9], into=obj)


@pytest.mark.unsanitized
@pytest.mark.parametrize(("name", "dtype"), [("a.tl", "f4"), ("a.pt", "f8")])
def test_there_is_no_second_copy(name, dtype):
    tl.save({"w": tl.broadcast_to(tl.arange(1000, dtype="f4"), (25_000, 1000))}, name)
    code = f"""
        from support import resident_bytes
        into = {{"w": np.ones((25_000, 1000), "{dtype}")}}
        before = resident_bytes()
        tl.load("{name}", into=into)
        print(resident_bytes("VmHWM:") - before, int(into["w"][-1, -1]))
    """
    grown, last = map(int, run_python(code).split())
    assert (grown < 32 << 20, last) == (True, 999)


@pytest.mark.parametrize("name", FILES)
def test_dtype_casts_only_floating_tensors(name):
    saved = {d.name: A.astype(d) for d in DTYPES[:13] if d.kind != "V"}
    tl.save(saved, name)
    for keys in (None, ["float64", "int8"]):
        for key, t in tl.load(name, dtype=tl.bfloat16, keys=keys).items():
            assert_same(t, A.astype(tl.bfloat16) if "float" in key else saved[key])


def test_dtype_leaves_an_optimizers_count_alone():
    loaded = tl.loads(tl.dumps({"step": np.array(1001.0), "mean": A}), dtype=tl.bfloat16)
    assert (loaded["step"].item(), loaded["mean"].dtype) == (1001, tl.bfloat16)


def test_a_cast_that_overflows_is_reported_as_numpy_reports_it():
    for compression in (None, "zstd"):
        data = tl.dumps(tl.full(300_000, 1e6, tl.float32), compression=compression)
        with pytest.warns(RuntimeWarning, match="overflow encountered in cast"):
            tl.loads(data, dtype=tl.float16)
        with np.errstate(over="raise"), pytest.raises(FloatingPointError):
            tl.loads(data, into=tl.zeros(300_000, tl.float16))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"dtype": tl.int8}, TypeError, "floating"),
        ({"dtype": tl.float16, "mmap": True}, ValueError, "mmap"),
        ({"into": {}, "mmap": True}, ValueError, "mmap"),
        ({"into": {}}, ValueError, r"\['w'\] is in the file"),
        ({"into": object()}, TypeError, "cannot fill an object"),
        ({"into": {"v": tl.ones(1)}, "strict": False}, ValueError, "no key in common"),
        ({"into": [tl.ones(1)]}, ValueError, "a dict in the file, but a list"),
        ({"into": {"w": A.astype(">f4")}}, ValueError, r"\['w'\] cannot be filled"),
    ],
)
def test_bad_options_are_named(options, error, words):
    tl.save({"w": A}, "a.tl")
    with pytest.raises(error, match=words):
        tl.load("a.tl", **options)
