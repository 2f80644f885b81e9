"""Random ragged rows, and what must become of them. A list of NumPy arrays is the oracle."""

import numpy as np
from support import DTYPES, assert_same, random_array, scrambled

import tensorlib as tl


class Rows(list):
    """Arrays of one dtype and trailing shape, which are known even if there are none."""

    def __init__(self, arrays, dtype, trailing):
        super().__init__(arrays)
        self.dtype, self.trailing = np.dtype(dtype), trailing

    def pick(self, numbers, dtype=None):
        dtype = dtype or self.dtype
        return Rows([self[n].astype(dtype) for n in numbers], dtype, self.trailing)

    @property
    def values(self):
        return np.concatenate([np.empty((0, *self.trailing), self.dtype), *self])

    @property
    def offsets(self):
        return np.cumsum([0, *map(len, self)])

    def padded(self, value, length, side):
        dense = np.full((len(self), length, *self.trailing), value, self.dtype)
        for place, row in zip(dense, self, strict=True):
            start = length - len(row) if side == "left" else 0
            place[start : start + len(row)] = row
        return dense


def random_rows(rng, dtypes=DTYPES, count=None, longest=None, trailing=None):
    dtype = rng.choice(dtypes)
    if trailing is None:
        trailing = rng.choice([(), (), (), (1,), (3,), (2, 3), (0,)])
    count = rng.choice([0, 1, 2, 5, 20]) if count is None else count
    longest = rng.choice([0, 1, 4, 40]) if longest is None else longest
    lengths = [rng.randint(0, longest) for _ in range(count)]
    values = random_array(rng, (sum(lengths), *trailing), dtype)
    return Rows(np.split(values, np.cumsum(lengths))[:count] if count else [], dtype, trailing)


def ragged_of(rng, rows):
    """Its values have any strides, and it may be a slice of a longer one."""
    spare = np.zeros((rng.choice([0, 0, 3]), *rows.trailing), rows.dtype)
    values = np.concatenate([spare, rows.values, spare])
    values = scrambled(rng, values) if rng.random() < 0.5 else values
    return tl.Ragged(values, [0, *(rows.offsets + len(spare)), len(values)])[1:-1]


def random_numbers(rng, rows):
    return [rng.randrange(-len(rows), len(rows)) for _ in range(rng.randint(0, 9) if rows else 0)]


def assert_same_rows(r, rows):
    assert type(r) is tl.Ragged
    assert_same(r.values, rows.values)
    assert_same(r.offsets, rows.offsets)
