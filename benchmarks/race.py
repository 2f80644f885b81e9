"""The one way in which everything is timed: each contestant has a process, and they take turns."""

import os
import signal
import socket
import statistics
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import cycle
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import numpy as np

OURS = "tensorlib"
SPAN = 0.01  # the seconds for which a turn repeats a short call

# Once glibc has freed a block this large, it keeps smaller ones for reuse, as in any program that
# has run for a while. Without this the peers would pay page faults on more of their results.
AGE_THE_HEAP = "len(bytes(31 << 20))"


@dataclass(frozen=True)
class Contestant:
    """Python source for one process. Only ``statement`` is timed."""

    imports: str
    statement: str
    setup: str = ""  # runs once
    prepare: str = ""  # runs before each call
    result: str = ""  # an expression, after the first call, on which all contestants must agree
    figure: str = ""  # an expression, after each turn, for a number other than time or memory
    python: str = sys.executable


@dataclass
class Turns:
    """What one contestant measured."""

    times: list[float] = field(default_factory=list)
    peaks: list[int] = field(default_factory=list)
    figures: list[float] = field(default_factory=list)
    first: float | None = None

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    @property
    def peak(self) -> float:
        """How many bytes resident memory rose by."""
        return statistics.median(self.peaks)

    @property
    def figure(self) -> float:
        return statistics.median(self.figures)


class ContestantError(Exception):
    """A contestant raised an exception, or died."""


@cache
def _server(python: str, imports: str) -> tuple[socket.socket, subprocess.Popen[bytes]]:
    """It ends when this process does, since that closes the socket."""
    ours, theirs = socket.socketpair()
    with theirs:
        script = Path(__file__).with_name("server.py")
        command = [python, "-W", "ignore", script, str(theirs.fileno()), imports]
        return ours, subprocess.Popen(command, pass_fds=[theirs.fileno()])


class _Process:
    """It is stopped between its turns, so that its idle workers cannot spin on another's cores."""

    def __init__(self, contestant: Contestant) -> None:
        self.contestant = contestant
        self.pipe, theirs = Pipe()
        with theirs, self._alive():
            requests, _ = _server(contestant.python, contestant.imports)
            socket.send_fds(requests, [b"+"], [theirs.fileno()])
        with self._alive():
            self.group = self.pipe.recv()

    @contextmanager
    def _alive(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            raise ContestantError(f"the process died: {self.contestant.imports}") from None

    def ask(self, *request: object) -> Any:
        with self._alive():
            os.killpg(self.group, signal.SIGCONT)
            self.pipe.send(request)
            answer, error = self.pipe.recv()
        if error:
            raise ContestantError(f"in {self.contestant.statement}\n{error}")
        os.killpg(self.group, signal.SIGSTOP)
        return answer

    def _spread_threads(self) -> None:
        """Wakes each thread on a core of its own, and then lets the system move it again.

        A new worker often starts on its caller's core. Until the system moves it, which can take
        many turns, a library that spins while it waits loses a whole time slice in each call.
        """
        cores = sorted(os.sched_getaffinity(0))
        workers = {*map(int, os.listdir(f"/proc/{self.group}/task"))} - {self.group}
        places = {self.group: cores[0]} | dict(zip(workers, cycle(cores[1:]), strict=False))
        for thread, core in places.items():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread, [core])
        self.ask("evaluate", "None")
        for thread in places:
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread, cores)

    def take_turn(self, turns: Turns, span: float) -> None:
        self._spread_threads()
        seconds, peak = self.ask("time", span)
        turns.times.append(seconds)
        turns.peaks.append(peak)
        if self.contestant.figure:
            turns.figures.append(self.ask("evaluate", self.contestant.figure))

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.group, signal.SIGKILL)
        self.pipe.poll(10)  # the system closes its end only after it has freed the memory
        self.pipe.close()


@contextmanager
def _started(contestant: Contestant) -> Iterator[_Process]:
    with closing(_Process(contestant)) as process:
        process.ask(contestant.setup, contestant.prepare, contestant.statement)
        yield process


def _check_agreement(results: Mapping[str, Any]) -> None:
    arrays = [(name, np.asarray(result)) for name, result in results.items()]
    for name, result in arrays[1:]:
        reference, expected = arrays[0]
        if result.shape != expected.shape:
            raise ContestantError(f"{name} gives {result.shape}, {reference} {expected.shape}")
        if np.array_equal(result, expected):
            continue
        # Libraries round differently, and add in different orders.
        if result.dtype.kind != "f" or not np.allclose(result, expected, rtol=1e-3, atol=1e-5):
            raise ContestantError(f"{name} and {reference} give different results")


def race(
    contestants: Mapping[str, Contestant], rounds: int, span: float = SPAN, fresh: bool = False
) -> dict[str, Turns]:
    """Each contestant makes a first call, and then has one turn in each round.

    With ``fresh``, for a job that a program does once, each turn is one call in a new process.
    """
    turns, results = {name: Turns() for name in contestants}, {}

    def check(name: str, process: _Process) -> None:
        if process.contestant.result and name not in results:
            results[name] = process.ask("evaluate", process.contestant.result)

    with ExitStack() as stack:
        processes = {}
        for name in [] if fresh else contestants:
            process = processes[name] = stack.enter_context(_started(contestants[name]))
            turns[name].first, _ = process.ask("time", 0)
            check(name, process)
            process.ask("evaluate", AGE_THE_HEAP)
        for number in range(rounds):
            for name in list(contestants)[:: -1 if number % 2 else 1]:
                if fresh:
                    with _started(contestants[name]) as process:
                        process.take_turn(turns[name], 0)
                        check(name, process)
                else:
                    processes[name].take_turn(turns[name], span)
    _check_agreement(results)
    return turns


def duration(seconds: float) -> str:
    for unit, size in [("s", 1), ("ms", 1e-3), ("µs", 1e-6)]:
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"
