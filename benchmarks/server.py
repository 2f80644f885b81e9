"""The contestants' side of a race: a server that imports one library, and forks a process for each.

The server runs nothing but the imports, so each process starts with no threads and no warm memory.
"""

import gc
import math
import os
import signal
import socket
import sys
import time
import timeit
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any


def _resident(field: str) -> int:
    return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) * 1024


def _time_per_call(timer: timeit.Timer, span: float, one_by_one: bool) -> float:
    """Calls at least once, and goes on for ``span`` seconds."""
    until = time.perf_counter() + span
    calls, seconds = 1, timer.timeit(1)
    while (left := until - time.perf_counter()) > 0:
        number = 1 if one_by_one else min(calls, math.ceil(left * calls / seconds))
        seconds += timer.timeit(number)
        calls += number
    return seconds / calls


def _answers(race: Connection, names: dict[str, Any]) -> Iterator[object]:
    setup, prepare, statement, figure = race.recv()
    exec(setup, names)
    # timeit turns the collector off, which no program does.
    timer = timeit.Timer(statement, f"gc.enable()\n{prepare}", globals=names)
    gc.collect()
    yield None
    while True:
        match race.recv():
            case "time", span:
                Path("/proc/self/clear_refs").write_text("5")  # resets the peak
                before = _resident("VmRSS:")
                seconds = _time_per_call(timer, span, one_by_one=bool(prepare))
                yield seconds, _resident("VmHWM:") - before, figure and eval(figure, names)
            case "evaluate", expression:
                yield eval(expression, names)


def _compete(race: Connection, names: dict[str, Any]) -> None:
    os.setpgid(0, 0)  # so that the race can pause it together with its workers
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    race.send(os.getpid())
    try:
        for answer in _answers(race, names):
            race.send((answer, None))
    except Exception:
        race.send((None, traceback.format_exc()))


def serve(requests: socket.socket, imports: str) -> None:
    names = {"gc": gc, "os": os}
    exec(imports, names)
    gc.freeze()  # or a collection would copy every page that a process shares with the server
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        with Connection(descriptors[0]) as race:
            os.set_inheritable(race.fileno(), False)
            if os.fork() == 0:
                try:
                    requests.close()
                    _compete(race, names)
                finally:
                    os._exit(0)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2])
