"""save_async and Checkpoints."""

import concurrent.futures
import errno
import gc
import io
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_tree, python_command, run_python

import tensorlib as tl

A = np.arange(6.0)
# Files may not grow past 4 KiB, as on a full disk.
FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, -1))
"""


class Gate(io.BytesIO):
    """A file whose writes wait until it is opened."""

    def __init__(self):
        super().__init__()
        self.reached, self.opened = threading.Event(), threading.Event()

    def write(self, data):
        self.reached.set()
        assert self.opened.wait(60)
        return super().write(data)


def run(code):
    return subprocess.run(
        python_command(code), capture_output=True, text=True, timeout=120, check=False
    )


@pytest.mark.parametrize("format", ["tl", "pt"])
def test_changes_after_the_call_never_reach_the_file(format):
    big, rng, gate = np.zeros(3 << 20), np.random.default_rng(1), Gate()
    state = {"a": big, "tied": big, "t": tl.zeros(3), "list": [1], "bytes": {2}}
    future = tl.save_async(state, gate, format=format)
    assert isinstance(future, concurrent.futures.Future)
    big += rng.random()
    state["t"].resize_(1000).fill_(1)
    state["list"].append(2)
    state["bytes"].clear()
    assert not future.done()
    assert not future.cancel()
    gate.opened.set()
    assert future.result() is None
    loaded = tl.loads(gate.getvalue())
    assert loaded["a"] is loaded["tied"]
    assert (loaded["a"].any(), loaded["t"].tolist()) == (False, [0, 0, 0])
    assert (loaded["list"], loaded["bytes"]) == ([1], {2})


def test_it_writes_what_save_writes(monkeypatch):
    state, options = (
        {"w": A[::2], "out": Path("a")},
        {"compression": "zstd", "metadata": {"a": "b"}},
    )
    future, home = tl.save_async(state, "a.tl", **options), Path.cwd()
    monkeypatch.chdir("/")
    future.result()
    assert (home / "a.tl").read_bytes() == tl.dumps(state, **options)


def test_it_writes_shards():
    tl.save_async({"s": np.float32(2)}, "m/model.safetensors.index.json")
    assert tl.load("m")["s"] == 2


def test_a_second_save_waits_for_the_first():
    gate = Gate()
    first = tl.save_async(A, gate)
    assert gate.reached.wait(60)
    second = threading.Thread(target=lambda: tl.save_async(A, "b.tl").result())
    second.start()
    second.join(0.2)
    assert (second.is_alive(), os.listdir()) == (True, [])
    gate.opened.set()
    second.join()
    assert (first.result(), os.listdir()) == (None, ["b.tl"])


def test_loads_and_saves_of_the_path_wait():
    for n in range(10):
        tl.save_async(tl.full(1 << 20, n), "a.tl", durable=False)
        assert (tl.load if n % 2 else tl.open)("./a.tl")[-1] == n
    future = tl.save_async(tl.zeros(4 << 20), "a.tl")
    tl.save(7, "a.tl")
    future.result()
    assert tl.load("a.tl") == 7


def test_a_callback_may_start_the_next_save():
    gate, futures = Gate(), []
    tl.save_async(A, gate).add_done_callback(lambda _: futures.append(tl.save_async(A, "b.tl")))
    gate.opened.set()
    tl.save_async(A, "c.tl").result()
    while not futures:
        time.sleep(0.01)
    futures[0].result()
    assert sorted(os.listdir()) == ["b.tl", "c.tl"]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("tl.save_async({'f': len}, 'a.tl')", TypeError, r"\['f'\]"),
        ("tl.save_async('a.tl', A)", TypeError, "object first"),
        ("tl.save_async(A, 'a.tl', compresion='zstd')", TypeError, "compresion"),
        ("tl.save_async(A, 'a.tl', compression='zip')", ValueError, "zip"),
        ("tl.save_async(A, 'a.csv')", ValueError, "does not write"),
        ("tl.Checkpoints('run', keep=0)", ValueError, "at least 1"),
        ("tl.Checkpoints('run', kep=3)", TypeError, "kep"),
        ("tl.Checkpoints(3.5)", TypeError, "path or URL"),
        ("tl.Checkpoints('run').save(-1, A)", ValueError, "0 or more"),
        ("tl.Checkpoints('run').save(A, 1)", TypeError, "integer"),
        ("tl.Checkpoints('run').restore()", FileNotFoundError, "No checkpoints"),
    ],
)
def test_bad_arguments_are_refused_at_once(call, error, words):
    with pytest.raises(error, match=words):
        eval(call)
    assert os.listdir() == []


def test_an_error_comes_from_the_future_and_frees_the_snapshot():
    gc.collect()
    before = tl.memory_stats()["allocated"]
    future = tl.save_async(np.ones(1 << 20), "missing/a.tl")
    with pytest.raises(FileNotFoundError, match="missing/a.tl"):
        future.result()
    assert tl.memory_stats()["allocated"] == before


@pytest.mark.parametrize(
    ("code", "is_printed"),
    [
        ("tl.save_async(1, 'missing/a.tl')", True),
        ("future = tl.save_async(1, 'missing/a.tl')", True),
        ("tl.save_async(1, 'missing/a.tl').exception()", False),
        (FULL_DISK + "run = tl.Checkpoints('.'); run.save(1, tl.ones(9999))", True),
        (
            "import multiprocessing as m\n"
            "m.get_context('fork').Process(target=tl.save_async, args=[1, 'missing/a.tl']).start()",
            True,
        ),
    ],
)
def test_an_error_that_nobody_asks_for_is_printed(code, is_printed):
    assert run(code).stderr.count("a background save failed") == is_printed


def test_exit_waits_and_a_save_at_exit_still_happens():
    run_python("""
        import atexit
        atexit.register(tl.save_async, 2, "b.tl")
        tl.save_async(tl.ones(4 << 20), "a.tl")
    """)
    assert (tl.load("a.tl").sum(), tl.load("b.tl")) == (4 << 20, 2)


def test_a_forked_child_neither_writes_nor_waits():
    code = """
        import warnings
        from test_background import Gate
        warnings.simplefilter("ignore")
        gate = Gate()
        future = tl.save_async(1, gate)
        gate.reached.wait()
        if not os.fork():
            tl.save_async(2, "child.tl").result()
            try:
                future.result()
            except RuntimeError as error:
                sys.exit(print(error, len(gate.getvalue()), tl.load("child.tl")))
        os.wait()
        gate.opened.set()
        future.result()
        print(tl.loads(gate.getvalue()))
    """
    assert run_python(code) == "a forked child cannot wait for its parent's save 0 2\n1"


def test_a_snapshot_that_would_not_fit_is_not_taken():
    class Counter:
        nbytes = 0

        def write(self, data):
            self.nbytes += len(data)
            if self.nbytes > 1 << 22:
                raise OSError(errno.ENOSPC, threading.current_thread().name)

    future = tl.save_async(tl.broadcast_to(tl.ones(1), (1 << 42,)), Counter(), format="npy")
    assert future.done()
    assert future.exception().strerror == threading.current_thread().name


def test_a_run_resumes_and_only_its_own_old_files_go():
    others = ["notes.txt", "step-1.tl", "step-00000001.bak", "step-000000002.tl"]
    with tl.Checkpoints("a/run", keep=2) as checkpoints:
        assert (checkpoints.latest, checkpoints.steps) == (None, [])
        checkpoints.save(0, None)
        for name in others:
            Path("a/run", name).touch()
        for step in (5, 10, 10**9):
            checkpoints.save(step, {"w": A * step, "step": step})
    with pytest.raises(ValueError, match="closed"):
        checkpoints.save(1, None)
    assert set(os.listdir("a/run")) == {*others, "step-00000010.tl", "step-1000000000.tl"}
    checkpoints, w = tl.Checkpoints(Path("a/run")), np.zeros(6)
    assert (checkpoints.steps, checkpoints.latest) == ([10, 10**9], 10**9)
    assert checkpoints.restore(into={"w": w, "step": 0})["step"] == w[1] == 10**9
    assert_same_tree(checkpoints.restore(10, keys=["w"]), {"w": A * 10})
    with pytest.raises(FileNotFoundError, match=r"step 5, but of \[10, 1000000000\]"):
        checkpoints.restore(5)


def test_a_damaged_checkpoint_names_the_one_before_and_going_back_loses_nothing():
    checkpoints = tl.Checkpoints("run", keep=2, format="pt")
    for step in (3, 7):
        checkpoints.save(step, A * step)
    checkpoints.wait()
    os.truncate("run/step-00000007.pt", 100)
    with pytest.raises(tl.FormatError, match=r"00000007.pt: .*restore\(3\)"):
        checkpoints.restore()
    assert checkpoints.restore(3)[1] == 3
    checkpoints.save(4, A)
    assert checkpoints.steps == [3, 4, 7]
    assert tl.Checkpoints("run").restore(4)[1] == 1


def test_a_full_disk_is_raised_once_by_the_next_call_and_removes_nothing():
    code = """
