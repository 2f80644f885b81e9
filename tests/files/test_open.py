"""tl.open, lazy tensors, and the options of load."""

import gc
import io
import multiprocessing
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import (
    DTYPES,
    MIB,
    assert_same,
    assert_same_tree,
    random_array,
    random_index,
    random_shape,
    run_python,
)

import tensorlib as tl
from tensorlib.io import slices

CODECS = pytest.mark.parametrize("compression", [None, "zstd"])
ROWS = np.arange(2000 * 512, dtype="i4").reshape(2000, 512)


def opened(obj, **options):
    tl.save(obj, "a.tl", **options)
    return tl.open("a.tl")


def flip_bit(position):
    data = bytearray(Path("a.tl").read_bytes())
    data[position] ^= 1
    Path("a.tl").write_bytes(data)


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@CODECS
@pytest.mark.parametrize("tight", [False, True])
def test_any_index_reads_what_numpy_takes(rng, compression, tight, monkeypatch):
    if tight:
        monkeypatch.setattr(slices, "_MAX_RUNS", 8)
    shapes = [random_shape(rng) for _ in range(30)] + [(5, 3, 9001), (20_011,), (37, 2, 700)]
    for shape in shapes:
        a = random_array(rng, shape, rng.choice(DTYPES) if len(shape) > 3 else "f8")
        with opened([tl.ones(1, "u1"), a], compression=compression) as f:
            w = f[1]
            assert (w.shape, w.dtype, w.ndim, w.nbytes) == (a.shape, a.dtype, a.ndim, a.nbytes)
            for _ in range(15):
                index = random_index(rng, shape)
                assert_same(w[index], a[index])
                if shape and shape[0]:
                    rows = [rng.randrange(-shape[0], shape[0]) for _ in range(rng.randrange(9))]
                    index = (rows, *random_index(rng, shape[1:]))
                    assert_same(w[index], a[index])


def test_rows_may_be_a_mask_a_tensor_or_a_matrix():
    with opened(ROWS) as f:
        for index in (np.arange(2000) % 7 == 0, np.array([[5, 1], [5, 0]], "u1"), np.int64(3)):
            assert_same(f[index], ROWS[index])
            assert_same(f[tl.tensor(index), 7], ROWS[index, 7])
        assert_same(f[:: 10**30, -1 :: -(10**30)], ROWS[:1, -1:])
        assert_same(tl.asarray(f.root), ROWS)


@pytest.mark.parametrize(
    ("index", "words"),
    [
        (2000, "index 2000 is out of bounds for axis 0 with size 2000"),
        ([0, -2001], "index -2001 is out of bounds for axis 0 with size 2000"),
        (np.array([2**64 - 1], "u8"), "out of bounds"),
        ([0.5], "integers"),
        ([True], "mask"),
        ((0, 0, 0), "too many"),
        ((0, [1]), "only the first"),
        ("name", "str"),
    ],
)
def test_a_bad_index_is_named(index, words):
    with opened(ROWS) as f, pytest.raises(IndexError, match=words):
        f[index]


@CODECS
def test_a_slice_reads_only_the_blocks_it_touches(compression):
    a = np.random.default_rng(0).integers(0, 256, (32, MIB), "u1")
    block = 1 << (18 if compression else 14)
    with opened(a, compression=compression) as f:
        f[0, 0]
        for index, blocks in [(np.s_[5, :9], 1), (np.s_[::8, 3], 4), (([9, 2, 9], 7), 2)]:
            before = bytes_read()
            assert_same(f[index], a[index])
            assert blocks * block <= bytes_read() - before < blocks * block + 2000


def test_neighbouring_rows_are_merged_into_one_read():
    def read_calls():
        return int(Path("/proc/self/io").read_text().split()[5])

    with opened(ROWS) as f:
        before = read_calls()
        f[np.random.default_rng(0).permutation(100)]
        assert read_calls() - before < 8


