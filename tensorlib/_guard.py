"""Forbidding hidden copies."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Literal

from . import _core


def copy_guard(mode: Literal["raise", "warn"] = "raise") -> AbstractContextManager[None]:
    """Flag each reshape, ravel or asarray in a ``with`` block that would silently copy.

    It raises CopyError, or with ``"warn"`` issues CopyWarning. Copies that were asked for are never
    flagged: those of ``clone``, ``astype`` and ``flatten``, which always copies. Nor are those that
    NumPy's own functions make. The guard is local to the thread or task.
    """
    if mode not in ("raise", "warn"):
        raise ValueError(f"copy_guard takes 'raise' or 'warn', not {mode!r}")
    return _guarded(mode)


@contextmanager
def _guarded(mode: str) -> Iterator[None]:
    token = _core.copy_mode.set(mode)
    try:
        yield
    finally:
        _core.copy_mode.reset(token)