checkpoints = tl.Checkpoints("run", keep=1)
checkpoints.save(1, "small")
for call in ("save(3, 0)", "wait()", "latest", "restore()", "close()"):
    checkpoints.save(2, tl.ones(9999))
    try:
        eval(f"checkpoints.{call}")
    except OSError as error:
        print(error.errno, os.listdir("run"), checkpoints.restore())
    """
    done = run(FULL_DISK + code)
    assert (done.stdout, done.stderr) == (f"{errno.EFBIG} ['step-00000001.tl'] small\n" * 5, "")


def test_a_kill_at_any_moment_leaves_whole_checkpoints(rng):
    code = """
        checkpoints = tl.Checkpoints("run", keep=2)
        state = {"w": tl.zeros(1 << 18), "step": 0}
        if checkpoints.latest is not None:
            state = checkpoints.restore(into=state)
        for step in range(state["step"] + 1, 10**9):
            state["w"] += 1
            checkpoints.save(step, state | {"step": step})
            print(step, flush=True)
    """
    checkpoints = tl.Checkpoints("run")
    for _ in range(4):
        with subprocess.Popen(python_command(code), stdout=subprocess.PIPE) as process:
            begun = [int(process.stdout.readline()) for _ in range(3)][-1]
            time.sleep(rng.random() / 50)
            process.send_signal(signal.SIGKILL)
        assert checkpoints.latest >= begun - 1
        assert len(os.listdir("run")) == len(checkpoints.steps) in (2, 3)
        for step in checkpoints.steps:
            state = checkpoints.restore(step)
            assert state["w"].min() == state["w"].max() == state["step"] == step
