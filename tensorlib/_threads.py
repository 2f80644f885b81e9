"""Python threads, for work that releases the GIL but cannot run on the C pool."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from threading import get_ident
from typing import TypeVar

from . import _core

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MAX_THREADS = 16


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

    Where there can be no thread (at interpreter exit, or in a child forked meanwhile) the consumer
    does the work itself.
    """
    try:
        from concurrent.futures import Future, ThreadPoolExecutor
    except RuntimeError:  # it declines at interpreter exit, when checkpoints are often saved
        yield from map(function, items)
        return
    process, workers = os.getpid(), list[int]()
    executor = ThreadPoolExecutor(threads, "tensorlib", lambda: workers.append(get_ident()))
    pending: deque[tuple[_Item, Future[_Result] | None]] = deque()

    def run(item: _Item, future: Future[_Result]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(item))
            except BaseException as error:
                future.set_exception(error)
                del future  # or the traceback would make a cycle

    def start(item: _Item) -> Future[_Result] | None:
        if os.getpid() != process:
            return None
        future: Future[_Result] = Future()
        try:
            executor.submit(run, item, future)
        except RuntimeError:  # no more threads, or the exit has begun. It may be queued even so
            if future.cancel():
                return None
        return future

    def take() -> _Result:
        item, future = pending.popleft()
        return future.result() if future and os.getpid() == process else function(item)

    try:
        for item in items:
            pending.append((item, start(item)))
            if len(pending) > ahead:
                yield take()
        while pending:
            yield take()
    finally:
        pending.clear()  # or a traceback would keep them
        if os.getpid() == process:
            # The garbage collector may finish this iterator on a worker's own thread.
            executor.shutdown(wait=get_ident() not in workers, cancel_futures=True)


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
