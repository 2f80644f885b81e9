"""The standard's linear algebra, on stacks of matrices, by NumPy's LAPACK."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from . import _core
from ._core import Tensor, matmul
from ._math.bridge import compute, computed, numbers
from ._math.manipulation import matrix_transpose
from ._math.products import tensordot, vecdot

if TYPE_CHECKING:
    from ._core import _DType

__all__ = [
    "LinAlgError", "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh",
    "inv", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "norm",
    "outer", "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "trace", "vecdot",
    "vector_norm",
]  # fmt: skip

LinAlgError = np.linalg.LinAlgError

_Axes = int | tuple[int, ...] | None
_MatrixOrder = float | Literal["fro", "nuc"] | None


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def cholesky(x: Any, /, *, upper: bool = False) -> Tensor:
    """The triangular factor of a positive definite matrix."""
    return computed(np.linalg.cholesky, (x,), upper=upper)


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The cross product of vectors of 3 elements."""
    return computed(np.linalg.cross, (x1, x2), axis=axis)


def det(x: Any, /) -> Tensor:
    """The determinant."""
    return computed(np.linalg.det, (x,))


def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """A read-only view of a diagonal of the last two axes."""
    return _core.asarray(x).diagonal(offset, -2, -1)


def _as_complex(t: Tensor) -> Tensor:
    return t.to(np.complex128 if t.dtype in (np.float64, np.complex128) else np.complex64)


def eig(x: Any, /) -> EigResult:
    """The eigenvalues, and the eigenvectors as columns. Both are always complex."""
    return EigResult(*map(_as_complex, compute(np.linalg.eig, (numbers(x),))))


def eigvals(x: Any, /) -> Tensor:
    """The eigenvalues, which are always complex."""
    return _as_complex(computed(np.linalg.eigvals, (numbers(x),)))


def eigh(x: Any, /, UPLO: Literal["L", "U"] = "L") -> EigResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns."""
    return EigResult(*compute(np.linalg.eigh, (x,), UPLO))


def eigvalsh(x: Any, /, UPLO: Literal["L", "U"] = "L") -> Tensor:
    """The ascending eigenvalues of a Hermitian matrix."""
    return computed(np.linalg.eigvalsh, (x,), UPLO)


def inv(x: Any, /) -> Tensor:
    """The inverse."""
    return computed(np.linalg.inv, (x,))


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: _MatrixOrder = "fro") -> Tensor:
    """A norm of the last two axes."""
    return computed(np.linalg.matrix_norm, (x,), keepdims=keepdims, ord=ord)


def vector_norm(x: Any, /, *, axis: _Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """A norm of the elements along some axes, or of all."""
    return computed(np.linalg.vector_norm, (x,), axis=axis, keepdims=keepdims, ord=ord)


def norm(x: Any, /, ord: _MatrixOrder = None, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    """``vector_norm`` or ``matrix_norm``, as NumPy spells them."""
    return computed(np.linalg.norm, (x,), ord, axis, keepdims)


def matrix_power(x: Any, n: int, /) -> Tensor:
    """The product of ``n`` copies of a square matrix, or of its inverse if ``n`` is negative."""
    return computed(np.linalg.matrix_power, (x,), n)


def _plain(tolerance: Any) -> Any:
    return numbers(tolerance) if isinstance(tolerance, Tensor) else tolerance


def matrix_rank(x: Any, /, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Tensor:
    """How many singular values exceed ``rtol`` times the largest."""
    return computed(np.linalg.matrix_rank, (x,), _plain(tol), hermitian, rtol=_plain(rtol))


def outer(x1: Any, x2: Any, /) -> Tensor:
    """The product of each element of one vector with each of another."""
    return computed(np.linalg.outer, (x1, x2))


def pinv(x: Any, /, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Tensor:
    """The pseudo-inverse. ``rtol`` is by default the larger extent times the dtype's ``eps``."""
    if rcond is not None and rtol is not None:
        raise ValueError("pinv takes rcond or rtol, not both")
    tolerance = _plain(rtol if rcond is None else rcond)
    return computed(np.linalg.pinv, (x,), hermitian=hermitian, rtol=tolerance)


def qr(x: Any, /, mode: Literal["reduced", "complete", "r", "raw"] = "reduced") -> Any:
    """An orthonormal ``Q`` and an upper triangular ``R`` whose product is ``x``."""
    result = compute(np.linalg.qr, (x,), mode)
    return QRResult(*result) if mode in ("reduced", "complete") else result


def slogdet(x: Any, /) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its magnitude."""
    return SlogdetResult(*compute(np.linalg.slogdet, (x,)))


def solve(x1: Any, x2: Any, /) -> Tensor:
    """The ``y`` for which ``x1 @ y`` is ``x2``."""
    return computed(np.linalg.solve, (x1, x2))


def svd(
    x: Any, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """``U``, the descending singular values ``S``, and ``Vh``; or without ``compute_uv``, ``S``."""
    result = compute(np.linalg.svd, (x,), full_matrices, compute_uv, hermitian)
    return SVDResult(*result) if compute_uv else result


def svdvals(x: Any, /) -> Tensor:
    """The descending singular values."""
    return computed(np.linalg.svdvals, (x,))


def trace(x: Any, /, *, offset: int = 0, dtype: _DType = None) -> Tensor:
    """The sum of a diagonal of the last two axes."""
    return diagonal(_core.operand(x), offset=offset).sum(-1, dtype)
