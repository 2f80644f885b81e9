"""Objects in a saved tree: known types, keys, the caller's classes, and lazy tensors."""

import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import pickle
import time
import types
import typing
import uuid
import zoneinfo
from pathlib import Path

import numpy as np
import pytest
import reference_format
from support import assert_same, assert_same_tree, resident_bytes, run_python

import tensorlib as tl

A = np.arange(6, dtype=np.float32).reshape(2, 3)
PARIS = zoneinfo.ZoneInfo("Europe/Paris")
HASHABLE = [
    *(None, True, 0.5, 1j, b"\xff", (), (1, ("a", None)), 2**70, frozenset({1, (2, "b")})),
    *(
        range(1, 9, 2),
        Path("runs/a b"),
        pathlib.PureWindowsPath(r"C:\runs"),
        decimal.Decimal("1.10"),
    ),
    *(uuid.UUID(int=5), datetime.date(2020, 2, 29), datetime.timedelta(-1, 5, 7)),
    datetime.time(1, 2, 3, 4, datetime.timezone(datetime.timedelta(hours=2), "CEST")),
    datetime.datetime(2020, 1, 2, 3, 4, 5, 6),
    datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC),
    datetime.datetime(2021, 10, 31, 2, 30, tzinfo=PARIS, fold=1),
    *(np.int64(-3), np.uint64(2**64 - 1), np.longlong(4), np.float32(0.1), np.float64(0.1)),
    *(np.True_, np.complex64(1 - 2j), np.float16(7), np.str_("é"), np.bytes_(b"x")),
    *(tl.bfloat16.type(1.5), np.datetime64("2020-01-02T03"), np.timedelta64(3, "25s")),
    *(np.dtype("f4"), np.dtype(">i2"), np.dtype("U3"), np.dtype("M8[ns]"), tl.bfloat16, np.float32),
]
KNOWN = [
    *HASHABLE,
    *(
        {3, "a", Path("b")},
        set(),
        collections.deque([1, [2]], 5),
        collections.deque(),
        bytearray(b"a"),
    ),
    *(collections.OrderedDict(b=1, a=2), slice(1, None), argparse.Namespace()),
    argparse.Namespace(out=Path("x"), sizes={1}),
    argparse.Namespace(__args__=1, __state__=2),
    types.SimpleNamespace(inner=types.SimpleNamespace(when=datetime.date.max)),
]


@dataclasses.dataclass
class Config:
    lr: float
    out: Path = Path("runs")
    tags: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    size: int


class Stage(enum.Enum):
    TRAIN = (1, "a")


class Level(enum.IntEnum):
    HIGH = 3


class Point(typing.NamedTuple):
    x: object
    y: object = 0


class Node:
    def __init__(self, children):
        self.children = children


class Stack(list):
    pass


class Counting:
    def __init__(self, count):
        self.count = count

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def assert_identical(loaded, saved):
    assert (type(loaded), loaded) == (type(saved), saved)
    assert isinstance(saved, set | frozenset) or repr(loaded) == repr(saved)


@pytest.mark.parametrize("value", KNOWN, ids=lambda value: type(value).__name__)
def test_a_known_type_comes_back_as_itself(value):
    tl.save({"value": value, "w": A}, "a.tl")
    assert_identical(tl.load("a.tl")["value"], value)
    with tl.open("a.tl") as f:
        assert_identical(f["value"], value)
        tl.save(f, "copy.tl")
    assert Path("copy.tl").read_bytes() == Path("a.tl").read_bytes()


@pytest.mark.parametrize("key", HASHABLE, ids=lambda key: type(key).__name__)
def test_any_hashable_value_is_a_key(key):
    tl.save({key: {"w": A}, "after": 1}, "a.tl")
    assert_identical(next(iter(tl.load("a.tl"))), key)
    assert_same(tl.load("a.tl", keys=[key])[key]["w"], A)
    with tl.open("a.tl") as f:
        assert f["after"] == 1
        assert_same(pickle.loads(pickle.dumps(f[key]))["w"][...], A)


def test_such_keys_follow_the_specification():
    tree = {(1, None): {0.5: True}, "a": collections.OrderedDict({False: 1})}
    assert_same_tree(reference_format.read(tl.dumps(tree))[0], tree)


@pytest.mark.parametrize("kind", ["PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"])
def test_a_generator_goes_on_where_it_was(kind):
    generator = np.random.Generator(getattr(np.random, kind)(7))
    generator.random(3, np.float32)
    generator.spawn(2)
    loaded = tl.loads(tl.dumps(generator))
    assert loaded.random(700, np.float32).tolist() == generator.random(700, np.float32).tolist()
    assert loaded.spawn(1)[0].random() == generator.spawn(1)[0].random()


def test_tensors_within_objects_stay_tied():
    loaded = tl.loads(
        tl.dumps([collections.deque([A]), argparse.Namespace(w=A)]), framework="numpy"
    )
    assert loaded[0][0] is loaded[1].w
    assert type(loaded[1].w) is np.ndarray


