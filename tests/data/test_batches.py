import gc
import itertools
import os
import threading
import time
import traceback
from collections import deque, namedtuple
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from support import MIB, assert_same, resident_bytes, run_python

import tensorlib as tl

FEATURES = np.arange(103 * 4, dtype=np.float32).reshape(103, 4)
LABELS = np.arange(103)


def epoch(batches):
    return [int(row) for batch in batches for row in batch]


@pytest.fixture
def reader():
    tl.save({"x": FEATURES, "y": LABELS}, "data.tl")
    with tl.open("data.tl") as f:
        yield f


@pytest.mark.parametrize("source", ["array", "tensor", "mapped", "lazy"])
@pytest.mark.parametrize("prefetch", [0, 2])
def test_every_source_gives_the_same_batches(reader, source, prefetch):
    x = {
        "array": FEATURES,
        "tensor": tl.tensor(FEATURES.T).T,
        "mapped": tl.load("data.tl", mmap=True)["x"],
        "lazy": reader["x"],
    }[source]
    batches = tl.batches((x, LABELS), 10, shuffle=True, seed=1, prefetch=prefetch)
    kept = list(batches)
    assert [len(y) for _, y in kept] == [10] * 10 + [3]
    assert len(batches) == 11
    for features, labels in kept:
        assert_same(features, FEATURES[labels])
    rows = epoch(y for _, y in kept)
    assert rows == epoch(tl.batches(LABELS, 7, shuffle=True, seed=1))
    assert rows != sorted(rows) == LABELS.tolist()


def test_a_batch_has_the_structure_of_the_data(reader):
    pair = namedtuple("Pair", "x y")
    batch = next(iter(tl.batches({"a": pair(FEATURES, LABELS.tolist()), 2: LABELS}, 2)))
    assert (list(batch), batch["a"].y.tolist(), batch[2].tolist()) == (["a", 2], [0, 1], [0, 1])
    batch = next(iter(tl.batches(reader, 2, framework="numpy")))
    assert (type(batch["x"]), batch["y"].tolist()) == (np.ndarray, [0, 1])
    tl.save((FEATURES, LABELS), "pair.tl")
    with tl.open("pair.tl") as f:
        assert next(iter(tl.batches(f, 2)))[1].tolist() == [0, 1]


def as_lists(batch):
    if isinstance(batch, dict):
        return {key: as_lists(member) for key, member in batch.items()}
    return tuple(map(as_lists, batch)) if isinstance(batch, tuple) else batch.tolist()


@pytest.mark.parametrize("name", ["a.tl", "a.pt"])
@pytest.mark.parametrize("kind", [tuple, list])
def test_what_a_file_nests_stays_nested(name, kind):
    def tree(kind, a):
        return kind([kind([a, a[::-1]]), kind([{"k": kind([kind([a])])}, a])])

    tl.save(tree(kind, LABELS[:2]), name)
    with tl.open(name) as f:
        expected = as_lists(tree(tuple, LABELS[:2]))
        assert [as_lists(batch) for batch in tl.batches(f, 2)] == [expected]
        (batch,) = tl.batches({"whole": f, "parts": (f[0], (f[0][0], f[0][1]))}, 2)
        assert as_lists(batch) == {"whole": expected, "parts": (expected[0], expected[0])}


def test_a_record_stays_a_record(reader):
    batch = next(iter(tl.batches(tl.Record("Data", {"y": reader["y"], "z": (reader["y"],)}), 2)))
    assert (batch.type_name, as_lists(batch)) == ("Data", {"y": [0, 1], "z": ([0, 1],)})


@pytest.mark.parametrize("place", [lambda x: x, lambda x: {"x": x}, lambda x: (LABELS[:2], (x,))])
def test_a_list_of_arrays_is_refused_wherever_it_is(reader, place):
    y = reader["y"]
    lists = [[y, y], [y], [[y], [y]], [(y, y)], [reader, reader], [{"y": y}], deque([y, y])]
    for data in [*lists, [LABELS, LABELS], [tl.tensor(LABELS)] * 2, [LABELS.tolist(), y]]:
        with pytest.raises(TypeError, match=r"could hold rows.*tuple\(\).*concat\(\)"):
            tl.batches(place(data), 2)


def test_numbers_in_a_sequence_or_a_buffer_are_rows():
    columns = ([[0, 1], [2, 3]], list(LABELS[:2]), range(2), b"\0\1", memoryview(FEATURES[:2, :1]))
    (batch,) = tl.batches(columns, 2)
    assert as_lists(batch) == ([[0, 1], [2, 3]], [0, 1], [0, 1], [0, 1], [[0], [4]])


