"""A loader's state: stopping anywhere, and going on with any number of ranks."""

import itertools
import json
import os
import pickle
import random

import numpy as np
import pytest

import tensorlib as tl


def random_case(seed):
    """Row i of the data starts with i."""
    rng = random.Random(seed)
    rows = rng.choice([rng.randrange(12), rng.randrange(60), rng.randrange(400)])
    data = tl.ragged([[i] * rng.randrange(1, 9) for i in range(rows)], tl.int32)
    options = {
        "shuffle": rng.choice([False, True, "blocks"]),
        "by_length": rng.random() < 0.4,
        "drop_last": rng.random() < 0.3,
        "seed": seed,
    }
    if options["shuffle"] == "blocks":
        options["block_size"] = rng.randrange(1, 9)
    if options["shuffle"] == "blocks" or options["by_length"]:
        options["buffer_size"] = rng.randrange(1, 60)
    if seed % 10 == 0:
        tl.save(data, "a.tl")
        data = tl.open("a.tl").root
    return rng, data, options


def numbers(batches):
    return [[row[0] for row in batch.tolist()] for batch in batches]


def test_a_resumed_loader_gives_exactly_the_batches_that_were_left():
    for seed in range(200):
        rng, data, options = random_case(seed)
        size, ranks = rng.randrange(1, 8), rng.randrange(1, 5)
        options["shard"] = rng.randrange(ranks), ranks
        loader = tl.batches(data, size, **options)
        expected = [numbers(loader) for _ in range(3)]
        assert len(expected[1]) == len(loader)

        loader.set_epoch(1)
        got = []
        for _ in range(3):
            got += numbers(itertools.islice(loader, rng.randint(0, len(loader) - len(got))))
            state = json.loads(json.dumps(loader.state_dict()))
            loader = tl.batches(data, size, **options)
            loader.load_state_dict(state)
            assert (loader.epoch, loader.state_dict()) == (1, state)
        assert [got + numbers(loader), numbers(loader)] == expected[1:], seed


def test_every_row_comes_once_however_the_ranks_change():
    for seed in range(200):
        rng, data, options = random_case(seed)
        size, ranks, state, seen = rng.choice([2, 3, 4, 6]), 1, None, []
        for turn in range(4):
            before, ranks = ranks, rng.randint(1, min(max(len(data), 1), 5))
            if turn and size * before % (2 * ranks) == 0 and rng.random() < 0.5:
                size = size * before // ranks
            loaders = [tl.batches(data, size, shard=(r, ranks), **options) for r in range(ranks)]
            for loader in loaders if state else ():
                loader.load_state_dict(state)
            left = len(data) - len(seen)
            steps = left // (size * ranks) if options["drop_last"] else -(-left // (size * ranks))
            stop = None if turn == 3 else rng.randint(0, steps)
            passes = [numbers(itertools.islice(loader, stop)) for loader in loaders]
            assert set(map(len, passes)) == {steps if stop is None else stop}, seed
            assert all(len(batch) <= size for batch in itertools.chain(*passes))
            assert left < ranks or all(itertools.chain(*passes))
            seen += [row for batch in itertools.chain(*passes) for row in batch]
            state = loaders[0].state_dict()
            assert all(loader.state_dict() == state for loader in loaders)
        assert len(set(seen)) == len(seen), seed
        assert len(data) - len(seen) < (size * ranks if options["drop_last"] else 1), seed


def test_batches_that_were_made_ahead_are_not_lost():
    tl.save(np.arange(100), "a.tl")
    loader = tl.batches(tl.open("a.tl"), 10, shuffle=True, prefetch=4)
    batches = iter(loader)
    next(batches)
    resumed = tl.batches(np.arange(100), 10, shuffle=True)  # which has drawn another seed
    resumed.load_state_dict(loader.state_dict())
    assert [b.tolist() for b in resumed] == [b.tolist() for b in batches]
    assert [b.tolist() for b in resumed] == [b.tolist() for b in loader]


def test_an_epoch_is_over_once_its_loop_is():
    loader, resumed = (tl.batches(np.arange(4), 2) for _ in range(2))
    for _ in loader:
        resumed.load_state_dict(loader.state_dict())
    assert (resumed.epoch, list(resumed), resumed.epoch) == (0, [], 1)
    resumed.load_state_dict(loader.state_dict())
    assert (resumed.epoch, len(list(resumed))) == (1, 2)


@pytest.mark.parametrize(("epoch", "count"), [(0, 4), (1, 5)])
def test_setting_the_resumed_epoch_keeps_the_place(epoch, count):
    loader = tl.batches(np.arange(10), 2)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    loader.set_epoch(epoch)
    assert (len(list(loader)), len(loader)) == (count, 5)


@pytest.mark.parametrize("name", ["a.tl", "a.pt"])
def test_a_checkpoint_holds_the_loader(name):
    loader, resumed = (tl.batches(np.arange(5000), 7, shuffle="blocks") for _ in range(2))
    batches = iter(loader)
    next(batches)
    tl.save({"loader": loader}, name)
    assert isinstance(tl.load(name, into={"loader": resumed})["loader"], tl.Batches)
    assert [b.tolist() for b in resumed] == [b.tolist() for b in batches]


