"""Runs random programs on several threads that share their tensors and files.

The seed fixes each thread's random numbers, but not how the threads interleave.
"""

import argparse
import ctypes
import faulthandler
import gc
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections import Counter
from importlib import import_module
from pathlib import Path
from random import Random

sys.path.append(str(Path(__file__).parent.parent))

import numpy as np
from actions import ACTIONS, Step
from shared import BusyError, Shared
from support import FREE_THREADED

import tensorlib as tl
from tensorlib._ragged import container

# What a call may raise because its tensor is not as it was. FormatError is never among them.
REFUSALS = (ValueError, IndexError, BufferError, RuntimeWarning)


def give_up(message):
    """Leaves at once: other threads may be stuck."""
    os.write(2, f"stress: {message}\n".encode())
    os._exit(1)


class Program:
    def __init__(self, number, shared, options):
        self._rng = Random(f"{options.seed}/{number}")
        self._shared, self._options = shared, options
        self.outcomes = Counter()
        self.steps = 0
        self.has_ended = False

    def run(self):
        deadline = time.monotonic() + self._options.seconds
        deck = []
        with np.errstate(all="ignore"):  # a tensor that has grown holds any bits
            while self.steps < self._options.steps and time.monotonic() < deadline:
                deck = deck or self._rng.sample(ACTIONS, len(ACTIONS))
                action = deck.pop()
                try:
                    self.outcomes[action.__name__, self._take(action)] += 1
                except BaseException:
                    give_up(f"{action.__name__}, step {self.steps}:\n{traceback.format_exc()}")
                self.steps += 1
        self.has_ended = True

    def _take(self, action):
        rng = Random(self._rng.getrandbits(64))  # how many a step draws depends on other threads
        step = Step(rng, self._shared, *self._shared.pick(rng), self._options)
        try:
            action(step)
        except BusyError:
            return "busy"
        except REFUSALS as error:
            if isinstance(error, tl.FormatError) or not (step.member and step.member.is_resized):
                raise
            return "refused"
        return "done"


def watch(programs, hang_seconds, finished):
    """faulthandler's timer needs no GIL. It is put off for as long as every program advances."""
    seen = [-1] * len(programs)
    while True:
        if all(p.has_ended or p.steps > steps for p, steps in zip(programs, seen, strict=True)):
            seen = [p.steps for p in programs]
            faulthandler.dump_traceback_later(hang_seconds, exit=True)
        if finished.wait(0.5):
            return


def run_programs(options):
    shared = Shared(Random(options.seed), options.racing_writes)
    programs = [Program(number, shared, options) for number in range(options.threads)]
    finished = threading.Event()
    watcher = threading.Thread(target=watch, args=(programs, options.hang_seconds, finished))
    threads = [threading.Thread(target=program.run) for program in programs[1:]]
    for thread in [watcher, *threads]:
        thread.start()
    programs[0].run()  # only the main thread takes the GIL in mid-call, to look for signals
    for thread in threads:
        thread.join()
    finished.set()
    watcher.join()
    return sum((program.outcomes for program in programs), Counter())


def import_everything():
    """An import that begins just as another thread forks leaves its lock held in the child."""
    root = Path(tl.__file__).parent
    for path in sorted(root.rglob("*.py")):
        parts = path.relative_to(root).with_suffix("").parts
        if not {"__init__", "__main__", "cli", "dask", "lightning", "torch"} & {*parts}:
            import_module(".".join(["tensorlib", *parts]))
    for lazy in ("numpy.random", "numpy.ma"):
        import_module(lazy)
    tl.loads(tl.dumps(tl.ones(200_000), compression="zstd"))


def resources():
    gc.collect()
    container._item.cache_clear()  # the last values that rows were padded with
    tl.empty_cache()  # which closes an arena unless some of it is still in use
    return {
        "descriptors": sorted(os.listdir("/proc/self/fd")),
        "bytes in tensors": tl.memory_stats()["allocated"],
        "files": sorted(os.listdir()),
        "threads": threading.active_count(),
    }


def report(outcomes):
    kinds = ("done", "refused", "busy")
    print(f"{'':20}", *(f"{kind:>8}" for kind in kinds))
    for name in sorted({action.__name__ for action in ACTIONS}):
        print(f"{name:20}", *(f"{outcomes[name, kind]:8}" for kind in kinds), flush=True)
        if not outcomes[name, "done"]:
            give_up(f"{name} was never done, so the round was too short")
    print(f"stress: passed {outcomes.total()} steps")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=int.from_bytes(os.urandom(4)))
    parser.add_argument("--threads", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--steps", type=int, default=sys.maxsize, help="for each thread, at most")
    parser.add_argument("--hang-seconds", type=int, default=120, help="the most for one step")
    parser.add_argument(
        "--racing-writes",
        action="store_true",
        help="also write elements that another thread is using, which TSan would report",
    )
    options = parser.parse_args()
    options.sanitized = any(hasattr(ctypes.CDLL(None), f"__{kind}san_init") for kind in "at")
    return options


def main():
    options = parse_options()
    print(f"stress: seed {options.seed}, {tl._core.__file__}", flush=True)
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    sys.unraisablehook = lambda hook: give_up("".join(traceback.format_exception(hook.exc_value)))
    faulthandler.register(signal.SIGUSR1)
    sys.setswitchinterval(1e-5)
    tl.set_num_threads(3)
    with tempfile.TemporaryDirectory(prefix="stress-") as folder:
        os.chdir(folder)
        for number in range(3):
            tl.save({"t": tl.ones(3), "mark": tl.tensor([1])}, f"{number}.data")
        import_everything()
        before = resources()
        gc.freeze()  # so that a collection is quick
        outcomes = run_programs(options)
        after = resources()
        if after != before:
            give_up(f"something leaked: {before} became {after}")
    if FREE_THREADED and sys._is_gil_enabled():
        give_up("something turned the GIL on")
    report(outcomes)


if __name__ == "__main__":
    main()
