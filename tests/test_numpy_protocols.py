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
