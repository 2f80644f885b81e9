"""A list of files, opened as one."""

import io
import os
import pickle
import shutil
import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from dcp_folders import by_rows, write_as_pytorch

import tensorlib as tl

KINDS = ["tl", "zstd", "npz", "deflate", "odd", "safetensors", "pt", "stream", "shards", "dcp"]


def write(tree, name, kind="tl"):
    """Returns what to open."""
    if kind == "stream":
        return io.BytesIO(tl.dumps(tree))
    if kind == "dcp":
        write_as_pytorch(Path(name), {key: by_rows(array) for key, array in tree.items()})
    elif kind == "shards":
        name += ".safetensors.index.json"
        tl.save(tree, name, max_shard_size=100)
    elif kind in ("deflate", "odd"):
        if kind == "odd":
            tree = {"x": np.asfortranarray(tree["x"]), "y": tree["y"].astype(">i8")}
        with open(name, "wb") as file:
            (np.savez if kind == "odd" else np.savez_compressed)(file, **tree)
    else:
        tl.save(tree, name, **{"compression" if kind == "zstd" else "format": kind})
    return name


def dataset(counts, kinds=("tl",), trailing=(3,)):
    """The files, and the arrays that they hold together."""
    y = np.arange(sum(counts))
    x = np.random.default_rng(0).random((len(y), *trailing), np.float32)
    files, start = [], 0
    for at, count in enumerate(counts):
        tree = {"x": x[start : start + count], "y": y[start : start + count]}
        files.append(write(tree, f"part{at}", kinds[at % len(kinds)]))
        start += count
    return files, {"x": x, "y": y}


def assert_same(found, expected):
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_files_reads_as_their_concatenation(seed):
    rng = np.random.default_rng(seed)
    counts = [*rng.choice([0, 1, 2, 30, 3000], rng.integers(1, 12)).tolist(), 1, 0]
    kinds = rng.permutation(KINDS).tolist() if seed % 4 else ["tl"]
    files, arrays = dataset(counts, kinds, [(), (3,), (2, 5)][seed % 3])
    with tl.open(files) as f:
        for key, array in arrays.items():
            lazy, n = f[key], len(array)
            assert (lazy.shape, lazy.dtype) == (array.shape, array.dtype)
            assert_same(lazy, array)
            for _ in range(4):
                a, b = sorted(rng.integers(0, n + 1, 2))
                rows = rng.integers(-n, n, 20)
                for index in (slice(a, b), slice(b, a, -7), rows, int(rows[0])):
                    assert_same(lazy[index], array[index])
                    if array.ndim > 1:
                        assert_same(lazy[index, ..., ::-2], array[index, ..., ::-2])
                starts, stops = np.sort(rng.integers(0, n + 1, (2, 5)), axis=0)
                ranges = [array[a:b] for a, b in zip(starts, stops, strict=True)]
                assert_same(
                    lazy.read_ranges(starts, stops, dtype="f8"), np.concatenate(ranges, dtype="f8")
                )
            assert_same(lazy.read(out=np.empty(array.shape[::-1], array.dtype).T), array)
        for name in ("all.tl", "all.npz"):
            tl.save(f, name)
            assert_same(tl.load(name)["x"], arrays["x"])


def test_a_large_part_among_small_ones():
    files, arrays = dataset([5, 5, 600_000, 5, 5], ["tl", "npz", "tl"], (8,))
    tl.save(tl.open(files), "all.tl")
    assert_same(tl.load("all.tl")["x"], arrays["x"])


Pair = namedtuple("Pair", ["left", "right"])


def test_nested_trees_keep_what_is_the_same_in_all():
    for n, name in enumerate("ab", 1):
        t = tl.full((n, 2), n)
        tree = {"deep": [{"t": t}, (t, "text")], "pair": Pair(t + 1, 5), np.int64(4): t[:, 0]}
        tree |= {"scale": tl.tensor(0.5), "nan": float("nan"), "path": Path("p"), "ids": {1, 2}}
        tl.save(dict(list(tree.items())[:: 3 - 2 * n]), name, metadata={"v": "1", "part": name})
    with tl.open((Path("a"), "b")) as f:
        assert (f.format, f.metadata) == ("tl", {"v": "1"})
        assert f["deep"][0]["t"][:, 0].tolist() == f[4][:].tolist() == [1, 2, 2]
        assert (f["deep"][1][1], f["scale"][()], f["path"]) == ("text", 0.5, Path("p"))
        assert "2 files" in repr(f)
    loaded = tl.load(["a", "b"], classes=[Pair])
    assert loaded["pair"].left.tolist() == [[2, 2], [3, 3], [3, 3]]
    assert loaded["deep"][0]["t"] is loaded["deep"][1][0]


