"""URLs of fsspec's own file systems. tests/object_store has a real S3 server."""

import gzip
import json
import os
import traceback

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from support import assert_same, assert_same_tree, random_index, run_python

import tensorlib as tl
from tensorlib.cli import main

A = np.arange(600_000, dtype=np.float32).reshape(200, 30, 100)
TENSORS = {"a": A, "turned": A[:5].T, "small": np.arange(3), "none": np.zeros((0, 2))}


@pytest.fixture
def memory():
    system = fsspec.filesystem("memory")
    system.store.clear()  # all tests in a process share it
    system.pseudo_dirs[:] = [""]
    yield system
    system.store.clear()


@pytest.mark.parametrize(
    ("suffix", "compression"),
    [("tl", None), ("tl", "zstd"), ("safetensors", None), ("pt", None), ("npz", "deflate")],
)
def test_every_format_loads_and_slices(rng, memory, suffix, compression):
    url = f"memory://folder/file.{suffix}"
    tl.save(TENSORS, url, compression=compression)
    assert memory.find("/") == [f"/folder/file.{suffix}"]
    assert_same_tree(dict(sorted(tl.load(url).items())), dict(sorted(TENSORS.items())))
    assert_same(tl.load(url, keys=["small"])["small"], TENSORS["small"])
    with tl.open(url) as f:
        for _ in range(40):
            index = random_index(rng, A.shape)
            assert_same(f["a"][index], A[index])
    assert main(["verify", url]) == main(["convert", url, "memory://other.npz"]) == 0
    assert_same(tl.load("memory://other.npz")["a"], A)


@pytest.mark.parametrize("suffix", ["tl", "safetensors", "pt", "npz"])
def test_a_file_is_converted_in_place(memory, suffix):
    url = f"memory://file.{suffix}"
    tl.save({"a": A}, url, compression="deflate" if suffix == "npz" else None)
    assert main(["convert", url, url]) == 0
    assert_same(tl.load(url)["a"], A)


def test_a_file_larger_than_what_is_fetched_at_once(memory):
    a = np.arange(20_000_000, dtype=np.int32)
    for compression in (None, "zstd"):
        tl.save([a, a[::-1]], "memory://large.tl", compression=compression)
        assert_same_tree(tl.load("memory://large.tl"), [a, a[::-1]])


def test_shards_are_found_beside_their_index(memory):
    tl.save({"a": A}, "memory://model/one.safetensors")
    for name in ("one", "two"):
        index = json.dumps({"weight_map": {"a": f"{name}.safetensors"}})
        memory.pipe_file(f"/model/{name}.index.json", index.encode())
    assert_same(tl.load("memory://model/one.index.json")["a"], A)
    with pytest.raises(tl.FormatError, match="'two.safetensors': it is missing"):
        tl.load("memory://model/two.index.json")


def test_csv_and_file_urls(memory):
    memory.pipe_file("/table.csv.gz", gzip.compress(b"a;b\n" + b"1,5;2\n" * 99_999))
    assert tl.read_csv("memory://table.csv.gz").sum(0).tolist() == [149_998.5, 199_998]
    assert tl.sniff_csv("memory://table.csv.gz").names == ["a", "b"]
    tl.save(A, f"file://{os.getcwd()}/a.tl")
    assert_same(tl.load(f"file://{os.getcwd()}/a.tl", mmap=True), A)


def test_a_path_that_holds_a_url_is_a_path_and_needs_no_fsspec():
    os.makedirs("runs/memory:")
    code = """
        tl.save(7, "runs/memory://a.tl")
        print(tl.load("runs/memory://a.tl"), "fsspec" in sys.modules)
    """
    assert run_python(code).split() == ["7", "False"]


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_damage_is_named(memory, compression):
    data = bytearray(tl.dumps({"a": A}, compression=compression))
    data[len(data) // 2] ^= 1
    memory.pipe_file("/bad.tl", bytes(data))
    with pytest.raises(tl.FormatError, match=r"memory://bad.tl: checksum mismatch in \['a'\]"):
        tl.load("memory://bad.tl")


def test_a_file_replaced_during_a_load_is_refused(memory, monkeypatch):
    tl.save(A, "memory://a.npy")
    read = MemoryFileSystem.cat_file

    def replacing(self, path, *args, **options):
        memory.pipe_file(path, tl.dumps(-A, format="npy"))
        return read(self, path, *args, **options)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", replacing)
    with pytest.raises(tl.FormatError, match="has changed"):
        tl.load("memory://a.npy")


@pytest.mark.parametrize(
    "url", ["memory://w*.tl", "memory://run[1]/w.tl", "filecache::memory://w.tl"]
)
def test_a_second_save_replaces_the_first_whatever_the_name(memory, url):
    for value in ("first", "the second"):
        tl.save(value, url)
        assert (tl.load(url), len(memory.find("/"))) == (value, 1)


def test_a_failed_save_leaves_the_old_file_and_no_other(memory, monkeypatch):
    tl.save("old", "memory://a.tl")
    monkeypatch.setattr(MemoryFileSystem, "cp_file", lambda *_: 1 / 0)
    with pytest.raises(OSError, match="ZeroDivisionError.*memory://a.tl"):
        tl.save("new", "memory://a.tl")
    assert (tl.load("memory://a.tl"), memory.find("/")) == ("old", ["/a.tl"])


@pytest.mark.parametrize("kind", [PermissionError, FileNotFoundError, RuntimeError, ImportError])
def test_credentials_stay_out_of_messages(kind):
    class Indiscreet(fsspec.AbstractFileSystem):
        def info(self, path, **options):
            raise kind(f"no access to {url} or {path} with {self.storage_options}")

        _open = info

    fsspec.register_implementation("indiscreet", Indiscreet, clobber=True)
    url = "indiscreet://someone:p4ss/w rd@host/a.tl?signature=s1gnature"
    options = {"storage_options": {"nested": {"token": "t0ken"}}}
    for attempt in (tl.load, tl.open, tl.read_csv, lambda url, **o: tl.save(1, url, **o)):
        with pytest.raises((OSError, ImportError), match="indiscreet://host/a.tl") as caught:
            attempt(url, **options)
        shown = "".join(traceback.format_exception(caught.value))
        assert not [word for word in ("p4ss", "w rd", "s1gnature", "t0ken") if word in shown]


def test_what_a_url_cannot_do_is_refused(memory):
    tl.save(A, "memory://a.tl")
    with pytest.raises(ValueError, match="cannot map memory://a.tl"):
        tl.load("memory://a.tl", mmap=True)
    with pytest.raises(ValueError, match="storage_options is for URLs"):
        tl.save(A, "a.tl", storage_options={"key": "value"})
    memory.mkdir("/folder")
    with pytest.raises(IsADirectoryError):
        tl.save(A, "memory://folder")
    with pytest.raises(OSError, match="Protocol not known"):
        tl.load("unheard-of://a.tl")


@pytest.mark.parametrize(
    ("absent", "statement", "advice"),
    [
        ("fsspec", "tl.load('memory://a.tl')", "pip install fsspec"),
        ("s3fs", "tl.save(1, 's3://bucket/a.tl')", "Install s3fs"),
        ("dask", "import tensorlib.dask", "pip install 'dask[array]'"),
    ],
)
def test_a_missing_library_is_named(absent, statement, advice):
    code = f"""
        assert not {{"fsspec", "dask"}} & sys.modules.keys()
        sys.modules[{absent!r}] = None
        try:
            {statement}
        except ImportError as error:
            print(error)
    """
    assert advice in run_python(code)
