"""Small calls on two threads, on the free-threaded Python that ``make bench`` sets up."""

import json
import os
import subprocess
import sys
import threading
import timeit
from functools import partial
from pathlib import Path

from harness import OURS, Speed, Speeds, race

import tensorlib as tl

ALONE = "the same calls on one thread"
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
CALLS = 2_000_000  # a system may take 30 ms to move a new thread to an idle core


def _call(statement: str, number: int) -> None:
    timeit.Timer(statement, "t = tl.ones(4, 6)", globals={"tl": tl}).timeit(number)


def _on_threads(statement: str, count: int) -> None:
    work = partial(_call, statement, CALLS // count)
    threads = [threading.Thread(target=work) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _measure(statement: str) -> dict[str, float]:
    calls = {OURS: partial(_on_threads, statement, 2), ALONE: partial(_on_threads, statement, 1)}
    return {name: seconds / CALLS for name, seconds in race(calls, rounds=5).items()}


def threads(folder: Path) -> Speeds:
    python = os.environ.get("FREE_VENV_PYTHON", sys.executable)
    results = json.loads(subprocess.check_output([python, __file__]))
    parts = [Speed(statement, seconds, [ALONE], 0) for statement, seconds in results.items()]
    return Speeds("two threads, each with a 4 x 6 tensor, on free-threaded Python", parts, 1.6)


ROWS = {"threads": threads}

if __name__ == "__main__":
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        sys.exit("this row needs free-threaded Python: make bench ROWS=threads FREE_PYTHON=...")
    print(json.dumps({statement: _measure(statement) for statement in STATEMENTS}))
