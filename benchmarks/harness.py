"""Times contestants side by side, and describes a row of the table."""

import gc
import math
import os
import random
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

OURS = "tensorlib"
LIMIT = "limit: "  # starts the name of a contestant that only moves the bytes
Call = Callable[[], object]

# Long enough for any library's workers to stop spinning, so that none takes a core from the next.
SETTLE_SECONDS = 0.02
LEAST_SAMPLE_SECONDS = 0.003
LONG_CALL_SECONDS = 0.03
FAR_BEHIND = 4  # times the quickest peer's time

PRELUDE = """
def resident(field):
    with open("/proc/self/status") as status:
        return int(status.read().split(field)[1].split()[0]) * 1024
"""


def _is_peer(name: str) -> bool:
    return not name.startswith((OURS, LIMIT))


def _quickest_peer(seconds: Mapping[str, float]) -> str:
    return min(filter(_is_peer, seconds), key=seconds.__getitem__)


@dataclass
class Speed:
    """Seconds per contestant. The ratio is to the fastest of ``against``."""

    work: str
    seconds: dict[str, float]
    against: list[str]
    floor: float

    @property
    def peer(self) -> str:
        return min(self.against, key=self.seconds.__getitem__)

    @property
    def ratio(self) -> float:
        return self.seconds[self.peer] / self.seconds[OURS]

    @property
    def best_peer(self) -> str:
        """It need not be the one that the floor names."""
        return _quickest_peer(self.seconds)

    @property
    def best_ratio(self) -> float:
        return self.seconds[self.best_peer] / self.seconds[OURS]

    @property
    def of_limit(self) -> float | None:
        """The time of the machine's limit over ours."""
        limits = [s for name, s in self.seconds.items() if name.startswith(LIMIT)]
        return min(limits) / self.seconds[OURS] if limits else None

    @property
    def passed(self) -> bool:
        return self.ratio >= self.floor

    def summary(self) -> str:
        floor = f"floor {self.floor}x" if self.floor else "no floor"
        limit = f", {self.of_limit:.2f} of the limit" if self.of_limit else ""
        best = f", {self.best_ratio:.2f}x {self.best_peer}" if self.best_peer != self.peer else ""
        return f"{self.ratio:.2f}x {self.peer} ({floor}){best}{limit}"

    def details(self) -> str:
        return ", ".join(f"{name} {duration(s)}" for name, s in self.seconds.items())


@dataclass
class Speeds:
    """Races that each have a floor, and one more for the geometric mean of their ratios."""

    work: str
    parts: list[Speed]
    floor: float = 0

    @property
    def ratio(self) -> float:
        return statistics.geometric_mean(part.ratio for part in self.parts)

    @property
    def best_ratio(self) -> float:
        return statistics.geometric_mean(part.best_ratio for part in self.parts)

    @property
    def passed(self) -> bool:
        return self.ratio >= self.floor and all(part.passed for part in self.parts)

    def summary(self) -> str:
        return f"{self.ratio:.2f}x, geometric mean" + f" (floor {self.floor}x)" * bool(self.floor)

    def details(self) -> str:
        return "\n".join(f"{part.work}: {part.summary()}; {part.details()}" for part in self.parts)


@dataclass
class Size:
    """An amount per contestant, of which ours must not exceed ``ceiling``."""

    work: str
    amounts: dict[str, float]
    unit: str
    ceiling: float

    @property
    def passed(self) -> bool:
        return self.amounts[OURS] <= self.ceiling

    def summary(self) -> str:
        return f"{self.amounts[OURS]:,.1f} {self.unit} (at most {self.ceiling:,.0f})"

    def details(self) -> str:
        return ", ".join(f"{name} {n:,.1f} {self.unit}" for name, n in self.amounts.items())


