"""pack, beside a plain best fit."""

import pickle

import numpy as np
import pytest
from ragged_rows import ragged_of, random_rows
from support import assert_same

import tensorlib as tl


def best_fit(sizes, length):
    """The room that is left in each bin."""
    rooms = []
    for size in sorted(filter(None, sizes), reverse=True):
        room = min((room for room in rooms if room >= size), default=None)
        if room is not None:
            rooms.remove(room)
        rooms.append((room or length) - size)
    return sorted(rooms)


@pytest.mark.parametrize("overflow", ["raise", "split", "truncate", "truncate_left"])
def test_every_element_comes_once_in_a_best_fit(rng, overflow):
    for _ in range(60):
        rows = random_rows(rng, count=rng.choice([0, 1, 7, 30]))
        least = max([1, *map(len, rows)]) if overflow == "raise" else 1
        length = least + rng.choice([0, 2, 15])
        packed = tl.pack(ragged_of(rng, rows), length, value=1, overflow=overflow)
        values, positions, sources = map(np.asarray, packed)
        assert values.shape == (len(values), length, *rows.trailing)
        assert positions.shape == sources.shape == values.shape[:2]
        sizes = []
        for number, whole in enumerate(rows):
            row = {"truncate": whole[:length], "truncate_left": whole[-length:]}.get(
                overflow, whole
            )
            assert_same(tl.asarray(values[sources == number]), row)
            assert positions[sources == number].tolist() == [i % length for i in range(len(row))]
            sizes += [length] * (len(row) // length) + [len(row) % length]
        is_padding = sources == -1
        assert (values[is_padding] == 1).all()
        assert not positions[is_padding].any()
        assert sorted(is_padding.sum(1).tolist()) == best_fit(sizes, length)
        continues = positions[:, 1:] > 0  # a piece lies together
        assert (sources[:, 1:] == sources[:, :-1])[continues].all()


def test_many_rows_fill_over_99_percent():
    lengths = np.random.default_rng(0).integers(1, 129, 20_000)
    offsets = np.cumsum([0, *lengths])
    values, positions, rows = map(
        np.asarray, tl.pack(tl.Ragged(tl.arange(offsets[-1]), offsets), 512)
    )
    is_real = rows >= 0
    assert is_real.mean() > 0.99
    assert np.array_equal(values[is_real], (offsets[rows] + positions)[is_real])
    assert np.array_equal(np.sort(values[is_real]), np.arange(offsets[-1]))


def test_a_long_row_is_refused_with_the_ways_out():
    with pytest.raises(ValueError, match="row 1 has 3 elements.*'split'.*'truncate'"):
        tl.pack([[1], [1, 2, 3]], 2)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"length": 0}, ValueError),
        ({"length": None}, TypeError),
        ({"length": 2**62}, ValueError),
        ({"length": 4, "overflow": "drop"}, ValueError),
        ({"length": 4, "value": -100}, ValueError),
    ],
    ids=str,
)
def test_bad_options_are_refused(options, error):
    with pytest.raises(error):
        tl.pack(tl.ragged([[1]], "uint16"), **options)


def test_the_result_keeps_its_names_in_files_pickles_and_batches():
    packed = tl.pack([[1, 2], [3], [4, 5, 6]], 3)
    tl.save(packed, "packed.tl")
    with tl.open("packed.tl") as file:
        [batch] = tl.batches(file, 2, shuffle=False)
        assert file["rows"][0].tolist() == [2, 2, 2]
    for same in (packed, batch, tl.load("packed.tl"), pickle.loads(pickle.dumps(packed))):
        assert type(same) is tl.Packed
        assert same.values.tolist() == same["values"].tolist() == [[4, 5, 6], [1, 2, 3]]
        assert same.positions.tolist() == same[1].tolist() == [[0, 1, 2], [0, 1, 0]]
