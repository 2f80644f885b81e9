"""Threaded work while other processes keep every core busy.

A thread that loses its core in mid-task holds up the whole call, so threads can then cost more than
they gain. A short turn would hide that, so each spans many time slices.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import limits
import sweep
from race import OURS
from results import Point, timed


@contextmanager
def _every_core_taken() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(limits.THREADS):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(spinner.kill)
        yield


def busy(folder: Path) -> Iterator[Point]:
    for operation in ["copy", "gather", "add", "sum", "load"]:
        for side in (512, 4096):
            found = sweep.contestants(operation, (side, side), "float32", folder)
            alone = f"{found[OURS].setup}\ntl.set_num_threads(1)"
            found[f"{OURS} on one thread"] = replace(found[OURS], setup=alone)
            with _every_core_taken():
                point = timed(operation, found, sweep.FLOOR, rounds=5, span=0.1)
            yield replace(point, size=sweep.label(4 * side * side))


ROWS = {"busy": busy}
