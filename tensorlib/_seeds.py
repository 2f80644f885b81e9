"""The default generator, and the stream of its own that each child process gets."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from operator import index
from threading import RLock
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from . import _core

if TYPE_CHECKING:
    from numpy.random import Generator

# numpy.random is slow to import, so that is left to the first use. A fork waits for this lock, or
# the child could inherit half of the module.
_lock = RLock()


def new_generator(seed: int | Sequence[int] | None, key: tuple[int, ...] = ()) -> Generator:
    """Each key gives an independent stream. With no seed, the system supplies one."""
    with _lock:
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


class _Stream:
    """A process's seed, and its place among the descendants of the process that chose the seed."""

    def __init__(self, seed: int | None = None, key: tuple[int, ...] = ()) -> None:
        self.restart(seed, key)

    def restart(self, seed: int | None, key: tuple[int, ...] = ()) -> None:
        _core.cache_default_generator(None)
        self.seed, self._key, self._children = seed, key, 0
        self._generator: Generator | None = None

    def generator(self) -> Generator:
        with _lock:
            generator = self._generator = self._generator or new_generator(self.seed, self._key)
            return generator

    def is_settled(self) -> bool:
        """False while the process may still get its parent's stream, or a DataLoader's seed."""
        is_being_spawned = getattr(_current_process(), "_inheriting", False)
        may_become_worker = self.seed is None and self._key and "torch.utils.data" in sys.modules
        return not is_being_spawned and not may_become_worker

    def next_child(self) -> tuple[int | None, tuple[int, ...]]:
        with _lock:
            self._children += 1
            return self.seed, (*self._key, self._children - 1)

    def state(self) -> dict[str, Any]:
        """Long integers are text, which every checkpoint format can hold."""
        state: Any = self.generator().bit_generator.state
        return {
            "generator": state | {"state": {k: hex(n) for k, n in state["state"].items()}},
            "seed": None if self.seed is None else hex(self.seed),
            "key": list(self._key),
            "children": self._children,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        try:
            seed = None if state["seed"] is None else int(state["seed"], 16)
            key, children = tuple(map(index, state["key"])), index(state["children"])
            numbers = {name: int(text, 16) for name, text in state["generator"]["state"].items()}
            checked = new_generator(seed, (*key, children)).bit_generator
            checked.state = {**state["generator"], "state": numbers}
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"set_rng_state takes what get_rng_state gave: {error!r}") from None
        self.generator().bit_generator.state = checked.state  # manual_seed has handed it out
        self.seed, self._key, self._children = seed, key, children

    def __reduce__(self) -> tuple[Any, ...]:
        """multiprocessing pickles it once for each child that it starts without a plain fork."""
        return _Stream, self.next_child()


_own = _Stream()
_forked_child: tuple[int | None, tuple[int, ...]] = (None, ())


def _current_process() -> Any:
    current_process = getattr(sys.modules.get("multiprocessing"), "current_process", None)
    return current_process and current_process()


def _inherited_settings() -> dict[str, Any]:
    """What multiprocessing hands down to a child. It has no public way to add to that.

    A spawned child gets them only after it has imported the main script. So a ``manual_seed`` at
    the top of that script does not give all children one stream.
    """
    return getattr(_current_process(), "_config", {})


def _current() -> _Stream:
    stream: _Stream = _inherited_settings().get(__name__, _own)
    if stream.seed is None:
        # In its workers a DataLoader seeds Python and NumPy, but it does not know of us.
        get_worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
        if worker := get_worker_info and get_worker_info():
            with _lock:
                if stream.seed is None:
                    stream.restart(worker.seed, (worker.id,))
    return stream


def _handed_down() -> _Stream:
    """The current stream, from which those of all children will now follow."""
    import multiprocessing  # noqa: F401

    stream = _inherited_settings()[__name__] = _current()
    return stream


def manual_seed(seed: SupportsIndex) -> Generator:
    """Seed the generator that random functions use by default, and return it."""
    number = index(seed)
    with _lock:
        stream = _handed_down()
        stream.restart(number % 2**64 if number < 0 else number)
        return stream.generator()


def get_rng_state() -> dict[str, Any]:
    """The default generator's state as plain values, with what decides its children's streams."""
    with _lock:
        return _current().state()


def set_rng_state(state: Mapping[str, Any]) -> None:
    """Put the default generator back to where ``get_rng_state`` found it."""
    with _lock:
        _handed_down().restore(state)


def _default_generator() -> Generator:
    """Finding it takes longer than a small draw, so the extension keeps it until a restart."""
    with _lock:
        stream = _current()
        generator = stream.generator()
        if stream.is_settled():
            _core.cache_default_generator(generator)
        return generator


def generator_or_default(generator: Generator | None) -> Generator:
    if generator is None:
        return _default_generator()
    if not isinstance(generator, np.random.Generator):
        raise TypeError(
            f"generator must be a numpy.random.Generator, not {type(generator).__name__}. "
            "numpy.random.default_rng(seed) makes one"
        )
    return generator


def _before_fork() -> None:
    global _forked_child  # noqa: PLW0603
    _lock.acquire()
    _forked_child = _current().next_child()


def _after_fork_in_child() -> None:
    _current().restart(*_forked_child)
    _lock.release()


_core.set_generator_hook(generator_or_default)
os.register_at_fork(
    before=_before_fork, after_in_parent=_lock.release, after_in_child=_after_fork_in_child
)
