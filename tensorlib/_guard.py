"""Forbidding hidden copies."""

from _thread import get_ident
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Literal

from . import _core


def copy_guard(mode: Literal["raise", "warn"] = "raise") -> AbstractContextManager[None]:
    """Flag each reshape, ravel or asarray in a ``with`` block that would silently copy.

    It raises CopyError, or with ``"warn"`` issues CopyWarning. It also flags ``from_dlpack``, and
    ``flatten`` with dimensions, which in PyTorch gives a view. Copies that were asked for, as by
    ``clone`` and ``astype``, are never flagged. Nor are those that another library makes in
    ``__array__``. The guard is local to the thread or task.
    """
    if mode not in ("raise", "warn"):
        raise ValueError(f"copy_guard takes 'raise' or 'warn', not {mode!r}")
    return _guarded(mode)


@contextmanager
def _guarded(mode: str) -> Iterator[None]:
    # On free-threaded Python a new thread inherits the context, and would keep the guard for good.
    token = _core.copy_mode.set((mode, get_ident()))
    try:
        yield
    finally:
        _core.copy_mode.reset(token)
