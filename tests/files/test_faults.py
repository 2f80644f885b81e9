"""Killed processes and failing system calls: the path holds the old file or the new one, whole,
and nothing else stays in its folder."""

import ctypes
import gc
import os
import time
from pathlib import Path

import pytest
from support import ROOT, run_python

import tensorlib as tl
from tensorlib.cli import main


def tree_of(value):
    return {"x": tl.full(600_000, value)}


def with_writer(path, value, **options):
    with tl.Writer(path, **options) as w:
        for key in "xyxy":
            w.append(key, tl.full(300_000, value))


def by_converting(path, value):
    tl.save(tree_of(value), "source", durable=False)
    assert main(["convert", "source", path]) == 0


SAVERS = {
    "raw": lambda path, value, **options: tl.save(tree_of(value), path, **options),
    "zstd": lambda path, value, **o: tl.save(tree_of(value), path, compression="zstd", **o),
    "pt": lambda path, value, **options: tl.save(tree_of(value), path, format="pt", **options),
    "writer": with_writer,
}
FILE_SYSTEMS = ["unnamed files", "named files only"]


@pytest.fixture
def shim(compile_library, request):
    """The environment for it, on the kind of file system that the parameter names."""
    os.mkdir("out")
    environment = {"LD_PRELOAD": compile_library(ROOT / "tests/failing_calls.c")}
    return environment | ({"NO_TMPFILE": "1"} if request.param == FILE_SYSTEMS[1] else {})


def on(*file_systems):
    def decorate(test):
        return pytest.mark.unsanitized(
            pytest.mark.parametrize("shim", file_systems, indirect=True)(test)
        )

    return decorate


def value_in(path):
    x = tl.load(path)["x"].numpy()
    assert x.shape == (600_000,)
    assert x.min() == x.max()
    return x[0]


def others_in_folder():
    return [f"out/{name}" for name in os.listdir("out") if name != "a.tl"]


def kill_saves(saver, seed):
    """Yields after each kill, and says whether the child had its new file open by then."""
    import random
    import signal

    start = time.perf_counter()
    for _ in range(3):
        SAVERS[saver]("out/a.tl", 0)
    duration, rng = (time.perf_counter() - start) / 3, random.Random(seed)
    for _ in range(20):
        child, value = os.fork(), 0
        while child == 0:
            SAVERS[saver]("out/a.tl", value := value + 1)
        time.sleep(rng.uniform(0, 3 * duration))
        os.kill(child, signal.SIGSTOP)
        os.waitpid(child, os.WUNTRACED)
        was_writing = any("/out/" in os.readlink(p) for p in Path(f"/proc/{child}/fd").iterdir())
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        value_in("out/a.tl")
        yield was_writing


@pytest.mark.parametrize("saver", SAVERS)
def test_a_save_killed_at_any_moment_leaves_the_old_or_the_new_file_and_nothing_else(rng, saver):
    os.mkdir("out")
    code = f"""
        from test_faults import SAVERS, kill_saves, others_in_folder, value_in
        hits = 0
        for was_writing in kill_saves({saver!r}, {rng.getrandbits(32)}):
            hits += was_writing
            # No one call replaces a file by an unnamed one. Between the two, it is already whole.
            for path in others_in_folder():
                value_in(path)
                SAVERS[{saver!r}]("out/a.tl", 0)
            assert not others_in_folder()
        print(hits)
    """
    assert int(run_python(code)) > 0


@on(FILE_SYSTEMS[1])
def test_the_next_save_in_a_folder_removes_what_a_killed_one_left(rng, shim):
    code = f"""
        import time
        from test_faults import kill_saves, others_in_folder
        left = 0
        for _ in kill_saves("raw", {rng.getrandbits(32)}):
            left += len(others_in_folder())
            time.sleep(0.002)
            tl.save(1, "out/next.tl")
            assert others_in_folder() == ["out/next.tl"]
            os.remove("out/next.tl")
        print(left)
    """
    assert int(run_python(code, **shim)) > 0


@on(FILE_SYSTEMS[1])
def test_only_a_temporary_that_is_provably_dead_is_removed(shim):
    foreign = {"recent": "out/.tl-0000000000000001.tmp", "old": "out/.tl-0000000000000002.tmp"}
    for path in (*foreign.values(), "out/.tl-notes.tmp"):
        Path(path).write_text("x")
        if path != foreign["recent"]:
            os.utime(path, (0, 0))
    code = """
        import time
        with tl.Writer("out/a.tl") as w:
            w["x"] = 1
            time.sleep(0.01)
            if os.fork() == 0:
                tl.save(2, "out/b.tl")
                os._exit(0)
            os.wait()
            tl.save(3, "out/c.tl")
    """
    run_python(code, **shim)
    assert tl.load("out/a.tl") == {"x": 1}
    assert sorted(others_in_folder()) == [
        foreign["recent"], "out/.tl-notes.tmp", "out/b.tl", "out/c.tl",
    ]  # fmt: skip


