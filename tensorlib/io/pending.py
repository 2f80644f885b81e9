"""The one background save that a process may have under way, and waiting for it."""

import os
from _thread import RLock
from collections.abc import Callable
from typing import Any

from .files import as_path
from .remote.urls import Url


class Job:
    """Whoever comes first runs it: its thread, or else one that would have to wait for it.

    ``work`` does the save. It returns what is left to do once others need no longer wait.
    """

    def __init__(self, file: Any, work: Callable[[], Callable[[], None]]) -> None:
        self.place, self._work = _place_of(file), [work]
        self._lock = RLock()  # which is written in C, so Ctrl-C cannot leave it held

    def finish(self) -> None:
        with self._lock:
            if not self._work:
                return
            rest = self._work.pop()()
            if state.job is self:
                state.job = None
        rest()


class _State:
    def __init__(self) -> None:
        self.forget()
        os.register_at_fork(after_in_child=self.forget)  # a child neither writes nor waits

    def forget(self) -> None:
        self.job: Job | None = None
        self.turn = RLock()  # held from waiting for the last job until the next has started


state = _State()


def after(file: Any) -> Any:
    """Returns the file or folder, once no background save is on its way there."""
    if (job := state.job) is not None:
        place = _place_of(file)
        is_name = isinstance(place, str) and isinstance(job.place, str)
        if place is job.place or (is_name and f"{job.place}/".startswith(f"{place.rstrip('/')}/")):
            job.finish()
    return file


def _place_of(file: Any) -> Any:
    path = as_path(file)
    return file.text if isinstance(file, Url) else file if path is None else os.path.realpath(path)