X = np.arange(40.0).reshape(20, 2)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"data": {"x": X[:19]}}, "rows=20, but this loader has rows=19"),
        ({"data": {"x": X[:, :1]}}, r"float64 \(2,\).* float64 \(1,\)"),
        ({"data": {"x": X.astype("f4")}}, "float64.*float32"),
        ({"data": {"y": X}}, "'x'.*'y'"),
        ({"data": {"x": X[::-1]}}, r"other values in data\['x'\].*strict=False"),
        ({"batch_size": 5}, "batch_size=4 on 1 ranks.*batch_size=5"),
        ({"seed": 2}, "seed=1.*seed=2"),
        ({"shuffle": False}, "shuffle=True"),
        ({"shuffle": "blocks"}, "shuffle='blocks'"),
        ({"drop_last": True}, "drop_last"),
    ],
)
def test_a_state_from_other_data_or_settings_is_refused(changes, words):
    options = {"data": {"x": X}, "batch_size": 4, "shuffle": True, "seed": 1}
    first, other = tl.batches(**options), tl.batches(**options | changes)
    next(iter(first))
    before = other.state_dict()
    with pytest.raises(ValueError, match=words):
        other.load_state_dict(first.state_dict())
    assert other.state_dict() == before


@pytest.mark.parametrize("dtype", ["int32", "float32", "complex64"])
def test_other_rows_with_like_sums_are_refused(dtype):
    one_hot = np.eye(10)[np.arange(40) % 10]
    images = np.random.default_rng(0).integers(1000, 1100, (2, 2, 50_000))
    for ours, theirs in [(one_hot, one_hot[:, ::-1]), (X, -X), images]:
        state = tl.batches(theirs.astype(dtype), 2).state_dict()
        with pytest.raises(ValueError, match="other values"):
            tl.batches(ours.astype(dtype), 2).load_state_dict(state)


@pytest.mark.parametrize("failure", ["closed", "removed"])
def test_there_is_a_state_when_the_files_can_no_longer_be_read(failure):
    names = ["a.tl", "b.tl"]
    tl.save(tl.arange(4), "a.tl")
    tl.save(tl.arange(4, 8), "b.tl")
    files = tl.open(names)
    loader = tl.batches(files, 4, prefetch=0)
    batches = iter(loader)
    next(batches)
    files.close() if failure == "closed" else os.remove("b.tl")
    with pytest.raises(ValueError, match=failure):
        next(batches)
    tl.save({"loader": loader}, "state.tl")

    tl.save(tl.arange(4, 8), "b.tl")
    resumed = tl.batches(tl.open(names), 4)
    tl.load("state.tl", into={"loader": resumed})
    assert [batch.tolist() for batch in resumed] == [[4, 5, 6, 7]]


def test_data_may_round_differently_or_be_changed_on_purpose():
    state = tl.batches(X, 4).state_dict() | {"position": 16}
    for data, strict in [(X * (1 + 1e-6), True), (X + 9, False)]:
        loader = tl.batches(data, 4)
        loader.load_state_dict(state, strict=strict)
        assert [batch.tolist() for batch in loader] == [data[16:].tolist()]


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float8_e5m2", "complex64", "float64"])
def test_any_values_have_a_state_that_matches(dtype):
    data = tl.tensor([[np.nan, 1], [np.inf, 2], [-np.inf, 3]]).astype(getattr(tl, dtype))
    state = tl.batches(data, 2).state_dict()
    assert json.loads(json.dumps(state, allow_nan=False)) == state
    tl.batches(data, 2).load_state_dict(state)


@pytest.mark.parametrize(
    "damage",
    [
        {"position": 21},
        {"position": -1},
        {"epoch": "1"},
        {"version": 2},
        {"pool": [0, 21, 1, 4]},
        {"pool": [0, 8, 0, 4]},
        {"pool": [4, 8, 1, 4]},
        {"pool": [1]},
        {"block_size": 0},
        {"sums": []},
        {"sums": [None]},
        {"arrays": None},
    ],
)
def test_a_damaged_state_is_refused(damage):
    loader = tl.batches(X, 4, shuffle="blocks")
    with pytest.raises(ValueError, match="load_state_dict"):
        loader.load_state_dict(loader.state_dict() | damage)
    assert sum(map(len, loader)) == 20


def test_the_generator_goes_on_from_its_state():
    generator = tl.manual_seed(2**70)
    generator.integers(9, size=3, dtype=np.int32)  # which leaves half of a draw for later
    state = json.loads(json.dumps(tl.get_rng_state()))
    expected = [tl.randint(9, size=3, dtype=tl.int32).tolist(), tl.randn(300_000).tolist()]
    for _ in range(2):
        tl.set_rng_state(state)
        assert tl.get_rng_state() == state
        assert generator.bit_generator.state["has_uint32"] == state["generator"]["has_uint32"]
        assert [
            tl.randint(9, size=3, dtype=tl.int32).tolist(),
            tl.randn(300_000).tolist(),
        ] == expected
        generator = tl.manual_seed(1)


@pytest.mark.parametrize("damage", [{"seed": 1.5}, {"key": [-1]}, {"generator": {"state": {}}}])
def test_a_damaged_generator_state_changes_nothing(damage):
    state = tl.get_rng_state()
    with pytest.raises(ValueError, match="get_rng_state"):
        tl.set_rng_state(state | damage)
    assert tl.get_rng_state() == state


@pytest.mark.parametrize("stored", [False, True])
def test_a_loader_pickles_with_its_place(stored):
    data = {"x": (X,), "r": tl.ragged([[i] * i for i in range(20)])}
    tl.save(data, "a.tl")
    options = {"by_length": True, "pad": 0, "dtype": tl.float32, "framework": "numpy"}
    loader = tl.batches(tl.open("a.tl") if stored else data, 4, shuffle="blocks", **options)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    copy = pickle.loads(pickle.dumps(loader))
    ours, theirs = (
        [(b["x"][0].tolist(), b["r"].tolist()) for b in each] for each in (loader, copy)
    )
    assert ours == theirs and len(ours) == 4
