"""A mask is never dropped in silence."""

import inspect
import io
from collections import deque

import numpy as np
import pytest

import tensorlib as tl

M = np.ma.masked_equal([[2.0, 1], [1, 3]], 3)


class Subclass(np.ma.MaskedArray):
    pass


class Variable:
    """As netCDF4's, which gives a masked array."""

    def __array__(self, dtype=None, copy=None):
        return M


def refused():
    return pytest.raises(TypeError, match=r"filled\(\)")


@pytest.mark.parametrize(
    "masked",
    [
        *(M, np.ma.ones((2, 2)), np.ma.masked, M.view(Subclass), M.astype(">f8"), Variable()),
        *([M[0], M[1]], [[1, 2], (3, np.ma.masked)], deque(M), [Variable()]),
    ],
    ids=lambda x: type(x).__name__,
)
@pytest.mark.parametrize(
    "statement",
    [
        "tl.asarray(m)",
        "tl.asarray(m, 'i4')",
        "tl.tensor(m)",
        "tl.mean(m)",
        "tl.stack([t, m])",
        "tl.full((2, 2), m)",
        "t[...] = m",
        "t[[0, 1]] = m",
        "t.copy_(m)",
        "t.fill_(m)",
        "t[m]",
        "t.take(m)",
        "t + [m]",
        "t == [m]",
        "lazy[m]",
        "tl.array_equal(m, t)",
    ],
)
def test_no_form_of_masked_array_is_taken(masked, statement):
    t = tl.ones(2, 2)
    names = {"tl": tl, "t": t, "m": masked, "lazy": tl.open(io.BytesIO(tl.dumps(t))).root}
    with refused():
        exec(statement, names)
    assert t.all()


@pytest.mark.parametrize("masked", [M, M.view(Subclass), M.astype(">f8"), Variable()])
def test_batches_refuses_one_before_the_first_batch(masked):
    with refused():
        tl.batches({"x": masked}, 1)


@pytest.mark.parametrize(
    "statement",
    [
        "tl.from_numpy(m)",
        "tl.from_dlpack(m)",
        "tl.frombuffer(m)",
        "tl.asarray(m, copy=False)",
        "tl.concat(m)",
        "t += m",
        "t @= m",
        "t.real = m",
        "tl.add(t, t, out=m)",
        "tl.add(t, m, dtype='f4')",
        "tl.add(t, t, out=t, where=m > 1)",
        "tl.add(t, t, out=m, where=t > 0)",
        "np.add(t, m, out=t)",
        "np.add.at(t, ..., m)",
        "t.sum(0, out=m[0])",
        "t.sum(where=m > 1)",
        "t.max(initial=m[1, 1])",
        "t.std(0, mean=m[1:])",
        "t.clip(m)",
        "t.dot(m)",
        "t.cumsum(0, out=m)",
        "tl.where(t > 0, t, m)",
        "tl.diff(t, prepend=m)",
        "tl.allclose(t, t, atol=m)",
        "tl.searchsorted(t[0], 1, sorter=m[1].astype(int))",
        "tl.linalg.pinv(t, rtol=m[1, 1])",
        "tl.fft.fftfreq(2, m[1, 1])",
        "tl.arange(0, 5, m[1, 1])",
        "tl.meshgrid(m[1])",
        "tl.broadcast_arrays(t, m)",
        "lazy.read(out=m)",
        "tl.dumps({'data': m.data, 'masked': [m]})",
        "tl.dumps(m, compression='zstd')",
        *(f"tl.dumps({{'m': m}}, format={name!r})" for name in ("npz", "safetensors", "pt")),
        "tl.Writer('a.tl')['m'] = m",
    ],
)
def test_every_other_way_in_refuses_a_mask(statement):
    t = tl.ones(2, 2)
    lazy = tl.open(io.BytesIO(tl.dumps(t))).root
    with refused():
        exec(statement, {"tl": tl, "np": np, "t": t, "m": M.copy(), "lazy": lazy})
    assert (t == 1).all()


ARRAYS = {
    "x",
    "x1",
    "x2",
    "a",
    "b",
    "a1",
    "a2",
    "input",
    "condition",
    "fill_value",
    "start",
    "stop",
    "dst",
    "src",
    "values",
}
POSITIONS = {
    "indices",
    "index",
    "repeats",
    "reps",
    "shift",
    "indices_or_sections",
    "pad_width",
    "kth",
}
OTHERS = {"dtype": "f4", "shape": (2, 2), "n": 2, "low": 5, "dim": 0, "source": 0, "destination": 1}
OTHERS |= {"axis": None, "chunks": 2, "k": 1}


def calls_of_every_function():
    """One for each array that a function needs."""
    for module in (tl, tl.linalg, tl.fft):
        for name in module.__all__:
            function = getattr(module, name)
            if not inspect.isroutine(function) or name in ("from_numpy", "shares_memory"):
                continue
            parameters = inspect.signature(function).parameters.values()
            needed = [
                p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL
            ]
            for place in sorted({*needed} & (ARRAYS | POSITIONS)):
                yield pytest.param(function, needed, place, id=f"{module.__name__}.{name}-{place}")


@pytest.mark.parametrize(("function", "needed", "place"), list(calls_of_every_function()))
def test_every_function_refuses_a_mask_on_each_operand(function, needed, place):
    plain = dict.fromkeys(ARRAYS, M.data) | dict.fromkeys(POSITIONS, (1, 1)) | OTHERS
    masked = M if place in ARRAYS else np.ma.masked_equal([1, 0], 0)
    with refused():
        function(*(masked if name == place else plain[name] for name in needed))


@pytest.mark.parametrize("code", ["x + M", "M - x", "x == M", "M < x", "np.multiply(x, M)"])
def test_operators_leave_the_work_to_the_masked_array(code):
    ours, theirs = (eval(code, globals(), {"x": x}) for x in (tl.ones(2, 2), np.ones((2, 2))))
    assert ours.tolist() == theirs.tolist()
    assert ours.mask.tolist() == M.mask.tolist()


def test_other_subclasses_of_ndarray_are_shared():
    mapped = np.memmap("values", "f8", "w+", shape=2)
    assert tl.shares_memory(tl.from_numpy(mapped), mapped)
    assert tl.tensor([mapped, M.filled(0)[1]]).tolist() == [[0, 0], [1, 0]]
