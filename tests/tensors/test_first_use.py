"""Much of the package is imported on first use, which may come on any thread."""

import subprocess
import sys
import textwrap

import pytest
from support import run_python


@pytest.mark.parametrize(
    "use",
    ["tl.loads(tl.dumps(1))", "tl.ones(2).cumsum()", "tl.dumps(tl.ones(999), compression='zstd')"],
)
def test_a_child_forked_during_first_use_does_not_hang(use):
    code = f"""
        import signal, threading, time
        importing = threading.Event()

        def slow_first_import(event, arguments):
            if event == "exec" and not importing.is_set():
                importing.set()
                time.sleep(0.1)

        if "zstd" in {use!r}:
            tl.dumps(1)
        sys.addaudithook(slow_first_import)
        threading.Thread(target=lambda: {use}).start()
        assert importing.wait(20), "it imports nothing"
        if os.fork() == 0:
            signal.alarm(20)
            {use}
            os._exit(0)
        print(os.wait()[1])
    """
    assert run_python(code, PYTHONWARNINGS="ignore") == "0"


@pytest.mark.parametrize("use", ["tl.rand(600_000)", "tl.manual_seed(0)"])
@pytest.mark.parametrize("imports_done", [0, 3, 9])
@pytest.mark.parametrize("begins", ["before the fork", "among the fork's hooks"])
def test_a_child_forked_during_the_first_draw_has_its_own_stream(use, imports_done, begins):
    code = f"""
        import os, signal, sys, threading, time
        importing, imports = threading.Event(), iter(range(10**6))

        def slow_import(event, arguments):
            is_drawing = threading.current_thread().name == "drawing"
            if event == "import" and is_drawing and next(imports) == {imports_done}:
                importing.set()
                time.sleep(0.2)

        def begin():
            thread.start()
            importing.wait(0.3)

        if "hooks" in {begins!r}:  # hooks that are older than ours run after them
            os.register_at_fork(before=begin)
        import tensorlib as tl

        thread = threading.Thread(target=lambda: {use}, name="drawing")
        sys.addaudithook(slow_import)
        if "hooks" not in {begins!r}:
            begin()
        if os.fork() == 0:
            signal.alarm(20)
            print(tl.rand(600_000)[0].item(), flush=True)
            os._exit(0)
        thread.join()
        assert os.wait()[1] == 0 and importing.is_set()
        print(tl.rand(600_000)[0].item())
    """
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert len(set(done.stdout.split())) == 2
