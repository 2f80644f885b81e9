"""Python threads, for work that releases the GIL but cannot run on the C pool.

``concurrent.futures`` would not do. It takes locks in Python code, so Ctrl-C can leave one held and
hang its workers. The consumer here uses only locks and queues that are written in C, and never
waits for a call that no worker has begun: it makes that call itself.
"""

import atexit
import os
import sys
from _queue import Empty, SimpleQueue
from _thread import interrupt_main, start_new_thread
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice, starmap
from mmap import MAP_PRIVATE, mmap
from threading import Lock, Thread, current_thread
from typing import Any, TypeVar

from . import _core

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MAX_THREADS = 16
# A start takes two stacks and two malloc arenas. With less address space the work would starve.
_ROOM_FOR_A_THREAD = 192 << 20
_START_SECONDS = 1  # a thread that runs out of memory as it starts never reports back


def ordered_map(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """``map`` on all cores, working only a few items ahead. No thread outlives it."""
    items = iter(items)
    first = list(islice(items, 2))
    threads = min(_core.get_num_threads(), _MAX_THREADS)
    if threads == 1 or len(first) < 2:
        yield from map(function, chain(first, items))
    else:
        yield from map_ahead(function, chain(first, items), threads, ahead=2 * threads)


def map_ahead(
    function: Callable[[_Item], _Result], items: Iterable[_Item], threads: int, ahead: int
) -> Iterator[_Result]:
    """``map`` on background threads, which end when the iterator does, or is dropped.

    Where there can be no thread (with little memory, at interpreter exit, or in a child forked
    meanwhile) the consumer does all the work.
    """
    workers, pending = _Workers(threads), deque[_Task]()
    tasks = map(partial(workers.submit, function), items)
    try:
        try:
            pending.extend(islice(tasks, ahead))
            for _ in map(pending.append, tasks):
                yield workers.result(pending.popleft())
            while pending:
                yield workers.result(pending.popleft())
        finally:
            pending.clear()  # or a traceback would keep them
            workers.stop()
    except KeyboardInterrupt as interrupt:
        workers.stop(wait=False)  # the interrupt may have cut the first one short
        if not isinstance(interrupt.__context__, GeneratorExit):
            raise
        # Python ignores what a dropped generator raises, so the signal is sent again. A plain call
        # would be followed by a check for signals, here. Unpacking is not.
        (_,) = starmap(interrupt_main, [()])


class _Task:
    """One call. Whoever takes the lock first makes it."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self.call, self.lock = call, Lock()
        self.results: list[Any] = []
        self.errors: list[BaseException] = []


def _done() -> None:
    """Stands for a call whose arguments are no longer needed."""


class _Workers:
    """Up to ``count`` threads, started as tasks come."""

    def __init__(self, count: int) -> None:
        self._process = os.getpid()
        self._tasks = SimpleQueue[_Task | None]()
        self._threads: list[Thread] = []
        self._to_start = 0 if sys.is_finalizing() else count
        self._is_stopped = self._is_left = False

    def submit(self, function: Callable[[Any], Any], item: Any) -> _Task:
        task = _Task(partial(function, item))
        if (self._threads or self._to_start) and not self._is_stopped and self._is_ours():
            self._tasks.put(task)
            if self._to_start:
                self._to_start -= 1
                self._start_thread()
        return task

    def result(self, task: _Task) -> Any:
        if self._is_ours():
            task.lock.acquire()
        call, task.call = task.call, _done  # a busy worker may hold the task for long after this
        if task.errors:
            raise task.errors.pop()  # left in the task, it would make a cycle with its traceback
        return task.results.pop() if task.results else call()

    def stop(self, wait: bool = True) -> None:
        """Calls that have begun still finish."""
        if not self._is_ours():
            return
        self._is_stopped = True
        self._tasks.put(None)
        self._tasks = SimpleQueue()
        if wait:
            for thread in self._threads:
                if thread is not current_thread():  # the garbage collector may call from any
                    thread.join()
        self._is_left = True

    def _is_ours(self) -> bool:
        """A forked child has none of the threads, and must touch none of their locks."""
        return os.getpid() == self._process

    def _start_thread(self) -> None:
        """``Thread.start`` can hang, and Ctrl-C can spoil it, so a bare thread calls it."""
        tried, tasks = SimpleQueue[None](), self._tasks

        def start() -> None:
            with suppress(RuntimeError, MemoryError):
                # Freeing a Thread runs a callback, which would swallow Ctrl-C on the main thread.
                # Without the GIL, that is where `old` itself is freed, since it was made there.
                for old in _started.copy():
                    if old._is_left and not any(map(Thread.is_alive, old._threads)):
                        old._threads.clear()
                        _started.discard(old)
                _started.add(self)
                thread = Thread(target=self._work, args=[tasks], name="tensorlib", daemon=True)
                thread.start()
                self._threads.append(thread)  # it may be slow to do so itself
            tried.put(None)

        with suppress(RuntimeError, MemoryError, OSError, Empty):
            mmap(-1, _ROOM_FOR_A_THREAD, MAP_PRIVATE).close()
            start_new_thread(start, ())
            tried.get(timeout=_START_SECONDS)

    def _work(self, tasks: SimpleQueue[_Task | None]) -> None:
        self._threads.append(current_thread())
        while task := tasks.get():
            if not self._is_stopped and task.lock.acquire(blocking=False):
                try:
                    task.results.append(task.call())
                except BaseException as error:
                    task.errors.append(error)
                finally:
                    task.lock.release()
            del task
        tasks.put(None)  # for the next worker


_started: set[_Workers] = set()


@atexit.register
def _stop_all() -> None:
    """Or the interpreter would end them in the middle of a call."""
    for workers in _started.copy():
        workers.stop()


def batched(items: Iterable[tuple[_Item, int]], size: int) -> Iterator[list[_Item]]:
    """Groups (item, bytes) pairs into lists of about ``size`` bytes."""
    batch, total = [], 0
    for item, nbytes in items:
        batch.append(item)
        total += nbytes + 256  # even an empty item costs something
        if total >= size:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
