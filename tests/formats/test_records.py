"""Objects that were loaded as Records are saved as what they stand for, or refused."""

import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import io
import pathlib
import pickle
import types
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pytest
from foreign_files import Call, Instance, Name, pt, t7, tensor
from support import assert_same

import tensorlib as tl
from tensorlib.cli import main

A = np.arange(6.0)


def unpickled(data):
    """What torch.load finds in a file with no tensors."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return pickle.loads(archive.read("archive/data.pkl"))


def directly(data, classes):
    return tl.dumps(tl.loads(data), format="pt", classes=classes)


def by_converting(data, classes, steps=("a.pt",)):
    Path("a.pt").write_bytes(data)
    flags = [f"--class={kind.__module__}.{kind.__name__}" for kind in classes]
    for source, target in zip(("a.pt", *steps), steps, strict=False):
        assert main(["convert", source, target, *flags]) == 0
    return Path(steps[-1]).read_bytes()


def through_tl(data, classes):
    return by_converting(data, classes, ("a.tl", "b.pt"))


ROUTES = pytest.mark.parametrize("route", [directly, by_converting, through_tl])
KNOWN = [
    argparse.Namespace(lr=0.1, inner=argparse.Namespace(), path=pathlib.Path("a/b")),
    argparse.Namespace(__args__=1, __state__=2),
    types.SimpleNamespace(a=[1]),
    types.SimpleNamespace(),
    pathlib.PureWindowsPath("C:/a"),
    datetime.datetime(2020, 1, 2, 3, 4, 5, 6, datetime.timezone(datetime.timedelta(hours=1))),
    datetime.date(2020, 1, 2),
    datetime.time(1, 2),
    decimal.Decimal("0.10"),
    uuid.UUID(int=7),
    collections.deque([1, 2], maxlen=3),
    range(1, 9, 2),
    np.dtype(">f4"),
    np.dtype("U3"),
    np.dtype(bool),
    {1, "a", (2, None)},
    frozenset([frozenset([1])]),
    argparse.Namespace,
]


@ROUTES
@pytest.mark.parametrize("protocol", [2, 5])
def test_known_types_are_found_again_in_a_copy(route, protocol):
    found = unpickled(route(pt(KNOWN, protocol), []))
    assert (found, list(map(type, found))) == (KNOWN, list(map(type, KNOWN)))
    assert found[10].maxlen == 3


@pytest.mark.parametrize("route", [directly, by_converting])
def test_an_ordered_dict_stays_one_whatever_its_keys(route):
    ordered = collections.OrderedDict(b=1, __args__=2)
    [found] = unpickled(route(pt([ordered]), []))
    assert (type(found), found) == (collections.OrderedDict, ordered)


def test_ordered_dicts_may_be_nested_to_the_limit():
    nested = 1
    for _ in range(256):
        nested = collections.OrderedDict(a=nested)
    assert tl.loads(tl.dumps(nested, format="pt")) == nested


def test_a_record_made_by_hand_is_written_as_its_object():
    records = [
        tl.Record("argparse.Namespace", {"lr": 0.1}),
        tl.Record("decimal.Decimal", {"__args__": ("1.5",)}),
    ]
    expected = [argparse.Namespace(lr=0.1), decimal.Decimal("1.5")]
    assert unpickled(tl.dumps(records, format="pt")) == expected


@dataclasses.dataclass
class Config:
    size: int


@dataclasses.dataclass(slots=True)
class Slotted:
    size: int


class Colour(enum.Enum):
    RED = 1


Point = collections.namedtuple("Point", "x y")


class Stack(list):
    pass


class Options(dict):
    pass


@dataclasses.dataclass
class Halves:
    parts: tuple

    def __getstate__(self):
        return self.parts

    def __setstate__(self, parts):
        self.parts = parts


class Keyed(int):
    def __new__(cls, *, value):
        return super().__new__(cls, value)

    def __getnewargs_ex__(self):
        return (), {"value": int(self)}


def options(items, **attributes):
    result = Options(items)
    vars(result).update(attributes)
    return result


OTHERS = [Config(1), Slotted(2), Colour.RED, Point(1, 2), Stack([3]), Keyed(value=4)]
OTHERS += [options({"a": 1}), options({"a": 1}, a=2), options({"a": 0.5}, a=0.5)]
OTHERS += [Halves(({"a": 1}, {"a": 2}))]


@ROUTES
def test_other_classes_are_found_again_if_they_are_named(route):
    found = unpickled(route(pt(OTHERS, 4), set(map(type, OTHERS))))
    assert (found, list(map(type, found))) == (OTHERS, list(map(type, OTHERS)))
    assert [vars(one) for one in found[6:9]] == [{}, {"a": 2}, {"a": 0.5}]


def test_no_attribute_takes_the_place_of_an_item():
    assert tl.loads(pt(OTHERS[6:], 4)) == [
        {"a": 1},
        {"a": 1, "__state__": {"a": 2}},
        {"a": 0.5},
        {"__state__": ({"a": 1}, {"a": 2})},
    ]


@pytest.mark.parametrize(
    ("hostile", "name"),
    [
        (Call("os.system", ("touch ran",)), "os.system"),
        (Name("torch.load"), "torch.load"),
        (Call("argparse.Namespace", state={"x": [Name("builtins.eval")]}), "builtins.eval"),
        (Call("numpy.dtype", ("f8", False, True), (3, "<", None, -1, -1, 0)), "numpy.dtype"),
        (Call("argparse.FileType", ("w",)), "argparse.FileType"),
    ],
)
def test_a_class_that_is_not_named_is_never_passed_on(capsys, hostile, name):
    data = pt({"w": tensor(A), "args": hostile})
    Path("a.pt").write_bytes(data)
    for loaded in (tl.load("a.pt"), tl.loads(tl.dumps(tl.load("a.pt")))):
        with pytest.raises(TypeError, match=rf"\['args'\].*classes=\['{name}'\]"):
            tl.save(loaded, "a.pt", classes=[Config])
    assert main(["convert", "a.pt", "a.pt"]) == 1
    assert "--class" in capsys.readouterr().err
    assert Path("a.pt").read_bytes() == data
    tl.save(tl.load("a.pt"), "a.pt", classes=[name])
    assert_same(tl.load("a.pt")["w"], A)


class Outer:
    class Inner:
        pass


@pytest.mark.parametrize(
    "record",
    [
        tl.loads(pt(Outer.Inner(), 4)),
        tl.loads(pt(options({"__args__": (1,)}))),
        tl.Record("nameless"),
        tl.Record("os\nsystem\n.x"),
        tl.Record("torch.float16", {"patched": 1}),
        tl.Record("a.B", {"__args__": 1}),
    ],
    ids=lambda record: repr(record.type_name),
)
def test_a_record_that_does_not_tell_how_to_make_its_object_is_refused(record):
    with pytest.raises(TypeError, match="does not tell how"):
        tl.dumps(record, format="pt", classes=[record.type_name])


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_tl_file_keeps_records(compression):
    saved = {"model": tl.Record("a.Model", {"w": A, "head": tl.Record("é", {1: None})})}
    tl.save(saved, "a.tl", compression=compression)
    with tl.open("a.tl") as f:
        for model in (tl.load("a.tl")["model"], f["model"]):
            assert type(model) is type(model["head"]) is tl.Record
            assert (model.type_name, model["head"].type_name) == ("a.Model", "é")
            assert_same(model["w"][...], A)
    tl.save(saved["model"], "a.tl")
    assert tl.load("a.tl", keys=["head"]) == {"head": {1: None}}


def test_the_objects_of_a_torch7_file_are_kept_by_converting():
    Path("a.t7").write_bytes(t7(Instance("nn.Linear", {"size": 3})))
    assert main(["convert", "a.t7", "a.tl"]) == 0
    assert repr(tl.load("a.tl")) == "Record('nn.Linear', {'size': 3.0})"