def test_bare_tensors_and_no_rows_at_all():
    np.save("a.npy", np.zeros((0, 2)))
    tl.save(np.ones((1, 2)), "b.tl")
    with tl.open(["a.npy", "b.tl", "b.tl"]) as f:
        assert (f.format, f[:].tolist()) == ("mixed", [[1, 1], [1, 1]])
    assert_same(tl.open(["a.npy", "a.npy"]).root, np.zeros((0, 2)))


def test_load_takes_its_options():
    files, arrays = dataset([4, 0, 3], ["tl", "pt", "deflate"])
    assert list(tl.load(files, keys=["y"])) == ["y"]
    assert_same(tl.load(files, dtype="f8", framework="numpy")["x"], arrays["x"].astype("f8"))
    into = {"x": np.empty((3, 7), "f4").T, "y": np.empty(7, "i4")}
    tl.load(files, into=into)
    assert_same(into["x"], arrays["x"])
    with pytest.raises(ValueError, match="cannot be mapped"):
        tl.load(files, mmap=True)


def test_batches_cover_every_file():
    files, arrays = dataset([40, 0, 25, 9], ["tl", "safetensors", "zstd"])
    batches = list(tl.batches(tl.open(files), 16, shuffle=True, seed=0))
    x, y = (np.concatenate([batch[key] for batch in batches]) for key in "xy")
    assert sorted(y) == list(range(74))
    assert_same(x, arrays["x"][y])


X = np.zeros((2, 3), "f4")


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"t": {}}, r"\['t'\]\['x'\] is missing"),
        ({"z": X}, r"\['z'\] is there"),
        ({"t": {"x": X.astype("f8")}}, r"\['t'\]\['x'\] has dtype float64.* float32"),
        ({"t": {"x": X[:0, :2]}}, r"\['t'\]\['x'\] has shape \(0, 2\).* \(2, 3\)"),
        ({"t": {"x": X[0]}}, r"\['t'\]\['x'\] has shape"),
        ({"t": [X]}, r"\['t'\] is a list.* a dict"),
        ({"v": [tl.tensor(1)]}, r"\['v'\]\[0\] has shape \(\)"),
        ({"v": []}, r"\['v'\] has 0 items"),
        ({"n": 2}, r"\['n'\] is 2, but in good it is 1"),
        ({"n": X}, r"\['n'\] is a tensor"),
        ({"s": tl.tensor(2)}, r"\['s'\] has one value"),
        ({"s": tl.tensor([1])}, r"\['s'\] has dtype int64 and shape \(1,\)"),
    ],
)
def test_files_that_disagree_are_refused_by_name(change, text):
    tree = {"t": {"x": X}, "v": [tl.arange(2)], "n": 1, "s": tl.tensor(1)}
    files = [write(tree, "good"), "good", write(tree | change, "bad")]
    with pytest.raises(ValueError, match=f"^bad: {text}"):
        tl.open(files)


def test_bad_lists_are_refused():
    write({"x": X}, "a")
    for unordered in ({"a"}, Path().glob("*")):
        with pytest.raises(TypeError, match="sorted"):
            tl.open(unordered)
    with pytest.raises(ValueError, match="empty"):
        tl.open([])
    with pytest.raises(TypeError, match="not list"):
        tl.open(["a", ["a"]])
    with pytest.raises(FileNotFoundError, match="gone"):
        tl.open(["a", "gone"])
    with pytest.raises(ValueError, match="storage_options"):
        tl.open(["a"], storage_options={"anon": True})


def test_trees_without_end_are_refused():
    cycle, wide = [], [1]
    cycle.append(cycle)
    for _ in range(40):
        wide = [wide] * 50
    for tree, text in [(cycle, "holds itself"), (wide, "repeats")]:
        Path("a.pkl").write_bytes(pickle.dumps(tree))
        with pytest.raises(tl.FormatError, match=f"a.pkl: .*{text}"):
            tl.open(["a.pkl"])


@pytest.mark.parametrize("kind", ["tl", "zstd", "npz", "deflate"])
def test_damage_is_named_by_file_and_key(kind):
    files, _ = dataset([2000] * 3, [kind])
    data = bytearray(Path("part1").read_bytes())
    data[5000] ^= 1
    Path("part1").write_bytes(data)
    f = tl.open(files)
    for read in (f["x"].read, lambda: tl.load(files), lambda: tl.save(f, "all.tl")):
        with pytest.raises(tl.FormatError, match=r"part1: .*\['x'\]"):
            read()
    if kind != "npz":
        with pytest.raises(tl.FormatError, match=r"part1: .*\['x'\]"):
            f["x"][[0, 2400, 5000]]
    assert f["x"][[0, 5000]].shape == (2, 3)
    assert not os.path.exists("all.tl")


