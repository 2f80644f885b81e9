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
from types import SimpleNamespace
from typing import Any

import numpy as np

OURS = "tensorlib"
LIMIT = "limit: "  # starts the name of a contestant that only moves the bytes
SPAN = 0.01  # the seconds for which a turn repeats a short call

options = SimpleNamespace(rounds=None)  # a number here replaces that of every race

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
    teardown: str = ""  # an expression that frees what would outlive a killed process
    python: str = sys.executable


@dataclass
class Turns:
    """What one contestant measured."""

    times: list[float] = field(default_factory=list)
    peaks: list[int] = field(default_factory=list)
    figures: list[float] = field(default_factory=list)
    first: float | None = None

    @property
    def all_times(self) -> list[float]:
        return self.times if self.first is None else [self.first, *self.times]

    @property
    def seconds(self) -> float:
        return statistics.median(self.times or self.all_times)

    @property
    def peak(self) -> float:
        """How many MiB resident memory rose by."""
        return statistics.median(self.peaks) / 2**20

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
        except (EOFError, ConnectionError, ProcessLookupError):
            raise ContestantError(f"the process died: {self.contestant.statement}") from None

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
        allowed = {}
        for thread, core in places.items():
            with suppress(ProcessLookupError):
                allowed[thread] = os.sched_getaffinity(thread)
                os.sched_setaffinity(thread, [core])
        self.ask("evaluate", "None")
        for thread, its_cores in allowed.items():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread, its_cores)

    def take_turn(self, turns: Turns, span: float) -> None:
        self._spread_threads()
        seconds, peak, figure = self.ask("time", span)
        turns.times.append(seconds)
        turns.peaks.append(peak)
        turns.figures.append(figure)

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.group, signal.SIGKILL)
        with suppress(EOFError, ConnectionError):
            while self.pipe.poll(10):  # the system closes its end after it has freed the memory
                self.pipe.recv_bytes()
        self.pipe.close()


@contextmanager
def _started(contestant: Contestant) -> Iterator[_Process]:
    with closing(_Process(contestant)) as process:
        process.ask(contestant.setup, contestant.prepare, contestant.statement, contestant.figure)
        yield process
        if contestant.teardown:
            process.ask("evaluate", contestant.teardown)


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


def is_peer(name: str) -> bool:
    return not name.startswith((OURS, LIMIT))


def _is_far_behind(name: str, turns: Mapping[str, Turns]) -> bool:
    """Whether this is a slow peer that cannot be the fastest, and so cannot change a ratio."""
    peers = {peer: turns[peer].all_times for peer in filter(is_peer, turns)}
    own = peers.get(name, [])
    if sum(own) < (5 if len(own) == 1 else 1):  # seconds. A first call may be slow by accident.
        return False
    return min(own) > 2 * min(min(times) for times in peers.values() if times)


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
            turns[name].first, *_ = process.ask("time", 0)
            check(name, process)
            process.ask("evaluate", AGE_THE_HEAP)
        for number in range(options.rounds or rounds):
            for name in list(contestants)[:: -1 if number % 2 else 1]:
                if not contestants[name].figure and _is_far_behind(name, turns):
                    continue
                if fresh:
                    with _started(contestants[name]) as process:
                        process.take_turn(turns[name], 0)
                        check(name, process)
                else:
                    processes[name].take_turn(turns[name], span)
    _check_agreement(results)
    return turns


def evaluate(contestant: Contestant) -> Any:
    """Runs it once, outside any race, and returns its figure."""
    with _started(contestant) as process:
        return process.ask("time", 0)[2]


def in_new_interpreter(script: str) -> Contestant:
    """Its figure is what the script prints. For timing imports, of which a server has made some."""
    command = [sys.executable, "-c", script]
    return Contestant("import subprocess", "", figure=f"float(subprocess.check_output({command}))")
