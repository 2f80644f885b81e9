"""How even a shuffle is, how well blocks mix, and what sorting by length saves."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from support import MIB, assert_same

import tensorlib as tl


def epoch(loader):
    return np.concatenate([np.arange(0), *loader])


def assert_even(counts):
    """A chi-squared test, at five standard deviations."""
    counts = np.ravel(counts)
    statistic, freedom = ((counts - counts.mean()) ** 2).sum() / counts.mean(), counts.size - 1
    assert statistic < freedom + 5 * math.sqrt(2 * freedom) + 5


@pytest.mark.parametrize("shuffle", [True, "blocks"])
@pytest.mark.parametrize("rows", [0, 1, 2, 31, 1023, 1024, 1025, 33 * 33, 70_001])
def test_a_shuffle_has_each_row_once(shuffle, rows):
    order = epoch(tl.batches(tl.arange(rows), 1000, shuffle=shuffle, seed=rows))
    assert np.array_equal(np.sort(order), np.arange(rows))


def test_the_order_of_a_seed_never_changes():
    """A saved state stands for these."""

    def start(**options):
        return next(iter(tl.batches(tl.arange(5000), 4, seed=7, **options))).tolist()

    assert start(shuffle=True) == [1270, 121, 1022, 1494]
    assert start(shuffle="blocks", buffer_size=100) == [3162, 499, 1765, 2123]


@pytest.mark.parametrize("rows", [2, 3, 4, 5])
@pytest.mark.parametrize("varied", ["seed", "epoch"])
def test_all_orders_of_a_few_rows_are_equally_likely(rows, varied):
    data, draws = tl.arange(rows), 25 * math.factorial(rows) + 500
    loaders = (
        (tl.batches(data, rows, shuffle=True, seed=seed) for seed in range(draws))
        if varied == "seed"
        else itertools.repeat(tl.batches(data, rows, shuffle=True, seed=0), draws)
    )
    counts = Counter(tuple(batch.tolist()) for loader in loaders for batch in loader)
    assert len(counts) == math.factorial(rows)
    assert_even(list(counts.values()))


@pytest.mark.parametrize("rows", [1024, 1500])
def test_a_row_goes_anywhere_and_beside_any_other(rows):
    loader = tl.batches(tl.arange(rows), rows, shuffle=True, seed=0)
    orders = np.array([epoch(loader) for _ in range(1000)])
    assert_even(np.bincount((orders[:, :32] * 32 // rows + 32 * np.arange(32)).ravel()))
    for distance in (1, 2, math.isqrt(rows), math.isqrt(rows) + 1):
        gaps = (orders[:, distance:] - orders[:, :-distance]) % rows
        assert_even(np.bincount(gaps.ravel())[1:])


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_an_epoch_of_any_length_starts_at_once(shuffle):
    data = tl.broadcast_to(tl.ones(1, tl.uint8), (10**15,))
    before = tl.memory_stats()["allocated"]
    batches = iter(tl.batches(data, 8, shuffle=shuffle, shard=(1, 3)))
    assert next(batches).tolist() == [1] * 8
    assert tl.memory_stats()["allocated"] - before < 16 * MIB


# The default for rows of 4 KiB, on a file of 800 MB.
BLOCKS = {"shuffle": "blocks", "block_size": 128, "buffer_size": 16_384, "drop_last": True}
SORTED_ROWS = 200_003


@pytest.mark.parametrize("shard", [(0, 1), (2, 4)])
@pytest.mark.parametrize(("labels", "most"), [(2, 1.1), (10, 1.1), (100, 1.5)])
def test_blocks_mix_data_that_is_sorted_by_label(shard, labels, most):
    """How far the labels in a batch are from equal shares, over the same for a full shuffle."""
    data = np.arange(SORTED_ROWS) * labels // SORTED_ROWS

    def distance(**options):
        loaders = [tl.batches(data, 256, seed=seed, shard=shard, **options) for seed in range(3)]
        counts = [np.bincount(batch, minlength=labels) for batch in itertools.chain(*loaders)]
        return np.abs(np.array(counts) / 256 - 1 / labels).sum(1).mean()

    assert distance(**BLOCKS) < most * distance(shuffle=True, drop_last=True)


def test_blocks_meet_others_in_each_epoch():
    loader = tl.batches(tl.arange(SORTED_ROWS), 16_384, seed=0, **BLOCKS)
    first, second = ([set(np.asarray(batch) // 128) for batch in loader] for _ in range(2))
    assert max(len(a & b) for a in first for b in second) < 128 / 2


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_blocks_are_read_whole_and_by_one_rank_alone(compression, monkeypatch):
    tl.save(np.arange(10_000), "a.tl", compression=compression)
    ranges, read = [], tl.LazyTensor.read_ranges

    def spy(self, starts, stops):
        ranges.extend(map(range, starts, stops))
        return read(self, starts, stops)

    monkeypatch.setattr(tl.LazyTensor, "read_ranges", spy)
    options = {"shuffle": "blocks", "block_size": 100, "buffer_size": 1000}
    for rank in range(2):
        stored = tl.batches(tl.open("a.tl"), 50, shard=(rank, 2), **options)
        in_memory = tl.batches(tl.arange(10_000), 50, shard=(rank, 2), **options)
        assert np.array_equal(epoch(stored), epoch(in_memory))
    assert sorted(itertools.chain(*ranges)) == list(range(10_000))
    assert len(ranges) <= 100


@pytest.fixture
def sentences():
    lengths = np.random.default_rng(0).integers(0, 200, 5003)
    offsets = np.cumsum([0, *lengths])
    return tl.Ragged(np.repeat(np.arange(len(lengths), dtype=np.int16), lengths), offsets)


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("stored", [False, True])
def test_sorting_by_length_saves_padding_on_every_rank(sentences, shuffle, stored):
    data = (sentences, np.arange(len(sentences)))
    if stored:
        tl.save(data, "a.tl")
        data = tl.open("a.tl")
    options = {"shuffle": shuffle, "by_length": True, "pad": -1}
    ranks = [list(tl.batches(data, 16, shard=(rank, 2), **options)) for rank in range(2)]
    for padded, rows in itertools.chain(*ranks):
        assert_same(padded, sentences[rows].padded(-1).numpy())
    assert sorted(epoch(rows for _, rows in itertools.chain(*ranks))) == list(range(5003))
    assert sum(p.size for p, _ in itertools.chain(*ranks)) < 1.05 * len(sentences.values)
    widths = np.array([[padded.shape[1] for padded, _ in rank] for rank in ranks])
    assert np.abs(widths[0] - widths[1]).mean() < 10
    assert ((np.diff(widths[0]) < 0).mean() > 0.3) == bool(shuffle)


def test_drop_last_does_not_favour_a_length(sentences):
    lengths = np.asarray(sentences.lengths[:70])
    data = (sentences[:70], np.arange(70))
    loader = tl.batches(data, 16, shuffle=True, seed=0, by_length=True, drop_last=True)
    dropped = [np.delete(lengths, epoch(rows for _, rows in loader)) for _ in range(100)]
    assert abs(np.mean(dropped) - lengths.mean()) < 10