class OnDisk:
    """As strict as h5py about indices. It notes each read's number of rows, and its thread."""

    def __init__(self, values):
        self._values, self.shape, self.dtype, self.reads = values, values.shape, values.dtype, []

    def __getitem__(self, rows):
        assert isinstance(rows, slice) or (np.diff(rows) > 0).all()
        self.reads.append((len(self._values[rows]), threading.current_thread()))
        return self._values[rows]

    def __array__(self, dtype=None, copy=None):
        return self[:]


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shard": (1, 3)}])
def test_another_librarys_array_is_read_by_rows_on_the_callers_thread(reader, options):
    source = OnDisk(FEATURES.copy())
    batches = tl.batches({"a": (source,), "y": reader["y"]}, 10, **options)
    assert source.reads == []
    sizes = []
    for batch in batches:
        assert_same(batch["a"][0], FEATURES[batch["y"]])
        sizes.append(len(batch["a"][0].zero_()))
    assert source.reads == [(size, threading.main_thread()) for size in sizes]
    assert np.array_equal(source, FEATURES)


@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: a.astype(">i8"), OnDisk])
def test_a_mask_is_never_dropped(wrap):
    with pytest.raises(TypeError, match=r"filled\(\)"):
        list(tl.batches({"x": wrap(np.ma.masked_equal(LABELS, 1))}, 10))


def test_an_array_that_has_shrunk_is_an_error():
    source = OnDisk(FEATURES[:5])
    source.shape = FEATURES.shape
    with pytest.raises(ValueError, match=r"10 of its rows came as shape \(5, 4\)"):
        list(tl.batches(source, 10))


@pytest.mark.parametrize(("dtype", "offset"), [("<f4", 0), (">f4", 0), ("<f4", 1)])
def test_a_mapped_array_is_not_copied_whole(dtype, offset):
    mapped = np.memmap("a.bin", dtype, "w+", offset, (1000, 1000))
    mapped[:, 0] = np.arange(1000)
    gc.collect()
    before = tl.memory_stats()["allocated"]
    batches = tl.batches((mapped, np.arange(1000)), 10, shuffle=True)
    for x, rows in batches:
        assert x[:, 0].tolist() == rows.tolist()
        assert tl.memory_stats()["allocated"] - before < mapped.nbytes / 10


def test_a_batch_is_the_users_own():
    data = tl.tensor(LABELS)
    batches = tl.batches(data, 50)
    for batch in batches:
        batch.zero_().resize_(99)
    data.resize_(3)
    assert epoch(batches) == LABELS.tolist()


def test_each_pass_is_a_new_epoch_and_one_can_be_chosen():
    batches = tl.batches(LABELS, 10, shuffle=True, seed=0)
    epochs = [epoch(batches) for _ in range(3)]
    assert len({tuple(rows) for rows in epochs}) == 3
    batches.set_epoch(1)
    assert [epoch(batches), epoch(batches)] == epochs[1:]
    assert epoch(tl.batches(LABELS, 10, shuffle=True, seed=1)) not in epochs


def test_without_a_seed_manual_seed_decides():
    def first_epoch():
        return epoch(tl.batches(LABELS, 10, shuffle=True))

    tl.manual_seed(0)
    orders = [first_epoch(), first_epoch()]
    tl.manual_seed(0)
    assert orders[1] != orders[0] == first_epoch()


def test_the_epoch_can_be_set_through_the_sampler_until_the_first_batch():
    batches = tl.batches(LABELS, 10, shuffle=True, seed=0)
    iter(batches)  # as one does to see whether it is iterable
    epochs = [epoch(batches) for _ in range(3)]
    batches.set_epoch(0)
    assert epoch(batches) == epochs[0]
    waiting = iter(batches)
    batches.sampler.set_epoch(2)
    first = next(waiting)
    batches.sampler.set_epoch(1)
    assert [epoch([first, *waiting]), epoch(batches)] == [epochs[2], epochs[1]]


