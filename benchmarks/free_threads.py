"""Small calls on two threads, on the free-threaded Python that ``make bench`` sets up."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from race import OURS, Contestant
from results import Point, geometric_mean, timed

STATEMENTS = [
    "t.reshape(6, 4)",
    "t[1:3, ::2]",
    "t.shape",
    "tl.empty((4, 6))",
    "t + t",
    "t.sum()",
    "t.clone()",
    "t.numpy()",
    "t.resize_(6, 4).resize_(4, 6)",
]
# So many calls, because a system may take 30 ms to move a new thread to an idle core.
SETUP = """
if getattr(sys, "_is_gil_enabled", lambda: True)():
    raise RuntimeError("this needs free-threaded Python: make bench ROWS=threads FREE_PYTHON=...")

def call(number):
    timeit.Timer({statement!r}, "t = tl.ones(4, 6)", globals={{"tl": tl}}).timeit(number)

def on_threads(count):
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(call, [2_000_000 // count] * count))
"""
IMPORTS = "import sys, timeit, tensorlib as tl\nfrom concurrent.futures import ThreadPoolExecutor"


def threads(folder: Path) -> Iterator[Point]:
    python, points = os.environ.get("FREE_VENV_PYTHON", sys.executable), []
    for statement in STATEMENTS:
        setup = SETUP.format(statement=statement)
        found = {
            name: Contestant(IMPORTS, f"on_threads({count})", setup, python=python)
            for name, count in [(OURS, 2), ("one thread", 1)]
        }
        points.append(timed(f"2M times `{statement}`", found, 0, rounds=3))
        yield points[-1]
    yield geometric_mean("Those 9 on two threads, each with a 4 x 6 tensor", points, 1.6)


ROWS = {"threads": threads}