@pytest.mark.parametrize("suffix", ["tl", "pt"])
def test_the_callers_classes_are_made_again_if_they_are_named(suffix):
    classes = [Config, Frozen, Stage, Level, Point, Stack, fractions.Fraction, Path, Node]
    stack = Stack([1, 2])
    stack.name = "s"
    saved = [Config(0.1, "x"), {Frozen(2): Stage.TRAIN}, Level.HIGH, Point(1, 2), stack]
    saved += [fractions.Fraction(1, 3)]
    tl.save([saved, Node([Node(A)])], f"a.{suffix}", classes=classes)
    loaded, node = tl.load(f"a.{suffix}", classes=classes)
    assert_identical(loaded, saved)
    assert (type(loaded[4]), loaded[4].name) == (Stack, "s")
    assert_same(node.children[0].children, A)
    with tl.open(f"a.{suffix}", classes=classes) as f:
        assert f[0] == saved


def test_without_their_classes_they_are_records_or_plain_values():
    config, stage, level, point = tl.loads(
        tl.dumps([Config(0.1), Stage.TRAIN, Level.HIGH, Point(1)])
    )
    assert (type(config), config.type_name) == (tl.Record, f"{__name__}.Config")
    assert config == {"lr": 0.1, "out": Path("runs"), "tags": []}
    assert_same_tree([level, point], [3, (1, 0)])
    again = tl.loads(tl.dumps([config, stage]), classes=[Config, Stage])
    assert again == [Config(0.1), Stage.TRAIN]


def test_a_record_of_a_known_type_stays_a_record():
    loaded = tl.loads(tl.dumps(tl.Record("argparse.Namespace", {"lr": 1})))
    assert (type(loaded), loaded.type_name) == (tl.Record, "argparse.Namespace")


def renamed(kind, like):
    kind.__module__, kind.__qualname__ = like.__module__, like.__qualname__
    return kind


def test_a_class_may_have_changed_since_the_save():
    data = tl.dumps([Config(0.1), Point(1, 2)])
    field = ("seeds", list, dataclasses.field(default_factory=list))
    newer = renamed(dataclasses.make_dataclass("Config", ["lr", field]), Config)
    reordered = renamed(collections.namedtuple("Point", "y x z", defaults=[9]), Point)
    config, point = tl.loads(data, classes=[newer, reordered])
    assert (config.lr, config.seeds, point) == (0.1, [], (2, 1, 9))
    with pytest.raises(ValueError, match="the field 'seed', but none was saved"):
        tl.loads(data, classes=[renamed(dataclasses.make_dataclass("Config", ["seed"]), Config)])
    with pytest.raises(ValueError, match=r"does not have the fields \['x', 'y'\]"):
        tl.loads(data, classes=[renamed(collections.namedtuple("Point", "x"), Point)])


@pytest.mark.parametrize("suffix", ["tl", "pt", "safetensors", "npz"])
def test_an_object_with_a_state_dict_is_saved_as_that(suffix):
    tl.save(Counting(A), f"a.{suffix}")
    assert_same_tree(tl.load(f"a.{suffix}"), {"count": A})


def test_an_array_with_dlpack_is_a_tensor():
    class Foreign:
        def __dlpack__(self, **options):
            return A.__dlpack__(**options)

        def __dlpack_device__(self):
            return A.__dlpack_device__()

    assert_same(tl.loads(tl.dumps(Foreign())), A)


def test_a_writer_takes_objects():
    with tl.Writer("a.tl", classes=[Node]) as w:
        w["node"], w["path"] = Node(1), Path("a")
    loaded = tl.load("a.tl", classes=[Node])
    assert (loaded["node"].children, loaded["path"]) == (1, Path("a"))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("tl.dumps({'a': [Node(1)]})", TypeError, r"\['a'\]\[0\]: .*Node. .*classes=\[Node\]"),
        ("tl.dumps(Config(len))", TypeError, r"\['lr'\]: it is a builtin_function"),
        ("tl.dumps([Config(1)], format='pt')", TypeError, r"\[0\]: .*classes=\[Config\]"),
        ("tl.dumps(argparse.Namespace(a=A), format='npz')", TypeError, "Namespace"),
        ("tl.dumps({Counting(1): 1})", TypeError, "would not be hashable"),
        (
            "tl.dumps(np.random.RandomState(), classes=[np.random.RandomState])",
            TypeError,
            "made by",
        ),
        ("tl.dumps(1, classes=Node)", TypeError, "a list of classes"),
        ("tl.loads(tl.dumps(1), classes=['a.B'])", TypeError, "the class itself"),
        ("tl.dumps({n * (2**61 - 1): 0 for n in range(999)} | {None: 0})", ValueError, "same hash"),
    ],
)
def test_a_refusal_names_its_cause(call, error, words):
    with pytest.raises(error, match=words):
        eval(call)