@pytest.mark.parametrize("shuffle", [True, "blocks"])
@pytest.mark.parametrize("source", ["memory", "file", "foreign"])
def test_a_batch_is_cast_as_it_is_gathered(reader, source, shuffle):
    x = {"memory": FEATURES, "file": reader["x"], "foreign": OnDisk(FEATURES)}[source]
    pair = namedtuple("Pair", "x y")
    for data, dtype, wanted in [
        ((x, LABELS), tl.int16, ["int16", "int16"]),
        ((x, LABELS), ("float16", None), ["float16", "int64"]),
        ({"x": x, "y": LABELS}, {"y": np.uint8}, ["float32", "uint8"]),
        (pair(x, LABELS), {"x": float}, ["float64", "int64"]),
    ]:
        for batch in tl.batches(data, 60, shuffle=shuffle, dtype=dtype):
            features, rows = batch.values() if isinstance(batch, dict) else batch
            assert_same(features, FEATURES[rows].astype(wanted[0]))
            assert rows.dtype == wanted[1]


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("source", ["memory", "mapped", "file"])
def test_ragged_rows_come_as_they_are_or_padded(source, shuffle):
    rows = [np.full((i % 5, 2), i, np.uint16) for i in range(23)]
    r = tl.ragged(rows)
    tl.save(r, "a.tl")
    r = {"memory": r, "mapped": tl.load("a.tl", mmap=True), "file": tl.open("a.tl").root}[source]
    data = {"plain": r, "inputs": r, "labels": r, "row": LABELS[:23]}
    pad, dtype = {"inputs": 0, "labels": -100}, {"plain": tl.int32, "labels": tl.int64}
    for batch in tl.batches(data, 4, shuffle=shuffle, pad=pad, dtype=dtype):
        wanted = [rows[i] for i in batch["row"].tolist()]
        assert (type(batch["plain"]), batch["plain"].dtype) == (tl.Ragged, tl.int32)
        assert batch["plain"].tolist() == [row.tolist() for row in wanted]
        for key, kind in [("inputs", "uint16"), ("labels", "int64")]:
            dense = np.full((len(wanted), max(map(len, wanted)), 2), pad[key], kind)
            for place, row in zip(dense, wanted, strict=True):
                place[: len(row)] = row
            assert_same(batch[key], dense)
    with pytest.raises((ValueError, OverflowError), match="-100"):
        tl.batches(r, 4, pad=-100)
    assert list(tl.batches(r[:0], 4, shuffle=shuffle, by_length=True, pad=0)) == []


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("drop_last", [False, True])
def test_shards_have_each_row_once_in_as_many_batches(shuffle, drop_last):
    for rows, size, ranks in itertools.product([*range(27), 103], range(1, 6), range(1, 6)):
        options = {"shuffle": shuffle, "drop_last": drop_last, "seed": None if ranks > 1 else 0}
        shards = [
            tl.batches(LABELS[:rows], size, shard=(r, ranks), **options) for r in range(ranks)
        ]
        passes = [[batch.tolist() for batch in shard] for shard in shards]
        count = rows // (size * ranks) if drop_last else -(-rows // (size * ranks))
        assert {*map(len, passes), *map(len, shards)} == {count}

        order = epoch(tl.batches(LABELS[:rows], size, shuffle=shuffle, seed=0))
        for rank, batches in enumerate(passes):
            share, sizes = order[rank::ranks], list(map(len, batches))
            assert set(sizes[:-2]) <= {size} and max(sizes, default=0) <= size
            if drop_last:
                assert epoch(batches) == share[: count * size] and set(sizes) <= {size}
            elif len(share) >= count:
                assert epoch(batches) == share and all(sizes)
            else:  # there are not enough rows to put one in each batch
                assert batches[:-1] == [[row] for row in share]
                assert sizes[-1] == shuffle


@pytest.mark.parametrize("source", ["memory", "file", "foreign"])
def test_an_empty_batch_has_the_shape_and_dtype_of_the_others(reader, source):
    data = {"memory": FEATURES, "file": reader["x"], "foreign": OnDisk(FEATURES)}[source]
    assert_same(list(tl.batches(data, 1, shard=(1, 2)))[-1], FEATURES[:0])


def test_prefetching_stays_a_few_batches_ahead_on_another_thread(reader, monkeypatch):
    readers, read = [], tl.LazyTensor.take

    def spy(self, rows, dtype):
        readers.append(threading.current_thread())
        return read(self, rows)

    monkeypatch.setattr(tl.LazyTensor, "take", spy)
    batches = iter(tl.batches(reader["y"], 1, prefetch=3))
    next(batches)
    while len(readers) < 4:
        time.sleep(0.001)
    batches.close()
    assert len(readers) == 4
    assert threading.main_thread() not in readers


