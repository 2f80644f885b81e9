"""Threaded work while other processes keep every core busy.

A thread that loses its core in mid-task holds up the whole call, so threads can then cost more than
they gain. The best time of a short call would hide that: each sample spans many time slices.
"""

import subprocess
import sys
import timeit
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import limits
import numpy as np
import sweep
from harness import OURS, Call, Speed, Speeds, race

import tensorlib as tl

SAMPLE_SECONDS = 0.1
ALONE = f"{OURS} on one thread"


@contextmanager
def _every_core_taken() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(limits.THREADS):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(spinner.kill)
        yield


def _repeat(call: Call, number: int, threads: int) -> None:
    tl.set_num_threads(threads)
    timeit.timeit(call, number=number)


def _measure(operation: str, side: int, folder: Path) -> Speed:
    a = np.random.default_rng(0).random((side, side), np.float32)
    calls = sweep.OPERATIONS[operation](a, folder)
    peers, threads = [name for name in calls if name != OURS], tl.get_num_threads()
    calls[ALONE] = calls[OURS]
    numbers = {name: int(SAMPLE_SECONDS / s) + 1 for name, s in _warm_times(calls).items()}
    loops = {
        name: partial(_repeat, call, numbers[name], 1 if name == ALONE else threads)
        for name, call in calls.items()
    }
    with _every_core_taken():
        seconds = {name: s / numbers[name] for name, s in race(loops, rounds=6).items()}
    tl.set_num_threads(threads)
    return Speed(f"{operation}, {sweep.label(a.nbytes)}B", seconds, peers, sweep.FLOOR)


def _warm_times(calls: dict[str, Call]) -> dict[str, float]:
    return {name: min(timeit.repeat(call, number=1, repeat=3)) for name, call in calls.items()}


def busy(folder: Path) -> Speeds:
    operations = ["copy", "gather", "add", "sum", "load"]
    parts = [_measure(name, side, folder) for name in operations for side in (512, 4096)]
    return Speeds("float32, beside one spinning process for each core", parts)


ROWS = {"busy": busy}
