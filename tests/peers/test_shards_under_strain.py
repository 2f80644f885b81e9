"""Sharded saves through failing system calls and kills, and the command on a large tensor."""

import itertools
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from files.test_faults import calls_of
from files.test_sharding import INDEX, save, strays, value_saved
from support import MIB, ROOT, run_python


def check_failing_calls():
    save(0)
    names, _ = calls_of(lambda: save(0))
    steps = " ".join(name for name in names if name in ("fsync", "rename"))
    assert steps == "fsync " * 7 + "rename fsync"  # each shard twice and its folder; the index
    outcomes = set()
    for number in range(len(names)):
        shutil.rmtree("m")
        save(0, durable=False)
        _, error = calls_of(lambda: save(1), number)
        assert value_saved() == 1 or (error and value_saved() == 0 and not strays())
        outcomes.add((value_saved(), bool(error)))
    assert {(0, True), (1, True)} <= outcomes


@pytest.mark.unsanitized
def test_any_failing_call_leaves_the_old_checkpoint_or_the_new_one(compile_library):
    code = "from test_shards_under_strain import check_failing_calls; check_failing_calls()"
    run_python(code, LD_PRELOAD=compile_library(ROOT / "tests/failing_calls.c"))


def check_kills():
    """The child dies just before its nth call of a function that writes, names or removes."""

    def dying_after(count):
        calls = itertools.count()

        def watch(frame, event, function):
            is_step = event == "c_call" and function.__name__ in ("write_to", "publish", "unlink")
            if is_step and next(calls) == count:
                os.kill(os.getpid(), 9)

        return watch

    outcomes = []
    for count in itertools.count():
        shutil.rmtree("m", ignore_errors=True)
        save(0)
        if not os.fork():
            sys.setprofile(dying_after(count))
            save(1)
            os._exit(0)
        status = os.wait()[1]
        outcomes.append((value_saved(), len(strays())))
        if not status:
            break
    assert outcomes[:3] == [(0, 0)] * 3  # while shards are being written
    assert outcomes[-3:] == [(1, 2), (1, 1), (1, 0)]


def test_a_kill_at_any_step_leaves_the_old_checkpoint_or_the_new_one():
    run_python("from test_shards_under_strain import check_kills; check_kills()")


@pytest.mark.unsanitized
def test_surgery_statistics_and_comparing_take_bounded_memory():
    a = np.lib.format.open_memmap("a.npy", "w+", "f4", (8000, 8000))
    a[::500, 0] = 0.1
    a.flush()
    code = f"""
        from support import resident_bytes
        from tensorlib.cli import main
        before = resident_bytes()
        assert main("convert a.npy {INDEX} --name w --dtype bfloat16".split()) == 0
        assert main("convert {INDEX} b.npy --key w --dtype float32".split()) == 0
        assert main("info --stats b.npy".split()) == 0
        assert main("diff a.npy b.npy".split()) == 1
        print(resident_bytes("VmHWM:") - before)
    """
    *_, statistics, difference, growth = run_python(code).splitlines()
    for path in [*Path().glob("*.npy"), *Path("m").iterdir()]:
        path.unlink()
    assert "max 0.100098" in statistics
    assert "16 of 64,000,000 elements differ" in difference
    assert int(growth) < 120 * MIB
