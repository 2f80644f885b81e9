"""Calls on one small tensor that are so quick that threads meet inside them.

Whatever its shape, the tensor has a first element, which is MARK. The others may be anything.
"""

import copy
import pickle
import weakref

import numpy as np

import tensorlib as tl

MARK = 7
# What a call may raise because the tensor has another shape, or is in use.
REFUSALS = (ValueError, IndexError, BufferError)
# Some keep their extents outside the object. The last two come from a slab and from a region.
SHAPES = [(1,), (3, 2), (2,) * 7, (1, 1, 1, 1, 1, 1, 5), (600,), (50, 60), (300_000,)]


def new_tensor():
    return tl.full((3, 2), MARK, "i4")


def first_of(result):
    array = np.asarray(result)
    return array[(0,) * array.ndim]


def changes(shape):
    return [
        lambda t: t.resize_(shape),
        lambda t: tl.empty(shape, out=t),
        lambda t: t.resize_(1).shrink_to_fit(),
        lambda t: tl.full(shape, -1, "i4"),  # takes over any memory that was freed too soon
    ]


CHANGES = [change for shape in SHAPES for change in changes(shape)]

# Each result starts with the tensor's first element.
USES = {
    "view": [
        lambda t: t[...],
        lambda t: t[0],
        lambda t: t[:1],
        lambda t: t[0, 0],
        lambda t: t.T,
        lambda t: t.view(-1)[:2],
        lambda t: t.swapaxes(0, -1),
        lambda t: t.narrow(-1, 0, 1),
        lambda t: t.diagonal(),
        lambda t: t.as_strided((1,), (1,)),
        lambda t: next(iter(t)),
        lambda t: tl.broadcast_to(t, (2, 3, 2)),
    ],
    "export": [
        lambda t: t.numpy(),
        memoryview,
        np.from_dlpack,
        lambda t: tl.from_dlpack(t.__dlpack__(max_version=(1, 0))),
        lambda t: tl.from_numpy(t.numpy()),
        lambda t: tl.frombuffer(t, "i4"),
        lambda t: weakref.ref(t)()[...],
    ],
    "compute": [
        lambda t: t + 0,
        lambda t: tl.maximum(t, MARK),
        lambda t: t.max(()),
        lambda t: t[[0]],
        lambda t: t.take([0]),
        lambda t: tl.stack([t]),
        lambda t: tl.positive(t, out=tl.empty(0, "i4")),
        lambda t: tl.tensor([t]),
        copy.copy,
        lambda t: pickle.loads(pickle.dumps(t, 5)),
        lambda t: tl.loads(tl.dumps([t]))[0],
    ],
}


def change(t, rng):
    """Returns whether it was done."""
    try:
        rng.choice(CHANGES)(t)
    except BufferError:
        return False
    return True


def use(t, function):
    """The same."""
    try:
        result = function(t)
    except REFUSALS as error:
        assert not isinstance(error, tl.FormatError), error
        return False
    # An export holds the memory still. Without one, a view is read as the memory moves.
    first = result[(0,) * result.ndim] if isinstance(result, tl.Tensor) else first_of(result)
    assert first == MARK, f"{first} where only {MARK} was written"
    return True
