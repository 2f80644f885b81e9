"""NumPy's own functions, given tensors."""

from collections import deque

import numpy as np
import pytest
from support import assert_same

import tensorlib as tl

A = np.arange(1.0, 7).reshape(2, 3)


@pytest.mark.parametrize(
    "code",
    [
        "np.exp(x)",
        "np.sqrt(2) * x",
        "np.float32(3) < x",
        "np.add(x, A)",
        "x + A",
        "np.add([1, 2, 3], x)",
        "np.cbrt(x)",
        "np.add(x, 1, dtype='f4')",
        "np.add.reduce(x, axis=None)",
        "np.multiply.outer(x, A)",
        "np.maximum.accumulate(x.T)",
        "np.modf(x / 4)[0]",
        "np.matmul(x, A.T)",
    ],
)
def test_a_ufunc_gives_a_tensor_if_a_tensor_comes_first(code):
    assert_same(eval(code, globals(), {"x": tl.tensor(A)}), eval(code, globals(), {"x": A}))


@pytest.mark.parametrize(
    "code",
    [
        "A + x",
        "A < x",
        "A @ x.T",
        "np.add(A, x)",
        "np.sum(x)",
        "np.mean(x, axis=0)",
        "np.concatenate([x, A])",
        "np.concatenate(deque([x, x]))",
        "np.block([[x], [x]])",
        "np.einsum('ij,ij->i', x, x)",
        "np.percentile(A, q=x[0])",
        "np.linalg.norm(x)",
        "np.zeros_like(x)",
        "np.ones(2, like=x)",
        "np.shape(x)",
        "np.add(x, 1, dtype='g')",
    ],
)
def test_anything_else_gives_what_it_would_for_arrays(code):
    names = {"deque": deque, "np": np, "A": A}
    ours, theirs = eval(code, names, {"x": tl.tensor(A)}), eval(code, names, {"x": A})
    assert type(ours) is type(theirs)
    assert np.array_equal(ours, theirs)


def test_numpy_writes_to_tensors():
    t, a = tl.zeros(2, 3), A.copy()
    assert np.add(A[0], 1, out=t) is t
    assert t.tolist() == [[2, 3, 4]] * 2
    assert np.add(t, 1, out=a) is a
    assert np.negative(t, out=t, where=t > 2) is t
    row = t[0]
    assert np.sum(A, axis=0, out=row) is row
    np.add.at(t, (1, [0, 0]), 1)
    np.copyto(t[:, 2], 0)
    assert t.tolist() == [[5, 7, 0], [4, -3, 0]]
    a += t
    assert type(a) is np.ndarray
    assert np.divmod(A, 2, out=(t, None))[0] is t
    with pytest.raises(ValueError, match="read-only"):
        np.add.at(tl.frombuffer(bytes(8)), [0], 1)


def test_other_libraries_get_their_turn():
    class Foreign:
        def __array_ufunc__(self, ufunc, method, *inputs, **options):
            return "ufunc"

        def __array_function__(self, function, types, args, kwargs):
            return "function"

    t = tl.ones(2)
    assert (np.add(t, Foreign()), np.concatenate([t, Foreign()])) == ("ufunc", "function")


BINARY = "+ - * / // % ** @ & | ^ << >>".split(" ")  # noqa: SIM905


class Wary:
    """Like Dask's array, its operators decline array types that it has not heard of."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return Wary(ufunc(*map(np.asarray, inputs)))

    def __radd__(self, other):
        return np.add(other, self) if isinstance(other, np.ndarray) else NotImplemented


@pytest.mark.parametrize("symbol", [*BINARY, "<", "<=", "==", "!=", ">", ">="])
def test_operators_defer_to_another_librarys_array(symbol):
    a, b = np.array([[1, 2], [3, 4]]), np.array([[2, 2], [1, 5]])
    for code in (f"x {symbol} y", f"y {symbol} x"):
        result = eval(code, {"x": tl.tensor(a), "y": Wary(b)})
        assert type(result) is Wary
        assert np.array_equal(result.values, eval(code, {"x": a, "y": b}))


@pytest.mark.parametrize("symbol", BINARY)
def test_in_place_with_another_librarys_array_stays_in_place(symbol):
    a, b = np.array([[1, 2], [3, 4]], "f8" if symbol == "/" else "i8"), np.array([[2, 2], [1, 5]])
    t = tl.tensor(a)
    names = {"x": t, "y": Wary(b)}
    exec(f"x {symbol}= y", names)
    assert names["x"] is t
    assert_same(t, eval(f"a {symbol} b"))


def test_an_operand_that_opts_out_of_ufuncs_or_has_priority_is_handed_the_tensor():
    class Reflecting:
        def __radd__(self, other):
            return other

        __gt__ = __radd__

    t = tl.ones(2)
    for attribute in ({"__array_ufunc__": None}, {"__array_priority__": 100}):
        other = type("Other", (Reflecting,), attribute)()
        assert t + other is t
        assert (t < other) is t


def test_equality_with_any_array_compares_elements():
    class Column:
        def __array__(self, dtype=None, copy=None):
            return np.array([1, 3])

    t = tl.tensor([1, 2])
    assert (t == Column()).tolist() == (Column() == t).tolist() == [True, False]
    assert (t != Column()).tolist() == [False, True]
    assert np.ma.array(2) in t
    assert None not in t


def test_a_list_that_holds_itself_is_refused():
    endless = [tl.ones(1)]
    endless.append(endless)
    with pytest.raises(RecursionError):
        np.concatenate(endless)
