"""Plain pickles, and NumPy's arrays of strings and objects. NumPy is the oracle."""

import io
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from every_way import assert_not_held, assert_reads_as, assert_refused
from foreign_files import (
    Call,
    Storage,
    legacy_pt,
    npy,
    npy_with_header,
    npz,
    pickled,
    pt,
    python2_pickle,
    view,
    zipped,
)
from support import ML_DTYPES, assert_same, assert_same_tree

import tensorlib as tl
from tensorlib.cli import main

A = np.arange(200, 206, dtype="u1").reshape(2, 3)
BATCH = {"label": "batch 1", "labels": [3, 1], "data": A, "mean": np.ones((3, 2)).T, "z": A * 0}
PROTOCOLS = range(6)


def objects(*items):
    array = np.empty(len(items), object)
    for at, item in enumerate(items):
        array[at] = item
    return array


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_pickle_of_arrays_gives_its_tree(protocol):
    for tree in (BATCH, A, [A, 1.5], {1: {"a": A.astype(ML_DTYPES[-1])}}):
        assert_reads_as(pickle.dumps(tree, protocol), tree)
    for tree in ((A, A), (1, A), ("x", A), ((A,), [A]), {}, [], tl.asarray(A)):
        Path("a.pkl").write_bytes(pickle.dumps(tree, protocol))
        assert_same_tree(tl.load("a.pkl"), tree)


@pytest.mark.parametrize("protocol", range(3))
def test_a_pickle_from_python_2_gives_its_tree(protocol):
    assert_reads_as(python2_pickle(BATCH, protocol), BATCH)


def test_pickles_follow_each_other_in_a_file():
    file = io.BytesIO(pickle.dumps(2) + pickle.dumps(A))
    assert_same_tree([tl.load(file), tl.load(file)], [2, A])
    assert_refused(pickle.dumps(A) + b"?", "1 stray bytes")


def test_pytorchs_tensors_in_a_plain_pickle_are_read():
    storage = Call("torch.storage._load_from_bytes", (legacy_pt(Storage(A.ravel())),))
    assert_reads_as(pickled({"a": view(storage, 0, (3, 2), (1, 3))}), {"a": A.T})


def test_a_dict_given_to_np_save_comes_back():
    assert_reads_as(npy(np.array(BATCH)), BATCH)
    file = io.BytesIO(npy(np.array(BATCH)) + npy(np.array(["a"])) + npy(A))
    assert_same_tree([tl.load(file) for _ in range(3)], [BATCH, ["a"], A])


def everywhere(array):
    """Files that hold ``{"a": array}``."""
    yield from (npz({"a": array}, save) for save in (np.savez, np.savez_compressed))
    yield from (pickle.dumps({"a": array}, protocol) for protocol in PROTOCOLS)
    yield pt({"a": array})


GRID = objects(*(np.arange(n) for n in range(6))).reshape(2, 3)
WORDS = np.array([["a", "", "naïve"], ["\U0001f600", "b\0c", "\udc80"]])
CUBE = np.arange(24).astype("U2").reshape(2, 3, 4)
AS_LISTS = [GRID, GRID.T, GRID[:, :0], objects("a", None, {"b": A}), np.array(None), np.array("a")]
AS_LISTS += [WORDS, WORDS.T, WORDS.astype(">U5"), WORDS[:0], WORDS[:, :0], CUBE.transpose(1, 0, 2)]
AS_LISTS += [np.array([b"a", b"\xff"]), np.array(["a", "é"], np.dtypes.StringDType())]


@pytest.mark.filterwarnings("ignore:Custom dtypes are saved")
@pytest.mark.parametrize("array", AS_LISTS, ids=lambda a: f"{a.dtype} {a.shape}")
def test_arrays_of_strings_and_objects_are_nested_lists(array):
    assert_same_tree(tl.loads(npy(array)), array.tolist())
    for data in everywhere(array):
        assert_same_tree(tl.loads(data), {"a": array.tolist()})


def test_byte_strings_that_are_text_are_str():
    for data in everywhere(np.array([b"cat", "é".encode()])):
        assert tl.loads(data) == {"a": ["cat", "é"]}


def test_labels_and_masks_that_compress_well_are_read():
    labels, masks = np.full(30_000, "cat", "U40"), objects(*np.zeros((1000, 4000), "u1"))
    loaded = tl.loads(npz({"labels": labels, "masks": masks}, np.savez_compressed))
    assert loaded["labels"] == labels.tolist()
    assert_same(tl.stack(loaded["masks"]), np.zeros((1000, 4000), "u1"))


def test_a_deflated_array_of_objects_from_an_old_numpy_is_read():
    mask = np.zeros(3_000_000, "u1")
    member = npy(objects(None))[:128] + pickle.dumps(objects(mask), 2)
    assert_same_tree(tl.loads(zipped({"a.npy": member}, 8)), {"a": [mask]})


def test_lists_past_the_limit_spoil_only_their_own_member():
    empty = npy_with_header(str({"descr": "<U1", "fortran_order": False, "shape": (10**9, 0)}))
    assert_not_held(empty, "strings past this file's limit of 64 MiB")
    nones = npy(np.array([None]))[:128] + b"\x80\2(" + b"N" * 5_000_000 + b"l."
    for kind, member in [("strings", empty), ("objects", nones)]:
        data = zipped({"many.npy": member, "a.npy": npy(A)}, 8)
        assert_not_held(data, rf"\['many'\] has {kind} past")
        assert_same(tl.loads(data, keys=["a"])["a"], A)
    assert_refused(pickle.dumps(np.empty((10**9, 0), object)), "expands too much")


def test_damage_to_strings_and_objects_is_found():
    for array in (np.array([b"hello"]), objects("hello")):
        assert_refused(npz({"a": array}).replace(b"hello", b"jello"), "'a.npy': checksum mismatch")
    assert_refused(npy(np.array(["a"]))[:-1] + b"\1", "character that Unicode lacks")


def test_a_hostile_pickle_runs_nothing():
    calls = [Call("os.mkdir", ("made",)), Call("this.s"), Call("builtins.exec", ("1 / 0",))]
    hostile = pickled(calls)
    in_array = npy(np.array([None]))[:128] + hostile
    in_storage = pickled(Call("torch.storage._load_from_bytes", (legacy_pt(calls),)))
    found = [tl.loads(data) for data in (hostile, pickled(calls, 0), in_array, in_storage)]
    for records in (*found, tl.loads(zipped({"a.npy": in_array}))["a"]):
        assert [record.type_name for record in records] == [call.name for call in calls]
    assert not Path("made").exists()
    assert "this" not in sys.modules


def test_what_only_looks_like_a_pickle_is_named():
    legacy = legacy_pt(1)
    assert_refused(legacy[:5] + b"?" + legacy[6:], "signature of PyTorch's legacy layout")
    assert_refused(pickled(Storage(A.ravel())), "only the pickle of a PyTorch file")
    assert_refused(pickled(Call("joblib.numpy_pickle.NumpyArrayWrapper", (), {})), "joblib.dump")
    assert_refused(b"col\nabc\n1,2\n", "use read_csv")


def test_a_pickle_is_converted_but_not_over_itself(capsys):
    Path("a.pkl").write_bytes(pickle.dumps(BATCH))
    Path("a.npz").write_bytes(npz({"a": WORDS}))
    assert main(["convert", "a.pkl", "a.tl"]) == 0
    assert_same_tree(tl.load("a.tl"), BATCH)
    for name in ("a.pkl", "a.npz"):
        assert main(["convert", name, name, "--format", "tl"]) != 0
        assert "would lose the type of a NumPy array" in capsys.readouterr().err