UNCLOSED = {
    "daemon thread": """
        import threading, time
        def hold(w):
            time.sleep(100)
        threading.Thread(target=hold, args=[tl.Writer("out/a.tl")], daemon=True).start()
    """,
    "multiprocessing child": """
        import multiprocessing
        def work():
            global w
            w = tl.Writer("out/a.tl")
            w["x"] = tl.ones(10**6)
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
        assert child.exitcode == 0
    """,
}


@on(*FILE_SYSTEMS)
@pytest.mark.parametrize("holder", UNCLOSED)
def test_an_unclosed_writer_leaves_nothing_at_exit(shim, holder):
    run_python(UNCLOSED[holder], **shim)
    assert os.listdir("out") == []


@on(*FILE_SYSTEMS)
def test_an_exit_handler_may_still_close_a_writer(shim):
    code = """
        import atexit
        atexit.register(lambda: w.close())
        w = tl.Writer("out/a.tl")
    """
    run_python(code, **shim)
    assert tl.load("out/a.tl") == {}


def calls_of(save, failing_call=4096):
    """Runs under the preloaded library. Gives the calls made, and whether it raised."""
    library = ctypes.CDLL(os.environ["LD_PRELOAD"])
    made, failing = (ctypes.c_int.in_dll(library, name) for name in ("calls_made", "failing_call"))
    made.value, failing.value, raised = 0, failing_call, False
    try:
        save()
    except OSError:
        raised = True
    failing.value = -1
    names = (ctypes.c_char_p * 4096).in_dll(library, "call_names")[: made.value]
    return [name.decode() for name in names], raised


def fail_each_call(saver, replacing):
    descriptors = os.listdir("/proc/self/fd")
    gc.freeze()  # so that the collections below are quick
    for number in range(4000):
        SAVERS[saver]("out/a.tl", 1, durable=False)
        if not replacing:
            os.remove("out/a.tl")
        names, raised = calls_of(lambda: SAVERS[saver]("out/a.tl", 2, durable=True), number)
        last_step = "rename" if replacing or "NO_TMPFILE" in os.environ else "linkat"
        is_in_place = last_step in names[:number]
        may_fail = ("fchown", "fchmod", "fstat64", "lstat64", "open64", "faccessat")
        assert is_in_place or raised or names[number] in may_fail, (number, names)
        if raised and not is_in_place:
            assert os.listdir("out") == (["a.tl"] if replacing else []), names[number]
            assert not replacing or value_in("out/a.tl") == 1
        else:
            assert (os.listdir("out"), value_in("out/a.tl")) == (["a.tl"], 2)
        gc.collect()
        assert os.listdir("/proc/self/fd") == descriptors, names[number]
        if number >= len(names):
            return number
    return None


@on(*FILE_SYSTEMS)
@pytest.mark.parametrize("replacing", [False, True])
@pytest.mark.parametrize("saver", ["raw", "zstd", "writer"])
def test_each_system_call_may_fail(shim, saver, replacing):
    code = f"import test_faults; print(test_faults.fail_each_call({saver!r}, {replacing}))"
    assert int(run_python(code, **shim)) > 5


def steps_of(save):
    """Its writes, syncs and ways of naming a file, with runs of one kind merged."""
    kinds = {"pwrite": "write", "pwrite64": "write", "fsync": "sync"}
    kinds |= {"linkat": "name", "rename": "name"}
    steps = [kinds[name] for name in calls_of(save)[0] if name in kinds]
    return " ".join(step for at, step in enumerate(steps) if steps[at - 1 : at] != [step])


def check_order():
    for save in SAVERS.values():
        for exists, options, expected in [
            (True, {}, "write sync name"),
            (False, {}, "write name"),
            (True, {"durable": False}, "write name"),
            (True, {"durable": True}, "write sync name sync"),  # the last is the folder's
            (False, {"durable": True}, "write sync name sync"),
        ]:
            Path("out/a.tl").touch() if exists else Path("out/a.tl").unlink()
            found = steps_of(lambda: save("out/a.tl", 1, **options))  # noqa: B023
            assert found == expected, (exists, options, found)
    assert steps_of(lambda: by_converting("out/a.tl", 1)).endswith("write sync name")

    w = tl.Writer("out/late.tl")
    tl.save("came meanwhile", "out/late.tl")
    assert steps_of(w.close).endswith("sync name")


@on(*FILE_SYSTEMS)
def test_a_file_is_given_up_only_once_its_replacement_is_on_disk(shim):
    run_python("import test_faults; test_faults.check_order()", **shim)


@on(FILE_SYSTEMS[0])
def test_a_failed_read_in_a_conversion_names_the_source(shim):
    tl.save(tree_of(1), "source.tl")
    code = """
        import contextlib, io
        from test_faults import calls_of, main
        convert = lambda: main(["convert", "source.tl", "out/a.npz"])
        convert()
        for number, name in enumerate(calls_of(convert)[0]):
            if name.startswith(("pread", "pwrite")):
                with contextlib.redirect_stderr(io.StringIO()) as errors:
                    calls_of(convert, number)
                print(name[:5], errors.getvalue().split(": ")[1])
    """
    lines = run_python(code, TENSORLIB_NUM_THREADS="1", **shim).splitlines()
    assert set(lines) == {"pread source.tl", "pwrit out/a.npz"}
