import gc
import threading
import time
import traceback
from collections import namedtuple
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


@pytest.mark.parametrize("rows", [0, 1, 2, 12, 103])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("drop_last", [False, True])
def test_shards_are_of_equal_length_and_share_out_the_rows(rows, shuffle, drop_last):
    options = {"shuffle": shuffle, "drop_last": drop_last}
    shards = [tl.batches(LABELS[:rows], 4, shard=(rank, 3), **options) for rank in range(3)]
    passes = [list(shard) for shard in shards]
    assert len({tuple(map(len, batches)) for batches in passes}) == 1
    assert [len(batches) for batches in passes] == [len(shard) for shard in shards]
    seen = [row for batches in passes for row in epoch(batches)]
    if drop_last:
        assert len(set(seen)) == len(seen) == rows // 12 * 12
    else:
        assert set(seen) == set(range(rows))
        assert len(seen) < rows + 3


def test_prefetching_stays_a_few_batches_ahead_on_another_thread(reader, monkeypatch):
    readers, read = [], tl.LazyTensor.__getitem__

    def spy(self, index):
        readers.append(threading.current_thread())
        return read(self, index)

    monkeypatch.setattr(tl.LazyTensor, "__getitem__", spy)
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
        ((), {}, ValueError, "no tensor"),
        ([FEATURES, LABELS], {}, TypeError, "tuple"),
        (LABELS, {"batch_size": 0}, ValueError, "batch_size"),
        (LABELS, {"batch_size": 1.5}, TypeError, "integer"),
        (LABELS, {"prefetch": -1}, ValueError, "prefetch"),
        (LABELS, {"shard": (2, 2)}, ValueError, "rank"),
        (LABELS, {"shuffle": True, "seed": -1}, ValueError, "seed"),
        (LABELS, {"framework": "jax"}, ValueError, "framework"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(data, options, error, words):
    with pytest.raises(error, match=words):
        tl.batches(data, **{"batch_size": 2} | options)
