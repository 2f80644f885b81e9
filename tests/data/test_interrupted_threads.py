"""Ctrl-C stops whatever runs on background threads, and the threads with it."""

import dis
import faulthandler
import itertools
import random
import signal
import sys
import threading
import time

import numpy as np
import pytest
from support import run_python

import tensorlib as tl

WORK = {
    "epoch": "for _ in tl.batches(reader, 4): pass",
    "leaving early": "for _ in tl.batches(reader, 4): break",
    "compress": "tl.dumps(large, compression='zstd')",
    "decompress": "tl.loads(compressed)",
    "inflate": "tl.load('deflated.npz')",
}
THREADING = ("_threads.py", "_batches.py", "threading.py", "queue.py", "_base.py", "thread.py")


def prepare(name):
    tl.set_num_threads(2)
    tl.save(np.ones((16, 4)), "a.tl")
    large = np.zeros(1_200_000)
    np.savez_compressed("deflated.npz", large[:600_000], large[:600_000])
    names = {"tl": tl, "reader": tl.open("a.tl"), "large": large}
    names["compressed"] = tl.dumps(large, compression="zstd")
    exec(f"def work():\n {WORK[name]}", names)
    names["work"]()
    assert name in ("epoch", "leaving early") or starts_a_thread(names["work"])
    faulthandler.dump_traceback_later(100, exit=True)
    return names["work"]


def starts_a_thread(work):
    seen = []
    threading.setprofile(lambda *_: seen.append(True))
    work()
    threading.setprofile(None)
    return bool(seen)


def wait_for_threads():
    while threading.active_count() > 1:
        time.sleep(0.001)


def interrupt_each_step(name):
    """Wherever Python looks for signals: as a function starts, after a call, and in a loop."""

    def trace(frame, event, _):
        if not frame.f_code.co_filename.endswith(THREADING):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode":
            place = frame.f_code, frame.f_lasti
            before = previous.get(id(frame), "RESUME")
            now = previous[id(frame)] = dis.opname[frame.f_code.co_code[frame.f_lasti]]
            is_checked = before.startswith(("RESUME", "CALL", "JUMP_BACKWARD"))
            is_unwinding = now in ("PUSH_EXC_INFO", "CLEANUP_THROW") or frame.f_lineno is None
            if is_checked and not is_unwinding and next(passes) >= skipped and place not in tried:
                tried.add(place)
                raised.append(place)
                raise KeyboardInterrupt
        elif event == "return":
            previous.pop(id(frame), None)
        return trace

    work, count = prepare(name), 0
    for skipped in (0, 25):  # noqa: B007 (the second round reaches later turns of the loops)
        tried = set()
        while True:
            previous, raised, passes, stopped = {}, [], itertools.count(), False
            try:
                sys.settrace(trace)
                work()
                sys.settrace(None)
            except KeyboardInterrupt:
                stopped = True
            assert stopped == bool(raised), raised
            wait_for_threads()
            if not raised:
                break
            count += 1
    print(count)


def interrupt_at_random(name, times):
    work, rng = prepare(name), random.Random(0)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for _ in range(times):
        try:
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 3e-3))
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                work()
            time.sleep(5)
        except KeyboardInterrupt:
            pass
        else:
            raise AssertionError("the interrupt was swallowed")
        wait_for_threads()


def run_here(call):
    """In a process of its own, since a failure is a hang."""
    code = f"""
        import signal, test_interrupted_threads
        signal.signal(signal.SIGINT, signal.default_int_handler)
        test_interrupted_threads.{call}
    """
    return run_python(code)


@pytest.mark.parametrize("name", WORK)
def test_an_interrupt_at_any_step_stops_the_work_and_its_threads(name):
    assert int(run_here(f"interrupt_each_step({name!r})")) > 20


@pytest.mark.parametrize("name", ["epoch", "leaving early", "compress"])
def test_real_signals_stop_a_tight_loop(name):
    run_here(f"interrupt_at_random({name!r}, 200)")