def test_an_error_in_the_background_reaches_the_consumer_with_its_traceback():
    tl.save(np.ones((100, 4096), np.float32), "data.tl")
    content = bytearray(Path("data.tl").read_bytes())
    content[len(content) // 2] ^= 1
    Path("data.tl").write_bytes(content)
    received = []
    with tl.open("data.tl") as f, pytest.raises(tl.FormatError, match="checksum") as caught:
        received.extend(tl.batches(f.root, 10))
    assert len(received) in (4, 5)
    assert "lazy.py" in "".join(traceback.format_tb(caught.tb))
    assert threading.active_count() == 1


@pytest.mark.parametrize("batches_taken", [100, 4])
def test_an_error_in_the_background_keeps_no_file_open(batches_taken):
    """Whether the loop gets as far as the error, or leaves just before it."""
    tl.save(np.ones((100, 4096), np.float32), "data.tl")
    content = bytearray(Path("data.tl").read_bytes())
    content[len(content) // 2] ^= 1
    Path("data.tl").write_bytes(content)
    gc.collect()
    before = os.listdir("/proc/self/fd"), tl.memory_stats()["allocated"]
    gc.disable()
    try:
        with suppress(tl.FormatError):
            for _ in itertools.islice(tl.batches(tl.open("data.tl"), 10), batches_taken):
                time.sleep(0.005)  # so that it is the background that meets the error
        del _
        assert (os.listdir("/proc/self/fd"), tl.memory_stats()["allocated"]) == before
    finally:
        gc.enable()


def test_leaving_a_loop_early_leaves_nothing_behind():
    batches = tl.batches(tl.zeros(64, MIB, tl.uint8), 2, shuffle=True)
    gc.collect()
    before = tl.memory_stats()["allocated"]
    for _ in batches:
        assert threading.active_count() == 2
        break
    del _
    assert threading.active_count() == 1
    assert tl.memory_stats()["allocated"] == before


@pytest.mark.parametrize(
    "ending",
    [
        "",
        "import atexit; atexit.register(lambda: os._exit(len(list(it)) + len(list(data)) - 63))",
        "sys.exit(os.wait()[1] > 0 if os.fork() else len(list(it)) - 31)",
        "cycle = [it]; cycle.append(cycle); del it, cycle",
    ],
)
def test_the_interpreter_exits_cleanly_in_the_middle_of_an_epoch(ending):
    code = f"""
        data = tl.batches(tl.zeros(64, 1 << 20, tl.uint8), 2)
        it = iter(data)
        print(len(next(it)), flush=True)
        {ending}
    """
    assert run_python(code) == "2"


@pytest.mark.unsanitized
def test_memory_is_flat_over_many_batches():
    data, resident = tl.ones(2000, 10_000, tl.float32), []
    batches = tl.batches(data, 500, shuffle=True)
    for _ in range(25):
        resident.extend(resident_bytes() for _ in batches)
    assert max(resident) - resident[0] < 5 * 20 * MIB  # those in use, and those made ahead


@pytest.mark.parametrize(
    ("data", "options", "error", "words"),
    [
        ((FEATURES, LABELS[1:]), {}, ValueError, r"data\[1\] has 102 rows, but data\[0\] has 103"),
        ({"x": 1.5}, {}, ValueError, r"data\['x'\] is 0-d"),
        ({"x": ["cat"]}, {}, TypeError, r"data\['x'\] is not a tensor"),
        ({"x": [[1], [2, 3]]}, {}, ValueError, r"data\['x'\] is not a tensor.*ragged\(\)"),
        (tl.ragged([[1]]), {"pad": True}, TypeError, "number to fill rows with"),
        (tl.ragged([[1]]), {"pad": False}, TypeError, "number to fill rows with"),
        ((), {}, ValueError, "no tensor"),
        ([FEATURES, LABELS], {}, TypeError, "tuple"),
        ([1, 2], {}, TypeError, "asarray"),
        ({"x": "cat"}, {}, TypeError, r"data\['x'\] is not a tensor"),
        (OnDisk(LABELS.astype(str)), {}, TypeError, "data is not a tensor"),
        (type("Dataset", (), {"__getitem__": None})(), {}, TypeError, "Dataset has no shape"),
        (LABELS, {"batch_size": 0}, ValueError, "batch_size"),
        (LABELS, {"batch_size": 1.5}, TypeError, "integer"),
        (LABELS, {"prefetch": -1}, ValueError, "prefetch"),
        (LABELS, {"shard": (2, 2)}, ValueError, "rank"),
        (LABELS, {"shuffle": True, "seed": -1}, ValueError, "seed"),
        (LABELS, {"shuffle": "block"}, ValueError, "'blocks'"),
        (LABELS, {"block_size": 4}, ValueError, "only for shuffle='blocks'"),
        (LABELS, {"buffer_size": 4}, ValueError, "only for shuffle='blocks'"),
        (LABELS, {"shuffle": "blocks", "buffer_size": 0}, ValueError, "at least 1"),
        (LABELS, {"by_length": True}, ValueError, "needs a Ragged"),
        (LABELS, {"dtype": "U3"}, TypeError, "U3"),
        (LABELS, {"dtype": ("f4", "f4")}, ValueError, "one array"),
        ((LABELS,), {"dtype": ("f4", "f4")}, ValueError, "needs 1 values for dtype"),
        ({"x": LABELS}, {"pad": {"y": 0}}, ValueError, "pad has the key 'y'"),
        (LABELS, {"framework": "mlx"}, ValueError, "framework"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(data, options, error, words):
    with pytest.raises(error, match=words):
        tl.batches(data, **{"batch_size": 2} | options)