@dataclass
class Sizes:
    """Amounts that each have a ceiling."""

    work: str
    parts: list[Size]

    @property
    def passed(self) -> bool:
        return all(part.passed for part in self.parts)

    def summary(self) -> str:
        return ", ".join(part.summary() for part in self.parts)

    def details(self) -> str:
        return "\n".join(f"{part.work}: {part.details()}" for part in self.parts)


def duration(seconds: float) -> str:
    if seconds < 1e-6:
        return f"{seconds * 1e9:.0f} ns"
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:,.1f} ms"


def _is_far_behind(name: str, best: Mapping[str, float]) -> bool:
    if not _is_peer(name):
        return False
    return best[name] > max(FAR_BEHIND * best[_quickest_peer(best)], LONG_CALL_SECONDS)


def race(
    calls: Mapping[str, Call], rounds: int, prepare: Call | None = None, slow_rest: bool = False
) -> dict[str, float]:
    """The best time of each call, taking turns. Freeing its result is inside the timing.

    A machine's speed drifts within seconds, so close contestants should meet often. With
    ``slow_rest`` a peer far behind the others skips every second round. It never drops out:
    its first rounds may have met memory that a virtual machine had yet to fetch.
    """
    best = dict.fromkeys(calls, math.inf)
    order, shuffler = list(calls.items()), random.Random(0)
    for number in range(rounds):
        shuffler.shuffle(order)  # a call inherits the state of memory from the one before it
        for name, call in order:
            if slow_rest and number > 1 and number % 2 and _is_far_behind(name, best):
                continue
            if prepare:
                prepare()
            gc.collect(1)
            time.sleep(SETTLE_SECONDS)
            start = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def race_repeatedly(
    calls: Mapping[str, Call], rounds: int, prepare: Call | None = None
) -> dict[str, float]:
    """A race for calls of any length, after one round to warm up.

    Short calls are repeated, all equally often: the first few find the cache cold and the workers
    asleep, so whoever was repeated more would seem faster.
    """
    first = race(calls, 1, prepare)
    short = [calls[name] for name, s in first.items() if name != OURS and s < LONG_CALL_SECONDS]
    seconds = [min(timeit.repeat(call, number=1, repeat=3)) for call in short]
    number = math.ceil(LEAST_SAMPLE_SECONDS / min(seconds, default=LONG_CALL_SECONDS))
    loops = {name: partial(timeit.Timer(call).timeit, number) for name, call in calls.items()}
    return {name: s / number for name, s in race(loops, rounds, prepare, slow_rest=True).items()}


def race_statements(
    statements: Mapping[str, str], names: dict[str, Any], number: int
) -> dict[str, float]:
    """The same for statements too short to time one by one."""
    timers = {name: timeit.Timer(code, globals=names) for name, code in statements.items()}
    loops = {name: lambda timer=timer: timer.timeit(number) for name, timer in timers.items()}
    return {name: seconds / number for name, seconds in race(loops, rounds=7).items()}


def geometric_mean(results: Iterable[dict[str, float]]) -> dict[str, float]:
    rows = list(results)
    return {name: statistics.geometric_mean(row[name] for row in rows) for name in rows[0]}


def clear(folder: Path) -> None:
    for path in folder.iterdir():
        path.unlink()


def warm(folder: Path) -> None:
    """Brings every file into the page cache: a system may evict idle pages within seconds."""
    with open(os.devnull, "wb") as nowhere:
        for path in folder.iterdir():
            with path.open("rb") as file:
                while os.sendfile(nowhere.fileno(), file.fileno(), None, 1 << 30):
                    pass


def race_reads(calls: Mapping[str, Call], rounds: int, folder: Path) -> dict[str, float]:
    os.sync()  # or write-back would run during the timing
    return race(calls, rounds, partial(warm, folder), slow_rest=True)


def run_script(script: str, *arguments: object) -> list[float]:
    """The numbers that a script prints, run in a process of its own."""
    command = [sys.executable, "-c", PRELUDE + script, *map(str, arguments)]
    return [float(n) for n in subprocess.check_output(command, cwd=Path(__file__).parent).split()]
