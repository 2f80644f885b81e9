"""Killed processes and failing system calls: the path holds the old file or the new one, whole."""

import ctypes
import gc
import os

import pytest
from support import ROOT, run_python

import tensorlib as tl


def with_writer(path, value):
    with tl.Writer(path, durable=True) as w:
        for key in "xyxy":
            w.append(key, tl.full(300_000, value))


SAVERS = {
    "raw": lambda path, value: tl.save({"x": tl.full(600_000, value)}, path, durable=True),
    "zstd": lambda path, value: tl.save(
        {"x": tl.full(600_000, value)}, path, compression="zstd", durable=True
    ),
    "writer": with_writer,
}


def value_in(path):
    x = tl.load(path)["x"].numpy()
    assert x.shape == (600_000,)
    assert x.min() == x.max()
    return x[0]


@pytest.mark.parametrize("saver", SAVERS)
def test_a_process_killed_at_any_moment_leaves_a_whole_file(rng, saver):
    code = f"""
        import random, signal, time
        from test_faults import SAVERS, value_in
        random.seed({rng.getrandbits(32)})
        start = time.perf_counter()
        SAVERS[{saver!r}]("a.tl", 0)
        duration = time.perf_counter() - start
        for _ in range(30):
            child, value = os.fork(), 0
            while child == 0:
                SAVERS[{saver!r}]("a.tl", value := value + 1)
            time.sleep(random.uniform(0, 3 * duration))
            os.kill(child, signal.SIGKILL)
            os.wait()
            value_in("a.tl")
    """
    run_python(code)
    assert len(os.listdir()) > 1  # a temporary was left, so some kills did come in mid-save


def fail_each_call(library, saver, replacing):
    """Runs under the preloaded library. Prints the calls of a save that succeeds."""
    shim = ctypes.CDLL(library)
    made, failing = (ctypes.c_int.in_dll(shim, name) for name in ("calls_made", "failing_call"))
    descriptors = os.listdir("/proc/self/fd")
    for number in range(4000):
        SAVERS[saver]("out/a.tl", 1)
        if not replacing:
            os.remove("out/a.tl")
        made.value, failing.value = 0, number
        try:
            SAVERS[saver]("out/a.tl", 2)
            raised = False
        except OSError:
            raised = True
        failing.value = -1
        names = [
            n.decode() for n in (ctypes.c_char_p * 4096).in_dll(shim, "call_names")[: made.value]
        ]
        is_renamed = "rename" in names[:number]
        assert (
            is_renamed
            or raised
            or names[number] in ("fchown", "fchmod", "fstat64", "lstat64", "open64")
        )
        if raised and not is_renamed:
            assert os.listdir("out") == (["a.tl"] if replacing else []), names[number]
            assert not replacing or value_in("out/a.tl") == 1
        else:
            assert (os.listdir("out"), value_in("out/a.tl")) == (["a.tl"], 2)
        gc.collect()
        assert os.listdir("/proc/self/fd") == descriptors, names[number]
        if number >= len(names):
            print(*names)
            return


@pytest.mark.unsanitized
@pytest.mark.parametrize("replacing", [False, True])
@pytest.mark.parametrize("saver", SAVERS)
def test_each_system_call_may_fail(compile_library, saver, replacing):
    library = compile_library(ROOT / "tests/failing_calls.c")
    os.mkdir("out")
    code = f"import test_faults; test_faults.fail_each_call({library!r}, {saver!r}, {replacing})"
    calls = run_python(code, LD_PRELOAD=library).split()
    assert any(call.startswith("pwrite") for call in calls)
    # Durability is this order: the data, then the name, then the folder.
    assert calls[-6:] == ["fsync", "close", "rename", "open64", "fsync", "close"]
