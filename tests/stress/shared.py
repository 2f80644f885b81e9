"""The tensors that the threads share, and what is known about them whatever the order of events.

A tensor and all that is derived from it are a family. Every element ever written in a family is its
mark, so a read of freed or recycled memory shows as another value.
"""

import itertools
import threading
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import small_calls

import tensorlib as tl

DTYPES = [np.dtype(code) for code in ("u1", "i2", "i4", "i8", "f4", "f8")]
# From malloc, a slab and a region; with and without the GIL, the pool and streaming stores.
NBYTES = 12 * [300, 6_000, 40_000] + 12 * [150_000, 600_000] + 4 * [1_200_000, 2_300_000]
NBYTES += [8_500_000]
FAMILIES, MEMBERS = 3, 4  # so few that threads meet


class BusyError(Exception):
    """Another thread is in the step's way: a race on elements would be the program's own fault."""


class Family:
    def __init__(self, mark, allows_races):
        self.mark = mark
        self.members = deque(maxlen=MEMBERS)
        self._allows_races = allows_races
        self._lock = threading.Lock()
        self._claims = []

    @contextmanager
    def claim(self, kind):
        """To "read" or "write" elements. Resizing, viewing, exporting and dropping need none."""
        with self._lock:
            if self._claims and "write" in (kind, *self._claims) and not self._allows_races:
                raise BusyError
            self._claims.append(kind)
        try:
            yield
        finally:
            with self._lock:
                self._claims.remove(kind)


@dataclass(eq=False)
class Member:
    """`is_resized` is set before a resize begins, and read after the call that it may explain.

    Until then the tensor has its first shape, at least one element, and only marks.
    """

    tensor: tl.Tensor
    mark: int
    is_resized: bool = False

    def check(self, values):
        if not self.is_resized:
            assert_marked(values, self.mark)


def assert_marked(values, mark):
    values = np.asarray(values)
    assert (values == mark).all(), f"{np.unique(values)[:8]} where only {mark} was written"


def random_shape(rng, dtype):
    count = int(rng.choice(NBYTES) * rng.uniform(1, 1.3)) // dtype.itemsize
    trailing = [rng.choice([2, 3, 16, 65]) for _ in range(rng.randrange(3))]
    return (max(count // int(np.prod(trailing)), 2), *trailing)


class Shared:
    def __init__(self, rng, allows_races):
        self._allows_races = allows_races
        self._marks = itertools.count()
        self.families = [self.new_family(rng) for _ in range(FAMILIES)]
        self.small = small_calls.new_tensor()
        self.left_for_later = deque(maxlen=4)  # checks that hold an export, a reader or the like

    def new_family(self, rng):
        family = Family(next(self._marks) % 100 + 1, self._allows_races)
        dtype = rng.choice(DTYPES)
        root = tl.full(random_shape(rng, dtype), family.mark, dtype)
        family.root = Member(root, family.mark)
        family.members.append(Member(root[...], family.mark))
        return family

    def pick(self, rng):
        family = rng.choice(self.families)
        return family, rng.choice([family.root, family.root, *family.members.copy()])
