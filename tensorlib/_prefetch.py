"""Working ahead of a consumer, on one background thread."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

_Result = TypeVar("_Result")


def prefetched(make: Callable[[int], _Result], count: int, ahead: int) -> Iterator[_Result]:
    """``make(0)`` to ``make(count - 1)``. The thread ends when the iterator does, or is dropped.

    Where there can be no thread (at interpreter exit, or in a child forked meanwhile) the consumer
    does the work itself.
    """
    try:
        from concurrent.futures import Future, ThreadPoolExecutor
    except RuntimeError:
        yield from map(make, range(count))
        return
    process, workers = os.getpid(), list[int]()
    executor = ThreadPoolExecutor(1, "tensorlib", lambda: workers.append(threading.get_ident()))
    pending: deque[Future[_Result]] = deque()
    try:
        for number in range(count):
            if os.getpid() != process:
                yield make(number)
                continue
            try:
                for later in range(number + len(pending), min(number + ahead + 1, count)):
                    pending.append(executor.submit(make, later))
            except RuntimeError:
                pass
            yield pending.popleft().result() if pending else make(number)
    finally:
        pending.clear()  # or a traceback would keep them
        if os.getpid() == process:
            # The garbage collector may finish this iterator on the worker's own thread.
            executor.shutdown(wait=threading.get_ident() not in workers, cancel_futures=True)