def test_a_cycle_through_an_object_is_refused():
    config = Config(0.1)
    config.tags.append(config)
    with pytest.raises(ValueError, match=r"\['tags'\]\[0\]: it contains itself"):
        tl.dumps(config)


def forged(name, *arguments, **parts):
    record = tl.Record(name, {"__args__": arguments} if arguments else parts)
    record._reduction = "call known"
    return record


def bits(name, **changes):
    state = getattr(np.random, name)(1).state
    state |= {"seed_seq": None} | changes
    return forged(f"numpy.random.{name}", **state)


ENDLESS = forged("builtins.range", 0, 10**18, 1)
SEEDS = {"entropy": ENDLESS, "pool_size": 4}


@pytest.mark.parametrize(
    "record",
    [
        forged("os.mkdir", "made"),
        forged("builtins.eval", "__import__('os').mkdir('made')"),
        forged("pathlib.Path.mkdir", "made"),
        forged("this.s"),
        forged("builtins.set", ENDLESS),
        forged("collections.deque", ENDLESS, None),
        forged("builtins.bytearray", 10**12),
        forged("builtins.range", 0, 1 << 4_000_000, (1 << 2_000_000) - 1),
        forged("pathlib.PosixPath", *["a/" * 100] * 100),
        bits("PCG64", seed_seq={"entropy": 1 << 4_000_000, "pool_size": 4}),
        forged("zoneinfo.ZoneInfo", "../../etc/passwd"),
        forged("zoneinfo.ZoneInfo", "No/Where"),
        forged("datetime.date", 1, 13, 1),
        forged("numpy.timedelta64", 1, ("s", 0)),
        forged("numpy.dtype", "(9999999,)f4,O"),
        bits("MT19937", state={"key": [1] * 624, "pos": 10**9}),
        bits("MT19937", state={"key": [1] * 624, forged("numpy.str_", "pos"): 10**9}),
        bits("Philox", buffer_pos=-(10**9)),
        bits("PCG64", seed_seq=SEEDS),
    ],
    ids=lambda record: record.type_name,
)
def test_a_file_chooses_no_code_and_no_endless_work(record):
    loaded = tl.loads(tl.dumps(record))
    assert (type(loaded), loaded.type_name) == (tl.Record, record.type_name)
    assert not Path("made").exists()


def test_those_forgeries_fail_only_for_what_was_changed():
    sound = [bits("MT19937", state={"key": [1] * 624, "pos": 624}), bits("Philox"), bits("PCG64")]
    sound += [forged("builtins.set", [1]), forged("numpy.timedelta64", 1, ("s", 1))]
    assert tl.Record not in map(type, tl.loads(tl.dumps(sound)))


def test_keys_that_are_made_to_collide_are_refused_quickly():
    keys = [forged("decimal.Decimal", str(n * (2**61 - 1))) for n in range(20_000)]
    for tree in (dict.fromkeys(keys), {n * (2**61 - 1): 0 for n in range(300)}):
        data, start = tl.dumps(tree), time.process_time()
        with pytest.raises(tl.FormatError, match="same hash"):
            tl.loads(data)
        assert time.process_time() - start < 10


@pytest.mark.parametrize("source", ["a.tl", "a.pt"])
@pytest.mark.parametrize("target", ["b.tl", "b.pt"])
def test_parts_of_an_open_file_can_be_saved(source, target):
    tl.save({"model": {"w": A, "pair": (A, 1)}, "other": A + 1}, source)
    with tl.open(source) as f:
        tl.save({"part": f["model"], "one": f["model"]["w"], "new": A * 2}, target)
    loaded = tl.load(target)
    assert_same_tree(loaded, {"part": {"w": A, "pair": (A, 1)}, "one": A, "new": A * 2})
    assert loaded["one"] is loaded["part"]["pair"][0]


def test_a_damaged_lazy_tensor_is_named_and_nothing_is_saved():
    data = bytearray(tl.dumps({"w": tl.zeros(100)}))
    data[100] ^= 1
    Path("a.tl").write_bytes(data)
    with tl.open("a.tl") as f, pytest.raises(tl.FormatError, match=r"a.tl: .* in \['w'\]"):
        tl.save([f["w"]], "b.tl")
    assert not Path("b.tl").exists()


@pytest.mark.unsanitized
def test_a_lazy_tensor_is_copied_in_bounded_memory():
    tl.save(tl.broadcast_to(tl.arange(1000), (25_000, 1000)), "a.tl")
    code = f"""
        from support import {resident_bytes.__name__} as resident
        with tl.open("a.tl") as f:
            before = resident()
            tl.save([f.root], "b.tl")
        print(resident("VmHWM:") - before, tl.open("b.tl")[0][-1, -1])
    """
    grown, last = map(int, run_python(code).split())
    assert (grown < 64 << 20, last) == (True, 999)
