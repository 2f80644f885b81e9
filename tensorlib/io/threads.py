"""Python threads, for work that releases the GIL but cannot run on the C pool."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from .. import _core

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
        return
    try:
        from concurrent.futures import ThreadPoolExecutor
    except RuntimeError:  # it declines at interpreter exit, when checkpoints are often saved
        yield from map(function, chain(first, items))
        return
    executor = ThreadPoolExecutor(threads, "tensorlib")
    pending: deque[Callable[[], _Result]] = deque()
    try:
        for item in chain(first, items):
            try:
                pending.append(executor.submit(function, item).result)
            except RuntimeError:  # the exit has begun meanwhile
                pending.append(partial(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()
    finally:
        executor.shutdown(cancel_futures=True)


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