def overwrite_and_keep_the_time(name):
    before = os.stat(name)
    while os.stat(name).st_ctime_ns == before.st_ctime_ns:
        Path(name).write_bytes(Path("part0").read_bytes())
        os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "replaced": lambda name: os.replace(shutil.copy2("part0", "new"), name),
    "overwritten": overwrite_and_keep_the_time,
    "truncated": lambda name: os.truncate(name, 40),
    "removed": os.unlink,
    "a pipe": lambda name: (os.unlink(name), os.mkfifo(name)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", ["tl", "zstd", "safetensors", "deflate"])
def test_a_file_that_changes_is_never_mixed_in(kind, change):
    files, _ = dataset([5] * 3, [kind])
    lazy = tl.open(files)["y"]
    message = pickle.dumps(lazy)
    CHANGES[change]("part1")
    for index in (..., 7, [0, 7, 14]):
        with pytest.raises(tl.FormatError, match=r"part1: the file has .* since it was opened"):
            lazy[index]
    assert lazy[[0, 14]].tolist() == [0, 14]
    if change != "a pipe":
        with pytest.raises((tl.FormatError, FileNotFoundError), match="part1"):
            pickle.loads(message)


def test_pickles_are_small_and_survive_a_change_of_folder():
    files, arrays = dataset([1000] * 40, ["tl", "pt"])
    f = tl.open(files)
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    message = pickle.dumps((f, f["x"], f["y"]))
    assert len(message) < 1000
    reader, x, _ = pickle.loads(message)
    for lazy in (f["x"], reader["x"], x):
        assert_same(lazy[::777], arrays["x"][::777])
    with pytest.raises(TypeError, match="no path"):
        pickle.dumps(tl.open([io.BytesIO(tl.dumps(X))]))


def test_use_after_close_is_refused():
    with tl.open(dataset([2, 2])[0]) as f:
        lazy = f["x"]
    for use in (lazy.read, lambda: lazy.take([]), lambda: pickle.dumps(lazy)):
        with pytest.raises(ValueError, match="closed"):
            use()


def test_threads_share_a_reader():
    files, arrays = dataset([500] * 12, ["tl", "deflate", "zstd"])
    lazy, rows = tl.open(files)["x"], np.random.default_rng(0).integers(0, 6000, (16, 40))
    with ThreadPoolExecutor(4) as pool:
        assert_same(np.stack(list(pool.map(lazy.take, rows))), arrays["x"][rows])


def test_more_files_than_descriptors_also_in_a_forked_child():
    files, _ = dataset([2] * 180, ["tl", "safetensors", "deflate", "pt", "shards", "dcp"])
    code = """if True:
        import os, resource, sys, tensorlib as tl
        resource.setrlimit(resource.RLIMIT_NOFILE, (28, 28))
        y = tl.open(sys.argv[1:])["y"]
        child = os.fork()
        assert y[::-1].tolist() == list(range(360))[::-1] == y.read().tolist()[::-1]
        sys.exit(child and os.waitpid(child, 0)[1] != 0)
    """
    subprocess.run([sys.executable, "-c", code, *files], check=True)


@pytest.mark.parametrize("seed", range(6))
def test_ragged_rows_are_joined(seed):
    rng, rows, files = np.random.default_rng(seed), [], []
    for at, count in enumerate(rng.choice([0, 0, 1, 40], 6)):
        lengths = rng.integers(0, 9 if at % 3 else 1, count)
        values, offsets = rng.random((lengths.sum(), 2)), np.cumsum([0, *lengths])
        rows += np.split(values, offsets)[1:-1]
        files.append(write({"r": tl.Ragged(values, offsets)}, f"{at}", ["tl", "zstd"][at % 2]))
    f, rows = tl.open(files), [row.tolist() for row in rows]
    picked = rng.permutation(len(rows))[:20]
    assert pickle.loads(pickle.dumps(f["r"]))[picked].tolist() == [rows[i] for i in picked]
    assert f["r"][1:-1].tolist() == rows[1:-1]
    tl.save(f, "all.tl")
    for whole in (f["r"].read(), tl.load(files)["r"], tl.load("all.tl")["r"]):
        assert whole.tolist() == rows
    assert [row for batch in tl.batches(f, 7) for row in batch["r"].tolist()] == rows


@pytest.mark.parametrize("offsets", [[1, 2, 3], [0, 1, 2], [0, 4, 3], [0, -1, 3], [0], [[0, 3]]])
def test_offsets_never_reach_into_another_file(offsets):
    good = write({"r": tl.ragged([[1, 2], [3]])}, "good")
    fields = {"values": tl.arange(3), "offsets": tl.tensor(offsets)}
    bad = write({"r": tl.Record("tensorlib.Ragged", fields)}, "bad")
    with pytest.raises(tl.FormatError, match=r"bad: .*\['r'\].* damaged"):
        tl.open([good, bad, good])["r"][[2]]