@CODECS
def test_damage_stops_only_the_reads_that_touch_it(compression):
    noise = np.random.default_rng(0).integers(0, 256, (8, MIB // 2), "u1")
    tl.save({"bad": noise, "good": ROWS}, "a.tl", compression=compression)
    flip_bit(64 + 3 * MIB // 2 + 5)
    with tl.open("a.tl") as f:
        assert_same(f["good"][:], ROWS)
        assert_same(f["bad"][[2, 4]], noise[[2, 4]])
        with pytest.raises(tl.FormatError, match=r"a.tl: checksum mismatch in \['bad'\]"):
            f["bad"][3, 0]
    assert_same_tree(tl.load("a.tl", keys=["good"]), {"good": ROWS})


@CODECS
def test_read_fills_the_users_tensor_or_array(compression):
    with opened(ROWS, compression=compression) as f:
        for out in (tl.empty(2000, 512, "i4"), np.empty((512, 2000), "i4").T, tl.empty(0, "i4")):
            assert f.root.read(out=out) is out
            assert_same(tl.asarray(out), ROWS)
        for out, error in [
            (np.zeros((2000, 512), "f4"), TypeError),
            (np.zeros((512, 2000), "i4"), ValueError),
            (np.broadcast_to(np.int32(0), (2000, 512)), ValueError),
        ]:
            with pytest.raises(error, match="out"):
                f.root.read(out)
            assert not out.any()


def test_the_tree_is_browsed_like_the_saved_one():
    config = {"lr": 0.1, "sizes": [1, (2,)]}
    tree = {"config": config, 7: {"layers": [{"w": tl.full(2, n)} for n in range(20)]}, "é": 1}
    with opened(tree, metadata={"run": "a"}) as f:
        assert (f.format, f.metadata, len(f), list(f)) == ("tl", {"run": "a"}, 3, list(tree))
        assert_same_tree(f["config"], config)
        assert ("é" in f, "nothing" in f, f.root.get(8)) == (True, False, None)
        assert [layer["w"][0].item() for layer in f[7]["layers"]] == list(range(20))
        assert f[7]["layers"][-2:][0]["w"].read().tolist() == [18, 18]
        with pytest.raises(KeyError):
            f["nothing"]


def test_a_lazy_tensor_answers_as_a_tensor_does():
    with opened([tl.zeros(1), tl.tensor(1), tl.arange(2), ["names"]]) as f:
        assert (bool(f[0]), bool(f[1]), [int(x) for x in f[2]]) == (False, True, [0, 1])
        assert ((f[2] == f[2].read()).tolist(), (f[2] != 1).tolist()) == (
            [True, True],
            [True, False],
        )
        assert f[3] is f[3]  # not decoded again on each access
        with pytest.raises(TypeError, match="0-d"):
            list(f[1])
        with pytest.raises(ValueError, match="broadcast"):
            f[2].read(tl.zeros(1, "i8").as_strided((2,), (0,)))


def test_every_object_in_a_stream_can_be_mapped():
    objects = [{"k" * n: tl.arange(n + 1.0)} for n in range(10)]
    Path("a.tl").write_bytes(b"".join(map(tl.dumps, objects)))
    with open("a.tl", "rb") as file:
        assert_same_tree([tl.load(file, mmap=True) for _ in objects], objects)


def test_opening_builds_no_object_per_tensor():

    tl.save({"model": {f"t{i}": tl.full(1, i) for i in range(20_000)}}, "a.tl")
    gc.collect()
    before = sys.getallocatedblocks()
    with tl.open("a.tl") as f:
        assert f["model"]["t19999"][0] == 19_999
        assert sys.getallocatedblocks() - before < 1000


def test_use_after_close_is_refused():
    with opened({"a": [ROWS]}) as f:
        inner, w = f["a"], f["a"][0]
    for use in (lambda: w[0], lambda: w[:0], w.read, lambda: f["a"], lambda: inner[0], f.__len__):
        with pytest.raises(ValueError, match="closed"):
            use()
    f.close()


def test_a_reader_outlives_the_file_object_it_came_from():
    data = tl.dumps(1) + tl.dumps(ROWS)
    Path("a.tl").write_bytes(data)
    for source in (open("a.tl", "rb"), io.BytesIO(data), io.BufferedReader(io.BytesIO(data))):  # noqa: SIM115
        with source:
            tl.load(source)
            f = tl.open(source)
        assert_same(f[-1], ROWS[-1])
        with pytest.raises(TypeError, match="no path"):
            pickle.dumps(f)


@CODECS
def test_threads_share_a_reader_and_closing_it_never_gives_wrong_values(compression):
    f = opened(ROWS, compression=compression)
    w = f.root

    def read(row):
        if row == 150:
            f.close()
        try:
            return np.array_equal(w[row::300], ROWS[row::300])
        except ValueError as error:
            return str(error)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(read, range(300))) == {True, "a.tl is closed"}


inherited = []


def sum_of_inherited(row):
    return int(inherited[0][row::7].numpy().sum())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@CODECS
def test_forked_children_share_a_reader(compression):
    with opened(ROWS, compression=compression) as f:
        inherited[:] = [f.root]
        sum_of_inherited(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            sums = pool.map_async(sum_of_inherited, range(20), 1).get(60)
    assert sums == [ROWS[row::7].sum() for row in range(20)]


def test_readers_pickle_as_a_reference_and_notice_a_changed_file():
    with opened({"a": {"w": ROWS}}) as f:
        data = pickle.dumps((f, f["a"], f["a"]["w"]))
        assert len(data) < 1000
        os.chdir("..")
        whole, inner, w = pickle.loads(data)
        for copy in (whole["a"]["w"], inner["w"], w):
            assert_same(copy[5], ROWS[5])
        path = Path(whole._handle.name)
        stamp = path.stat().st_mtime_ns
        tl.save({"a": {"w": ROWS + 1}}, path)
        os.utime(path, ns=(stamp, stamp))
        assert_same(w[5], ROWS[5])  # it still has the file that it opened
        with pytest.raises(tl.FormatError, match="has changed"):
            pickle.loads(data)


def test_a_reader_pickles_as_the_file_that_it_opened_after_its_link_has_moved():
    for run in "12":
        os.mkdir(run)
        tl.save(tl.tensor([int(run)]), f"{run}/a.tl")
    os.symlink("1", "latest")
    with tl.open("latest/a.tl") as f:
        os.remove("latest")
        os.symlink("2", "latest")
        os.chdir("2")
        assert pickle.loads(pickle.dumps(f))[0] == 1


def test_load_sends_a_manifest_to_the_function_that_reads_its_shards():
    tl.save({"tree": None}, "a.tl", metadata={"tensorlib.dataset": "1"})
    with pytest.raises(tl.FormatError, match="a.tl: .* Use tensorlib.dask.load"):
        tl.load("a.tl")


@pytest.mark.parametrize("new", [tl.dumps(ROWS + 1), b""], ids=["rewritten", "emptied"])
def test_a_file_changed_in_place_is_noticed(new):
    tl.save(ROWS, "a.tl")
    os.utime("a.tl", (0, 0))
    with tl.open("a.tl") as f:
        Path("a.tl").write_bytes(new)
        with pytest.raises(tl.FormatError, match="has changed"):
            f[0]


@pytest.mark.parametrize("options", [{}, {"mmap": True}, {"framework": "numpy"}])
def test_keys_picks_values_and_keeps_their_ties(options):
    w = tl.arange(100)
    tl.save({"skipped": ROWS, "a": w, 5: {"b": [w, tl.ones(0)]}, "lr": 0.1}, "a.tl")
    before = bytes_read()
    loaded = tl.load("a.tl", keys=iter([5, "lr", "a"]), **options)
    assert bytes_read() - before < 10_000
    assert list(loaded) == [5, "lr", "a"]
    assert loaded["a"] is loaded[5]["b"][0]
    assert type(loaded["a"]) is (np.ndarray if "framework" in options else tl.Tensor)
    assert loaded["a"].tolist() == list(range(100))


def test_a_mapping_is_copy_on_write_and_lives_as_long_as_any_tensor_in_it():
    def is_mapped():
        return os.path.abspath("a.tl") in Path("/proc/self/maps").read_text()

    tl.save([ROWS, tl.ones(3)], "a.tl")
    rows, ones = tl.load("a.tl", mmap=True)
    rows[0] = -1
    assert_same(tl.load("a.tl")[0], ROWS)
    with pytest.raises(BufferError, match="mapped"):
        rows.resize_(2001, 512)
    tl.save(rows, "a.tl")
    assert_same(tl.load("a.tl"), rows)
    view = ones[1:].numpy()
    del rows, ones
    assert is_mapped()
    assert view.tolist() == [1, 1]
    del view
    assert not is_mapped()


def test_a_mapping_holds_no_descriptor():
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        for n in range(200):
            tl.save(tl.full(9, n), f"{n}.tl")
        print(sum(t[0].item() for t in [tl.load(f"{n}.tl", mmap=True) for n in range(200)]))
    """
    assert run_python(code) == "19900"


def test_a_file_larger_than_memory_can_be_mapped():
    huge = tl.ones(1, "u1").expand(2**38)
    builder = tl._core.Builder(None, False)
    builder.add(huge, False)
    builder.place(huge.dtype, huge.shape, huge.nbytes)
    header, index = builder.finish()
    with open("a.tl", "wb") as sparse:
        sparse.write(header)
        sparse.seek(int.from_bytes(header[20:28], "little"))
        sparse.write(index)
    t = tl.load("a.tl", mmap=True)
    os.remove("a.tl")
    t[-1] = 7
    assert t[-2:].tolist() == [0, 7]


def test_what_cannot_be_mapped_says_why():
    tl.save(ROWS, "a.tl", compression="zstd")
    with pytest.raises(ValueError, match="compressed"):
        tl.load("a.tl", mmap=True)
    with pytest.raises(ValueError, match="not a regular file"):
        tl.load(io.BytesIO(tl.dumps(1)), mmap=True)
    Path("a.tl").write_bytes(b"x" + tl.dumps(ROWS))
    with open("a.tl", "rb") as file:
        file.seek(1)
        with pytest.raises(ValueError, match="misaligned"):
            tl.load(file, mmap=True)
